//! The k best structures of a chain, found lazily (Jiménez and Marzal's recursive enumeration).
//!
//! Only a hyperedge's left tail may be a head. The next best derivation of a cell then needs at most one
//! more derivation of one such tail, so each structure after the first costs one pass down a path. Of
//! equal derivations, that of the earlier hyperedge comes first.

use dioid_cpu::memory::{self, Result};

use super::backtrace::ChartIndex;
use super::graph::{TailCells, push};
use super::kernel::MAX;
use crate::backend::structures::Part;

/// A hyperedge into a cell, with the derivation of its left tail that has this rank.
#[derive(Clone, Copy)]
struct Derivation {
    score: f64,
    tails: TailCells,
    rank: usize,
}

/// The derivations of a cell that are known.
struct Known {
    best: Derivation,
    /// The others, best first.
    later: Vec<Derivation>,
    /// For each left tail that they have, in order, how many of its derivations are used.
    used: Vec<(usize, usize)>,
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

    /// Adds the parts of the structure of this rank to `parts` and gives its score, if there is one.
    /// Ranks are asked for in order.
    pub fn next(&mut self, rank: usize, parts: &mut Vec<Part>) -> Result<Option<f64>> {
        let (mut cell, mut rank) = (self.index.graph.exit.start, rank);
        if rank > 0 {
            self.extend(cell)?;
        }
        let mut score = None;
        while let Some((heads, lane)) = self.index.heads_of(cell) {
            self.visit(cell)?;
            let Some(derivation) = self.derivation(cell, rank) else { return Ok(None) };
            score.get_or_insert(derivation.score);
            let leaves = [heads.factor.map(|factor| factor.at(0, lane)), derivation.tails.1];
            parts.extend(leaves.into_iter().flatten().filter_map(|leaf| self.index.part_of(leaf)));
            (cell, rank) = (derivation.tails.0, derivation.rank);
        }
        parts.extend(self.index.part_of(cell));
        Ok(score)
    }

    /// A cell's place in `known`, if it has been visited.
    fn place(&self, cell: usize) -> Option<usize> {
        self.places[cell.checked_sub(self.index.graph.leaf_count)?].checked_sub(1)
    }

    /// Makes a cell's best derivation known, if it has one, and gives its place.
    fn visit(&mut self, cell: usize) -> Result<Option<usize>> {
        let best = || {
            self.index.heads_of(cell).and_then(|(heads, lane)| self.index.best_edge(heads, lane))
        };
        if let Some(tails) = self.place(cell).is_none().then(best).flatten() {
            let best = Derivation { score: self.index.exponents[cell], tails, rank: 0 };
            push(&mut self.known, Known { best, later: vec![], used: vec![], is_complete: false })?;
            self.places[cell - self.index.graph.leaf_count] = self.known.len();
        }
        Ok(self.place(cell))
    }

    /// A derivation that has been found.
    fn derivation(&self, cell: usize, rank: usize) -> Option<Derivation> {
        let known = &self.known[self.place(cell)?];
        rank.checked_sub(1).map_or(Some(known.best), |at| known.later.get(at).copied())
    }

    /// Finds one more derivation of a cell, unless there is none.
    fn extend(&mut self, mut cell: usize) -> Result<()> {
        let mut path = Vec::new();
        while let Some(place) = self.visit(cell)?.filter(|&place| !self.known[place].is_complete) {
            let known = &mut self.known[place];
            let Derivation { tails: (left, _), rank, .. } =
                *known.later.last().unwrap_or(&known.best);
            match known.used.binary_search_by_key(&left, |&(cell, _)| cell) {
                Ok(at) => known.used[at].1 = rank + 1,
                Err(at) => known.used.insert(at, (left, rank + 1)),
            }
            push(&mut path, (cell, place))?;
            cell = left;
            if self.derivation(cell, rank + 1).is_some() {
                break;
            }
        }
        for (cell, place) in path.into_iter().rev() {
            match self.best_unused(cell, &self.known[place].used) {
                Some(next) => push(&mut self.known[place].later, next)?,
                None => self.known[place].is_complete = true,
            }
        }
        Ok(())
    }

    /// The best derivation of a cell that is not yet known. The left tails of its hyperedges rise, as those
    /// in `used` do.
    fn best_unused(&self, cell: usize, mut used: &[(usize, usize)]) -> Option<Derivation> {
        let (scores, (heads, lane)) = (self.index.exponents, self.index.heads_of(cell)?);
        let mut best = Derivation { score: f64::NEG_INFINITY, tails: (0, None), rank: 0 };
        self.index.graph.for_edges(heads, lane, |tails @ (left, right)| {
            let (mut rank, mut before) = (0, scores[left]);
            if let Some(((_, count), rest)) =
                used.split_first().filter(|(first, _)| first.0 == left)
            {
                (rank, used) = (*count, rest);
                before = self.derivation(left, rank).map_or(f64::NEG_INFINITY, |found| found.score);
            }
            let score = right.map_or(before, |right| before + scores[right]);
            if score > best.score {
                best = Derivation { score, tails, rank };
            }
        });
        let score =
            heads.factor.map_or(best.score, |factor| best.score + scores[factor.at(0, lane)]);
        (best.score > f64::NEG_INFINITY).then_some(Derivation { score, ..best })
    }
}
