//! The structured models, through the public API.

mod chain;
mod gaussian;
mod lattices;
mod models;

use dioid_struct::{DType, Tensor};
use testkit::{assert_close, values};

/// One zero seen at every place of `shape`.
fn blank(shape: &[usize], dtype: DType) -> Tensor {
    Tensor::zeros([], dtype).unwrap().broadcast_to(shape).unwrap()
}

#[track_caller]
fn assert_all_close(got: &[Tensor], want: &[Tensor], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        assert_close(got, &values(want), tolerance);
    }
}
