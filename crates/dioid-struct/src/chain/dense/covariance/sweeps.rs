//! The derivatives of a group's two sweeps along a cost, as matrix products.
//!
//! `x`, `E` and the sums `S = x E` are those of [`shared`](crate::chain::dense::shared), `c` is a step's cost for
//! each tag and `A` that of each transition. `m` is the mean cost of the paths that reach a tag, less a number that
//! keeps it small, and `μ` and `v` are a tag's marginal and its covariance with the whole cost:
//!
//! ```text
//! forward:   incoming = ((x ∘ m) E + x (E ∘ A)) / S          next m = incoming + c
//! backward:  w = μ / S          u = (v - μ ∘ incoming) / S
//!            earlier μ = x ∘ (w Eᵀ)          earlier v = x ∘ (u Eᵀ + w (E ∘ A)ᵀ) + earlier μ ∘ m
//!            the transitions' covariances = E ∘ (xᵀ u + (x ∘ m)ᵀ w) + E ∘ A ∘ (xᵀ w), over all steps
//! ```
//!
//! The products with `A` are left out if it is 0. A sum that underflowed is not recomputed here: a row in which one
//! matters gets a mean of NaN.

use dioid_cpu::dispatch;
use dioid_cpu::logspace::Scale;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{self, Isa, Level, Mask, Real, Vector, for_vectors};
use dioid_tensor::Result;

use super::Swept;
use crate::backend::Cost;
use crate::chain::dense::gradients::ChainGradients;
use crate::chain::dense::moves::Operand;
use crate::chain::dense::scores::ChainScores;
use crate::chain::dense::sums::Sweeps;
use crate::chain::dense::trellis::{
    RESCALE_PERIOD, RowGroup, TrellisStep, far, keep_ends, negligible,
};
use crate::chain::row::{END, START};

/// The largest cost of a part that matters. What underflow drops from a sum stays negligible when it is multiplied
/// by that. Given costs have no unit, so they only have to keep the products finite.
pub fn largest<T: Real>(cost: Cost) -> T {
    if cost == Cost::Given { T::power_of_two(32) } else { far::<T>() * T::of(32.0) }
}

/// A matrix of transitions with its costs.
pub struct CostedMoves<'a, T> {
    sweeps: Sweeps<'a, T>,
    cost: Cost,
    /// The largest size of a score or a cost that matters, or NaN if one is too large.
    pub scale: f64,
    /// `E`, and `E ∘ A` unless that is 0.
    factors: Scratch<T>,
    costed: Option<Scratch<T>>,
    /// Both as operands, and the latter's transpose if there is a backward sweep.
    for_forward: Operand<T>,
    costed_forward: Option<Operand<T>>,
    costed_backward: Option<Operand<T>>,
}

impl<'a, T: Real> CostedMoves<'a, T> {
    pub fn new(
        scores: &'a ChainScores<'a, T>,
        costs: &ChainScores<'_, T>,
        row: usize,
        cost: Cost,
        has_backward: bool,
    ) -> memory::Result<Self> {
        let (sweeps, layout) = (Sweeps::new(scores, row, [true, has_backward])?, &scores.layout);
        let transitions = sweeps.transitions.as_ref().expect("the steps share their transitions");
        let (factors, mut costed) =
            (transitions.exponentials(Scale::Weights)?, Scratch::new(layout.len())?);
        let (mut most_score, mut most_cost, largest) = (T::zero(), T::zero(), largest::<T>(cost));
        dispatch!(Level::current(), |isa| {
            let [zero, mut of_scores, mut of_costs] = [Vector::of(isa, 0.0); 3];
            simd::map(
                isa,
                [transitions.scores, costs.transitions(row, 1), &factors],
                &mut costed,
                #[inline(always)]
                |[score, cost, factor]| {
                    // Below this, a transition cannot lead to a state that matters.
                    let matters = score.gt(Vector::splat(isa, negligible::<T>() - far()));
                    of_scores = of_scores.max(matters.keep(score.abs()));
                    of_costs = of_costs.max(matters.keep(cost.abs()));
                    (matters & factor.gt(zero)).keep(factor * cost)
                },
            );
            (most_score, most_cost) = (of_scores.reduce_max(), of_costs.reduce_max());
        });
        let scale =
            if most_cost <= largest { most_score.max(most_cost).as_f64() } else { f64::NAN };
        let costed = (most_cost > T::zero()).then_some(costed);
        let backward = costed.as_ref().filter(|_| has_backward);
        Ok(Self {
            for_forward: Operand::new(layout, &factors)?,
            costed_forward: costed
                .as_ref()
                .map(|costed| Operand::new(layout, costed))
                .transpose()?,
            costed_backward: backward
                .map(|costed| Operand::transposed(layout, costed))
                .transpose()?,
            sweeps,
            cost,
            scale,
            factors,
            costed,
        })
    }
}

