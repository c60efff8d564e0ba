//! Inner products of rows with patches: the weight's gradient.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Isa, Level, Real, Vector};

use super::Patches;

struct Dots<'a, T> {
    rows: MatRef<'a, T>,
    patches: Patches<'a, T>,
    sums: MatMut<'a, T>,
}

/// `sums += rows × patchesᵀ`. The rows are whole vectors long.
pub fn add_dots<'a, T: Real>(
    level: Level,
    rows: MatRef<'a, T>,
    patches: Patches<'a, T>,
    sums: MatMut<'a, T>,
) {
    let dots = &mut Dots { rows, patches, sums };
    dispatch!(level, |isa| all_patches(isa, dots));
}

/// A few patches, which mostly overlap, stay in L1 while the rows pass by.
#[inline(always)]
fn all_patches<T: Real, S: Isa>(isa: S, dots: &mut Dots<'_, T>) {
    let (count, mut first) = (dots.patches.offsets.len(), 0);
    while first < count {
        first += match count - first {
            1 => down::<T, S, 1>(isa, dots, first),
            2 | 5 => down::<T, S, 2>(isa, dots, first),
            3 | 6 | 9 => down::<T, S, 3>(isa, dots, first),
            _ => down::<T, S, 4>(isa, dots, first),
        };
    }
}

/// Takes `C` patches through all rows, and gives `C`.
#[inline(always)]
fn down<T: Real, S: Isa, const C: usize>(isa: S, dots: &mut Dots<'_, T>, first: usize) -> usize {
    let mut row = 0;
    if const { S::REGISTERS >= 32 } {
        row = tiles::<T, S, 6, C>(isa, dots, row, first);
    }
    row = tiles::<T, S, 3, C>(isa, dots, row, first);
    row = tiles::<T, S, 2, C>(isa, dots, row, first);
    tiles::<T, S, 1, C>(isa, dots, row, first);
    C
}

/// Runs the tiles of `R` rows that fit from row `start` on, and gives the first row left.
#[inline(always)]
fn tiles<T: Real, S: Isa, const R: usize, const C: usize>(
    isa: S,
    dots: &mut Dots<'_, T>,
    start: usize,
    first: usize,
) -> usize {
    /// Each tile shape is a function of its own, so that it has all the registers to itself.
    #[inline(never)]
    fn apart<T: Real, S: Isa, const R: usize, const C: usize>(
        isa: S,
        dots: &mut Dots<'_, T>,
        [start, count]: [usize; 2],
        first: usize,
    ) {
        isa.enter(
            #[inline(always)]
            || {
                for index in 0..count {
                    tile::<T, S, R, C>(isa, dots, start + index * R, first);
                }
            },
        );
    }

    let count = (dots.rows.rows() - start) / R;
    if count > 0 {
        apart::<T, S, R, C>(isa, dots, [start, count], first);
    }
    start + count * R
}

#[inline(always)]
fn tile<T: Real, S: Isa, const R: usize, const C: usize>(
    isa: S,
    dots: &mut Dots<'_, T>,
    row: usize,
    first: usize,
) {
    let (lanes, len, zero) =
        (Vector::<T, S>::LANES, dots.rows.cols(), Vector::splat(isa, T::zero()));
    let (mut rows, mut patches, mut sums) = ([&[][..]; R], [&[][..]; C], [[zero; C]; R]);
    for i in 0..R {
        rows[i] = &dots.rows.row(row + i)[..len];
    }
    for j in 0..C {
        patches[j] = &dots.patches.values[dots.patches.offsets[first + j] as usize..][..len];
    }

    let mut at = 0;
    while at + lanes <= len {
        let mut left = [zero; R];
        for i in 0..R {
            left[i] = Vector::load(isa, &rows[i][at..at + lanes]);
        }
        for j in 0..C {
            let right = Vector::load(isa, &patches[j][at..at + lanes]);
            for i in 0..R {
                sums[i][j] = left[i].mul_add(right, sums[i][j]);
            }
        }
        at += lanes;
    }

    let mut out = dots.sums.block(row..row + R, first..first + C);
    // Spelled out, because a loop that LLVM declines to unroll would keep the sums in memory.
    macro_rules! add {
        ($($i:literal)+) => {$(
            if $i < R {
                let (sums, out) = (sums[$i.min(R - 1)], out.row($i));
                for j in 0..C {
                    out[j] += sums[j].reduce_sum();
                }
            }
        )+};
    }
    add!(0 1 2 3 4 5);
}
