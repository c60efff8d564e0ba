//! Real products against a [`Packed`] operand, for loops that run thousands of short ones.
//!
//! A recurrence multiplies a few rows by weights that do not fit in L1, and often not in L2. So these
//! tiles fetch the next panel while they work on one, widen as the rows get fewer, and can add to
//! sums that exist. They run on the calling thread and never allocate.
//!
//! Each sum takes its terms in order, [`DEPTH`] at a time, whatever the tile. So its bits do not
//! depend on which rows and columns share a call.

use std::ops::Range;

use super::pack::{DEPTH, Packed, panel_width_of};
use super::tile::ROWS;
use crate::dispatch;
use crate::matrix::{MatMut, MatRef};
use crate::simd::{Isa, Real, Vector, opaque, prefetch, prefetch_far};

/// The most terms that a strip of the left operand holds.
const STRIP_DEPTH: usize = 4 * DEPTH;
/// The size of such a strip, which stays in L2 while the panels pass.
const STRIP_BYTES: usize = 144 << 10;
/// The terms that a tile takes for each line that it fetches ahead.
const UNROLL: usize = 4;

/// What a product does with the earlier contents of its sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accum {
    /// They are not read.
    Replace,
    /// The product is added to them.
    Add,
}

impl<T: Real> Packed<T> {
    /// Multiplies `lhs` by the columns of this operand that start at `col`, as many as `sums` has.
    ///
    /// # Panics
    /// If the sizes do not fit, or `col` is not a multiple of the [panel width](super::panel_width).
    pub fn multiply(&self, lhs: MatRef<'_, T>, col: usize, mut sums: MatMut<'_, T>, accum: Accum) {
        let ([k, n], m) = (self.shape(), lhs.rows());
        assert!(lhs.cols() == k && sums.rows() == m && col + sums.cols() <= n);
        if m == 0 || sums.cols() == 0 {
            return;
        }
        if k == 0 {
            return if accum == Accum::Replace {
                sums.fill(T::zero())
            };
        }
        assert!(lhs.has_rows());
        let height = if m <= 6 * ROWS {
            m
        } else {
            let most = (STRIP_BYTES / size_of::<T>() / k.min(STRIP_DEPTH)).max(6 * ROWS);
            m.div_ceil(m.div_ceil(most)).next_multiple_of(ROWS)
        };
        for terms in pieces(0..k, STRIP_DEPTH) {
            for rows in pieces(0..m, height) {
                let (lhs, mut sums) = (lhs.row_block(rows.clone()), sums.row_block(rows));
                let terms = terms.clone();
                dispatch!(self.level(), |isa| self.strip(isa, lhs, terms, col, &mut sums, accum));
            }
        }
    }

    #[inline(always)]
    fn strip<S: Isa>(
        &self,
        isa: S,
        lhs: MatRef<'_, T>,
        terms: Range<usize>,
        col: usize,
        sums: &mut MatMut<'_, T>,
        accum: Accum,
    ) {
        let (width, lanes) = (panel_width_of::<T, S>(isa), Vector::<T, S>::LANES);
        assert!(col.is_multiple_of(width));
        // Eight sums at once hide the latency of two multipliers.
        let widest = match lhs.rows() {
            1 => 8 * lanes,
            2 => 4 * lanes,
            _ => width,
        };
        let mut at = 0;
        while at < sums.cols() {
            let left = sums.cols() - at;
            let vectors = left.min(widest).div_ceil(lanes);
            // Beyond a panel, tiles come in few widths.
            let vectors = if vectors * lanes > width { 1 << vectors.ilog2() } else { vectors };
            let cols = at..at + left.min(vectors * lanes);
            at = cols.end;
            for terms in pieces(terms.clone(), DEPTH) {
                let panels = self.block(terms.clone(), col + cols.start..col + cols.end);
                let column = &mut Column {
                    lhs: lhs.block(0..lhs.rows(), terms.clone()),
                    rhs: panels.panel(0).0,
                    panel_stride: self.shape()[0] * width,
                    sums: sums.block(0..lhs.rows(), cols.clone()),
                    add: accum == Accum::Add || terms.start > 0,
                };
                match vectors {
                    8 => apart::<T, S, 1, 8>(isa, column, 0..1),
                    4 => down::<T, S, 4>(isa, column),
                    3 if const { S::REGISTERS >= 32 } => down::<T, S, 3>(isa, column),
                    2 => down::<T, S, 2>(isa, column),
                    _ => down::<T, S, 1>(isa, column),
                }
            }
        }
    }
}

/// As [`crate::parallel::pieces`], without its division: a step of one row calls this many times.
#[inline(always)]
fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let step = move |start: usize| (start < range.end).then(|| start..range.end.min(start + size));
    std::iter::successors(step(range.start), move |last| step(last.end))
}

/// Adjacent panels, which hold a row for each column of `lhs` and cover the columns of `sums`.
struct Column<'a, 'b, T> {
    lhs: MatRef<'a, T>,
    rhs: *const T,
    panel_stride: usize,
    sums: MatMut<'b, T>,
    add: bool,
}

