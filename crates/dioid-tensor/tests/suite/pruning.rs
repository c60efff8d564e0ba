//! A backward pass visits only what lies between the loss and its targets.

use dioid_tensor::internal::visited_nodes;
use dioid_tensor::{Result, Tensor, Tree, grad, grad_detached};

/// The nodes that a backward pass visits at each step of gradient descent on two parameters.
/// The loss also reads a tracked tensor that is never updated, and may be a target too.
fn visits(tracks_gradients: bool, is_target: bool, made_at: usize) -> Result<Vec<usize>> {
    let mut variables = [1.0f64, 2.0, 3.0].map(Tensor::scalar).tracked().to_vec();
    let fixed = variables.remove(made_at);
    let step = |_| {
        let loss = ((&variables[0] * &variables[1])? - &fixed)?.square()?;
        let mut targets = variables.clone();
        targets.extend(is_target.then(|| fixed.clone()));
        let gradients =
            if tracks_gradients { grad(&loss, &targets) } else { grad_detached(&loss, &targets) };
        for (variable, gradient) in variables.iter_mut().zip(gradients?) {
            *variable = (&*variable - gradient * 0.01)?;
        }
        Ok(visited_nodes(&loss, &targets))
    };
    (0..50).map(step).collect()
}

#[test]
fn a_history_around_the_target_is_not_visited() -> Result<()> {
    // Other tests make nodes meanwhile, so the target may share its bit with another leaf.
    let visits = |_| {
        let [mut state, target, decay] = [1.0f64, 2.0, 0.5].map(Tensor::scalar).tracked();
        for _ in 0..50 {
            state = (state * &decay)?;
        }
        Ok(visited_nodes(&(state * &target)?, &[target]))
    };
    assert_eq!((0..8).map(visits).collect::<Result<Vec<_>>>()?.into_iter().min(), Some(2));
    Ok(())
}

#[test]
fn a_step_of_gradient_descent_does_not_visit_the_steps_before() -> Result<()> {
    for made_at in 0..3 {
        for is_target in [false, true] {
            let due = 5 + usize::from(is_target);
            let visits = visits(false, is_target, made_at)?;
            assert!(visits[1..].iter().all(|&count| count == due), "{visits:?}");
        }
        // The second parameter's update is newer than the first parameter.
        let visits = visits(true, false, made_at)?;
        assert!(visits.iter().all(|&count| count <= 6), "{visits:?}");
    }
    Ok(())
}
