//! Telling parameters from gradients.

use dioid_optim::{
    ErrorKind, Result, Sgd, Tensor, Tree, clip_by_norm, clip_by_value, grad, grad_detached,
};
use testkit::{assert_close, assert_error};

type Pair = [Tensor; 2];

/// Ways to come by a gradient. That of a linear loss has no history, as a variable has none.
const GRADIENTS: [fn(&Pair) -> Result<Pair>; 6] = [
    |p| grad(&(&p[0] * &p[1])?, p),
    |p| grad(&(&p[0] + &p[1])?, p),
    |p| grad_detached(&(&p[0] * &p[1])?, p),
    |p| Ok(clip_by_norm(&grad(&(&p[0] * &p[1])?, p)?, 0.5)?.gradients),
    |p| Ok(clip_by_norm(&grad(&(&p[0] * &p[1])?, p)?, 50.0)?.gradients),
    |p| clip_by_value(&grad_detached(&(&p[0] * &p[1])?, p)?, 0.5),
];

/// What may become of parameters between two steps.
const CHANGES: [fn(&Tensor) -> Result<Tensor>; 4] = [
    |p| Ok(p.clone()),
    |p| Ok(p.detach()),
    |p| p.clamp(-1.5, 1.5),
    |p| Ok(p.detach().mul(0.5)?.tracked()),
];

fn start() -> Pair {
    [1.0f32, 2.0].map(Tensor::scalar)
}

#[test]
fn swapped_arguments_are_refused_at_every_step() {
    for (gradient, change) in GRADIENTS.iter().flat_map(|g| CHANGES.map(|change| (g, change))) {
        let (mut p, mut optimiser) = (start().tracked(), Sgd::new().init(&start()).unwrap());
        for step in 0..3 {
            p = p.map_leaves(change).unwrap();
            let g = gradient(&p.tracked()).unwrap();
            let error =
                assert_error(optimiser.step(&g, &p), &["step", "parameters at \"0\"", "swapped"]);
            assert_eq!((error.kind(), optimiser.steps()), (ErrorKind::Value, step));
            p = optimiser.step(&p, &g).unwrap();
        }
    }
}

#[test]
fn computed_gradients_are_told_from_variables() {
    let p = start().tracked();
    let mut optimiser = Sgd::new().learning_rate(1.0).init(&p).unwrap();
    for gradient in [GRADIENTS[0], GRADIENTS[2]] {
        let halves = gradient(&p).unwrap().map_leaves(|g| g / 2).unwrap();
        assert_error(optimiser.step(&halves, &p), &["gradients at \"0\"", "variable", "swapped"]);
        for p in [p.clone(), start()] {
            let next = optimiser.step(&p, &halves).unwrap();
            assert_close(&Tensor::stack(&next, 0).unwrap(), &[0.0, 1.5], 0.0);
        }
    }
}

#[test]
fn one_variable_is_not_two_parameters() {
    let (zero, g) = (Tensor::scalar(0.0f32), start());
    let mut optimiser = Sgd::new().init(&g).unwrap();
    let variable = zero.tracked();
    let result = optimiser.step(&[variable.clone(), variable], &g);
    assert_error(result, &["\"0\" and parameters at \"1\"", "once"]);
    // Tracking a tree makes a variable of each leaf.
    assert!(optimiser.step(&[zero.clone(), zero].tracked(), &g).is_ok());
}
