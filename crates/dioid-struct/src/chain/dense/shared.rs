//! Steps that share one transition matrix: log products with an operand that is packed once.
//!
//! With `x = exp(states)` for a group's rows, and `E = exp(transitions - maxima)` for the columns' maxima:
//!
//! ```text
//! forward:   sums = x E                 next states = ln(sums) + maxima
//! backward:  w = marginals / sums       earlier marginals = x ∘ (w Eᵀ)
//!                                       gradient of the transitions = E ∘ (xᵀ w), over all steps
//! ```
//!
//! So a step is one real product, and the gradient takes one more for every few hundred rows and steps. A sum
//! that may have underflowed is recomputed from its terms, in both sweeps, as [`dioid_cpu::logspace`] explains.

use dioid_cpu::contract::{Arithmetic, Contraction, Epilogue, Margins, Plain, Sums};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Scale};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, Split};
use dioid_cpu::simd::{self, Level, MAX_LANES, Mask, Real, Vector};

use super::moves::Operand;
use super::transitions::Transitions;
use super::trellis::{BackwardStep, ForwardStep, RowGroup, TrellisStep};

pub struct SharedForward<'a, T> {
    group: &'a RowGroup<'a, T>,
    transitions: &'a Transitions<'a, T>,
    operand: &'a Operand<T>,
    /// Laid out as the trellis: each shifted sum, or -1 where it was recomputed.
    sums: Option<&'a mut [T]>,
    factors: Scratch<T>,
    /// Whether the latest states have the columns' maxima in them.
    has_maxima: bool,
}

impl<'a, T: Real> SharedForward<'a, T> {
    pub fn new(
        group: &'a RowGroup<'a, T>,
        transitions: &'a Transitions<'a, T>,
        operand: &'a Operand<T>,
        sums: Option<&'a mut [T]>,
    ) -> Result<Self> {
        let factors = Scratch::matrix(group.rows.len(), group.tags())?;
        Ok(Self { group, transitions, operand, sums, factors, has_maxima: false })
    }
}

impl<T: Real> ForwardStep<T> for SharedForward<'_, T> {
    fn advance(&mut self, step: &TrellisStep, before: &[T], out: &mut [T]) -> Result<()> {
        let (level, tags) = (self.group.level, self.group.tags());
        dispatch!(level, |isa| simd::map(
            isa,
            [before],
            &mut self.factors[..before.len()],
            #[inline(always)]
            |[state]| logspace::factor(state, Vector::of(isa, 0.0)),
        ));
        self.operand.multiply::<false>(
            self.factors.mat(step.rows, tags),
            out,
            self.group.threads,
        )?;

        let mut kept = self.sums.as_mut().map(|sums| &mut sums[step.here.clone()]);
        let underflowed = dispatch!(level, |isa| {
            let (threshold, mut underflowed) =
                (Vector::splat(isa, logspace::threshold::<T>(tags)), Mask::none(isa));
            simd::for_vectors::<T, _>(
                isa,
                out.len(),
                #[inline(always)]
                |at, n| {
                    let sum = Vector::load(isa, &out[at..][..n]);
                    let (good, empty) =
                        (logspace::trusted(sum, threshold), sum.eq(Vector::of(isa, 0.0)));
                    let otherwise =
                        empty.select(Vector::of(isa, f64::NEG_INFINITY), Vector::of(isa, f64::NAN));
                    good.select(logspace::ln_of_sum(sum), otherwise).store(&mut out[at..][..n]);
                    underflowed = underflowed | !(good | empty);
                    if let Some(kept) = &mut kept {
                        (good | empty)
                            .select(logspace::unscaled(sum), Vector::of(isa, -1.0))
                            .store(&mut kept[at..][..n]);
                    }
                },
            );
            underflowed.any()
        });
        // A maximum that no state can use may be so large that nothing survives taking it out. So recomputed
        // states are whole, and the others of that step get their maxima here.
        self.has_maxima = underflowed;
        if underflowed {
            let (columns, maxima) = (self.transitions.columns()?, &self.transitions.maxima);
            dispatch!(level, |isa| {
                for (before, out) in before.chunks_exact(tags).zip(out.chunks_exact_mut(tags)) {
                    for (tag, (state, &maximum)) in out.iter_mut().zip(maxima.iter()).enumerate() {
                        if state.is_nan() && !maximum.is_nan() {
                            let (sources, places) = columns.of(tag);
                            let (top, sum) =
                                logspace::exact_sum(isa, &before[sources], &columns.values[places]);
                            *state = top + sum.ln();
                        } else {
                            *state += maximum;
                        }
                    }
                }
            });
        }
        Ok(())
    }

    fn offsets(&self) -> &[T] {
        if self.has_maxima { &self.group.scores.zeros } else { &self.transitions.maxima }
    }
}

