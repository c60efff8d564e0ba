//! Products that need no scratch memory, for a budget in which no tile fits. Each result reads its
//! terms where they lie, one at a time.

use std::ops::Range;

use dioid_cpu::float::Float;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Result};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Real;

use super::Items;
use super::driver::Operands;
use super::plan::{BAND, Form, OTHER, Plan};
use crate::band::overlap;
use crate::ring::Ring;

/// The work of one term.
const WORK: usize = 128;

/// One result's terms: their `k`, and the matrix row and column that they lie in.
struct Terms {
    inner: Range<usize>,
    at: [usize; 2],
}

impl Plan {
    /// The terms of the result that is stored at `[row, col]`.
    fn terms(&self, [row, col]: [usize; 2]) -> Terms {
        let (n, diagonals) = (self.n as i128, self.band.diagonals());
        // The `k` for which `[i, k]` is stored in a left band, and `[k, j]` in a right one.
        let left = |i: i128, band: Range<i128>| i - band.end + 1..i - band.start + 1;
        let right = |j: i128| j + diagonals.start..j + diagonals.end;
        let (i, j, inner) = match self.form {
            Form::DenseRows(_) => (row as i128, col, right(col as i128)),
            Form::DenseColumns(_) => (row as i128, col, left(row as i128, self.band.diagonals())),
            Form::Banded(other) => {
                let i = row as i128 + col as i128 + other.diagonals().start + diagonals.start;
                (
                    i,
                    row,
                    if (0..n).contains(&i) {
                        overlap(left(i, other.diagonals()), right(row as i128))
                    } else {
                        0..0
                    },
                )
            }
        };
        let inner = overlap(inner, 0..n);
        Terms {
            inner: if inner.is_empty() { 0..0 } else { inner.start as usize..inner.end as usize },
            at: [i as usize, j],
        }
    }

    /// Where each operand stores its factor of term `k`.
    #[inline]
    fn factors(&self, [i, j]: [usize; 2], k: usize) -> [[usize; 2]; 2] {
        let slot = |lu: isize, row: usize, col: usize| {
            [col, row.wrapping_sub(col).wrapping_add_signed(lu)]
        };
        match self.form {
            Form::Banded(other) => [slot(other.lu(), i, k), slot(self.band.lu(), k, j)],
            Form::DenseRows(_) => [[i, k], slot(self.band.lu(), k, j)],
            Form::DenseColumns(_) => [[k, j], slot(self.band.lu(), i, k)],
        }
    }
}

/// A result, as its best term and the sum of the weights. A real one is its value and 1.
fn summary<T: Real>(ring: Ring, factors: impl Iterator<Item = [T; 2]> + Clone) -> (T, f64) {
    if ring == Ring::Real {
        return (T::of(factors.map(|[a, b]| (a * b).as_f64()).sum()), 1.0);
    }
    let mut best = T::of(ring.zero());
    for [a, b] in factors.clone() {
        if a.is_nan() || b.is_nan() {
            return (T::nan(), 1.0);
        }
        // Opposite infinities give NaN, which is dropped: the zero absorbs.
        best = if ring == Ring::MinPlus { best.min(a + b) } else { best.max(a + b) };
    }
    (
        best,
        if ring == Ring::Log && best.is_finite() {
            factors.map(|[a, b]| weight(a + b, best)).sum()
        } else {
            1.0
        },
    )
}

fn weight<T: Real>(term: T, best: T) -> f64 {
    if term.is_nan() { 0.0 } else { (term - best).exp().as_f64() }
}

