//! Sums of exponentials: how a log product becomes a real one, and stays exact.
//!
//! With `top` the sum of a row's and a column's maximum, `ln Σ e^(a + b) = top + ln Σ x·y`, where
//! `x` and `y` are the [`factor`]s of the shifted scores. Factors are raised to a floor and scaled
//! up, so that no product is subnormal and a sum is 0 only when every term is -inf. A sum is
//! [`trusted`] when the floor cannot have changed it; the others are recomputed from their own
//! largest term. [`exact_sum`] and [`spread`] do that for one result, with its terms in the lanes.

use std::f64::consts::LN_2;

use crate::contract::{Order, Source, for_rows};
use crate::dispatch;
use crate::matrix::{MatMut, MatRef};
use crate::simd::{Isa, Level, Mask, Real, Vector, for_vectors};

/// Factors are scaled by 2 to this power: 2²⁸ products of them still sum to a finite f32. Past
/// that, a sum that overflows is not trusted.
#[inline(always)]
pub fn headroom<T: Real>() -> i32 {
    (T::MAX_EXPONENT - 29) / 2
}

/// Before scaling, the smallest factor is 2 to minus this power. Its scaled square is normal.
#[inline(always)]
pub fn depth<T: Real>() -> i32 {
    headroom::<T>() + (T::MAX_EXPONENT - 3) / 2
}

/// The scaled `e^(score - shift)`, where `shift` is at least the score. It is 0 for a score of -inf,
/// and finite whatever the arguments.
#[inline(always)]
pub fn factor<T: Real, S: Isa>(score: Vector<T, S>, shift: Vector<T, S>) -> Vector<T, S> {
    let isa = score.isa();
    let shifted = Vector::of(isa, -f64::from(depth::<T>()) * LN_2).max(score - shift);
    score.gt(Vector::splat(isa, T::neg_infinity())).keep(shifted.exp_in_range(headroom::<T>()))
}

/// The least sum of `terms` products that the floor changes by less than a rounding.
#[inline]
pub fn threshold<T: Real>(terms: usize) -> T {
    let exponent = 2 * headroom::<T>() - depth::<T>() + T::FRACTION_BITS as i32 + 1;
    T::power_of_two(exponent) * T::of(terms.max(1) as f64)
}

/// The sums that reach `threshold` and did not overflow.
#[inline(always)]
pub fn trusted<T: Real, S: Isa>(sum: Vector<T, S>, threshold: Vector<T, S>) -> Mask<T, S> {
    sum.ge(threshold) & sum.lt(Vector::splat(sum.isa(), T::infinity()))
}

/// The logarithm of a trusted sum, without the scale.
#[inline(always)]
pub fn ln_of_sum<T: Real, S: Isa>(sum: Vector<T, S>) -> Vector<T, S> {
    sum.ln_in_range(2 * headroom::<T>())
}

/// A trusted sum, without the scale.
#[inline(always)]
pub fn unscaled<T: Real, S: Isa>(sum: Vector<T, S>) -> Vector<T, S> {
    sum * Vector::splat(sum.isa(), T::power_of_two(-2 * headroom::<T>()))
}

/// What an [`Exponentials`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// [`factor`]s, for the forward pass.
    Factors,
    /// Plain exponentials, 0 where they underflow or are NaN, for the backward pass.
    Weights,
}

impl Scale {
    /// `e^(score - shift)` in this form.
    #[inline(always)]
    pub fn exponential<T: Real, S: Isa>(
        self,
        score: Vector<T, S>,
        shift: Vector<T, S>,
    ) -> Vector<T, S> {
        match self {
            Self::Factors => factor(score, shift),
            Self::Weights => (score - shift).exp_or_zero(),
        }
    }
}

/// The source whose values are `e^(scores - shifts)`, with one shift a row or one a column.
pub struct Exponentials<'a, T> {
    pub scores: &'a dyn Source<T>,
    /// The maximum of each line.
    pub shifts: &'a [T],
    /// The lines that `shifts` belong to.
    pub shifts_of: Order,
    pub scale: Scale,
}

impl<T: Real> Source<T> for Exponentials<'_, T> {
    fn shape(&self) -> [usize; 2] {
        self.scores.shape()
    }

    fn order(&self) -> Order {
        self.scores.order()
    }

    #[inline(never)]
    fn read(&self, level: Level, line: usize, start: usize, mut to: MatMut<'_, T>) {
        let by_rows = self.order() == Order::Rows;
        let lines = self.scores.in_place().map(|scores| if by_rows { scores } else { scores.t() });
        let from = lines.map(|lines| lines.block(line..line + to.rows(), start..start + to.cols()));
        let from = from.filter(MatRef::has_rows);
        if from.is_none() {
            self.scores.read(level, line, start, to.reborrow());
        }
        let per_line = self.shifts_of == self.order();
        let shifts = &self.shifts[if per_line { line } else { start }..];
        match (per_line, self.scale) {
            (true, Scale::Factors) => exponentials::<T, true, true>(level, from, shifts, to),
            (true, Scale::Weights) => exponentials::<T, true, false>(level, from, shifts, to),
            (false, Scale::Factors) => exponentials::<T, false, true>(level, from, shifts, to),
            (false, Scale::Weights) => exponentials::<T, false, false>(level, from, shifts, to),
        }
    }
}

