//! The kernel for an algebra that is written on single numbers.
//!
//! Its loops are plain, so the compiler vectorises them when the algebra is simple, and they stay
//! small when it is not. The algebra never sees padding.

use super::accumulate::Pass;
use super::kernel::Kernel;
use super::lane_kernel::InterleavedRef;
use super::output::Sums;
use super::pack::Panels;
use crate::dispatch;
use crate::matrix::MatRef;
use crate::simd::{Lane, Level, MAX_LANES};
use crate::tuning::{UNROLL, panel_width_of};

/// A semiring on single numbers. Its ⊗ need not commute.
pub trait ScalarAlgebra<T>: Sync {
    /// The sum of no terms.
    fn zero(&self) -> T;

    /// `a ⊕ b`.
    fn add(&self, a: T, b: T) -> T;

    /// `a ⊗ b`.
    fn mul(&self, a: T, b: T) -> T;
}

/// The kernel of a [`ScalarAlgebra`].
pub struct Scalar<A>(pub A);

/// Adds `N` terms to each of `sums`. As arguments, the slices are known not to overlap.
#[inline(always)]
fn take<T: Lane, const N: usize>(
    algebra: &impl ScalarAlgebra<T>,
    sums: &mut [T],
    left: [T; N],
    mut right: [&[T]; N],
) {
    for row in &mut right {
        *row = &row[..sums.len()];
    }
    for j in 0..sums.len() {
        // The new terms are summed first, so that only one addition waits for the earlier ones.
        let mut sum = algebra.mul(left[0], right[0][j]);
        for t in 1..N {
            sum = algebra.add(sum, algebra.mul(left[t], right[t][j]));
        }
        sums[j] = algebra.add(sums[j], sum);
    }
}

/// Adds `a[j] ⊗ b[j]` to each of `sums`, as far as all three reach.
#[inline(always)]
fn take_pairs<T: Lane>(algebra: &impl ScalarAlgebra<T>, sums: &mut [T], a: &[T], b: &[T]) {
    for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
        *sum = algebra.add(*sum, algebra.mul(a, b));
    }
}

/// Adds the product of row `i` and one panel to `sums`.
#[inline(always)]
fn take_row<T: Lane>(
    algebra: &impl ScalarAlgebra<T>,
    sums: &mut [T],
    (lhs, i): (MatRef<'_, T>, usize),
    (rhs, panel): (Panels<'_, T>, usize),
) {
    let (k, len) = (lhs.cols(), sums.len());
    for p in (0..k - k % UNROLL).step_by(UNROLL) {
        let (mut left, mut right) = ([T::default(); UNROLL], [&[][..]; UNROLL]);
        for t in 0..UNROLL {
            (left[t], right[t]) = (lhs.get(i, p + t), &rhs.row(panel, p + t)[..len]);
        }
        take(algebra, sums, left, right);
    }
    for p in k - k % UNROLL..k {
        take(algebra, sums, [lhs.get(i, p)], [rhs.row(panel, p)]);
    }
}

impl<T: Lane, A: ScalarAlgebra<T>> Kernel<T> for Scalar<A> {
    fn zero(&self) -> T {
        self.0.zero()
    }

    fn has_witnesses(&self) -> bool {
        false
    }

    fn commutes(&self) -> bool {
        false
    }

    fn tiles(
        &self,
        level: Level,
        lhs: MatRef<'_, T>,
        rhs: Panels<'_, T>,
        mut sums: Sums<'_, T>,
        pass: Pass,
    ) {
        if pass.first {
            sums.values.fill(self.0.zero());
        }
        dispatch!(level, |isa| {
            let width = panel_width_of::<T, _>(isa);
            for (panel, j) in (0..rhs.shape()[1]).step_by(width).enumerate() {
                for i in 0..lhs.rows() {
                    // A whole panel's row has a length that the compiler knows, and stays in registers.
                    let (row, mut held) =
                        (&mut sums.values.row(i)[j..], [T::default(); 4 * MAX_LANES]);
                    if row.len() >= width {
                        held[..width].copy_from_slice(&row[..width]);
                        take_row(&self.0, &mut held[..width], (lhs, i), (rhs, panel));
                        row[..width].copy_from_slice(&held[..width]);
                    } else {
                        take_row(&self.0, row, (lhs, i), (rhs, panel));
                    }
                }
            }
        });
    }

    fn dots(
        &self,
        level: Level,
        lhs: MatRef<'_, T>,
        columns: MatRef<'_, T>,
        mut sums: Sums<'_, T>,
        pass: Pass,
    ) {
        dispatch!(level, |_isa| {
            for i in 0..lhs.rows() {
                for (j, sum) in sums.values.row(i).iter_mut().enumerate() {
                    let mut partial = [self.0.zero(); MAX_LANES];
                    let (a, a_rest) = lhs.row(i).as_chunks::<MAX_LANES>();
                    let (b, b_rest) = columns.row(j).as_chunks::<MAX_LANES>();
                    for (a, b) in a.iter().zip(b) {
                        take_pairs(&self.0, &mut partial, a, b);
                    }
                    take_pairs(&self.0, &mut partial, a_rest, b_rest);
                    let before = if pass.first { self.0.zero() } else { *sum };
                    *sum = partial.into_iter().fold(before, |sum, part| self.0.add(sum, part));
                }
            }
        });
    }

    fn batch_in_lanes(
        &self,
        level: Level,
        lhs: InterleavedRef<'_, T>,
        rhs: InterleavedRef<'_, T>,
        mut sums: Sums<'_, T>,
    ) {
        let ([m, k], [_, n], lanes) = (lhs.shape, rhs.shape, level.lanes::<T>());
        sums.values.fill(self.0.zero());
        dispatch!(level, |_isa| {
            for at in 0..m * n {
                let (i, j, sums) = (at / n, at % n, sums.values.row(at));
                for p in 0..k {
                    take_pairs(&self.0, sums, lhs.element(i, p, lanes), rhs.element(p, j, lanes));
                }
            }
        });
    }

    fn merge(&self, _: Level, mut sums: Sums<'_, T>, mut later: Sums<'_, T>) {
        for i in 0..sums.values.rows() {
            for (sum, &part) in sums.values.row(i).iter_mut().zip(&*later.values.row(i)) {
                *sum = self.0.add(*sum, part);
            }
        }
    }
}
