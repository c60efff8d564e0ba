//! Bands and dense matrices, as the kernels of `kernels/banded.cu` see them.
//!
//! A band stores entry `[r, c]` in row `c` and slot `r - c + lu`, so its address is linear in `r` and
//! `c`, just as a dense matrix's is. Both are therefore strided views that lack some diagonals.

use std::ops::Range;

use dioid_tensor::cuda::{self, Arguments, Module, arguments, module};
use dioid_tensor::{Result, Tensor};

use crate::band::{diagonals_of, overlap};
use crate::storage::{CopyPlan, EntrySet, MatrixStorage};

pub const BANDED: Module = module!("banded");

/// The most batch axes of one launch, apart from those of size 1.
pub const BATCH_AXES: usize = 4;

/// A batch of strided matrices that have only some rows, columns and diagonals.
#[derive(Clone)]
pub struct StridedView<'a> {
    /// It is resident on the device.
    pub tensor: &'a Tensor,
    /// The elements from the tensor's first to entry `[0, 0]`, which may lie far outside it.
    origin: isize,
    /// The elements from the first plane to the second, if there is one.
    pub plane_stride: isize,
    /// The elements from one row to the next, and from one column to the next.
    strides: [isize; 2],
    entries: EntrySet,
    storage: MatrixStorage,
    is_transposed: bool,
}

impl<'a> StridedView<'a> {
    /// The view of a `tensor` that holds the stored rows and slots from `corner` on. A band's matrices
    /// have size `n`.
    pub fn new(tensor: &'a Tensor, storage: MatrixStorage, n: usize, corner: [usize; 2]) -> Self {
        let last = |axis: usize| tensor.rank() - 2 + axis;
        let [line_stride, slot_stride] = [0, 1].map(|axis| cuda::strides(tensor)[last(axis)]);
        let [lines, slots] = [0, 1].map(|axis| {
            corner[axis] as isize..(corner[axis] + tensor.shape()[last(axis)]) as isize
        });
        let (first_line, mut first_slot) = (lines.start, slots.start);
        let mut strides = [line_stride, slot_stride];
        let entries = match storage {
            MatrixStorage::Dense => {
                let diagonals = lines.start - slots.end + 1..lines.end - slots.start;
                EntrySet { rows: lines, cols: slots, diagonals }
            }
            MatrixStorage::Banded(band) => {
                strides = [slot_stride, line_stride - slot_stride];
                first_slot = first_slot.wrapping_sub(band.lu());
                let top = band.diagonals().start;
                let held =
                    overlap(top + slots.start as i128..top + slots.end as i128, diagonals_of(n));
                let diagonals =
                    if held.is_empty() { 0..0 } else { held.start as isize..held.end as isize };
                EntrySet { rows: 0..n as isize, cols: lines, diagonals }
            }
        };
        let before = first_slot.wrapping_mul(slot_stride).wrapping_add(first_line * line_stride);
        let origin = before.wrapping_neg();
        Self { tensor, origin, plane_stride: 0, strides, entries, storage, is_transposed: false }
    }

    /// The view of a copy's source that shows each of the `entries` where the copy puts it.
    pub fn of_source(tensor: &'a Tensor, plan: &CopyPlan, entries: EntrySet) -> Self {
        let stored = &cuda::strides(tensor)[tensor.rank() - 2..];
        let offset = |entry| {
            let [line, slot] = plan.source(entry);
            line.wrapping_mul(stored[0]).wrapping_add(slot.wrapping_mul(stored[1]))
        };
        let (origin, storage) = (offset([0, 0]), plan.to);
        let strides = [[1, 0], [0, 1]].map(|to| offset(to).wrapping_sub(origin));
        Self { tensor, origin, plane_stride: 0, strides, entries, storage, is_transposed: false }
    }

    pub fn t(&self) -> Self {
        let EntrySet { rows, cols, diagonals } = self.entries.clone();
        let diagonals = 1 - diagonals.end..1 - diagonals.start;
        let entries = EntrySet { rows: cols, cols: rows, diagonals };
        let strides = [self.strides[1], self.strides[0]];
        Self { entries, strides, is_transposed: !self.is_transposed, ..*self }
    }

    /// Only the entries `[r, c]` that may have a term `left[r, p] ⊗ right[c, p]`.
    pub fn reached_by(mut self, left: &Self, right: &Self) -> Self {
        let terms =
            overlap(left.t().rows_that_meet(&left.entries.rows), right.entries.cols.clone());
        let EntrySet { rows, cols, .. } = &mut self.entries;
        *rows = overlap(rows.clone(), left.rows_that_meet(&terms));
        *cols = overlap(cols.clone(), right.rows_that_meet(&terms));
        self
    }

