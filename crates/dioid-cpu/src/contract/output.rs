//! Where sums go.

use std::ops::Range;

use crate::dispatch;
use crate::float::Float;
use crate::matrix::{MatMut, MatRef};
use crate::parallel::{Cut, Split};
use crate::simd::{self, Lane, Level, Real, Vector};

/// A block of sums.
pub struct Sums<'a, T> {
    /// The sums.
    pub values: MatMut<'a, T>,
    /// Each sum's winner, read with [`Lane::to_index`]; -1 where no term beat the zero.
    pub witnesses: Option<MatMut<'a, T>>,
}

impl<'a, T: Lane> Sums<'a, T> {
    #[inline]
    pub(super) fn new(values: MatMut<'a, T>) -> Self {
        Self { values, witnesses: None }
    }

    /// The length of the buffer that [`Sums::carve`] needs.
    #[inline]
    pub(super) fn size(rows: usize, cols: usize, witnesses: bool) -> usize {
        rows * cols * (1 + usize::from(witnesses))
    }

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

    #[inline(always)]
    pub(super) fn reborrow(&mut self) -> Sums<'_, T> {
        self.block(0..self.values.rows(), 0..self.values.cols())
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
