//! One product's operands, and the matrices that its real products take.

use std::f64::consts::LN_2;

use dioid_cpu::contract::{Order, Source, gather_rows};
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::{Level, MAX_LANES, Real, Vector, for_vectors};
use dioid_cpu::{dispatch, reduce};

use crate::expectation::kind::Expectation;
use crate::log::cpu::Shifted;

/// The part of `α` or `β` that comes from `u` and from `h` less its baseline is at most 2 to this power.
/// What underflow drops from a trusted sum then stays negligible when it is multiplied by them.
pub const COST_EXPONENT: i32 = 16;

/// The least that part may be. Only a negative cost can cancel a large one of the other factor, and
/// the two products would then hold little but their rounding errors, even where their means are small.
const LEAST_COST: f64 = -32.0;

/// A smaller `h` loses nothing in a difference, and needs no baseline.
const LEAST_BASELINE: f64 = 8.0;

/// The operands of one product.
pub struct ExpectationItem<'a, T> {
    pub kind: Expectation,
    /// Components `x`, `u` and `h` of each operand.
    pub a: [&'a dyn Source<T>; 3],
    pub b: [&'a dyn Source<T>; 3],
    /// The log products of the components `x`, and of the components `u`.
    pub p: Shifted<'a, T>,
    pub q: Option<Shifted<'a, T>>,
    /// `[m, k, n]`.
    pub size: [usize; 3],
    pub level: Level,
    pub threads: Threads,
}

/// One operand as three row-major matrices: its shifted exponentials, its `α` or `β`, and their product.
pub struct CostMatrices<T> {
    values: Scratch<T>,
    shape: [usize; 2],
    /// What was subtracted from the `h` of each row of the left operand, or column of the right one.
    pub baselines: Scratch<T>,
}

impl<T: Real> CostMatrices<T> {
    fn plane(&self, index: usize) -> MatRef<'_, T> {
        let [rows, cols] = self.shape;
        MatRef::new(&self.values[index * rows * cols..], rows, cols)
    }

    pub fn exponentials(&self) -> MatRef<'_, T> {
        self.plane(0)
    }

    pub fn costs(&self) -> MatRef<'_, T> {
        self.plane(1)
    }

    pub fn weighted(&self) -> MatRef<'_, T> {
        self.plane(2)
    }
}

/// Each of three sources as a matrix that has rows.
pub fn gather_three<'a, T: Real>(
    sources: [&'a dyn Source<T>; 3],
    stores: &'a mut [Option<Scratch<T>>; 3],
    threads: Threads,
) -> Result<[MatRef<'a, T>; 3]> {
    let [x, u, h] = stores;
    let first = gather_rows(sources[0], x, threads)?;
    let same = std::ptr::addr_eq(sources[0], sources[1]);
    Ok([
        first,
        if same { first } else { gather_rows(sources[1], u, threads)? },
        gather_rows(sources[2], h, threads)?,
    ])
}

/// The components as sources. Entropy's `u` is its `x`.
pub fn sources<T>(kind: Expectation, [x, u, h]: &[impl Source<T>; 3]) -> [&dyn Source<T>; 3] {
    [x, if kind.has_q() { u } else { x }, h]
}

impl<'a, T: Real> ExpectationItem<'a, T> {
    pub fn new(
        kind: Expectation,
        a: &'a [impl Source<T>; 3],
        b: &'a [impl Source<T>; 3],
        threads: Threads,
    ) -> Result<Self> {
        let (a, b) = (sources(kind, a), sources(kind, b));
        let ([m, k], [_, n]) = (a[0].shape(), b[0].shape());
        // A broadcast view whose cost matrices cannot be allocated is refused before it is read.
        if k * m.max(n) > 1 << 30 {
            Scratch::<T>::matrix(k * m.max(n), 3)?;
        }
        let q = kind.has_q().then(|| Shifted::new(a[1], b[1], threads)).transpose()?;
        let p = Shifted::new(a[0], b[0], threads)?;
        Ok(Self { kind, a, b, level: p.level, p, q, size: [m, k, n], threads })
    }

    /// Both operands' matrices. A cost that is out of range becomes `outlier`. As NaN it marks its row or
    /// column of a product, and as 0 it stays out of the product.
    pub fn cost_matrices(&self, outlier: T) -> Result<[CostMatrices<T>; 2]> {
        let (p, q) = (self.p.maxima(), self.q.as_ref().unwrap_or(&self.p).maxima());
        Ok([
            self.side(self.a, [p.0, q.0], Order::Rows, outlier)?,
            self.side(self.b, [p.1, q.1], Order::Cols, outlier)?,
        ])
    }

