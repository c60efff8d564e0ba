//! Steps that each have their own transitions, which are summed term by term in log space.
//!
//! ```text
//! term[from, to] = state[t - 1][from] + transitions[from, to]        top[to] = max_from term[from, to]
//! forward:   state[t][to]   = top[to] + ln Σ_from exp(term[from, to] - top[to])
//! backward:  pair[from, to] = marginal[t][to] · exp(term[from, to] - top[to]) / that sum
//!            marginal[t - 1][from] = Σ_to pair[from, to]
//! ```
//!
//! The lanes are the values of `to`. Edges need one exponential a term however they are summed, so nothing
//! would be gained by a matrix product.

use dioid_cpu::dispatch;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::reduce::{MAX, Reducer};
use dioid_cpu::simd::{Isa, Real, Vector, for_vectors};

use super::trellis::{BackwardStep, ForwardStep, RowGroup, TrellisStep, far};

/// The terms `before[i] + transitions[i, j]` of one step of one row, for a vector of tags `j`.
#[derive(Clone, Copy)]
struct IncomingTerms<'a, T> {
    before: &'a [T],
    transitions: &'a [T],
    at: usize,
    lanes: usize,
}

impl<T: Real> IncomingTerms<'_, T> {
    #[inline(always)]
    fn from<S: Isa>(&self, isa: S, i: usize) -> Vector<T, S> {
        Vector::splat(isa, self.before[i]) + self.transitions_from(isa, i)
    }

    #[inline(always)]
    fn transitions_from<S: Isa>(&self, isa: S, i: usize) -> Vector<T, S> {
        Vector::load(isa, &self.transitions[i * self.before.len() + self.at..][..self.lanes])
    }

    /// The largest, or NaN if any is.
    #[inline(always)]
    fn top<S: Isa>(&self, isa: S) -> Vector<T, S> {
        let mut top = Vector::splat(isa, T::neg_infinity());
        for i in 0..self.before.len() {
            top = MAX.fold(top, self.from(isa, i));
        }
        top
    }
}

/// The forward step in the log semiring, or with `MAX_ONLY` in max-plus.
pub struct StepwiseForward<'a, T, const MAX_ONLY: bool>(pub &'a RowGroup<'a, T>);

impl<T: Real, const MAX_ONLY: bool> ForwardStep<T> for StepwiseForward<'_, T, MAX_ONLY> {
    fn advance(&mut self, step: &TrellisStep, before: &[T], out: &mut [T]) -> Result<()> {
        let (group, tags) = (self.0, self.0.tags());
        dispatch!(group.level, |isa| {
            for ((before, out), &row) in
                before.chunks_exact(tags).zip(out.chunks_exact_mut(tags)).zip(group.order)
            {
                let transitions = group.scores.transitions(row, step.index);
                for_vectors::<T, _>(
                    isa,
                    tags,
                    #[inline(always)]
                    |at, lanes| {
                        let terms = IncomingTerms { before, transitions, at, lanes };
                        let mut top = terms.top(isa);
                        if !MAX_ONLY {
                            let [mut sum, mut highest] = [Vector::of(isa, 0.0); 2];
                            for i in 0..tags {
                                sum = sum + (terms.from(isa, i) - top).exp_or_zero();
                                highest = highest.max(terms.transitions_from(isa, i));
                            }
                            top = top + Vector::of(isa, 1.0).max(sum).ln_in_range(0);
                            let is_too_high = highest.gt(Vector::splat(isa, far()));
                            top = is_too_high.select(Vector::of(isa, f64::NAN), top);
                        }
                        top.store(&mut out[at..][..lanes]);
                    },
                );
            }
        });
        Ok(())
    }

    fn offsets(&self) -> &[T] {
        &self.0.scores.zeros
    }
}

pub struct StepwiseBackward<'a, T> {
    group: &'a RowGroup<'a, T>,
    /// The group's marginals of transitions, and the weight that each row's get.
    edges: Option<(&'a mut [T], &'a [T])>,
    /// One step's exponentials `[C, C]`, and then each column's marginal over its sum.
    buffer: Scratch<T>,
}

impl<'a, T: Real> StepwiseBackward<'a, T> {
    pub fn new(group: &'a RowGroup<'a, T>, edges: Option<(&'a mut [T], &'a [T])>) -> Result<Self> {
        let lines = if group.reaching(1) > 0 { group.tags() + 1 } else { 0 };
        Ok(Self { group, edges, buffer: Scratch::matrix(lines, group.tags())? })
    }
}

impl<T: Real> BackwardStep<T> for StepwiseBackward<'_, T> {
    fn step_back(
        &mut self,
        step: &TrellisStep,
        before: &[T],
        marginals: &[T],
        out: &mut [T],
    ) -> Result<()> {
        let (group, tags) = (self.group, self.group.tags());
        let (exponentials, scales) = self.buffer.split_at_mut(tags * tags);
        dispatch!(group.level, |isa| {
            let zero = Vector::of(isa, 0.0);
            for (slot, &row) in group.order[..step.rows].iter().enumerate() {
                let (before, marginals) =
                    (&before[slot * tags..][..tags], &marginals[slot * tags..][..tags]);
                let transitions = group.scores.transitions(row, step.index);
                for_vectors::<T, _>(
                    isa,
                    tags,
                    #[inline(always)]
                    |at, lanes| {
                        let terms = IncomingTerms { before, transitions, at, lanes };
                        let (top, mut sum) = (terms.top(isa), zero);
                        for i in 0..tags {
                            let exponential = (terms.from(isa, i) - top).exp_or_zero();
                            exponential.store(&mut exponentials[i * tags + at..][..lanes]);
                            sum = sum + exponential;
                        }
                        let marginal = Vector::load(isa, &marginals[at..][..lanes]);
                        sum.gt(zero).keep(marginal / sum).store(&mut scales[at..][..lanes]);
                    },
                );
                let before_row =
                    group.scores.first_edge(row) - group.scores.first_edge(group.rows.start);
                let mut edges = self.edges.as_mut().map(|(edges, weights)| {
                    let step = &mut edges[(before_row + step.index - 1) * tags * tags..];
                    (&mut step[..tags * tags], weights[row - group.rows.start])
                });
                for (i, exponentials) in exponentials.chunks_exact(tags).enumerate() {
                    let mut sum = zero;
                    for_vectors::<T, _>(
                        isa,
                        tags,
                        #[inline(always)]
                        |at, n| {
                            let pair = Vector::load(isa, &exponentials[at..][..n])
                                * Vector::load(isa, &scales[at..][..n]);
                            sum = sum + pair;
                            if let Some((edges, weight)) = &mut edges {
                                (pair.min(Vector::of(isa, 1.0)) * Vector::splat(isa, *weight))
                                    .store(&mut edges[i * tags + at..][..n]);
                            }
                        },
                    );
                    out[slot * tags + i] = sum.reduce_sum();
                }
            }
        });
        Ok(())
    }
}
