//! The k best structures, found lazily, as by Huang and Chiang's third algorithm.
//!
//! A *derivation* of a head is one of its hyperedges, with a rank for the derivation of each tail and of the
//! factor. A head's next best is a *successor* of one that it already has: the same hyperedge with one rank
//! raised, or the next best hyperedge with all ranks 0. So it needs at most one more derivation of each tail, and
//! each structure after the first costs one pass over the heads of the one before it.
//!
//! Of equal derivations, that of the earlier hyperedge comes first, and then that of the lower ranks.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use dioid_cpu::memory::{self, OutOfMemory, Result};

use super::backtrace::ChartIndex;
use super::graph::push;
use super::kernel::MAX;
use crate::backend::structures::Part;

#[derive(Clone, Copy, PartialEq)]
struct Derivation {
    score: f64,
    /// The score without the factor. Terms that differ may round to one score.
    term: f64,
    edge: usize,
    /// Those of the left tail, the right one and the factor.
    ranks: [usize; 3],
}

impl Eq for Derivation {}

/// The better derivation is the greater. Scores are never NaN.
impl Ord for Derivation {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_score = (self.score, self.term).partial_cmp(&(other.score, other.term));
        let by_place = (other.edge, other.ranks).cmp(&(self.edge, self.ranks));
        by_score.unwrap_or(Ordering::Equal).then(by_place)
    }
}

impl PartialOrd for Derivation {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The derivations of a head that are known.
struct Known {
    best: Derivation,
    /// The others, best first.
    later: Vec<Derivation>,
    /// The successors of all but the last, less those that have been taken.
    candidates: BinaryHeap<Derivation>,
    is_complete: bool,
}

pub struct Ranked<'a> {
    index: ChartIndex<'a, f64, MAX>,
    /// For each cell after the leaves, 0 or one more than its place in `known`.
    places: Vec<usize>,
    known: Vec<Known>,
}

impl<'a> Ranked<'a> {
    pub fn new(index: ChartIndex<'a, f64, MAX>) -> Result<Self> {
        let places = memory::zeroed(index.graph.size - index.graph.leaf_count)?;
        Ok(Self { index, places, known: Vec::new() })
    }

    /// Adds the parts of the structure of this rank to `parts`, in a backtrace's order, and gives its score, if
    /// there is one. Ranks are asked for in order.
    pub fn next(&mut self, rank: usize, parts: &mut Vec<Part>) -> Result<Option<f64>> {
        let total = self.index.graph.exit.start;
        if rank > 0 {
            self.extend(total)?;
        }
        let Some(score) = self.score(total, rank) else { return Ok(None) };
        let mut pending = vec![(total, rank)];
        while let Some((cell, rank)) = pending.pop() {
            let Some(place) = self.visit(cell)? else {
                parts.extend(self.index.part_of(cell));
                continue;
            };
            let known = &self.known[place];
            let derivation = rank.checked_sub(1).map_or(known.best, |at| known.later[at]);
            let tails = self.tails(cell, derivation.edge).into_iter().zip(derivation.ranks);
            pending.extend(tails.filter_map(|(tail, rank)| Some((tail?, rank))));
        }
        Ok(Some(score))
    }

    /// A cell's place in `known`, if it has been visited.
    fn place(&self, cell: usize) -> Option<usize> {
        self.places[cell.checked_sub(self.index.graph.leaf_count)?].checked_sub(1)
    }

    /// Makes a head's best derivation known, and gives its place. A leaf has none.
    fn visit(&mut self, cell: usize) -> Result<Option<usize>> {
        if let Some(best) = self.place(cell).is_none().then(|| self.next_edge(cell, None)).flatten()
        {
            let (later, candidates) = Default::default();
            push(&mut self.known, Known { best, later, candidates, is_complete: false })?;
            self.places[cell - self.index.graph.leaf_count] = self.known.len();
        }
        Ok(self.place(cell))
    }

