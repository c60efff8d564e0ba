//! The backward pass for residuals that hold each row's gradient: it only has to weight them.

use dioid_cpu::matrix::MatMut;
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::Real;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor};

use crate::backend::BatchAxis;

/// The name of the operations of a backward pass.
pub const BACKWARD: &str = "structured_backward";

/// An input's gradient, from each row's and the rows' `weights`.
pub fn gradient(of_rows: &Tensor, axis: BatchAxis, weights: &Tensor) -> Result<Tensor> {
    let op = Weighted { axis: usize::from(axis == BatchAxis::Second) };
    let weighted = Tensor::apply(op, &[of_rows, &weights.to_dtype(of_rows.dtype())?])?;
    if axis == BatchAxis::Absent { weighted.sum(0) } else { Ok(weighted) }
}

/// Multiplies gradients by a weight for each index of an axis. A gradient of 0 stays 0 whatever its weight,
/// and a weight of 0 takes even an infinite gradient to 0. NaN stays.
pub struct Weighted {
    pub axis: usize,
}

impl Weighted {
    fn run<T: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (input, weights) = (cx.input(0)?, cx.input(1)?.values::<T>()?);
        let (gradients, out) = (input.values::<T>()?, cx.output::<T>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let len = input.shape()[self.axis + 1..].iter().product();
        let (count, zero) = (out.len() / len, T::zero());
        let out = MatMut::new(out, count, len);
        Threads::ALL.rows(count, len * ELEMENT_WORK, out, |runs, mut out, _| {
            for (at, run) in runs.enumerate() {
                let weight = weights[run % weights.len()];
                let pairs = out.row(at).iter_mut().zip(&gradients[run * len..]);
                if weight == zero {
                    pairs.for_each(|(out, &x)| *out = if x.is_nan() { x } else { zero });
                } else {
                    pairs.for_each(|(out, &x)| *out = if x == zero { x } else { x * weight });
                }
            }
            Ok(())
        })
    }
}

impl Op for Weighted {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        BACKWARD
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let gradients = cx.input(0)?;
        cx.output(gradients.shape(), gradients.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }

    fn save(&self, _: &mut SaveContext<'_>) {}
}
