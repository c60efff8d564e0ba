//! The scalar fallback, for a budget in which no tile fits. It needs no scratch memory: each result
//! reads its terms where they lie, one at a time, and sums them in f64.

use std::ops::Range;

use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Result};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Real;
use dioid_tensor::internal::{FloatElement, Matrices};

use crate::band::overlap;
use crate::product::plan::{BAND, BandedPlan, OTHER, ProductForm};
use crate::ring::Ring;

/// The work of one term.
const WORK: usize = 128;

/// The result in row `i` and column `j` of a matrix, which has a term for each `k` in `inner`.
struct ResultEntry<'a> {
    plan: &'a BandedPlan,
    i: usize,
    j: usize,
    inner: Range<usize>,
}

impl<'a> ResultEntry<'a> {
    /// The result that is stored in a `row` and a `col`.
    fn new(plan: &'a BandedPlan, row: usize, col: usize) -> Self {
        let (all, diagonals) = (0..plan.n as i128, plan.band.diagonals());
        // The `k` for which `[i, k]` is stored in a left band, and `[k, j]` in a right one.
        let left = |i: i128, band: Range<i128>| i - band.end + 1..i - band.start + 1;
        let right = |j: usize| j as i128 + diagonals.start..j as i128 + diagonals.end;
        let (i, j, inner) = match plan.form {
            ProductForm::DenseRows(_) => (row as i128, col, right(col)),
            ProductForm::DenseColumns(_) => {
                (row as i128, col, left(row as i128, diagonals.clone()))
            }
            ProductForm::Banded(other) => {
                let i = row as i128 + col as i128 + other.diagonals().start + diagonals.start;
                let inner = overlap(left(i, other.diagonals()), right(row));
                (i, row, if all.contains(&i) { inner } else { 0..0 })
            }
        };
        let inner = overlap(inner, all);
        let inner = if inner.is_empty() { 0..0 } else { inner.start as usize..inner.end as usize };
        Self { plan, i: i as usize, j, inner }
    }

    /// The stored row and column of each operand's factor of term `k`.
    #[inline]
    fn positions(&self, k: usize) -> [[usize; 2]; 2] {
        let Self { plan, i, j, .. } = *self;
        let slot = |lu, row: usize, col| [col, row.wrapping_sub(col).wrapping_add_signed(lu)];
        match plan.form {
            ProductForm::Banded(other) => [slot(other.lu(), i, k), slot(plan.band.lu(), k, j)],
            ProductForm::DenseRows(_) => [[i, k], slot(plan.band.lu(), k, j)],
            ProductForm::DenseColumns(_) => [[k, j], slot(plan.band.lu(), i, k)],
        }
    }

