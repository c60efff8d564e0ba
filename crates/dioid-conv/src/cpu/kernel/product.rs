//! Packed weights times patches, with vectors along the positions.
//!
//! The shared product would copy the patches into panels first. These tiles read them where they
//! are, through the table of offsets.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::simd::{Isa, Level, Real, Vector};

use super::Patches;

/// The output channels of a full register tile, and of a panel of weights.
pub const TILE_ROWS: usize = 6;

/// The rows of weights that meet each panel of patches while it is in L1.
const STRIP: usize = 12 * TILE_ROWS;

/// The positions of a full register tile.
pub fn panel_width<T>(level: Level) -> usize {
    level.lanes::<T>() * level.registers() / 8
}

/// Some positions of one phase.
#[derive(Clone)]
pub struct Pass {
    /// The phase's terms, among those of all phases.
    pub terms: Range<usize>,
    /// Those that are not padding at all of these positions.
    pub needed: Range<usize>,
    /// The positions, in whole vectors.
    pub cols: Range<usize>,
    /// The column of the sums that belongs to the phase's position 0.
    pub sums: usize,
}

/// One block of input channels, for some of a group's output channels.
pub struct Product<'a, T> {
    /// For all `outputs` channels, in the order `[phase][panel][term][row of the panel]`.
    pub weights: &'a [T],
    pub outputs: usize,
    /// The channel of the first row of `sums`. They are whole panels.
    pub first: usize,
    pub patches: Patches<'a, T>,
    /// What the sums start from, one value a row. Without it, they are added to.
    pub bias: Option<&'a [T]>,
    pub sums: MatMut<'a, T>,
}

/// Runs each pass. Together they must cover the sums.
pub fn multiply<T: Real>(level: Level, product: &mut Product<'_, T>, passes: &[Pass]) {
    dispatch!(level, |isa| all_rows(isa, product, passes));
}

/// Few rows take a long tile, so that there are always enough sums to hide the latency of one.
#[inline(always)]
fn all_rows<T: Real, S: Isa>(isa: S, product: &mut Product<'_, T>, passes: &[Pass]) {
    let count = product.sums.rows();
    let full = count - count % TILE_ROWS;
    for phase in passes.chunk_by(|a, b| a.sums == b.sums) {
        macro_rules! rows {
            ($rows:expr, $R:literal, $narrow:literal, $wide:literal) => {
                for pass in phase {
                    if const { S::REGISTERS >= 32 } {
                        across::<T, S, $R, $wide>(isa, product, pass, $rows)
                    } else {
                        across::<T, S, $R, $narrow>(isa, product, pass, $rows)
                    }
                }
            };
        }
        for start in (0..full).step_by(STRIP) {
            rows!(start..full.min(start + STRIP), 6, 2, 4);
        }
        match count - full {
            5 => rows!(full..count, 5, 2, 4),
            4 => rows!(full..count, 4, 3, 6),
            3 => rows!(full..count, 3, 4, 8),
            2 => rows!(full..count, 2, 6, 8),
            1 => rows!(full..count, 1, 8, 8),
            _ => (),
        }
    }
}

/// Covers some rows with tiles of `R` rows by `V` vectors, and the last columns with shorter ones.
#[inline(always)]
fn across<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    product: &mut Product<'_, T>,
    pass: &Pass,
    rows: Range<usize>,
) {
    let mut at = tiles::<T, S, R, V>(isa, product, pass, &rows, pass.cols.start);
    if const { V > 4 && R <= 2 } {
        at = tiles::<T, S, R, 4>(isa, product, pass, &rows, at);
    }
    if const { V > 2 } {
        at = tiles::<T, S, R, 2>(isa, product, pass, &rows, at);
    }
    tiles::<T, S, R, 1>(isa, product, pass, &rows, at);
}

/// Runs the tiles that fit from column `start` on, and gives the first column left.
#[inline(always)]
fn tiles<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    product: &mut Product<'_, T>,
    pass: &Pass,
    rows: &Range<usize>,
    start: usize,
) -> usize {
    /// Each tile shape is a function of its own, so that it has all the registers to itself.
    #[inline(never)]
    fn apart<T: Real, S: Isa, const R: usize, const V: usize>(
        isa: S,
        product: &mut Product<'_, T>,
        pass: &Pass,
        rows: Range<usize>,
        cols: Range<usize>,
    ) {
        isa.enter(
            #[inline(always)]
            move || block::<T, S, R, V>(isa, product, pass, rows, cols),
        );
    }

    let width = V * Vector::<T, S>::LANES;
    let end = start + (pass.cols.end - start) / width * width;
    if start < end {
        apart::<T, S, R, V>(isa, product, pass, rows.clone(), start..end);
    }
    end
}