/// Covers a column `V` vectors wide with tiles of nearly equal height, so that none is short.
#[inline(always)]
fn down<T: Real, S: Isa, const V: usize>(isa: S, column: &mut Column<'_, '_, T>) {
    let rows = column.lhs.rows();
    let tiles = rows.div_ceil(ROWS);
    let low = rows / tiles;
    let taller = (rows - low * tiles) * (low + 1);
    for (height, rows) in [(low + 1, 0..taller), (low, taller..rows)] {
        match height {
            _ if rows.is_empty() => {}
            1 => apart::<T, S, 1, V>(isa, column, rows),
            2 => apart::<T, S, 2, V>(isa, column, rows),
            _ if const { V * 8 > S::REGISTERS } => unreachable!("wide tiles have few rows"),
            3 => apart::<T, S, 3, V>(isa, column, rows),
            4 => apart::<T, S, 4, V>(isa, column, rows),
            5 => apart::<T, S, 5, V>(isa, column, rows),
            _ => apart::<T, S, ROWS, V>(isa, column, rows),
        }
    }
}

/// Each tile shape is a function of its own, so that it has all the registers to itself.
#[inline(never)]
fn apart<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    column: &mut Column<'_, '_, T>,
    rows: Range<usize>,
) {
    isa.enter(
        #[inline(always)]
        || {
            let mut row = rows.start;
            while row < rows.end {
                tile::<T, S, R, V>(isa, column, row);
                row += R;
            }
        },
    );
}

#[inline(always)]
fn tile<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    column: &mut Column<'_, '_, T>,
    row: usize,
) {
    let (lanes, width) = (Vector::<T, S>::LANES, panel_width_of::<T, S>(isa));
    let (lhs, cols) = (column.lhs.row_block(row..row + R), column.sums.cols());
    assert!((V - 1) * lanes < cols && cols <= V * lanes);
    let mut out = column.sums.row_block(row..row + R);
    let (line, depth) = (64 / size_of::<T>(), lhs.cols());
    if R > 3 {
        for i in 0..R {
            for at in (0..V * lanes).step_by(line) {
                prefetch(out.row(i).as_ptr().wrapping_add(at));
            }
        }
    }
    // The next block lies right behind this one. The first four tiles each fetch a quarter of it.
    let quarter = (row / (ROWS - 1)).min(UNROLL - 1);
    let mut ahead = column.rhs.wrapping_add(depth * width + quarter * (depth / UNROLL) * width);

    let mut sums = [[Vector::splat(isa, T::zero()); V]; R];
    let (down, panel_stride) = (lhs.strides()[0], column.panel_stride);
    let (mut rows, mut a, mut b) = ([lhs.as_ptr(); R], 0, column.rhs);
    for i in 1..R {
        rows[i] = opaque(lhs.as_ptr().wrapping_offset(i as isize * down));
    }
    macro_rules! left {
        ($i:expr, $p:expr) => {
            // SAFETY: `lhs` has `R` rows, and `$p` more columns follow column `a`.
            Vector::splat(isa, unsafe { *rows[$i].add(a + $p) })
        };
    }
    macro_rules! right {
        ($v:expr, $p:expr) => {{
            let at = $v * lanes / width * panel_stride + $v * lanes % width + $p * width;
            // SAFETY: `b` is the matching row of the first panel, and panels are padded to whole
            // vectors. `Packed::block` proved that those of the `cols` columns exist.
            unsafe { Vector::read(isa, b.add(at)) }
        }};
    }
    // The operand with fewer vectors stays in registers, and the other passes through one. Loading
    // both first would spill the sums.
    macro_rules! term {
        ($p:expr) => {
            let mut held = [sums[0][0]; V];
            for j in 0..R.min(V) {
                held[j] = if R >= V { right!(j, $p) } else { left!(j, $p) };
            }
            for outer in 0..R.max(V) {
                let passing = if R >= V { left!(outer, $p) } else { right!(outer, $p) };
                for j in 0..R.min(V) {
                    let (i, v) = if R >= V { (outer, j) } else { (j, outer) };
                    sums[i][v] = passing.mul_add(held[j], sums[i][v]);
                }
            }
        };
    }
    for _ in 0..depth / UNROLL {
        if R > 3 {
            for at in (0..width).step_by(line) {
                prefetch_far(ahead.wrapping_add(at));
            }
            ahead = ahead.wrapping_add(width);
        }
        term!(0);
        term!(1);
        term!(2);
        term!(3);
        (a, b) = (a + UNROLL, b.wrapping_add(UNROLL * width));
    }
    for _ in 0..depth % UNROLL {
        term!(0);
        (a, b) = (a + 1, b.wrapping_add(width));
    }

    // Spelled out, because a loop that LLVM declines to unroll would keep the sums in memory.
    macro_rules! store {
        ($cols:expr, $add:expr; $($i:literal)+) => {{$(
            if $i < R {
                let (sums, out) = (sums[$i.min(R - 1)], out.row($i));
                for v in 0..V {
                    let out = &mut out[v * lanes..if v + 1 < V { (v + 1) * lanes } else { $cols }];
                    if $add { Vector::load(isa, out) + sums[v] } else { sums[v] }.store(out);
                }
            }
        )+}};
    }
    match (cols == V * lanes, column.add) {
        (true, true) => store!(V * lanes, true; 0 1 2 3 4 5),
        (true, false) => store!(V * lanes, false; 0 1 2 3 4 5),
        (false, add) => store!(cols, add; 0 1 2 3 4 5),
    }
}
