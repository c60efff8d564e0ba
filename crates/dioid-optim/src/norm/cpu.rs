//! The norm on the CPU. The elements are scaled only if the plain sum of squares is out of range.

use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::reduce::{MAX, Sum, fold_with};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::{dispatch, memory};
use dioid_tensor::Result;
use dioid_tensor::internal::{FloatElement, wide_values};
use dioid_tensor::op::Input;

/// The elements summed in their own precision. Blocks are combined in f64, and their bounds do not
/// depend on the number of threads.
const BLOCK: usize = 4096;

pub fn in_blocks<F: FloatElement>(x: Input<'_>) -> Result<f64> {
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

pub fn norm<T: Real>(level: Level, values: &[T]) -> f64 {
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
