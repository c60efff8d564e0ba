//! The kernel for a batch in lanes: the plain triple loop, in which each element is a vector that holds
//! one value of each matrix.

use super::accumulate::Accumulate;
use super::algebra::Algebra;
use super::output::Sums;
use crate::dispatch;
use crate::simd::{Isa, Lane, Level, Vector};

/// A borrowed [`Interleaved`](super::Interleaved), or its transpose.
#[derive(Clone, Copy)]
pub struct InterleavedRef<'a, T> {
    pub(super) values: &'a [T],
    /// The rows and the columns of each matrix.
    pub(super) shape: [usize; 2],
    /// In vectors. They are those of a dense matrix, in one order or the other.
    pub(super) strides: [usize; 2],
    /// The lanes in use.
    pub(super) count: usize,
}

impl<T: Lane> InterleavedRef<'_, T> {
    /// The transposes.
    pub fn t(self) -> Self {
        let Self { shape: [rows, cols], strides: [row_stride, col_stride], .. } = self;
        Self { shape: [cols, rows], strides: [col_stride, row_stride], ..self }
    }

    /// The index of the vector that holds element `(row, col)`.
    #[inline(always)]
    fn index(&self, row: usize, col: usize) -> usize {
        row * self.strides[0] + col * self.strides[1]
    }

    /// Element `(row, col)` of the matrices that are in use, with so many `lanes` in a vector.
    #[inline(always)]
    pub(super) fn element(&self, row: usize, col: usize, lanes: usize) -> &[T] {
        &self.values[self.index(row, col) * lanes..][..self.count]
    }

    /// Element `(row, col)` of every matrix.
    #[inline(always)]
    pub fn get<S: Isa>(&self, isa: S, row: usize, col: usize) -> Vector<T, S> {
        let lanes = Vector::<T, S>::LANES;
        Vector::load(isa, &self.values[self.index(row, col) * lanes..][..lanes])
    }
}

/// `out = lhs × rhs` in each lane.
#[inline(never)]
pub fn lane_kernel<T: Lane, K: Accumulate<T>>(
    kernel: &K,
    level: Level,
    lhs: InterleavedRef<'_, T>,
    rhs: InterleavedRef<'_, T>,
    mut out: Sums<'_, T>,
) {
    /// The side of a tile of sums. With its operands it fills 15 registers.
    const SIDE: usize = 3;

    dispatch!(level, |isa| {
        let (lanes, [m, k], [depth, n]) = (isa.lanes::<T>(), lhs.shape, rhs.shape);
        assert!(
            k == depth && lhs.values.len() == m * k * lanes && rhs.values.len() == k * n * lanes
        );
        let values = out.values.as_slice().expect("the rows are whole vectors");
        let mut winners = out.witnesses.as_mut().and_then(|all| all.as_slice());
        for i in (0..m).step_by(SIDE) {
            for j in (0..n).step_by(SIDE) {
                // A tile at an edge repeats the last row or column.
                let rows = [i, (i + 1).min(m - 1), (i + 2).min(m - 1)];
                let cols = [j, (j + 1).min(n - 1), (j + 2).min(n - 1)];
                let mut sums = [[Vector::splat(isa, kernel.algebra().zero()); SIDE]; SIDE];
                let mut witnesses = [[Vector::splat(isa, T::from_index(-1)); SIDE]; SIDE];
                for p in 0..k {
                    let index = Vector::splat(isa, T::from_index(p as i64));
                    let (mut left, mut right) = ([index; SIDE], [index; SIDE]);
                    for s in 0..SIDE {
                        let (a, b) = (lhs.index(rows[s], p), rhs.index(p, cols[s]));
                        // SAFETY: the strides are dense, so an element inside the shape is one of the
                        // vectors whose number was just checked.
                        unsafe {
                            left[s] = Vector::read(isa, lhs.values.as_ptr().add(a * lanes));
                            right[s] = Vector::read(isa, rhs.values.as_ptr().add(b * lanes));
                        }
                    }
                    for r in 0..SIDE {
                        for c in 0..SIDE {
                            let (sum, witness) = (&mut sums[r][c], &mut witnesses[r][c]);
                            kernel.take(sum, witness, left[r], right[c], index);
                        }
                    }
                }
                for r in 0..SIDE {
                    for c in 0..SIDE {
                        let at = (rows[r] * n + cols[c]) * lanes;
                        sums[r][c].store(&mut values[at..at + lanes]);
                        if const { K::WITNESSES }
                            && let Some(winners) = &mut winners
                        {
                            witnesses[r][c].store(&mut winners[at..at + lanes]);
                        }
                    }
                }
            }
        }
    });
}
