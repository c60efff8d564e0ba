//! Vector `exp`, `ln`, `tanh` and `sigmoid`.
//!
//! Errors are in units in the last place of the true result, hold for f32 and f64 at every level, and
//! are checked by `tests/suite/math.rs`. NaN gives NaN; subnormal arguments and results are honoured.
//! The polynomials are Chebyshev interpolants, highest degree first.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::isa::formula;
use super::{Isa, Real, Vector};

/// `(e^r - 1 - r) / r²` for `|r| <= ln(2) / 2`.
const EXP_F32: [f64; 5] = [1.392619106e-3, 8.363185032e-3, 4.166655457e-2, 0.1666657695, 0.5];
const EXP_F64: [f64; 11] = [
    2.0914694560351592e-9,
    2.510522763655176e-8,
    2.755727362486648e-7,
    2.7557255374658744e-6,
    2.4801587325562125e-5,
    1.9841269874840768e-4,
    1.3888888888883744e-3,
    8.333333333326129e-3,
    4.166666666666667e-2,
    0.1666666666666667,
    0.5,
];

/// `(2 atanh(s) / s - 2) / s²` in powers of `s²`, for `|s| <= 3 - 2√2`.
const LN_F32: [f64; 3] = [0.2958015669, 0.39988776, 0.6666668505];
const LN_F64: [f64; 7] = [
    0.14616721166287597,
    0.15331699634642276,
    0.1818288978615799,
    0.22222211125723262,
    0.28571428626031065,
    0.3999999999989938,
    0.666666666666667,
];

/// One step of a formula for each of `N` vectors. `$any` is some vector.
///
/// A function's chain of dependent operations is longer than a core can look ahead. Taking a few
/// vectors through it side by side about doubles its speed.
macro_rules! each {
    ($any:expr, $i:ident => $step:expr) => {{
        let mut results = [$any; N];
        for $i in 0..N {
            results[$i] = $step;
        }
        results
    }};
}

impl<T: Real, S: Isa> Vector<T, S> {
    const SINGLE: bool = size_of::<T>() == 4;

    /// `ln 2` as a head, short enough that its product with any exponent is exact, and a tail.
    const LN_2_PARTS: (f64, f64) = if Self::SINGLE {
        (355.0 / 512.0, -2.1219444005469057e-4)
    } else {
        (2977044472.0 / 4294967296.0, -4.2009150726810846e-11)
    };

