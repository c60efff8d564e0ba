//! The backward pass of one expectation product.
//!
//! With `g_X`, `g_U` and `g_H` the cotangents of a result, the components of each of its terms get:
//!
//! ```text
//! h: g_H·p
//! u: (g_U + g_H)·q - g_H·p
//! x: (g_X - g_H·D)·p + g_H·p·(α + β)
//! ```
//!
//! Each multiple of `p` or `q` is the log semiring's gradient for some cotangent. The part with `α + β`
//! takes one more real product for each operand.

use dioid_cpu::contract::{Arithmetic, Contraction, Plain, Source};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::Cut;
use dioid_cpu::simd::{self, Isa, MAX_LANES, Mask, Real, Vector};

use super::costs::{COST_EXPONENT, ExpectationItem, gather_three};
use super::exact::{Summary, WORK};
use crate::op::Gradients;
use crate::wide::Planes;

/// One component of both gradients.
fn component<'a, T: Copy>(
    [da, db]: &'a mut [Option<Planes<'_, T>>; 2],
    index: usize,
) -> Gradients<'a, T> {
    (da.as_mut().map(|da| da.0[index].reborrow()), db.as_mut().map(|db| db.0[index].reborrow()))
}

/// The cotangents that the parts of the gradient take, each `[m, n]`.
const OF_H: usize = 0;
const OF_U: usize = 1;
const OF_X: usize = 2;
/// `g_H` where the term-by-term route passes it, and `g_H / S` where the products do.
const EXACT: usize = 3;
const QUOTIENT: usize = 4;

