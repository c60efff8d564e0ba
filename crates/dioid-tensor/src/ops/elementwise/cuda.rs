//! Elementwise operations on a CUDA device.

use super::arithmetic::Arithmetic;
use super::cast::Cast;
use super::compare::{Compare, Select};
use super::cpu::{BY_ZERO, by_zero};
use super::unary::Unary;
use crate::cuda::checks::distinct;
use crate::cuda::map::{self, ELEMENTWISE, MOVES, WAYS};
use crate::cuda::{self, Context, CudaOp, arguments};
use crate::{Device, ErrorKind, Result, Tensor};

impl CudaOp for Arithmetic {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([a, b], out) = (cx.inputs()?, cx.output(0)?);
        if *self == Self::Div && b.dtype().is_integer() {
            refuse_zeros(cx, &distinct(b)?)?;
        }
        map::function(self.function(), &out, &[a, b])
    }
}

fn refuse_zeros(cx: &Context<'_>, divisors: &Tensor) -> Result<()> {
    // A number is still on the host.
    if cuda::memory(divisors).is_err() {
        return if divisors.to_device(&Device::CPU)?.eq(0)?.item()? { by_zero() } else { Ok(()) };
    }
    cx.refuse_where(&divisors.eq(0)?, divisors, ErrorKind::Value, BY_ZERO.to_owned())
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
        map::walks(&out, &cx.inputs::<3>()?, map::raw, |walk| {
            walk.launch(&MOVES, "select", out.device(), WAYS, arguments![])
        })
    }
}

impl CudaOp for Cast {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        map::copy(&cx.output(0)?, &cx.all_inputs()[0])
    }
}
