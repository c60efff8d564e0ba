//! The fused layers on a CUDA device.
//!
//! All rows and both directions step together: cuBLAS multiplies the states, and one kernel does the
//! rest. A *position* counts steps in the order of a direction's visit. The products that do not wait
//! for the state are done once a *chunk*, which is as many positions as the workspace's cap allows.
//!
//! A 16-bit layer holds its states and sums in f32, but its products take 16-bit factors and sum in f32, as
//! tensor cores do. So the kernels also write a rounded copy of each state and delta that a product reads.

mod backward;
mod factor;
mod forward;
mod layer;

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, CudaOp};

use super::plan::Optional;
use super::{Recurrence, RecurrenceGradient};

impl CudaOp for Recurrence {
    /// Refuses faulty lengths. Meanwhile their rows are NaN.
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        self.plan.check_size()?;
        let Some(at) = self.plan.input(Optional::Lengths) else { return Ok(()) };
        cuda::checks::refuse_lengths(cx, &cx.all_inputs()[at], self.plan.steps)
    }

    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        forward::run(&self.plan, cx)
    }
}

impl CudaOp for RecurrenceGradient {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        backward::run(&self.plan, &self.wanted, cx)
    }
}
