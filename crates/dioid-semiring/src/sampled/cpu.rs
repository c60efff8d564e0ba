//! Drawing each result's term, by inverting the distribution function of its softmax.

use dioid_cpu::contract::{Transposed, for_products, gather_rows};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::{dispatch, logspace, memory};
use dioid_tensor::Result;
use dioid_tensor::internal::{FloatElement, Matrices, Operands, by_item};
use dioid_tensor::op::ForwardContext;

use crate::log::cpu::EXACT_WORK;
use crate::wide::{Batch, WideOperands};

pub fn draw_terms<F: FloatElement>(cx: &mut ForwardContext<'_>) -> Result<()> {
    let (operands, g) = (Operands::<F>::new(cx)?, Matrices::<F>::new(cx.input(3)?)?);
    let (uniform, out) = (Matrices::new(cx.input(2)?)?, by_item(cx.output(0)?, operands.count));
    Ok(draw_all(WideOperands::new(&operands), &g, &uniform, out)?)
}

fn draw_all<T: Real>(
    WideOperands { lhs, rhs, count, size: [m, k, n] }: WideOperands<'_, T>,
    cotangent: &dyn Batch<T>,
    uniform: &Matrices<'_, f64>,
    out: MatMut<'_, i32>,
) -> memory::Result<()> {
    let (level, work) = (Level::current(), k.saturating_mul(EXACT_WORK));
    for_products(count, [m, work, n], out, |items, mut out, threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let (a, b, g) = (lhs.item(item), rhs.item(item), cotangent.item(item));
            let (columns, uniform) = (Transposed(&b), uniform.get(item));
            let mut stores = (None, None, None);
            let a = gather_rows(&a, &mut stores.0, threads)?;
            let columns = gather_rows(&columns, &mut stores.1, threads)?;
            let g = gather_rows(&g, &mut stores.2, threads)?;
            threads.rows(m, work.saturating_mul(n), out.item(slot, m, n), |rows, mut out, _| {
                out.fill(-1);
                for (slot, i) in rows.enumerate() {
                    for j in (0..n).filter(|&j| !g.get(i, j).is_zero()) {
                        let term =
                            draw(level, k, &mut [a.row(i), columns.row(j)], uniform.get(i, j));
                        out.row(slot)[j] = term.map_or(-1, |term| term as i32);
                    }
                }
                Ok(())
            })
        })
    })
}

/// One result's factors, a chunk of terms at a time.
trait FactorChunks<T> {
    /// The factors of the terms from `start` on, or of the first few of those.
    fn chunk_at(&mut self, start: usize) -> [&[T]; 2];
}

impl<T> FactorChunks<T> for [&[T]; 2] {
    fn chunk_at(&mut self, start: usize) -> [&[T]; 2] {
        [&self[0][start..], &self[1][start..]]
    }
}

/// Factors that are gathered from two matrices of one row.
struct GatheredFactors<'a, F: Float> {
    rows: [MatRef<'a, F>; 2],
    chunk: [[F::Wide; 256]; 2],
    /// Where the chunk that is held starts.
    start: Option<usize>,
}

impl<F: Float> FactorChunks<F::Wide> for GatheredFactors<'_, F> {
    fn chunk_at(&mut self, start: usize) -> [&[F::Wide]; 2] {
        let len = self.chunk[0].len().min(self.rows[0].cols() - start);
        if self.start.replace(start) != Some(start) {
            for (row, chunk) in self.rows.iter().zip(&mut self.chunk) {
                for (slot, at) in chunk[..len].iter_mut().zip(start..) {
                    *slot = row.get(0, at).widen();
                }
            }
        }
        [&self.chunk[0][..len], &self.chunk[1][..len]]
    }
}

/// The term that a result draws, from factors that lie in two matrices of one row. It allocates nothing.
pub fn draw_in_place<F: Float>(
    lhs: MatRef<'_, F>,
    rhs: MatRef<'_, F>,
    uniform: f64,
) -> Option<usize> {
    let mut factors =
        GatheredFactors { rows: [lhs, rhs], chunk: [[F::Wide::default(); 256]; 2], start: None };
    draw(Level::current(), lhs.cols(), &mut factors, uniform)
}

/// The term at which the running sum of weights passes `uniform` of their total.
///
/// The sums are in f64 and in the terms' order, so that the SIMD level does not move the boundaries.
/// The function is never inlined, which lets other crates use this crate's machine code for it.
#[inline(never)]
fn draw<T: Real>(
    level: Level,
    terms: usize,
    factors: &mut dyn FactorChunks<T>,
    uniform: f64,
) -> Option<usize> {
    dispatch!(level, |isa| {
        let (mut top, mut start) = (T::neg_infinity(), 0);
        while start < terms {
            let [a, b] = factors.chunk_at(start);
            (top, start) = (top.max(logspace::largest_term(isa, a, b)), start + a.len());
        }
        if !top.is_finite() {
            return None;
        }
        // The first pass finds the total, and the second the term.
        let (mut goal, mut drawn) = (f64::INFINITY, None);
        for _ in 0..2 {
            let (mut sum, mut start) = (0.0, 0);
            while start < terms {
                let [a, b] = factors.chunk_at(start);
                logspace::exact_weights(
                    isa,
                    a,
                    b,
                    top,
                    #[inline(always)]
                    |at, weights| {
                        for (lane, weight) in weights.lanes().iter().enumerate() {
                            if sum <= goal && *weight > T::zero() {
                                drawn = Some(start + at + lane);
                            }
                            sum += weight.as_f64();
                        }
                    },
                );
                start += a.len();
            }
            goal = uniform * sum;
        }
        drawn
    })
}
