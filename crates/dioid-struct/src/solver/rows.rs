//! A row's scores and costs as a solver takes them: without padding, centred, and in f64.

use std::rc::Rc;

use dioid_cpu::dispatch;
use dioid_cpu::memory::{Result, collected, with_capacity};
use dioid_cpu::simd::{Level, Real};

use super::Solver;
use crate::backend::Cost;
use crate::backend::structures::{Decoded, Part};

/// The part of a row's input that is not padding: the first `len` scores of so many `lines`.
#[derive(Clone, Copy)]
pub struct Window {
    pub lines: usize,
    pub len: usize,
    /// The step from a line to the next.
    pub pitch: usize,
}

impl Window {
    /// The first `len` scores.
    pub fn first(len: usize) -> Self {
        Self { lines: 1, len, pitch: len }
    }

    pub fn read<I: Real>(self, padded: &[I]) -> Result<Vec<f64>> {
        let mut values = with_capacity(self.lines * self.len)?;
        dispatch!(Level::current(), |_isa| for line in 0..self.lines {
            values.extend(padded[line * self.pitch..][..self.len].iter().map(|x| x.as_f64()));
        });
        Ok(values)
    }

    /// Calls `f` with each of the `padded` numbers in the window, and the one that stands for it among `values`.
    pub fn update<T>(self, padded: &mut [T], values: &[f64], f: impl Fn(&mut T, f64)) {
        for (line, values) in values.chunks(self.len).enumerate() {
            padded[line * self.pitch..].iter_mut().zip(values).for_each(|(to, &x)| f(to, x));
        }
    }
}

/// The scores in one input's window.
#[derive(Default)]
pub struct Scores {
    pub values: Vec<f64>,
    /// What each part costs, or nothing. They are finite.
    pub costs: Vec<f64>,
    /// What centring took out.
    pub(super) shift: f64,
    /// Whether a score is NaN or +inf.
    pub(super) is_poisoned: bool,
    /// Whether one of `q`'s is.
    pub(super) has_poisoned_cost: bool,
    /// The parts that are allowed, and whose true cost is not finite.
    pub(super) unbounded: Vec<usize>,
}

impl Scores {
    pub(super) fn centred(
        solver: &impl Solver,
        input: usize,
        len: usize,
        mut values: Vec<f64>,
    ) -> Self {
        let is_poisoned = dispatch!(Level::current(), |_isa| !values
            .iter()
            .fold(true, |is_clean, &x| is_clean & (x < f64::INFINITY)));
        let shift = solver.centre(input, len, &mut values);
        Self { values, shift, is_poisoned, ..Self::default() }
    }

    /// Gives the parts their costs. `other` has `q`'s scores or the given costs, and nothing for an entropy.
    pub(super) fn costed(self, cost: Cost, other: Self) -> Result<Self> {
        let Self { values: mut costs, is_poisoned: has_poisoned_cost, .. } = other;
        if cost == Cost::Entropy {
            costs = collected(self.values.len(), self.values.iter().copied())?;
        }
        let mut unbounded = Vec::new();
        for (at, (&own, other)) in self.values.iter().zip(&mut costs).enumerate() {
            let cost = match cost {
                Cost::Entropy | Cost::CrossEntropy => -*other,
                Cost::Kl => own - *other,
                Cost::Given => *other,
            };
            if own > f64::NEG_INFINITY && !other.is_finite() {
                unbounded.push(at);
            }
            *other = if cost.is_finite() { cost } else { 0.0 };
        }
        Ok(Self { costs, has_poisoned_cost, unbounded, ..self })
    }
}

/// One row of a batch. The rows of a stack share the input that they are stacked by.
#[derive(Clone)]
pub struct Row {
    pub len: usize,
    pub inputs: Vec<Rc<Scores>>,
    /// Its weight in the gradients.
    pub weight: f64,
    /// One for each draw.
    pub keys: Vec<i64>,
}

impl Row {
    pub(super) fn is_poisoned(&self) -> bool {
        self.inputs.iter().any(|scores| scores.is_poisoned)
    }

    /// What centring has taken from each structure's score.
    pub(super) fn offset(&self, solver: &impl Solver) -> f64 {
        let each = self.inputs.iter().enumerate();
        each.map(|(input, scores)| solver.uses(input, self.len) as f64 * scores.shift).sum()
    }

    /// The centred score of the structure with these indices.
    pub(super) fn score(&self, solver: &impl Solver, indices: &[i64]) -> Decoded<f64> {
        let mut sum = 0.0;
        let add = &mut |Part { input, offset, .. }| {
            let Window { len, pitch, .. } = solver.window(input, self.len);
            sum += self.inputs[input].values[offset / pitch * len + offset % pitch];
        };
        solver.decode(self.len, indices, add).map(|()| sum)
    }

    /// The same structures, each of which scores the number of its parts that have no finite cost. Without any such
    /// parts there is no row.
    pub(super) fn unbounded(&self) -> Result<Option<Self>> {
        if self.inputs.iter().all(|scores| scores.unbounded.is_empty()) {
            return Ok(None);
        }
        let marked = |scores: &Rc<Scores>| {
            let allowed = scores.values.iter().map(|&x| if x.is_finite() { 0.0 } else { x });
            let mut values = collected(scores.values.len(), allowed)?;
            scores.unbounded.iter().for_each(|&at| values[at] = 1.0);
            Ok(Rc::new(Scores { values, ..Scores::default() }))
        };
        Ok(Some(Self {
            inputs: self.inputs.iter().map(marked).collect::<Result<_>>()?,
            ..self.clone()
        }))
    }
}
