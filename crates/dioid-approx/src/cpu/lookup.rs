//! Sums of products that come from a table: `sums[i, j] = Σ_p table[rows[i, p], columns[j, p]]`.
//!
//! Gathering each product is slow. So for each term, the products of *every* code with a panel of
//! columns are first copied into a *subtable*. A row then picks whole vectors of it by its code:
//!
//! ```text
//! for each band of rows and panel of columns, on any thread
//!     for each block of terms, whose subtables fill half of L2
//!         subtable[p][code, j] = table[code, columns[j, p]]
//!         for each row i
//!             sums[i, ..] += Σ_p subtable[p][rows[i, p], ..]
//! ```
//!
//! This is not the contraction driver, because an operand grows 128 or 256 times as it is packed. Blocks
//! are about 16 terms deep where the driver's are 256, and must meet hundreds of rows to pay.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, Split, Threads, pieces};
use dioid_cpu::simd::{Isa, Lane, Level, MAX_LANES, prefetch};
use dioid_cpu::transpose::transpose;
use dioid_cpu::tuning::subtable_values;

use super::unit::SumJob;

/// The vectors of sums that a row holds at a time.
const VECTORS: usize = 4;
/// The most terms between loading and storing them.
const MOST_DEPTH: usize = 32;
/// The work of a product that is added as part of a vector, and of one that is looked up alone.
pub const WORK: usize = 5;
const DIRECT_WORK: usize = 64;

/// A table that is indexed by the code of a column's operand, and then by that of a row's.
pub trait Lookup: Sync {
    type Operand: Copy + Default + Sync;
    type Sum: Lane;
    /// The columns whose products share a lane of a subtable.
    const PER_LANE: usize;

    /// The rows of a subtable.
    fn codes(&self) -> usize;

    /// Writes one vector of each code's products with a vector's worth of `columns`.
    fn tabulate<S: Isa>(&self, isa: S, columns: &[Self::Operand], to: MatMut<'_, Self::Sum>);

    /// Adds the products of one `row` to its sums. Each term has a subtable `V` vectors wide.
    fn add<S: Isa, const V: usize>(
        &self,
        isa: S,
        row: MatRef<'_, Self::Operand>,
        subtables: &[Self::Sum],
        sums: &mut [Self::Sum],
    );

    /// The sum of products of two single rows.
    fn dot(&self, row: MatRef<'_, Self::Operand>, column: MatRef<'_, Self::Operand>) -> Self::Sum;
}

/// The cost of one term of sums whose columns are tabulated, in additions of a `vector` of products.
/// Tabulating one of the `codes` costs about twice as much as a row's use of it.
pub fn cost([rows, cols]: [usize; 2], codes: usize, vector: usize) -> u128 {
    (rows + 2 * codes) as u128 * cols.div_ceil(vector) as u128
}

/// The sums of a `job`. The first table has a row for each of the activation's codes, and the second
/// for each of the weight's.
pub fn sums<L: Lookup>(
    tables: [&L; 2],
    job: SumJob<'_, L::Operand>,
    mut out: MatMut<'_, L::Sum>,
) -> Result<()> {
    let (SumJob { lhs, rhs, threads, .. }, level) = (job, Level::current());
    let ([m, k, n], [by_lhs, by_rhs]) = ([lhs.rows(), lhs.cols(), rhs.rows()], job.ordered(tables));
    let vector = level.lanes::<L::Sum>() * L::PER_LANE;
    let cost = |rows, cols| cost([rows, cols], by_rhs.codes(), vector);
    // A product that is looked up alone costs as much as a vector of them.
    if k == 0 || m as u128 * n as u128 <= cost(m, n).min(cost(n, m)) {
        let work = k.saturating_mul(DIRECT_WORK);
        return threads.rows(m, n.saturating_mul(work), out.reborrow(), |rows, out, threads| {
            let work = work.saturating_mul(rows.len());
            threads.runs(Cut::Cols, n, 16, work, out, |cols, mut out, _| {
                for (slot, i) in rows.clone().enumerate() {
                    for (sum, j) in out.row(slot).iter_mut().zip(cols.clone()) {
                        *sum = by_rhs.dot(lhs.row_block(i..i + 1), rhs.row_block(j..j + 1));
                    }
                }
                Ok(())
            })
        });
    }
    let is_transposed = cost(n, m) < cost(m, n);
    let lookups = match is_transposed {
        true => LookupJob { table: by_lhs, rows: rhs, columns: lhs, level },
        false => LookupJob { table: by_rhs, rows: lhs, columns: rhs, level },
    };
    lookups.run(OrientedSums { sums: out, is_transposed }, threads)
}

/// Where a job's sums go, perhaps transposed.
struct OrientedSums<'a, T> {
    sums: MatMut<'a, T>,
    is_transposed: bool,
}

