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
    /// Loads some scores of an input, to be read by `i`.
    pub fn rising(graph: &mut Hypergraph, input: usize, offsets: Range<usize>) -> Result<Self> {
        let leaves = Leaves::adjacent(Part::new(input, offsets.start), offsets.len());
        Ok(Self::starting(graph.load(leaves)?, offsets.start))
    }

    /// Loads them last to first, to be read by `j`.
    pub fn falling(graph: &mut Hypergraph, input: usize, offsets: Range<usize>) -> Result<Self> {
        let last = Part::new(input, offsets.end.saturating_sub(1));
        let first = graph.load(Leaves::strided(last, offsets.len(), -1))?;
        Ok(Self { origin: (first + offsets.end) as isize - 1, direction: -1 })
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

/// A table of points `(i, j)`, with a [`CellStrip`] by `i` for each of some values of `i + j`.
pub struct Antidiagonals {
    first_sum: usize,
    /// Each strip, with all its cells.
    strips: Vec<(CellStrip, Range<usize>)>,
}

impl Antidiagonals {
    /// Adds cells for heads. `points` gives the range of `i` for each of the `sums`. Each antidiagonal has a zero on
    /// both sides, so a term that reads one point outside the table counts for nothing, whatever its other tail is.
    pub fn cells(
        graph: &mut Hypergraph,
        sums: Range<usize>,
        points: impl Fn(usize) -> Range<usize>,
    ) -> Result<Self> {
        let (first_sum, mut strips) = (sums.start, Vec::new());
        graph.cells(1);
        for points in sums.map(points) {
            let first = graph.cells(points.len() + 1);
            push(&mut strips, (CellStrip::starting(first, points.start), first..graph.size))?;
        }
        Ok(Self { first_sum, strips })
    }

    /// Loads the scores at such points of an input, which is a matrix with rows of `width`.
    pub fn leaves(
        graph: &mut Hypergraph,
        input: usize,
        width: usize,
        sums: Range<usize>,
        points: impl Fn(usize) -> Range<usize>,
    ) -> Result<Self> {
        let (first_sum, mut strips) = (sums.start, Vec::new());
        for (sum, points) in sums.map(|sum| (sum, points(sum))) {
            let (i, j) = (points.start, sum.saturating_sub(points.start));
            let leaves =
                Leaves::strided(Part::new(input, i * width + j), points.len(), width as isize - 1);
            let first = graph.load(leaves)?;
            push(&mut strips, (CellStrip::starting(first, i), first..graph.size))?;
        }
        Ok(Self { first_sum, strips })
    }

    /// All cells of the antidiagonals with these `sums`.
    pub fn span(&self, sums: Range<usize>) -> Range<usize> {
        let cells = |sum: usize| &self.strips[sum - self.first_sum].1;
        cells(sums.start).start..cells(sums.end - 1).end
    }

    pub fn cell(&self, i: isize, j: isize) -> usize {
        self.strips[(i + j) as usize - self.first_sum].0.cell(i)
    }

    /// The tail that has this point in its first lane.
    pub fn from(&self, i: isize, j: isize) -> Tail {
        run(self.cell(i, j))
    }
}
