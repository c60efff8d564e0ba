//! One result of an expectation product, from its definition.

use dioid_cpu::contract::{Source, Transposed};
use dioid_cpu::logspace;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::Result;
use dioid_cpu::simd::{Isa, Mask, Real, Vector};

use super::Expectation;
use super::sides::{Item, gather_three};

/// The work of one term.
pub const WORK: usize = 32;

/// Up to this size, the rounding error of `H` is too small to be worth a second pass.
const SMALL: f64 = 16.0;

/// The rows of the left operand's components, and the columns of the right one's.
pub struct AllTerms<'a, T> {
    kind: Expectation,
    a: [MatRef<'a, T>; 3],
    b: [MatRef<'a, T>; 3],
}

impl<T: Real> Item<'_, T> {
    pub fn with_terms(&self, f: impl FnOnce(&AllTerms<'_, T>) -> Result<()>) -> Result<()> {
        let (mut stores, columns) = (<[[_; 3]; 2]>::default(), self.b.map(Transposed));
        let [left, right] = &mut stores;
        let columns: [&dyn Source<T>; 3] = super::sides::sources(self.kind, &columns);
        f(&AllTerms {
            kind: self.kind,
            a: gather_three(self.a, left, self.threads)?,
            b: gather_three(columns, right, self.threads)?,
        })
    }
}

impl<'a, T: Real> AllTerms<'a, T> {
    #[inline(always)]
    pub fn of(&self, row: usize, col: usize) -> Terms<'a, T> {
        let ([ax, au, ah], [bx, bu, bh]) = (&self.a, &self.b);
        Terms {
            kind: self.kind,
            x: [ax.row(row), bx.row(col)],
            u: [au.row(row), bu.row(col)],
            h: [ah.row(row), bh.row(col)],
        }
    }
}

/// The factors of one result's terms. Its `X` is finite, and its `U` is not NaN.
pub struct Terms<'a, T> {
    kind: Expectation,
    x: [&'a [T]; 2],
    u: [&'a [T]; 2],
    h: [&'a [T]; 2],
}

/// One result: each log sum as its largest term and the logarithm of the rest, and `H` as a baseline
/// and the mean of the costs less that baseline.
#[derive(Clone, Copy, Default)]
pub struct Summary<T> {
    p: [T; 2],
    q: [T; 2],
    baseline: T,
    pub excess: T,
}

impl<T: Real> Summary<T> {
    pub const LEN: usize = 6;

    pub fn value(self) -> T {
        self.baseline + self.excess
    }

    pub fn to_array(self) -> [T; 6] {
        [self.p[0], self.p[1], self.q[0], self.q[1], self.baseline, self.excess]
    }

    pub fn from_slice(values: &[T]) -> Self {
        let (p, q) = ([values[0], values[1]], [values[2], values[3]]);
        Self { p, q, baseline: values[4], excess: values[5] }
    }
}

impl<T: Real> Terms<'_, T> {
    #[inline(always)]
    pub fn summary<S: Isa>(&self, isa: S) -> Summary<T> {
        let (top, sum) = logspace::exact_sum(isa, self.x[0], self.x[1]);
        let mut summary = Summary { p: [top, sum.ln()], ..Default::default() };
        if self.kind.has_q() {
            let (top, sum) = logspace::exact_sum(isa, self.u[0], self.u[1]);
            summary.q = [top, sum.ln()];
        }
        summary.excess = self.mean_cost(isa, &summary);
        if summary.excess.is_finite() && summary.excess.abs() > T::of(SMALL) {
            // A first estimate is the baseline for a second, which finds its rounding error.
            summary.baseline = summary.excess;
            let excess = self.mean_cost(isa, &summary);
            summary.excess = if excess.is_finite() { excess } else { T::zero() };
        }
        summary
    }

    /// `H` less the summary's baseline.
    #[inline(always)]
    fn mean_cost<S: Isa>(&self, isa: S, summary: &Summary<T>) -> T {
        let (mut total, mut unbounded) = (Vector::of(isa, 0.0), Mask::none(isa));
        for at in (0..self.x[0].len()).step_by(isa.lanes::<T>()) {
            let (p, cost, infinite) = self.at(isa, at, summary);
            (total, unbounded) = (p.mul_add(cost, total), unbounded | infinite);
        }
        let value = total.reduce_sum();
        if unbounded.any() && !value.is_nan() { T::infinity() } else { value }
    }

    /// `p` and `c` of one vector of terms, and those that make `H` infinite. `c` is less the baseline,
    /// and 0 wherever it does not count.
    #[inline(always)]
    pub fn at<S: Isa>(
        &self,
        isa: S,
        at: usize,
        summary: &Summary<T>,
    ) -> (Vector<T, S>, Vector<T, S>, Mask<T, S>) {
        let lowest = Vector::splat(isa, T::neg_infinity());
        // -inf + inf is NaN, and counts as -inf.
        let x = lowest.max(
            Vector::load_or(isa, &self.x[0][at..], T::neg_infinity())
                + Vector::load(isa, &self.x[1][at..]),
        );
        let log_p = (x - Vector::splat(isa, summary.p[0])) - Vector::splat(isa, summary.p[1]);
        let h = Vector::load(isa, &self.h[0][at..]) + Vector::load(isa, &self.h[1][at..]);
        let (mut logs, mut infinite) =
            (log_p * Vector::of(isa, self.kind.own_weight()), h.eq(-lowest));
        if self.kind.has_q() {
            let u = lowest
                .max(Vector::load(isa, &self.u[0][at..]) + Vector::load(isa, &self.u[1][at..]));
            logs =
                logs - ((u - Vector::splat(isa, summary.q[0])) - Vector::splat(isa, summary.q[1]));
            infinite = infinite | u.eq(lowest);
        }
        let (live, p) = (x.gt(lowest), log_p.exp_or_zero());
        let counts = (p.gt(Vector::of(isa, 0.0)) & !infinite) | (live & h.is_nan());
        (p, counts.keep((h - Vector::splat(isa, summary.baseline)) + logs), live & infinite)
    }
}
