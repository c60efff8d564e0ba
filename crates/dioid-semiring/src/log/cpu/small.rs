//! One small log product, such as a step of a recurrence, for which starting the contraction driver would
//! take longer than the arithmetic.
//!
//! The steps are those of the [forward](super::forward) and the [backward](super::backward) pass of any
//! product. One that has anything to recompute is left to those.

use dioid_cpu::contract::Source;
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Scale};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch, with_unspecified};
use dioid_cpu::reduce::{self, MAX, Reducer};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Mask, Real, Vector, for_vectors};

use super::backward::weight;
use super::forward::logarithm;
use crate::op::Gradients;

/// The most elements of the left operand, and the most multiply-adds of whole vectors.
const MOST_FACTORS: usize = 128;
const MOST_VECTORS: usize = 512;

/// The operands, which have rows.
pub struct SmallProduct<'a, T> {
    pub a: MatRef<'a, T>,
    pub b: MatRef<'a, T>,
    /// What [`right_factors`] gives for the pass that will run.
    pub right: &'a [T],
    pub level: Level,
}

/// The shifted exponentials of both operands, and their shifts.
struct Factors<'a, T> {
    left: MatRef<'a, T>,
    right: &'a [T],
    row_maxima: &'a [T],
    col_maxima: &'a [T],
}

/// Whether a product of size `[m, k, n]` is small, and not empty.
pub fn is_small<T: Real>(level: Level, [m, k, n]: [usize; 3]) -> bool {
    let factors = m.saturating_mul(k);
    let vectors = factors.saturating_mul(n.div_ceil(level.lanes::<T>()));
    factors <= MOST_FACTORS && (1..=MOST_VECTORS).contains(&vectors)
}

/// The operands, if their product is small and their rows can be read in place.
pub fn in_place<'a, T: Real>(
    level: Level,
    [a, b]: [&'a dyn Source<T>; 2],
) -> Option<[MatRef<'a, T>; 2]> {
    let (a, b) = (a.in_place().filter(MatRef::has_rows)?, b.in_place().filter(MatRef::has_rows)?);
    is_small::<T>(level, [a.rows(), a.cols(), b.cols()]).then_some([a, b])
}

/// The shifted exponentials of `b`, as a whole vector for each term of each vector's worth of columns. The columns'
/// maxima follow.
pub fn right_factors<T: Real>(level: Level, b: MatRef<'_, T>, scale: Scale) -> Result<Scratch<T>> {
    let (k, lanes) = (b.rows(), level.lanes::<T>());
    let width = b.cols().next_multiple_of(lanes);
    let mut all = Scratch::matrix(width, k + 1)?;
    let (right, maxima) = all.split_at_mut(width * k);
    dispatch!(level, |isa| {
        let lanes = isa.lanes::<T>();
        for_vectors::<T, _>(
            isa,
            b.cols(),
            #[inline(always)]
            |j, n| {
                let mut top = Vector::splat(isa, T::neg_infinity());
                for p in 0..k {
                    top = MAX.fold(top, Vector::load(isa, &b.row(p)[j..j + n]));
                }
                top.store(&mut maxima[j..][..lanes]);
                for (p, slot) in right[j * k..][..lanes * k].chunks_exact_mut(lanes).enumerate() {
                    scale.exponential(Vector::load(isa, &b.row(p)[j..j + n]), top).store(slot);
                }
            },
        );
    });
    Ok(all)
}

/// Room for the left operand's factors and one more vector, and for its rows' maxima.
type LeftRoom<T> = [T; 2 * MOST_FACTORS + MAX_LANES];

