//! Sums of products that come from a table.
//!
//! For one term, the products of *every* code with a panel of one operand are the table's rows for that
//! panel, transposed. Once they are laid out, each row of the other operand picks whole vectors by its
//! code, and nothing is gathered. The layouts of a few terms stay in L2 while all rows pass.
//!
//! This is not the contraction driver because an operand grows 128 or 256 times as it is packed: blocks
//! are about 16 terms deep where the driver's are 256, and must meet hundreds of rows to pay.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, Split, Threads, pieces};
use dioid_cpu::simd::{Isa, Lane, Level, MAX_LANES, prefetch};
use dioid_cpu::transpose::transpose;

use super::Factors;

/// The vectors of sums that a row holds at a time.
const VECTORS: usize = 4;
/// The most terms between loading and storing them.
const MOST_DEPTH: usize = 32;
/// The work of a product that is added as part of a vector, and of one that is looked up alone.
pub const WORK: usize = 5;
const DIRECT_WORK: usize = 64;

/// A table, by the code of a column's operand and then of a row's.
pub trait Lookup: Sync {
    type Operand: Copy + Default + Sync;
    type Sum: Lane;
    /// The columns whose products share a lane of a layout.
    const PER_LANE: usize;

    /// The rows of a layout.
    fn codes(&self) -> usize;

    /// Writes one vector of each code's products with the first of `columns`.
    fn lay_out<S: Isa>(
        &self,
        isa: S,
        columns: &[Self::Operand; 2 * MAX_LANES],
        to: MatMut<'_, Self::Sum>,
    );

    /// Adds the products of one `row` to its sums. Each term has a layout `V` vectors wide.
    fn add<S: Isa, const V: usize>(
        &self,
        isa: S,
        row: MatRef<'_, Self::Operand>,
        layouts: &[Self::Sum],
        sums: &mut [Self::Sum],
    );

    /// The sum of products of two single rows.
    fn dot(&self, row: MatRef<'_, Self::Operand>, column: MatRef<'_, Self::Operand>) -> Self::Sum;
}

/// The sums of `factors`. `tables` are by the activation's code first, and by the weight's.
pub fn sums<L: Lookup>(
    tables: [&L; 2],
    factors: Factors<'_, L::Operand>,
    mut out: MatMut<'_, L::Sum>,
    threads: Threads,
) -> Result<()> {
    let (Factors { lhs, rhs, .. }, level) = (factors, Level::current());
    let ([m, k, n], [by_lhs, by_rhs]) =
        ([lhs.rows(), lhs.cols(), rhs.rows()], factors.ordered(tables));
    // Laying out a code costs about twice as much as a row's use of it, and a lone product as a vector.
    let vector = level.lanes::<L::Sum>() * L::PER_LANE;
    let cost = |rows: usize, cols: usize| {
        (rows + 2 * by_rhs.codes()) as u128 * cols.div_ceil(vector) as u128
    };
    if k == 0 || m as u128 * n as u128 <= cost(m, n).min(cost(n, m)) {
        let work = k.saturating_mul(DIRECT_WORK);
        return threads.rows(m, n.saturating_mul(work), out.reborrow(), |rows, out, threads| {
            threads.runs(
                Cut::Cols,
                n,
                16,
                work.saturating_mul(rows.len()),
                out,
                |cols, mut out, _| {
                    for (slot, i) in rows.clone().enumerate() {
                        for (sum, j) in out.row(slot).iter_mut().zip(cols.clone()) {
                            *sum = by_rhs.dot(lhs.row_block(i..i + 1), rhs.row_block(j..j + 1));
                        }
                    }
                    Ok(())
                },
            )
        });
    }
    let flipped = cost(n, m) < cost(m, n);
    let job = match flipped {
        true => Job { table: by_lhs, rows: rhs, columns: lhs, level },
        false => Job { table: by_rhs, rows: lhs, columns: rhs, level },
    };
    job.run(Output { sums: out, flipped }, threads)
}

/// Where a job's sums go, perhaps transposed.
struct Output<'a, T> {
    sums: MatMut<'a, T>,
    flipped: bool,
}

impl<T: Lane> Split for Output<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { sums, flipped } = self;
        let (first, rest) = sums.split(match cut {
            Cut::Rows(at) if flipped => Cut::Cols(at),
            Cut::Cols(at) if flipped => Cut::Rows(at),
            cut => cut,
        });
        (Self { sums: first, flipped }, Self { sums: rest, flipped })
    }
}

impl<T: Lane> Output<'_, T> {
    fn write(&mut self, level: Level, [row, col]: [usize; 2], block: MatRef<'_, T>) {
        let (rows, cols) = (row..row + block.rows(), col..col + block.cols());
        if self.flipped {
            return transpose(level, block, self.sums.block(cols, rows));
        }
        let mut to = self.sums.block(rows, cols);
        (0..block.rows()).for_each(|i| to.row(i).copy_from_slice(block.row(i)));
    }
}

