//! Tables of cells that are addressed by a recurrence's own indices, for lattices over two sequences.
//!
//! The points `(i, j)` of one antidiagonal do not depend on each other, so they are the lanes of one run of
//! heads. From lane to lane, `i` rises and `j` falls.

use std::ops::Range;

use dioid_cpu::memory::Result;

use super::graph::{Hypergraph, Leaves, Tail, push, run};
use crate::backend::structures::Part;

/// Adjacent cells that stand for consecutive indices.
#[derive(Clone, Copy)]
pub struct CellStrip {
    /// The cell that index 0 would have.
    origin: isize,
    /// 1 if the indices rise from cell to cell, and -1 if they fall.
    direction: isize,
}

impl CellStrip {
    /// Loads the first `len` scores of an input, to be read by `i`.
    pub fn rising(graph: &mut Hypergraph, input: usize, len: usize) -> Result<Self> {
        Ok(Self::starting(graph.load(Leaves::adjacent(Part::new(input, 0), len))?, 0))
    }

    /// Loads them last to first, to be read by `j`.
    pub fn falling(graph: &mut Hypergraph, input: usize, len: usize) -> Result<Self> {
        let last = Part::new(input, len.saturating_sub(1));
        let first = graph.load(Leaves::strided(last, len, -1))?;
        Ok(Self { origin: (first + len) as isize - 1, direction: -1 })
    }

    fn starting(cell: usize, index: usize) -> Self {
        Self { origin: cell as isize - index as isize, direction: 1 }
    }

    fn cell(self, index: isize) -> usize {
        (self.origin + self.direction * index) as usize
    }

    /// The tail that has this index in its first lane.
    pub fn from(self, index: isize) -> Tail {
        run(self.cell(index))
    }
}

/// A table of points `(i, j)`, with a [`CellStrip`] by `i` for each value of `i + j`.
pub struct Antidiagonals(Vec<CellStrip>);

impl Antidiagonals {
    /// Adds cells for heads. `points` has the range of `i` for each antidiagonal. Each has a zero on both
    /// sides, so a term that reads one point outside the table counts for nothing, whatever its other tail is.
    pub fn cells(
        graph: &mut Hypergraph,
        points: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self> {
        let mut strips = Vec::new();
        graph.cells(1);
        for points in points {
            push(&mut strips, CellStrip::starting(graph.cells(points.len() + 1), points.start))?;
        }
        Ok(Self(strips))
    }

    /// Loads the scores at these `points` of an input, which is a matrix with rows of `width`.
    pub fn leaves(
        graph: &mut Hypergraph,
        input: usize,
        width: usize,
        points: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self> {
        let mut strips = Vec::new();
        for (sum, points) in points.enumerate() {
            let (i, j) = (points.start, sum.saturating_sub(points.start));
            let leaves =
                Leaves::strided(Part::new(input, i * width + j), points.len(), width as isize - 1);
            push(&mut strips, CellStrip::starting(graph.load(leaves)?, i))?;
        }
        Ok(Self(strips))
    }

    pub fn cell(&self, i: isize, j: isize) -> usize {
        self.0[(i + j) as usize].cell(i)
    }

    /// The tail that has this point in its first lane.
    pub fn from(&self, i: isize, j: isize) -> Tail {
        run(self.cell(i, j))
    }
}