impl<T: Real> ExpectationItem<'_, T> {
    pub fn backward(
        &self,
        g: [&dyn Source<T>; 3],
        saved: [MatRef<'_, T>; 3],
        mut out: [Option<Planes<'_, T>>; 2],
    ) -> Result<()> {
        let ([m, k, n], last, mut stores) = (self.size, self.kind.count() - 1, Default::default());
        let g = gather_three(g, &mut stores, self.threads)?;
        let mut buffer = Scratch::new((m * n).saturating_mul(5).saturating_add(MAX_LANES))?;
        let needs_exact = self.cotangents(g, saved, Planes::new(buffer.mat_mut(5 * m, n), 5));
        let part = |index: usize| MatRef::new(&buffer[index * m * n..], m, n);

        self.p.backward(&part(OF_H), saved[0], component(&mut out, last))?;
        self.p.backward(&part(OF_X), saved[0], component(&mut out, 0))?;
        if let Some(q) = &self.q {
            q.backward(&part(OF_U), saved[1], component(&mut out, 1))?;
        }
        let ([a, b], w) = (self.cost_matrices(T::zero())?, part(QUOTIENT));
        let products = [(&a, w, b.weighted().t()), (&b, a.weighted().t(), w)];
        for (planes, (side, lhs, rhs)) in out.iter_mut().zip(products) {
            let Some(Planes(planes)) = planes else { continue };
            let (rows, cols) = (lhs.rows(), rhs.cols());
            let mut other = Scratch::matrix(rows, cols)?;
            Contraction::new(&Plain(Arithmetic), &lhs, &rhs)
                .threads(self.threads)
                .write(other.mat_mut(rows, cols))?;
            let [dx, .., dh] = &mut planes[..] else {
                unreachable!("there are at least two components")
            };
            dispatch!(self.level, |isa| simd::update_rows(
                isa,
                [side.costs(), dh.as_ref(), side.exponentials(), other.mat(rows, cols)],
                dx,
                #[inline(always)]
                |dx, [cost, dh, factor, other]| cost.mul_add(dh, factor.mul_add(other, dx)),
            ));
        }
        if needs_exact && k > 0 {
            self.exact(part(EXACT), &mut out)?;
        }
        for planes in out.iter_mut().flatten() {
            if let [_, du, dh] = &mut planes.0[..] {
                let pairs = du.as_slice().zip(dh.as_slice()).expect("an item is dense");
                pairs.0.iter_mut().zip(pairs.1).for_each(|(du, dh)| *du -= *dh);
            }
        }
        Ok(())
    }

    /// Fills the five parts, and tells whether any result needs the term-by-term route.
    fn cotangents(
        &self,
        g: [MatRef<'_, T>; 3],
        [sums, _, means]: [MatRef<'_, T>; 3],
        mut parts: Planes<'_, T>,
    ) -> bool {
        dispatch!(self.level, |isa| {
            let limit = Vector::splat(isa, T::power_of_two(T::MAX_EXPONENT - 33 - COST_EXPONENT));
            let mut needs_exact = Mask::none(isa);
            for i in 0..sums.rows() {
                let rows = [g[0].row(i), g[1].row(i), g[2].row(i), sums.row(i), means.row(i)];
                simd::for_vectors::<T, _>(
                    isa,
                    sums.cols(),
                    #[inline(always)]
                    |at, n| {
                        let mut values = [limit; 5];
                        for index in 0..5 {
                            values[index] = Vector::load(isa, &rows[index][at..][..n]);
                        }
                        let [g_x, g_u, g_h, sum, mean] = values;
                        let g_h = (mean.is_nan() | mean.is_finite()).keep(g_h);
                        let fast = mean.is_finite() & (g_h / sum).abs().lt(limit);
                        let exact = (!fast).keep(g_h);
                        needs_exact = needs_exact | !exact.eq(Vector::of(isa, 0.0));
                        (values[OF_H], values[OF_U], values[OF_X]) =
                            (fast.keep(g_h), g_u + g_h, g_x - fast.keep(g_h * mean));
                        (values[EXACT], values[QUOTIENT]) = (exact, fast.keep(g_h / sum));
                        for index in 0..5 {
                            values[index].store(&mut parts.0[index].row(i)[at..][..n]);
                        }
                    },
                );
            }
            needs_exact.any()
        })
    }

    /// Adds `g·p·(c - H)` to each `x`, and `g·p` to each `h`, of the results whose `g` is not 0.
    fn exact(&self, g: MatRef<'_, T>, [da, db]: &mut [Option<Planes<'_, T>>; 2]) -> Result<()> {
        let ([m, k, n], last) = (self.size, self.kind.count() - 1);
        let wanted = |i: usize| (0..n).filter(move |&j| !g.get(i, j).is_zero());
        let mut summaries = Scratch::matrix(m * n, Summary::<T>::LEN)?;
        let mut db_columns = Scratch::filled(if db.is_some() { 2 * n * k } else { 0 }, T::zero())?;
        self.with_terms(&mut |terms| {
            let out = summaries.mat_mut(m, n * Summary::<T>::LEN);
            self.threads.rows(m, (k * WORK).saturating_mul(n), out, |rows, mut out, _| {
                for (slot, i) in rows.enumerate() {
                    let (out, _) = out.row(slot).as_chunks_mut();
                    wanted(i).for_each(|j| out[j] = terms.of(i, j).summary(self.level).to_array());
                }
                Result::Ok(())
            })?;
            // Threads take separate terms, and so separate columns of `da` and of `db`'s transpose.
            let left = da.as_mut().map(|da| match &mut da.0[..] {
                [dx, .., dh] => [dx.reborrow(), dh.reborrow()],
                _ => unreachable!("there are at least two components"),
            });
            let right = db.is_some().then(|| db_columns.mat_mut(2 * n, k).split_rows(n).into());
            let (work, out, summaries) = (m * n * WORK, [left, right], summaries.as_chunks().0);
            self.threads.runs(Cut::Cols, k, 4 * MAX_LANES, work, out, |run, mut out, _| {
                for (i, j) in (0..m).flat_map(|i| wanted(i).map(move |j| (i, j))) {
                    let (terms, summary) =
                        (terms.of(i, j), Summary::from_array(summaries[i * n + j]));
                    dispatch!(self.level, |isa| {
                        let g = Vector::splat(isa, g.get(i, j));
                        for at in run.clone().step_by(isa.lanes::<T>()) {
                            let (p, cost, _) = terms.at(isa, at, &summary);
                            let live = p.gt(Vector::of(isa, 0.0));
                            let to_h = live.keep(p * g);
                            let to_x =
                                live.keep(to_h * (cost - Vector::splat(isa, summary.excess)));
                            for (planes, line) in out.iter_mut().zip([i, j]) {
                                for (plane, share) in planes.iter_mut().flatten().zip([to_x, to_h])
                                {
                                    let slots = &mut plane.row(line)[at - run.start..];
                                    (Vector::load(isa, slots) + share).store(slots);
                                }
                            }
                        }
                    });
                }
                Ok(())
            })
        })?;
        let Some(db) = db else { return Ok(()) };
        for (component, columns) in [0, last].into_iter().zip(db_columns.chunks_exact(n * k)) {
            for p in 0..k {
                let (sums, shares) = (db.0[component].row(p), columns[p..].iter().step_by(k));
                sums.iter_mut().zip(shares).for_each(|(sum, &share)| *sum += share);
            }
        }
        Ok(())
    }
}
