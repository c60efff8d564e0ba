//! One row of a lattice: which points it has, and which score each of them reads.

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory;

use super::rules::{Band, Encoding, Rules, Table};
use super::wavefront::Kernels;
use crate::backend::derived::{Derived, Formula, MAIN};
use crate::backend::structures::{Decoded, Part};
use crate::hypergraph::Choices;

/// What a model states about its lattice. See [`Kind::of`].
pub trait Lattice: 'static {
    const RULES: Rules;

    /// As [`Recurrence::decode`](crate::hypergraph::Recurrence::decode), for a row that has items.
    fn decode(row: &LatticeRow, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded;

    /// As [`Recurrence::choices`](crate::hypergraph::Recurrence::choices), for a row with stored scores and steps.
    fn choices(_: &LatticeRow, _: &mut dyn Choices) -> memory::Result<()> {
        Ok(())
    }
}

type Decode = fn(&LatticeRow, &[i64], &mut dyn FnMut(Part)) -> Decoded;

/// A [`Lattice`] as a value, so that only its kernels are compiled for each model.
pub struct Kind {
    pub rules: &'static Rules,
    pub kernels: Kernels,
    pub decode: Decode,
    pub choices: fn(&LatticeRow, &mut dyn Choices) -> memory::Result<()>,
}

impl Kind {
    pub const fn of<L: Lattice>() -> Self {
        Self {
            rules: &L::RULES,
            kernels: Kernels::of::<L>(),
            decode: L::decode,
            choices: L::choices,
        }
    }
}

#[derive(Clone)]
pub struct LatticeRow {
    pub kind: &'static Kind,
    /// The items along each axis.
    pub lens: [usize; 2],
    /// `M`, the padded items of the second axis.
    pub width: usize,
    pub band: usize,
    /// Whether structures may begin and end at any point.
    pub is_local: bool,
    pub derived: Option<Arc<Derived>>,
}

impl LatticeRow {
    pub fn rules(&self) -> &'static Rules {
        self.kind.rules
    }

    pub fn formula(&self) -> Option<&Formula> {
        self.derived.as_ref().map(|derived| &derived.formula)
    }

    /// Those of its series, or 0 if it has none.
    pub fn features(&self) -> usize {
        if let Some(&Formula::Distances { features, .. }) = self.formula() { features } else { 0 }
    }

    /// The points along each axis.
    pub fn grid(&self) -> [usize; 2] {
        self.lens.map(|len| len + usize::from(self.rules().is_between))
    }

    /// The least and the most `j - i` of its points.
    pub fn offsets(&self) -> [isize; 2] {
        let [n, m] = self.lens.map(|len| len as isize);
        let band = self.band.min(self.lens[0].max(self.lens[1])) as isize;
        let slant = if self.rules().band == Band::Straight { 0 } else { m - n };
        [(slant.min(0) - band).max(-n), (slant.max(0) + band).min(m)]
    }

    pub fn is_in_band(&self, [i, j]: [usize; 2]) -> bool {
        let [least, most] = self.offsets();
        (least..=most).contains(&(j as isize - i as isize))
    }

    /// Its number of antidiagonals. A row without items has none, and nor has one whose last point is missing.
    pub fn steps(&self) -> usize {
        let [rows, cols] = self.grid();
        let has_end = self.lens != [0, 0] && rows.min(cols) > 0 && self.is_in_band(self.lens);
        if has_end { rows + cols - 1 } else { 0 }
    }

    /// The `i` of its points with `i + j = step`.
    pub fn points(&self, step: usize) -> Range<usize> {
        let ([rows, cols], [least, most]) = (self.grid(), self.offsets());
        let first =
            (step + 1).saturating_sub(cols).max(step.saturating_sub(most as usize).div_ceil(2));
        first..rows.min(step + 1).min((step + least.unsigned_abs()) / 2 + 1)
    }

    /// The most points of an antidiagonal.
    pub fn longest(&self) -> usize {
        let ([rows, cols], [least, most]) = (self.grid(), self.offsets());
        rows.min(cols).min(most.abs_diff(least) / 2 + 1)
    }

    /// The points along an axis at which a table has a score.
    pub fn span(&self, table: &Table, axis: usize) -> Range<usize> {
        let (first, extra) = (table.shift[axis], axis * table.extra);
        let is_read = table.varies[axis] && table.input.is_some();
        if is_read { first..first + self.lens[axis] + extra } else { 0..self.grid()[axis] }
    }

    /// The steps in a table's input from one point to the next along each axis.
    pub fn strides(&self, table: &Table) -> [usize; 2] {
        if table.is_matrix() {
            [self.width + table.extra, 1]
        } else {
            table.varies.map(usize::from)
        }
    }

    /// The score of a table at a point, if it has one there.
    pub fn part(&self, table: &Table, point: [usize; 2]) -> Option<Part> {
        let strides = self.strides(table);
        let along = |axis: usize| {
            let span = self.span(table, axis);
            span.contains(&point[axis]).then(|| (point[axis] - span.start) * strides[axis])
        };
        Some(Part::new(table.input?, along(0)? + along(1)?))
    }

    /// The main score of the items `[i, j]`.
    pub fn main(&self, [i, j]: [usize; 2]) -> Part {
        Part::new(MAIN, i * self.width + j)
    }

    /// Writes, over -1s, the indices of some parts. Steps go after those that are there, so they are last to first
    /// until they are [tidied](Self::tidy).
    pub fn encode(&self, parts: &[Part], indices: &mut [i64]) {
        let items = |part: &Part| [part.offset / self.width, part.offset % self.width];
        if self.rules().encoding == Encoding::Lines {
            let main = parts.iter().filter(|part| part.input == MAIN);
            return main.map(items).for_each(|[i, j]| indices[j] = i as i64);
        }
        let step_of = |part: &Part| {
            let table = self.rules().tables.iter().find(|table| table.input == Some(part.input))?;
            match table.varies {
                [true, true] => Some(items(part).map(|item| item as i64)),
                [false, false] => None,
                varies => Some(varies.map(|varies| if varies { part.offset as i64 } else { -1 })),
            }
        };
        let (steps, taken) = taken(indices);
        steps[taken..]
            .iter_mut()
            .zip(parts.iter().filter_map(step_of))
            .for_each(|(to, step)| *to = step);
    }

    pub fn tidy(&self, indices: &mut [i64]) {
        if self.rules().encoding == Encoding::Steps {
            let (steps, taken) = taken(indices);
            steps[..taken].reverse();
        }
    }
}

/// The indices as steps, and the number of those before the padding.
fn taken(indices: &mut [i64]) -> (&mut [[i64; 2]], usize) {
    let steps = indices.as_chunks_mut().0;
    let taken = steps.partition_point(|&step| step != [-1, -1]);
    (steps, taken)
}
