//! The register tile: a few rows of the left operand against one panel of the right.

use super::algebra::Algebra;
use super::kernel::{Accumulate, Pass, deposit};
use super::output::Sums;
use super::pack::{Panels, panel_width_of};
use crate::matrix::MatRef;
use crate::simd::{Isa, Lane, Vector, opaque, prefetch};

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

/// A tile's place along the inner dimension.
struct Terms<T, const R: usize> {
    /// The start of each row of the left operand, the next column's offset, and the step to the one after.
    rows: [*const T; R],
    at: isize,
    step: isize,
    rhs: *const T,
    rhs_stride: isize,
}

impl<T: Lane, const R: usize> Terms<T, R> {
    /// The next column of the left operand and row of the panel. The former comes by reference, so
    /// that each element is loaded only as a register comes free.
    ///
    /// # Safety
    /// That column has `R` elements, and that row `V` whole vectors.
    #[inline(always)]
    unsafe fn next<S: Isa, const V: usize>(&mut self, isa: S) -> ([&T; R], [Vector<T, S>; V]) {
        // SAFETY: the caller's promise.
        let terms = unsafe {
            let (mut left, mut right) =
                ([&*self.rows[0].offset(self.at); R], [Vector::read(isa, self.rhs); V]);
            for i in 1..R {
                left[i] = &*self.rows[i].offset(self.at);
            }
            for v in 1..V {
                right[v] = Vector::read(isa, self.rhs.add(v * isa.lanes::<T>()));
            }
            (left, right)
        };
        self.at = self.at.wrapping_add(self.step);
        self.rhs = self.rhs.wrapping_offset(self.rhs_stride);
        terms
    }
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
    // A witness for each term doubles the registers that a sum needs.
    if const { !K::WITNESSES || K::RUN.is_some() } {
        // Two tiles of 4 rows run at full speed, while one of 2 waits on its own results.
        let short = if rows % ROWS == 2 && rows > ROWS { 8 } else { rows % ROWS };
        if const { S::REGISTERS >= 32 || V == 1 || K::Algebra::FUSED } {
            at = run::<T, S, K, ROWS, V>(isa, kernel, column, at, rows - short);
        }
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
    let mut terms = Terms {
        rows: [lhs.as_ptr(); R],
        at: 0,
        step: lhs.strides()[1],
        rhs: column.rhs,
        rhs_stride: column.rhs_stride,
    };
    for i in 1..R {
        terms.rows[i] = opaque(lhs.as_ptr().wrapping_offset(i as isize * lhs.strides()[0]));
    }
    if let Some(run) = K::RUN {
        // The witnesses alternate between two arrays. With one, the compiler makes masked stores,
        // which AMD's AVX2 cores run from microcode.
        let mut spare = witnesses;
        let (mut old, mut new) = (&mut witnesses, &mut spare);
        for first in (0..lhs.cols()).step_by(run) {
            let mut partial = [[Vector::splat(isa, algebra.zero()); V]; R];
            for _ in first..lhs.cols().min(first + run) {
                // SAFETY: `lhs` has `R` rows, and this is one of its columns and of the panel's rows.
                let (left, right) = unsafe { terms.next::<S, V>(isa) };
                for i in 0..R {
                    for v in 0..V {
                        partial[i][v] =
                            algebra.mul_add(partial[i][v], Vector::splat(isa, *left[i]), right[v]);
                    }
                }
            }
            let index = Vector::splat(isa, T::from_index((pass.start + first) as i64));
            for i in 0..R {
                for v in 0..V {
                    new[i][v] = kernel.beats(partial[i][v], sums[i][v]).select(index, old[i][v]);
                    sums[i][v] = algebra.add(sums[i][v], partial[i][v]);
                }
            }
            // This keeps them in memory, and the registers free for the partial sums.
            (old, new, _) = std::hint::black_box((new, old, &mut sums));
        }
        witnesses = *old;
    } else {
        macro_rules! term {
            ($p:expr) => {
                let index = Vector::splat(isa, T::from_index((pass.start + $p) as i64));
                // SAFETY: `lhs` has `R` rows, and this is one of its columns and of the panel's rows.
                let (left, right) = unsafe { terms.next::<S, V>(isa) };
                for i in 0..R {
                    let left = Vector::splat(isa, *left[i]);
                    for v in 0..V {
                        kernel.take(&mut sums[i][v], &mut witnesses[i][v], left, right[v], index);
                    }
                }
            };
        }
        // A real tile has so few other instructions that the loop's own count. With the usual strides
        // as constants, four terms share them.
        let (width, mut done) = (panel_width_of::<T, S>(isa) as isize, 0);
        if const { K::Algebra::FUSED && R >= 4 } && (terms.step, terms.rhs_stride) == (1, width) {
            terms = Terms { step: 1, rhs_stride: width, ..terms };
            while done + 4 <= lhs.cols() {
                term!(done);
                term!(done + 1);
                term!(done + 2);
                term!(done + 3);
                done += 4;
            }
        }
        for p in done..lhs.cols() {
            term!(p);
        }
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
