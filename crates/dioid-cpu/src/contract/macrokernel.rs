//! The macrokernel: the loops that cover a block of strided operands with tiles.
//!
//! ```text
//! for each column of tiles, a panel wide:     that panel of rhs stays in L1
//!     for each KC terms:
//!         for each tile of rows:              the row loop
//!             microkernel
//! ```
//!
//! Every shape is compiled for each algebra, element type and SIMD level, so there are only as many as
//! speed needs. A tile of one vector, with runs, or of 3 × 3 may have too few rows: it repeats its last one.
//!
//! | Algebra | Rows of a tile that is a panel wide | Other tiles, in rows × vectors |
//! | --- | --- | --- |
//! | real | 1 to 6 | 1 × 8, 1 × 4, 2 × 4, any part of a panel, and 3 × 3 with 16 registers |
//! | any other | 6 with 32 registers and 4 with 16; 2; 1 | 6 × 1 |
//! | with a witness for each term | 2; 1 | 4 × 1 |
//! | with a witness for each run | 6 with 32 registers and 4 with 16 | 6 × 1 |

use std::ops::Range;

use super::accumulate::{Accumulate, Pass};
use super::algebra::Algebra;
use super::microkernel::{Addressing, Microkernel, Region, RowStarts, TileAddresses};
use super::output::Sums;
use super::pack::Panels;
use crate::matrix::MatRef;
use crate::simd::{Isa, Lane, opaque};
use crate::tuning::{KC, MR, UNROLL, panel_width_of};

/// A left operand with any strides, and panels of the right one.
#[derive(Clone, Copy)]
struct Strided<'a, T> {
    lhs: MatRef<'a, T>,
    rhs: Panels<'a, T>,
}

// SAFETY: `covers` keeps the rows and terms inside `lhs`, and a short tile repeats its last row. It
// accepts one column of tiles, whose `V` vectors each start at a column of `rhs`, counted from the start
// of a panel if there are several. `Panels` can be read to the end of each such vector.
unsafe impl<T: Lane> Addressing<T> for Strided<'_, T> {
    const WHOLE_TILES: bool = false;
    const UNROLLED_ROWS: usize = 1;

    #[inline(always)]
    fn covers<S: Isa, const R: usize, const V: usize>(&self, isa: S, region: &Region) -> bool {
        let (Region { rows, terms, cols }, [k, n]) = (region, self.rhs.shape());
        let (lanes, width) = (isa.lanes::<T>(), panel_width_of::<T, S>(isa));
        (rows.end <= self.lhs.rows() && cols.end <= n && self.rhs.width() == width)
            && terms.end <= k.min(self.lhs.cols())
            && cols.start.is_multiple_of(if V == 1 { lanes } else { width })
            && cols.len().div_ceil(lanes) == V
    }

    #[inline(always)]
    fn tile<S: Isa, const R: usize>(
        &self,
        isa: S,
        (row, col): (usize, usize),
        height: usize,
        terms: &Range<usize>,
    ) -> TileAddresses<T, R> {
        let (Self { lhs, rhs }, width) = (self, panel_width_of::<T, S>(isa));
        let mut lhs_rows = [opaque(lhs.address(row, terms.start)); R];
        for i in 1..R {
            let step = if i < height { lhs.strides()[0] } else { 0 };
            lhs_rows[i] = opaque(lhs_rows[i - 1].wrapping_offset(step));
        }
        let start = rhs.address(col / width, terms.start);
        let next = match terms.end == rhs.shape()[0] {
            true => rhs.address(col / width + 1, 0),
            false => rhs.address(col / width, terms.end),
        };
        // Prefetching memory that is not mapped would cost a walk of the page tables for each line.
        let next = if rhs.buffer_holds(next) { next } else { start };
        // The first `UNROLL` tiles of a column each prefetch a share of the block that comes next. A short
        // tile is bound by its own loads, and prefetches nothing.
        let share = (row / R.min(MR - 1)).min(UNROLL - 1) * (terms.len() / UNROLL);
        TileAddresses {
            lhs_rows,
            lhs_step: lhs.strides()[1],
            rhs: opaque(start.wrapping_add(col % width)),
            rhs_rows: RowStarts::Strided(rhs.row_stride()),
            panel_stride: rhs.panel_stride(),
            ahead: (R > 3).then_some(next.wrapping_add(share * width)),
        }
    }
}

