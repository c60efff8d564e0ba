//! The forward pass of one expectation product.
//!
//! The log products give `X` and `U`, with the shifted sums `S` and `S'`. Two real products then give `D`,
//! and `H = D - λ·ln S + μ·ln S'`, plus the baselines of its row and column.

use dioid_cpu::contract::{Arithmetic, Contraction, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{self, Mask, Real, Vector};

use super::costs::ExpectationItem;
use super::exact::WORK;
use crate::wide::Planes;

/// The most that the two products' means may come to. Their rounding errors, which stay when large
/// costs cancel in `H` or in a term's `c - H`, are then within the tolerance of a weight.
const MOST_MEANS: f64 = 128.0;

impl<T: Real> ExpectationItem<'_, T> {
    pub fn forward(&self, mut y: Planes<'_, T>, saved: Option<Planes<'_, T>>) -> Result<()> {
        let ([m, _, n], count) = (self.size, self.kind.count());
        let mut own = Scratch::matrix(if saved.is_none() { count } else { 0 }, m * n)?;
        let mut saved = match saved {
            Some(saved) => saved,
            None => Planes::new(own.mat_mut(count * m, n), count),
        };
        for (component, log) in [Some(&self.p), self.q.as_ref()].into_iter().flatten().enumerate() {
            log.forward(y.0[component].reborrow(), Some(saved.0[component].reborrow()))?;
        }
        let ([scores @ .., h], [sums @ .., mean]) = (&mut y.0[..], &mut saved.0[..]) else {
            unreachable!("there are at least two components");
        };
        let ([a, b], kernel) = (self.cost_matrices(T::nan())?, &Plain(Arithmetic));
        Contraction::new(kernel, &a.weighted(), &b.exponentials())
            .threads(self.threads)
            .write(h.reborrow())?;
        Contraction::new(kernel, &a.exponentials(), &b.weighted())
            .threads(self.threads)
            .write(mean.reborrow())?;
        const DENSE: &str = "an item is dense";
        let inputs = [&scores[0], &scores[count - 2], &sums[0], &sums[count - 2]];
        let inputs = inputs.map(|plane| plane.as_ref().as_slice().expect(DENSE));
        let needs_exact =
            self.combine(inputs, h.as_slice().expect(DENSE), mean.as_slice().expect(DENSE));
        self.add_baselines([&a.baselines, &b.baselines], h, mean.as_ref());
        if needs_exact { self.recompute(h, mean) } else { Ok(()) }
    }

    /// Completes each `H` that the products gave.
    fn add_baselines(&self, [rows, cols]: [&[T]; 2], h: &mut MatMut<'_, T>, mean: MatRef<'_, T>) {
        if rows.iter().chain(cols).all(|baseline| baseline.is_zero()) {
            return;
        }
        dispatch!(self.level, |isa| {
            for (i, &of_row) in rows.iter().enumerate() {
                let (h, mean) = (h.row(i), mean.row(i));
                simd::for_vectors::<T, _>(
                    isa,
                    cols.len(),
                    #[inline(always)]
                    |at, n| {
                        let both = Vector::splat(isa, of_row) + Vector::load(isa, &cols[at..][..n]);
                        let (live, h) = (Vector::load(isa, &mean[at..][..n]), &mut h[at..][..n]);
                        (Vector::load(isa, h) + live.is_finite().keep(both)).store(h);
                    },
                );
            }
        });
    }

    /// Turns the two products, in `h` and `mean`, into `H` and `D`, both less the baselines. It tells
    /// whether any must be recomputed.
    fn combine(&self, [x, u, p_sums, q_sums]: [&[T]; 4], h: &mut [T], mean: &mut [T]) -> bool {
        dispatch!(self.level, |isa| {
            let (zero, nan) = (Vector::of(isa, 0.0), Vector::of(isa, f64::NAN));
            let mut needs_exact = Mask::none(isa);
            simd::for_vectors::<T, _>(
                isa,
                h.len(),
                #[inline(always)]
                |at, n| {
                    let p_sum = Vector::load(isa, &p_sums[at..][..n]);
                    let q_sum = Vector::load(isa, &q_sums[at..][..n]);
                    let left = Vector::load(isa, &h[at..][..n]) / p_sum;
                    let right = Vector::load(isa, &mean[at..][..n]) / p_sum;
                    let mut value = (left + right)
                        - Vector::of(isa, self.kind.own_weight()) * p_sum.ln_in_range(0);
                    if self.kind.has_q() {
                        value = value + q_sum.ln_in_range(0);
                    }
                    let is_small = (left.abs() + right.abs()).le(Vector::of(isa, MOST_MEANS));
                    let good = p_sum.gt(zero) & q_sum.gt(zero) & is_small;
                    let (x, u) =
                        (Vector::load(isa, &x[at..][..n]), Vector::load(isa, &u[at..][..n]));
                    let undefined = !x.lt(Vector::of(isa, f64::INFINITY)) | u.is_nan();
                    let dead = undefined | !x.is_finite();
                    dead.select(undefined.keep(nan), value).store(&mut h[at..][..n]);
                    dead.select(Vector::of(isa, f64::INFINITY), good.select(left + right, nan))
                        .store(&mut mean[at..][..n]);
                    needs_exact = needs_exact | (!(good | dead) & Mask::first(isa, n));
                },
            );
            needs_exact.any()
        })
    }

    /// Recomputes each `H` whose `mean` is NaN.
    fn recompute(&self, h: &mut MatMut<'_, T>, mean: &mut MatMut<'_, T>) -> Result<()> {
        let [m, k, n] = self.size;
        self.with_terms(&mut |terms| {
            let (work, out) = ((k * WORK).saturating_mul(n), (h.reborrow(), mean.reborrow()));
            self.threads.rows(m, work, out, |rows, (mut h, mut means), _| {
                for (slot, i) in rows.enumerate() {
                    let results = h.row(slot).iter_mut().zip(means.row(slot)).enumerate();
                    for (j, (h, mean)) in results.filter(|(_, (_, mean))| mean.is_nan()) {
                        *h = terms.of(i, j).summary(self.level).value();
                        *mean = if h.is_finite() { T::nan() } else { T::infinity() };
                    }
                }
                Ok(())
            })
        })
    }
}
