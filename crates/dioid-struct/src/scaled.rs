//! Weights as `4^exponent · mantissa`, with the exponent in a float of its own.
//!
//! No weight overflows or underflows, a term needs neither `exp` nor `ln`, and precision does not fall as scores
//! add up. Exponents are multiples of ½; the base 4 keeps that of the lowest finite score finite. Zero has the
//! exponent -inf.

use std::f64::consts::LN_2;

use dioid_cpu::simd::{Isa, Mask, Real, Vector};

/// Up to this size, a score in f32 is split into exponent and mantissa without loss at every SIMD level.
const EXACT_SCORES: f64 = 1024.0;
/// Up to this many nats, exponents add exactly in f32.
const EXACT_SUMS: f64 = (1 << 22) as f64;

/// The natural logarithm of a weight.
pub fn logarithm<T: Real>([exponent, mantissa]: [T; 2]) -> f64 {
    exponent.as_f64() * (2.0 * LN_2) + mantissa.as_f64().ln()
}

/// Marginals are scaled by 2 to this power. Marginals and weights that are smaller than its inverse count as
/// 0, so that no product is subnormal.
pub fn headroom<T: Real>() -> i32 {
    T::MAX_EXPONENT * 4 / 5
}

/// The least marginal that counts, with its scale.
#[inline(always)]
pub fn least_marginal<T: Real>() -> T {
    T::power_of_two(headroom::<T>() + 4 - T::MAX_EXPONENT)
}

/// Takes the headroom off a `marginal`, and multiplies it by `weight`. A marginal of 0 stays 0.
#[inline(always)]
pub fn unscaled<T: Real, S: Isa>(marginal: Vector<T, S>, weight: Vector<T, S>) -> Vector<T, S> {
    let isa = marginal.isa();
    let counts = marginal.abs().gt(Vector::splat(isa, least_marginal()));
    let unscaled = counts.keep(marginal) * Vector::splat(isa, T::power_of_two(-headroom::<T>()));
    counts.keep(unscaled * weight)
}

/// Added to a small multiple of ½, this leaves twice that number in the sum's low bits.
#[inline(always)]
fn rounder<T: Real>() -> f64 {
    (3u64 << (T::FRACTION_BITS - 2)) as f64
}

/// `4^h` for `h <= 0`, or 0 if that is negligible or `h` is NaN.
#[inline(always)]
pub fn power_of_four<T: Real, S: Isa>(h: Vector<T, S>) -> Vector<T, S> {
    let biased = h + Vector::of(h.isa(), rounder::<T>() + f64::from(T::MAX_EXPONENT) / 2.0);
    let counts = h.gt(Vector::of(h.isa(), f64::from(-headroom::<T>()) / 2.0));
    counts.keep(Vector::from_bits(biased.to_bits() << T::FRACTION_BITS))
}

/// The same number with a mantissa from 1 to 2. Zero keeps its exponent of -inf.
#[inline(always)]
pub fn normalised<T: Real, S: Isa>(
    exponent: Vector<T, S>,
    mantissa: Vector<T, S>,
) -> (Vector<T, S>, Vector<T, S>) {
    let isa = exponent.isa();
    let biased = (mantissa >> T::FRACTION_BITS) | Vector::of(isa, rounder::<T>());
    let shift = biased - Vector::of(isa, rounder::<T>() + f64::from(T::MAX_EXPONENT) / 2.0);
    let fraction = Vector::splat(isa, T::from_index((1 << T::FRACTION_BITS) - 1));
    (exponent + shift, (mantissa & fraction) | Vector::of(isa, 1.0))
}

/// What some scores have held.
#[derive(Clone, Copy)]
pub struct Extremes {
    /// The highest score, or 0. It is +inf if some score was NaN or +inf.
    pub highest: f64,
    /// The least size of the scores in f32 that are beyond [`EXACT_SCORES`].
    pub least_large: f64,
}

impl Extremes {
    pub const NONE: Self = Self { highest: 0.0, least_large: f64::INFINITY };

    pub fn and(self, other: Self) -> Self {
        let least_large = self.least_large.min(other.least_large);
        Self { highest: self.highest.max(other.highest), least_large }
    }

    pub fn is_poisoned(self) -> bool {
        self.highest == f64::INFINITY
    }

    /// A bound on each part of a structure that matters, and on every sum of them. Such a structure scores
    /// within 100 nats of the `total`, and its positive `parts` can only make up for so much.
    pub fn reach(self, total: f64, parts: usize) -> f64 {
        total.abs() + 100.0 + parts as f64 * self.highest
    }

    /// Whether the structures that matter may have scores that are too large for f32.
    pub fn need_f64(self, total: f64, parts: usize) -> bool {
        let reach = self.reach(total, parts);
        reach.is_finite() && reach >= self.least_large.min(EXACT_SUMS)
    }
}

/// [`Extremes`] for each lane of a vector.
pub struct LaneExtremes<T: Real, S: Isa> {
    is_poisoned: Mask<T, S>,
    highest: Vector<T, S>,
    least_large: Vector<T, S>,
}

impl<T: Real, S: Isa> LaneExtremes<T, S> {
    #[inline(always)]
    pub fn new(isa: S) -> Self {
        let (highest, least_large) = (Vector::of(isa, 0.0), Vector::of(isa, f64::INFINITY));
        Self { is_poisoned: Mask::none(isa), highest, least_large }
    }

    /// Takes scores that will only be added and compared.
    #[inline(always)]
    pub fn add(&mut self, score: Vector<T, S>) {
        self.is_poisoned = self.is_poisoned | !score.lt(Vector::of(score.isa(), f64::INFINITY));
        self.highest = self.highest.max(score);
    }

    /// Takes scores, and gives their weights.
    #[inline(always)]
    pub fn split(&mut self, score: Vector<T, S>) -> (Vector<T, S>, Vector<T, S>) {
        self.add(score);
        if size_of::<T>() < size_of::<f64>() {
            let is_large = score.abs().gt(Vector::of(score.isa(), EXACT_SCORES));
            self.least_large = is_large.select(self.least_large.min(score.abs()), self.least_large);
        }
        score.exp_split()
    }

    /// The fields of each lane's [`Extremes`].
    #[inline(always)]
    pub fn fields(&self) -> [Vector<T, S>; 2] {
        let infinity = Vector::of(self.highest.isa(), f64::INFINITY);
        [self.is_poisoned.select(infinity, self.highest), self.least_large]
    }
}
