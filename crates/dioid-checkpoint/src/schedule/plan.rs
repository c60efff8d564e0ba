//! Which carries a scheduled loop holds, and the inputs of its two passes.
//!
//! A *position* counts steps in the order of the forward pass. It is a step's *index* too, unless the
//! loop runs in reverse.

use std::ops::Range;
use std::sync::Arc;

use dioid_graph::internal::{Loop, Reversal};

use super::binomial;

/// The indices of some of `length` positions, or of some of as many slots.
pub fn oriented(reverse: bool, length: usize, positions: Range<usize>) -> Range<usize> {
    if reverse { length - positions.end..length - positions.start } else { positions }
}

/// Which carries are held. The loop is cut into equal segments, each of which the backward pass
/// reverses by the binomial schedule.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoints {
    /// The steps of a segment. The forward pass keeps the first carry of each, if there are several.
    pub every: usize,
    /// The carries that the backward pass has room for, with a segment's first and a working one.
    pub slots: usize,
}

impl Checkpoints {
    /// The way to hold `count` carries of `length` that recomputes about the fewest steps. Those that the
    /// forward pass keeps save a sweep, but cannot be reused.
    pub fn within(count: usize, length: usize) -> Self {
        let kept = (2..=count).step_by(count.div_ceil(64).max(1));
        let cuts = kept.map(|kept| Self { every: length.div_ceil(kept), slots: count - kept + 2 });
        let best = std::iter::once(Self { every: length, slots: count + 2 })
            .chain(cuts)
            .min_by_key(|keep| keep.recomputed(length));
        let Self { every, slots } = best.expect("there is a first");
        Self { every, slots: slots.min(every.max(2)) }
    }

    /// The positions of each segment of `length`, with its number.
    pub fn segments(self, length: usize) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let positions = move |first: usize| first..length.min(first.saturating_add(self.every));
        (0..length).step_by(self.every).map(positions).enumerate()
    }

    /// The carries that the forward pass keeps, of `length`.
    pub fn kept(self, length: usize) -> usize {
        if self.every < length { length.div_ceil(self.every) } else { 0 }
    }

    /// The forward steps of the backward pass, besides one for each step's own gradient.
    pub fn recomputed(self, length: usize) -> u64 {
        let segment = |steps| binomial::recomputed(steps, self.slots - 1);
        segment(self.every)
            .saturating_mul((length / self.every) as u64)
            .saturating_add(segment(length % self.every))
    }
}

/// A loop whose residuals are only the carries that are kept.
#[derive(Clone)]
pub struct Scheduled {
    pub steps: Arc<Loop>,
    pub keep: Checkpoints,
}

impl Scheduled {
    pub fn indices(&self, positions: Range<usize>) -> Range<usize> {
        oriented(self.steps.reverse, self.steps.length, positions)
    }
}

/// Takes the backward loop's inputs, with the first carries in place of the history, and then the
/// carries that were kept.
pub struct Reversed {
    pub forward: Scheduled,
    pub reversal: Reversal,
}

/// The inputs of a [`Reversed`], by their use.
pub struct ReversedInputs<'a, T> {
    /// All of the forward loop's, of which the first carries come first.
    pub forward: Vec<T>,
    /// The backward loop's, before and after the history.
    pub cotangents: &'a [T],
    pub rest: &'a [T],
    /// For each carry, its value at the start of each segment.
    pub kept: &'a [T],
}

impl Reversed {
    pub fn sort<'a, T: Clone>(&self, inputs: &'a [T]) -> ReversedInputs<'a, T> {
        let (steps, Reversal { reverse, stacked, .. }) = (&self.forward.steps, &self.reversal);
        let (inputs, kept) = inputs.split_at(inputs.len() - steps.roles.carries);
        let (cotangents, others) = inputs.split_at(reverse.roles.carries);
        let (varying, rest) = others.split_at(steps.roles.varying());
        let shared = &rest[stacked.len()..][..steps.body.arguments.len() - varying.len()];
        let (forward, rest) = ([varying, shared].concat(), &others[steps.roles.carries..]);
        ReversedInputs { forward, cotangents, rest, kept }
    }

    /// For each stage that reverses some of `positions`, its number and those positions.
    pub fn stages(&self, positions: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut end = self.forward.steps.length;
        let parts = self.reversal.stages.iter().map(move |stage| {
            let own_end = end;
            end -= stage.length;
            positions.start.max(end)..positions.end.min(own_end)
        });
        parts.enumerate().filter(|(_, part)| !part.is_empty())
    }

    /// The first carries and outputs of the backward loop, which a stage lacks.
    pub fn flags_lacked(&self, stage: &Loop) -> usize {
        self.reversal.reverse.roles.carries - stage.roles.carries
    }
}

impl<'a, T: Clone> ReversedInputs<'a, T> {
    /// A stage's inputs after its carries.
    pub fn after_carries(&self, stage: &Loop, history: impl IntoIterator<Item = T>) -> Vec<T> {
        let count = stage.body.arguments.len() - stage.roles.carries;
        history.into_iter().chain(self.rest.iter().cloned()).take(count).collect()
    }
}
