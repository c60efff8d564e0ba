//! One small log product, such as a step of a recurrence, for which starting the contraction driver would
//! take longer than the arithmetic.
//!
//! The steps are those of the [forward](super::forward) and the [backward](super::backward) pass of any
//! product. One that has anything to recompute is left to those.

use dioid_cpu::contract::Source;
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Scale};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::reduce::{self, MAX, Reducer};
use dioid_cpu::simd::{Isa, Level, Mask, Real, Vector, for_vectors};

use super::backward::weight;
use super::forward::logarithm;
use crate::op::Gradients;

/// The most elements of the left operand, and the most multiply-adds of whole vectors.
const MOST_FACTORS: usize = 128;
const MOST_VECTORS: usize = 512;

/// The operands, which have rows.
pub struct SmallProduct<'a, T> {
    a: MatRef<'a, T>,
    b: MatRef<'a, T>,
    level: Level,
}

/// The shifted exponentials of both operands, and their shifts.
struct Factors<'a, T> {
    left: MatRef<'a, T>,
    /// For each vector's worth of columns, a whole vector for each term.
    right: &'a [T],
    row_maxima: &'a [T],
    col_maxima: &'a [T],
}

impl<'a, T: Real> SmallProduct<'a, T> {
    /// `None` if the product is too large or empty, or an operand's rows cannot be read in place.
    pub fn new(a: &'a dyn Source<T>, b: &'a dyn Source<T>) -> Option<Self> {
        let (a, b) =
            (a.in_place().filter(MatRef::has_rows)?, b.in_place().filter(MatRef::has_rows)?);
        let (level, factors) = (Level::current(), a.rows().saturating_mul(a.cols()));
        let vectors = factors.saturating_mul(b.cols().div_ceil(level.lanes::<T>()));
        (factors <= MOST_FACTORS && (1..=MOST_VECTORS).contains(&vectors)).then_some(Self {
            a,
            b,
            level,
        })
    }

    fn scratch(&self) -> Result<Scratch<T>> {
        let width = self.b.cols().next_multiple_of(self.level.lanes::<T>());
        Scratch::matrix(self.a.rows() + width, self.a.cols() + 1)
    }

    #[inline(always)]
    fn factors<'s, S: Isa>(&self, isa: S, scale: Scale, scratch: &'s mut [T]) -> Factors<'s, T> {
        let (&Self { a, b, .. }, lanes) = (self, isa.lanes::<T>());
        let ([m, k], width) = ([a.rows(), a.cols()], b.cols().next_multiple_of(lanes));
        let (right, rest) = scratch.split_at_mut(width * k);
        let (col_maxima, rest) = rest.split_at_mut(width);
        let (left, row_maxima) = rest.split_at_mut(m * k);
        for_vectors::<T, S>(
            isa,
            b.cols(),
            #[inline(always)]
            |j, n| {
                let mut top = Vector::splat(isa, T::neg_infinity());
                for p in 0..k {
                    top = MAX.fold(top, Vector::load(isa, &b.row(p)[j..j + n]));
                }
                top.store(&mut col_maxima[j..][..lanes]);
                for (p, slot) in right[j * k..][..lanes * k].chunks_exact_mut(lanes).enumerate() {
                    scale.exponential(Vector::load(isa, &b.row(p)[j..j + n]), top).store(slot);
                }
            },
        );
        for (i, left) in left.chunks_exact_mut(k).enumerate() {
            row_maxima[i] = reduce::fold(isa, &MAX, a.row(i));
            let top = Vector::splat(isa, row_maxima[i]);
            for (slots, scores) in left.chunks_mut(lanes).zip(a.row(i).chunks(lanes)) {
                scale.exponential(Vector::load(isa, scores), top).store(slots);
            }
        }
        Factors { left: MatRef::new(left, m, k), right, row_maxima, col_maxima }
    }

    /// Writes the results and the sums, and tells whether they are finished.
    pub fn forward(&self, mut y: MatMut<'_, T>, mut sums: Option<MatMut<'_, T>>) -> Result<bool> {
        let (mut scratch, k) = (self.scratch()?, self.a.cols());
        Ok(dispatch!(self.level, |isa| {
            let Factors { left, right, row_maxima, col_maxima } =
                self.factors(isa, Scale::Factors, &mut scratch);
            let (lanes, threshold) = (isa.lanes::<T>(), Vector::splat(isa, logspace::threshold(k)));
            let mut unfinished = Mask::none(isa);
            for (panel, right) in right.chunks_exact(lanes * k).enumerate() {
                let j = panel * lanes;
                for i in 0..left.rows() {
                    let mut sum = Vector::of(isa, 0.0);
                    for (&x, factors) in left.row(i).iter().zip(right.chunks_exact(lanes)) {
                        sum = Vector::splat(isa, x).mul_add(Vector::load(isa, factors), sum);
                    }
                    let maxima =
                        [Vector::splat(isa, row_maxima[i]), Vector::load(isa, &col_maxima[j..])];
                    let (value, saved) = logarithm(sum, maxima, threshold);
                    unfinished = unfinished | (value.is_nan() & Mask::first(isa, y.cols() - j));
                    value.store(&mut y.row(i)[j..]);
                    if let Some(sums) = &mut sums {
                        saved.store(&mut sums.row(i)[j..]);
                    }
                }
            }
            !unfinished.any()
        }))
    }

    /// Adds to gradients that start as zeros, and tells whether they are finished.
    pub fn backward(
        &self,
        g: &dyn Source<T>,
        sums: MatRef<'_, T>,
        (mut da, mut db): Gradients<'_, T>,
    ) -> Result<bool> {
        let Some(g) = g.in_place().filter(MatRef::has_rows) else { return Ok(false) };
        let (mut scratch, k) = (self.scratch()?, self.a.cols());
        Ok(dispatch!(self.level, |isa| {
            let Factors { left, right, .. } = self.factors(isa, Scale::Weights, &mut scratch);
            let (lanes, mut unfinished) = (isa.lanes::<T>(), Mask::none(isa));
            for (panel, right) in right.chunks_exact(lanes * k).enumerate() {
                let j = panel * lanes;
                for i in 0..left.rows() {
                    let (g, sum) = (&g.row(i)[j..], &sums.row(i)[j..]);
                    let (w, exact) = weight(Vector::load(isa, g), Vector::load(isa, sum));
                    unfinished = unfinished | exact;
                    let terms = left.row(i).iter().zip(right.chunks_exact(lanes));
                    if let Some(da) = &mut da {
                        for (slot, (&x, factors)) in da.row(i).iter_mut().zip(terms.clone()) {
                            *slot += x * (Vector::load(isa, factors) * w).reduce_sum();
                        }
                    }
                    if let Some(db) = &mut db {
                        for (p, (&x, factors)) in terms.enumerate() {
                            let (row, x) = (&mut db.row(p)[j..], Vector::splat(isa, x));
                            x.mul_add(Vector::load(isa, factors) * w, Vector::load(isa, row))
                                .store(row);
                        }
                    }
                }
            }
            !unfinished.any()
        }))
    }
}
