//! The weight's gradient as dot products, of coarse channels with rows of the im2col matrix.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, IndexedRows, dot_lanes};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::pieces;
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};

struct DotProducts<'a, T> {
    pixels: MatRef<'a, T>,
    im2col: IndexedRows<'a, T>,
    sums: MatMut<'a, T>,
}

/// `sums += pixels × im2colᵀ`. The rows of `pixels` are whole vectors long.
///
/// A few rows of `pixels` stay in L1 while those of the im2col matrix, which mostly overlap, pass by.
pub fn add_dots<'a, T: Real>(
    level: Level,
    pixels: MatRef<'a, T>,
    im2col: IndexedRows<'a, T>,
    sums: MatMut<'a, T>,
) {
    let dots = &mut DotProducts { pixels, im2col, sums };
    dispatch!(level, |isa| dots.row_loop(isa));
}

impl<T: Real> DotProducts<'_, T> {
    #[inline(always)]
    fn row_loop<S: Isa>(&mut self, isa: S) {
        let mut row = 0;
        while row < self.pixels.rows() {
            row += match self.pixels.rows() - row {
                6.. if const { S::REGISTERS >= 32 } => self.column_loop::<S, 6>(isa, row),
                3.. => self.column_loop::<S, 3>(isa, row),
                2 => self.column_loop::<S, 2>(isa, row),
                _ => self.column_loop::<S, 1>(isa, row),
            };
        }
    }

    /// Finishes `R` rows, and gives `R`.
    #[inline(always)]
    fn column_loop<S: Isa, const R: usize>(&mut self, isa: S, row: usize) -> usize {
        // Groups of three keep the last one from being nearly empty. A tile of one or two rows waits for its own
        // results, so a narrower one would be no quicker.
        let count = self.sums.cols();
        let in_threes = if const { R < 3 } { 0 } else { [0, 9, 6, 3][count % 4].min(count) };
        self.tiles::<S, R, 4>(isa, row, 0..count - in_threes);
        if const { R >= 3 } {
            self.tiles::<S, R, 3>(isa, row, count - in_threes..count);
        }
        R
    }

    /// Runs the tiles of `R` rows along some columns. A tile with fewer than `C` columns repeats its last. Each
    /// shape is a function of its own, so that it has all the registers to itself.
    #[inline(never)]
    fn tiles<S: Isa, const R: usize, const C: usize>(
        &mut self,
        isa: S,
        row: usize,
        all: Range<usize>,
    ) {
        isa.enter(
            #[inline(always)]
            move || {
                let len = self.pixels.cols() / isa.lanes::<T>() * isa.lanes::<T>();
                let (mut lhs, mut rhs) = ([&[][..]; R], [&[][..]; C]);
                for i in 0..R {
                    lhs[i] = &self.pixels.row(row + i)[..len];
                }
                for cols in pieces(all, C) {
                    for j in 0..C {
                        rhs[j] = self.im2col.row((cols.start + j).min(cols.end - 1));
                    }
                    let totals = totals(dot_lanes(isa, &Arithmetic, lhs, rhs, len));
                    let mut sums = self.sums.block(row..row + R, cols);
                    for i in 0..R {
                        for j in 0..C {
                            if let Some(sum) = sums.row(i).get_mut(j) {
                                *sum += totals[i * C + j];
                            }
                        }
                    }
                }
            },
        )
    }
}

/// The sum of each vector's lanes, in row-major order. Each round adds neighbouring lanes of two vectors into one,
/// which takes a third of the shuffles of summing each alone. No total depends on its place.
#[inline(always)]
fn totals<T: Real, S: Isa, const R: usize, const C: usize>(
    mut sums: [[Vector<T, S>; C]; R],
) -> [T; 2 * MAX_LANES] {
    let (all, lanes, mut count) = (sums.as_flattened_mut(), Vector::<T, S>::LANES, R * C);
    for _ in 0..lanes.ilog2() {
        for i in 0..(R * C).div_ceil(2) {
            if 2 * i < count {
                let (even, odd) = all[2 * i].deinterleave(all[(2 * i + 1).min(count - 1)]);
                all[i] = even + odd;
            }
        }
        count = count.div_ceil(2);
    }
    let mut totals = [T::zero(); 2 * MAX_LANES];
    for i in 0..(R * C).div_ceil(lanes) {
        all[i].store(&mut totals[i * lanes..][..lanes]);
    }
    totals
}
