//! The plain loop, and comparing with it.

use dioid_flow::{DType, Result, Scan, Tensor, Tree, vjp};
use testkit::{Rng, assert_close, values};

pub type Leaves = Vec<Tensor>;

/// A body: from the carry, the slice and the shared tensors, to the new carry and `y`.
pub type Body<'a> = dyn Fn(&[Tensor], &[Tensor], &[Tensor]) -> Result<(Leaves, Leaves)> + Sync + 'a;

/// The carry, `xs` and the shared tensors.
pub type Inputs = [Leaves; 3];

pub fn plain([init, xs, shared]: &Inputs, reverse: bool, body: &Body<'_>) -> Result<Leaves> {
    let (mut carry, mut rows, steps) = (init.clone(), Vec::new(), xs[0].shape()[0]);
    for visit in 0..steps {
        let index = if reverse { steps - 1 - visit } else { visit };
        let y;
        (carry, y) = body(&carry, &xs.map_leaves(|x| x.index(0, index))?, shared)?;
        rows.push(y);
    }
    if reverse {
        rows.reverse();
    }
    for leaf in 0..rows[0].len() {
        carry.push(Tensor::stack(&rows.iter().map(|y| &y[leaf]).collect::<Vec<_>>(), 0)?);
    }
    Ok(carry)
}

/// The scan, with the shared tensors as arguments or captured.
pub fn looped(
    [init, xs, shared]: &Inputs,
    options: &Scan,
    capture: bool,
    body: &Body<'_>,
) -> Result<Leaves> {
    let (carry, ys) = if capture {
        options.run(init.clone(), xs, |carry, x| body(&carry, &x, shared))?
    } else {
        options.run_with(init.clone(), xs, shared, |carry, x, shared| body(&carry, &x, &shared))?
    };
    Ok([carry, ys].concat())
}

/// The outputs, then the gradients of all inputs under fixed random cotangents.
pub fn with_gradients(inputs: &Inputs, f: impl Fn(&Inputs) -> Result<Leaves>) -> Leaves {
    let (inputs, mut rng) = (inputs.tracked(), Rng::new(9));
    let outputs = f(&inputs).unwrap();
    let cotangents = outputs.map_leaves(|y| Ok(rng.normal(y.shape(), 1.0, y.dtype()))).unwrap();
    // A body may depend on none of the inputs, but then `anchor` is still reached.
    let anchor = Tensor::scalar(1.0f64).tracked();
    let with_anchor = |leaves: &Leaves| (leaves.clone(), anchor.clone());
    let targets = with_anchor(&inputs.leaves());
    let (gradients, _) = vjp(&with_anchor(&outputs), &with_anchor(&cotangents), &targets).unwrap();
    [outputs, gradients].concat()
}

#[track_caller]
pub fn assert_same(got: &[Tensor], want: &[Tensor]) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        assert_eq!((got.shape(), got.dtype()), (want.shape(), want.dtype()));
        let tolerance = match want.dtype() {
            DType::F32 => 2e-4,
            DType::F16 => 1e-2,
            DType::BF16 => 8e-2,
            _ => 1e-9,
        };
        assert_close(got, &values(want), tolerance);
    }
}

/// Checks values and gradients in both directions, planned and stepwise, tracked and not.
#[track_caller]
pub fn check(inputs: &Inputs, body: &Body<'_>) {
    for reverse in [false, true] {
        let (want, options) = (
            with_gradients(inputs, |inputs| plain(inputs, reverse, body)),
            Scan::new().reverse(reverse),
        );
        assert_same(
            &with_gradients(inputs, |inputs| looped(inputs, &options, reverse, body)),
            &want,
        );
        let untracked = looped(inputs, &options, !reverse, body).unwrap();
        assert_same(&untracked, &want[..untracked.len()]);
        if inputs[1][0].shape()[0] <= 40 {
            let options = options.stepwise(true);
            assert_same(
                &with_gradients(inputs, |inputs| looped(inputs, &options, !reverse, body)),
                &want,
            );
        }
    }
}

/// Normal tensors of these shapes.
pub fn normals(seed: u64, shapes: [&[&[usize]]; 3], dtype: DType) -> Inputs {
    let mut rng = Rng::new(seed);
    shapes.map(|shapes| shapes.iter().map(|shape| rng.normal(shape, 0.5, dtype)).collect())
}
