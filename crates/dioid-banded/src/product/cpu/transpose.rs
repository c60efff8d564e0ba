//! Transposing between stored rows and the lines of a panel.
//!
//! A band is often narrower than a vector, or one slot wider than a multiple of it. A general
//! transpose pays for whole masked squares there, several times the cost of the product itself.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector, prefetch};
use dioid_cpu::transpose::{transpose, transposed};

/// Runs `body` with the constant `W` equal to `width`, which is in `2..lanes`.
macro_rules! with_width {
    ($width:expr, $lanes:expr, $W:ident => $body:expr) => {
        with_width!(@ $width, $lanes, $W, $body, 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@ $width:expr, $lanes:expr, $W:ident, $body:expr, $($w:literal)+) => {
        match $width {
            $($w if const { $w < $lanes } => {
                const $W: usize = $w;
                $body
            })+
            _ => unreachable!("the width is below that of a vector"),
        }
    };
}

/// `lines = storedᵀ`. `stored` has rows.
pub fn to_lines<T: Real>(level: Level, stored: MatRef<'_, T>, mut lines: MatMut<'_, T>) {
    let (width, lanes) = (stored.cols(), level.lanes::<T>());
    match stored.as_slice() {
        Some(all) if (2..lanes).contains(&width) => {
            dispatch!(level, |isa| narrow_to_lines(isa, all, &mut lines));
        }
        _ if width.min(stored.rows()) < lanes => transpose(level, stored, lines),
        _ => dispatch!(level, |isa| squares::<T, _, true>(isa, stored, &mut lines)),
    }
}

/// `stored = linesᵀ`.
pub fn from_lines<T: Real>(level: Level, lines: MatRef<'_, T>, mut stored: MatMut<'_, T>) {
    let (rows, width, lanes) = (stored.rows(), stored.cols(), level.lanes::<T>());
    match stored.as_slice() {
        Some(all) if (2..lanes).contains(&width) => {
            dispatch!(level, |isa| narrow_from_lines(isa, lines, all));
        }
        _ if width.min(rows) < lanes => transpose(level, lines, stored),
        _ => dispatch!(level, |isa| squares::<T, _, false>(isa, lines, &mut stored)),
    }
}

#[inline(always)]
fn narrow_to_lines<T: Real, S: Isa>(isa: S, stored: &[T], lines: &mut MatMut<'_, T>) {
    with_width!(lines.rows(), Vector::<T, S>::LANES, W => shuffle::<T, S, W>(isa, stored, lines));
}

#[inline(always)]
fn narrow_from_lines<T: Real, S: Isa>(isa: S, lines: MatRef<'_, T>, stored: &mut [T]) {
    with_width!(lines.rows(), Vector::<T, S>::LANES, W => unshuffle::<T, S, W>(isa, lines, stored));
}

/// Transposes adjacent rows of `W` values, `R = 2·LANES` rows at a time and with no idle lane.
///
/// A perfect shuffle of `R·W` values takes index `i` to `2i` modulo `R·W - 1`. So `log2(R)` of them
/// take `row·W + slot` to `slot·R + row`, whatever `W` is.
#[inline(always)]
fn shuffle<T: Real, S: Isa, const W: usize>(isa: S, stored: &[T], lines: &mut MatMut<'_, T>) {
    let lanes = Vector::<T, S>::LANES;
    for (index, rows) in stored.chunks(2 * lanes * W).enumerate() {
        let mut pairs = [[Vector::of(isa, 0.0); 2]; W];
        for (i, vector) in pairs.as_flattened_mut().iter_mut().enumerate() {
            *vector = Vector::load(isa, rows.get(i * lanes..).unwrap_or_default());
        }
        for _ in 0..=lanes.ilog2() {
            let before = pairs;
            for i in 0..W {
                pairs[i] = before.as_flattened()[i].interleave(before.as_flattened()[W + i]).into();
            }
        }
        for (slot, [low, high]) in pairs.into_iter().enumerate() {
            let line = &mut lines.row(slot)[2 * lanes * index..];
            low.store(line);
            high.store(line.get_mut(lanes..).unwrap_or_default());
        }
    }
}

/// The inverse of [`shuffle`].
#[inline(always)]
fn unshuffle<T: Real, S: Isa, const W: usize>(isa: S, lines: MatRef<'_, T>, stored: &mut [T]) {
    let lanes = Vector::<T, S>::LANES;
    for (index, rows) in stored.chunks_mut(2 * lanes * W).enumerate() {
        let mut pairs = [[Vector::of(isa, 0.0); 2]; W];
        for slot in 0..W {
            let line = &lines.row(slot)[2 * lanes * index..];
            let rest = line.get(lanes..).unwrap_or_default();
            pairs[slot] = [Vector::load(isa, line), Vector::load(isa, rest)];
        }
        for _ in 0..=lanes.ilog2() {
            let (before, after) = (pairs, pairs.as_flattened_mut());
            for i in 0..W {
                (after[i], after[W + i]) = before[i][0].deinterleave(before[i][1]);
            }
        }
        for (i, vector) in pairs.as_flattened().iter().enumerate() {
            vector.store(rows.get_mut(i * lanes..).unwrap_or_default());
        }
    }
}

/// Transposes by whole squares, of which the last in each direction overlaps the one before it.
///
/// The stored matrix is `from` if `READS`, else `to`. It is the one that is not in cache, so its rows
/// are visited in order, and asked for ahead of time.
#[inline(always)]
fn squares<T: Real, S: Isa, const READS: bool>(
    isa: S,
    from: MatRef<'_, T>,
    to: &mut MatMut<'_, T>,
) {
    /// Up to this many slots after the last whole square are copied faster one value at a time.
    const MOST_LEFT_OVER: usize = 2;

    let lanes = Vector::<T, S>::LANES;
    let stored = if READS { from } else { to.as_ref() };
    let (rows, width, stride) = (stored.rows(), stored.cols(), stored.strides()[0]);
    let first = stored.row(0).as_ptr();
    let covered = if width % lanes <= MOST_LEFT_OVER { width - width % lanes } else { width };
    for row in (0..rows).step_by(lanes) {
        let row = row.min(rows - lanes);
        for slot in (0..covered).step_by(lanes) {
            let slot = slot.min(width - lanes);
            for ahead in row + lanes..row + 2 * lanes {
                prefetch(
                    first.wrapping_offset((ahead as isize).wrapping_mul(stride)).wrapping_add(slot),
                );
            }
            let [i, j] = if READS { [row, slot] } else { [slot, row] };
            let (from, mut to) =
                (from.block(i..i + lanes, j..j + lanes), to.block(j..j + lanes, i..i + lanes));
            let mut square = [Vector::of(isa, 0.0); MAX_LANES];
            for i in 0..lanes {
                square[i] = Vector::load(isa, from.row(i));
            }
            let square = transposed(square);
            for j in 0..lanes {
                square[j].store(to.row(j));
            }
        }
        for slot in covered..width {
            if READS {
                let (from, to) =
                    (from.row_block(row..row + lanes), &mut to.row(slot)[row..][..lanes]);
                (0..lanes).for_each(|i| to[i] = from.get(i, slot));
            } else {
                let (from, mut to) =
                    (&from.row(slot)[row..][..lanes], to.row_block(row..row + lanes));
                (0..lanes).for_each(|i| to.row(i)[slot] = from[i]);
            }
        }
    }
}
