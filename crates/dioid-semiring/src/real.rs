//! Ordinary arithmetic.

use dioid_tensor::internal::{ProductPlan, real_product};
use dioid_tensor::{Axis, DType, Result, Tensor};

use crate::rules::{Constant, Properties, Rules, Sizes};

pub struct Real;

impl Rules for Real {
    fn properties(&self) -> Properties<'_> {
        Properties { name: "real", ..Default::default() }
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        which.of(0.0, 1.0, dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        real_product(&plan.lhs, &plan.rhs)
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        x.sum(axis)
    }

    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a + b
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a * b
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let [a, b, y] = sizes.elements();
        (if sizes.backward { 2.0 * (a + b) } else { y + (a + b) / 16.0 }, 0.0)
    }
}
