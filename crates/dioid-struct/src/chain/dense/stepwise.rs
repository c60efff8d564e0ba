//! Steps whose moves are read anew each time, term by term in log space.
//!
//! Edges need one exponential a term however they are summed, so nothing is gained by a product.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::reduce::{MAX, Reducer};
use dioid_cpu::simd::{Isa, Real, Vector, for_vectors};

use super::trellis::{Backward, Forward, Group, Step, far};

/// The terms `before[i] + moves[i, j]` of one step of one row, for a vector of tags `j`.
#[derive(Clone, Copy)]
pub struct Terms<'a, T> {
    pub before: &'a [T],
    pub moves: &'a [T],
    pub at: usize,
    pub lanes: usize,
}

impl<T: Real> Terms<'_, T> {
    #[inline(always)]
    fn from<S: Isa>(&self, isa: S, i: usize) -> Vector<T, S> {
        Vector::splat(isa, self.before[i]) + self.moves_from(isa, i)
    }

    #[inline(always)]
    fn moves_from<S: Isa>(&self, isa: S, i: usize) -> Vector<T, S> {
        Vector::load(isa, &self.moves[i * self.before.len() + self.at..][..self.lanes])
    }

    /// The largest, or NaN if any is.
    #[inline(always)]
    pub fn top<S: Isa>(&self, isa: S) -> Vector<T, S> {
        let mut top = Vector::splat(isa, T::neg_infinity());
        for i in 0..self.before.len() {
            top = MAX.fold(top, self.from(isa, i));
        }
        top
    }
}

/// The forward rule in the log semiring, or with `MAX_ONLY` in max-plus.
pub struct StepwiseForward<'a, T, const MAX_ONLY: bool>(pub &'a Group<'a, T>);

impl<T: Real, const MAX_ONLY: bool> Forward<T> for StepwiseForward<'_, T, MAX_ONLY> {
    fn advance(&mut self, step: &Step, before: &[T], out: &mut [T]) -> Result<()> {
        let (group, tags) = (self.0, self.0.tags());
        dispatch!(group.level, |isa| {
            for ((before, out), &row) in
                before.chunks_exact(tags).zip(out.chunks_exact_mut(tags)).zip(group.order)
            {
                let moves = group.scores.moves(row, step.index);
                for_vectors::<T, _>(
                    isa,
                    tags,
                    #[inline(always)]
                    |at, lanes| {
                        let terms = Terms { before, moves, at, lanes };
                        let mut top = terms.top(isa);
                        if !MAX_ONLY {
                            let [mut sum, mut highest] = [Vector::of(isa, 0.0); 2];
                            for i in 0..tags {
                                sum = sum + (terms.from(isa, i) - top).exp_or_zero();
                                highest = highest.max(terms.moves_from(isa, i));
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
        self.0.scores.zeros()
    }
}

pub struct StepwiseBackward<'a, T> {
    group: &'a Group<'a, T>,
    /// Each row's `[T - 1, C, C]` marginals of moves, and the weight that they get.
    edges: Option<(MatMut<'a, T>, &'a [T])>,
    /// One step's exponentials `[C, C]`, and then each column's marginal over its sum.
    buffer: Scratch<T>,
}

impl<'a, T: Real> StepwiseBackward<'a, T> {
    pub fn new(group: &'a Group<'a, T>, edges: Option<(MatMut<'a, T>, &'a [T])>) -> Result<Self> {
        let moves = if group.reaching(1) > 0 { group.tags() + 1 } else { 0 };
        Ok(Self { group, edges, buffer: Scratch::matrix(moves, group.tags())? })
    }
}

impl<T: Real> Backward<T> for StepwiseBackward<'_, T> {
    fn retreat(&mut self, step: &Step, before: &[T], marginals: &[T], out: &mut [T]) -> Result<()> {
        let (group, tags) = (self.group, self.group.tags());
        let (exponentials, scales) = self.buffer.split_at_mut(tags * tags);
        dispatch!(group.level, |isa| {
            let zero = Vector::of(isa, 0.0);
            for (slot, &row) in group.order[..step.rows].iter().enumerate() {
                let (before, marginals) =
                    (&before[slot * tags..][..tags], &marginals[slot * tags..][..tags]);
                let moves = group.scores.moves(row, step.index);
                for_vectors::<T, _>(
                    isa,
                    tags,
                    #[inline(always)]
                    |at, lanes| {
                        let terms = Terms { before, moves, at, lanes };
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
                let row = row - group.rows.start;
                let mut edges = self.edges.as_mut().map(|(edges, weights)| {
                    (
                        &mut edges.row(row)[(step.index - 1) * tags * tags..][..tags * tags],
                        weights[row],
                    )
                });
                for (i, exponentials) in exponentials.chunks_exact(tags).enumerate() {
                    let mut sum = zero;
                    for_vectors::<T, _>(
                        isa,
                        tags,
                        #[inline(always)]
                        |at, n| {
                            let moved = Vector::load(isa, &exponentials[at..][..n])
                                * Vector::load(isa, &scales[at..][..n]);
                            sum = sum + moved;
                            if let Some((edges, weight)) = &mut edges {
                                (moved.min(Vector::of(isa, 1.0)) * Vector::splat(isa, *weight))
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