/// A group after its forward sweep. Each plane is laid out as the trellis.
pub struct CostSweep<'a, T> {
    group: &'a RowGroup<'a, T>,
    moves: &'a CostedMoves<'a, T>,
    /// `x` and `m`. The backward sweep leaves each step with the weighted `x` and `x ∘ m` of the one before.
    left: Scratch<T>,
    /// `incoming` and `S`, which become `u` and `w`.
    right: Scratch<T>,
}

impl<'a, T: Real> CostSweep<'a, T> {
    /// Gives `log Z` and the mean cost of each of the group's rows too.
    pub fn forward(
        group: &'a RowGroup<'a, T>,
        moves: &'a CostedMoves<'a, T>,
        costs: &ChainScores<'_, T>,
        swept: Swept<'_, T>,
    ) -> Result<(Self, Vec<[f64; 2]>)> {
        let (tags, len, threads) = (group.tags(), group.len(), group.threads);
        let (mut left, mut right) = (Scratch::matrix(2, len)?, Scratch::matrix(2, len)?);
        let mut totals = vec![0.0; group.rows.len()];
        match swept {
            Some((kept, planes)) => {
                totals.copy_from_slice(kept);
                right.copy_from_slice(planes);
            }
            None => moves.sweeps.forward(group, &mut right, &mut totals)?,
        }
        let mut means = vec![if moves.scale.is_nan() { f64::NAN } else { 0.0 }; totals.len()];

        // Each step's `incoming` takes the place of its states.
        let ((x, m), (states, sums)) = (left.split_at_mut(len), right.split_at_mut(len));
        let width = group.reaching(0) * tags;
        let [weighted, product, of_costs, marks] =
            [(); 4].map(|()| Scratch::filled(width, T::zero()));
        let (weighted, product, of_costs, marks) =
            (&mut *weighted?, &mut *product?, &mut *of_costs?, &mut *marks?);
        let (mut before, mut first) = (0, 0);
        for step in group.steps.clone() {
            let rows = group.reaching(step);
            let (len, here) = (rows * tags, first..first + rows * tags);
            if step == 0 {
                sums[here.clone()].fill(T::one());
                for (product, &row) in product.chunks_exact_mut(tags).zip(group.order) {
                    product.copy_from_slice(costs.boundary(START, row));
                }
            } else {
                moves.for_forward.multiply::<false>(
                    MatRef::new(weighted, rows, tags),
                    product,
                    threads,
                )?;
                if let Some(costed) = &moves.costed_forward {
                    costed.multiply::<false>(
                        MatRef::new(&x[before..], rows, tags),
                        of_costs,
                        threads,
                    )?;
                }
            }
            let (x, m, states, sums) = (
                &mut x[here.clone()],
                &mut m[here.clone()],
                &mut states[here.clone()],
                &sums[here],
            );
            dispatch!(group.level, |isa| {
                let zero = Vector::of(isa, 0.0);
                for_vectors::<T, _>(
                    isa,
                    len,
                    #[inline(always)]
                    |at, n| {
                        let (state, sum) = (
                            Vector::load(isa, &states[at..][..n]),
                            Vector::load(isa, &sums[at..][..n]),
                        );
                        let both = Vector::load(isa, &product[at..][..n])
                            + Vector::load(isa, &of_costs[at..][..n]);
                        let matters = state.gt(Vector::splat(isa, negligible()));
                        let incoming = sum.gt(zero).select(both / sum, Vector::of(isa, f64::NAN));
                        state.exp_or_zero().store(&mut x[at..][..n]);
                        matters.keep(Vector::of(isa, 1.0)).store(&mut marks[at..][..n]);
                        matters.keep(incoming).store(&mut states[at..][..n]);
                    },
                );
                // Only a result that is a small difference needs `m` to be small at every step.
                let is_centred = moves.cost != Cost::Given || step % RESCALE_PERIOD == 0;
                simd::specialised::<T, _, _>(
                    isa,
                    tags,
                    #[inline(always)]
                    |tags| {
                        for (slot, &row) in group.order[..rows].iter().enumerate() {
                            let (own, mean) = (
                                slot * tags..(slot + 1) * tags,
                                &mut means[row - group.rows.start],
                            );
                            let is_last = group.scores.lengths[row] == step + 1;
                            let end = if is_last { costs.boundary(END, row) } else { &costs.zeros };
                            let terms = [costs.emissions(row, step), &states[own.clone()], end];
                            let (x, weighted) = (&x[own.clone()], &mut weighted[own.clone()]);
                            let centre = if is_centred || is_last {
                                centre(isa, x, terms)
                            } else {
                                T::zero()
                            };
                            let out = [&mut m[own.clone()], &mut *weighted];
                            let is_small = enter(
                                isa,
                                [x, &marks[own]],
                                terms,
                                [centre, largest(moves.cost)],
                                out,
                            );
                            *mean += if is_small { centre.as_f64() } else { f64::NAN };
                            if is_last {
                                *mean += mean_of(x, weighted);
                            }
                        }
                    },
                );
            });
            (before, first) = (first, first + len);
        }
        let results = totals.into_iter().zip(means).map(<[f64; 2]>::from).collect();
        Ok((Self { group, moves, left, right }, results))
    }

