//! The register tile: a few rows of the left operand against one panel of the right.

use super::algebra::Algebra;
use super::kernel::{Accumulate, Pass, deposit};
use super::output::Sums;
use super::pack::{Panels, panel_width_of};
use crate::matrix::MatRef;
use crate::simd::{Isa, Lane, Vector, prefetch};

/// The rows of a full tile (`mr`).
pub const ROWS: usize = 6;

/// One panel, whose rows can each be read for as many whole vectors as cover `sums`' columns.
struct Column<'a, 'b, T> {
    lhs: MatRef<'a, T>,
    rhs: *const T,
    rhs_stride: isize,
    sums: Sums<'b, T>,
    pass: Pass,
}

#[inline(always)]
pub fn tiles<T: Lane, S: Isa, K: Accumulate<T>>(
    isa: S,
    kernel: &K,
    lhs: MatRef<'_, T>,
    rhs: Panels<'_, T>,
    sums: &mut Sums<'_, T>,
    pass: Pass,
) {
    let (lanes, [k, n]) = (Vector::<T, S>::LANES, rhs.shape());
    let width = panel_width_of::<T, S>(isa);
    assert!(lhs.cols() == k && rhs.width() == width);
    for (index, j) in (0..n).step_by(width).enumerate() {
        let (cols, (rhs, rhs_stride)) = (width.min(n - j), rhs.panel(index));
        let sums = sums.block(0..lhs.rows(), j..j + cols);
        let column = &mut Column { lhs, rhs, rhs_stride, sums, pass };
        match cols.div_ceil(lanes) {
            4 if const { S::REGISTERS >= 32 } => down::<T, S, K, 4>(isa, kernel, column),
            3 if const { S::REGISTERS >= 32 } => down::<T, S, K, 3>(isa, kernel, column),
            2 => down::<T, S, K, 2>(isa, kernel, column),
            _ => down::<T, S, K, 1>(isa, kernel, column),
        }
    }
}

/// Covers a column of tiles `V` vectors wide, with as few short tiles as possible.
#[inline(always)]
fn down<T: Lane, S: Isa, K: Accumulate<T>, const V: usize>(
    isa: S,
    kernel: &K,
    column: &mut Column<'_, '_, T>,
) {
    let (rows, mut at) = (column.lhs.rows(), 0);
    // Witnesses double the registers that a sum needs.
    if const { !K::WITNESSES } {
        // Two tiles of 4 rows run at full speed, while one of 2 waits on its own results.
        let short = if rows % ROWS == 2 && rows > ROWS { 8 } else { rows % ROWS };
        at = run::<T, S, K, ROWS, V>(isa, kernel, column, at, rows - short);
        at = run::<T, S, K, 4, V>(isa, kernel, column, at, rows);
    }
    at = run::<T, S, K, 2, V>(isa, kernel, column, at, rows);
    run::<T, S, K, 1, V>(isa, kernel, column, at, rows);
}

/// Runs the tiles of `R` rows that fit in `start..end`, and gives the first row left.
#[inline(always)]
fn run<T: Lane, S: Isa, K: Accumulate<T>, const R: usize, const V: usize>(
    isa: S,
    kernel: &K,
    column: &mut Column<'_, '_, T>,
    start: usize,
    end: usize,
) -> usize {
    /// Each tile shape is a function of its own, so that it has all the registers to itself.
    #[inline(never)]
    fn apart<T: Lane, S: Isa, K: Accumulate<T>, const R: usize, const V: usize>(
        isa: S,
        kernel: &K,
        column: &mut Column<'_, '_, T>,
        start: usize,
        count: usize,
    ) {
        isa.enter(
            #[inline(always)]
            || {
                for index in 0..count {
                    tile::<T, S, K, R, V>(isa, kernel, column, start + index * R);
                }
            },
        );
    }

    let count = (end - start) / R;
    if count > 0 {
        apart::<T, S, K, R, V>(isa, kernel, column, start, count);
    }
    start + count * R
}

#[inline(always)]
fn tile<T: Lane, S: Isa, K: Accumulate<T>, const R: usize, const V: usize>(
    isa: S,
    kernel: &K,
    column: &mut Column<'_, '_, T>,
    row: usize,
) {
    let (lanes, algebra, pass) = (Vector::<T, S>::LANES, kernel.algebra(), column.pass);
    let (lhs, cols) = (column.lhs.row_block(row..row + R), column.sums.values.cols());
    assert!((V - 1) * lanes < cols && cols <= V * lanes);
    let mut out = column.sums.block(row..row + R, 0..cols);
    // Only a long tile gives the lines time to arrive.
    for i in (0..R).filter(|_| lhs.cols() >= 64) {
        for line in (0..V * lanes).step_by(64 / size_of::<T>()) {
            prefetch(out.values.row(i).as_ptr().wrapping_add(line));
        }
    }

    let mut sums = [[Vector::splat(isa, algebra.zero()); V]; R];
    let mut witnesses = [[Vector::splat(isa, T::from_index(-1)); V]; R];
    let ([down, across], rhs_stride) = (lhs.strides(), column.rhs_stride);
    let (mut a, mut b) = (lhs.as_ptr(), column.rhs);
    for p in 0..lhs.cols() {
        let index = Vector::splat(isa, T::from_index((pass.start + p) as i64));
        let mut right = [index; V];
        for v in 0..V {
            // SAFETY: `b` is row `p` of the panel, and `Panels` covers `cols` with whole vectors.
            right[v] = unsafe { Vector::read(isa, b.add(v * lanes)) };
        }
        for i in 0..R {
            // SAFETY: `a` is element `(0, p)` of `lhs`, which has `R` rows.
            let left = Vector::splat(isa, unsafe { *a.offset(i as isize * down) });
            for v in 0..V {
                kernel.take(&mut sums[i][v], &mut witnesses[i][v], left, right[v], index);
            }
        }
        (a, b) = (a.wrapping_offset(across), b.wrapping_offset(rhs_stride));
    }

    // Spelled out, because a loop that LLVM declines to unroll would keep the sums in memory.
    macro_rules! store {
        ($($i:literal)+) => {$(
            if $i < R {
                let i = $i.min(R - 1);
                for v in 0..V {
                    let end = if v + 1 < V { (v + 1) * lanes } else { cols };
                    deposit(kernel, &mut out, i, v * lanes..end, sums[i][v], witnesses[i][v], pass.first);
                }
            }
        )+};
    }
    store!(0 1 2 3 4 5);
}
