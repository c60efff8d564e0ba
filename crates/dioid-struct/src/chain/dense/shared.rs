//! Steps that share one transition matrix: log products with an operand that is packed once.
//!
//! A step is a real product of exponentials. A sum that underflow may have spoiled is recomputed
//! from its terms, in both sweeps, as [`dioid_cpu::logspace`] explains.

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

use super::scores::Scores;
use super::trellis::{Backward, Forward, Group, Step, far};

/// The transitions, with what every group needs of them.
pub struct Transitions<'a, T> {
    matrix: MatRef<'a, T>,
    /// Each column's maximum. It is NaN if the column has a NaN, or a score that is too high for the sweeps.
    maxima: Scratch<T>,
    /// The transpose, made on its first use.
    columns: std::sync::OnceLock<Result<Scratch<T>>>,
}

impl<'a, T: Real> Transitions<'a, T> {
    pub fn new(scores: &'a Scores<'_, T>) -> Result<Self> {
        let tags = scores.form.tags;
        let (matrix, mut maxima) =
            (MatRef::new(scores.moves(0, 1), tags, tags), Scratch::new(tags)?);
        reduce::rows_of(Level::current(), &reduce::MAX, &matrix.t(), 0, &mut maxima)?;
        maxima.iter_mut().filter(|top| **top > far()).for_each(|top| *top = T::nan());
        Ok(Self { matrix, maxima, columns: Default::default() })
    }

    /// Row `j` holds the scores of the moves into tag `j`.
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
    group: &'a Group<'a, T>,
    transitions: &'a Transitions<'a, T>,
    packed: &'a Packed<T>,
    /// Laid out as the trellis: each shifted sum, or -1 where it was recomputed.
    sums: Option<&'a mut [T]>,
    factors: Scratch<T>,
    /// Whether the latest states have the columns' maxima in them.
    whole: bool,
}

impl<'a, T: Real> SharedForward<'a, T> {
    pub fn new(
        group: &'a Group<'a, T>,
        transitions: &'a Transitions<'a, T>,
        packed: &'a Packed<T>,
        sums: Option<&'a mut [T]>,
    ) -> Result<Self> {
        Ok(Self {
            group,
            transitions,
            packed,
            sums,
            factors: Scratch::matrix(group.rows.len(), group.tags())?,
            whole: false,
        })
    }
}

impl<T: Real> Forward<T> for SharedForward<'_, T> {
    fn advance(&mut self, step: &Step, before: &[T], out: &mut [T]) -> Result<()> {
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
        let spoiled = dispatch!(level, |isa| {
            let (threshold, mut spoiled) =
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
                    spoiled = spoiled | !(good | empty);
                    if let Some(kept) = &mut kept {
                        (good | empty)
                            .select(logspace::unscaled(sum), Vector::of(isa, -1.0))
                            .store(&mut kept[at..][..n]);
                    }
                },
            );
            spoiled.any()
        });
        // A maximum that no state can use may be so large that nothing survives taking it out.
        self.whole = spoiled;
        if spoiled {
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
        if self.whole { self.group.scores.zeros() } else { &self.transitions.maxima }
    }
}

/// With `x` the states' exponentials, `E` the transitions' and `w = marginals / sums`, the marginals
/// a step earlier are `x ∘ (w Eᵀ)`, and the transitions' gradient is `E ∘ (xᵀ w)` over all steps.
pub struct SharedBackward<'a, T> {
    group: &'a Group<'a, T>,
    transitions: &'a Transitions<'a, T>,
    packed: &'a Packed<T>,
    sums: &'a [T],
    /// `x` and `w` of the latest steps, up to `held` values of each.
    x: Scratch<T>,
    w: Scratch<T>,
    held: usize,
    gradient: Option<MoveGradient<'a, T>>,
}

