//! Tiny log products, one a lane. A product with anything to recompute is left to the general route.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Interleaved, Order, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, Scale};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::reduce::{MAX, Reducer};
use dioid_cpu::simd::{Isa, Level, Mask, Real, Vector};
use dioid_tensor::internal::{FloatElement, Matrices, Operands};

use super::backward::weight;
use super::forward::logarithm;
use crate::gradients::Gradients;

pub struct LogAcross<T> {
    operands: [Interleaved<T>; 2],
    /// The results or the cotangents, and the shifted sums.
    results: Interleaved<T>,
    sums: Interleaved<T>,
    /// One vector for each row of the left operand, then for each column of the right.
    maxima: Scratch<T>,
    size: [usize; 3],
    level: Level,
}

impl<T: Real> LogAcross<T> {
    pub fn new(level: Level, size @ [m, k, n]: [usize; 3]) -> Result<Self> {
        let new = |rows, cols| Interleaved::new(level, [rows, cols]);
        let maxima = Scratch::matrix(m + n, level.lanes::<T>())?;
        Ok(Self {
            operands: [new(m, k)?, new(k, n)?],
            results: new(m, n)?,
            sums: new(m, n)?,
            maxima,
            size,
            level,
        })
    }

    /// Loads the operands, and turns them into exponentials.
    fn load<F: FloatElement<Wide = T>>(
        &mut self,
        operands: &Operands<'_, F>,
        items: Range<usize>,
        scale: Scale,
    ) -> Result<()> {
        let (lanes, [m, k, _]) = (self.level.lanes::<T>(), self.size);
        let (rows, cols) = self.maxima.split_at_mut(m * lanes);
        let sides = [(&operands.lhs, Order::Rows, rows), (&operands.rhs, Order::Cols, cols)];
        for (operand, (matrices, lines, maxima)) in self.operands.iter_mut().zip(sides) {
            matrices.interleave(items.clone(), operand)?;
            let ([next, along], values) = (operand.steps(lines), operand.values());
            dispatch!(self.level, |isa| {
                let lanes = isa.lanes::<T>();
                for (line, maximum) in maxima.chunks_exact_mut(lanes).enumerate() {
                    let mut top = Vector::splat(isa, T::neg_infinity());
                    for p in 0..k {
                        top = MAX.fold(
                            top,
                            Vector::load(isa, &values[line * next + p * along..][..lanes]),
                        );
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

    /// Writes the results and the sums, and gives the lanes that are not done.
    pub fn forward<F: FloatElement<Wide = T>>(
        &mut self,
        operands: &Operands<'_, F>,
        items: Range<usize>,
        y: MatMut<'_, T>,
        sums: Option<MatMut<'_, T>>,
    ) -> Result<u64> {
        self.load(operands, items, Scale::Factors)?;
        let ([a, b], [m, k, n]) = (&self.operands, self.size);
        self.sums.multiply(&Plain(Arithmetic), a.bundle(), b.bundle(), None);
        let left = dispatch!(self.level, |isa| {
            let (lanes, threshold) =
                (isa.lanes::<T>(), Vector::splat(isa, logspace::threshold::<T>(k)));
            let ((rows, cols), mut left) = (self.maxima.split_at(m * lanes), Mask::none(isa));
            let lines = self
                .sums
                .values()
                .chunks_exact_mut(n * lanes)
                .zip(self.results.values().chunks_exact_mut(n * lanes));
            for ((sums, results), row) in lines.zip(rows.chunks_exact(lanes)) {
                let outputs = sums.chunks_exact_mut(lanes).zip(results.chunks_exact_mut(lanes));
                for ((sum, result), col) in outputs.zip(cols.chunks_exact(lanes)) {
                    let (value, saved) = logarithm(
                        Vector::load(isa, sum),
                        [Vector::load(isa, row), Vector::load(isa, col)],
                        threshold,
                    );
                    value.store(result);
                    saved.store(sum);
                    left = left | value.is_nan();
                }
            }
            left.bits()
        });
        self.results.store(y);
        sums.into_iter().for_each(|sums| self.sums.store(sums));
        Ok(left)
    }

    /// Writes the gradients, and gives the lanes that are not done.
    pub fn backward<F: FloatElement<Wide = T>>(
        &mut self,
        operands: &Operands<'_, F>,
        (g, sums): (&Matrices<'_, F>, &Matrices<'_, T>),
        items: Range<usize>,
        (da, db): Gradients<'_, T>,
    ) -> Result<u64>
    where
        T: FloatElement<Wide = T>,
    {
        self.load(operands, items.clone(), Scale::Weights)?;
        g.interleave(items.clone(), &mut self.results)?;
        sums.interleave(items, &mut self.sums)?;
        let [m, k, n] = self.size;
        let left = dispatch!(self.level, |isa| {
            let (lanes, g, mut left) = (isa.lanes::<T>(), self.results.bundle(), Mask::none(isa));
            let ([down, across], sums) = (self.sums.steps(Order::Rows), self.sums.values());
            for i in 0..m {
                for j in 0..n {
                    let slot = &mut sums[i * down + j * across..][..lanes];
                    let (weight, exact) = weight(g.get(isa, i, j), Vector::load(isa, slot));
                    weight.store(slot);
                    left = left | exact;
                }
            }
            left.bits()
        });
        let ([x, y], w) = (self.operands.each_ref().map(Interleaved::bundle), self.sums.bundle());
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
        Ok(left)
    }
}
