//! The fused layers on a CUDA device.
//!
//! All rows and both directions step together: cuBLAS multiplies the states, and one kernel does the
//! rest. A *position* counts steps in the order of a direction's visit. The products that do not wait
//! for the state are done once a *chunk*, which is as many positions as the workspace's cap allows.

mod backward;
mod forward;
mod layer;

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, CudaOp};
use dioid_tensor::internal::checked_length;

use super::plan::Optional;
use super::{Recurrence, RecurrenceGradient};

impl CudaOp for Recurrence {
    /// Refuses faulty lengths. They come to the host only to name the row.
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        let plan = &self.plan;
        plan.check_size()?;
        if let Some(lengths) = plan.input(Optional::Lengths).map(|at| &cx.all_inputs()[at])
            && cuda::any(lengths, |lengths| lengths.lt(0)?.or(lengths.gt(plan.steps)))?
        {
            for (row, length) in lengths.to_vec::<i64>()?.into_iter().enumerate() {
                checked_length("", "lengths", row, length, plan.steps)?;
            }
        }
        Ok(())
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