struct Job<'a, L: Lookup> {
    table: &'a L,
    rows: MatRef<'a, L::Operand>,
    /// The operand that is laid out. Each of its rows is a column of the sums.
    columns: MatRef<'a, L::Operand>,
    level: Level,
}

impl<L: Lookup> Job<'_, L> {
    fn run(&self, out: Output<'_, L::Sum>, threads: Threads) -> Result<()> {
        let [m, k, n] = [self.rows.rows(), self.rows.cols(), self.columns.rows()];
        let width = VECTORS * self.level.lanes::<L::Sum>();
        // A band's sums stay in L2, unless that would leave too few rows to use each layout.
        let height = (4 * self.table.codes()).max(1024);
        let work = k.saturating_mul(WORK);
        threads.runs(Cut::Cols, n, width, work.saturating_mul(m), out, |cols, out, threads| {
            let (work, bands) = (work.saturating_mul(cols.len()), m.div_ceil(height));
            let step = m.div_ceil(bands.next_multiple_of(threads.count(work.saturating_mul(m))));
            threads.runs(Cut::Rows, m, step, work, out, |rows, mut out, _| {
                for band in pieces(rows.clone(), step) {
                    for panel in pieces(cols.clone(), width) {
                        let place = [band.start - rows.start, panel.start - cols.start];
                        self.block(band.clone(), panel, |sums| out.write(self.level, place, sums))?;
                    }
                }
                Ok(())
            })
        })
    }

    fn block(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        finish: impl FnOnce(MatRef<'_, L::Sum>),
    ) -> Result<()> {
        let (rows, columns) = (self.rows.row_block(rows), self.columns.row_block(cols));
        let (lanes, codes) = (self.level.lanes::<L::Sum>(), self.table.codes());
        let vectors = columns.rows().div_ceil(lanes * L::PER_LANE).next_power_of_two();
        // Half of L2, which CPUs with wider vectors have more of.
        let (layout, room) = (codes * vectors * lanes, lanes << 13);
        let depth = (room / layout).clamp(1, MOST_DEPTH.min(rows.cols()));
        let mut layouts = Scratch::new(depth * layout)?;
        let width = vectors * lanes * L::PER_LANE;
        let mut sums = Scratch::filled(rows.rows() * width, L::Sum::default())?;
        for terms in pieces(0..rows.cols(), depth) {
            let layouts = &mut layouts[..terms.len() * layout];
            self.lay_out(columns.block(0..columns.rows(), terms.clone()), layouts, vectors);
            let rows = rows.block(0..rows.rows(), terms);
            match vectors {
                4 if const { L::PER_LANE == 1 } => self.add::<4>(rows, layouts, &mut sums),
                2 => self.add::<2>(rows, layouts, &mut sums),
                _ => self.add::<1>(rows, layouts, &mut sums),
            }
        }
        finish(sums.mat(rows.rows(), width).block(0..rows.rows(), 0..columns.rows()));
        Ok(())
    }

    fn lay_out(&self, columns: MatRef<'_, L::Operand>, layouts: &mut [L::Sum], vectors: usize) {
        dispatch!(self.level, |isa| {
            let (lanes, codes) = (isa.lanes::<L::Sum>(), self.table.codes());
            for (p, layout) in layouts.chunks_exact_mut(codes * vectors * lanes).enumerate() {
                let mut layout = MatMut::new(layout, codes, vectors * lanes);
                for v in 0..vectors {
                    let mut operands = [L::Operand::default(); 2 * MAX_LANES];
                    let first = v * lanes * L::PER_LANE;
                    for j in first..columns.rows().min(first + lanes * L::PER_LANE) {
                        operands[j - first] = columns.get(j, p);
                    }
                    let to = layout.block(0..codes, v * lanes..(v + 1) * lanes);
                    self.table.lay_out(isa, &operands, to);
                }
            }
        });
    }

    fn add<const V: usize>(
        &self,
        rows: MatRef<'_, L::Operand>,
        layouts: &[L::Sum],
        sums: &mut [L::Sum],
    ) {
        /// Rows may lie a page apart, where the hardware fetches nothing ahead.
        const AHEAD: isize = 8;

        dispatch!(self.level, |isa| {
            let width = V * isa.lanes::<L::Sum>() * L::PER_LANE;
            for (i, sums) in sums.chunks_exact_mut(width).enumerate() {
                let row = rows.row_block(i..i + 1);
                prefetch(row.as_ptr().wrapping_offset(rows.strides()[0].wrapping_mul(AHEAD)));
                self.table.add::<_, V>(isa, row, layouts, sums);
            }
        });
    }
}
