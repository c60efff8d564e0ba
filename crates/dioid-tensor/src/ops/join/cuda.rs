//! Putting tensors together on a CUDA device.

use super::{Assemble, Join};
use crate::Result;
use crate::cuda::{Context, CudaOp, map};
use crate::layout::{Region, resolve_axis};

impl CudaOp for Join {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let (out, mut start) = (cx.output(0)?, 0);
        let axis = resolve_axis("", self.axis, out.rank())?;
        for input in cx.all_inputs() {
            let len = if self.stack { 1 } else { input.shape()[axis] };
            let place = out.region(Region { axis, start, step: 1, len })?;
            map::copy(&place, &input.reshape(place.shape())?)?;
            start += len;
        }
        Ok(())
    }
}

impl CudaOp for Assemble {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let out = cx.zeroed_output(0)?;
        for (part, &region) in cx.all_inputs().iter().zip(&self.regions) {
            map::add(&out.region(region)?, &part.to_dtype(self.dtype)?)?;
        }
        Ok(())
    }
}