/// `sums ⊕= lhs × rhs`, for operands that have terms.
#[inline(always)]
pub fn macrokernel<'a, T: Lane, S: Isa, K: Accumulate<T>>(
    isa: S,
    kernel: &'a K,
    lhs: MatRef<'a, T>,
    rhs: Panels<'a, T>,
    sums: Sums<'a, T>,
    pass: Pass,
) {
    let (m, [k, n], lanes, panel) = (lhs.rows(), rhs.shape(), isa.lanes::<T>(), S::REGISTERS / 8);
    let product = &mut Microkernel { kernel, operands: Strided { lhs, rhs }, sums, pass };
    // Two multipliers with a latency of four cycles need eight sums at once, so few rows get wide tiles.
    let widest = match m {
        0 => return,
        1 if K::Algebra::FUSED => 8,
        2 if K::Algebra::FUSED => 4,
        _ => panel,
    };
    let mut col = 0;
    while col < n {
        let vectors = match (n - col).div_ceil(lanes).min(widest) {
            // A last vector on its own would wait for its results.
            2 if K::Algebra::FUSED && panel == 2 && m >= 8 && (n - col).div_ceil(lanes) == 3 => 3,
            vectors if vectors > panel => 1 << vectors.ilog2(),
            vectors if vectors < panel && !K::Algebra::FUSED => 1,
            vectors => vectors,
        };
        let (cols, mut term) = (col..n.min(col + vectors * lanes), 0);
        col = cols.end;
        while term < k {
            let column = Region { rows: 0..m, terms: term..k.min(term + KC), cols: cols.clone() };
            (product.pass.first, term) = (pass.first && term == 0, column.terms.end);
            match vectors {
                1 if const { K::WITNESSES && K::RUN.is_none() } => {
                    product.run::<S, 4, 1>(isa, &column);
                }
                // However few its rows, such a tile would wait for its own results as long as this one runs.
                1 if const { !K::WITNESSES || K::RUN.is_some() } => {
                    product.run::<S, MR, 1>(isa, &column);
                }
                2 if const { K::Algebra::FUSED || S::REGISTERS < 32 } => {
                    row_loop::<T, S, K, 2>(isa, product, column);
                }
                3 if const { K::Algebra::FUSED && S::REGISTERS >= 32 } => {
                    row_loop::<T, S, K, 3>(isa, product, column);
                }
                3 if const { K::Algebra::FUSED && S::REGISTERS < 32 } => {
                    product.run::<S, 3, 3>(isa, &column)
                }
                4 if const { K::Algebra::FUSED || S::REGISTERS >= 32 } => {
                    row_loop::<T, S, K, 4>(isa, product, column);
                }
                8 if const { K::Algebra::FUSED } => product.run::<S, 1, 8>(isa, &column),
                _ => unreachable!("no tile has this width"),
            }
        }
    }
}

/// Covers the rows of one column, which is `V` vectors wide.
#[inline(always)]
fn row_loop<T: Lane, S: Isa, K: Accumulate<T>, const V: usize>(
    isa: S,
    product: &mut Microkernel<'_, T, K, Strided<'_, T>>,
    mut column: Region,
) {
    let m = column.rows.end;
    macro_rules! tiles {
        ($height:tt, $rows:expr) => {{
            column.rows = $rows;
            if !Range::is_empty(&column.rows) {
                product.run::<S, $height, V>(isa, &column);
            }
        }};
    }
    if const { K::Algebra::FUSED } {
        // The heights differ by at most one, since a short tile has too few sums to hide their latency.
        let count = m.div_ceil(MR);
        let low = if m >= (MR - 1) * count { MR - 1 } else { m / count };
        let taller = (m - low * count) * (low + 1);
        for (height, rows) in [(low + 1, 0..taller), (low, taller..m)] {
            match height {
                1 => tiles!(1, rows),
                2 => tiles!(2, rows),
                3 if const { V * 8 <= S::REGISTERS } => tiles!(3, rows),
                4 if const { V * 8 <= S::REGISTERS } => tiles!(4, rows),
                5 if const { V * 8 <= S::REGISTERS } => tiles!(5, rows),
                MR if const { V * 8 <= S::REGISTERS } => tiles!(MR, rows),
                _ => assert!(rows.is_empty(), "a wide tile has at most two rows"),
            }
        }
        return;
    }
    // Two instructions a term need spare registers, and a witness for each term doubles those of a sum.
    let mut done = 0;
    if const { !K::WITNESSES || K::RUN.is_some() } {
        let height = if S::REGISTERS >= 32 { MR } else { 4 };
        done = if K::RUN.is_some() { m } else { m - m % height };
        if const { S::REGISTERS >= 32 } { tiles!(MR, 0..done) } else { tiles!(4, 0..done) }
    }
    if const { K::RUN.is_none() } {
        tiles!(2, done..m - m % 2);
        tiles!(1, m - m % 2..m);
    }
}
