//! Tiny log products, with the batch in the lanes of each vector.
//!
//! The steps are those of the [forward](super::forward) and the [backward](super::backward) pass of one
//! product. A product that has anything to recompute is left to those.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Interleaved, Order, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Scale};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::reduce::{MAX, Reducer};
use dioid_cpu::simd::{Isa, Level, Mask, Vector};

use super::backward::weight;
use super::forward::logarithm;
use crate::op::{Gradients, Saved};
use crate::wide::{Wide, WideOperands};

/// The buffers for one vector's worth of products.
pub struct LogLanes<'a, T> {
    operands: WideOperands<'a, T>,
    exponentials: [Interleaved<T>; 2],
    /// The results, or their cotangents.
    results: Interleaved<T>,
    sums: Interleaved<T>,
    /// One vector for each row of the left operand, and then for each column of the right one.
    maxima: Scratch<T>,
    level: Level,
}

impl<'a, T: Wide> LogLanes<'a, T> {
    /// `None` if the products are too large or too few to gain by this route.
    pub fn new(operands: WideOperands<'a, T>) -> Result<Option<Self>> {
        if !operands.suit_lanes(2) {
            return Ok(None);
        }
        let (level, [m, k, n]) = (Level::current(), operands.size);
        let new = |rows, cols| Interleaved::new(level, [rows, cols]);
        let (exponentials, results, sums) = ([new(m, k)?, new(k, n)?], new(m, n)?, new(m, n)?);
        let maxima = Scratch::matrix(m + n, level.lanes::<T>())?;
        Ok(Some(Self { operands, exponentials, results, sums, maxima, level }))
    }

    /// Loads the operands, and turns them into shifted exponentials.
    fn load(&mut self, items: Range<usize>, scale: Scale) -> Result<()> {
        let WideOperands { lhs, rhs, size: [m, k, _], .. } = self.operands;
        let (rows, cols) = self.maxima.split_at_mut(m * self.level.lanes::<T>());
        let sides = [(lhs, Order::Rows, rows), (rhs, Order::Cols, cols)];
        for (operand, (matrices, lines, maxima)) in self.exponentials.iter_mut().zip(sides) {
            matrices.interleave(items.clone(), operand)?;
            let ([next, along], values) = (operand.steps(lines), operand.values());
            dispatch!(self.level, |isa| {
                let lanes = isa.lanes::<T>();
                for (line, maximum) in maxima.chunks_exact_mut(lanes).enumerate() {
                    let mut top = Vector::splat(isa, T::neg_infinity());
                    for p in 0..k {
                        let slot = &values[line * next + p * along..][..lanes];
                        top = MAX.fold(top, Vector::load(isa, slot));
                    }
                    top.store(maximum);
                    for p in 0..k {
                        let slot = &mut values[line * next + p * along..][..lanes];
                        scale.exponential(Vector::load(isa, slot), top).store(slot);
                    }
                }
            });
        }
        Ok(())
    }

    /// Writes the results and the sums, and gives the lanes that are unfinished.
    pub fn forward(
        &mut self,
        items: Range<usize>,
        y: MatMut<'_, T>,
        sums: Option<MatMut<'_, T>>,
    ) -> Result<u64> {
        self.load(items, Scale::Factors)?;
        let ([a, b], [m, k, n]) = (&self.exponentials, self.operands.size);
        self.sums.multiply(&Plain(Arithmetic), a.view(), b.view(), None);
        let unfinished = dispatch!(self.level, |isa| {
            let (lanes, threshold) =
                (isa.lanes::<T>(), Vector::splat(isa, logspace::threshold::<T>(k)));
            let ((rows, cols), mut unfinished) = (self.maxima.split_at(m * lanes), Mask::none(isa));
            let (sums, results) = (self.sums.values(), self.results.values());
            let lines = sums.chunks_exact_mut(n * lanes).zip(results.chunks_exact_mut(n * lanes));
            for ((sums, results), row) in lines.zip(rows.chunks_exact(lanes)) {
                let outputs = sums.chunks_exact_mut(lanes).zip(results.chunks_exact_mut(lanes));
                for ((sum, result), col) in outputs.zip(cols.chunks_exact(lanes)) {
                    let maxima = [Vector::load(isa, row), Vector::load(isa, col)];
                    let (value, saved) = logarithm(Vector::load(isa, sum), maxima, threshold);
                    value.store(result);
                    saved.store(sum);
                    unfinished = unfinished | value.is_nan();
                }
            }
            unfinished.bits()
        });
        self.results.store(y);
        sums.into_iter().for_each(|sums| self.sums.store(sums));
        Ok(unfinished)
    }

    /// Writes the gradients, and gives the lanes that are unfinished.
    pub fn backward(
        &mut self,
        saved: &Saved<'_, T, T>,
        items: Range<usize>,
        (da, db): Gradients<'_, T>,
    ) -> Result<u64> {
        self.load(items.clone(), Scale::Weights)?;
        saved.cotangent.interleave(items.clone(), &mut self.results)?;
        saved.residual.interleave(items, &mut self.sums)?;
        let [m, k, n] = saved.size;
        let unfinished = dispatch!(self.level, |isa| {
            let (lanes, g, mut unfinished) =
                (isa.lanes::<T>(), self.results.view(), Mask::none(isa));
            let ([row_step, col_step], sums) = (self.sums.steps(Order::Rows), self.sums.values());
            for i in 0..m {
                for j in 0..n {
                    let slot = &mut sums[i * row_step + j * col_step..][..lanes];
                    let (weight, exact) = weight(g.get(isa, i, j), Vector::load(isa, slot));
                    weight.store(slot);
                    unfinished = unfinished | exact;
                }
            }
            unfinished.bits()
        });
        let ([x, y], w) = (self.exponentials.each_ref().map(Interleaved::view), self.sums.view());
        for (out, shape, (lhs, rhs), factors) in
            [(da, [m, k], (w, y.t()), x), (db, [k, n], (x.t(), w), y)]
        {
            let Some(out) = out else { continue };
            let mut gradient = Interleaved::new(self.level, shape)?;
            gradient.multiply(&Plain(Arithmetic), lhs, rhs, None);
            dispatch!(self.level, |isa| {
                let lanes = isa.lanes::<T>();
                for (i, row) in gradient.values().chunks_exact_mut(shape[1] * lanes).enumerate() {
                    for (j, slot) in row.chunks_exact_mut(lanes).enumerate() {
                        (Vector::load(isa, slot) * factors.get(isa, i, j)).store(slot);
                    }
                }
            });
            gradient.store(out);
        }
        Ok(unfinished)
    }
}
