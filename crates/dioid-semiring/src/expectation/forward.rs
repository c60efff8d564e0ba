//! The forward pass of one expectation product.

use dioid_cpu::contract::{Arithmetic, Contraction, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{self, Mask, Real, Vector};

use super::sides::Item;
use crate::outputs::{Planes, dense};

/// The most that the two products' means may come to. Their rounding errors, which stay when large
/// costs cancel in `H` or in a term's `c - H`, are then within the tolerance of a weight.
const STEADY: f64 = 128.0;

impl<T: Real> Item<'_, T> {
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
        let ([a, b], kernel) = (self.sides(T::nan())?, &Plain(Arithmetic));
        Contraction::new(kernel, &a.weighted(), &b.exponentials())
            .threads(self.threads)
            .write(h.reborrow())?;
        Contraction::new(kernel, &a.exponentials(), &b.weighted())
            .threads(self.threads)
            .write(mean.reborrow())?;
        let [x, u, p_sums, q_sums] = [&scores[0], &scores[count - 2], &sums[0], &sums[count - 2]]
            .map(|plane| plane.as_ref());
        let inputs =
            [x, u, p_sums, q_sums].map(|plane| plane.as_slice().expect("an item is dense"));
        let spoiled = self.combine(inputs, dense(h), dense(mean));
        self.add_baselines([&a.baselines, &b.baselines], h, mean.as_ref());
        if spoiled { self.recompute(h.reborrow(), mean.reborrow()) } else { Ok(()) }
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

    /// Turns the two products, in `h` and `mean`, into `H` and `D`, both less the baselines. Tells whether
    /// any must be recomputed.
    fn combine(&self, [x, u, p_sums, q_sums]: [&[T]; 4], h: &mut [T], mean: &mut [T]) -> bool {
        dispatch!(self.level, |isa| {
            let (zero, nan) = (Vector::of(isa, 0.0), Vector::of(isa, f64::NAN));
            let mut spoiled = Mask::none(isa);
            simd::for_vectors::<T, _>(
                isa,
                h.len(),
                #[inline(always)]
                |at, n| {
                    let (p_sum, q_sum) = (
                        Vector::load(isa, &p_sums[at..][..n]),
                        Vector::load(isa, &q_sums[at..][..n]),
                    );
                    let left = Vector::load(isa, &h[at..][..n]) / p_sum;
                    let right = Vector::load(isa, &mean[at..][..n]) / p_sum;
                    let mut value = (left + right)
                        - Vector::of(isa, self.kind.own_weight()) * p_sum.ln_in_range(0);
                    if self.kind.has_q() {
                        value = value + q_sum.ln_in_range(0);
                    }
                    let steady = (left.abs() + right.abs()).le(Vector::of(isa, STEADY));
                    let good = p_sum.gt(zero) & q_sum.gt(zero) & steady;
                    let (x, u) =
                        (Vector::load(isa, &x[at..][..n]), Vector::load(isa, &u[at..][..n]));
                    let undefined = !x.lt(Vector::of(isa, f64::INFINITY)) | u.is_nan();
                    let dead = undefined | !x.is_finite();
                    dead.select(undefined.keep(nan), value).store(&mut h[at..][..n]);
                    dead.select(Vector::of(isa, f64::INFINITY), good.select(left + right, nan))
                        .store(&mut mean[at..][..n]);
                    spoiled = spoiled | (!(good | dead) & Mask::first(isa, n));
                },
            );
            spoiled.any()
        })
    }

    fn recompute(&self, h: MatMut<'_, T>, mean: MatMut<'_, T>) -> Result<()> {
        let [m, k, n] = self.size;
        self.with_terms(|terms| {
            self.threads.rows(
                m,
                (k * super::exact::WORK).saturating_mul(n),
                (h, mean),
                |rows, (mut h, mut mean), _| {
                    dispatch!(self.level, |isa| {
                        for (slot, i) in rows.enumerate() {
                            for (j, mean) in mean
                                .row(slot)
                                .iter_mut()
                                .enumerate()
                                .filter(|(_, mean)| mean.is_nan())
                            {
                                let value = terms.of(i, j).summary(isa).value();
                                h.row(slot)[j] = value;
                                *mean = if value.is_finite() { T::nan() } else { T::infinity() };
                            }
                        }
                    });
                    Ok(())
                },
            )
        })
    }
}