    /// Adding this rounds a small number to an integer, which lands in the sum's low bits.
    const ROUNDER: f64 = (3u64 << (T::FRACTION_BITS - 1)) as f64;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::of(self.isa(), value)
    }

    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: &[f64; N]) -> Self {
        let mut sum = self.constant(coefficients[0]);
        for i in 1..N {
            sum = sum.mul_add(self, self.constant(coefficients[i]));
        }
        sum
    }

    /// Splits each `e^x` into `2^n (1 + p)`, and gives `n + ROUNDER` and `p`. Without `EXACT`, the
    /// argument is as if rounded once more.
    #[inline(always)]
    fn exp_parts<const N: usize, const EXACT: bool>(x: [Self; N]) -> ([Self; N], [Self; N]) {
        let (any, (head, tail)) = (x[0], Self::LN_2_PARTS);
        let rounder = any.constant(Self::ROUNDER);
        let rounded = each!(any, i => x[i].mul_add(any.constant(LOG2_E), rounder));
        let n = each!(any, i => rounded[i] - rounder);
        let mut r =
            each!(any, i => n[i].mul_add(any.constant(if EXACT { -head } else { -LN_2 }), x[i]));
        if EXACT {
            r = each!(any, i => n[i].mul_add(any.constant(-tail), r[i]));
        }
        let coefficients: &[f64] = if Self::SINGLE { &EXP_F32 } else { &EXP_F64 };
        let mut q = [any.constant(coefficients[0]); N];
        for degree in 1..coefficients.len() {
            q = each!(any, i => q[i].mul_add(r[i], any.constant(coefficients[degree])));
        }
        (rounded, each!(any, i => q[i].mul_add(r[i] * r[i], r[i])))
    }

    /// `2^(n + extra)`, from `n + ROUNDER`.
    #[inline(always)]
    fn scale(self, extra: i32) -> Self {
        let one = Self::splat(self.isa(), T::power_of_two(extra));
        Self::from_bits((self.to_bits() << T::FRACTION_BITS) + one.to_bits())
    }

    /// `e^self · 2^extra` within 1.5 ulp, where that lies between 4 times the smallest normal number
    /// and a quarter of the largest. Elsewhere the result is unspecified.
    #[inline(always)]
    pub fn exp_in_range(self, extra: i32) -> Self {
        formula!(self.isa(), {
            let ([rounded], [p]) = Self::exp_parts::<1, true>([self]);
            let scale = rounded.scale(extra);
            p.mul_add(scale, scale)
        })
    }

    /// `e^self` for `self` below 80, but 0 for NaN and for results below 4 times the smallest normal
    /// number. This is the weight of a score from which the maximum was taken.
    #[inline(always)]
    pub fn exp_or_zero(self) -> Self {
        formula!(self.isa(), {
            let lowest = self.constant(f64::from(3 - T::MAX_EXPONENT) * LN_2);
            // Clamped lanes are dropped, but garbage in them could take a slow subnormal path.
            self.gt(lowest).keep(lowest.max(self).exp_in_range(0))
        })
    }

    /// Splits `e^self` into `4^h · m`, and gives `h`, a multiple of ½, and `m`, between ⅔ and 1½.
    ///
    /// No finite argument overflows, and `h` is -inf for -inf. The product is within 2 ulp for
    /// arguments below 1000 in size, and beyond that as if the argument were rounded once more.
    #[inline(always)]
    pub fn exp_split(self) -> (Self, Self) {
        formula!(self.isa(), {
            let (head, tail) = Self::LN_2_PARTS;
            let rounder = Self::splat(self.isa(), T::power_of_two(T::FRACTION_BITS as i32 - 1));
            let h =
                (self.abs().mul_add(self.constant(LOG2_E / 2.0), rounder) - rounder).copysign(self);
            let r =
                h.mul_add(self.constant(-2.0 * tail), h.mul_add(self.constant(-2.0 * head), self));
            let r = self.constant(0.4).min(self.constant(-0.4).max(r));
            let q = if Self::SINGLE { r.polynomial(&EXP_F32) } else { r.polynomial(&EXP_F64) };
            (h, q.mul_add(r * r, r) + self.constant(1.0))
        })
    }

    /// `e^self` within 1.5 ulp.
    #[inline(always)]
    pub fn exp(self) -> Self {
        formula!(self.isa(), { Self::exp_of([self])[0] })
    }

    /// [`exp`](Self::exp) of several vectors.
    #[inline(always)]
    pub fn exp_of<const N: usize>(x: [Self; N]) -> [Self; N] {
        let (any, top, bottom) =
            (x[0], T::MAX_EXPONENT + 2, -T::MAX_EXPONENT - T::FRACTION_BITS as i32 - 2);
        let (top, bottom) =
            (any.constant(f64::from(top) * LN_2), any.constant(f64::from(bottom) * LN_2));
        let (rounded, p) = Self::exp_parts::<N, true>(each!(any, i => x[i].min(top).max(bottom)));
        // `2^n` may not be representable, so it is applied in two halves.
        let rounder = any.constant(Self::ROUNDER);
        let half = each!(any, i => (rounded[i] - rounder).mul_add(any.constant(0.5), rounder));
        each!(any, i => {
            let (scale, rest) = (half[i].scale(0), rounded[i] - (half[i] - rounder));
            p[i].mul_add(scale, scale) * rest.scale(0)
        })
    }

    /// `ln(self / 2^extra)` within 1.5 ulp, for positive normal `self`. Elsewhere it is unspecified.
    #[inline(always)]
    pub fn ln_in_range(self, extra: i32) -> Self {
        self.ln_scaled(self.constant(f64::from(extra)))
    }

    #[inline(always)]
    fn ln_scaled(self, extra: Self) -> Self {
        formula!(self.isa(), {
            // Split into `2^e (1 + f)`, with `1 + f` between √½ and √2.
            let (one, root) = (self.constant(1.0), self.constant(FRAC_1_SQRT_2));
            let biased = (self.to_bits() + (one.to_bits() - root.to_bits())) >> T::FRACTION_BITS;
            let f = Self::from_bits(self.to_bits() - (biased << T::FRACTION_BITS) + one.to_bits())
                - one;
            let e = Self::from_bits(biased | self.constant(Self::ROUNDER).to_bits())
                - (self.constant(Self::ROUNDER + f64::from(T::MAX_EXPONENT)) + extra);
            // ln(1 + f) = 2 atanh(s) = f - s (f - s² P(s²)), which keeps the exact `f` in front.
            let s = f / (f + self.constant(2.0));
            let z = s * s;
            let p = if Self::SINGLE { z.polynomial(&LN_F32) } else { z.polynomial(&LN_F64) };
            let (head, tail) = Self::LN_2_PARTS;
            let small = s.mul_add(z.mul_add(p, -f), e * self.constant(tail));
            e.mul_add(self.constant(head), f + small)
        })
    }

    /// The natural logarithm within 1.5 ulp.
    #[inline(always)]
    pub fn ln(self) -> Self {
        formula!(self.isa(), {
            let (isa, zero) = (self.isa(), self.constant(0.0));
            let subnormal = self.lt(Self::splat(isa, T::min_positive_value()));
            let lifted = subnormal.select(self * Self::splat(isa, T::power_of_two(64)), self);
            let ln = lifted.ln_scaled(subnormal.keep(self.constant(64.0)));
            let at_most_zero =
                self.eq(zero).select(self.constant(f64::NEG_INFINITY), self.constant(f64::NAN));
            self.gt(zero).select(self.is_finite().select(ln, self), at_most_zero)
        })
    }

    /// The hyperbolic tangents of several vectors, within 3 ulp.
    #[inline(always)]
    pub fn tanh_of<const N: usize>(x: [Self; N]) -> [Self; N] {
        // t / (t + 2) with t = e^2x - 1, which does not cancel near 0. It is 1 long before x = 20.
        let any = x[0];
        let (rounded, p) = Self::exp_parts::<N, false>(
            each!(any, i => (x[i] + x[i]).abs().min(any.constant(40.0))),
        );
        let scale = each!(any, i => rounded[i].scale(0));
        let t = each!(any, i => p[i].mul_add(scale[i], scale[i] - any.constant(1.0)));
        each!(any, i => t[i].copysign(x[i]) / (t[i] + any.constant(2.0)))
    }

    /// `1 / (1 + e^-x)` of several vectors, within 3 ulp.
    #[inline(always)]
    pub fn sigmoid_of<const N: usize>(x: [Self; N]) -> [Self; N] {
        let (zero, one) = (x[0].constant(0.0), x[0].constant(1.0));
        let e = Self::exp_of(each!(one, i => -x[i].abs()));
        each!(one, i => x[i].lt(zero).select(e[i], one) / (one + e[i]))
    }

    /// Splits `e^self` into `scale (1 + p)`, by a chain of dependent operations that is a third
    /// shorter than that of `exp_parts`. The price is an error that grows with `|self|`, as that of
    /// rounding `self` does.
    #[inline(always)]
    fn quick_exp_parts(self) -> (Self, Self) {
        let rounder = self.constant(Self::ROUNDER);
        let rounded = self.mul_add(self.constant(LOG2_E), rounder);
        let r = (rounded - rounder).mul_add(self.constant(-LN_2), self);
        let (square, coefficients): (_, &[f64]) =
            (r * r, if Self::SINGLE { &EXP_F32 } else { &EXP_F64 });
        let mut q = self.constant(coefficients[0]);
        for i in 0..coefficients.len() / 2 {
            let (odd, even) = (coefficients[2 * i + 1], coefficients[2 * i + 2]);
            q = q.mul_add(square, r.mul_add(self.constant(odd), self.constant(even)));
        }
        (rounded.scale(0), q.mul_add(square, r))
    }

    /// The hyperbolic tangent within 4 ulp, for a recurrent cell.
    #[inline(always)]
    pub fn quick_tanh(self) -> Self {
        formula!(self.isa(), {
            let (scale, p) = (self + self).abs().min(self.constant(40.0)).quick_exp_parts();
            let t = p.mul_add(scale, scale - self.constant(1.0));
            t.copysign(self) / (t + self.constant(2.0))
        })
    }

    /// The sigmoid within `3 + 1.5 max(-self, 0)` ulp, for a recurrent cell. It is 0 where it would be
    /// below 4 times the smallest normal number.
    #[inline(always)]
    pub fn quick_sigmoid(self) -> Self {
        formula!(self.isa(), {
            let (one, limit) = (self.constant(1.0), f64::from(T::MAX_EXPONENT - 3) * LN_2);
            let x = self.max(self.constant(-limit)).min(self.constant(limit));
            let (scale, p) = (-x).quick_exp_parts();
            self.lt(self.constant(-limit)).select(self.constant(0.0), one)
                / p.mul_add(scale, scale + one)
        })
    }
}
