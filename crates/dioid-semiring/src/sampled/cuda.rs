//! The sampled product on a device.

use dioid_tensor::Result;
use dioid_tensor::cuda::{Context, CudaOp, arguments, launch, view};

use super::{DrawTerms, SampledProduct};
use crate::cuda::{SINGLE, WINNERS, operands, planes};
use crate::log::Log;
use crate::op::DeviceProduct;

impl CudaOp for SampledProduct {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        Log.forward_on(cx)
    }
}

impl CudaOp for DrawTerms {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ((a, b, sizes), [_, _, uniform, g]) = (operands(cx.all_inputs(), 0)?, cx.inputs()?);
        let (uniform, g, drawn) = (planes(uniform, 0)?, planes(g, 0)?, planes(&cx.output(0)?, 0)?);
        let arguments =
            arguments![sizes, view(&a)?, view(&b)?, view(&uniform)?, view(&g)?, view(&drawn)?];
        launch(&WINNERS, "draw", &a, SINGLE.grid(sizes), arguments)
    }
}
