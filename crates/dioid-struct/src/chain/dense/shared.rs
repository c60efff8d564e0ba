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

use dioid_cpu::contract::{
    Arithmetic, Contraction, Epilogue, Margins, Order, Packed, Plain, Sums, Transposed,
};
use dioid_cpu::logspace::{self, Exponentials, Scale};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, Split};
use dioid_cpu::simd::{self, Level, MAX_LANES, Mask, Real, Vector};
use dioid_cpu::transpose::transpose;
use dioid_cpu::{dispatch, reduce};

use super::scores::ChainScores;
use super::trellis::{BackwardStep, ForwardStep, RowGroup, TrellisStep, far};

/// The transitions, with what every group needs of them.
pub struct Transitions<'a, T> {
    matrix: MatRef<'a, T>,
    /// Each column's maximum. It is NaN if the column has a NaN, or a score that is too high for the sweeps.
    maxima: Scratch<T>,
    /// The transpose, made on its first use.
    columns: std::sync::OnceLock<Result<Scratch<T>>>,
}

impl<'a, T: Real> Transitions<'a, T> {
    pub fn new(scores: &'a ChainScores<'_, T>) -> Result<Self> {
        let tags = scores.tags;
        let (matrix, mut maxima) =
            (MatRef::new(scores.transitions(0, 1), tags, tags), Scratch::new(tags)?);
        reduce::rows_of(Level::current(), &reduce::MAX, &matrix.t(), 0, &mut maxima)?;
        maxima.iter_mut().filter(|top| **top > far()).for_each(|top| *top = T::nan());
        Ok(Self { matrix, maxima, columns: Default::default() })
    }

    /// Row `j` holds the scores of the transitions into tag `j`.
    fn columns(&self) -> Result<MatRef<'_, T>> {
        let tags = self.maxima.len();
        let columns = self.columns.get_or_init(|| {
            let mut columns = Scratch::matrix(tags, tags)?;
            transpose(Level::current(), self.matrix, columns.mat_mut(tags, tags));
            Ok(columns)
        });
        Ok(columns.as_ref().map_err(|error| *error)?.mat(tags, tags))
    }

    fn exponentials(&self, scale: Scale) -> Exponentials<'_, T> {
        Exponentials { scores: &self.matrix, shifts: &self.maxima, shifts_of: Order::Cols, scale }
    }

    pub fn pack_forward(&self) -> Result<Packed<T>> {
        Packed::new(&self.exponentials(Scale::Factors))
    }

    pub fn pack_backward(&self) -> Result<Packed<T>> {
        Packed::new(&Transposed(&self.exponentials(Scale::Weights)))
    }
}

pub struct SharedForward<'a, T> {
    group: &'a RowGroup<'a, T>,
    transitions: &'a Transitions<'a, T>,
    packed: &'a Packed<T>,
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
        packed: &'a Packed<T>,
        sums: Option<&'a mut [T]>,
    ) -> Result<Self> {
        let factors = Scratch::matrix(group.rows.len(), group.tags())?;
        Ok(Self { group, transitions, packed, sums, factors, has_maxima: false })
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
        Contraction::prepacked(&Plain(Arithmetic), &self.factors.mat(step.rows, tags), self.packed)
            .threads(self.group.threads)
            .write(MatMut::new(out, step.rows, tags))?;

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
                            let (top, sum) = logspace::exact_sum(isa, before, columns.row(tag));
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
    packed: &'a Packed<T>,
    sums: &'a [T],
    /// `x` and `w` of the latest steps, up to `held` values of each.
    x: Scratch<T>,
    w: Scratch<T>,
    held: usize,
    gradient: Option<TransitionGradient<'a, T>>,
}

struct TransitionGradient<'a, T> {
    /// The group's share of the gradient, `[C, C]`.
    total: &'a mut [T],
    /// What recomputed states add to it, transposed.
    exact: Option<Scratch<T>>,
    /// Each slot's weight over `largest`, so that no weight can make a product overflow.
    weights: Vec<T>,
    largest: T,
}

