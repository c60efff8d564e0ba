//! Strategies and schedules, against the direct computations that they stand for.

#[path = "../common/mod.rs"]
mod common;

mod banded;
mod chains;
mod drift;
mod einsum;
mod functions;
mod products;
mod refusals;
mod scans;

use dioid_checkpoint::{DType, Result, Tensor, Tree, vjp};
use testkit::{Rng, assert_close, values};

/// The outputs, and then the gradients of all inputs for a fixed cotangent of the first output.
fn with_gradients(inputs: &[Tensor], f: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>) -> Vec<Tensor> {
    let inputs = inputs.to_vec().tracked();
    let mut outputs = f(&inputs).unwrap();
    if outputs[0].dtype().is_float() {
        let cotangent =
            (Rng::new(7).integers(outputs[0].shape(), -2..=2, outputs[0].dtype()) * 0.25).unwrap();
        outputs.extend(vjp(&outputs[0].tracked(), &cotangent, &inputs).unwrap());
    }
    outputs
}

#[track_caller]
fn assert_same(got: &[Tensor], want: &[Tensor]) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        assert_eq!((got.shape(), got.dtype()), (want.shape(), want.dtype()));
        let tolerance = match want.dtype() {
            DType::F64 => 1e-10,
            DType::F32 => 1e-4,
            DType::F16 => 1e-3,
            DType::BF16 => 8e-3,
            _ => 0.0,
        };
        assert_close(got, &values(want), tolerance);
    }
}
