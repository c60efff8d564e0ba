//! The semirings whose ⊕ picks a term: max-plus, min-plus, max-times and max-min.

mod gradient;
mod product;

use dioid_tensor::{Axis, DType, Result, Tensor};

use self::product::SelectiveProduct;
use crate::Argmax;
use crate::semiring::Rules;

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

    fn matmul(&self, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
        Tensor::apply(SelectiveProduct { semiring: *self, argmax: false }, &[lhs, rhs])
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        if x.is_empty() {
            // The empty sum ties the result to `x`, which then gets its empty gradient.
            return x.sum(axis)? + self.zero();
        }
        let best = if *self == Self::MinPlus { x.min(axis)? } else { x.max(axis)? };
        best.is_finite()?.and(best.ne(self.zero()))?.select(&best, best.detach())
    }

    fn selective(&self) -> Option<Selective> {
        Some(*self)
    }
}

impl Selective {
    fn zero(self) -> f64 {
        match self {
            Self::MaxPlus | Self::MaxMin => f64::NEG_INFINITY,
            Self::MinPlus => f64::INFINITY,
            Self::MaxTimes => 0.0,
        }
    }

    pub fn matmul_argmax(self, lhs: &Tensor, rhs: &Tensor) -> Result<Argmax> {
        let mut outputs =
            Tensor::apply_many(SelectiveProduct { semiring: self, argmax: true }, &[lhs, rhs])?;
        Ok(Argmax { argmax: outputs.swap_remove(1), values: outputs.swap_remove(0) })
    }

    pub fn sum_argmax(self, x: &Tensor, axis: Axis) -> Result<Argmax> {
        let values = self.sum(x, axis)?;
        let first = match self {
            _ if x.is_empty() => values.to_dtype(DType::I64)?,
            Self::MinPlus => x.argmin(axis)?,
            _ => x.argmax(axis)?,
        };
        let argmax = values.eq(self.zero())?.or(values.is_nan())?.select(-1, first)?;
        Ok(Argmax { values, argmax })
    }
}
