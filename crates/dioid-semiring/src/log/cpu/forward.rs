//! The forward pass of one log product.
//!
//! With `r` the maxima of the rows of `a`, and `c` those of the columns of `b`:
//!
//! ```text
//! S[i, j] = Σ_p exp(a[i, p] - r[i]) · exp(b[p, j] - c[j])
//! y[i, j] = r[i] + c[j] + ln S[i, j]
//! ```
//!
//! The exponentials are taken as the operands are packed, and the logarithm in the product's epilogue.
//! The epilogue leaves NaN where `S` underflowed, and a second pass recomputes those results.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use dioid_cpu::contract::{
    Arithmetic, Contraction, Epilogue, Margins, Order, Plain, Source, Sums, gather_rows,
};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Exponentials, Scale};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, Split, Threads};
use dioid_cpu::simd::{Isa, Level, Mask, Real, Vector, for_vectors};

use super::exact::{self, Results};
use crate::wide::line_maxima;

/// The operands of one product, with the maxima by which they are shifted.
pub struct Shifted<'a, T> {
    pub a: &'a dyn Source<T>,
    pub b: &'a dyn Source<T>,
    /// `[m, k, n]`.
    pub size: [usize; 3],
    maxima: Scratch<T>,
    pub level: Level,
    pub threads: Threads,
}

impl<'a, T: Real> Shifted<'a, T> {
    pub fn new(a: &'a dyn Source<T>, b: &'a dyn Source<T>, threads: Threads) -> Result<Self> {
        let ([m, k], [_, n], maxima) = (a.shape(), b.shape(), line_maxima(a, b, threads)?);
        Ok(Self { a, b, size: [m, k, n], maxima, level: Level::current(), threads })
    }

    /// `r` and `c`. A line that has a NaN has the maximum NaN.
    pub fn maxima(&self) -> (&[T], &[T]) {
        self.maxima.split_at(self.size[0])
    }

    pub fn exponentials(&self, scale: Scale) -> [Exponentials<'_, T>; 2] {
        let (rows, cols) = self.maxima();
        [
            Exponentials { scores: self.a, shifts: rows, shifts_of: Order::Rows, scale },
            Exponentials { scores: self.b, shifts: cols, shifts_of: Order::Cols, scale },
        ]
    }

    /// Writes the product to `y`, and what the backward pass needs of `S` to `sums`.
    pub fn forward(&self, mut y: MatMut<'_, T>, mut sums: Option<MatMut<'_, T>>) -> Result<()> {
        let ([a, b], (rows, cols)) = (self.exponentials(Scale::Factors), self.maxima());
        let underflowed = AtomicBool::new(false);
        let logarithm = Logarithm {
            maxima: Margins { rows, cols },
            sums: sums.as_mut().map(MatMut::reborrow),
            threshold: logspace::threshold(self.size[1]),
            underflowed: &underflowed,
            level: self.level,
        };
        Contraction::new(&Plain(Arithmetic), &a, &b)
            .threads(self.threads)
            .run(Some(y.reborrow()), logarithm)?;
        if underflowed.into_inner() { self.repair(y, sums) } else { Ok(()) }
    }

    /// Recomputes each result that was left NaN, unless it has a NaN factor.
    fn repair(&self, y: MatMut<'_, T>, sums: Option<MatMut<'_, T>>) -> Result<()> {
        let (k, (row_maxima, col_maxima)) = (self.size[1], self.maxima());
        let mut stores = (None, None);
        let a = gather_rows(self.a, &mut stores.0, self.threads)?;
        let b = gather_rows(self.b, &mut stores.1, self.threads)?;
        exact::in_blocks(self.threads, self.size, (y, sums), |[rows, cols], (y, sums)| {
            let maxima =
                Margins { rows: &row_maxima[rows.clone()], cols: &col_maxima[cols.clone()] };
            let operands = [a.row_block(rows), b.block(0..k, cols)];
            exact::sums(self.level, operands, &mut Underflowed { y, sums, maxima });
        })
    }
}

/// Results, of which those that are NaN without a NaN factor are wanted.
struct Underflowed<'y, 's, 'm, T> {
    y: MatMut<'y, T>,
    sums: Option<MatMut<'s, T>>,
    maxima: Margins<'m, T>,
}

impl<T: Real> Results<T> for Underflowed<'_, '_, '_, T> {
    #[inline(always)]
    fn wanted<S: Isa>(&mut self, isa: S, row: usize, cols: Range<usize>) -> [Mask<T, S>; 2] {
        let has_nan = Vector::splat(isa, self.maxima.rows[row]).is_nan()
            | Vector::load(isa, &self.maxima.cols[cols.clone()]).is_nan();
        [Vector::load(isa, &self.y.row(row)[cols]).is_nan() & !has_nan; 2]
    }

    #[inline(always)]
    fn take<S: Isa>(
        &mut self,
        row: usize,
        cols: Range<usize>,
        [wanted, _]: [Mask<T, S>; 2],
        tops: Vector<T, S>,
        sums: Vector<T, S>,
    ) {
        let (isa, y) = (tops.isa(), &mut self.y.row(row)[cols.clone()]);
        let exact = tops + sums.ln_in_range(0);
        wanted.select(exact, Vector::load(isa, y)).store(y);
        if let Some(saved) = &mut self.sums {
            let (saved, marked) = (&mut saved.row(row)[cols], wanted & exact.is_finite());
            marked.select(-sums, Vector::load(isa, saved)).store(saved);
        }
    }
}

/// The result for a sum of factors, or NaN if it must be recomputed, and what to save of the sum.
#[inline(always)]
pub fn logarithm<T: Real, S: Isa>(
    sum: Vector<T, S>,
    maxima: [Vector<T, S>; 2],
    threshold: Vector<T, S>,
) -> (Vector<T, S>, Vector<T, S>) {
    // The maxima may cancel, so they are added to each other before the logarithm is.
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
    underflowed: &'a AtomicBool,
    level: Level,
}

impl<T: Real> Split for Logarithm<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = (self.maxima, self.sums).split(cut);
        let part = |(maxima, sums)| Self { maxima, sums, ..self };
        (part(first), part(rest))
    }
}

impl<T: Real> Epilogue<T> for Logarithm<'_, T> {
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, T>) {
        let (rows, cols) = (block.values.rows(), block.values.cols());
        let col_maxima = &self.maxima.cols[col..][..cols];
        let underflowed = dispatch!(self.level, |isa| {
            let threshold = Vector::splat(isa, self.threshold);
            let mut underflowed = Mask::none(isa);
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
                        underflowed = underflowed | (value.is_nan() & Mask::first(isa, n));
                        if let Some(kept) = &mut kept {
                            saved.store(&mut kept[at..][..n]);
                        }
                    },
                );
            }
            underflowed.any()
        });
        if underflowed {
            self.underflowed.store(true, Ordering::Relaxed);
        }
    }
}
