//! From a path that is best by upper bounds to the one that is best in f64.
//!
//! A move's *slack* is how far `state[from] + moves[from, to]` lies below the best such term. Since
//! states are upper bounds, a path scores at most the last bound less the slacks of its moves. The
//! traced path scores that bound less some *excess*, which is the rounding along it. So only a path
//! whose slacks add up to no more than the excess can be as good.
//!
//! At most steps the runner-up is further behind than that. From a step where it is not, a beam goes
//! back through all such paths with exact sums, until they meet the traced path again.

use std::ops::Range;

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{Result, Scratch, zeroed};
use dioid_cpu::simd::Real;

use super::is_bounded;
use crate::chain::dense::scores::{Part, Scores};

/// With more excess than this many nats, a beam would hold most tags.
const MOST_EXCESS: f64 = 16.0;

/// One row's states, as a sweep has left them.
pub trait States<T> {
    /// Copies out those of a step.
    fn read(&self, step: usize, to: &mut [T]);

    /// The last step before `end` at which a rival of the path's tag may be within `excess` of it.
    fn last_close_call(&mut self, path: &[i64], end: usize, excess: T) -> Option<usize>;
}

/// The scores of the moves out of a row's steps.
pub struct Onward<'a, T> {
    scores: &'a Scores<'a, T>,
    /// With shared transitions, row `j` holds the moves into tag `j`.
    columns: Option<MatRef<'a, T>>,
    column: Scratch<T>,
}

impl<'a, T: Real> Onward<'a, T> {
    pub fn new(scores: &'a Scores<'a, T>, columns: Option<MatRef<'a, T>>) -> Result<Self> {
        Ok(Self { scores, columns, column: Scratch::new(scores.form.tags)? })
    }

    /// From each tag at `step` into the `next` tag, or without one to the row's end.
    #[inline(always)]
    pub fn to(&mut self, row: usize, step: usize, next: Option<usize>) -> &[T] {
        match (next, self.columns) {
            (None, _) => self.scores.boundary(Part::End),
            (Some(next), Some(columns)) => columns.row(next),
            (Some(next), None) => self.column_of(self.scores.moves(row, step + 1), next),
        }
    }

    #[inline(never)]
    fn column_of(&mut self, matrix: &[T], index: usize) -> &[T] {
        let scores = matrix[index..].iter().step_by(self.column.len());
        self.column.iter_mut().zip(scores).for_each(|(slot, &score)| *slot = score);
        &self.column
    }
}

/// A tag at some step, with the best way on from it to where the beam began.
#[derive(Clone, Copy)]
struct Node {
    /// `None` is the row's end.
    tag: Option<usize>,
    /// The node of the next step.
    next: usize,
    /// The exact score of that way, and the least slack of any.
    score: f64,
    slack: f64,
}

/// Settles one row after another.
pub struct Referee<'a, T> {
    onward: Onward<'a, T>,
    states: Scratch<T>,
    nodes: Vec<Node>,
    /// Each tag's latest node.
    places: Vec<usize>,
    /// How many more nodes the row may have before the engine would be faster.
    allowance: usize,
}

impl<'a, T: Real> Referee<'a, T> {
    pub fn new(scores: &'a Scores<'a, T>, columns: Option<MatRef<'a, T>>) -> Result<Self> {
        let (onward, tags) = (Onward::new(scores, columns)?, scores.form.tags);
        let (states, places) = (Scratch::new(tags)?, zeroed(tags)?);
        Ok(Self { onward, states, nodes: Vec::new(), places, allowance: 0 })
    }

