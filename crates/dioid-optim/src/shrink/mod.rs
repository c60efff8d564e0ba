//! Scaling a gradient by a norm that stays where it was computed.

#[cfg(feature = "cuda")]
mod cuda;

use dioid_cpu::simd::Real;
use dioid_tensor::internal::{FloatElement, hooks, wide_values, write_wide};
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{Op, Result, try_float};

/// PyTorch adds this to the norm before it divides.
const NORM_EPSILON: f64 = 1e-6;

/// Takes a float tensor and an f64 scalar, the norm, and gives the tensor times their [factor](Self::factor).
#[derive(Clone, Copy)]
pub struct Shrink {
    pub max_norm: f64,
}

impl Shrink {
    /// `min(1, max_norm / (norm + 1e-6))`, which is NaN if the norm is.
    pub fn factor(self, norm: f64) -> f64 {
        if norm + NORM_EPSILON <= self.max_norm {
            1.0
        } else {
            self.max_norm / (norm + NORM_EPSILON)
        }
    }

    fn run<F: FloatElement>(self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x, norm] = cx.inputs()?;
        let (values, factor) = (wide_values::<F>(x)?, self.factor(norm.values::<f64>()?[0]));
        write_wide(cx.output::<F>(0)?, |out| {
            out.iter_mut().zip(&*values).for_each(|(out, x)| *out = Real::of(x.as_f64() * factor));
            Ok(())
        })
    }
}

impl Op for Shrink {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "clip_by_norm"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let x = cx.input(0)?;
        cx.output(x.shape(), x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => self.run::<F>(cx))
    }
}
