//! The Euclidean norm, without overflow or underflow.
//!
//! Gradients are clipped because they explode, and the squares of f32 overflow from 2e19 on.

use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::reduce::{MAX, Sum, fold_with};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::{dispatch, memory};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{FloatElement, hooks, wide_values};
use dioid_tensor::op::{ForwardContext, Input, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, with_float};

/// The elements summed in their own precision. Blocks are combined in f64, and their bounds do not
/// depend on the number of threads.
const BLOCK: usize = 4096;

/// The norm of all the elements of the float tensors among `leaves`. It is NaN if any of them is.
pub fn global_norm(leaves: &[Tensor]) -> Result<f64> {
    let floats = leaves.iter().filter(|leaf| leaf.dtype().is_float());
    let norms = floats.map(|leaf| Tensor::apply(Norm, &[leaf])?.item::<f64>());
    Ok(norm(Level::current(), &norms.collect::<Result<Vec<_>>>()?))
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
        cx.output(0)?[0] = with_float!(x.dtype(), F => in_blocks::<F>(x)?, else => {
            bail!(DType, self.name(), "the tensor is {}, not a float", x.dtype())
        });
        Ok(())
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Norm {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let x = cx.inputs::<1>()?[0].to_dtype(DType::F64)?;
        if x.is_empty() {
            return cx.set_outputs(vec![x.sum_all()?]);
        }
        let largest = x.abs()?.max_all()?;
        let scaled = (&largest * (x / &largest)?.square()?.sum_all()?.sqrt())?;
        cx.set_outputs(vec![largest.gt(0)?.and(largest.is_finite())?.select(scaled, &largest)?])
    }
}

fn in_blocks<F: FloatElement>(x: Input<'_>) -> Result<f64> {
    let (level, values) = (Level::current(), wide_values::<F>(x)?);
    let mut norms = memory::zeroed::<f64>(values.len().div_ceil(BLOCK))?;
    Threads::ALL.rows(norms.len(), BLOCK * ELEMENT_WORK, &mut norms[..], |run, norms, _| {
        for (slot, block) in norms.iter_mut().zip(values[run.start * BLOCK..].chunks(BLOCK)) {
            *slot = norm(level, block);
        }
        Result::<()>::Ok(())
    })?;
    Ok(norm(level, &norms))
}

fn norm<T: Real>(level: Level, values: &[T]) -> f64 {
    let squares = dispatch!(level, |isa| fold_with(
        isa,
        &Sum,
        values,
        #[inline(always)]
        |x| x * x
    ));
    // Above this, whatever underflowed is below the rounding error of the sum.
    let safe = T::min_positive_value() / T::epsilon();
    if squares.is_finite() && squares >= safe {
        return squares.as_f64().sqrt();
    }
    let largest = dispatch!(level, |isa| fold_with(
        isa,
        &MAX,
        values,
        #[inline(always)]
        |x| x.abs()
    ));
    match largest.as_f64() {
        // The maximum of no values is −∞.
        ..=0.0 => 0.0,
        largest if !largest.is_finite() => largest,
        largest => {
            largest * values.iter().map(|x| (x.as_f64() / largest).powi(2)).sum::<f64>().sqrt()
        }
    }
}
