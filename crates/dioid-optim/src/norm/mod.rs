//! The Euclidean norm, without overflow or underflow.
//!
//! Gradients are clipped because they explode, and the squares of f32 overflow from 2e19 on.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_cpu::simd::Level;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, try_float};

/// The norm of all the elements of the float tensors among `leaves`. It is NaN if any of them is.
pub fn global_norm(leaves: &[Tensor]) -> Result<f64> {
    let floats = leaves.iter().filter(|leaf| leaf.dtype().is_float());
    let norms = floats.map(|leaf| Tensor::apply(Norm, &[leaf])?.item::<f64>());
    Ok(cpu::norm(Level::current(), &norms.collect::<Result<Vec<_>>>()?))
}

/// Takes a float tensor and gives an f64 scalar.
struct Norm;

impl Op for Norm {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "norm"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&[], DType::F64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        cx.output(0)?[0] = try_float!(x.dtype(), F => cpu::in_blocks::<F>(x))?;
        Ok(())
    }
}
