//! The backward pass of one log product.
//!
//! With `x` and `y` the shifted exponentials of the operands, `S = x y`, and `g` the cotangent:
//!
//! ```text
//! w  = g / S
//! da = x ∘ (w yᵀ)
//! db = y ∘ (xᵀ w)
//! ```
//!
//! Results whose `S` underflowed, or whose `w` could overflow, are left out of `w`. They pass on their
//! gradient term by term.

use std::sync::atomic::{AtomicBool, Ordering};

use dioid_cpu::contract::{
    Arithmetic, Contraction, Plain, Source, Times, Transposed, gather_rows, read_rows,
};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Scale};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK};
use dioid_cpu::simd::{self, Isa, MAX_LANES, Mask, Real, Vector};
use dioid_cpu::transpose::transpose;

use super::forward::{EXACT_WORK, Shifted};
use crate::op::Gradients;

/// `g / sum` where the real products can take it, and the lanes that need the exact route.
#[inline(always)]
pub fn weight<T: Real, S: Isa>(g: Vector<T, S>, sum: Vector<T, S>) -> (Vector<T, S>, Mask<T, S>) {
    let (isa, quotient) = (g.isa(), g / sum);
    let zero = Vector::of(isa, 0.0);
    // Below this, 2³² of them still sum to a finite number.
    let fast =
        sum.gt(zero) & quotient.abs().lt(Vector::splat(isa, T::power_of_two(T::MAX_EXPONENT - 32)));
    (fast.keep(quotient), !(fast | sum.eq(zero) | g.eq(zero)))
}

impl<T: Real> Shifted<'_, T> {
    /// Writes the gradients for the cotangent `g`. `sums` is what the forward pass saved.
    pub fn backward(
        &self,
        g: &dyn Source<T>,
        sums: MatRef<'_, T>,
        (mut da, mut db): Gradients<'_, T>,
    ) -> Result<()> {
        let ([m, k, n], mut stores) = (self.size, (None, None, None));
        let g = gather_rows(g, &mut stores.0, self.threads)?;
        let [x, y] = self.exponentials(Scale::Weights);
        let x = gather_rows(&x, &mut stores.1, self.threads)?;
        let y = gather_rows(&y, &mut stores.2, self.threads)?;

        // The spare vector lets a small product read `w` as it lies.
        let (mut w, needs_exact) = (Scratch::new(m * n + MAX_LANES)?, AtomicBool::new(false));
        self.threads.rows(m, n * ELEMENT_WORK, w.mat_mut(m, n), |rows, w, _| {
            if self.weights(g.row_block(rows.clone()), sums.row_block(rows), w) {
                needs_exact.store(true, Ordering::Relaxed);
            }
            Result::Ok(())
        })?;
        let kernel = &Plain(Arithmetic);
        if let Some(da) = &mut da {
            Contraction::new(kernel, &w.mat(m, n), &y.t())
                .threads(self.threads)
                .run(Some(da.reborrow()), Times(x))?;
        }
        if let Some(db) = &mut db {
            Contraction::new(kernel, &x.t(), &w.mat(m, n))
                .threads(self.threads)
                .run(Some(db.reborrow()), Times(y))?;
        }
        // The exact route needs the room.
        (stores.1, stores.2) = (None, None);
        if needs_exact.into_inner() && k > 0 {
            self.exact(g, sums, w.mat_mut(m, n), (da, db))
        } else {
            Ok(())
        }
    }

    /// Fills `w`, and tells whether any result needs the exact route.
    fn weights(&self, g: MatRef<'_, T>, sums: MatRef<'_, T>, mut w: MatMut<'_, T>) -> bool {
        dispatch!(self.level, |isa| {
            let mut needs_exact = Mask::none(isa);
            simd::update_rows(
                isa,
                [g, sums],
                &mut w,
                #[inline(always)]
                |_, [g, sum]| {
                    let (weight, exact) = weight(g, sum);
                    needs_exact = needs_exact | exact;
                    weight
                },
            );
            needs_exact.any()
        })
    }

    /// Adds the gradients of the results that `w` left out. `scales` is scratch.
    fn exact(
        &self,
        g: MatRef<'_, T>,
        sums: MatRef<'_, T>,
        mut scales: MatMut<'_, T>,
        (da, mut db): Gradients<'_, T>,
    ) -> Result<()> {
        let ([m, k, n], lanes) = (self.size, self.level.lanes::<T>());
        let (columns, mut stores) = (Transposed(self.b), (None, None));
        let a = gather_rows(self.a, &mut stores.0, self.threads)?;
        let columns = gather_rows(&columns, &mut stores.1, self.threads)?;

        // Each such result's largest term, and its cotangent over its sum; 0 for the others.
        let mut tops = Scratch::matrix(m, n)?;
        let out = (tops.mat_mut(m, n), scales.reborrow());
        let work = (k * EXACT_WORK).saturating_mul(n);
        self.threads.rows(m, work, out, |rows, (mut tops, mut scales), _| {
            scales.fill(T::zero());
            dispatch!(self.level, |isa| {
                for start in (0..n).step_by(lanes) {
                    for (slot, i) in rows.clone().enumerate() {
                        let (g, sums) = (&g.row(i)[start..], &sums.row(i)[start..]);
                        let (_, exact) = weight(Vector::load(isa, g), Vector::load(isa, sums));
                        for lane in exact.lanes() {
                            let j = start + lane;
                            let (top, sum) = logspace::exact_sum(isa, a.row(i), columns.row(j));
                            (tops.row(slot)[j], scales.row(slot)[j]) = (top, g[lane] / sum);
                        }
                    }
                }
            });
            Result::Ok(())
        })?;

        // Threads take separate terms, and so separate columns of `da` and of `db`'s transpose.
        let mut db_columns = Scratch::matrix(if db.is_some() { n } else { 0 }, k)?;
        if let Some(db) = &db {
            read_rows(self.level, &db.as_ref().t(), 0, 0, db_columns.mat_mut(n, k))?;
        }
        let (tops, scales) = (tops.mat(m, n), scales.as_ref());
        let out = (da, db.is_some().then(|| db_columns.mat_mut(n, k)));
        let (step, work) = ((k / 8).max(128).next_multiple_of(MAX_LANES), m * n * EXACT_WORK);
        self.threads.runs(Cut::Cols, k, step, work, out, |terms, (mut da, mut db), _| {
            let (a, columns) = (a.block(0..m, terms.clone()), columns.block(0..n, terms));
            dispatch!(self.level, |isa| {
                let zero = Vector::of(isa, 0.0);
                for start in (0..n).step_by(lanes) {
                    for i in 0..m {
                        let live = !Vector::load(isa, &scales.row(i)[start..]).eq(zero);
                        for j in live.lanes().map(|lane| start + lane) {
                            let factors = [a.row(i), columns.row(j)];
                            let rows =
                                [da.as_mut().map(|da| da.row(i)), db.as_mut().map(|db| db.row(j))];
                            logspace::spread(isa, factors, tops.get(i, j), scales.get(i, j), rows);
                        }
                    }
                }
            });
            Result::Ok(())
        })?;
        if let Some(db) = &mut db {
            transpose(self.level, db_columns.mat(n, k), db.reborrow());
        }
        Ok(())
    }
}
