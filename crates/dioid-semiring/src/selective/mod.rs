//! The semirings whose ⊕ picks a term: max-plus, min-plus, max-times and max-min.
//!
//! The forward pass notes each result's winning term, which is called its *witness*. The backward pass
//! then sends each cotangent to the two factors of that term, and needs no product of its own.

pub mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_tensor::internal::ProductPlan;
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Axis, DType, Result, Tensor, try_float};

use crate::op::{Product, ProductOp, Residual, Signature, Wanted};
use crate::rules::{Constant, Domain, Properties, Rules, Selective, absorbing_sum};

impl Rules for Selective {
    fn properties(&self) -> Properties<'_> {
        Properties {
            name: ["max_plus", "min_plus", "max_times", "max_min"][*self as usize],
            domain: (*self == Self::MaxTimes).then_some(Domain::NonNegative),
            is_idempotent: true,
            selective: Some(*self),
            ..Default::default()
        }
    }

    fn takes(&self, dtype: DType) -> bool {
        dtype.is_float()
            || matches!((self, dtype), (Self::MaxPlus | Self::MinPlus, DType::I32 | DType::I64))
    }

    /// An infinity saturates to an integer type's limit.
    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        which.of(self.zero(), [0.0, 0.0, 1.0, f64::INFINITY][*self as usize], dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        ProductOp::new(SelectiveProduct { semiring: *self, argmax: false }).apply(plan)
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
            _ if a.dtype().is_integer() => {
                let zero = &self.zero_like(a)?;
                a.eq(zero)?.or(b.eq(zero))?.select(zero, a + b)
            }
            Self::MaxPlus | Self::MinPlus => absorbing_sum(a, b, self.zero()),
            Self::MaxMin => self.gate(a.minimum(b)?),
            Self::MaxTimes => {
                // The factors are masked. Were the product, an infinite factor would meet a gradient of 0.
                let product = (a.detach() * b.detach())?;
                let live = product.is_finite()?.and(product.ne(0))?;
                let absorbed = a.eq(0)?.and(b.eq(b))?.or(b.eq(0)?.and(a.eq(a)))?;
                live.select(live.select(a, 0)? * live.select(b, 0), absorbed.select(0, product))
            }
        }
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

    /// The sum and its witnesses.
    pub fn sum_argmax(self, x: &Tensor, axis: Axis) -> Result<[Tensor; 2]> {
        let values = self.sum(x, axis)?;
        let first = match self {
            _ if x.is_empty() => values.to_dtype(DType::I64)?,
            Self::MinPlus => x.argmin(axis)?,
            _ => x.argmax(axis)?,
        };
        let argmax = values.eq(self.zero_like(x))?.or(values.is_nan())?.select(-1, first)?;
        Ok([values, argmax])
    }
}

/// Gives the product, and its witnesses if `argmax`. The residual holds the witnesses too, as i32 and
/// with -1 wherever no gradient passes.
pub struct SelectiveProduct {
    pub semiring: Selective,
    pub argmax: bool,
}

impl Product for SelectiveProduct {
    fn signature(&self) -> Signature {
        let names = ["max_plus_matmul", "min_plus_matmul", "max_times_matmul", "max_min_matmul"];
        Signature {
            names: [names[self.semiring as usize], "selective_matmul_backward"],
            leading: 0,
            argmax: self.argmax,
            residual: Residual::Witnesses(1),
            keeps_operands: matches!(self.semiring, Selective::MaxTimes | Selective::MaxMin),
            has_second_derivatives: false,
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (semiring, argmax) = (self.semiring, self.argmax.then(|| cx.output(1)).transpose()?);
        match cx.input(0)?.dtype() {
            DType::I32 => cpu::integer::product::<i32>(semiring, cx, argmax),
            DType::I64 => cpu::integer::product::<i64>(semiring, cx, argmax),
            dtype => try_float!(dtype, F => cpu::forward::product::<F>(semiring, cx, argmax)),
        }
    }

    fn gradients(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(wanted.dtype, F => {
            wanted.run::<F, _>(cx, &|saved, out| cpu::backward::gradients(self.semiring, saved, out))
        })
    }
}
