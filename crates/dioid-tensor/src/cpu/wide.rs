//! Computing on f16 and bf16 in f32, and on f32 and f64 as they are.

use std::ops::Deref;

use bytemuck::Pod;
use dioid_cpu::memory::Scratch;

use super::strided::{self, CHUNK, Reader};
use crate::dtype::FloatElement;
use crate::op::Input;
use crate::{Element, Result};

/// An input's elements in row-major order: where they lie, or else in scratch memory.
pub enum Elements<'a, T> {
    #[allow(missing_docs)]
    Borrowed(&'a [T]),
    #[allow(missing_docs)]
    Copied(Scratch<T>),
}

impl<T> Default for Elements<'_, T> {
    fn default() -> Self {
        Self::Borrowed(&[])
    }
}

impl<T: Pod> Deref for Elements<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Borrowed(values) => values,
            Self::Copied(values) => values,
        }
    }
}

/// As [`Input::values`], but a loop's step allocates nothing for it.
pub fn elements<'a, T: Element + Pod>(input: Input<'a>) -> Result<Elements<'a, T>> {
    if let Some(range) = input.layout().range() {
        return Ok(Elements::Borrowed(&input.data()?[range]));
    }
    let (reader, mut copy) = (Reader::new(input)?, Scratch::new(input.layout().len())?);
    reader.copy_all(&mut copy);
    Ok(Elements::Copied(copy))
}

/// The elements of `input`, widened.
pub fn wide_values<'a, F: FloatElement>(input: Input<'a>) -> Result<Elements<'a, F::Wide>> {
    if F::DTYPE == F::DTYPE.wide() {
        return elements(input);
    }
    let (values, mut wide) = (elements::<F>(input)?, Scratch::new(input.layout().len())?);
    F::widen_slice(&values, &mut wide);
    Ok(Elements::Copied(wide))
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
