//! Operands whose rows lie at the offsets in a table.
//!
//! Convolution reads its im2col matrix this way, as an indirect GEMM: the rows overlap in one padded
//! image, and are never copied.

use std::ops::Range;

use super::microkernel::{Addressing, Region, RowStarts, TileAddresses};
use super::source::{Order, Source, copy_row};
use crate::dispatch;
use crate::matrix::MatMut;
use crate::simd::{Isa, Lane, Level};
use crate::tuning::{MR, panel_width_of};

/// The matrix whose row `p` starts at `values[offsets[p]]`.
#[derive(Clone, Copy)]
pub struct IndexedRows<'a, T> {
    values: &'a [T],
    offsets: &'a [u32],
    cols: usize,
    /// So many values can be read from every offset. Kernels go past `cols`, to the end of a vector.
    readable: usize,
}

impl<'a, T> IndexedRows<'a, T> {
    /// Checks the offsets once, so that the microkernel need not.
    pub fn new(values: &'a [T], offsets: &'a [u32], cols: usize) -> Self {
        let last = offsets.iter().fold(0, |last, &offset| offset.max(last));
        Self { values, offsets, cols, readable: values.len().saturating_sub(last as usize) }
    }

    #[inline(always)]
    pub fn row_block(self, rows: Range<usize>) -> Self {
        Self { offsets: &self.offsets[rows], ..self }
    }

    /// A row, and everything behind it.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        &self.values[self.offsets[row] as usize..]
    }
}

impl<T: Lane> Source<T> for IndexedRows<'_, T> {
    fn shape(&self) -> [usize; 2] {
        [self.offsets.len(), self.cols]
    }

    fn order(&self) -> Order {
        Order::Rows
    }

    fn read(&self, level: Level, line: usize, start: usize, mut to: MatMut<'_, T>) {
        dispatch!(level, |isa| for i in 0..to.rows() {
            copy_row(isa, &self.row(line + i)[start..], to.row(i));
        });
    }
}

/// A packed left operand, and a right one with indexed rows.
#[derive(Clone, Copy)]
pub struct Indexed<'a, T> {
    /// Panels of [`MR`] rows, of which the last may have fewer, in the order `[panel][term][row]`. A tile
    /// must be as tall as its panel.
    pub lhs: &'a [T],
    pub rhs: IndexedRows<'a, T>,
    /// What the sums of each row start from.
    pub bias: Option<&'a [T]>,
}

// SAFETY: `covers` accepts only whole tiles. With `k` rows in `rhs`, the tile at `row` reads `lhs` from
// `row * k` to at most `(row + R) * k`, a part of the table, and columns that `rhs` knows to be readable.
unsafe impl<T: Lane> Addressing<T> for Indexed<'_, T> {
    const WHOLE_TILES: bool = true;
    /// The shorter tiles are wider, use every register, and would spill.
    const UNROLLED_ROWS: usize = MR;

    #[inline(always)]
    fn covers<S: Isa, const R: usize, const V: usize>(&self, isa: S, region: &Region) -> bool {
        let (Region { rows, terms, cols }, k) = (region, self.rhs.offsets.len());
        (rows.len().is_multiple_of(R) && cols.len().is_multiple_of(V * isa.lanes::<T>()))
            && rows.end.saturating_mul(k) <= self.lhs.len()
            && (terms.end <= k && cols.end <= self.rhs.readable)
    }

    #[inline(always)]
    fn tile<S: Isa, const R: usize>(
        &self,
        isa: S,
        (row, col): (usize, usize),
        _: usize,
        terms: &Range<usize>,
    ) -> TileAddresses<T, R> {
        let first = row * self.rhs.offsets.len() + terms.start * R;
        let mut lhs_rows = [self.lhs.as_ptr(); R];
        for i in 0..R {
            lhs_rows[i] = self.lhs.as_ptr().wrapping_add(first).wrapping_add(i);
        }
        TileAddresses {
            lhs_rows,
            lhs_step: R as isize,
            rhs: self.rhs.values.as_ptr().wrapping_add(col),
            rhs_rows: RowStarts::Indexed(self.rhs.offsets.as_ptr().wrapping_add(terms.start)),
            panel_stride: panel_width_of::<T, S>(isa),
            ahead: None,
        }
    }

    #[inline(always)]
    fn bias(&self) -> Option<&[T]> {
        self.bias
    }
}
