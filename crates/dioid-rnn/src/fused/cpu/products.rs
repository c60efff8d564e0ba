//! Scratch matrices and the layers' products on them, which threads share by their outputs.

use std::convert::Infallible;

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, Threads};
use dioid_cpu::simd::{self, Level, MAX_LANES, Real, Vector};
use dioid_cpu::transpose::transpose;

use crate::fused::plan::{RnnPlan, padded};

/// The threads of the backward pass, whose products follow each other closely.
pub const AWAKE: Threads = Threads::ALL.awake();

/// Threads get multiples of this many rows: whole tiles, and whole vectors of a transpose.
const ROW_STEP: usize = 48;
/// Threads get multiples of this many columns, which are whole panels at every SIMD level.
const COL_STEP: usize = 4 * MAX_LANES;
/// The rows of a left operand that are transposed at once, into L2.
const MC: usize = 2 * ROW_STEP;

/// A scratch matrix whose rows start on cache lines.
pub struct PaddedRows<T> {
    values: Scratch<T>,
    rows: usize,
    cols: usize,
    stride: usize,
}

impl<T: Real> PaddedRows<T> {
    /// A matrix whose contents are unspecified.
    pub fn new(rows: usize, cols: usize) -> Result<Self> {
        // With an odd number of lines to a row, the rows of a tile fall in different cache sets.
        let stride = if cols == 0 { 0 } else { padded::<T>(cols) | padded::<T>(1) };
        Ok(Self { values: Scratch::matrix(rows, stride)?, rows, cols, stride })
    }

    pub fn zeros(rows: usize, cols: usize) -> Result<Self> {
        let mut zeros = Self::new(rows, cols)?;
        zeros.values.fill(T::zero());
        Ok(zeros)
    }

    /// The first `rows` rows.
    #[inline]
    pub fn top(&self, rows: usize) -> MatRef<'_, T> {
        MatRef::strided(&self.values, 0, [rows, self.cols], [self.stride as isize, 1])
    }

    #[inline]
    pub fn top_mut(&mut self, rows: usize) -> MatMut<'_, T> {
        MatMut::strided(&mut self.values, rows, self.cols, self.stride)
    }

    #[inline]
    pub fn all_mut(&mut self) -> MatMut<'_, T> {
        self.top_mut(self.rows)
    }
}

/// Copies each row of `from` to the start of that of `to`.
pub fn copy_rows<T: Real>(from: MatRef<'_, T>, to: &mut MatMut<'_, T>) {
    for i in 0..from.rows() {
        to.row(i)[..from.cols()].copy_from_slice(from.row(i));
    }
}

/// `sums += row` for each row of `terms`.
pub fn add_rows<T: Real>(level: Level, terms: MatRef<'_, T>, sums: &mut [T]) {
    dispatch!(level, |isa| {
        for i in 0..terms.rows() {
            simd::update(
                isa,
                [terms.row(i)],
                sums,
                #[inline(always)]
                |sum: Vector<T, _>, [term]| sum + term,
            );
        }
    });
}

/// The cost of multiplying `rows` rows by one weight. With fewer than 8, loading it sets the pace.
pub fn row_work(rows: usize) -> usize {
    rows.max(8)
}

/// Into how many groups `threads` threads should cut `rows` rows. Each group reads all the weights in
/// every round, so if threads could share a round instead, a group needs enough rows to pay for that.
pub fn group_count(plan: &RnnPlan, rows: usize, threads: usize) -> usize {
    let shares_rounds = Threads::ALL.count(row_work(1).saturating_mul(plan.round_weights())) > 1;
    threads.min(if shares_rounds { rows / row_work(1) } else { rows }).max(1)
}

/// Multiplies `lhs` by the columns of `rhs` that start at `col`.
pub fn multiply<T: Real>(
    lhs: MatRef<'_, T>,
    rhs: &Packed<T>,
    col: usize,
    sums: MatMut<'_, T>,
    accum: Accum,
    threads: Threads,
) {
    let (m, k, n) = (lhs.rows(), lhs.cols(), sums.cols());
    if threads == Threads::ONE {
        return rhs.multiply(lhs, col, sums, accum);
    }
    let Ok(()) = if m / ROW_STEP > n / COL_STEP {
        threads.runs(Cut::Rows, m, ROW_STEP, k * n, sums, |rows, sums, _| {
            rhs.multiply(lhs.row_block(rows), col, sums, accum);
            Ok::<_, Infallible>(())
        })
    } else {
        threads.runs(Cut::Cols, n, COL_STEP, k * row_work(m), sums, |cols, sums, _| {
            rhs.multiply(lhs, col + cols.start, sums, accum);
            Ok(())
        })
    };
}

/// Multiplies `lhsᵀ` by each of `rhs`, and transposes it only once for both.
pub fn multiply_transposed<T: Real>(
    lhs: MatRef<'_, T>,
    rhs: [Option<&Packed<T>>; 2],
    sums: [Option<MatMut<'_, T>>; 2],
    accum: Accum,
) -> Result<()> {
    let (k, m, level) = (lhs.rows(), lhs.cols(), Level::current());
    let work = k * sums.iter().flatten().map(MatMut::cols).sum::<usize>();
    AWAKE.runs(Cut::Rows, m, ROW_STEP, work, sums, |run, mut sums, threads| {
        let mut transposed = PaddedRows::new(MC.min(run.len()), k)?;
        for start in (0..run.len()).step_by(MC) {
            let rows = start..run.len().min(start + MC);
            let from = lhs.block(0..k, run.start + rows.start..run.start + rows.end);
            transpose(level, from, transposed.top_mut(rows.len()));
            for (rhs, sums) in rhs.iter().flatten().zip(sums.iter_mut().flatten()) {
                let sums = sums.row_block(rows.clone());
                multiply(transposed.top(rows.len()), rhs, 0, sums, accum, threads);
            }
        }
        Ok(())
    })
}
