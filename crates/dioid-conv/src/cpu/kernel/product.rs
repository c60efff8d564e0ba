//! Weights times patches, with vectors along the positions.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Isa, Level, Real, Vector};

use super::Patches;

/// The output channels of a full register tile.
pub const TILE_ROWS: usize = 6;

/// The rows of weights that meet each panel of patches while it is in L1.
const STRIP: usize = 8 * TILE_ROWS;

struct Product<'a, T> {
    weights: MatRef<'a, T>,
    patches: Patches<'a, T>,
    bias: Option<&'a [T]>,
    sums: MatMut<'a, T>,
}

/// `sums = bias + weights × patches`, or without a bias `sums += weights × patches`. The rows of
/// `sums` are whole vectors long.
pub fn multiply<'a, T: Real>(
    level: Level,
    weights: MatRef<'a, T>,
    patches: Patches<'a, T>,
    bias: Option<&'a [T]>,
    sums: MatMut<'a, T>,
) {
    let product = &mut Product { weights, patches, bias, sums };
    dispatch!(level, |isa| all_rows(isa, product));
}

/// Few rows take a long tile, so that there are always enough sums to hide the latency of one.
#[inline(always)]
fn all_rows<T: Real, S: Isa>(isa: S, product: &mut Product<'_, T>) {
    macro_rules! rows {
        ($rows:expr, $R:literal, $narrow:literal, $wide:literal) => {
            if const { S::REGISTERS >= 32 } {
                across::<T, S, $R, $wide>(isa, product, $rows)
            } else {
                across::<T, S, $R, $narrow>(isa, product, $rows)
            }
        };
    }
    let count = product.weights.rows();
    // Of the short tiles, those of 3 and 4 rows run at full speed.
    let (fours, threes) = match count % TILE_ROWS {
        1 if count > TILE_ROWS => (1, 1),
        2 if count > TILE_ROWS => (2, 0),
        3 | 5 => (0, 1),
        4 => (1, 0),
        _ => (0, 0),
    };
    let sixes = (count - 4 * fours - 3 * threes) / TILE_ROWS * TILE_ROWS;
    for start in (0..sixes).step_by(STRIP) {
        rows!(start..sixes.min(start + STRIP), 6, 2, 4);
    }
    let (after_fours, rest) = (sixes + 4 * fours, sixes + 4 * fours + 3 * threes);
    rows!(sixes..after_fours, 4, 3, 6);
    rows!(after_fours..rest, 3, 4, 8);
    if count - rest == 2 {
        rows!(rest..count, 2, 6, 8);
    } else {
        rows!(rest..count, 1, 8, 8);
    }
}

/// Covers some rows with tiles of `R` rows by `V` vectors, and the last columns with shorter ones.
#[inline(always)]
fn across<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    product: &mut Product<'_, T>,
    rows: Range<usize>,
) {
    if rows.is_empty() {
        return;
    }
    let mut at = tiles::<T, S, R, V>(isa, product, rows.clone(), 0);
    if const { V > 4 && R <= 2 } {
        at = tiles::<T, S, R, 4>(isa, product, rows.clone(), at);
    }
    if const { V > 2 } {
        at = tiles::<T, S, R, 2>(isa, product, rows.clone(), at);
    }
    tiles::<T, S, R, 1>(isa, product, rows, at);
}

/// Runs the tiles that fit from column `start` on, and gives the first column left.
#[inline(always)]
fn tiles<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    product: &mut Product<'_, T>,
    rows: Range<usize>,
    start: usize,
) -> usize {
    /// Each tile shape is a function of its own, so that it has all the registers to itself.
    #[inline(never)]
    fn apart<T: Real, S: Isa, const R: usize, const V: usize>(
        isa: S,
        product: &mut Product<'_, T>,
        rows: Range<usize>,
        cols: Range<usize>,
    ) {
        isa.enter(
            #[inline(always)]
            || {
                let mut col = cols.start;
                while col < cols.end {
                    let mut row = rows.start;
                    while row < rows.end {
                        tile::<T, S, R, V>(isa, product, row, col);
                        row += R;
                    }
                    col += V * Vector::<T, S>::LANES;
                }
            },
        );
    }

    let width = V * Vector::<T, S>::LANES;
    let end = start + (product.sums.cols() - start) / width * width;
    if start < end {
        apart::<T, S, R, V>(isa, product, rows, start..end);
    }
    end
}

#[inline(always)]
fn tile<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    product: &mut Product<'_, T>,
    row: usize,
    col: usize,
) {
    let (lanes, zero) = (Vector::<T, S>::LANES, Vector::splat(isa, T::zero()));
    let (values, offsets) = (&product.patches.values[col..], product.patches.offsets);
    let (mut weights, mut sums) = ([&[][..]; R], [[zero; V]; R]);
    for i in 0..R {
        weights[i] = &product.weights.row(row + i)[..offsets.len()];
        sums[i] = [product.bias.map_or(
            zero,
            #[inline(always)]
            |bias| Vector::splat(isa, bias[row + i]),
        ); V];
    }

    for k in 0..offsets.len() {
        let start = offsets[k] as usize;
        let patch = &values[start..start + V * lanes];
        // The shorter side of the tile is held in registers, and the longer one passes through one.
        if const { V <= R } {
            let mut right = [zero; V];
            for v in 0..V {
                right[v] = Vector::load(isa, &patch[v * lanes..]);
            }
            for i in 0..R {
                let left = Vector::splat(isa, weights[i][k]);
                for v in 0..V {
                    sums[i][v] = left.mul_add(right[v], sums[i][v]);
                }
            }
        } else {
            let mut left = [zero; R];
            for i in 0..R {
                left[i] = Vector::splat(isa, weights[i][k]);
            }
            for v in 0..V {
                let right = Vector::load(isa, &patch[v * lanes..]);
                for i in 0..R {
                    sums[i][v] = left[i].mul_add(right, sums[i][v]);
                }
            }
        }
    }

    let adds = product.bias.is_none();
    let mut out = product.sums.block(row..row + R, col..col + V * lanes);
    // Spelled out, because a loop that LLVM declines to unroll would keep the sums in memory.
    macro_rules! store {
        ($($i:literal)+) => {$(
            if $i < R {
                let (sums, out) = (sums[$i.min(R - 1)], out.row($i));
                for v in 0..V {
                    let out = &mut out[v * lanes..][..lanes];
                    (if adds { Vector::load(isa, out) + sums[v] } else { sums[v] }).store(out);
                }
            }
        )+};
    }
    store!(0 1 2 3 4 5);
}
