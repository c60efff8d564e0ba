//! A recurrence as data: an acyclic hypergraph whose nodes are the numbered *cells* of a chart.
//!
//! ```text
//! head = factor ⊗ ⊕ over the head's hyperedges of (left ⊗ right)
//! ```
//!
//! The first cells are *leaves*, which hold scores. Each later cell is the semiring's zero, or the *head* of
//! some hyperedges, whose *tails* `left` and `right` are cells before it. A hyperedge's product is its *term*.
//!
//! Heads come in runs of adjacent cells, one for each SIMD lane, whose tails are runs too. The hyperedges of
//! a run come in families, within which the tails advance by a fixed step. So the hypergraph is far smaller
//! than the work that it describes, and that work is SIMD whatever the model.

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory::{OutOfMemory, Result};

use crate::backend::derived::Derived;
use crate::backend::structures::Part;

/// Where a family of hyperedges has one of its tails.
#[derive(Clone, Copy)]
pub struct Tail {
    /// The cell for the first lane and the first hyperedge.
    at: usize,
    /// How far on the next hyperedge's cell lies.
    step: isize,
    /// Whether all lanes read one cell.
    pub is_shared: bool,
}

/// The cells from `at` on, one for each lane.
pub fn run(at: usize) -> Tail {
    Tail { at, step: 0, is_shared: false }
}

/// One cell for all lanes.
pub fn cell(at: usize) -> Tail {
    Tail { is_shared: true, ..run(at) }
}

impl Tail {
    /// The same tail, which advances by `step` cells with each hyperedge.
    pub fn by(self, step: isize) -> Self {
        Self { step, ..self }
    }

    /// The cell of a hyperedge and a lane.
    #[inline(always)]
    pub fn at(self, edge: usize, lane: usize) -> usize {
        let first = self.at.wrapping_add_signed(edge as isize * self.step);
        if self.is_shared { first } else { first + lane }
    }
}

/// A family of `count` hyperedges into each of a run of heads.
#[derive(Clone, Copy)]
pub struct Hyperedges {
    pub count: usize,
    pub left: Tail,
    /// The lanes never share it.
    pub right: Option<Tail>,
}

impl Hyperedges {
    /// One hyperedge with one tail.
    pub fn of(left: Tail) -> Self {
        Self { count: 1, left, right: None }
    }

    /// One hyperedge with two tails.
    pub fn product(left: Tail, right: Tail) -> Self {
        assert!(!right.is_shared);
        Self { count: 1, left, right: Some(right) }
    }

    /// The family of `count` that starts with this hyperedge.
    pub fn times(self, count: usize) -> Self {
        Self { count, ..self }
    }
}

/// The left and the right cell of one hyperedge into one head.
pub type TailCells = (usize, Option<usize>);

/// A run of heads.
pub struct Heads {
    pub cells: Range<usize>,
    /// Its families of hyperedges, among the hypergraph's.
    edges: Range<usize>,
    pub factor: Option<Tail>,
}

/// The scores for a run of leaves.
#[derive(Clone, Copy)]
pub struct Leaves {
    pub first: Part,
    pub len: usize,
    /// The step between their offsets. Without one, the offsets are the hypergraph's
    /// [`picks`](Hypergraph::picks), from number `first.offset` on.
    pub stride: Option<isize>,
}

impl Leaves {
    pub fn strided(first: Part, len: usize, stride: isize) -> Self {
        Self { first, len, stride: Some(stride) }
    }

    pub fn adjacent(first: Part, len: usize) -> Self {
        Self::strided(first, len, 1)
    }
}

#[derive(Default)]
pub struct Hypergraph {
    /// The cells of a vector.
    lanes: usize,
    /// The cells so far, and the leaves among them.
    pub size: usize,
    pub leaf_count: usize,
    /// The runs of leaves that hold scores, with their first cells, in order. Other leaves are zero, or
    /// among the `ones`.
    pub leaves: Vec<(usize, Leaves)>,
    pub ones: Vec<Range<usize>>,
    /// The offsets of scores that are gathered by index, as those of CTC's target are.
    pub picks: Vec<usize>,
    /// What gives the main scores, if they are not stored.
    pub derived: Option<Arc<Derived>>,
    /// In the order of their cells, which is a topological one.
    pub heads: Vec<Heads>,
    edges: Vec<Hyperedges>,
    /// The most hyperedges into one head.
    pub most_edges: usize,
    /// The cells that take over from the hypergraph of the steps before.
    pub entry: Range<usize>,
    /// The cells to hand on, or after the last step the one that holds the total.
    pub exit: Range<usize>,
}

/// Adds an item, unless there is no room for it.
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    list.try_reserve(1).map_err(|_| OutOfMemory { bytes: 2 * size_of_val(&list[..]) })?;
    list.push(item);
    Ok(())
}