    fn side(
        &self,
        sources: [&dyn Source<T>; 3],
        maxima: [&[T]; 2],
        lines: Order,
        outlier: T,
    ) -> Result<CostMatrices<T>> {
        let (shape @ [rows, cols], mut stores) = (sources[0].shape(), Default::default());
        let parts = gather_three(sources, &mut stores, self.threads)?;
        let baselines = self.baselines([parts[0], parts[2]], maxima[0], lines)?;
        // The spare vector lets a small product read the last matrix as it lies.
        let mut values = Scratch::new((rows * cols).saturating_mul(3).saturating_add(MAX_LANES))?;
        let (exponentials, rest) = values.mat_mut(3 * rows, cols).split_rows(rows);
        let (costs, weighted) = rest.split_rows(rows);
        let (work, out) = (4 * cols * ELEMENT_WORK, [exponentials, costs, weighted]);
        self.threads.rows(rows, work, out, |run, mut out, _| {
            dispatch!(self.level, |isa| {
                let most = Vector::splat(isa, T::power_of_two(COST_EXPONENT));
                let own_weight = Vector::of(isa, self.kind.own_weight());
                // This far below its line's maximum, a term is negligible whatever finite cost it has.
                let negligible = Vector::of(isa, -f64::from(2 * T::MAX_EXPONENT) * LN_2);
                for (slot, i) in run.enumerate() {
                    let [x, u, h] = [parts[0].row(i), parts[1].row(i), parts[2].row(i)];
                    for_vectors::<T, _>(
                        isa,
                        cols,
                        #[inline(always)]
                        |at, n| {
                            let [x_top, u_top, baseline] = match lines {
                                Order::Rows => [
                                    Vector::splat(isa, maxima[0][i]),
                                    Vector::splat(isa, maxima[1][i]),
                                    Vector::splat(isa, baselines[i]),
                                ],
                                Order::Cols => [
                                    Vector::load(isa, &maxima[0][at..][..n]),
                                    Vector::load(isa, &maxima[1][at..][..n]),
                                    Vector::load(isa, &baselines[at..][..n]),
                                ],
                            };
                            let score = Vector::load(isa, &x[at..][..n]);
                            let mut other = Vector::load(isa, &h[at..][..n]) - baseline;
                            if self.kind.has_q() {
                                other = other - (Vector::load(isa, &u[at..][..n]) - u_top);
                            }
                            let shifted = score - x_top;
                            let harmless = score.eq(Vector::splat(isa, T::neg_infinity()))
                                | (other.le(most) & Vector::of(isa, LEAST_COST).le(other))
                                | (other.is_finite() & shifted.lt(negligible));
                            let exponential = shifted.exp_or_zero();
                            let counts = exponential.gt(Vector::of(isa, 0.0));
                            let cost = counts.keep(shifted.mul_add(own_weight, other));
                            let cost = harmless.select(cost, Vector::splat(isa, outlier));
                            exponential.store(&mut out[0].row(slot)[at..][..n]);
                            cost.store(&mut out[1].row(slot)[at..][..n]);
                            (exponential * cost).store(&mut out[2].row(slot)[at..][..n]);
                        },
                    );
                }
            });
            Result::Ok(())
        })?;
        Ok(CostMatrices { values, shape, baselines })
    }

    /// The least `h` among each line's entries whose `x` is the line's maximum. It is 0 if that is too small
    /// to matter, or so large that two of them could overflow.
    fn baselines(
        &self,
        [x, h]: [MatRef<'_, T>; 2],
        maxima: &[T],
        lines: Order,
    ) -> Result<Scratch<T>> {
        let least = T::of(LEAST_BASELINE);
        let is_small = |h: &[T]| {
            dispatch!(self.level, |isa| reduce::fold_with(
                isa,
                &reduce::MAX,
                h,
                #[inline(always)]
                |h| h.abs()
            )) < least
        };
        if h.as_slice().is_some_and(is_small) {
            return Scratch::filled(maxima.len(), T::zero());
        }
        let mut baselines = Scratch::filled(maxima.len(), T::infinity())?;
        dispatch!(self.level, |isa| {
            let none = Vector::splat(isa, T::infinity());
            for i in 0..x.rows() {
                let (x, h, mut of_row) = (x.row(i), h.row(i), none);
                for_vectors::<T, _>(
                    isa,
                    x.len(),
                    #[inline(always)]
                    |at, n| {
                        let score = Vector::load_or(isa, &x[at..][..n], T::nan());
                        let cost = Vector::load(isa, &h[at..][..n]);
                        if lines == Order::Rows {
                            let leads = score.eq(Vector::splat(isa, maxima[i]));
                            of_row = of_row.min(leads.select(cost, none));
                        } else {
                            let leads = score.eq(Vector::load(isa, &maxima[at..][..n]));
                            let slots = &mut baselines[at..][..n];
                            Vector::load(isa, slots).min(leads.select(cost, none)).store(slots);
                        }
                    },
                );
                if lines == Order::Rows {
                    baselines[i] = of_row.reduce_min();
                }
            }
        });
        let limit = T::power_of_two(T::MAX_EXPONENT - 2);
        for h in baselines.iter_mut().filter(|h| h.abs() < least || h.abs() > limit) {
            *h = T::zero();
        }
        Ok(baselines)
    }
}