pub struct SharedBackward<'a, T> {
    group: &'a RowGroup<'a, T>,
    transitions: &'a Transitions<'a, T>,
    operand: &'a Operand<T>,
    sums: &'a [T],
    /// `x` and `w` of the latest steps, up to `held` values of each.
    x: Scratch<T>,
    w: Scratch<T>,
    held: usize,
    gradient: Option<TransitionGradient<'a, T>>,
}

struct TransitionGradient<'a, T> {
    /// The group's share of the gradient.
    total: &'a mut [T],
    /// What recomputed states add to it, laid out as the transitions' columns.
    exact: Option<Scratch<T>>,
    /// The sum of `xᵀ w` so far and room for one more term, if the transitions are in blocks.
    products: Scratch<T>,
    /// Each slot's weight over `largest`, so that no weight can make a product overflow.
    weights: Vec<T>,
    largest: T,
}

impl<'a, T: Real> SharedBackward<'a, T> {
    /// The transitions' gradient is added to `gradient`, with `weights` for the rows.
    pub fn new(
        group: &'a RowGroup<'a, T>,
        transitions: &'a Transitions<'a, T>,
        operand: &'a Operand<T>,
        sums: &'a [T],
        gradient: Option<(&'a mut [T], &[T])>,
    ) -> Result<Self> {
        /// Rows of `x` and `w` that one product for the gradient takes: enough to outweigh its epilogue.
        const ROWS: usize = 512;
        /// Half as many rows of up to this many tags stay in L1, where the product reads them in place.
        const FEW_TAGS: usize = 24;

        let gradient = gradient.map(|(total, weights)| -> Result<_> {
            // A row without transitions must not set the scale of the others: its weight may well be 1 / 0.
            let of = |row: usize| match weights[row - group.rows.start] {
                weight if group.scores.lengths[row] > 1 && !weight.is_nan() => weight,
                _ => T::zero(),
            };
            let larger = |a: T, b: T| if b.abs() > a.abs() { b } else { a };
            let largest = group.rows.clone().map(of).fold(T::min_positive_value(), larger);
            let weights = group.order.iter().map(|&row| of(row) / largest).collect();
            let held = transitions.layout.blocks().map_or(0, |_| 2 * total.len());
            let products = Scratch::filled(held, T::zero())?;
            Ok(TransitionGradient { total, exact: None, products, weights, largest })
        });
        let gradient = gradient.transpose()?;
        let rows = match gradient {
            Some(_) if group.tags() <= FEW_TAGS => ROWS / 2,
            Some(_) => ROWS,
            None => group.rows.len(),
        };
        let len = group.len().min(rows * group.tags());
        // The spare vector lets a small product read `w` as it lies.
        let (x, w) = (Scratch::new(len)?, Scratch::new(len + MAX_LANES)?);
        Ok(Self { group, transitions, operand, sums, x, w, held: 0, gradient })
    }

    /// Adds the steps that are held to the gradient.
    fn flush(&mut self) -> Result<()> {
        let tags = self.group.tags();
        let rows = std::mem::take(&mut self.held) / tags;
        let Some(gradient) = self.gradient.as_mut().filter(|_| rows > 0) else { return Ok(()) };
        let (Transitions { layout, scores, maxima, .. }, threads) =
            (self.transitions, self.group.threads);
        let (x, w) = (self.x.mat(rows, tags), self.w.mat(rows, tags));
        if layout.blocks().is_some() {
            let (sums, terms) = gradient.products.split_at_mut(layout.len());
            layout.outer([x, w], terms, threads)?;
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += *term);
            return Ok(());
        }
        let maxima = Margins { rows: &maxima[..tags], cols: &maxima[..tags] };
        let parts =
            (MatMut::new(gradient.total, tags, tags), MatRef::new(scores, tags, tags), maxima);
        let add = AddWeighted { parts, scale: gradient.largest, level: self.group.level };
        Contraction::new(&Plain(Arithmetic), &x.t(), &w).threads(threads).run(None, add)
    }

