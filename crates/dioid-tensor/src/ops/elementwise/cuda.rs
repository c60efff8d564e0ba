//! Elementwise operations on a CUDA device.

use super::arithmetic::Arithmetic;
use super::cast::Cast;
use super::compare::{Compare, Select};
use super::cpu::by_zero;
use super::unary::Unary;
use crate::Result;
use crate::cuda::map::{self, ELEMENTWISE, MOVES, WAYS};
use crate::cuda::{self, Context, CudaOp, arguments};

impl CudaOp for Arithmetic {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([a, b], out) = (cx.inputs()?, cx.output(0)?);
        if *self == Self::Div && b.dtype().is_integer() && cuda::any(b, |b| b.eq(0))? {
            return by_zero();
        }
        map::function(self.function(), &out, &[a, b])
    }
}

impl CudaOp for Unary {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        map::function(self.function(), &cx.output(0)?, &cx.inputs::<1>()?)
    }
}

impl CudaOp for Compare {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        map::numbered(&ELEMENTWISE, "compare", *self as i32, &cx.output(0)?, &cx.inputs::<2>()?)
    }
}

impl CudaOp for Select {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let out = cx.output(0)?;
        let gpu = cuda::gpu(out.device())?;
        map::walks(&out, &cx.inputs::<3>()?, map::raw, |walk| {
            Ok(gpu.launch(&MOVES, "select", walk.grid(WAYS), arguments![*walk])?)
        })
    }
}

impl CudaOp for Cast {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        map::copy(&cx.output(0)?, &cx.all_inputs()[0])
    }
}
