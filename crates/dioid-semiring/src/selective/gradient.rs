//! The backward pass of a selective product: each cotangent goes to its winner's factors.

use std::ops::Range;

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::{Cut, Threads, pieces};
use dioid_cpu::simd::Real;
use dioid_tensor::internal::{FloatElement, Matrices};
use dioid_tensor::op::{BackwardContext, ForwardContext};
use dioid_tensor::{Result, Tensor};

use super::Selective;
use crate::gradients::{self, Backward, Wanted, gradients_of};

/// The work of passing on one cotangent.
const WORK: usize = 64;

/// Takes the cotangent, the winners and, if it reads them, the operands.
#[derive(Clone, Copy)]
pub struct SelectiveGradient {
    semiring: Selective,
}

impl Selective {
    pub fn gradient_reads_operands(self) -> bool {
        matches!(self, Self::MaxTimes | Self::MaxMin)
    }
}

impl SelectiveGradient {
    pub fn backward(
        semiring: Selective,
        winners: Tensor,
        cx: &mut BackwardContext<'_>,
    ) -> Result<()> {
        let mut inputs = vec![cx.cotangent(0)?, winners];
        if semiring.gradient_reads_operands() {
            inputs.extend([cx.input(0)?, cx.input(1)?]);
        }
        gradients::backward(cx, &inputs, Self { semiring })
    }
}

impl Backward for SelectiveGradient {
    const NAME: &str = "selective_matmul_backward";

    fn run<F: FloatElement>(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (g, winners) = (Matrices::<F>::new(cx.input(0)?)?, Matrices::<i32>::new(cx.input(1)?)?);
        let operands = if self.semiring.gradient_reads_operands() {
            Some([Matrices::<F>::new(cx.input(2)?)?, Matrices::<F>::new(cx.input(3)?)?])
        } else {
            None
        };
        let size @ [m, _, n] = wanted.size();
        wanted.write::<F>(cx, g.count(), |out| {
            if size.contains(&0) {
                return Ok(());
            }
            Threads::ALL.rows(g.count(), m * n * WORK, out, |items, mut out, threads| {
                items.enumerate().try_for_each(|(slot, index)| {
                    let operands =
                        operands.as_ref().map(|both| both.each_ref().map(|all| all.get(index)));
                    let item = Item {
                        semiring: self.semiring,
                        g: g.get(index),
                        winners: winners.get(index),
                        operands,
                    };
                    let (da, db) = gradients_of(&mut out, slot, size);
                    // A row of `da`, or a column of `db`, gets cotangents from that line of the result alone.
                    threads.rows(m, n * WORK, da, |rows, da, _| {
                        da.into_iter().for_each(|da| item.scatter::<0>(rows.clone(), 0..n, da));
                        Result::<()>::Ok(())
                    })?;
                    threads.runs(Cut::Cols, n, 16, m * WORK, db, |cols, db, _| {
                        db.into_iter().for_each(|db| item.scatter::<1>(0..m, cols.clone(), db));
                        Ok(())
                    })
                })
            })
        })
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, inputs: &[Tensor], terms: usize, sides: &[usize]) -> Result<Vec<Tensor>> {
        crate::cuda::winners::gradients(self.semiring, None, inputs, terms, sides)
    }
}

struct Item<'a, F> {
    semiring: Selective,
    g: MatRef<'a, F>,
    winners: MatRef<'a, i32>,
    operands: Option<[MatRef<'a, F>; 2]>,
}

impl<F: FloatElement> Item<'_, F> {
    /// Adds a block of cotangents to `out`: those rows of the left gradient if `SIDE` is 0, and
    /// otherwise those columns of the right one.
    fn scatter<const SIDE: usize>(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        mut out: MatMut<'_, F::Wide>,
    ) {
        /// The columns of the right gradient that are added to at a time, so that they stay in cache.
        const WIDTH: usize = 64;

        let width = if SIDE == 0 { cols.len() } else { WIDTH };
        for block in pieces(cols.clone(), width) {
            for i in rows.clone() {
                let (winners, g) =
                    (&self.winners.row(i)[block.clone()], self.g.block(i..i + 1, block.clone()));
                if let (None, Some(g)) = (&self.operands, g.as_slice()) {
                    // The common case, with one test for each result: -1 is past the end too.
                    for ((&winner, g), col) in winners.iter().zip(g).zip(block.start - cols.start..)
                    {
                        let p = winner as usize;
                        if SIDE == 0 && p < out.cols() {
                            out.row(i - rows.start)[p] += g.widen();
                        } else if SIDE == 1 && p < out.rows() {
                            out.row(p)[col] += g.widen();
                        }
                    }
                    continue;
                }
                for (at, &winner) in winners.iter().enumerate() {
                    let Ok(p) = usize::try_from(winner) else { continue };
                    let (j, mut g) = (block.start + at, g.get(0, at).widen());
                    if let Some([a, b]) = &self.operands {
                        g = share::<_, SIDE>(
                            self.semiring,
                            g,
                            [a.get(i, p).widen(), b.get(p, j).widen()],
                        );
                    }
                    let (row, col) =
                        if SIDE == 0 { (i - rows.start, p) } else { (p, j - cols.start) };
                    out.row(row)[col] += g;
                }
            }
        }
    }
}

/// What one factor of a winner gets of `g`.
#[inline]
fn share<T: Real, const SIDE: usize>(semiring: Selective, g: T, [a, b]: [T; 2]) -> T {
    match semiring {
        Selective::MaxTimes => g * [b, a][SIDE],
        Selective::MaxMin if (a <= b) != (SIDE == 0) => T::zero(),
        _ => g,
    }
}
