//! Computing on f16 and bf16 in f32, and on f32 and f64 as they are.

use std::ops::Deref;

use bytemuck::Pod;
use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::ELEMENT_WORK;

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
#[inline(never)]
pub fn elements<'a, T: Element + Pod>(input: Input<'a>) -> Result<Elements<'a, T>> {
    if let Some(range) = input.layout().range() {
        return Ok(Elements::Borrowed(&input.data()?[range]));
    }
    let (reader, mut copy) = (Reader::new(input)?, Scratch::new(input.layout().len())?);
    reader.copy_all(&mut copy);
    Ok(Elements::Copied(copy))
}

/// The elements of `input`, widened.
#[inline(never)]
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

/// As [`write_wide`], for at most a [`CHUNK`] of a 16-bit type.
#[inline]
pub fn write_chunk<F: FloatElement>(out: &mut [F], f: impl FnOnce(&mut [F::Wide])) {
    let wide = &mut [F::Wide::default(); CHUNK][..out.len()];
    f(wide);
    F::narrow_slice(wide, out);
}

/// A kernel over one chunk of each input, in the wide type.
pub type WideKernel<'k, T, const N: usize, O = T> = dyn Fn([&[T]; N], &mut [O]) + Sync + 'k;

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
        let mut wide = [[F::Wide::default(); CHUNK]; N];
        for (wide, chunk) in wide.iter_mut().zip(chunks) {
            F::widen_slice(chunk, &mut wide[..len]);
        }
        write_chunk(out, |out| kernel(wide.each_ref().map(|wide| &wide[..len]), out));
        Ok(())
    })
}

/// Runs `kernel` over two inputs, in either order: one of `F`, which is widened, and one that is wide.
pub fn map_mixed<F: FloatElement, O: Send>(
    [a, b]: [Input<'_>; 2],
    shape: &[usize],
    out: &mut [O],
    kernel: &WideKernel<'_, F::Wide, 2, O>,
) -> Result<()> {
    let is_narrow_first = a.dtype() == F::DTYPE;
    let (narrow, wide) = if is_narrow_first { (a, b) } else { (b, a) };
    let narrow = Reader::<F>::broadcast(narrow, shape)?;
    let wide = Reader::<F::Wide>::broadcast(wide, shape)?;
    let state = || (narrow.cursor(), wide.cursor(), [F::Wide::default(); CHUNK]);
    strided::for_chunks(out, ELEMENT_WORK, state, |(narrow, wide, widened), start, out| {
        let (widened, wide) = (&mut widened[..out.len()], wide.chunk(start, out.len()));
        F::widen_slice(narrow.chunk(start, out.len()), widened);
        kernel(if is_narrow_first { [widened, wide] } else { [wide, widened] }, out);
        Ok(())
    })
}
