//! Sums that meet an infinity, a NaN or an overflow.
//!
//! The fast kernels do not follow the rules for those. So one pass finds the range of each operand's
//! magnitudes, and the sums that may have met such a value are recomputed from the definition.

use dioid_cpu::contract::{Order, gather_rows};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, collected};
use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::simd::Level;

use super::float::bits;
use super::unit::{SumJob, Unit, contiguous_order};

/// The sums of any operands.
pub fn sums(unit: &dyn Unit, job: SumJob<'_, f32>, mut out: MatMut<'_, f32>) -> Result<()> {
    if job.lhs.cols() == 0 {
        out.fill(0.0);
        return Ok(());
    }
    let (given, mut stores) = ([job.lhs, job.rhs], [None, None]);
    let mut dense = given;
    for ((dense, given), store) in dense.iter_mut().zip(&given).zip(&mut stores) {
        if !given.has_rows() && !given.t().has_rows() {
            *dense = gather_rows(given, store, job.threads)?;
        }
    }
    let job = SumJob { lhs: dense[0], rhs: dense[1], ..job };
    let [left, right] = dense.map(Magnitudes::of);
    unit.ordinary_sums(job, right.has_zeros(), out.reborrow())?;
    if left.is_ordinary_with(right) { Ok(()) } else { recompute(unit, job, out) }
}

/// The least and the largest magnitude among some values. As bits, magnitudes are ordered as integers.
#[derive(Clone, Copy)]
struct Magnitudes {
    least: i32,
    most: i32,
}

impl Magnitudes {
    /// The range of a matrix whose rows or columns are slices.
    fn of(matrix: MatRef<'_, f32>) -> Self {
        let lines = if contiguous_order(matrix) == Order::Rows { matrix } else { matrix.t() };
        let (whole, mut range) = (lines.as_slice(), Self { least: i32::MAX, most: 0 });
        dispatch!(Level::current(), |_isa| {
            for i in 0..if whole.is_some() { 1 } else { lines.rows() } {
                for &value in whole.unwrap_or(lines.row(i)) {
                    let size = bits(value) & i32::MAX;
                    range = Self { least: range.least.min(size), most: range.most.max(size) };
                }
            }
        });
        range
    }

    fn has_zeros(self) -> bool {
        self.least < bits(f32::MIN_POSITIVE)
    }

    fn has_nan(self) -> bool {
        self.most > bits(f32::INFINITY)
    }

    /// Whether neither these values, nor `other`'s, nor their products overflow when they are multiplied
    /// by a table's largest entry.
    fn is_ordinary_with(self, other: Self) -> bool {
        let [a, b] = [self, other].map(|range| (range.most >> 23) - 127);
        a.max(b).max(a + b) <= 124
    }
}

/// Computes again, by the definition, each sum whose row and column are not ordinary together.
fn recompute(unit: &dyn Unit, job: SumJob<'_, f32>, out: MatMut<'_, f32>) -> Result<()> {
    let mut stores = (None, None);
    let lhs = gather_rows(&job.lhs, &mut stores.0, job.threads)?;
    let rhs = gather_rows(&job.rhs, &mut stores.1, job.threads)?;
    let columns = (0..rhs.rows()).map(|j| Magnitudes::of(rhs.row_block(j..j + 1)));
    let columns = collected(rhs.rows(), columns)?;
    let work = (rhs.rows() * rhs.cols()).saturating_mul(ELEMENT_WORK * unit.work());
    job.threads.rows(lhs.rows(), work, out, |rows, mut out, _| {
        for (slot, i) in rows.enumerate() {
            let row = Magnitudes::of(lhs.row_block(i..i + 1));
            for (j, (sum, &column)) in out.row(slot).iter_mut().zip(&columns).enumerate() {
                if row.has_nan() || column.has_nan() {
                    *sum = f32::NAN;
                } else if !row.is_ordinary_with(column) {
                    *sum = dot(unit, job.ordered([lhs.row(i), rhs.row(j)]));
                }
            }
        }
        Ok(())
    })
}

fn dot(unit: &dyn Unit, [x, w]: [&[f32]; 2]) -> f32 {
    let (mut products, mut sums) = ([0.0; 256], [0.0; 8]);
    for (x, w) in x.chunks(products.len()).zip(w.chunks(products.len())) {
        let (used, rest) = products.split_at_mut(x.len());
        unit.products(x, w, used);
        rest.fill(0.0);
        for products in products.as_chunks::<8>().0 {
            sums.iter_mut().zip(products).for_each(|(sum, &product)| *sum += f64::from(product));
        }
    }
    sums.iter().sum::<f64>() as f32
}
