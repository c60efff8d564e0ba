//! A product over a user's algebra, and its gradient.
//!
//! The backward pass sums each result again from left to right, keeping the running sums of a few
//! results at a time, and then takes the chain rule back through them.

use std::ops::Range;

use dioid_cpu::contract::{Contraction, Scalar, for_products, read_rows};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::{Cut, Threads};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Vector};
use dioid_tensor::internal::{BatchContext, Batched, Matrices, Operands, ProductPlan, by_item};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};
use num_traits::Zero;

use super::{Algebra, Borrowed, Custom, chain};
use crate::gradients::{Gradients, Wanted, gradients_of};

pub struct CustomProduct<A>(pub Custom<A>);

impl<A: Algebra> Op for CustomProduct<A> {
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

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        crate::batch::product(cx, 0, Self(self.0.clone()))
    }
}

/// The work of one term's gradient.
const WORK: usize = 32;
/// The results that go back together.
pub const WIDTH: usize = 2 * MAX_LANES;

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
                self.band(
                    [a, b.block(0..k, cols.clone()), g.block(0..m, cols)],
                    0..m,
                    &mut None,
                    db,
                )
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
            parts
                .iter_mut()
                .try_for_each(|(rows, da, db)| self.band([a, b, g], rows.clone(), da, db.take()))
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
        [a, b, g]: [MatRef<'_, A::Value>; 3],
        rows: Range<usize>,
        da: &mut Option<MatMut<'_, A::Value>>,
        mut db: Option<MatMut<'_, A::Value>>,
    ) -> Result<()> {
        let (level, [k, n]) = (Level::current(), [a.cols(), b.cols()]);
        let mut buffer = Scratch::matrix(2 * k, WIDTH.min(n))?;
        for j in (0..n).step_by(WIDTH) {
            let width = WIDTH.min(n - j);
            let (panel, sums) = buffer[..2 * k * width].split_at_mut(k * width);
            read_rows(level, &b, 0, j, MatMut::new(panel, k, width))?;
            let missing = dispatch!(level, |isa| {
                let mut missing = [false; 2];
                for (slot, i) in rows.clone().enumerate() {
                    let cotangents = std::array::from_fn(|lane| g.get(i, j + lane.min(width - 1)));
                    let (da, db) = (
                        da.as_mut().map(|da| da.row(slot)),
                        db.as_mut().map(|db| db.block(0..k, j..j + width)),
                    );
                    let (algebra, operands) =
                        ((isa, &*self.semiring.0), (a.row_block(i..i + 1), &*panel));
                    // A whole panel's loops have a length that the compiler knows.
                    let lacks = if width == WIDTH {
                        pull_back(algebra, operands, cotangents, sums, da, db, WIDTH)
                    } else {
                        pull_back(algebra, operands, cotangents, sums, da, db, width)
                    };
                    missing = [missing[0] | lacks[0], missing[1] | lacks[1]];
                }
                missing
            });
            if let Some(which) = missing.iter().position(|&missing| missing) {
                return self.semiring.no_derivatives(["add_derivatives", "mul_derivatives"][which]);
            }
        }
        Ok(())
    }
}

/// Passes back the cotangents of one row of `a` against a panel of `b`. `sums` is scratch as large as
/// the panel. Tells whether the derivatives of ⊕, and of ⊗, were missing.
#[inline(always)]
fn pull_back<A: Algebra, S: Isa>(
    (isa, algebra): (S, &A),
    (a, panel): (MatRef<'_, A::Value>, &[A::Value]),
    mut g: [A::Value; WIDTH],
    sums: &mut [A::Value],
    mut da: Option<&mut [A::Value]>,
    mut db: Option<MatMut<'_, A::Value>>,
    width: usize,
) -> [bool; 2] {
    let (width, zero, mut missing) = (width.min(WIDTH), A::Value::zero(), [false; 2]);
    // Row `p` of `sums` gets the sum of the terms before `p`. The first term needs none.
    let (mut sum, mut right) = ([zero; WIDTH], [zero; WIDTH]);
    for lane in 0..width {
        sum[lane] = algebra.mul(a.get(0, 0), panel[lane]);
    }
    for p in 1..a.cols() {
        let left = a.get(0, p);
        right[..width].copy_from_slice(&panel[p * width..][..width]);
        sums[p * width..][..width].copy_from_slice(&sum[..width]);
        for lane in 0..width {
            sum[lane] = algebra.add(sum[lane], algebra.mul(left, right[lane]));
        }
    }
    // The loops work on local copies, which the compiler knows not to overlap.
    for p in (0..a.cols()).rev() {
        let (left, mut to_term, mut to_left) = (a.get(0, p), g, [zero; WIDTH]);
        right[..width].copy_from_slice(&panel[p * width..][..width]);
        if p > 0 {
            sum[..width].copy_from_slice(&sums[p * width..][..width]);
            for lane in 0..width {
                let slopes = algebra.add_derivatives(sum[lane], algebra.mul(left, right[lane]));
                missing[0] |= slopes.is_none();
                let [earlier, own] = slopes.unwrap_or([zero; 2]);
                (g[lane], to_term[lane]) = (chain(g[lane], earlier), chain(g[lane], own));
            }
        }
        // Where ⊕ picks a term, nearly all others get nothing. The first is always seen, so that
        // missing derivatives are.
        if p > 0 && to_term[..width].iter().fold(true, |none, g| none & g.is_zero()) {
            continue;
        }
        for lane in 0..width {
            let slopes = algebra.mul_derivatives(left, right[lane]);
            missing[1] |= slopes.is_none();
            let [by_left, by_right] = slopes.unwrap_or([zero; 2]);
            to_left[lane] = chain(to_term[lane], by_left);
            sum[lane] = chain(to_term[lane], by_right);
        }
        if let Some(db) = &mut db {
            db.row(p)[..width].iter_mut().zip(sum).for_each(|(total, share)| *total += share);
        }
        if let Some(da) = &mut da {
            let mut total = Vector::splat(isa, zero);
            for lanes in to_left.chunks_exact(isa.lanes::<A::Value>()) {
                total = total + Vector::load(isa, lanes);
            }
            da[p] += total.reduce_sum();
        }
    }
    missing
}
