//! From a path that is best by upper bounds to the one that is best in f64.
//!
//! A transition's *slack* is how far `state[from] + transitions[from, to]` lies below the best such term.
//! Since states are upper bounds, a path scores at most the last bound less the slacks of its transitions.
//! The traced path scores that bound less some *excess*, which is the rounding along it. So only a path
//! whose slacks add up to no more than the excess can be as good.
//!
//! At most steps the runner-up is further behind than that. From a step where it is not, a beam goes
//! back through all such paths until they meet the traced path again. The tags that the beams keep form
//! a thin lattice, which a last sweep searches with the engine's own sums in f64.

use std::ops::Range;

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{Result, Scratch, zeroed};
use dioid_cpu::simd::Real;

use super::bounds::is_bounded;
use crate::chain::blocks::PANEL;
use crate::chain::dense::scores::ChainScores;
use crate::chain::row::{END, START};

/// With more excess than this many nats, a beam would hold most tags.
const MOST_EXCESS: f64 = 16.0;

/// One row's states, as a sweep has left them.
pub trait KeptStates<T> {
    /// Copies out those of a step.
    fn read(&self, step: usize, to: &mut [T]);

    /// The last step before `end` at which a rival of the path's tag may be within `excess` of it.
    fn last_close_call(&mut self, path: &[i64], end: usize, excess: T) -> Option<usize>;
}

/// The scores of the transitions out of a row's steps.
pub struct Onward<'a, T> {
    scores: &'a ChainScores<'a, T>,
    /// With shared dense transitions, row `j` holds the transitions into tag `j`.
    columns: Option<MatRef<'a, T>>,
    column: Scratch<T>,
}

impl<'a, T: Real> Onward<'a, T> {
    pub fn new(scores: &'a ChainScores<'a, T>, columns: Option<MatRef<'a, T>>) -> Result<Self> {
        Ok(Self { scores, columns, column: Scratch::new(scores.tags)? })
    }

    /// From each tag at `step` into the `next` tag, or without one to the row's end.
    #[inline(always)]
    pub fn to(&mut self, row: usize, step: usize, next: Option<usize>) -> &[T] {
        match (next, self.columns) {
            (None, _) => self.scores.boundary(END, row),
            (Some(next), Some(columns)) => columns.row(next),
            (Some(next), None) => self.column_of(self.scores.transitions(row, step + 1), next),
        }
    }

    #[inline(never)]
    fn column_of(&mut self, matrix: &[T], index: usize) -> &[T] {
        if let Some(panel) = self.scores.layout.blocks().map(|blocks| blocks.panel_of(index)) {
            self.column.fill(T::neg_infinity());
            for (&from, line) in panel.sources.iter().zip(matrix[panel.values].chunks_exact(PANEL))
            {
                self.column[from] = line[index % PANEL];
            }
        } else {
            let scores = matrix[index..].iter().step_by(self.column.len());
            self.column.iter_mut().zip(scores).for_each(|(slot, &score)| *slot = score);
        }
        &self.column
    }
}

/// A tag that the best path may have at some step.
#[derive(Clone, Copy)]
struct LatticeNode {
    tag: usize,
    /// At first the least slack of a way from here to the row's end, and then the best score up to here.
    value: f64,
    /// The node before it on the best way.
    before: usize,
}

/// Settles one row after another.
pub struct CloseCalls<'a, T> {
    onward: Onward<'a, T>,
    states: Scratch<T>,
    /// The lattice, from the last step to the first, and the nodes of each step in it. Their tags rise.
    nodes: Vec<LatticeNode>,
    layers: Vec<Range<usize>>,
    /// Each tag's least slack at the step in hand.
    slacks: Vec<f64>,
}

impl<'a, T: Real> CloseCalls<'a, T> {
    pub fn new(scores: &'a ChainScores<'a, T>, columns: Option<MatRef<'a, T>>) -> Result<Self> {
        let (onward, tags) = (Onward::new(scores, columns)?, scores.tags);
        let (states, slacks) = (Scratch::new(tags)?, zeroed(tags)?);
        Ok(Self { onward, states, nodes: Vec::new(), layers: Vec::new(), slacks })
    }