    /// Mends a row's traced path and gives its score, or NaN if the engine must find both. `taken` is
    /// what the sweep took out of the states.
    pub fn settle(
        &mut self,
        row: usize,
        states: &mut dyn States<T>,
        taken: f64,
        path: &mut [i64],
    ) -> f64 {
        let scores = self.onward.scores;
        let path = &mut path[..scores.lengths[row]];
        let Some(last) = path.len().checked_sub(1) else { return 0.0 };
        states.read(last, &mut self.states);
        let bound = taken + best_term(&self.states, scores.boundary(Part::End));
        if !is_bounded::<T>() || !bound.is_finite() {
            return if bound < f64::INFINITY { bound } else { f64::NAN };
        }
        let score = scores.of_path(row, path);
        // The margins cover the roundings of the sums in f64, and that of the excess to f32.
        let excess = (bound - score + 1e-12 * bound.abs()) * 1.001;
        if !(0.0..MOST_EXCESS).contains(&excess) {
            return f64::NAN;
        }
        self.allowance = 256 + path.len() * (scores.form.tags / 8).max(2);
        let (mut end, mut is_changed) = (path.len(), false);
        while let Some(step) = states.last_close_call(path, end, T::of(excess)) {
            let Some((first, winner)) = self.search(row, states, path, step, excess) else {
                return f64::NAN;
            };
            let way = std::iter::successors(Some(winner), |&node| Some(self.nodes[node].next));
            for (slot, node) in path[first..=step].iter_mut().zip(way) {
                let tag = self.nodes[node].tag.map_or(-1, |tag| tag as i64);
                is_changed |= std::mem::replace(slot, tag) != tag;
            }
            end = first;
        }
        if is_changed { scores.of_path(row, path) } else { score }
    }

    /// Takes the beam back from `last`. Gives the step at which it ends, and the best node there.
    fn search(
        &mut self,
        row: usize,
        states: &dyn States<T>,
        path: &[i64],
        last: usize,
        excess: f64,
    ) -> Option<(usize, usize)> {
        let tag = path.get(last + 1).map(|&tag| tag as usize);
        self.nodes.clear();
        self.nodes.push(Node { tag, next: 0, score: 0.0, slack: 0.0 });
        let mut beam = 0..1;
        for step in (0..=last).rev() {
            states.read(step, &mut self.states);
            beam = self.step_back(row, step, beam, excess);
            self.allowance = self.allowance.checked_sub(beam.len())?;
            if beam.len() == 1 && self.nodes[beam.start].tag == Some(path[step] as usize) {
                return Some((step, beam.start));
            }
        }
        let start = self.onward.scores.boundary(Part::Start);
        let total = |node: usize| {
            let Node { tag, score, .. } = self.nodes[node];
            score + tag.map_or(0.0, |tag| start[tag].as_f64())
        };
        let winner =
            beam.reduce(|best, node| if total(node) > total(best) { node } else { best })?;
        Some((0, winner))
    }

    /// Adds the nodes of `step` that lead to those of `beam`. Both are in the order that breaks ties:
    /// by the last tag, then by the one before it, and so on.
    fn step_back(
        &mut self,
        row: usize,
        step: usize,
        beam: Range<usize>,
        excess: f64,
    ) -> Range<usize> {
        let (first, emissions) = (beam.end, self.onward.scores.emissions(row, step));
        for next in beam {
            let later = self.nodes[next];
            let moves = self.onward.to(row, step, later.tag);
            let best = best_term(&self.states, moves);
            for (tag, (state, moved)) in self.states.iter().zip(moves).enumerate() {
                let slack = later.slack + (best - (state.as_f64() + moved.as_f64()));
                if slack > excess {
                    continue;
                }
                let score = later.score + moved.as_f64() + emissions[tag].as_f64();
                let (node, place) = (Node { tag: Some(tag), next, score, slack }, self.places[tag]);
                match self.nodes.get_mut(place).filter(|own| place >= first && own.tag == node.tag)
                {
                    Some(own) => {
                        let slack = slack.min(own.slack);
                        *own = Node { slack, ..if score > own.score { node } else { *own } };
                    }
                    None => {
                        self.places[tag] = self.nodes.len();
                        self.nodes.push(node);
                    }
                }
            }
        }
        self.nodes[first..].sort_unstable_by_key(|node| (node.next, node.tag));
        first..self.nodes.len()
    }
}

/// The largest `states[i] + moves[i]`, in f64.
fn best_term<T: Real>(states: &[T], moves: &[T]) -> f64 {
    let terms = states.iter().zip(moves).map(|(state, moved)| state.as_f64() + moved.as_f64());
    terms.fold(f64::NEG_INFINITY, |best, term| if term > best { term } else { best })
}