    /// Writes each row's covariances and its marginals, times its weight. A row of weight 0 is left out.
    pub fn backward(
        mut self,
        weights: &[f64],
        mut out: [&mut ChainGradients<'_, T>; 2],
    ) -> memory::Result<()> {
        let (group, moves) = (self.group, self.moves);
        let (tags, len, threads, width) =
            (group.tags(), group.len(), group.threads, group.reaching(0) * group.tags());
        let ((x, m), (incoming, sums)) =
            (self.left.split_at_mut(len), self.right.split_at_mut(len));
        let for_backward =
            moves.sweeps.for_backward.as_ref().expect("a backward sweep was prepared");
        // The covariances and then the marginals of a step, the operands `u` and `w`, and their products.
        let (mut carried, mut operands) = (Scratch::matrix(2, width)?, Scratch::matrix(2, width)?);
        let (mut products, mut of_costs) =
            (Scratch::matrix(2, width)?, Scratch::filled(width, T::zero())?);
        let ((v, mu), mut spare, mut going_on) =
            (carried.split_at_mut(width), Scratch::new(tags)?, 0);
        let weight_of = |row: usize| T::of(weights[row - group.rows.start]);
        group.backwards(|TrellisStep { index, rows, before, here }| {
            let len = here.len();
            // A row that ends here starts from its last states.
            for at in going_on..len {
                (v[at], mu[at]) = (x[here.start + at] * m[here.start + at], x[here.start + at]);
            }
            for (slot, &row) in group.order[..rows].iter().enumerate() {
                let (own, weight) = (slot * tags..(slot + 1) * tags, weight_of(row));
                let is_end = [index == 0, own.start >= going_on];
                if index % RESCALE_PERIOD == 0 || is_end[1] {
                    normalise(
                        group.level,
                        &mut v[own.clone()],
                        &mut mu[own.clone()],
                        weight != T::zero(),
                    );
                }
                for (out, line) in
                    out.iter_mut().zip([&v[own.clone()], &mu[own]]).filter(|_| is_end != [false; 2])
                {
                    spare
                        .iter_mut()
                        .zip(line)
                        .for_each(|(weighted, &value)| *weighted = value * weight);
                    keep_ends(out.ends, row - group.rows.start, is_end, &spare);
                }
            }
            for (out, lines) in
                out.iter_mut().zip([&*v, &*mu]).filter(|(out, _)| !out.emissions.is_empty())
            {
                dispatch!(group.level, |isa| {
                    for (line, &row) in lines[..len].chunks_exact(tags).zip(group.order) {
                        let out =
                            &mut out.emissions[(group.steps_before(row) + index) * tags..][..tags];
                        let weight = Vector::splat(isa, weight_of(row));
                        simd::cover_vectors::<T, _>(
                            isa,
                            tags,
                            #[inline(always)]
                            |at, n| {
                                (Vector::load(isa, &line[at..][..n]) * weight)
                                    .store(&mut out[at..][..n]);
                            },
                        );
                    }
                });
            }
            going_on = len;
            if index == 0 {
                [&mut *x, m, incoming, sums]
                    .into_iter()
                    .for_each(|plane| plane[here.clone()].fill(T::zero()));
                return Ok(());
            }

            let (incoming, sums) = (&mut incoming[here.clone()], &mut sums[here.clone()]);
            dispatch!(group.level, |isa| for_vectors::<T, _>(
                isa,
                len,
                #[inline(always)]
                |at, n| {
                    let (zero, sum) = (Vector::of(isa, 0.0), Vector::load(isa, &sums[at..][..n]));
                    let (v, mu) =
                        (Vector::load(isa, &v[at..][..n]), Vector::load(isa, &mu[at..][..n]));
                    let (counts, inverse) =
                        (sum.gt(zero) & mu.gt(zero), Vector::of(isa, 1.0) / sum);
                    let u =
                        counts.keep((v - mu * Vector::load(isa, &incoming[at..][..n])) * inverse);
                    let w = counts.keep(mu * inverse);
                    u.store(&mut incoming[at..][..n]);
                    w.store(&mut sums[at..][..n]);
                },
            ));
            operands[..len].copy_from_slice(incoming);
            operands[len..2 * len].copy_from_slice(sums);
            for_backward.multiply::<false>(operands.mat(2 * rows, tags), &mut products, threads)?;
            if let Some(costed) = &moves.costed_backward {
                costed.multiply::<false>(MatRef::new(sums, rows, tags), &mut of_costs, threads)?;
            }

            let ((x, x_here), (m, m_here)) =
                (x.split_at_mut(here.start), m.split_at_mut(here.start));
            let (x, m) = (&x[before.clone()], &m[before]);
            dispatch!(group.level, |isa| {
                for (slot, &row) in group.order[..rows].iter().enumerate() {
                    let weight = Vector::splat(isa, weight_of(row));
                    let is_live = weight.abs().gt(Vector::of(isa, 0.0));
                    simd::cover_vectors::<T, _>(
                        isa,
                        tags,
                        #[inline(always)]
                        |at, n| {
                            let at = slot * tags + at;
                            let x = is_live.keep(Vector::load(isa, &x[at..][..n]));
                            let m = is_live.keep(Vector::load(isa, &m[at..][..n]));
                            let marginal = x * Vector::load(isa, &products[len + at..][..n]);
                            let onward = Vector::load(isa, &products[at..][..n])
                                + Vector::load(isa, &of_costs[at..][..n]);
                            marginal.store(&mut mu[at..][..n]);
                            marginal.mul_add(m, x * onward).store(&mut v[at..][..n]);
                            (x * weight).store(&mut x_here[at..][..n]);
                            (x * weight * m).store(&mut m_here[at..][..n]);
                        },
                    );
                }
            });
            Ok(())
        })?;
        self.sum_transitions(out.map(|own| &mut *own.transitions))
    }

    /// Writes the covariances and the marginals of the transitions, where those are wanted.
    fn sum_transitions(&self, [covariances, marginals]: [&mut [T]; 2]) -> memory::Result<()> {
        let (group, CostedMoves { factors, costed, .. }) = (self.group, self.moves);
        let (layout, tags, rows) = (&group.scores.layout, group.tags(), group.len() / group.tags());
        let (left, right) = (self.left.mat(2 * rows, tags), self.right.mat(2 * rows, tags));
        if !covariances.is_empty() {
            layout.outer([left, right], covariances, group.threads)?;
            covariances.iter_mut().zip(&**factors).for_each(|(sum, &factor)| *sum *= factor);
        }
        let costed = costed.as_ref().filter(|_| !covariances.is_empty());
        if costed.is_some() || !marginals.is_empty() {
            let mut pairs = Scratch::new(layout.len())?;
            layout.outer(
                [left.row_block(0..rows), right.row_block(rows..2 * rows)],
                &mut pairs,
                group.threads,
            )?;
            for (sums, factors) in [(covariances, costed), (marginals, Some(factors))] {
                let terms = factors.iter().flat_map(|factors| factors.iter()).zip(&*pairs);
                sums.iter_mut()
                    .zip(terms)
                    .for_each(|(sum, (&factor, &pair))| *sum += factor * pair);
            }
        }
        Ok(())
    }
}

/// About the mean of the sum of a row's `terms` under `x`. Counting some lanes twice does no harm.
#[inline(always)]
fn centre<T: Real, S: Isa>(isa: S, x: &[T], [emissions, incoming, end]: [&[T]; 3]) -> T {
    let [zero, mut total, mut sum] = [Vector::of(isa, 0.0); 3];
    simd::cover_vectors::<T, S>(
        isa,
        x.len(),
        #[inline(always)]
        |at, n| {
            let x = Vector::load(isa, &x[at..][..n]);
            let cost =
                Vector::load(isa, &emissions[at..][..n]) + Vector::load(isa, &incoming[at..][..n]);
            let cost = x.gt(zero).keep(cost + Vector::load(isa, &end[at..][..n]));
            (total, sum) = (total + x, x.mul_add(cost, sum));
        },
    );
    sum.reduce_sum() / total.reduce_sum()
}

/// Writes a row's `m` for the states that are marked as mattering, and `x ∘ m`. It tells whether `m` is nowhere NaN
/// or above the `largest`.
#[inline(always)]
fn enter<T: Real, S: Isa>(
    isa: S,
    [x, marks]: [&[T]; 2],
    [emissions, incoming, end]: [&[T]; 3],
    [centre, largest]: [T; 2],
    [m, weighted]: [&mut [T]; 2],
) -> bool {
    let (centre, mut is_large) = (Vector::splat(isa, centre), Mask::none(isa));
    simd::cover_vectors::<T, S>(
        isa,
        x.len(),
        #[inline(always)]
        |at, n| {
            // The centre comes off the emission first. Where both are large that is exact.
            let own = (Vector::load(isa, &emissions[at..][..n]) - centre)
                + Vector::load(isa, &incoming[at..][..n]);
            let matters = Vector::load(isa, &marks[at..][..n]).gt(Vector::of(isa, 0.0));
            let own = matters.keep(own + Vector::load(isa, &end[at..][..n]));
            is_large = is_large | !own.abs().le(Vector::splat(isa, largest));
            own.store(&mut m[at..][..n]);
            (own * Vector::load(isa, &x[at..][..n])).store(&mut weighted[at..][..n]);
        },
    );
    !is_large.any()
}

#[inline(never)]
fn mean_of<T: Real>(x: &[T], weighted: &[T]) -> f64 {
    let [sum, total] =
        [weighted, x].map(|line| line.iter().map(|value| value.as_f64()).sum::<f64>());
    sum / total
}

/// Makes a row's marginals add up to 1 and its covariances to 0, which stops any drift. A row that does not count
/// gets zeros, and keeps them.
#[inline(never)]
fn normalise<T: Real>(level: Level, v: &mut [T], mu: &mut [T], counts: bool) {
    if !counts {
        return [v, mu].into_iter().for_each(|line| line.fill(T::zero()));
    }
    dispatch!(level, |isa| {
        let scale = Vector::splat(isa, reduce::fold(isa, &Sum, mu).recip());
        let excess = Vector::splat(isa, reduce::fold(isa, &Sum, v)) * scale;
        simd::update(
            isa,
            [mu],
            v,
            #[inline(always)]
            |v, [mu]| (v - mu * excess) * scale,
        );
        simd::update(
            isa,
            [],
            mu,
            #[inline(always)]
            |mu, []| mu * scale,
        );
    });
}
