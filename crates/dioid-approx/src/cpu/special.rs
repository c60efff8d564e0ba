//! Sums that meet an infinity, a NaN or an overflow, which the fast kernels do not follow.

use dioid_cpu::contract::{Order, gather_rows};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Result};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::Level;

use super::float::bits;
use super::{Factors, Unit, contiguous_order};

/// The least and the largest size among some values, as bits.
#[derive(Clone, Copy)]
pub struct Survey(i32, i32);

impl Survey {
    /// The survey of a matrix that has rows or columns.
    pub fn of(matrix: MatRef<'_, f32>) -> Self {
        let lines = if contiguous_order(matrix) == Order::Rows { matrix } else { matrix.t() };
        let (whole, mut survey) = (lines.as_slice(), Self(i32::MAX, 0));
        dispatch!(Level::current(), |_isa| {
            for i in 0..if whole.is_some() { 1 } else { lines.rows() } {
                for &value in whole.unwrap_or(lines.row(i)) {
                    let size = bits(value) & i32::MAX;
                    survey = Self(survey.0.min(size), survey.1.max(size));
                }
            }
        });
        survey
    }

    pub fn has_zeros(self) -> bool {
        self.0 < bits(f32::MIN_POSITIVE)
    }

    fn has_nan(self) -> bool {
        self.1 > bits(f32::INFINITY)
    }

    /// Whether neither these values, nor `other`'s, nor their products overflow when they are multiplied
    /// by a table's largest entry.
    pub fn is_ordinary_with(self, other: Self) -> bool {
        let [a, b] = [self, other].map(|survey| (survey.1 >> 23) - 127);
        a.max(b).max(a + b) <= 124
    }
}

/// Computes again, by the definition, each sum whose row and column are not ordinary together.
pub fn mend(
    unit: &dyn Unit,
    factors: Factors<'_, f32>,
    out: MatMut<'_, f32>,
    threads: Threads,
) -> Result<()> {
    let mut stores = (None, None);
    let lhs = gather_rows(&factors.lhs, &mut stores.0, threads)?;
    let rhs = gather_rows(&factors.rhs, &mut stores.1, threads)?;
    let mut columns = memory::with_capacity(rhs.rows())?;
    columns.extend((0..rhs.rows()).map(|j| Survey::of(rhs.row_block(j..j + 1))));
    let work = (rhs.rows() * rhs.cols()).saturating_mul(ELEMENT_WORK * unit.work());
    threads.rows(lhs.rows(), work, out, |rows, mut out, _| {
        for (slot, i) in rows.enumerate() {
            let row = Survey::of(lhs.row_block(i..i + 1));
            for (j, (sum, &column)) in out.row(slot).iter_mut().zip(&columns).enumerate() {
                if row.has_nan() || column.has_nan() {
                    *sum = f32::NAN;
                } else if !row.is_ordinary_with(column) {
                    *sum = dot(unit, factors.ordered([lhs.row(i), rhs.row(j)]));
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
