//! Where sums go.

use std::ops::Range;

use crate::dispatch;
use crate::float::Float;
use crate::matrix::{MatMut, MatRef};
use crate::parallel::{Cut, Split};
use crate::simd::{self, Lane, Level, Real, Vector};

/// A block of sums.
pub struct Sums<'a, T> {
    pub values: MatMut<'a, T>,
    /// Each sum's winner, read with [`Lane::to_index`]; -1 where no term beat the zero.
    pub witnesses: Option<MatMut<'a, T>>,
}

impl<'a, T: Lane> Sums<'a, T> {
    #[inline]
    pub fn new(values: MatMut<'a, T>) -> Self {
        Self { values, witnesses: None }
    }

    /// The length of the buffer that [`Sums::carve`] needs.
    #[inline]
    pub(super) fn size(rows: usize, cols: usize, witnesses: bool) -> usize {
        rows * cols * (1 + usize::from(witnesses))
    }

    /// Dense sums at the start of `buffer`, with their witnesses behind them.
    #[inline]
    pub(super) fn carve(buffer: &'a mut [T], rows: usize, cols: usize, witnesses: bool) -> Self {
        let (values, rest) = buffer.split_at_mut(rows * cols);
        let witnesses = witnesses.then(|| MatMut::new(rest, rows, cols));
        Self { values: MatMut::new(values, rows, cols), witnesses }
    }

    #[inline(always)]
    pub(super) fn block(&mut self, rows: Range<usize>, cols: Range<usize>) -> Sums<'_, T> {
        let witnesses = self.witnesses.as_mut().map(|all| all.block(rows.clone(), cols.clone()));
        Sums { values: self.values.block(rows, cols), witnesses }
    }

    /// One row of values, and its witnesses, which are empty if there are none.
    #[inline(always)]
    pub(super) fn row(&mut self, row: usize) -> (&mut [T], &mut [T]) {
        (self.values.row(row), self.witnesses.as_mut().map_or(&mut [], |all| all.row(row)))
    }

    /// Checks that the sums have at least this size, and `witnesses` if so asked, and drops their bounds.
    #[inline(always)]
    pub(super) fn raw(&mut self, rows: usize, cols: usize, witnesses: bool) -> RawSums<T> {
        let values = self.values.raw(rows, cols);
        let all = witnesses.then(|| self.witnesses.as_mut().expect("the kernel keeps witnesses"));
        RawSums { values, witnesses: all.map_or(values, |all| all.raw(rows, cols)) }
    }

    #[inline(always)]
    pub(super) fn reborrow(&mut self) -> Sums<'_, T> {
        self.block(0..self.values.rows(), 0..self.values.cols())
    }
}

/// [`Sums`] without their bounds, for the microkernel.
#[derive(Clone, Copy)]
pub(super) struct RawSums<T> {
    /// The start of the values, and the step between their rows.
    values: (*mut T, usize),
    /// The same of the witnesses, if they were asked for.
    witnesses: (*mut T, usize),
}

impl<T> RawSums<T> {
    /// The sums that start at an element, which need not exist.
    #[inline(always)]
    pub fn at(mut self, row: usize, col: usize) -> Self {
        self.values.0 = self.values.0.wrapping_add(row * self.values.1 + col);
        self.witnesses.0 = self.witnesses.0.wrapping_add(row * self.witnesses.1 + col);
        self
    }

    /// The step between rows.
    #[inline(always)]
    pub fn stride(self) -> usize {
        self.values.1
    }

    #[inline(always)]
    pub fn prefetch(self) {
        simd::prefetch(self.values.0);
    }

    /// The first `len` values, and their `witnesses` if so asked.
    ///
    /// # Safety
    /// [`Sums::raw`] checked all of that, and nothing else refers to it for `'a`.
    #[inline(always)]
    pub unsafe fn slices<'a>(self, len: usize, witnesses: bool) -> (&'a mut [T], &'a mut [T]) {
        // SAFETY: the caller's promise.
        let slice = |start| unsafe { std::slice::from_raw_parts_mut(start, len) };
        (slice(self.values.0), if witnesses { slice(self.witnesses.0) } else { &mut [] })
    }
}

/// The last step of a product. It owns the outputs, and is split along with the work.
pub trait Epilogue<T>: Split {
    /// Takes the finished block whose first element is at `(row, col)` of this part.
    fn finish(&mut self, row: usize, col: usize, block: Sums<'_, T>);
}

impl<T> Epilogue<T> for () {
    #[inline]
    fn finish(&mut self, _: usize, _: usize, _: Sums<'_, T>) {}
}

/// The epilogue that rounds each sum to the stored type.
pub struct Rounded<'a, F>(pub MatMut<'a, F>);

impl<F: Float> Split for Rounded<'_, F> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.0.split(cut);
        (Self(first), Self(rest))
    }
}

impl<F: Float> Epilogue<F::Wide> for Rounded<'_, F> {
    #[inline(never)]
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, F::Wide>) {
        let mut out = self.0.block(row..row + block.values.rows(), col..col + block.values.cols());
        match (block.values.as_slice(), out.as_slice()) {
            (Some(from), Some(to)) => F::narrow_slice(from, to),
            _ => (0..out.rows()).for_each(|i| F::narrow_slice(block.values.row(i), out.row(i))),
        }
    }
}

/// The epilogue that multiplies each sum, in place, by its element of a matrix that has rows.
pub struct Times<'a, T>(pub MatRef<'a, T>);

impl<T: Real> Split for Times<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.0.split(cut);
        (Self(first), Self(rest))
    }
}

impl<T: Real> Epilogue<T> for Times<'_, T> {
    #[inline(never)]
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, T>) {
        let factors = self.0.block(row..row + block.values.rows(), col..col + block.values.cols());
        dispatch!(Level::current(), |isa| simd::update_rows(
            isa,
            [factors],
            &mut block.values,
            #[inline(always)]
            |sum: Vector<T, _>, [factor]| sum * factor,
        ));
    }
}

/// One value for each row and one for each column of a product, for an [`Epilogue`] to hold.
#[derive(Clone, Copy)]
pub struct Margins<'a, T> {
    pub rows: &'a [T],
    pub cols: &'a [T],
}

impl<T: Sync> Split for Margins<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { rows, cols } = self;
        match cut {
            Cut::Rows(at) => (Self { rows: &rows[..at], cols }, Self { rows: &rows[at..], cols }),
            Cut::Cols(at) => (Self { rows, cols: &cols[..at] }, Self { rows, cols: &cols[at..] }),
        }
    }
}
