//! A product over a user's algebra, and its gradient.

use dioid_cpu::contract::{Contraction, Scalar, for_products};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::{Cut, Threads};
use dioid_tensor::internal::{
    BatchContext, Batched, Matrices, Operands, Planning, ProductPlan, by_item, hooks,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};
use num_traits::Zero;

use super::pull_back::{Band, WIDTH};
use super::{Algebra, Borrowed, Custom};
use crate::gradients::{Gradients, Wanted, gradients_of};

pub struct CustomProduct<A>(pub Custom<A>);

impl<A: Algebra> Op for CustomProduct<A> {
    hooks!(Planning);

    fn name(&self) -> &str {
        "custom_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        cx.output(&ProductPlan::folded_shape(a.shape(), b.shape()), a.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let Operands { lhs, rhs, count, size: [m, k, n] } = Operands::<A::Value>::new(cx)?;
        let kernel = &Scalar(Borrowed(&*self.0.0));
        Ok(for_products(
            count,
            [m, k.saturating_mul(4), n],
            by_item(cx.output(0)?, count),
            |items, mut out, threads| {
                items.enumerate().try_for_each(|(slot, item)| {
                    Contraction::new(kernel, &lhs.get(item), &rhs.get(item))
                        .threads(threads)
                        .write(out.item(slot, m, n))
                })
            },
        )?)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inputs: [Tensor; 3] = [cx.input(0)?, cx.input(1)?, cx.cotangent(0)?];
        Wanted::backward(cx, &inputs, |wanted| CustomGradient { semiring: self.0.clone(), wanted })
    }
}

impl<A: Algebra> Planning for CustomProduct<A> {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        crate::batch::product(cx, 0, Self(self.0.clone()))
    }
}

/// The work of one term's gradient.
const WORK: usize = 32;

fn work([m, k, n]: [usize; 3]) -> usize {
    m.saturating_mul(k).saturating_mul(n).saturating_mul(WORK)
}

/// The bands of rows that each sum their own share of `db`, in one of `count` products.
pub fn bands(size: [usize; 3], count: usize) -> usize {
    (work(size) >> 24).clamp(1, 16usize.div_ceil(count.max(1))).min(size[0])
}

/// Takes the operands and the cotangent.
struct CustomGradient<A> {
    semiring: Custom<A>,
    wanted: Wanted,
}

impl<A: Algebra> Op for CustomGradient<A> {
    hooks!(Planning);

    fn name(&self) -> &str {
        "custom_matmul_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.wanted.declare(cx)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let Operands { lhs, rhs, count, size } = Operands::<A::Value>::new(cx)?;
        let (g, [da, db]) = (Matrices::new(cx.input(2)?)?, self.wanted.buffers::<A::Value>(cx)?);
        let out = (
            (!da.is_empty()).then(|| by_item(da, count)),
            (!db.is_empty()).then(|| by_item(db, count)),
        );
        if size.contains(&0) {
            return Ok(());
        }
        let (work, bands) = (work(size), bands(size, count));
        Threads::ALL.rows(count, work, out, |items, mut out, threads| {
            items.enumerate().try_for_each(|(slot, item)| {
                self.item(
                    [lhs.get(item), rhs.get(item), g.get(item)],
                    gradients_of(&mut out, slot, size),
                    bands,
                    threads,
                )
            })
        })
    }

    fn save(&self, _: &mut SaveContext<'_>) {}
}

impl<A: Algebra> Planning for CustomGradient<A> {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        self.wanted.batch(cx, 0, |wanted| Self { semiring: self.semiring.clone(), wanted })
    }
}

impl<A: Algebra> CustomGradient<A> {
    fn item(
        &self,
        [a, b, g]: [MatRef<'_, A::Value>; 3],
        (mut da, mut db): Gradients<'_, A::Value>,
        bands: usize,
        threads: Threads,
    ) -> Result<()> {
        let ([m, k, n], zero) = ([a.rows(), a.cols(), b.cols()], A::Value::zero());
        let height = m.div_ceil(bands);
        if height == m && da.is_none() {
            // A sum's gradient has one row, and its columns owe each other nothing.
            return threads.runs(Cut::Cols, n, WIDTH, work([m, k, 1]), db, |cols, db, _| {
                self.band([a, b.block(0..k, cols.clone()), g.block(0..m, cols)], (None, db))
            });
        }
        // The first band adds to `db` itself, and each later one to a share of its own.
        let later = if db.is_some() { m.div_ceil(height) - 1 } else { 0 };
        let mut shares = Scratch::filled(later.saturating_mul(k * n), zero)?;
        let others = shares.chunks_exact_mut(k * n).map(|share| MatMut::new(share, k, n));
        let mut targets = db.as_mut().map(MatMut::reborrow).into_iter().chain(others);
        let mut parts = Vec::new();
        for start in (0..m).step_by(height) {
            let (rows, own);
            rows = start..m.min(start + height);
            (own, da) = da.map(|da| da.split_rows(rows.len())).unzip();
            parts.push((rows, own, targets.next()));
        }
        threads.rows(parts.len(), work([height, k, n]), &mut parts[..], |_, parts, _| {
            parts.iter_mut().try_for_each(|(rows, da, db)| {
                let [a, g] = [a, g].map(|all| all.row_block(rows.clone()));
                self.band([a, b, g], (da.take(), db.take()))
            })
        })?;
        if let Some(mut db) = db {
            for (p, share) in shares.chunks_exact(n).enumerate() {
                db.row(p % k).iter_mut().zip(share).for_each(|(sum, &share)| *sum += share);
            }
        }
        Ok(())
    }

    fn band(
        &self,
        [a, b, cotangent]: [MatRef<'_, A::Value>; 3],
        (da, db): Gradients<'_, A::Value>,
    ) -> Result<()> {
        let missing = Band { algebra: &*self.semiring.0, a, b, cotangent, da, db }.pull_back()?;
        match missing.iter().position(|&missing| missing) {
            Some(which) => {
                self.semiring.no_derivatives(["add_derivatives", "mul_derivatives"][which])
            }
            None => Ok(()),
        }
    }
}
