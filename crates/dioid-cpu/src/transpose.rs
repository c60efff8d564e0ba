//! Transposing through registers.

use crate::dispatch;
use crate::matrix::{MatMut, MatRef};
use crate::simd::{Isa, Lane, Level, MAX_LANES, Vector, prefetch_far};
use crate::tuning::LINE_BYTES;

/// `to[j][i] = from[i][j]`. `from` has rows.
#[inline(never)]
pub fn transpose<T: Lane>(level: Level, from: MatRef<'_, T>, mut to: MatMut<'_, T>) {
    assert!(from.rows() == to.cols() && from.cols() == to.rows());
    if from.rows().min(from.cols()) <= 2 {
        return scalar(from, to);
    }
    dispatch!(level, |isa| blocks(isa, from, &mut to));
}

fn scalar<T: Lane>(from: MatRef<'_, T>, mut to: MatMut<'_, T>) {
    for j in 0..to.rows() {
        for (i, slot) in to.row(j).iter_mut().enumerate() {
            *slot = from.get(i, j);
        }
    }
}

#[inline(always)]
fn blocks<T: Lane, S: Isa>(isa: S, from: MatRef<'_, T>, to: &mut MatMut<'_, T>) {
    let lanes = Vector::<T, S>::LANES;
    // A contiguous matrix with a row for each lane is one group of a batch in lanes, and the next group
    // follows it in memory. Its rows are too short for the hardware's prefetcher, so each square fetches
    // as many bytes of that group as it moves itself.
    let group = [from, to.as_ref()].into_iter().filter(|matrix| matrix.rows() == lanes);
    let mut ahead =
        group.filter_map(|matrix| matrix.as_slice()).next().map(|all| all.as_ptr_range().end);
    for i in (0..from.rows()).step_by(lanes) {
        for j in (0..from.cols()).step_by(lanes) {
            let (rows, cols) = (i..from.rows().min(i + lanes), j..from.cols().min(j + lanes));
            if rows.len() == lanes && cols.len() == lanes {
                if let Some(next) = &mut ahead {
                    for line in 0..(lanes * lanes * size_of::<T>()).div_ceil(LINE_BYTES) {
                        prefetch_far(next.wrapping_byte_add(line * LINE_BYTES));
                    }
                    *next = next.wrapping_add(lanes * lanes);
                }
                block(
                    isa,
                    from.block(i..i + lanes, j..j + lanes),
                    to.block(j..j + lanes, i..i + lanes),
                );
            } else if rows.len() * cols.len() <= 3 * lanes {
                scalar(from.block(rows.clone(), cols.clone()), to.block(cols, rows));
            } else {
                block(isa, from.block(rows.clone(), cols.clone()), to.block(cols, rows));
            }
        }
    }
}

#[inline(always)]
fn block<T: Lane, S: Isa>(isa: S, from: MatRef<'_, T>, mut to: MatMut<'_, T>) {
    let lanes = Vector::<T, S>::LANES;
    let mut square = [Vector::splat(isa, T::default()); MAX_LANES];
    for i in 0..lanes {
        if i < from.rows() {
            square[i] = Vector::load(isa, from.row(i));
        }
    }
    let square = transposed(square);
    for j in 0..lanes {
        if j < to.rows() {
            square[j].store(to.row(j));
        }
    }
}

/// The transpose of the square in the first `LANES` vectors.
#[inline(always)]
pub fn transposed<T: Lane, S: Isa>(
    mut square: [Vector<T, S>; MAX_LANES],
) -> [Vector<T, S>; MAX_LANES] {
    let lanes = Vector::<T, S>::LANES;
    let mut words = [square[0].to_words(); MAX_LANES];
    for i in 0..lanes {
        words[i] = square[i].to_words();
    }
    if square[0].isa().transpose_square(&mut words[..lanes]) {
        for i in 0..lanes {
            square[i] = Vector::from_words(words[i]);
        }
        return square;
    }
    for _ in 0..lanes.ilog2() {
        let before = square;
        for i in 0..lanes / 2 {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + lanes / 2]);
        }
    }
    square
}
