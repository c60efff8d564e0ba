//! The weight's gradient as dot products, of coarse channels with rows of the im2col matrix.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, IndexedRows, dot_tile};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Isa, Level, Real};

struct DotProducts<'a, T> {
    pixels: MatRef<'a, T>,
    im2col: IndexedRows<'a, T>,
    sums: MatMut<'a, T>,
}

/// `sums += pixels × im2colᵀ`. The rows of `pixels` are whole vectors long.
///
/// A few rows of the im2col matrix, which mostly overlap, stay in L1 while those of `pixels` pass by.
pub fn add_dots<'a, T: Real>(
    level: Level,
    pixels: MatRef<'a, T>,
    im2col: IndexedRows<'a, T>,
    sums: MatMut<'a, T>,
) {
    let (count, mut first) = (sums.cols(), 0);
    let dots = &mut DotProducts { pixels, im2col, sums };
    dispatch!(level, |isa| while first < count {
        // Groups of three keep the last one from being nearly empty.
        let left = count - first;
        let cols = first..first + if matches!(left, 5 | 6 | 9) { 3 } else { left.min(4) };
        dots.row_loop(isa, &cols);
        first = cols.end;
    });
}

impl<T: Real> DotProducts<'_, T> {
    /// A tile of one or two rows waits for its own results, so a narrower one would be no quicker.
    #[inline(always)]
    fn row_loop<S: Isa>(&mut self, isa: S, cols: &Range<usize>) {
        let (is_full, mut row) = (cols.len() == 4, 0);
        if const { S::REGISTERS >= 32 } {
            let tiles = if is_full { Self::tiles::<S, 6, 4> } else { Self::tiles::<S, 6, 3> };
            row = tiles(self, isa, row, cols);
        }
        let tiles = if is_full { Self::tiles::<S, 3, 4> } else { Self::tiles::<S, 3, 3> };
        row = tiles(self, isa, row, cols);
        match self.pixels.rows() - row {
            2 => self.tiles::<S, 2, 4>(isa, row, cols),
            1 => self.tiles::<S, 1, 4>(isa, row, cols),
            _ => row,
        };
    }

    /// Runs the tiles of `R` rows that fit from `row` on, and gives the first row left. A tile with fewer
    /// than `C` columns repeats its last. Each shape is a function of its own, so that it has all the
    /// registers to itself.
    #[inline(never)]
    fn tiles<S: Isa, const R: usize, const C: usize>(
        &mut self,
        isa: S,
        mut row: usize,
        cols: &Range<usize>,
    ) -> usize {
        isa.enter(
            #[inline(always)]
            move || {
                let len = self.pixels.cols() / isa.lanes::<T>() * isa.lanes::<T>();
                let (mut lhs, mut rhs) = ([&[][..]; R], [&[][..]; C]);
                for j in 0..C {
                    rhs[j] = &self.im2col.row((cols.start + j).min(cols.end - 1))[..len];
                }
                while row + R <= self.pixels.rows() {
                    for i in 0..R {
                        lhs[i] = self.pixels.row(row + i);
                    }
                    let totals = dot_tile(isa, &Arithmetic, lhs, rhs, len);
                    let mut sums = self.sums.block(row..row + R, cols.clone());
                    for i in 0..R {
                        for j in 0..C {
                            if let Some(sum) = sums.row(i).get_mut(j) {
                                *sum += totals[i][j];
                            }
                        }
                    }
                    row += R;
                }
                row
            },
        )
    }
}
