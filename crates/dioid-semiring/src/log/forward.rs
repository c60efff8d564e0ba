//! The forward pass of one log product.

use std::sync::atomic::{AtomicBool, Ordering};

use dioid_cpu::contract::{
    Arithmetic, Contraction, Epilogue, Margins, Plain, Sums, Transposed, gather_rows,
};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Scale};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Split};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Mask, Real, Vector, for_vectors};

use super::Shifted;

/// The work of one term of a result that is recomputed.
pub const EXACT_WORK: usize = 8;

impl<T: Real> Shifted<'_, T> {
    /// Writes the product to `y`, and what the backward pass needs to `sums`.
    pub fn forward(&self, mut y: MatMut<'_, T>, mut sums: Option<MatMut<'_, T>>) -> Result<()> {
        let ([a, b], (rows, cols)) = (self.exponentials(Scale::Factors), self.maxima());
        let spoiled = AtomicBool::new(false);
        let logarithm = Logarithm {
            maxima: Margins { rows, cols },
            sums: sums.as_mut().map(MatMut::reborrow),
            threshold: logspace::threshold(self.size[1]),
            spoiled: &spoiled,
            level: self.level,
        };
        Contraction::new(&Plain(Arithmetic), &a, &b)
            .threads(self.threads)
            .run(Some(y.reborrow()), logarithm)?;
        if spoiled.into_inner() { self.repair(y, sums) } else { Ok(()) }
    }

    /// Recomputes each result that was left NaN, unless it has a NaN factor.
    fn repair(&self, y: MatMut<'_, T>, sums: Option<MatMut<'_, T>>) -> Result<()> {
        let ([m, k, n], (row_maxima, col_maxima)) = (self.size, self.maxima());
        let (columns, mut stores) = (Transposed(self.b), (None, None));
        let a = gather_rows(self.a, &mut stores.0, self.threads)?;
        let columns = gather_rows(&columns, &mut stores.1, self.threads)?;
        self.threads.rows(
            m,
            (k * EXACT_WORK).saturating_mul(n),
            (y, sums),
            |rows, (mut y, mut sums), _| {
                dispatch!(self.level, |isa| {
                    // One vector of columns stays in cache while the rows pass.
                    for j in (0..n).step_by(self.level.lanes::<T>()) {
                        let cols = j..n.min(j + self.level.lanes::<T>());
                        let clean = !Vector::load(isa, &col_maxima[cols.clone()]).is_nan();
                        for (slot, i) in
                            rows.clone().enumerate().filter(|&(_, i)| !row_maxima[i].is_nan())
                        {
                            let sums = sums.as_mut().map(|sums| &mut sums.row(slot)[cols.clone()]);
                            recompute(
                                isa,
                                a.row(i),
                                columns.row_block(cols.clone()),
                                clean,
                                &mut y.row(slot)[cols.clone()],
                                sums,
                            );
                        }
                    }
                });
                Ok(())
            },
        )
    }
}

/// Recomputes the `clean` lanes of `y` that are NaN, from `row` and their rows of `columns`.
#[inline(always)]
fn recompute<T: Real, S: Isa>(
    isa: S,
    row: &[T],
    columns: MatRef<'_, T>,
    clean: Mask<T, S>,
    y: &mut [T],
    sums: Option<&mut [T]>,
) {
    let spoiled = Vector::load(isa, y).is_nan() & clean;
    if !spoiled.any() {
        return;
    }
    let (mut tops, mut totals) = ([T::zero(); MAX_LANES], [T::one(); MAX_LANES]);
    for lane in spoiled.lanes() {
        (tops[lane], totals[lane]) = logspace::exact_sum(isa, row, columns.row(lane));
    }
    let exact = Vector::load(isa, &tops) + Vector::load(isa, &totals).ln_in_range(0);
    spoiled.select(exact, Vector::load(isa, y)).store(y);
    if let Some(sums) = sums {
        (spoiled & exact.is_finite())
            .select(Vector::of(isa, -1.0), Vector::load(isa, sums))
            .store(sums);
    }
}

/// The result for a sum of factors, or NaN if it must be recomputed, and what to save of the sum.
#[inline(always)]
pub fn logarithm<T: Real, S: Isa>(
    sum: Vector<T, S>,
    maxima: [Vector<T, S>; 2],
    threshold: Vector<T, S>,
) -> (Vector<T, S>, Vector<T, S>) {
    // The maxima may cancel, so they meet before the logarithm joins them.
    let (isa, top) = (sum.isa(), maxima[0] + maxima[1]);
    let good = logspace::trusted(sum, threshold) & top.is_finite();
    let empty = sum.eq(Vector::of(isa, 0.0)) & !top.is_nan();
    let otherwise = empty.select(Vector::of(isa, f64::NEG_INFINITY), Vector::of(isa, f64::NAN));
    (good.select(top + logspace::ln_of_sum(sum), otherwise), good.keep(logspace::unscaled(sum)))
}

/// The epilogue that turns sums into results, in place, and leaves NaN where it cannot.
struct Logarithm<'a, T> {
    maxima: Margins<'a, T>,
    sums: Option<MatMut<'a, T>>,
    threshold: T,
    spoiled: &'a AtomicBool,
    level: Level,
}

impl<T: Real> Split for Logarithm<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = (self.maxima, self.sums).split(cut);
        let [first, rest] = [first, rest].map(|(maxima, sums)| Self { maxima, sums, ..self });
        (first, rest)
    }
}

impl<T: Real> Epilogue<T> for Logarithm<'_, T> {
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, T>) {
        let (rows, cols) = (block.values.rows(), block.values.cols());
        let col_maxima = &self.maxima.cols[col..][..cols];
        let spoiled = dispatch!(self.level, |isa| {
            let threshold = Vector::splat(isa, self.threshold);
            let mut spoiled = Mask::none(isa);
            for i in 0..rows {
                let (row_maximum, values) =
                    (Vector::splat(isa, self.maxima.rows[row + i]), block.values.row(i));
                let mut kept = self.sums.as_mut().map(|sums| &mut sums.row(row + i)[col..][..cols]);
                for_vectors::<T, _>(
                    isa,
                    cols,
                    #[inline(always)]
                    |at, n| {
                        let sum = Vector::load(isa, &values[at..][..n]);
                        let maxima = [row_maximum, Vector::load(isa, &col_maxima[at..][..n])];
                        let (value, saved) = logarithm(sum, maxima, threshold);
                        value.store(&mut values[at..][..n]);
                        spoiled = spoiled | (value.is_nan() & Mask::first(isa, n));
                        if let Some(kept) = &mut kept {
                            saved.store(&mut kept[at..][..n]);
                        }
                    },
                );
            }
            spoiled.any()
        });
        if spoiled {
            self.spoiled.store(true, Ordering::Relaxed);
        }
    }
}