    /// The two factors of each term, in one `item` of the batch.
    fn factors<F: FloatElement>(
        &self,
        operands: &[Matrices<'_, F>; 2],
        item: usize,
    ) -> impl Iterator<Item = [F::Wide; 2]> + Clone {
        let matrix = |side: usize| operands[side].get(self.plan.batch.matrix_of(side, item));
        let (other, band) = (matrix(OTHER), matrix(BAND));
        self.inner.clone().map(move |k| {
            let [[a_row, a_col], [b_row, b_col]] = self.positions(k);
            [other.get(a_row, a_col).widen(), band.get(b_row, b_col).widen()]
        })
    }
}

/// A log or tropical result, as its best term and the sum of the terms' weights beside that one.
fn best_and_weights<T: Real>(
    ring: Ring,
    factors: impl Iterator<Item = [T; 2]> + Clone,
) -> (T, f64) {
    let mut best = T::of(ring.zero());
    for [a, b] in factors.clone() {
        if a.is_nan() || b.is_nan() {
            return (T::nan(), 1.0);
        }
        // Opposite infinities give NaN, which is dropped: the zero absorbs.
        best = if ring == Ring::MinPlus { best.min(a + b) } else { best.max(a + b) };
    }
    let is_weighed = ring == Ring::Log && best.is_finite();
    (best, if is_weighed { factors.map(|[a, b]| weight(a + b, best)).sum() } else { 1.0 })
}

fn weight<T: Real>(term: T, best: T) -> f64 {
    if term.is_nan() { 0.0 } else { (term - best).exp().as_f64() }
}

pub fn product<F: FloatElement>(
    plan: &BandedPlan,
    operands: &[Matrices<'_, F>; 2],
    out: &mut [F],
) -> Result<()> {
    let [rows, cols] = plan.result_shape();
    let work = plan.band.width().min(plan.n).saturating_mul(WORK);
    Threads::ALL.rows(out.len(), work, out, |run, out, _| {
        for (slot, index) in out.iter_mut().zip(run) {
            let entry = ResultEntry::new(plan, index / cols % rows, index % cols);
            let factors = entry.factors(operands, index / cols / rows);
            *slot = F::narrow(if plan.ring == Ring::Real {
                F::Wide::of(factors.map(|[a, b]| (a * b).as_f64()).sum())
            } else {
                let (best, sum) = best_and_weights(plan.ring, factors);
                if sum == 1.0 { best } else { F::Wide::of(best.as_f64() + sum.ln()) }
            });
        }
        Ok(())
    })
}

pub fn gradients<F: FloatElement>(
    plan: &BandedPlan,
    operands: &[Matrices<'_, F>; 2],
    g: &Matrices<'_, F>,
    mut out: [Option<&mut [F]>; 2],
) -> Result<()> {
    // A 16-bit gradient is summed in a wide copy, which does not count as scratch.
    let (mut copies, mut sums) = ([Vec::new(), Vec::new()], [None, None]);
    for (operand, (out, copy)) in out.iter_mut().zip(&mut copies).enumerate() {
        let Some(out) = out else { continue };
        let (len, count) = (out.len(), plan.batch.matrices(operand));
        if F::as_wide_slice(out).is_none() {
            *copy = memory::zeroed(len)?;
        }
        let wide = F::as_wide_slice_mut(out).unwrap_or(copy);
        sums[operand] = Some(MatMut::new(wide, count, len / count));
    }
    // Items that share a matrix add to it one after another, on one thread.
    let threads = if plan.batch.broadcasts() { Threads::ONE } else { Threads::ALL };
    let [rows, cols] = plan.result_shape();
    let work = (plan.band.width().min(plan.n) * WORK).saturating_mul(rows).saturating_mul(cols);
    threads.rows(plan.batch.items(), work, sums, |items, [mut other, mut band], _| {
        for item in items.clone() {
            let mut sums = [(OTHER, &mut other), (BAND, &mut band)].map(|(operand, sums)| {
                let [rows, cols] = plan.operand_shape(operand);
                let slot = plan.batch.matrix_of(operand, item) - items.start;
                Some(sums.as_mut()?.item(slot, rows, cols))
            });
            let g = g.get(item);
            for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
                let entry = ResultEntry::new(plan, row, col);
                let factors = entry.factors(operands, item);
                add_gradients(&entry, factors, g.get(row, col).widen(), &mut sums);
            }
        }
        Result::Ok(())
    })?;
    for (out, copy) in out.into_iter().zip(copies).filter(|(_, copy)| !copy.is_empty()) {
        out.into_iter().for_each(|out| F::narrow_slice(&copy, out));
    }
    Ok(())
}

/// Passes the cotangent `g` of one result to its factors.
fn add_gradients<T: Real>(
    entry: &ResultEntry<'_>,
    factors: impl Iterator<Item = [T; 2]> + Clone,
    g: T,
    sums: &mut [Option<MatMut<'_, T>>; 2],
) {
    let ring = entry.plan.ring;
    let (best, sum) =
        if ring == Ring::Real { (T::zero(), 1.0) } else { best_and_weights(ring, factors.clone()) };
    if !best.is_finite() {
        return;
    }
    for (k, [a, b]) in entry.inner.clone().zip(factors) {
        let weight = if ring == Ring::Log { weight(a + b, best) } else { 0.0 };
        let shares = match ring {
            Ring::Real => [g * b, g * a],
            Ring::Log if weight > 0.0 => [g * T::of(weight / sum); 2],
            Ring::MaxPlus | Ring::MinPlus if a + b == best => [g; 2],
            _ => continue,
        };
        for ((sums, [row, col]), share) in sums.iter_mut().zip(entry.positions(k)).zip(shares) {
            sums.iter_mut().for_each(|sums| sums.row(row)[col] += share);
        }
        // Only the first of tied winners gets it.
        if matches!(ring, Ring::MaxPlus | Ring::MinPlus) {
            break;
        }
    }
}