    /// Completes the gradient, after the sweep.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        let Some(TransitionGradient { total, exact, products, largest, .. }) = self.gradient else {
            return Ok(());
        };
        if !products.is_empty() {
            let factors = self.transitions.exponentials(Scale::Weights)?;
            for ((total, &factor), &sum) in total.iter_mut().zip(&*factors).zip(&*products) {
                *total += factor * sum * largest;
            }
        }
        if let Some(exact) = exact {
            let columns = self.transitions.columns()?;
            let add = |from, to, place: usize| total[place] += exact[columns.place(from, to)];
            self.transitions.layout.for_values(add);
        }
        Ok(())
    }

    /// Passes back the marginals of the states that were recomputed.
    fn exact(&mut self, sums: &[T], before: &[T], marginals: &[T], out: &mut [T]) -> Result<()> {
        let (tags, columns) = (self.group.tags(), self.transitions.columns()?);
        if let Some(TransitionGradient { exact: exact @ None, .. }) = &mut self.gradient {
            *exact = Some(Scratch::filled(columns.values.len(), T::zero())?);
        }
        dispatch!(self.group.level, |isa| {
            for at in
                (0..sums.len()).filter(|&at| sums[at] < T::zero() && marginals[at] > T::zero())
            {
                let (slot, (sources, places)) = (at / tags, columns.of(at % tags));
                let terms @ [states, scores] =
                    [&before[slot * tags..][sources.clone()], &columns.values[places.clone()]];
                let (top, sum) = logspace::exact_sum(isa, states, scores);
                let (scale, earlier) = (marginals[at] / sum, &mut out[slot * tags..][sources]);
                logspace::spread(isa, terms, top, scale, [Some(earlier), None]);
                if let Some(TransitionGradient { exact, weights, largest, .. }) = &mut self.gradient
                {
                    let column = exact.as_mut().map(|exact| &mut exact[places]);
                    let scale = scale * weights[slot] * *largest;
                    logspace::spread(isa, terms, top, scale, [column, None]);
                }
            }
        });
        Ok(())
    }
}

impl<T: Real> BackwardStep<T> for SharedBackward<'_, T> {
    fn step_back(
        &mut self,
        step: &TrellisStep,
        before: &[T],
        marginals: &[T],
        out: &mut [T],
    ) -> Result<()> {
        let (level, tags, len) = (self.group.level, self.group.tags(), before.len());
        if self.held + len > self.x.len() {
            self.flush()?;
        }
        let (x, w) = (&mut self.x[self.held..][..len], &mut self.w[self.held..][..len]);
        self.held += len;
        let sums = &self.sums[step.here.clone()];
        let underflowed = dispatch!(level, |isa| {
            let (zero, mut underflowed) = (Vector::of(isa, 0.0), Mask::none(isa));
            simd::map(
                isa,
                [marginals, sums],
                w,
                #[inline(always)]
                |[marginal, sum]| {
                    underflowed = underflowed | (sum.lt(zero) & marginal.gt(zero));
                    sum.gt(zero).keep(marginal / sum)
                },
            );
            underflowed.any()
        });
        self.operand.multiply::<false>(MatRef::new(w, step.rows, tags), out, self.group.threads)?;
        dispatch!(level, |isa| {
            simd::for_vectors::<T, _>(
                isa,
                len,
                #[inline(always)]
                |at, n| {
                    let exponential = Vector::load(isa, &before[at..][..n]).exp_or_zero();
                    (Vector::load(isa, &out[at..][..n]) * exponential).store(&mut out[at..][..n]);
                    exponential.store(&mut x[at..][..n]);
                },
            );
            // Equal weights, as of a sum or a mean, are all 1 by now.
            let weights = self.gradient.iter().flat_map(|gradient| &gradient.weights);
            for (x, &weight) in
                x.chunks_exact_mut(tags).zip(weights).filter(|(_, weight)| !weight.is_one())
            {
                simd::update(
                    isa,
                    [],
                    x,
                    #[inline(always)]
                    |x, []| x * Vector::splat(isa, weight),
                );
            }
        });
        if underflowed { self.exact(sums, before, marginals, out) } else { Ok(()) }
    }
}

/// The epilogue that adds `scale · E ∘ sums` to the gradient.
struct AddWeighted<'a, T> {
    /// The gradient, the transitions and their columns' maxima.
    parts: (MatMut<'a, T>, MatRef<'a, T>, Margins<'a, T>),
    scale: T,
    level: Level,
}

impl<T: Real> Split for AddWeighted<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.parts.split(cut);
        (Self { parts: first, ..self }, Self { parts: rest, ..self })
    }
}

impl<T: Real> Epilogue<T> for AddWeighted<'_, T> {
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, T>) {
        let ((total, scores, maxima), cols) = (&mut self.parts, block.values.cols());
        dispatch!(self.level, |isa| {
            let scale = Vector::splat(isa, self.scale);
            for i in 0..block.values.rows() {
                simd::update(
                    isa,
                    [&scores.row(row + i)[col..], &maxima.cols[col..], block.values.row(i)],
                    &mut total.row(row + i)[col..][..cols],
                    #[inline(always)]
                    |total, [score, maximum, sum]| {
                        ((score - maximum).exp_or_zero() * sum).mul_add(scale, total)
                    },
                );
            }
        });
    }
}