struct MoveGradient<'a, T> {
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
        group: &'a Group<'a, T>,
        transitions: &'a Transitions<'a, T>,
        packed: &'a Packed<T>,
        sums: &'a [T],
        gradient: Option<(&'a mut [T], &[T])>,
    ) -> Result<Self> {
        /// Rows of `x` and `w` that one product for the gradient takes: enough to outweigh its epilogue.
        const ROWS: usize = 512;

        let gradient = gradient.map(|(total, weights)| {
            let larger = |largest: T, weight: T| {
                if weight.abs() > largest.abs() { weight } else { largest }
            };
            // A row without moves must not set the scale of the others.
            let of = |&row: &usize| match group.scores.lengths[row] {
                0 | 1 => T::zero(),
                _ => weights[row - group.rows.start],
            };
            let largest =
                group.rows.clone().map(|row| of(&row)).fold(T::min_positive_value(), larger);
            let weights = group
                .order
                .iter()
                .map(of)
                .map(|weight| if weight.is_nan() { T::zero() } else { weight / largest });
            MoveGradient { total, exact: None, weights: weights.collect(), largest }
        });
        let len = group
            .len()
            .min(if gradient.is_some() { ROWS } else { group.rows.len() } * group.tags());
        // The spare vector lets a small product read `w` as it lies.
        let (x, w) = (Scratch::new(len)?, Scratch::new(len + MAX_LANES)?);
        Ok(Self { group, transitions, packed, sums, x, w, held: 0, gradient })
    }

    /// Adds the steps that are held to the gradient.
    fn flush(&mut self) -> Result<()> {
        let tags = self.group.tags();
        let rows = std::mem::take(&mut self.held) / tags;
        let Some(MoveGradient { total, largest, .. }) = self.gradient.as_mut().filter(|_| rows > 0)
        else {
            return Ok(());
        };
        let maxima = &self.transitions.maxima;
        let add = AddWeighted {
            parts: (
                MatMut::new(total, tags, tags),
                self.transitions.matrix,
                Margins { rows: maxima, cols: maxima },
            ),
            scale: *largest,
            level: self.group.level,
        };
        Contraction::new(&Plain(Arithmetic), &self.x.mat(rows, tags).t(), &self.w.mat(rows, tags))
            .threads(self.group.threads)
            .run(None, add)
    }

    /// Completes the gradient, after the sweep.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        if let Some(MoveGradient { total, exact: Some(exact), .. }) = self.gradient {
            let tags = self.group.tags();
            for (from, row) in total.chunks_exact_mut(tags).enumerate() {
                row.iter_mut()
                    .zip(exact[from..].iter().step_by(tags))
                    .for_each(|(sum, &share)| *sum += share);
            }
        }
        Ok(())
    }

    /// Passes back the marginals of the states that were recomputed.
    fn exact(&mut self, step: &Step, before: &[T], marginals: &[T], out: &mut [T]) -> Result<()> {
        let (tags, columns) = (self.group.tags(), self.transitions.columns()?);
        if let Some(MoveGradient { exact: exact @ None, .. }) = &mut self.gradient {
            *exact = Some(Scratch::filled(tags * tags, T::zero())?);
        }
        dispatch!(self.group.level, |isa| {
            for (at, (&sum, &marginal)) in
                self.sums[step.here.clone()].iter().zip(marginals).enumerate()
            {
                if sum < T::zero() && marginal > T::zero() {
                    let (slot, tag) = (at / tags, at % tags);
                    let terms @ [states, scores] =
                        [&before[slot * tags..][..tags], columns.row(tag)];
                    let (top, sum) = logspace::exact_sum(isa, states, scores);
                    logspace::spread(
                        isa,
                        terms,
                        top,
                        marginal / sum,
                        [Some(&mut out[slot * tags..][..tags]), None],
                    );
                    if let Some(MoveGradient { exact: Some(total), weights, largest, .. }) =
                        &mut self.gradient
                    {
                        let scale = marginal / sum * weights[slot] * *largest;
                        logspace::spread(
                            isa,
                            terms,
                            top,
                            scale,
                            [Some(&mut total[tag * tags..][..tags]), None],
                        );
                    }
                }
            }
        });
        Ok(())
    }
}

impl<T: Real> Backward<T> for SharedBackward<'_, T> {
    fn retreat(&mut self, step: &Step, before: &[T], marginals: &[T], out: &mut [T]) -> Result<()> {
        let (level, tags, len) = (self.group.level, self.group.tags(), before.len());
        if self.held + len > self.x.len() {
            self.flush()?;
        }
        let (x, w) = (&mut self.x[self.held..][..len], &mut self.w[self.held..][..len]);
        self.held += len;
        let spoiled = dispatch!(level, |isa| {
            let (zero, mut spoiled) = (Vector::of(isa, 0.0), Mask::none(isa));
            simd::map(
                isa,
                [marginals, &self.sums[step.here.clone()]],
                w,
                #[inline(always)]
                |[marginal, sum]| {
                    spoiled = spoiled | (sum.lt(zero) & marginal.gt(zero));
                    sum.gt(zero).keep(marginal / sum)
                },
            );
            spoiled.any()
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
        if spoiled { self.exact(step, before, marginals, out) } else { Ok(()) }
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
