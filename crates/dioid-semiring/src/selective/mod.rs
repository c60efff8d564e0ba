//! The semirings whose ⊕ picks a term: max-plus, min-plus, max-times and max-min.

mod gradient;
mod integer;
mod product;

use dioid_tensor::internal::ProductPlan;
use dioid_tensor::{Axis, DType, Result, Tensor};

pub use self::gradient::SelectiveGradient;
use self::product::SelectiveProduct;
use crate::Argmax;
use crate::guard::Domain;
use crate::rules::{Constant, Rules, absorbing_sum};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selective {
    MaxPlus,
    MinPlus,
    MaxTimes,
    MaxMin,
}

impl Rules for Selective {
    fn name(&self) -> &str {
        ["max_plus", "min_plus", "max_times", "max_min"][*self as usize]
    }

    fn takes(&self, dtype: DType) -> bool {
        dtype.is_float()
            || matches!((self, dtype), (Self::MaxPlus | Self::MinPlus, DType::I32 | DType::I64))
    }

    fn domain(&self) -> Option<Domain> {
        (*self == Self::MaxTimes).then_some(Domain::NonNegative)
    }

    /// An infinity saturates to an integer type's limit.
    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        which.of(self.zero(), [0.0, 0.0, 1.0, f64::INFINITY][*self as usize], dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        Tensor::apply(SelectiveProduct { semiring: *self, argmax: false }, &[&plan.lhs, &plan.rhs])
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        if x.is_empty() {
            // The empty sum ties the result to `x`, which then gets its empty gradient.
            return x.sum(axis)? + self.zero_like(x);
        }
        self.gate(if *self == Self::MinPlus { x.min(axis)? } else { x.max(axis)? })
    }

    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.gate(if *self == Self::MinPlus { a.minimum(b)? } else { a.maximum(b)? })
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        match self {
            _ if a.dtype().is_integer() => integer::mul(a, b, &self.zero_like(a)?),
            Self::MaxPlus | Self::MinPlus => absorbing_sum(a, b, self.zero()),
            Self::MaxMin => self.gate(a.minimum(b)?),
            Self::MaxTimes => {
                // Factors are masked, and not the product, or an infinite one would meet a gradient of 0.
                let product = (a.detach() * b.detach())?;
                let live = product.is_finite()?.and(product.ne(0))?;
                let absorbed = a.eq(0)?.and(b.eq(b))?.or(b.eq(0)?.and(a.eq(a)))?;
                live.select(live.select(a, 0)? * live.select(b, 0), absorbed.select(0, product))
            }
        }
    }

    fn is_idempotent(&self) -> bool {
        true
    }

    fn selective(&self) -> Option<Selective> {
        Some(*self)
    }
}

impl Selective {
    fn zero_like(self, x: &Tensor) -> Result<Tensor> {
        self.constant(Constant::Zero, x.dtype())?.to_device(x.device())
    }

    fn zero(self) -> f64 {
        match self {
            Self::MaxPlus | Self::MaxMin => f64::NEG_INFINITY,
            Self::MinPlus => f64::INFINITY,
            Self::MaxTimes => 0.0,
        }
    }

    /// Stops the gradient of results that are infinite or the zero.
    fn gate(self, y: Tensor) -> Result<Tensor> {
        if !y.dtype().is_float() {
            return Ok(y);
        }
        let live = if self == Self::MaxTimes { y.is_finite()?.and(y.ne(0)) } else { y.is_finite() };
        live?.select(&y, y.detach())
    }

    pub fn matmul_argmax(self, lhs: &Tensor, rhs: &Tensor) -> Result<Argmax> {
        let mut outputs =
            Tensor::apply_many(SelectiveProduct { semiring: self, argmax: true }, &[lhs, rhs])?;
        Ok(Argmax { indices: outputs.swap_remove(1), values: outputs.swap_remove(0) })
    }

    pub fn sum_argmax(self, x: &Tensor, axis: Axis) -> Result<Argmax> {
        let values = self.sum(x, axis)?;
        let first = match self {
            _ if x.is_empty() => values.to_dtype(DType::I64)?,
            Self::MinPlus => x.argmin(axis)?,
            _ => x.argmax(axis)?,
        };
        let argmax = values.eq(self.zero_like(x))?.or(values.is_nan())?.select(-1, first)?;
        Ok(Argmax { values, indices: argmax })
    }
}
