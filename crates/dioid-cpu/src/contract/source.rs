//! Operands, as the driver reads them.

use crate::float::Float;
use crate::matrix::{MatMut, MatRef};
use crate::memory::{Result, Scratch};
use crate::parallel::{ELEMENT_WORK, Threads};
use crate::simd::{Isa, Lane, Level, MAX_LANES, prefetch};
use crate::tuning::{PACK_AHEAD_BYTES, SOURCE_PIECE, panel_width_of};
use crate::{dispatch, simd, transpose::transpose};

/// Which lines of a matrix are cheap to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Rows,
    Cols,
}

/// A matrix whose values are made on demand. This is the packing hook.
pub trait Source<T>: Sync {
    /// The rows and the columns.
    fn shape(&self) -> [usize; 2];

    /// Whether [`Source::read`] gives rows or columns.
    fn order(&self) -> Order;

    /// The values, if they exist in memory as they are.
    fn in_place(&self) -> Option<MatRef<'_, T>> {
        None
    }

    /// Fills row `i` of `to` from line `line + i`, starting `start` values into it.
    fn read(&self, level: Level, line: usize, start: usize, to: MatMut<'_, T>);
}

impl<T: Copy> MatRef<'_, T> {
    /// The order in which elements lie closest together.
    #[inline]
    pub fn order(&self) -> Order {
        // A broadcast axis is as far from contiguous as any.
        let [row_gap, col_gap] = self.strides().map(|stride| stride.unsigned_abs().wrapping_sub(1));
        match (self.rows(), self.cols()) {
            (1, _) => Order::Rows,
            (_, 1) => Order::Cols,
            _ if col_gap <= row_gap => Order::Rows,
            _ => Order::Cols,
        }
    }

    /// The block that [`Source::read`] is asked for, with its lines as rows.
    #[inline]
    pub fn lines<U: Copy>(self, line: usize, start: usize, to: &MatMut<'_, U>) -> Self {
        let lines = if self.order() == Order::Rows { self } else { self.t() };
        lines.block(line..line + to.rows(), start..start + to.cols())
    }
}

impl<T: Lane> Source<T> for MatRef<'_, T> {
    #[inline]
    fn shape(&self) -> [usize; 2] {
        [self.rows(), self.cols()]
    }

    #[inline]
    fn order(&self) -> Order {
        MatRef::order(self)
    }

    #[inline]
    fn in_place(&self) -> Option<MatRef<'_, T>> {
        Some(*self)
    }

    fn read(&self, level: Level, line: usize, start: usize, to: MatMut<'_, T>) {
        copy(level, self.lines(line, start, &to), to);
    }
}

/// Calls `f` with each index, row of `from` and row of `to`.
///
/// Packing spends its time on rows as short as a panel's, so those get a copy of `f` that knows their
/// length.
#[inline(always)]
pub fn for_rows<T: Lane, S: Isa>(
    isa: S,
    from: MatRef<'_, T>,
    to: &mut MatMut<'_, T>,
    mut f: impl FnMut(usize, &[T], &mut [T]),
) {
    assert!(from.has_rows() && from.rows() == to.rows() && from.cols() == to.cols());
    let width = panel_width_of::<T, S>(isa);
    if to.cols() == width {
        for i in 0..to.rows() {
            prefetch(from.row(i).as_ptr().wrapping_byte_add(PACK_AHEAD_BYTES));
            f(i, &from.row(i)[..width], &mut to.row(i)[..width]);
        }
    } else {
        for i in 0..to.rows() {
            f(i, from.row(i), to.row(i));
        }
    }
}

/// Fills `to` from the start of `from`. The rows of a panel are a few vectors long, which is too short to
/// be worth a call to `memcpy` for each.
#[inline(always)]
pub(super) fn copy_row<T: Lane, S: Isa>(isa: S, from: &[T], to: &mut [T]) {
    simd::map(
        isa,
        [from],
        to,
        #[inline(always)]
        |[value]| value,
    );
}

#[inline(never)]
fn copy<T: Lane>(level: Level, from: MatRef<'_, T>, mut to: MatMut<'_, T>) {
    if !from.has_rows() {
        for i in 0..to.rows() {
            to.row(i).iter_mut().enumerate().for_each(|(j, slot)| *slot = from.get(i, j));
        }
        return;
    }
    dispatch!(level, |isa| for_rows(
        isa,
        from,
        &mut to,
        #[inline(always)]
        |_, from, to| copy_row(isa, from, to),
    ));
}

