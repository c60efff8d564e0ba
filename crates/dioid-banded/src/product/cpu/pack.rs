//! Copying between stored matrices and panels. That transposes, widens or rounds the values, and hides
//! the slots that lie outside the matrix.

use std::ops::Range;

use dioid_cpu::contract::{Widened, gather_rows};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, Split, Threads};
use dioid_cpu::simd::{Level, Real};

use super::panel::LinePanel;
use super::transpose::{from_lines, to_lines};
use crate::band::overlap;

/// The part of a stored matrix that becomes the lines of a panel.
#[derive(Clone, Debug)]
pub struct StoredLines {
    /// The stored columns that are lines, or the stored rows if `by_rows`.
    slots: Range<usize>,
    by_rows: bool,
    /// For a band, `row - column` on the first line.
    top: Option<isize>,
}

impl StoredLines {
    pub fn banded(slots: Range<usize>, top: isize) -> Self {
        Self { slots, by_rows: false, top: Some(top) }
    }

    /// The `p` rows or columns of a dense matrix.
    pub fn dense(p: usize, by_rows: bool) -> Self {
        Self { slots: 0..p, by_rows, top: None }
    }

    pub fn with_slots(&self, slots: Range<usize>) -> Self {
        Self { slots, ..*self }
    }

    pub fn lines(&self) -> usize {
        self.slots.len()
    }

    /// The panel of some `columns`, with `fill` wherever that is outside the matrix.
    pub fn pack<F: Float>(
        &self,
        level: Level,
        from: MatRef<'_, F>,
        columns: Range<isize>,
        fill: F::Wide,
    ) -> Result<LinePanel<F::Wide>> {
        let from = if self.by_rows { from } else { from.t() };
        let (mut panel, n) = (LinePanel::new(self.lines(), columns.len())?, from.cols());
        let (start, inside) = (columns.start, overlap(columns, 0..n as isize));
        if !inside.is_empty() {
            let from = from.block(self.slots.clone(), rebased(&inside, 0));
            let to = panel.view_mut().into_block(0..self.lines(), rebased(&inside, start));
            read(level, from, to)?;
        }
        self.hide_outside(n, start, fill, panel.view_mut());
        Ok(panel)
    }

    /// Sets what lies outside a matrix of size `n`, in lines that begin at column `start`.
    fn hide_outside<T: Copy>(&self, n: usize, start: isize, fill: T, mut lines: MatMut<'_, T>) {
        let (n, width) = (n as isize, lines.cols());
        let inside = |line: usize| {
            let diagonal = self.top.map_or(0, |top| top + line as isize);
            let local = |column: isize| (column - start).clamp(0, width as isize) as usize;
            local(0.max(-diagonal))..local(n.min(n - diagonal))
        };
        if inside(0) == (0..width) && inside(self.lines() - 1) == (0..width) {
            return;
        }
        for line in 0..self.lines() {
            let Range { start, end } = inside(line);
            lines.row(line)[..start].fill(fill);
            lines.row(line)[end..].fill(fill);
        }
    }
}

/// `columns`, counted from `origin`, which does not follow them.
fn rebased(columns: &Range<isize>, origin: isize) -> Range<usize> {
    (columns.start - origin) as usize..(columns.end - origin) as usize
}

/// `to = from`, widened, whatever the strides of `from`.
fn read<F: Float>(level: Level, from: MatRef<'_, F>, mut to: MatMut<'_, F::Wide>) -> Result<()> {
    let stored = from.t();
    if from.has_rows() {
        (0..from.rows()).for_each(|line| F::widen_slice(from.row(line), to.row(line)));
    } else if !stored.has_rows() {
        for line in 0..from.rows() {
            for (column, slot) in to.row(line).iter_mut().enumerate() {
                *slot = from.get(line, column).widen();
            }
        }
    } else {
        // Only 16-bit values are copied before they are transposed.
        to_lines(level, gather_rows(&Widened(stored), &mut None, Threads::ONE)?, to);
    }
    Ok(())
}