    /// The score of a derivation that has been found.
    fn score(&self, cell: usize, rank: usize) -> Option<f64> {
        match rank.checked_sub(1) {
            None => Some(self.index.exponents[cell]).filter(|&score| score > f64::NEG_INFINITY),
            Some(at) => Some(self.known[self.place(cell)?].later.get(at)?.score),
        }
    }

    /// The left tail, the right one and the factor of a hyperedge into a head.
    fn tails(&self, cell: usize, edge: usize) -> [Option<usize>; 3] {
        let Some((heads, lane)) = self.index.heads_of(cell) else { return [None; 3] };
        let (left, right) = self.index.graph.edge(heads, lane, edge).unzip();
        [left, right.flatten(), heads.factor.map(|factor| factor.at(0, lane))]
    }

    /// The derivation with these ranks, if each tail has one.
    fn derive(&self, cell: usize, edge: usize, ranks: [usize; 3]) -> Option<Derivation> {
        let tails = self.tails(cell, edge);
        let score = |at: usize| tails[at].map_or(Some(0.0), |tail| self.score(tail, ranks[at]));
        let term = score(0)? + score(1)?;
        let derivation = Derivation { score: term + score(2)?, term, edge, ranks };
        (derivation.score > f64::NEG_INFINITY).then_some(derivation)
    }

    /// The best derivation with all ranks 0 that comes `after` another such one.
    fn next_edge(&self, cell: usize, after: Option<Derivation>) -> Option<Derivation> {
        let (scores, (heads, lane)) = (self.index.exponents, self.index.heads_of(cell)?);
        let (bar, taken) = after.map_or((f64::INFINITY, 0), |after| (after.term, after.edge));
        let (mut top, mut best, mut edge) = (f64::NEG_INFINITY, None, 0);
        self.index.graph.for_edges(heads, lane, |(left, right)| {
            let term = right.map_or(scores[left], |right| scores[left] + scores[right]);
            if term > top && (term < bar || (term == bar && edge > taken)) {
                (top, best) = (term, Some(edge));
            }
            edge += 1;
        });
        self.derive(cell, best?, [0; 3])
    }

    /// Finds one more derivation of a head, unless there is none. A row may be far deeper than the stack.
    fn extend(&mut self, cell: usize) -> Result<()> {
        let mut pending = vec![cell];
        'heads: while let Some(&cell) = pending.last() {
            let Some(place) = self.visit(cell)?.filter(|&place| !self.known[place].is_complete)
            else {
                pending.pop();
                continue;
            };
            let last = *self.known[place].later.last().unwrap_or(&self.known[place].best);
            // Raising only the ranks up to the first that is not 0 reaches each set of ranks once.
            let first_raised = last.ranks.iter().position(|&rank| rank > 0);
            let (tails, mut successors) = (self.tails(cell, last.edge), [None; 4]);
            for at in 0..=first_raised.unwrap_or(2) {
                let Some(tail) = tails[at] else { continue };
                let Some(of_tail) = self.visit(tail)? else { continue };
                let mut ranks = last.ranks;
                ranks[at] += 1;
                if self.score(tail, ranks[at]).is_none() && !self.known[of_tail].is_complete {
                    push(&mut pending, tail)?;
                    continue 'heads;
                }
                successors[at] = self.derive(cell, last.edge, ranks);
            }
            if first_raised.is_none() {
                successors[3] = self.next_edge(cell, Some(last));
            }

            let Known { later, candidates, is_complete, .. } = &mut self.known[place];
            let bytes = 2 * size_of_val(candidates.as_slice());
            candidates.try_reserve(successors.len()).map_err(|_| OutOfMemory { bytes })?;
            candidates.extend(successors.into_iter().flatten());
            match candidates.pop() {
                Some(next) => push(later, next)?,
                None => *is_complete = true,
            }
            pending.pop();
        }
        Ok(())
    }
}
