//! From a chart's total down to the parts of one structure.

use dioid_cpu::memory::{self, Result};
use dioid_cpu::simd::Real;
use dioid_tensor::internal::uniform_at;

use super::chart::Chart;
use super::graph::{Heads, Hypergraph, Leaves, TailCells};
use super::kernel::MAX;
use crate::backend::structures::Part;
use crate::scaled::headroom;

/// An evaluated hypergraph, with what it takes to tell quickly where a cell comes from.
pub struct ChartIndex<'a, T, const P: usize> {
    pub graph: &'a Hypergraph,
    /// The chart's first plane and, unless that has best scores, its second.
    pub exponents: &'a [T],
    mantissas: &'a [T],
    /// For each vector of cells, the first run of leaves or of heads that ends after its start.
    owners: Vec<usize>,
    /// The base-2 logarithm of the cells of a vector.
    shift: u32,
}

impl<'a, T: Real, const P: usize> ChartIndex<'a, T, P> {
    pub fn new(chart: &'a Chart<T, P>, graph: &'a Hypergraph) -> Result<Self> {
        let (lanes, shift) = (chart.lanes(), chart.lanes().ilog2());
        let mut owners = memory::with_capacity(graph.size.div_ceil(lanes))?;
        let mut cover = |owner, end: usize| owners.resize(end.div_ceil(lanes), owner);
        graph.leaves.iter().enumerate().for_each(|(owner, (at, run))| cover(owner, at + run.len));
        cover(graph.leaves.len(), graph.leaf_count);
        graph.heads.iter().enumerate().for_each(|(owner, heads)| cover(owner, heads.cells.end));
        let mantissas = chart.plane(usize::from(P != MAX));
        Ok(Self { graph, exponents: chart.plane(0), mantissas, owners, shift })
    }

    /// The run of heads that holds a cell, and the cell's lane in it.
    #[inline(always)]
    pub fn heads_of(&self, cell: usize) -> Option<(&'a Heads, usize)> {
        let owner = self.owners.get(cell >> self.shift).filter(|_| cell >= self.graph.leaf_count);
        let heads = self.graph.heads.get(*owner?).filter(|heads| heads.cells.contains(&cell))?;
        Some((heads, cell - heads.cells.start))
    }

    /// The score that a leaf holds, if any.
    #[inline(always)]
    pub fn part_of(&self, cell: usize) -> Option<Part> {
        let runs = self.graph.leaves.get(*self.owners.get(cell >> self.shift)?..)?;
        let &(at, Leaves { first, stride, .. }) =
            runs.iter().find(|(at, run)| cell < at + run.len)?;
        let lane = cell.checked_sub(at)?;
        let offset = match stride {
            Some(stride) => first.offset.wrapping_add_signed(lane as isize * stride),
            None => self.graph.picks[first.offset + lane],
        };
        Some(Part { offset, ..first })
    }

    #[inline(always)]
    fn exponent(&self, (left, right): TailCells) -> T {
        right.map_or(self.exponents[left], |right| self.exponents[left] + self.exponents[right])
    }

    /// The first hyperedge into a head that has the highest exponent, unless all are -inf or NaN.
    #[inline(always)]
    pub fn best_edge(&self, heads: &Heads, lane: usize) -> Option<TailCells> {
        let (mut top, mut best, mut count) = (T::neg_infinity(), usize::MAX, 0);
        self.graph.for_edges(heads, lane, |term| {
            let exponent = self.exponent(term);
            best = std::hint::select_unpredictable(exponent > top, count, best);
            (top, count) = (if exponent > top { exponent } else { top }, count + 1);
        });
        self.graph.edge(heads, lane, best)
    }

    /// The hyperedge at which the running sum of the weights passes `share` of them all.
    #[inline(always)]
    fn edge_at(
        &self,
        heads: &Heads,
        lane: usize,
        share: f64,
        sums: &mut [f64],
    ) -> Option<TailCells> {
        let (mut top, mut sum, mut count) = (T::neg_infinity(), 0.0, 0);
        self.graph.for_edges(heads, lane, |term| {
            let exponent = self.exponent(term);
            top = if exponent > top { exponent } else { top };
        });
        self.graph.for_edges(heads, lane, |term @ (left, right)| {
            let power = 2.0 * (self.exponent(term) - top).as_f64();
            if power > f64::from(-headroom::<T>()) {
                let mantissa = self.mantissas[left];
                let mantissa = right.map_or(mantissa, |right| mantissa * self.mantissas[right]);
                sum += mantissa.as_f64() * f64::power_of_two(power as i32);
            }
            (sums[count], count) = (sum, count + 1);
        });
        // A share is below 1, so the product rounds to less than the last sum.
        let passed = sums[..count].iter().filter(|&&before| before <= share * sum).count();
        self.graph.edge(heads, lane, passed)
    }
}

/// What the backtraces through one hypergraph work in.
pub struct Trail {
    /// The parts that the last backtrace met: those of a cell, then those of the cells under it.
    pub parts: Vec<Part>,
    pending: Vec<usize>,
    sums: Vec<f64>,
}

impl Trail {
    pub fn new(graph: &Hypergraph) -> Result<Self> {
        Ok(Self { parts: Vec::new(), pending: Vec::new(), sums: memory::zeroed(graph.most_edges)? })
    }
}

/// One structure, which is found piece by piece, last to first.
///
/// In a chart of best scores it takes the first best hyperedge of each head. In one of weights it draws a
/// hyperedge in proportion to its weight.
pub struct Backtrace {
    /// The cell of the next hypergraph's exit at which it goes on.
    lane: usize,
    key: i64,
    draws: usize,
}

impl Backtrace {
    pub fn new(key: i64) -> Self {
        Self { lane: 0, key, draws: 0 }
    }

    pub fn through<T: Real, const P: usize>(
        &mut self,
        index: &ChartIndex<'_, T, P>,
        trail: &mut Trail,
    ) {
        let (graph, Trail { parts, pending, sums }) = (index.graph, trail);
        parts.clear();
        pending.push(graph.exit.start + self.lane);
        while let Some(cell) = pending.pop() {
            if cell < graph.leaf_count {
                parts.extend(index.part_of(cell));
            } else if let Some((heads, lane)) = index.heads_of(cell) {
                let chosen = if P == MAX || graph.edge(heads, lane, 1).is_none() {
                    index.best_edge(heads, lane)
                } else {
                    self.draws += 1;
                    index.edge_at(heads, lane, uniform_at(self.key, self.draws - 1), sums)
                };
                if let Some((left, right)) = chosen {
                    pending.push(left);
                    pending.extend(right);
                }
                pending.extend(heads.factor.map(|factor| factor.at(0, lane)));
            } else if graph.entry.contains(&cell) {
                self.lane = cell - graph.entry.start;
            }
        }
    }
}