#[inline(always)]
fn block<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    product: &mut Product<'_, T>,
    Pass { terms, needed, sums: first_sum, .. }: &Pass,
    rows: Range<usize>,
    cols: Range<usize>,
) {
    let (values, offsets) = (product.patches.values, &product.patches.offsets[needed.clone()]);
    let first = terms.start * product.outputs + (product.first + rows.start) * terms.len();
    let weights = &product.weights[first + (needed.start - terms.start) * R..];
    let (panel, width) = (terms.len() * R, V * Vector::<T, S>::LANES);
    let bias = product.bias.map(|bias| &bias[rows.clone()]);
    let mut sums = product.sums.block(rows.clone(), first_sum + cols.start..first_sum + cols.end);
    for col in 0..cols.len() / width {
        let values = &values[cols.start + col * width..];
        for row in 0..rows.len() / R {
            let out = sums.block(row * R..(row + 1) * R, col * width..(col + 1) * width);
            let bias = bias.map(|bias| &bias[row * R..][..R]);
            tile::<T, S, R, V>(isa, &weights[row * panel..], values, offsets, bias, out);
        }
    }
}

#[inline(always)]
fn tile<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    weights: &[T],
    values: &[T],
    offsets: &[u32],
    bias: Option<&[T]>,
    mut out: MatMut<'_, T>,
) {
    let (lanes, zero) = (Vector::<T, S>::LANES, Vector::splat(isa, T::zero()));
    let mut sums = [[zero; V]; R];
    if let Some(bias) = bias {
        for i in 0..R {
            sums[i] = [Vector::splat(isa, bias[i]); V];
        }
    }

    let weights = weights[..offsets.len() * R].as_chunks::<R>().0;
    // One comparison with this proves a patch in bounds.
    let Some(last) = values.len().checked_sub(V * lanes) else { unreachable!("planes are padded") };
    // Four terms a turn leave more of the core to a thread that shares it. Other tiles would spill.
    let unrolled = if const { R == TILE_ROWS } { offsets.len() / 4 * 4 } else { 0 };
    let ((fours, weights), (starts, offsets)) =
        (weights.split_at(unrolled), offsets.split_at(unrolled));
    for (weights, starts) in fours.as_chunks::<4>().0.iter().zip(starts.as_chunks::<4>().0) {
        // All checks come first: a weight that is loaded before a branch is broadcast from a register.
        let mut patches = [values; 4];
        for i in 0..4 {
            patches[i] = patch(values, starts[i], last, V * lanes);
        }
        add_term(isa, &weights[0], patches[0], &mut sums);
        add_term(isa, &weights[1], patches[1], &mut sums);
        add_term(isa, &weights[2], patches[2], &mut sums);
        add_term(isa, &weights[3], patches[3], &mut sums);
    }
    for (weights, &start) in weights.iter().zip(offsets) {
        add_term(isa, weights, patch(values, start, last, V * lanes), &mut sums);
    }

    // Spelled out, because a loop that LLVM declines to unroll would keep the sums in memory.
    macro_rules! store {
        ($($i:literal)+) => {$(
            if $i < R {
                let (sums, out) = (sums[$i.min(R - 1)], out.row($i));
                for v in 0..V {
                    let out = &mut out[v * lanes..][..lanes];
                    (if bias.is_none() { Vector::load(isa, out) + sums[v] } else { sums[v] }).store(out);
                }
            }
        )+};
    }
    store!(0 1 2 3 4 5);
}

#[inline(always)]
fn patch<T>(values: &[T], start: u32, last: usize, len: usize) -> &[T] {
    assert!(start as usize <= last);
    &values[start as usize..start as usize + len]
}

#[inline(always)]
fn add_term<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    weights: &[T; R],
    patch: &[T],
    sums: &mut [[Vector<T, S>; V]; R],
) {
    let (lanes, zero) = (Vector::<T, S>::LANES, Vector::splat(isa, T::zero()));
    // The shorter side of the tile is held in registers, and the longer one passes through one.
    if const { V <= R } {
        let mut right = [zero; V];
        for v in 0..V {
            right[v] = Vector::load(isa, &patch[v * lanes..]);
        }
        for i in 0..R {
            let left = Vector::splat(isa, weights[i]);
            for v in 0..V {
                sums[i][v] = left.mul_add(right[v], sums[i][v]);
            }
        }
    } else {
        let mut left = [zero; R];
        for i in 0..R {
            left[i] = Vector::splat(isa, weights[i]);
        }
        for v in 0..V {
            let right = Vector::load(isa, &patch[v * lanes..]);
            for i in 0..R {
                sums[i][v] = left[i].mul_add(right, sums[i][v]);
            }
        }
    }
}
