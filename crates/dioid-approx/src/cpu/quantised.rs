//! An 8-bit circuit between floats.
//!
//! With `q` the operands' codes and `z` their zero points, a sum of `k` products is
//!
//! ```text
//! scale_x · scale_w · (Σ table[qx, qw] - zw · Σ qx - zx · (Σ qw - k · zw))
//! ```
//!
//! Only the first sum depends on both the row and the column.

use dioid_cpu::contract::gather_rows;
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::Level;

use super::bytes::ByteTable;
use super::float::bits;
use super::lookup;
use super::unit::{SumJob, Unit};

/// This many entries of any table sum to less than 2³¹ in magnitude.
const EXACT_TERMS: usize = 1 << 15;

/// How one operand's values map to codes.
#[derive(Clone, Copy)]
pub struct Scale {
    pub scale: f32,
    pub zero_point: i32,
    pub signed: bool,
}

impl Scale {
    /// The least and the largest code.
    pub fn limits(signed: bool) -> [i32; 2] {
        if signed { [-128, 127] } else { [0, 255] }
    }

    /// The code of `x`. That of NaN is unspecified.
    #[inline(always)]
    fn code(self, x: f32) -> i32 {
        /// Adding this rounds a small number to an integer, which lands in the sum's low bits.
        const ROUNDER: f32 = (3 << 22) as f32;

        let [least, most] = Self::limits(self.signed).map(|code| (code - self.zero_point) as f32);
        bits((x / self.scale).max(least).min(most) + ROUNDER) - bits(ROUNDER) + self.zero_point
    }

    /// The codes' bit patterns, row-major, and each row's sum of codes.
    fn codes(
        self,
        matrix: MatRef<'_, f32>,
        threads: Threads,
    ) -> Result<(Scratch<u8>, Scratch<i64>)> {
        let (mut store, [rows, cols]) = (None, [matrix.rows(), matrix.cols()]);
        let matrix = gather_rows(&matrix, &mut store, threads)?;
        let (mut codes, mut sums) = (Scratch::matrix(rows, cols)?, Scratch::filled(rows, 0)?);
        let out = (codes.mat_mut(rows, cols), &mut sums[..]);
        threads.rows(rows, cols * ELEMENT_WORK, out, |rows, (mut codes, sums), _| {
            dispatch!(Level::current(), |_isa| {
                for ((slot, i), sum) in rows.clone().enumerate().zip(sums) {
                    for (byte, &x) in codes.row(slot).iter_mut().zip(matrix.row(i)) {
                        let code = self.code(x);
                        (*byte, *sum) = (code as u8, *sum + i64::from(code));
                    }
                }
            });
            Result::Ok(())
        })?;
        Ok((codes, sums))
    }
}

pub struct Quantised<'a> {
    pub table: &'a ByteTable,
    /// The activation's, and the weight's.
    pub scales: [Scale; 2],
}

impl Quantised<'_> {
    /// What one unit of a product of codes stands for.
    fn step(&self) -> f64 {
        f64::from(self.scales[0].scale) * f64::from(self.scales[1].scale)
    }
}

impl Unit for Quantised<'_> {
    fn work(&self) -> usize {
        lookup::WORK
    }

    fn products(&self, x: &[f32], w: &[f32], out: &mut [f32]) {
        let ([input, weight], step) = (self.scales, self.step());
        let (zx, zw) = (input.zero_point, weight.zero_point);
        dispatch!(Level::current(), |_isa| {
            for ((out, &x), &w) in out.iter_mut().zip(x).zip(w) {
                let (qx, qw) = (input.code(x), weight.code(w));
                let units = self.table.product(qx as u8, qw as u8) - zw * qx - zx * (qw - zw);
                let finite = x.is_finite() & w.is_finite();
                *out = if finite { (f64::from(units) * step) as f32 } else { x * w };
            }
        });
    }

    fn ordinary_sums(&self, job: SumJob<'_, f32>, _: bool, mut out: MatMut<'_, f32>) -> Result<()> {
        let [m, k, n] = [job.lhs.rows(), job.lhs.cols(), job.rhs.rows()];
        let ([left, right], step) = (job.ordered(self.scales), self.step());
        let (lhs, row_sums) = left.codes(job.lhs, job.threads)?;
        let (rhs, mut col_terms) = right.codes(job.rhs, job.threads)?;
        let [zl, zr] = [left, right].map(|scale| i64::from(scale.zero_point));
        col_terms.iter_mut().for_each(|sum| *sum = zl * (*sum - k as i64 * zr));

        // All parts of the inner dimension but the last go into `earlier`.
        let mut earlier = Scratch::filled(if k > EXACT_TERMS { m * n } else { n }, 0i64)?;
        let mut sums = Scratch::<i32>::matrix(m, n)?;
        for first in (0..k).step_by(EXACT_TERMS) {
            if first > 0 {
                earlier.iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += i64::from(sum));
            }
            let terms = first..k.min(first + EXACT_TERMS);
            let (lhs, rhs) =
                (lhs.mat(m, k).block(0..m, terms.clone()), rhs.mat(n, k).block(0..n, terms));
            let codes = SumJob { lhs, rhs, weight_first: job.weight_first, threads: job.threads };
            self.table.sums(codes, sums.mat_mut(m, n))?;
        }
        dispatch!(Level::current(), |_isa| {
            let rows = sums.chunks_exact(n).zip(earlier.chunks_exact(n).cycle());
            for (i, (sums, earlier)) in rows.enumerate() {
                let (row_term, out) = (zr * row_sums[i], out.row(i));
                for (((out, &sum), &earlier), &col_term) in
                    out.iter_mut().zip(sums).zip(earlier).zip(&*col_terms)
                {
                    *out = ((earlier + i64::from(sum) - row_term - col_term) as f64 * step) as f32;
                }
            }
        });
        Ok(())
    }
}