/// Writes the exponentials of `from` to `to`, or of `to` itself if there is no `from`.
fn exponentials<T: Real, const PER_ROW: bool, const FACTORS: bool>(
    level: Level,
    from: Option<MatRef<'_, T>>,
    shifts: &[T],
    mut to: MatMut<'_, T>,
) {
    #[inline(always)]
    fn row<T: Real, S: Isa, const PER_ROW: bool, const FACTORS: bool>(
        isa: S,
        from: Option<&[T]>,
        (shifts, i): (&[T], usize),
        to: &mut [T],
    ) {
        let scale = if FACTORS { Scale::Factors } else { Scale::Weights };
        let shifts = if PER_ROW { &shifts[i..=i] } else { &shifts[..to.len()] };
        for_vectors::<T, _>(
            isa,
            to.len(),
            #[inline(always)]
            |at, n| {
                let score = Vector::load(isa, &from.unwrap_or(to)[at..at + n]);
                let shift = if PER_ROW {
                    Vector::splat(isa, shifts[0])
                } else {
                    Vector::load(isa, &shifts[at..at + n])
                };
                scale.exponential(score, shift).store(&mut to[at..at + n]);
            },
        );
    }

    dispatch!(level, |isa| match from {
        Some(from) => for_rows(
            isa,
            from,
            &mut to,
            #[inline(always)]
            |i, from, to| row::<T, _, PER_ROW, FACTORS>(isa, Some(from), (shifts, i), to),
        ),
        None => {
            for i in 0..to.rows() {
                row::<T, _, PER_ROW, FACTORS>(isa, None, (shifts, i), to.row(i));
            }
        }
    });
}

/// A term this far below the largest has a weight under the square of the rounding error.
#[inline(always)]
pub fn negligible<T: Real>() -> f64 {
    -2.0 * f64::from(T::FRACTION_BITS + 1) * LN_2
}

/// `a + b` for up to one vector of terms, and -inf past them.
#[inline(always)]
fn terms<T: Real, S: Isa>(isa: S, a: &[T], b: &[T]) -> Vector<T, S> {
    Vector::load_or(isa, a, T::neg_infinity()) + Vector::load(isa, b)
}

/// Calls `visit` with the start of each vector of terms `a + b` that is not negligible beside `top`,
/// and with `e^(a + b - top)`. A NaN term, which is -inf + inf, has weight 0.
///
/// Sums that need this are dominated by a few terms. Finding them first, without a branch, saves
/// most of the exponentials and nearly all the mispredictions.
#[inline(always)]
pub fn exact_weights<T: Real, S: Isa>(
    isa: S,
    a: &[T],
    b: &[T],
    top: T,
    mut visit: impl FnMut(usize, Vector<T, S>),
) {
    let (lanes, top) = (Vector::<T, S>::LANES, Vector::splat(isa, top));
    // `>=`, because next to a huge `top` the margin rounds away.
    let least = top + Vector::of(isa, negligible::<T>());
    for (index, (a, b)) in a.chunks(64 * lanes).zip(b.chunks(64 * lanes)).enumerate() {
        let (b, mut wanted) = (&b[..a.len()], 0u64);
        for_vectors::<T, S>(
            isa,
            a.len(),
            #[inline(always)]
            |at, n| {
                let any = terms(isa, &a[at..][..n], &b[at..][..n]).ge(least).any();
                wanted |= u64::from(any) << (at / lanes);
            },
        );
        while wanted != 0 {
            let at = wanted.trailing_zeros() as usize * lanes;
            visit(index * 64 * lanes + at, (terms(isa, &a[at..], &b[at..]) - top).exp_or_zero());
            wanted &= wanted - 1;
        }
    }
}

/// The largest term `a + b`. NaN terms are left out.
#[inline(always)]
pub fn largest_term<T: Real, S: Isa>(isa: S, a: &[T], b: &[T]) -> T {
    let (b, mut top) = (&b[..a.len()], Vector::splat(isa, T::neg_infinity()));
    for_vectors::<T, S>(
        isa,
        a.len(),
        #[inline(always)]
        |at, n| top = top.max(terms(isa, &a[at..][..n], &b[at..][..n])),
    );
    top.reduce_max()
}

/// The [`largest_term`], and the sum of `e^(term - largest)`, which is 1 if the largest is infinite.
#[inline(always)]
pub fn exact_sum<T: Real, S: Isa>(isa: S, a: &[T], b: &[T]) -> (T, T) {
    let (top, mut sum) = (largest_term(isa, a, b), Vector::splat(isa, T::zero()));
    if top.is_infinite() {
        return (top, T::one());
    }
    exact_weights(
        isa,
        a,
        b,
        top,
        #[inline(always)]
        |_, weights| sum = sum + weights,
    );
    (top, sum.reduce_sum())
}

/// Adds `scale · e^(a + b - top)` to each of `rows`, which are as long as `a` and `b`.
#[inline(always)]
pub fn spread<T: Real, S: Isa>(
    isa: S,
    [a, b]: [&[T]; 2],
    top: T,
    scale: T,
    mut rows: [Option<&mut [T]>; 2],
) {
    let (scale, zero) = (Vector::splat(isa, scale), Vector::of(isa, 0.0));
    exact_weights(
        isa,
        a,
        b,
        top,
        #[inline(always)]
        |at, weights| {
            // A term of weight 0 gets nothing, even of an infinite cotangent.
            let shares = weights.gt(zero).keep(weights * scale);
            for row in rows.iter_mut().flatten() {
                (Vector::load(isa, &row[at..]) + shares).store(&mut row[at..]);
            }
        },
    );
}
