//! Products as dot products, with vectors along the inner dimension.
//!
//! The driver takes this route for a matrix times a few vectors, and convolution for the gradient of
//! its weight. Both have long sums, and operands that are contiguous along them.

use super::accumulate::{Accumulate, Pass};
use super::algebra::Algebra;
use super::output::Sums;
use crate::dispatch;
use crate::matrix::MatRef;
use crate::simd::{Isa, Lane, Level, Mask, Vector, for_vectors};
use crate::tuning::DOT_GROUP;

/// The dot kernel: `totals[i][j] = ⊕_p lhs[i][p] ⊗ rhs[j][p]`, over the first `len` terms.
///
/// Each total is summed lane by lane and then across the lanes, so its bits do not depend on the shape.
#[inline(always)]
fn dot_tile<T: Lane, S: Isa, const R: usize, const C: usize>(
    isa: S,
    algebra: &impl Algebra<T>,
    lhs: [&[T]; R],
    rhs: [&[T]; C],
    len: usize,
) -> [[T; C]; R] {
    let (sums, mut totals) = (dot_lanes(isa, algebra, lhs, rhs, len), [[algebra.zero(); C]; R]);
    for i in 0..R {
        for j in 0..C {
            totals[i][j] = algebra.total(sums[i][j]);
        }
    }
    totals
}

/// The same totals, before they are summed across the lanes.
#[inline(always)]
pub fn dot_lanes<T: Lane, S: Isa, const R: usize, const C: usize>(
    isa: S,
    algebra: &impl Algebra<T>,
    lhs: [&[T]; R],
    rhs: [&[T]; C],
    len: usize,
) -> [[Vector<T, S>; C]; R] {
    assert!(lhs.iter().chain(&rhs).all(|line| line.len() >= len));
    let zero = Vector::splat(isa, algebra.zero());
    let mut sums = [[zero; C]; R];
    for_vectors::<T, S>(
        isa,
        len,
        #[inline(always)]
        |at, n| {
            let mut left = [zero; R];
            for i in 0..R {
                // SAFETY: `for_vectors` stays below `len`, and no line is shorter.
                left[i] = Vector::load(isa, unsafe { lhs[i].get_unchecked(at..at + n) });
            }
            for j in 0..C {
                // SAFETY: likewise.
                let right = Vector::load(isa, unsafe { rhs[j].get_unchecked(at..at + n) });
                for i in 0..R {
                    let sum = algebra.mul_add(sums[i][j], left[i], right);
                    let is_whole = n == Vector::<T, S>::LANES;
                    sums[i][j] =
                        if is_whole { sum } else { Mask::first(isa, n).select(sum, sums[i][j]) };
                }
            }
        },
    );
    sums
}

/// `sums ⊕= lhs × columnsᵀ`. A group of lines of the larger operand meets each line of the smaller, so
/// that the larger is read only once.
#[inline(never)]
pub(super) fn dots<T: Lane, K: Accumulate<T>>(
    kernel: &K,
    level: Level,
    lhs: MatRef<'_, T>,
    columns: MatRef<'_, T>,
    mut sums: Sums<'_, T>,
    pass: Pass,
) {
    let (algebra, k, is_tall) = (kernel.algebra(), lhs.cols(), lhs.rows() >= columns.rows());
    let (many, few) = if is_tall { (lhs, columns) } else { (columns, lhs) };
    dispatch!(level, |isa| for start in (0..many.rows()).step_by(DOT_GROUP) {
        // A short group repeats its last line.
        let mut group = [many.row(start); DOT_GROUP];
        for g in 1..DOT_GROUP {
            group[g] = many.row((start + g).min(many.rows() - 1));
        }
        for other in 0..few.rows() {
            // If the operands commute, one shape serves both orders.
            let (line, group_is_left) = (few.row(other), is_tall && !K::Algebra::COMMUTES);
            let totals = if const { !K::Algebra::COMMUTES } && group_is_left {
                dot_tile(isa, algebra, group, [line], k).map(|[total]| total)
            } else {
                dot_tile(isa, algebra, [line], group, k)[0]
            };
            for g in 0..DOT_GROUP.min(many.rows() - start) {
                let place = if is_tall { (start + g, other) } else { (other, start + g) };
                let factors = if group_is_left { [group[g], line] } else { [line, group[g]] };
                add_total(isa, kernel, &mut sums, place, factors, totals[g], pass);
            }
        }
    });
}

/// Adds the dot product of `a` and `b` to its sum. Its witness is looked up only if it wins.
#[inline(always)]
fn add_total<T: Lane, S: Isa, K: Accumulate<T>>(
    isa: S,
    kernel: &K,
    sums: &mut Sums<'_, T>,
    (i, j): (usize, usize),
    [a, b]: [&[T]; 2],
    total: T,
    pass: Pass,
) {
    let (algebra, slot) = (kernel.algebra(), &mut sums.values.row(i)[j]);
    let before = Vector::splat(isa, if pass.first { algebra.zero() } else { *slot });
    let total = Vector::splat(isa, total);
    *slot = algebra.add(before, total).lanes()[0];
    if const { K::WITNESSES }
        && let Some(witnesses) = &mut sums.witnesses
    {
        let witness = &mut witnesses.row(i)[j];
        if kernel.beats(total, before).any() {
            for at in (0..a.len()).step_by(Vector::<T, S>::LANES) {
                let terms = algebra.mul(Vector::load(isa, &a[at..]), Vector::load(isa, &b[at..]));
                // Some lane inside the row matches, and it comes before those past the end.
                if let Some(lane) = terms.eq(total).lanes().next() {
                    *witness = T::from_index((pass.start + at + lane) as i64);
                    break;
                }
            }
        } else if pass.first {
            *witness = T::from_index(-1);
        }
    }
}
