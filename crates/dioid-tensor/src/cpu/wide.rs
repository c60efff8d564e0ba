//! Computing on f16 and bf16 in f32, and on f32 and f64 as they are.

use std::borrow::Cow;

use dioid_cpu::memory::{self, Scratch};

use super::strided::{self, CHUNK};
use crate::Result;
use crate::dtype::FloatElement;
use crate::op::Input;

/// The elements of `input` in row-major order, widened.
pub fn wide_values<'a, F: FloatElement>(input: Input<'a>) -> Result<Cow<'a, [F::Wide]>> {
    if F::DTYPE == F::DTYPE.wide() {
        return input.values();
    }
    let values = input.values::<F>()?;
    let mut wide = memory::zeroed(values.len())?;
    F::widen_slice(&values, &mut wide);
    Ok(Cow::Owned(wide))
}

/// Lets `f` write all of `out` in the wide type, then rounds it.
pub fn write_wide<F: FloatElement>(
    out: &mut [F],
    f: impl FnOnce(&mut [F::Wide]) -> Result<()>,
) -> Result<()> {
    if let Some(wide) = F::as_wide_slice_mut(out) {
        return f(wide);
    }
    let mut wide = Scratch::new(out.len())?;
    f(&mut wide)?;
    F::narrow_slice(&wide, out);
    Ok(())
}

/// A kernel over one chunk of each input, in the wide type.
pub type WideKernel<'k, T, const N: usize> = dyn Fn([&[T]; N], &mut [T]) + Sync + 'k;

/// As [`strided::map`], with each chunk widened for `kernel` and its result rounded.
pub fn map_wide<F: FloatElement, const N: usize>(
    inputs: [Input<'_>; N],
    shape: &[usize],
    out: &mut [F],
    work: usize,
    kernel: &WideKernel<'_, F::Wide, N>,
) -> Result<()> {
    strided::map::<F, F, N>(inputs, shape, out, work, &|chunks, out| {
        if let Some(out) = F::as_wide_slice_mut(out) {
            kernel(chunks.map(|chunk| F::as_wide_slice(chunk).expect("`F` is wide")), out);
            return Ok(());
        }
        let len = out.len();
        let (mut wide, mut result) =
            ([[F::Wide::default(); CHUNK]; N], [F::Wide::default(); CHUNK]);
        for (wide, chunk) in wide.iter_mut().zip(chunks) {
            F::widen_slice(chunk, &mut wide[..len]);
        }
        kernel(wide.each_ref().map(|wide| &wide[..len]), &mut result[..len]);
        F::narrow_slice(&result[..len], out);
        Ok(())
    })
}
