//! The log semiring, whose ⊕ is log-sum-exp and whose ⊗ is `+`.
//!
//! Its product is a real product of shifted exponentials, and the results that underflow in that are
//! recomputed term by term. [`dioid_cpu::logspace`] has the numerical argument.

pub mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod second;

use dioid_tensor::internal::{PreparedForward, ProductPlan};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input};
use dioid_tensor::{Axis, DType, Result, Tensor, try_float};

use crate::op::{Product, ProductOp, Residual, Signature, Wanted};
use crate::rules::{Constant, Properties, Rules, Sizes, absorbing_sum};
use crate::wide;

pub struct Log;

impl Rules for Log {
    fn properties(&self) -> Properties<'_> {
        Properties { name: "log", is_logarithmic: true, ..Default::default() }
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        which.of(f64::NEG_INFINITY, 0.0, dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        ProductOp::new(Self).apply(plan)
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        x.log_semiring_sum(axis)
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        absorbing_sum(a, b, f64::NEG_INFINITY)
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let [a, b, y] = sizes.elements();
        let matrices = if sizes.backward { a + a.max(b) + 2.0 * b + 4.0 * y } else { a + b + y };
        (matrices + (a + b) / 16.0, 0.0)
    }
}

/// The residual holds each result's sum of shifted exponentials. That is 0 where no gradient passes,
/// and negative where the result had to be recomputed: on the CPU, minus the sum beside its largest term.
impl Product for Log {
    fn signature(&self) -> Signature {
        let names = ["log_matmul", "log_matmul_backward"];
        Signature {
            names,
            residual: Residual::Sums,
            keeps_operands: true,
            has_second_derivatives: true,
            ..Default::default()
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => {
            cx.extra(0).and_then(|sums| wide::forward::<F, _>(cx, sums, &cpu::product))
        })
    }

    fn gradients(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(wanted.dtype, F => wanted.run::<F, _>(cx, &cpu::gradients))
    }

    fn second_derivatives(&self, wanted: &Wanted, cx: &mut BackwardContext<'_>) -> Result<()> {
        second::derivatives(wanted, cx)
    }

    fn step(
        &self,
        wanted: Option<&Wanted>,
        inputs: &[Input<'_>],
    ) -> Result<Option<PreparedForward>> {
        match (wanted, inputs[0].dtype()) {
            (None, DType::F64) => cpu::product_step::<f64>(inputs),
            (None, _) => cpu::product_step::<f32>(inputs),
            (Some(wanted), DType::F64) => cpu::gradient_step::<f64>(wanted, inputs),
            (Some(wanted), _) => cpu::gradient_step::<f32>(wanted, inputs),
        }
    }
}