impl<'a, T: Real> SharedBackward<'a, T> {
    /// The transitions' gradient is added to `gradient`, with `weights` for the rows.
    pub fn new(
        group: &'a RowGroup<'a, T>,
        transitions: &'a Transitions<'a, T>,
        packed: &'a Packed<T>,
        sums: &'a [T],
        gradient: Option<(&'a mut [T], &[T])>,
    ) -> Result<Self> {
        /// Rows of `x` and `w` that one product for the gradient takes: enough to outweigh its epilogue.
        const ROWS: usize = 512;
        /// Half as many rows of up to this many tags stay in L1, where the product reads them in place.
        const FEW_TAGS: usize = 24;

        let gradient = gradient.map(|(total, weights)| {
            // A row without transitions must not set the scale of the others: its weight may well be 1 / 0.
            let of = |row: usize| match weights[row - group.rows.start] {
                weight if group.scores.lengths[row] > 1 && !weight.is_nan() => weight,
                _ => T::zero(),
            };
            let larger = |a: T, b: T| if b.abs() > a.abs() { b } else { a };
            let largest = group.rows.clone().map(of).fold(T::min_positive_value(), larger);
            let weights = group.order.iter().map(|&row| of(row) / largest).collect();
            TransitionGradient { total, exact: None, weights, largest }
        });
        let rows = match gradient {
            Some(_) if group.tags() <= FEW_TAGS => ROWS / 2,
            Some(_) => ROWS,
            None => group.rows.len(),
        };
        let len = group.len().min(rows * group.tags());
        // The spare vector lets a small product read `w` as it lies.
        let (x, w) = (Scratch::new(len)?, Scratch::new(len + MAX_LANES)?);
        Ok(Self { group, transitions, packed, sums, x, w, held: 0, gradient })
    }

    /// Adds the steps that are held to the gradient.
    fn flush(&mut self) -> Result<()> {
        let tags = self.group.tags();
        let rows = std::mem::take(&mut self.held) / tags;
        let Some(gradient) = self.gradient.as_mut().filter(|_| rows > 0) else { return Ok(()) };
        let Transitions { matrix, ref maxima, .. } = *self.transitions;
        let maxima = Margins { rows: maxima, cols: maxima };
        let parts = (MatMut::new(gradient.total, tags, tags), matrix, maxima);
        let add = AddWeighted { parts, scale: gradient.largest, level: self.group.level };
        Contraction::new(&Plain(Arithmetic), &self.x.mat(rows, tags).t(), &self.w.mat(rows, tags))
            .threads(self.group.threads)
            .run(None, add)
    }

    /// Completes the gradient, after the sweep.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        if let Some(TransitionGradient { total, exact: Some(exact), .. }) = self.gradient {
            let tags = self.group.tags();
            for (from, row) in total.chunks_exact_mut(tags).enumerate() {
                let shares = exact[from..].iter().step_by(tags);
                row.iter_mut().zip(shares).for_each(|(sum, &share)| *sum += share);
            }
        }
        Ok(())
    }

    /// Passes back the marginals of the states that were recomputed.
    fn exact(&mut self, sums: &[T], before: &[T], marginals: &[T], out: &mut [T]) -> Result<()> {
        let (tags, columns) = (self.group.tags(), self.transitions.columns()?);
        if let Some(TransitionGradient { exact: exact @ None, .. }) = &mut self.gradient {
            *exact = Some(Scratch::filled(tags * tags, T::zero())?);
        }
        dispatch!(self.group.level, |isa| {
            for at in
                (0..sums.len()).filter(|&at| sums[at] < T::zero() && marginals[at] > T::zero())
            {
                let (slot, tag) = (at / tags, at % tags);
                let terms @ [states, scores] = [&before[slot * tags..][..tags], columns.row(tag)];
                let (top, sum) = logspace::exact_sum(isa, states, scores);
                let (scale, earlier) = (marginals[at] / sum, &mut out[slot * tags..][..tags]);
                logspace::spread(isa, terms, top, scale, [Some(earlier), None]);
                if let Some(TransitionGradient { exact, weights, largest, .. }) = &mut self.gradient
                {
                    let column = exact.as_mut().map(|exact| &mut exact[tag * tags..][..tags]);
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
        Contraction::prepacked(&Plain(Arithmetic), &MatRef::new(w, step.rows, tags), self.packed)
            .threads(self.group.threads)
            .write(MatMut::new(out, step.rows, tags))?;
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
