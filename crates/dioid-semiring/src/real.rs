//! Ordinary arithmetic.

use dioid_tensor::internal::real_product;
use dioid_tensor::{Axis, Result, Tensor};

use crate::semiring::Rules;

pub struct Real;

impl Rules for Real {
    fn name(&self) -> &str {
        "real"
    }

    fn matmul(&self, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
        real_product(lhs, rhs)
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        x.sum(axis)
    }
}