impl<T: Real> SmallProduct<'_, T> {
    #[inline(always)]
    fn factors<'s, S: Isa>(
        &'s self,
        isa: S,
        scale: Scale,
        room: &'s mut LeftRoom<T>,
    ) -> Factors<'s, T> {
        let (a, lanes) = (self.a, isa.lanes::<T>());
        let ([m, k], (row_maxima, left)) = ([a.rows(), a.cols()], room.split_at_mut(MOST_FACTORS));
        for i in 0..m {
            row_maxima[i] = reduce::fold(isa, &MAX, a.row(i));
            let top = Vector::splat(isa, row_maxima[i]);
            // A load can take its value from a whole store at once, but must wait for a partial one.
            for (at, scores) in a.row(i).chunks(lanes).enumerate() {
                let factors = scale.exponential(Vector::load(isa, scores), top);
                factors.store(&mut left[i * k + at * lanes..][..lanes]);
            }
        }
        let (right, col_maxima) = self.right.split_at(self.b.cols().next_multiple_of(lanes) * k);
        Factors { left: MatRef::new(left, m, k), right, row_maxima, col_maxima }
    }

    /// Writes the results and the sums, and tells whether they are finished.
    pub fn forward(&self, mut y: MatMut<'_, T>, mut sums: Option<MatMut<'_, T>>) -> bool {
        let k = self.a.cols();
        with_unspecified(|room| {
            dispatch!(self.level, |isa| {
                let Factors { left, right, row_maxima, col_maxima } =
                    self.factors(isa, Scale::Factors, room);
                let (lanes, threshold) =
                    (isa.lanes::<T>(), Vector::splat(isa, logspace::threshold(k)));
                let mut unfinished = Mask::none(isa);
                for (panel, right) in right.chunks_exact(lanes * k).enumerate() {
                    let j = panel * lanes;
                    for i in 0..left.rows() {
                        let mut sum = Vector::of(isa, 0.0);
                        for (&x, factors) in left.row(i).iter().zip(right.chunks_exact(lanes)) {
                            sum = Vector::splat(isa, x).mul_add(Vector::load(isa, factors), sum);
                        }
                        let maxima = [
                            Vector::splat(isa, row_maxima[i]),
                            Vector::load(isa, &col_maxima[j..]),
                        ];
                        let (value, saved) = logarithm(sum, maxima, threshold);
                        unfinished = unfinished | (value.is_nan() & Mask::first(isa, y.cols() - j));
                        value.store(&mut y.row(i)[j..]);
                        if let Some(sums) = &mut sums {
                            saved.store(&mut sums.row(i)[j..]);
                        }
                    }
                }
                !unfinished.any()
            })
        })
    }

    /// Adds to gradients that start as zeros, and tells whether they are finished.
    pub fn backward(
        &self,
        g: MatRef<'_, T>,
        sums: MatRef<'_, T>,
        (mut da, mut db): Gradients<'_, T>,
    ) -> bool {
        let k = self.a.cols();
        with_unspecified(|room| {
            dispatch!(self.level, |isa| {
                let Factors { left, right, .. } = self.factors(isa, Scale::Weights, room);
                let lanes = isa.lanes::<T>();
                for (panel, right) in right.chunks_exact(lanes * k).enumerate() {
                    let j = panel * lanes;
                    for i in 0..left.rows() {
                        let (g, sum) = (&g.row(i)[j..], &sums.row(i)[j..]);
                        let (w, exact) = weight(Vector::load(isa, g), Vector::load(isa, sum));
                        if exact.any() {
                            return false;
                        }
                        let terms = left.row(i).iter().zip(right.chunks_exact(lanes));
                        if let Some(da) = &mut da {
                            for (slot, (&x, factors)) in da.row(i).iter_mut().zip(terms.clone()) {
                                *slot += x * (Vector::load(isa, factors) * w).reduce_sum();
                            }
                        }
                        if let Some(db) = &mut db {
                            for (p, (&x, factors)) in terms.enumerate() {
                                let (row, x) = (&mut db.row(p)[j..], Vector::splat(isa, x));
                                // Loading a short row would wait for the partial store of the one before.
                                let sum = if i == 0 {
                                    Vector::of(isa, 0.0)
                                } else {
                                    Vector::load(isa, row)
                                };
                                x.mul_add(Vector::load(isa, factors) * w, sum).store(row);
                            }
                        }
                    }
                }
                true
            })
        })
    }
}
