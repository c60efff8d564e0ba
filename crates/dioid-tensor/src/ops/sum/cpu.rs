//! Sums on the CPU.

use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::Threads;
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::Real;

use crate::cpu::wide::{elements, wide_values, write_wide};
use crate::layout::{Dims, around};
use crate::op::ForwardContext;
use crate::ops::integer_sums::IntegerSums;
use crate::ops::unsuited;
use crate::{Result, with_float, with_integer};

/// Sums the input over the axes on which `kept` has 1. A mean also has a `divisor`.
pub fn sum(kept: &[usize], divisor: Option<usize>, cx: &mut ForwardContext<'_>) -> Result<()> {
    let [x] = cx.inputs()?;
    let (dtype, empty) = (x.dtype(), x.shape().contains(&0));
    with_float!(dtype, F => write_wide(cx.output::<F>(0)?, |out| {
        if empty {
            out.fill(0.0);
        } else {
            floats(x.shape(), kept, &wide_values::<F>(x)?, out)?;
        }
        divisor.into_iter().for_each(|count| divide(out, count));
        Ok(())
    }), else => with_integer!(dtype, T => {
        let out = cx.zeroed_output::<T>(0)?;
        if empty {
            return Ok(());
        }
        integers(x.shape(), kept, elements::<T>(x)?.iter().map(|&value| value.into()))?.store(out)
    }, else => unsuited(dtype, "numbers")))
}

/// Reduces the first run of axes that `shape` has yet to lose, and gives the sizes around them.
pub fn next_axes(shape: &mut Dims, kept: &[usize]) -> Option<[usize; 3]> {
    let first = (0..shape.len()).find(|&axis| shape[axis] != kept[axis])?;
    for next in (first + 1..shape.len()).take_while(|&axis| kept[axis] == 1) {
        shape[first] *= std::mem::replace(&mut shape[next], 1);
    }
    let sizes = around(shape, first);
    shape[first] = 1;
    Some(sizes)
}

/// Reduces one run of neighbouring summed axes at a time.
fn floats<T: Real>(from: &[usize], kept: &[usize], values: &[T], out: &mut [T]) -> Result<()> {
    let (mut shape, mut partial) = (Dims::from_slice(from), None::<Scratch<T>>);
    loop {
        let Some(sizes) = next_axes(&mut shape, kept) else {
            out.copy_from_slice(values);
            return Ok(());
        };
        let values = partial.as_deref().unwrap_or(values);
        if shape[..] == *kept {
            return Ok(reduce::axis(&Sum, values, sizes, out, Threads::ALL)?);
        }
        let mut sums = Scratch::filled(sizes[0] * sizes[2], T::zero())?;
        reduce::axis(&Sum, values, sizes, &mut sums, Threads::ALL)?;
        partial = Some(sums);
    }
}

/// The same for integers.
fn integers(
    from: &[usize],
    kept: &[usize],
    values: impl Iterator<Item = i128>,
) -> Result<IntegerSums> {
    let mut shape = Dims::from_slice(from);
    let first = next_axes(&mut shape, kept).unwrap_or([from.iter().product(), 1, 1]);
    let mut sums = IntegerSums::along(values, first)?;
    while let Some(sizes) = next_axes(&mut shape, kept) {
        sums = IntegerSums::along(sums.iter(), sizes)?;
    }
    Ok(sums)
}

fn divide<T: Real>(sums: &mut [T], count: usize) {
    let count = T::of(count as f64);
    sums.iter_mut().for_each(|sum| *sum /= count);
}
