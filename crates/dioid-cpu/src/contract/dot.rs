//! Products as inner products, for a matrix times a few vectors.

use super::algebra::Algebra;
use super::kernel::{Accumulate, Pass};
use super::output::Sums;
use crate::matrix::MatRef;
use crate::simd::{Isa, Lane, Mask, Vector, for_vectors};

/// Inner products that run side by side, to share loads and hide latency.
const GROUP: usize = 4;

#[inline(always)]
pub fn dots<T: Lane, S: Isa, K: Accumulate<T>>(
    isa: S,
    kernel: &K,
    lhs: MatRef<'_, T>,
    columns: MatRef<'_, T>,
    sums: &mut Sums<'_, T>,
    pass: Pass,
) {
    let (m, n) = (lhs.rows(), columns.rows());
    // Groups run along the larger operand, which is then read once.
    let tall = m >= n;
    let (many, few) = if tall { (m, n) } else { (n, m) };
    for start in (0..many).step_by(GROUP) {
        for other in 0..few {
            // A short group repeats its last member.
            let (mut places, mut pairs) = ([(0, 0); GROUP], [[lhs.row(0); 2]; GROUP]);
            for g in 0..GROUP {
                let member = (start + g).min(many - 1);
                places[g] = if tall { (member, other) } else { (other, member) };
                pairs[g] = [lhs.row(places[g].0), columns.row(places[g].1)];
            }
            let totals = group(isa, kernel.algebra(), pairs);
            for g in 0..GROUP.min(many - start) {
                keep(isa, kernel, sums, places[g], pairs[g], totals[g], pass);
            }
        }
    }
}

#[inline(always)]
fn group<T: Lane, S: Isa, A: Algebra<T>>(
    isa: S,
    algebra: &A,
    mut pairs: [[&[T]; 2]; GROUP],
) -> [T; GROUP] {
    let len = pairs[0][0].len();
    for [a, b] in &mut pairs {
        (*a, *b) = (&a[..len], &b[..len]);
    }
    let mut sums = [Vector::splat(isa, algebra.zero()); GROUP];
    for_vectors::<T, S>(
        isa,
        len,
        #[inline(always)]
        |at, n| {
            for g in 0..GROUP {
                let [a, b] = pairs[g];
                let (a, b) = (Vector::load(isa, &a[at..][..n]), Vector::load(isa, &b[at..][..n]));
                let sum = algebra.mul_add(sums[g], a, b);
                let whole = n == Vector::<T, S>::LANES;
                sums[g] = if whole { sum } else { Mask::first(isa, n).select(sum, sums[g]) };
            }
        },
    );
    let mut totals = [algebra.zero(); GROUP];
    for g in 0..GROUP {
        totals[g] = algebra.total(sums[g]);
    }
    totals
}

/// Adds one inner product to its sum. A witness is looked up afterwards, and only if it is needed.
#[inline(always)]
fn keep<T: Lane, S: Isa, K: Accumulate<T>>(
    isa: S,
    kernel: &K,
    sums: &mut Sums<'_, T>,
    (i, j): (usize, usize),
    [a, b]: [&[T]; 2],
    total: T,
    pass: Pass,
) {
    let (algebra, lanes) = (kernel.algebra(), Vector::<T, S>::LANES);
    let slot = &mut sums.values.row(i)[j];
    let before = Vector::splat(isa, if pass.first { algebra.zero() } else { *slot });
    let total = Vector::splat(isa, total);
    *slot = algebra.add(before, total).lanes()[0];
    if K::WITNESSES
        && let Some(witnesses) = &mut sums.witnesses
    {
        let witness = &mut witnesses.row(i)[j];
        if kernel.beats(total, before).any() {
            for at in (0..a.len()).step_by(lanes) {
                let terms = algebra.mul(Vector::load(isa, &a[at..]), Vector::load(isa, &b[at..]));
                // Some lane inside the row matches, and it comes before those past the end.
                let equal = terms.eq(total).bits();
                if equal != 0 {
                    *witness =
                        T::from_index((pass.start + at) as i64 + i64::from(equal.trailing_zeros()));
                    break;
                }
            }
        } else if pass.first {
            *witness = T::from_index(-1);
        }
    }
}
