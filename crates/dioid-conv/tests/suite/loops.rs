//! Convolutions in recorded loops, which join steps into a batch and keep a constant weight packed.

use dioid_conv::{DType, Result, Tensor, Tree, vjp};
use dioid_flow::{map, scan};
use testkit::{Rng, assert_close, values};

use crate::reference::{Case, ConvInputs, Line};

const STEPS: usize = 5;

fn case() -> Case {
    Case::square(2, 2, [3, 2], Line::new(4, 4, 2, 1))
}

/// One draw like `x` for each step.
fn steps_of(x: &Tensor) -> Tensor {
    Rng::new(3).integers(&[&[STEPS], x.shape()].concat(), -2..=2, x.dtype()).tracked()
}

fn assert_same(got: &Tensor, want: &Tensor, targets: &[Tensor]) {
    let g = Rng::new(4).integers(want.shape(), -1..=1, want.dtype());
    let all = |y: &Tensor| (y.clone(), vjp(y, &g, &targets.to_vec()).unwrap()).leaves();
    all(got).iter().zip(all(want)).for_each(|(got, want)| assert_close(got, &values(&want), 1e-12));
}

fn unrolled(xs: &Tensor, f: impl FnMut(Tensor) -> Result<Tensor>) -> Tensor {
    let ys: Result<Vec<_>> = xs.unbind(0).unwrap().into_iter().map(f).collect();
    Tensor::stack(&ys.unwrap(), 0).unwrap()
}

#[test]
fn a_map_over_inputs() {
    let ConvInputs { x, w, bias, .. } = case().integers(DType::F64);
    let targets @ [xs, w, bias] = &[steps_of(&x), w.tracked(), bias.tracked()];
    let body = |x: Tensor| case().options().apply_with_bias(&x, w, bias);
    assert_same(&map(xs, body).unwrap(), &unrolled(xs, body), targets);
}

#[test]
fn a_layer_prepared_in_each_step_uses_that_steps_weight() {
    let ConvInputs { x, w, .. } = case().integers(DType::F64);
    let targets @ [ws, x] = &[steps_of(&w), x.tracked()];
    let plain = |w: Tensor| case().options().apply(x, &w);
    let prepared = |w: Tensor| case().options().layer(w, None)?.prepare()?.apply(x);
    assert_same(&map(ws, plain).unwrap(), &unrolled(ws, plain), targets);
    assert_same(&map(ws, prepared).unwrap(), &unrolled(ws, plain), targets);
}

#[test]
fn a_recurrence() {
    let ConvInputs { x, w, bias, .. } = case().normal(DType::F64);
    let targets @ [xs, w, bias] = &[steps_of(&x), w.tracked(), bias.tracked()];
    let step = |state: &Tensor, x: Tensor| {
        let fine = case().options().apply_with_bias(&(state + x)?, w, bias)?;
        (case().adjoint().apply(&fine, w)? * 0.01)?.tanh()
    };
    let (_, got) = scan(x.clone(), xs, |state, x| step(&state, x).map(|y| (y.clone(), y))).unwrap();
    let mut state = x;
    let want = unrolled(xs, |x| {
        state = step(&state, x)?;
        Ok(state.clone())
    });
    assert_same(&got, &want, targets);
}
