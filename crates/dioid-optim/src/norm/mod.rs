//! The Euclidean norm, without overflow or underflow.
//!
//! Gradients are clipped because they explode, and the squares of f32 overflow from 2e19 on.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_cpu::simd::Level;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, Input, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, try_float};

/// The norm of all the elements of the float tensors among `leaves`, as an f64 scalar. It is NaN if any of
/// them is. It is on their device, or on the CPU if they have none or several.
pub fn global_norm(leaves: &[Tensor]) -> Result<Tensor> {
    let floats: Vec<_> = leaves.iter().filter(|leaf| leaf.dtype().is_float()).collect();
    if floats.first().is_some_and(|first| floats.iter().all(|leaf| leaf.device() == first.device()))
    {
        return Tensor::apply(Norm, &floats);
    }
    let norms = floats.into_iter().map(|leaf| Tensor::apply(Norm, &[leaf])?.item::<f64>());
    Ok(Tensor::scalar(cpu::norm(Level::current(), &norms.collect::<Result<Vec<_>>>()?)))
}

/// Takes float tensors and gives an f64 scalar.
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
        let norm = |&x: &Input<'_>| try_float!(x.dtype(), F => cpu::in_blocks::<F>(x));
        let norms = cx.all_inputs().iter().map(norm).collect::<Result<Vec<_>>>()?;
        cx.output(0)?[0] = cpu::norm(Level::current(), &norms);
        Ok(())
    }
}
