//! The views that need a copy, on a CUDA device.

use super::View;
use crate::Result;
use crate::cuda::{Context, CudaOp, map};

impl CudaOp for View {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        // Only a reshape and `contiguous` ever copy, and both keep the order of the elements.
        let [x] = cx.inputs()?;
        map::copy(&cx.output(0)?.reshape(x.shape())?, x)
    }
}
