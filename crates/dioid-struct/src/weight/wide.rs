//! Dual numbers with an exponent of their own, which no score takes out of range.

use std::f64::consts::LN_2;
use std::ops::{Add, Mul};

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, collected};
use dioid_cpu::parallel::Threads;

use super::products::add_terms;
use super::{Weight, or_free};

/// The square root of the base, which is 2²⁵⁶.
const ROOT: f64 = (1u128 << 127) as f64 * 2.0;
const BASE: f64 = ROOT * ROOT;
const LN_BASE: f64 = 256.0 * LN_2;

/// `BASE^exponent` times a value and its tangent. The value's size is within a factor of [`ROOT`] of 1, so of
/// two numbers whose exponents differ by 2, the smaller does not count. The exponent is whole, or -inf for zero.
#[derive(Clone, Copy)]
pub struct Wide {
    exponent: f64,
    value: f64,
    tangent: f64,
}

impl Wide {
    /// The same number, with its value one step nearer to its range.
    #[inline(always)]
    fn normalised(self) -> Self {
        let size = self.value.abs();
        let (step, scale) = if size > ROOT { (1.0, 1.0 / BASE) } else { (0.0, 1.0) };
        let (step, scale) = if size < 1.0 / ROOT { (-1.0, BASE) } else { (step, scale) };
        Self {
            exponent: self.exponent + step,
            value: self.value * scale,
            tangent: self.tangent * scale,
        }
    }

    /// The value and the tangent for a higher `exponent`. The tangent of a number that does not count may be anything.
    #[inline(always)]
    fn at(self, exponent: f64) -> [f64; 2] {
        let below = exponent - self.exponent;
        let scale = if below == 0.0 { 1.0 } else { 1.0 / BASE };
        let scaled = |x: f64| if below <= 1.0 { x * scale } else { 0.0 };
        [scaled(self.value), scaled(self.tangent)]
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let exponent = if other.exponent > self.exponent { other.exponent } else { self.exponent };
        let (a, b) = (self.at(exponent), other.at(exponent));
        // A sum's value may pass `ROOT` by as much as it has terms, which the next product undoes.
        Self { exponent, value: a[0] + b[0], tangent: a[1] + b[1] }
    }
}

impl Mul for Wide {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let tangent = self.value * other.tangent + self.tangent * other.value;
        Self { exponent: self.exponent + other.exponent, value: self.value * other.value, tangent }
            .normalised()
    }
}

impl Weight for Wide {
    const ZERO: Self = Self { exponent: f64::NEG_INFINITY, value: 0.0, tangent: 0.0 };
    const IS_BOUNDED: bool = false;

    fn of_scores(scores: Vec<f64>, costs: &[f64]) -> Result<Vec<Self>> {
        let wide = |(&score, cost): (&f64, f64)| {
            let exponent = (score / LN_BASE).round();
            // The remainder of a huge score is only its rounding.
            let rest = (score - exponent * LN_BASE).clamp(-LN_BASE / 2.0, LN_BASE / 2.0);
            let value = if score == f64::NEG_INFINITY { 0.0 } else { rest.exp() };
            Self { exponent, value, tangent: value * cost }
        };
        collected(scores.len(), scores.iter().zip(or_free(costs)).map(wide))
    }

    fn real(value: f64) -> Self {
        let exponent = if value == 0.0 { f64::NEG_INFINITY } else { 0.0 };
        (0..4).fold(Self { exponent, value, tangent: 0.0 }, |number, _| number.normalised())
    }

    fn reals(self) -> [f64; 2] {
        let (steps, step) =
            (self.exponent.abs(), if self.exponent < 0.0 { 1.0 / BASE } else { BASE });
        let scaled = |x: f64| (0..steps.min(6.0) as usize).fold(x, |x, _| x * step);
        if self.exponent < -5.0 { [0.0; 2] } else { [scaled(self.value), scaled(self.tangent)] }
    }

    fn logs(self) -> [f64; 2] {
        [self.exponent * LN_BASE + self.value.ln(), self.tangent / self.value]
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self.exponent == f64::NEG_INFINITY
    }

    fn recip(self) -> Self {
        let value = 1.0 / self.value;
        Self { exponent: -self.exponent, value, tangent: -(self.tangent * value) * value }
    }

    fn add_product(
        lhs: MatRef<'_, Self>,
        rhs: MatRef<'_, Self>,
        sums: MatMut<'_, Self>,
        _: Threads,
    ) -> Result<()> {
        add_terms(lhs, rhs, sums);
        Ok(())
    }
}