/// A stored matrix, widened as it is read.
#[derive(Clone, Copy)]
pub struct Widened<'a, F>(pub MatRef<'a, F>);

impl<F: Float> Source<F::Wide> for Widened<'_, F> {
    #[inline]
    fn shape(&self) -> [usize; 2] {
        [self.0.rows(), self.0.cols()]
    }

    #[inline]
    fn order(&self) -> Order {
        self.0.order()
    }

    #[inline]
    fn in_place(&self) -> Option<MatRef<'_, F::Wide>> {
        F::as_wide(self.0)
    }

    #[inline(never)]
    fn read(&self, level: Level, line: usize, start: usize, mut to: MatMut<'_, F::Wide>) {
        let from = self.0.lines(line, start, &to);
        if let Some(wide) = F::as_wide(from) {
            return copy(level, wide, to);
        }
        if let (Some(from), Some(to)) = (from.as_slice(), to.as_slice()) {
            return F::widen_slice(from, to);
        }
        for i in 0..to.rows() {
            if from.has_rows() {
                F::widen_slice(from.row(i), to.row(i));
            } else {
                for (j, slot) in to.row(i).iter_mut().enumerate() {
                    *slot = from.get(i, j).widen();
                }
            }
        }
    }
}

/// The transpose of a source.
pub struct Transposed<'a, T>(pub &'a dyn Source<T>);

impl<T: Lane> Source<T> for Transposed<'_, T> {
    fn shape(&self) -> [usize; 2] {
        let [rows, cols] = self.0.shape();
        [cols, rows]
    }

    fn order(&self) -> Order {
        if self.0.order() == Order::Rows { Order::Cols } else { Order::Rows }
    }

    fn in_place(&self) -> Option<MatRef<'_, T>> {
        self.0.in_place().map(MatRef::t)
    }

    fn read(&self, level: Level, line: usize, start: usize, to: MatMut<'_, T>) {
        self.0.read(level, line, start, to);
    }
}

/// Fills `to` with the block of `source` at `(row, col)`, whatever the source's order.
#[inline(never)]
pub fn read_rows<T: Lane>(
    level: Level,
    source: &dyn Source<T>,
    row: usize,
    col: usize,
    mut to: MatMut<'_, T>,
) -> Result<()> {
    let (rows, cols) = (to.rows(), to.cols());
    if source.order() == Order::Rows {
        source.read(level, row, col, to);
    } else if cols == 1
        && let Some(column) = to.as_slice()
    {
        source.read(level, col, row, MatMut::new(column, 1, rows));
    } else if let Some(columns) = source.in_place().map(MatRef::t).filter(MatRef::has_rows) {
        transpose(level, columns.block(col..col + cols, row..row + rows), to);
    } else {
        let mut buffer = Scratch::matrix(cols.min(MAX_LANES), rows.min(SOURCE_PIECE))?;
        for j in (0..cols).step_by(MAX_LANES) {
            for i in (0..rows).step_by(SOURCE_PIECE) {
                let (width, height) = (MAX_LANES.min(cols - j), SOURCE_PIECE.min(rows - i));
                source.read(level, col + j, row + i, buffer.mat_mut(width, height));
                transpose(level, buffer.mat(width, height), to.block(i..i + height, j..j + width));
            }
        }
    }
    Ok(())
}

/// Lends `source` as a matrix that has rows: in place if it can, and otherwise copied into `store`.
#[inline(never)]
pub fn gather_rows<'a, T: Lane>(
    source: &'a dyn Source<T>,
    store: &'a mut Option<Scratch<T>>,
    threads: Threads,
) -> Result<MatRef<'a, T>> {
    if let Some(matrix) = source.in_place().filter(MatRef::has_rows) {
        return Ok(matrix);
    }
    let ([rows, cols], level) = (source.shape(), Level::current());
    let buffer = store.insert(Scratch::matrix(rows, cols)?);
    threads.rows(rows, cols * ELEMENT_WORK, buffer.mat_mut(rows, cols), |run, to, _| {
        read_rows(level, source, run.start, 0, to)
    })?;
    Ok(buffer.mat(rows, cols))
}