impl Hypergraph {
    /// Empties the hypergraph, for vectors of `lanes`.
    pub fn reset(&mut self, lanes: usize) {
        // A term that is zero anyway may read the cell before the first leaf.
        (self.lanes, self.size, self.leaf_count, self.most_edges) = (lanes, 1, 1, 0);
        (self.entry, self.exit, self.derived) = (0..0, 0..0, None);
        self.leaves.clear();
        self.ones.clear();
        self.picks.clear();
        self.heads.clear();
        self.edges.clear();
    }

    /// `len`, rounded up to whole vectors.
    pub fn padded(&self, len: usize) -> usize {
        (len + self.lanes - 1) & !(self.lanes - 1)
    }

    /// For `count` tables with rows of `len` that lie side by side: the cells of one row, and the step
    /// to a table's next row. That is an odd number of vectors, so that rows fall in all cache sets.
    pub fn table(&self, count: usize, len: usize) -> (usize, usize) {
        (self.padded(len), (count * self.padded(len)) | self.lanes)
    }

    /// Adds `len` leaves that are zero, and gives the first. All leaves come before any other cell.
    pub fn zeros(&mut self, len: usize) -> usize {
        assert_eq!(self.size, self.leaf_count);
        self.leaf_count += len;
        std::mem::replace(&mut self.size, self.leaf_count)
    }

    /// Sets some leaves to one.
    pub fn set_ones(&mut self, cells: Range<usize>) -> Result<()> {
        push(&mut self.ones, cells)
    }

    /// Adds `len` leaves that are one, and gives the first.
    pub fn add_ones(&mut self, len: usize) -> Result<usize> {
        let first = self.zeros(len);
        self.set_ones(first..first + len).map(|()| first)
    }

    /// Adds leaves that hold scores, and gives the first.
    pub fn load(&mut self, leaves: Leaves) -> Result<usize> {
        let at = self.zeros(leaves.len);
        if leaves.len > 0 {
            push(&mut self.leaves, (at, leaves))?;
        }
        Ok(at)
    }

    /// Adds `len` cells for heads, and gives the first, which starts a vector.
    pub fn cells(&mut self, len: usize) -> usize {
        let at = self.padded(self.size);
        self.size = at + self.padded(len);
        at
    }

    /// Makes `len` cells the heads of some hyperedges. They start a vector after those of the last call, and
    /// the rest of their last vector is zero.
    pub fn sum(
        &mut self,
        at: usize,
        len: usize,
        edges: &[Hyperedges],
        factor: Option<Tail>,
    ) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        debug_assert!(self.heads.last().is_none_or(|last| self.padded(last.cells.end) <= at));
        debug_assert_eq!(at % self.lanes, 0);
        let first = self.edges.len();
        edges.iter().try_for_each(|&edges| push(&mut self.edges, edges))?;
        self.most_edges = self.most_edges.max(edges.iter().map(|edges| edges.count).sum());
        push(&mut self.heads, Heads { cells: at..at + len, edges: first..self.edges.len(), factor })
    }

    /// Ends the hypergraph with a head of these hyperedges as its total.
    pub fn total(&mut self, edges: &[Hyperedges]) -> Result<()> {
        let at = self.cells(1);
        self.exit = at..at + 1;
        self.sum(at, 1, edges, None)
    }

    /// The whole hypergraph of a row whose one structure has no parts.
    pub fn trivial(&mut self) -> Result<()> {
        let one = self.add_ones(1)?;
        self.total(&[Hyperedges::of(run(one))])
    }

    #[inline(always)]
    pub fn edges(&self, heads: &Heads) -> &[Hyperedges] {
        &self.edges[heads.edges.clone()]
    }

    /// Calls `f` with the tails of each hyperedge into one lane of some heads.
    #[inline(always)]
    pub fn for_edges(&self, heads: &Heads, lane: usize, mut f: impl FnMut(TailCells)) {
        for &Hyperedges { count, left, right } in self.edges(heads) {
            match right {
                Some(right) => {
                    (0..count).for_each(|n| f((left.at(n, lane), Some(right.at(n, lane)))))
                }
                None => (0..count).for_each(|n| f((left.at(n, lane), None))),
            }
        }
    }

    /// The tails of one hyperedge into one lane of some heads, if that has so many.
    #[inline(always)]
    pub fn edge(&self, heads: &Heads, lane: usize, mut index: usize) -> Option<TailCells> {
        for &Hyperedges { count, left, right } in self.edges(heads) {
            if index < count {
                return Some((left.at(index, lane), right.map(|right| right.at(index, lane))));
            }
            index -= count;
        }
        None
    }
}