    /// Corrects a row's traced path and gives its score, or NaN if the engine must find both. `taken` is
    /// what the sweep took out of the states.
    pub fn settle(
        &mut self,
        row: usize,
        states: &mut dyn KeptStates<T>,
        taken: f64,
        path: &mut [i64],
    ) -> f64 {
        let scores = self.onward.scores;
        let Some(last) = path.len().checked_sub(1) else { return 0.0 };
        states.read(last, &mut self.states);
        let bound = taken + best_term(&self.states, scores.boundary(END, row));
        if !is_bounded::<T>() || !bound.is_finite() {
            return if bound < f64::INFINITY { bound } else { f64::NAN };
        }
        let score = scores.of_path(row, path);
        // The margins cover the roundings of the sums in f64, and that of the excess to f32.
        let excess = (bound - score + 1e-12 * bound.abs()) * 1.001;
        if !(0.0..MOST_EXCESS).contains(&excess) {
            return f64::NAN;
        }
        let mut close_call = states.last_close_call(path, path.len(), T::of(excess));
        if close_call.is_none() {
            return score;
        }
        // With more nodes than this, the engine is faster.
        let most_nodes = 256 + path.len() * (scores.tags / 8).max(3);
        self.nodes.clear();
        self.layers.clear();
        for step in (0..=last).rev() {
            let (first, tag) = (self.nodes.len(), path[step] as usize);
            if close_call == Some(step) {
                states.read(step, &mut self.states);
                self.add_rivals(row, step, excess);
                close_call = match self.nodes[first..] {
                    [only] if only.tag == tag => states.last_close_call(path, step, T::of(excess)),
                    _ => step.checked_sub(1),
                };
            } else {
                self.nodes.push(LatticeNode { tag, value: 0.0, before: 0 });
            }
            if self.nodes.len() > most_nodes {
                return f64::NAN;
            }
            self.layers.push(first..self.nodes.len());
        }
        self.search(row, path)
    }

    /// Adds the nodes of `step` from which a way to the row's end has no more slack than `excess`.
    fn add_rivals(&mut self, row: usize, step: usize, excess: f64) {
        self.slacks.fill(f64::INFINITY);
        let later = self.layers.last().map_or(&[][..], |layer| &self.nodes[layer.clone()]);
        let ways = later.iter().map(|node| (Some(node.tag), node.value));
        for (next, later_slack) in ways.chain(later.is_empty().then_some((None, 0.0))) {
            let transitions = self.onward.to(row, step, next);
            let best = best_term(&self.states, transitions);
            for ((least, state), transition) in
                self.slacks.iter_mut().zip(self.states.iter()).zip(transitions)
            {
                let slack = later_slack + (best - (state.as_f64() + transition.as_f64()));
                *least = if slack < *least { slack } else { *least };
            }
        }
        let rivals = self.slacks.iter().enumerate().filter(|&(_, &slack)| slack <= excess);
        self.nodes.extend(rivals.map(|(tag, &value)| LatticeNode { tag, value, before: 0 }));
    }

    /// Writes the best path through the lattice, and gives its score.
    fn search(&mut self, row: usize, path: &mut [i64]) -> f64 {
        let (scores, nodes, mut earlier) = (self.onward.scores, &mut self.nodes[..], 0..0);
        for (step, layer) in self.layers.iter().rev().enumerate() {
            for at in layer.clone() {
                let tag = nodes[at].tag;
                let (score, before) = if step == 0 {
                    (scores.boundary(START, row)[tag].as_f64(), 0)
                } else {
                    let matrix = scores.transitions(row, step);
                    first_best(nodes, earlier.clone(), |from| {
                        scores.layout.score(matrix, from, tag)
                    })
                };
                let value = score + scores.emissions(row, step)[tag].as_f64();
                nodes[at] = LatticeNode { tag, value, before };
            }
            earlier = layer.clone();
        }
        let (score, mut at) = first_best(nodes, earlier, |tag| scores.boundary(END, row)[tag]);
        for tag in path.iter_mut().rev() {
            (*tag, at) = (nodes[at].tag as i64, nodes[at].before);
        }
        score
    }
}

/// The highest sum of a node's score and its tag's transition, and the first node of `layer` that has it.
#[inline(always)]
fn first_best<T: Real>(
    nodes: &[LatticeNode],
    layer: Range<usize>,
    transition: impl Fn(usize) -> T,
) -> (f64, usize) {
    let none = (f64::NEG_INFINITY, layer.start);
    let sums = layer.map(|at| (nodes[at].value + transition(nodes[at].tag).as_f64(), at));
    sums.fold(none, |best, sum| if sum.0 > best.0 { sum } else { best })
}

/// The largest `states[i] + transitions[i]`, in f64.
fn best_term<T: Real>(states: &[T], transitions: &[T]) -> f64 {
    let terms = states.iter().zip(transitions).map(|(a, b)| a.as_f64() + b.as_f64());
    terms.fold(f64::NEG_INFINITY, |best, term| if term > best { term } else { best })
}