impl<T: Lane> Split for OrientedSums<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { sums, is_transposed } = self;
        let (first, rest) = sums.split(match cut {
            Cut::Rows(at) if is_transposed => Cut::Cols(at),
            Cut::Cols(at) if is_transposed => Cut::Rows(at),
            cut => cut,
        });
        (Self { sums: first, is_transposed }, Self { sums: rest, is_transposed })
    }
}

impl<T: Lane> OrientedSums<'_, T> {
    fn write(&mut self, level: Level, [row, col]: [usize; 2], block: MatRef<'_, T>) {
        let (rows, cols) = (row..row + block.rows(), col..col + block.cols());
        if self.is_transposed {
            return transpose(level, block, self.sums.block(cols, rows));
        }
        let mut to = self.sums.block(rows, cols);
        (0..block.rows()).for_each(|i| to.row(i).copy_from_slice(block.row(i)));
    }
}

struct LookupJob<'a, L: Lookup> {
    table: &'a L,
    rows: MatRef<'a, L::Operand>,
    /// The operand that is tabulated. Each of its rows is a column of the sums.
    columns: MatRef<'a, L::Operand>,
    level: Level,
}

impl<L: Lookup> LookupJob<'_, L> {
    fn run(&self, out: OrientedSums<'_, L::Sum>, threads: Threads) -> Result<()> {
        let [m, k, n] = [self.rows.rows(), self.rows.cols(), self.columns.rows()];
        let width = VECTORS * self.level.lanes::<L::Sum>();
        // A band's sums stay in L2, unless that would leave too few rows to use each subtable.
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
        let subtable = codes * vectors * lanes;
        let depth = (subtable_values(lanes) / subtable).clamp(1, MOST_DEPTH.min(rows.cols()));
        let mut subtables = Scratch::new(depth * subtable)?;
        let width = vectors * lanes * L::PER_LANE;
        let mut sums = Scratch::filled(rows.rows() * width, L::Sum::default())?;
        for terms in pieces(0..rows.cols(), depth) {
            let subtables = &mut subtables[..terms.len() * subtable];
            self.tabulate(columns.block(0..columns.rows(), terms.clone()), subtables, vectors);
            let rows = rows.block(0..rows.rows(), terms);
            match vectors {
                4 if const { L::PER_LANE == 1 } => self.add::<4>(rows, subtables, &mut sums),
                2 => self.add::<2>(rows, subtables, &mut sums),
                _ => self.add::<1>(rows, subtables, &mut sums),
            }
        }
        finish(sums.mat(rows.rows(), width).block(0..rows.rows(), 0..columns.rows()));
        Ok(())
    }

    fn tabulate(&self, columns: MatRef<'_, L::Operand>, subtables: &mut [L::Sum], vectors: usize) {
        // Each column is read in one go, because columns that lie a page apart evict each other from L1.
        let mut terms = [[L::Operand::default(); VECTORS * MAX_LANES]; MOST_DEPTH];
        for j in 0..columns.rows() {
            for p in 0..columns.cols() {
                terms[p][j] = columns.get(j, p);
            }
        }
        dispatch!(self.level, |isa| {
            let (lanes, codes) = (isa.lanes::<L::Sum>(), self.table.codes());
            for (p, subtable) in subtables.chunks_exact_mut(codes * vectors * lanes).enumerate() {
                let mut subtable = MatMut::new(subtable, codes, vectors * lanes);
                for v in 0..vectors {
                    let columns = &terms[p][v * lanes * L::PER_LANE..][..lanes * L::PER_LANE];
                    let to = subtable.block(0..codes, v * lanes..(v + 1) * lanes);
                    self.table.tabulate(isa, columns, to);
                }
            }
        });
    }

    fn add<const V: usize>(
        &self,
        rows: MatRef<'_, L::Operand>,
        subtables: &[L::Sum],
        sums: &mut [L::Sum],
    ) {
        /// Rows may lie a page apart, where the hardware fetches nothing ahead.
        const AHEAD: isize = 8;

        dispatch!(self.level, |isa| {
            let width = V * isa.lanes::<L::Sum>() * L::PER_LANE;
            for (i, sums) in sums.chunks_exact_mut(width).enumerate() {
                let row = rows.row_block(i..i + 1);
                prefetch(row.as_ptr().wrapping_offset(rows.strides()[0].wrapping_mul(AHEAD)));
                self.table.add::<_, V>(isa, row, subtables, sums);
            }
        });
    }
}