impl<F: Float> Operands<'_, F> {
    /// The factors of one result of an item.
    fn factors(&self, item: usize, terms: &Terms) -> impl Iterator<Item = [F::Wide; 2]> + Clone {
        let matrices = [OTHER, BAND]
            .map(|operand| self.matrices[operand](self.plan.batch.matrix_of(operand, item)));
        let (plan, at) = (self.plan, terms.at);
        terms.inner.clone().map(move |k| {
            let places = plan.factors(at, k);
            [OTHER, BAND].map(|operand| {
                matrices[operand].get(places[operand][0], places[operand][1]).widen()
            })
        })
    }

    pub(super) fn lean_product(&self, out: &mut [F]) -> Result<()> {
        let (plan, [rows, cols]) = (self.plan, self.plan.result_shape());
        let work = plan.band.width().min(plan.n).saturating_mul(WORK);
        Threads::ALL.rows(out.len(), work, out, |run, out, _| {
            for (slot, index) in out.iter_mut().zip(run) {
                let terms = plan.terms([index / cols % rows, index % cols]);
                let (best, sum) = summary(plan.ring, self.factors(index / cols / rows, &terms));
                *slot = F::narrow(if sum == 1.0 {
                    best
                } else {
                    F::Wide::of(best.as_f64() + sum.ln())
                });
            }
            Ok(())
        })
    }

    pub(super) fn lean_gradients(
        &self,
        cotangents: Items<'_, F>,
        mut out: [Option<&mut [F]>; 2],
    ) -> Result<()> {
        let (plan, mut stores) = (self.plan, [Vec::new(), Vec::new()]);
        let mut sums = [None, None];
        for (operand, (out, store)) in out.iter_mut().zip(&mut stores).enumerate() {
            let Some(out) = out else { continue };
            let (len, count) = (out.len(), plan.batch.matrices(operand));
            let wide = match F::as_wide_slice_mut(out) {
                Some(wide) => wide,
                None => {
                    *store = memory::zeroed(len)?;
                    store
                }
            };
            sums[operand] = Some(MatMut::new(wide, count, len / count));
        }
        // Items that share a matrix add to it in turn, on one thread.
        let threads = if plan.batch.broadcasts() { Threads::ONE } else { Threads::ALL };
        let work = plan
            .result_shape()
            .iter()
            .fold(plan.band.width().min(plan.n) * WORK, |work, &size| work.saturating_mul(size));
        threads.rows(plan.batch.items(), work, sums, |items, mut sums, _| {
            for item in items.clone() {
                let [other, band] = &mut sums;
                let own = [(OTHER, other), (BAND, band)].map(|(operand, sums)| {
                    let [rows, cols] = plan.operand_shape(operand);
                    Some(sums.as_mut()?.item(
                        plan.batch.matrix_of(operand, item) - items.start,
                        rows,
                        cols,
                    ))
                });
                self.add_gradients(item, cotangents, own);
            }
            Result::Ok(())
        })?;
        for (out, store) in out.into_iter().zip(stores).filter(|(_, store)| !store.is_empty()) {
            out.into_iter().for_each(|out| F::narrow_slice(&store, out));
        }
        Ok(())
    }

    fn add_gradients(
        &self,
        item: usize,
        cotangents: Items<'_, F>,
        mut sums: [Option<MatMut<'_, F::Wide>>; 2],
    ) {
        let (plan, cotangents, [rows, cols]) =
            (self.plan, cotangents(item), self.plan.result_shape());
        for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
            let (terms, g) = (plan.terms([row, col]), cotangents.get(row, col).widen());
            let factors = self.factors(item, &terms);
            let (best, sum) = if plan.ring == Ring::Real {
                Default::default()
            } else {
                summary(plan.ring, factors.clone())
            };
            if !best.as_f64().is_finite() {
                continue;
            }
            for (k, [a, b]) in terms.inner.clone().zip(factors) {
                let shares = match (
                    plan.ring,
                    if plan.ring == Ring::Log { weight(a + b, best) } else { 0.0 },
                ) {
                    (Ring::Real, _) => [g * b, g * a],
                    (Ring::Log, weight) if weight > 0.0 => [g * F::Wide::of(weight / sum); 2],
                    (Ring::MaxPlus | Ring::MinPlus, _) if a + b == best => [g; 2],
                    _ => continue,
                };
                for ((sums, [row, col]), share) in
                    sums.iter_mut().zip(plan.factors(terms.at, k)).zip(shares)
                {
                    sums.iter_mut().for_each(|sums| sums.row(row)[col] += share);
                }
                if matches!(plan.ring, Ring::MaxPlus | Ring::MinPlus) {
                    break;
                }
            }
        }
    }
}
