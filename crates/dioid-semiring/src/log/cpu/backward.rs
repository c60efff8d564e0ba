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

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use dioid_cpu::contract::{Arithmetic, Contraction, Plain, Source, Times, gather_rows};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::Scale;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK};
use dioid_cpu::simd::{self, Isa, MAX_LANES, Mask, Real, Vector};

use super::exact::{self, ByTerms, EXACT_WORK, Results};
use super::forward::Shifted;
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
        out: Gradients<'_, T>,
    ) -> Result<()> {
        let ([m, k, n], mut stores) = (self.size, (None, None));
        let a = gather_rows(self.a, &mut stores.0, self.threads)?;
        let b = gather_rows(self.b, &mut stores.1, self.threads)?;
        let mut tops = Scratch::matrix(m, n)?;
        let parts = [tops.mat_mut(m, n), scales.reborrow()];
        exact::in_blocks(self.threads, self.size, parts, |[rows, cols], [mut tops, scales]| {
            tops.fill(T::nan());
            let [g, sums] = [g, sums].map(|x| x.block(rows.clone(), cols.clone()));
            let operands = [a.row_block(rows), b.block(0..k, cols)];
            exact::sums(self.level, operands, &mut LeftOut { g, sums, tops, scales });
        })?;

        let shares = [tops.mat(m, n), scales.as_ref()];
        let (step, work) = ((k / 8).max(128).next_multiple_of(MAX_LANES), m * n * EXACT_WORK);
        self.threads.runs(Cut::Cols, k, step, work, ByTerms(out), |terms, ByTerms(out), _| {
            let factors = [a.block(0..m, terms.clone()), b.row_block(terms)];
            exact::spread(self.level, factors, shares, out);
            Ok(())
        })
    }
}

/// The results that `w` leaves out, with room for each one's largest term and for its cotangent over its sum.
struct LeftOut<'a, 'b, T> {
    g: MatRef<'a, T>,
    sums: MatRef<'a, T>,
    tops: MatMut<'b, T>,
    scales: MatMut<'b, T>,
}

impl<T: Real> Results<T> for LeftOut<'_, '_, T> {
    #[inline(always)]
    fn wanted<S: Isa>(&mut self, isa: S, row: usize, cols: Range<usize>) -> [Mask<T, S>; 2] {
        let g = Vector::load(isa, &self.g.row(row)[cols.clone()]);
        let saved = Vector::load(isa, &self.sums.row(row)[cols]);
        let (_, exact) = weight(g, saved);
        [exact, exact & !saved.lt(Vector::of(isa, 0.0))]
    }

    #[inline(always)]
    fn take<S: Isa>(
        &mut self,
        row: usize,
        cols: Range<usize>,
        [wanted, summed]: [Mask<T, S>; 2],
        tops: Vector<T, S>,
        sums: Vector<T, S>,
    ) {
        let (isa, g) = (tops.isa(), &self.g.row(row)[cols.clone()]);
        let sums = summed.select(sums, -Vector::load(isa, &self.sums.row(row)[cols.clone()]));
        let tops = wanted.select(tops, Vector::splat(isa, T::nan()));
        tops.store(&mut self.tops.row(row)[cols.clone()]);
        (Vector::load(isa, g) / sums).store(&mut self.scales.row(row)[cols]);
    }
}