/// `to = fromᵀ`, rounded.
fn write_transposed<F: Float>(
    level: Level,
    from: MatRef<'_, F::Wide>,
    to: MatMut<'_, F>,
) -> Result<()> {
    let (rows, cols) = (to.rows(), to.cols());
    match F::as_wide_mut(to) {
        Ok(to) => from_lines(level, from, to),
        Err(mut to) => {
            let mut wide = Scratch::matrix(rows, cols)?;
            from_lines(level, from, wide.mat_mut(rows, cols));
            match to.as_slice() {
                Some(all) => F::narrow_slice(&wide, all),
                None => (wide.chunks(cols).enumerate())
                    .for_each(|(row, wide)| F::narrow_slice(wide, to.row(row))),
            }
        }
    }
    Ok(())
}

/// The part of a stored matrix that one thread writes.
///
/// [`Cut::Rows`] divides its lines and [`Cut::Cols`] its columns, however it is stored.
pub struct Sink<'a, F> {
    matrix: MatMut<'a, F>,
    by_rows: bool,
    n: usize,
    /// The slot and the column at which `matrix` begins.
    first_slot: usize,
    first_column: usize,
    /// The column from which cuts are counted. It may lie outside the matrix.
    origin: isize,
}

impl<'a, F: Float> Sink<'a, F> {
    /// A whole matrix, whose lines lie as `stored` says. A cut at `j` falls before column `j + lag`.
    pub fn new(matrix: MatMut<'a, F>, stored: &StoredLines, lag: isize) -> Self {
        let n = if stored.by_rows { matrix.cols() } else { matrix.rows() };
        Self { matrix, by_rows: stored.by_rows, n, first_slot: 0, first_column: 0, origin: lag }
    }

    fn columns(&self) -> Range<isize> {
        let len = if self.by_rows { self.matrix.cols() } else { self.matrix.rows() };
        self.first_column as isize..(self.first_column + len) as isize
    }

    /// Stores those of `columns` that are this sink's, with `fill` outside the matrix. The panel
    /// begins at column `start`.
    pub fn write(
        &mut self,
        level: Level,
        stored: &StoredLines,
        mut panel: LinePanel<F::Wide>,
        start: isize,
        columns: Range<isize>,
        fill: f64,
    ) -> Result<()> {
        let columns = overlap(columns, self.columns());
        if columns.is_empty() {
            return Ok(());
        }
        let mut from = panel.view_mut().into_block(0..stored.lines(), rebased(&columns, start));
        stored.hide_outside(self.n, columns.start, F::Wide::of(fill), from.reborrow());

        let (from, columns) = (from.as_ref(), rebased(&columns, self.first_column as isize));
        let slots = stored.slots.start - self.first_slot..stored.slots.end - self.first_slot;
        if self.by_rows {
            let mut to = self.matrix.block(slots, columns);
            (0..from.rows()).for_each(|line| F::narrow_slice(from.row(line), to.row(line)));
            return Ok(());
        }
        let mut to = self.matrix.block(columns, slots);
        if let (1, Some(line)) = (from.rows(), to.as_slice()) {
            F::narrow_slice(from.row(0), line);
            return Ok(());
        }
        write_transposed(level, from, to)
    }
}

impl<F: Float> Split for Sink<'_, F> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { mut first_slot, mut first_column, mut origin, .. } = self;
        let own = self.columns();
        let (at, cuts_stored_rows) = match cut {
            Cut::Rows(at) => {
                first_slot += at;
                (at, self.by_rows)
            }
            Cut::Cols(at) => {
                origin += at as isize;
                let at = (origin.clamp(own.start, own.end) - own.start) as usize;
                first_column += at;
                (at, !self.by_rows)
            }
        };
        let (head, tail) =
            self.matrix.split(if cuts_stored_rows { Cut::Rows(at) } else { Cut::Cols(at) });
        let tail = Self { matrix: tail, first_slot, first_column, origin, ..self };
        (Self { matrix: head, ..self }, tail)
    }
}