    fn rows_that_meet(&self, cols: &Range<isize>) -> Range<isize> {
        let EntrySet { rows, diagonals, .. } = &self.entries;
        overlap(rows.clone(), cols.start + diagonals.start..cols.end + diagonals.end - 1)
    }

    /// The most entries of a row.
    pub fn width(&self) -> usize {
        self.entries.cols.len().min(self.entries.diagonals.len())
    }

    /// The corners of the squares of a `side` that cover the entries, in the order of memory.
    pub fn grid(&self, side: usize) -> EntryGrid {
        if self.is_transposed {
            return self.t().grid(side).t();
        }
        let EntrySet { rows, cols, diagonals } = &self.entries;
        if let MatrixStorage::Dense = self.storage {
            return EntryGrid::dense(rows, cols, side);
        }
        let cols = self.t().rows_that_meet(rows);
        let cols = if rows.is_empty() || diagonals.is_empty() { 0..0 } else { cols };
        EntryGrid::banded(&cols, diagonals.start, diagonals.len(), side)
    }

    /// The kernels' `StridedView`, with these of its batch axes.
    pub fn arguments(&self, axes: &[usize]) -> Result<Arguments> {
        let (x, EntrySet { rows, cols, diagonals }) = (self.tensor, &self.entries);
        let offset = (self.origin as i64).wrapping_mul(x.dtype().size() as i64);
        let stored = ["f16", "bf16"].iter().position(|name| *name == x.dtype().name());
        let mut strides = [0; BATCH_AXES];
        for (stride, &axis) in strides.iter_mut().zip(axes) {
            *stride = if x.shape()[axis] > 1 { cuda::strides(x)[axis] } else { 0 };
        }
        Ok(arguments![
            cuda::address(x)?.wrapping_add_signed(offset),
            stored.map_or(0, |narrow| narrow + 1),
            [self.plane_stride, self.strides[0], self.strides[1]],
            [rows, cols, diagonals].map(|span| [span.start, span.end]),
            strides
        ])
    }
}

/// Entries that lie evenly apart: a first one, and two nested loops of steps from it.
pub struct EntryGrid {
    row: isize,
    col: isize,
    pub outer: GridAxis,
    pub inner: GridAxis,
}

/// `count` steps of so many `rows` and `cols` each.
#[derive(Clone, Copy)]
pub struct GridAxis {
    pub count: usize,
    rows: isize,
    cols: isize,
}

impl EntryGrid {
    /// The entry of each slot of a matrix of size `n`, whether or not it lies in the matrix.
    pub fn of_slots(storage: MatrixStorage, n: usize) -> Self {
        let all = 0..n as isize;
        match storage {
            MatrixStorage::Dense => Self::dense(&all, &all, 1),
            MatrixStorage::Banded(band) => Self::banded(&all, -band.lu(), band.width(), 1),
        }
    }

    /// Squares of a `side`, row by row.
    fn dense(rows: &Range<isize>, cols: &Range<isize>, side: usize) -> Self {
        let outer = GridAxis { count: rows.len().div_ceil(side), rows: side as isize, cols: 0 };
        let inner = GridAxis { count: cols.len().div_ceil(side), rows: 0, cols: side as isize };
        Self { row: rows.start, col: cols.start, outer, inner }
    }

    /// Squares of a `side`, column by column, over `width` diagonals from `top` down.
    fn banded(cols: &Range<isize>, top: isize, width: usize, side: usize) -> Self {
        let step = side as isize;
        let outer = GridAxis { count: cols.len().div_ceil(side), rows: step, cols: step };
        let inner = GridAxis { count: (width + side - 1).div_ceil(side), rows: step, cols: 0 };
        Self { row: cols.start + top, col: cols.start, outer, inner }
    }

    fn t(self) -> Self {
        let t = |axis: GridAxis| GridAxis { rows: axis.cols, cols: axis.rows, ..axis };
        Self { row: self.col, col: self.row, outer: t(self.outer), inner: t(self.inner) }
    }

    pub fn arguments(&self) -> Arguments {
        let axes = [self.outer, self.inner].map(|axis| [axis.count as isize, axis.rows, axis.cols]);
        arguments![self.row, self.col, axes]
    }
}
