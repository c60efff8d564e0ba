//! One result of an expectation product, from its definition.

use dioid_cpu::contract::{Source, Transposed};
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::Result;
use dioid_cpu::simd::{Isa, Level, Mask, Real, Vector};
use dioid_cpu::{dispatch, logspace};

use super::costs::{ExpectationItem, gather_three, sources};
use crate::expectation::kind::Expectation;

/// The work of one term.
pub const WORK: usize = 32;

/// Up to this size, the rounding error of `H` is too small to be worth a second pass.
const SMALL: f64 = 16.0;

/// The rows of the left operand's components, and the columns of the right one's.
pub struct GatheredTerms<'a, T> {
    kind: Expectation,
    a: [MatRef<'a, T>; 3],
    b: [MatRef<'a, T>; 3],
}

impl<T: Real> ExpectationItem<'_, T> {
    /// Calls `f` with operands in which each result's factors are slices.
    pub fn with_terms(&self, f: &mut dyn FnMut(&GatheredTerms<'_, T>) -> Result<()>) -> Result<()> {
        let (mut stores, columns) = (<[[_; 3]; 2]>::default(), self.b.map(Transposed));
        let [left, right] = &mut stores;
        let columns: [&dyn Source<T>; 3] = sources(self.kind, &columns);
        f(&GatheredTerms {
            kind: self.kind,
            a: gather_three(self.a, left, self.threads)?,
            b: gather_three(columns, right, self.threads)?,
        })
    }
}

impl<'a, T: Real> GatheredTerms<'a, T> {
    #[inline(always)]
    pub fn of(&self, row: usize, col: usize) -> ResultTerms<'a, T> {
        let ([ax, au, ah], [bx, bu, bh]) = (&self.a, &self.b);
        ResultTerms {
            kind: self.kind,
            x: [ax.row(row), bx.row(col)],
            u: [au.row(row), bu.row(col)],
            h: [ah.row(row), bh.row(col)],
        }
    }
}

/// The factors of one result's terms. Its `X` is finite, and its `U` is not NaN.
pub struct ResultTerms<'a, T> {
    kind: Expectation,
    x: [&'a [T]; 2],
    u: [&'a [T]; 2],
    h: [&'a [T]; 2],
}

/// One result, with each number in two parts so that differences from it stay accurate. A log sum is its
/// largest term plus the rest, and `H` is a baseline plus the mean of the costs less that baseline.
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

    pub fn from_array([p_top, p_rest, q_top, q_rest, baseline, excess]: [T; 6]) -> Self {
        Self { p: [p_top, p_rest], q: [q_top, q_rest], baseline, excess }
    }
}

/// The largest of the terms `a + b`, and the rest of their log sum.
fn log_sum<T: Real>(level: Level, [a, b]: [&[T]; 2]) -> [T; 2] {
    let (top, sum) = dispatch!(level, |isa| logspace::exact_sum(isa, a, b));
    [top, sum.ln()]
}

impl<T: Real> ResultTerms<'_, T> {
    pub fn summary(&self, level: Level) -> Summary<T> {
        let q = if self.kind.has_q() { log_sum(level, self.u) } else { Default::default() };
        let mut summary = Summary { p: log_sum(level, self.x), q, ..Default::default() };
        summary.excess = self.mean_cost(level, &summary);
        if summary.excess.is_finite() && summary.excess.abs() > T::of(SMALL) {
            // A first estimate is the baseline for a second, which finds its rounding error.
            summary.baseline = summary.excess;
            let excess = self.mean_cost(level, &summary);
            summary.excess = if excess.is_finite() { excess } else { T::zero() };
        }
        summary
    }

    /// `H` less the summary's baseline.
    fn mean_cost(&self, level: Level, summary: &Summary<T>) -> T {
        dispatch!(level, |isa| {
            let (mut total, mut unbounded) = (Vector::of(isa, 0.0), Mask::none(isa));
            for at in (0..self.x[0].len()).step_by(isa.lanes::<T>()) {
                let (p, cost, infinite) = self.at(isa, at, summary);
                (total, unbounded) = (p.mul_add(cost, total), unbounded | infinite);
            }
            let value = total.reduce_sum();
            if unbounded.any() && !value.is_nan() { T::infinity() } else { value }
        })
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
        let x = Vector::load_or(isa, &self.x[0][at..], T::neg_infinity());
        let x = lowest.max(x + Vector::load(isa, &self.x[1][at..]));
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
