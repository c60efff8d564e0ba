//! Bands and dense matrices, as the kernels of `kernels/banded.cu` see them.

use std::ops::Range;

use dioid_tensor::cuda::{self, Arguments, arguments};
use dioid_tensor::{Result, Tensor};

use crate::band::{diagonals_of, overlap};
use crate::route::{Region, Route, Storage};

/// The most batch axes of one launch, apart from those of size 1.
pub const BATCH_AXES: usize = 4;

/// A batch of strided matrices that have only some rows, columns and diagonals.
#[derive(Clone)]
pub struct Sheet<'a> {
    /// It is resident.
    pub tensor: &'a Tensor,
    /// The elements from the tensor's first to entry `[0, 0]`, which may lie far outside it.
    origin: isize,
    /// Those to the second plane, the next row and the next column.
    plane: isize,
    steps: [isize; 2],
    entries: Region,
    storage: Storage,
    /// Whether it is the transpose of what is stored.
    is_turned: bool,
}

impl<'a> Sheet<'a> {
    /// The sheet of a `tensor` that holds the stored rows and slots from `corner` on. A band's matrices have size `n`.
    pub fn new(tensor: &'a Tensor, storage: Storage, n: usize, corner: [usize; 2]) -> Self {
        let last = |axis: usize| tensor.rank() - 2 + axis;
        let [down, across] = [0, 1].map(|axis| cuda::strides(tensor)[last(axis)]);
        let [lines, slots] = [0, 1].map(|axis| {
            corner[axis] as isize..(corner[axis] + tensor.shape()[last(axis)]) as isize
        });
        let before = |first_slot: isize| {
            first_slot.wrapping_mul(across).wrapping_add(lines.start * down).wrapping_neg()
        };
        let (origin, steps, entries) = match storage {
            Storage::Dense => {
                let diagonals = lines.start - slots.end + 1..lines.end - slots.start;
                (
                    before(slots.start),
                    [down, across],
                    Region { rows: lines, cols: slots, diagonals },
                )
            }
            Storage::Banded(band) => {
                let top = band.diagonals().start;
                let held =
                    overlap(top + slots.start as i128..top + slots.end as i128, diagonals_of(n));
                let diagonals =
                    if held.is_empty() { 0..0 } else { held.start as isize..held.end as isize };
                (
                    before(slots.start.wrapping_sub(band.lu())),
                    [across, down - across],
                    Region { rows: 0..n as isize, cols: lines, diagonals },
                )
            }
        };
        Self { tensor, origin, plane: 0, steps, entries, storage, is_turned: false }
    }

    /// What a route brings from `tensor` to the `entries` of its result.
    pub fn arriving(tensor: &'a Tensor, route: &Route, entries: Region) -> Self {
        let strides = &cuda::strides(tensor)[tensor.rank() - 2..];
        let place = |entry| {
            let [line, slot] = route.source(entry);
            line.wrapping_mul(strides[0]).wrapping_add(slot.wrapping_mul(strides[1]))
        };
        let origin = place([0, 0]);
        let steps = [[1, 0], [0, 1]].map(|entry| place(entry).wrapping_sub(origin));
        Self { tensor, origin, plane: 0, steps, entries, storage: route.to, is_turned: false }
    }

    /// With a second plane right after the tensor.
    pub fn with_second_plane(self) -> Self {
        Self { plane: self.tensor.len() as isize, ..self }
    }

    pub fn t(&self) -> Self {
        let (Region { rows, cols, diagonals }, [down, across]) = (self.entries.clone(), self.steps);
        let diagonals = 1 - diagonals.end..1 - diagonals.start;
        let entries = Region { rows: cols, cols: rows, diagonals };
        Self { entries, steps: [across, down], is_turned: !self.is_turned, ..*self }
    }

    /// Only the entries `[r, c]` that may have a term `left[r, p] ⊗ right[c, p]`.
    pub fn reached_by(mut self, left: &Self, right: &Self) -> Self {
        let terms =
            overlap(left.t().rows_that_meet(&left.entries.rows), right.entries.cols.clone());
        let Region { rows, cols, .. } = &mut self.entries;
        *rows = overlap(rows.clone(), left.rows_that_meet(&terms));
        *cols = overlap(cols.clone(), right.rows_that_meet(&terms));
        self
    }

    fn rows_that_meet(&self, cols: &Range<isize>) -> Range<isize> {
        let Region { rows, diagonals, .. } = &self.entries;
        overlap(rows.clone(), cols.start + diagonals.start..cols.end + diagonals.end - 1)
    }

    /// The most entries of a row.
    pub fn width(&self) -> usize {
        self.entries.cols.len().min(self.entries.diagonals.len())
    }

    /// The squares of a `side` that cover the entries, in the order of memory.
    pub fn lattice(&self, side: usize) -> Lattice {
        if self.is_turned {
            return self.t().lattice(side).t();
        }
        let (Region { rows, cols, diagonals }, step) = (&self.entries, side as isize);
        let count = |len: usize| len.div_ceil(side);
        match self.storage {
            Storage::Dense => Lattice {
                first: [rows.start, cols.start],
                counts: [count(rows.len()), count(cols.len())],
                steps: [[step, 0], [0, step]],
            },
            Storage::Banded(_) => {
                let cols = self.t().rows_that_meet(rows);
                let cols = if rows.is_empty() || diagonals.is_empty() { 0..0 } else { cols };
                Lattice {
                    first: [cols.start + diagonals.start, cols.start],
                    counts: [count(cols.len()), count(diagonals.len() + side - 1)],
                    steps: [[step, step], [step, 0]],
                }
            }
        }
    }

    /// The kernels' `Sheet`, with these of its batch axes.
    pub fn arguments(&self, axes: &[usize]) -> Result<Arguments> {
        let (x, Region { rows, cols, diagonals }) = (self.tensor, &self.entries);
        let offset = (self.origin as i64).wrapping_mul(x.dtype().size() as i64);
        let stored = ["f16", "bf16"].iter().position(|name| *name == x.dtype().name());
        let mut strides = [0; BATCH_AXES];
        for (stride, &axis) in strides.iter_mut().zip(axes) {
            *stride = if x.shape()[axis] > 1 { cuda::strides(x)[axis] } else { 0 };
        }
        Ok(arguments![
            cuda::address(x)?.wrapping_add_signed(offset),
            stored.map_or(0, |narrow| narrow + 1),
            self.plane,
            self.steps,
            [rows, cols, diagonals].map(|span| [span.start, span.end]),
            strides
        ])
    }
}

/// Entries `first + a·steps[0] + b·steps[1]`, for `a` and `b` below their counts.
pub struct Lattice {
    first: [isize; 2],
    pub counts: [usize; 2],
    steps: [[isize; 2]; 2],
}

impl Lattice {
    /// The entry of each slot of a matrix of size `n`, whether or not it lies in the matrix.
    pub fn of_slots(storage: Storage, n: usize) -> Self {
        let (first, steps) = match storage {
            Storage::Dense => ([0, 0], [[1, 0], [0, 1]]),
            Storage::Banded(band) => ([-band.lu(), 0], [[1, 1], [1, 0]]),
        };
        Self { first, counts: [n, storage.width(n)], steps }
    }

    fn t(self) -> Self {
        let turn = |[row, col]: [isize; 2]| [col, row];
        Self { first: turn(self.first), steps: self.steps.map(turn), ..self }
    }

    pub fn arguments(&self) -> Arguments {
        arguments![self.first, self.counts[0], self.steps[0], self.counts[1], self.steps[1]]
    }
}
