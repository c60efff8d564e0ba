//! The log semiring with a backward pass that draws one term for each result.

use dioid_cpu::contract::{Source, Transposed, Widened, for_products, gather_rows};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{Isa, Level, Real};
use dioid_cpu::{dispatch, logspace, memory};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    FloatElement, KeyContext, Matrices, Operands, Planning, ProductPlan, by_item, draw_key, hooks,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Key, Op, Result, Tensor, Tree, try_float};

use crate::log::{self, EXACT_WORK, Log};
use crate::memory::Sizes;
use crate::outputs::check_witnesses;
use crate::rules::{Constant, Rules};
use crate::selective::{Selective, SelectiveGradient};

pub struct Sampled(pub Key);

impl Rules for Sampled {
    fn name(&self) -> &str {
        "sampled"
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        Log.constant(which, dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        let key = draw_key(&self.0, [&plan.lhs, &plan.rhs])?;
        let uniform = plan.fold(&key.uniform(plan.shape(), DType::F64)?)?;
        Tensor::apply(SampledProduct, &[&plan.lhs, &plan.rhs, &uniform, &key.leaves()[0]])
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Log.mul(a, b)
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        Log.scratch(sizes)
    }

    fn key(&self) -> Option<&Key> {
        Some(&self.0)
    }
}

/// The sampled product whose draws come from `uniform`, which is f64 and has the result's shape.
pub fn matmul_drawn_by(lhs: &Tensor, rhs: &Tensor, uniform: &Tensor) -> Result<Tensor> {
    let plan = ProductPlan::new("matmul", lhs, rhs, 0)?;
    plan.unfold(Tensor::apply(SampledProduct, &[&plan.lhs, &plan.rhs, &plan.fold(uniform)?])?)
}

/// Takes the operands, one uniform number for each result, and the key of those if they have their own.
struct SampledProduct;

impl Op for SampledProduct {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "sampled_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (a, uniform) = (cx.input(0)?, cx.input(2)?);
        check_witnesses(a.shape(), uniform.shape(), 1)?;
        cx.output(uniform.shape(), a.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => log::product::<F>(cx, None))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let drawn =
            Tensor::apply(Draw, &[&cx.input(0)?, &cx.input(1)?, &cx.input(2)?, &cx.cotangent(0)?])?;
        SelectiveGradient::backward(Selective::MaxPlus, drawn, cx)
    }
}

impl Planning for SampledProduct {
    fn draws(&self) -> bool {
        true
    }

    fn keys(&self, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        Ok(if cx.inputs[2].is_empty() { Vec::new() } else { cx.inputs[3..].to_vec() })
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for SampledProduct {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        crate::cuda::log::product(cx)
    }
}

/// Takes the product's inputs and the cotangent. Gives the i32 index of each result's term, or -1 if
/// the result is not finite or its cotangent is 0.
struct Draw;

impl Op for Draw {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "sampled_matmul_draw"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(2)?.shape(), DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => draw_all::<F>(cx))
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Draw {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        crate::cuda::winners::draw(cx)
    }
}

fn draw_all<F: FloatElement>(cx: &mut ForwardContext<'_>) -> Result<()> {
    let Operands { lhs, rhs, count, size: [m, k, n] } = Operands::<F>::new(cx)?;
    let (uniform, g) = (Matrices::<f64>::new(cx.input(2)?)?, Matrices::<F>::new(cx.input(3)?)?);
    let size = [m, k.saturating_mul(EXACT_WORK), n];
    Ok(for_products(count, size, by_item(cx.output(0)?, count), |items, mut out, threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let (a, b, g) = (Widened(lhs.get(item)), Widened(rhs.get(item)), Widened(g.get(item)));
            draw_matrix([&a, &Transposed(&b), &g], uniform.get(item), out.item(slot, m, n), threads)
        })
    })?)
}

fn draw_matrix<T: Real>(
    sources: [&dyn Source<T>; 3],
    uniform: MatRef<'_, f64>,
    out: MatMut<'_, i32>,
    threads: Threads,
) -> memory::Result<()> {
    let (mut stores, level) = ((None, None, None), Level::current());
    let a = gather_rows(sources[0], &mut stores.0, threads)?;
    let columns = gather_rows(sources[1], &mut stores.1, threads)?;
    let g = gather_rows(sources[2], &mut stores.2, threads)?;
    threads.rows(
        a.rows(),
        (a.cols() * EXACT_WORK).saturating_mul(columns.rows()),
        out,
        |rows, mut out, _| {
            dispatch!(level, |isa| {
                for (slot, i) in rows.enumerate() {
                    for (j, drawn) in out.row(slot).iter_mut().enumerate() {
                        *drawn = if g.get(i, j).is_zero() {
                            -1
                        } else {
                            draw(isa, &mut [a.row(i), columns.row(j)], uniform.get(i, j))
                                .map_or(-1, |term| term as i32)
                        };
                    }
                }
            });
            Ok(())
        },
    )
}

/// One result's factors, a stretch at a time.
trait Factors<T> {
    /// Those from `start` on, or the first of them; none at the end.
    fn from(&mut self, start: usize) -> [&[T]; 2];
}

impl<T> Factors<T> for [&[T]; 2] {
    #[inline(always)]
    fn from(&mut self, start: usize) -> [&[T]; 2] {
        [&self[0][start..], &self[1][start..]]
    }
}

/// Factors that are gathered from two matrices of one row.
struct Gathered<'a, F: Float> {
    rows: [MatRef<'a, F>; 2],
    stretch: [[F::Wide; 256]; 2],
    start: Option<usize>,
}

impl<F: Float> Factors<F::Wide> for Gathered<'_, F> {
    #[inline(always)]
    fn from(&mut self, start: usize) -> [&[F::Wide]; 2] {
        let len = self.stretch[0].len().min(self.rows[0].cols() - start);
        if len > 0 && self.start.replace(start) != Some(start) {
            for (row, stretch) in self.rows.iter().zip(&mut self.stretch) {
                stretch[..len]
                    .iter_mut()
                    .zip(start..)
                    .for_each(|(slot, at)| *slot = row.get(0, at).widen());
            }
        }
        [&self.stretch[0][..len], &self.stretch[1][..len]]
    }
}

/// The term that a result draws, from factors that lie in two matrices of one row. It allocates nothing.
pub fn draw_in_place<F: Float>(
    lhs: MatRef<'_, F>,
    rhs: MatRef<'_, F>,
    uniform: f64,
) -> Option<usize> {
    let mut factors =
        Gathered { rows: [lhs, rhs], stretch: [[F::Wide::default(); 256]; 2], start: None };
    dispatch!(Level::current(), |isa| draw(isa, &mut factors, uniform))
}

/// The term at which the running sum of weights passes `uniform` of their total. The sums are in
/// f64 and in the terms' order, so that the SIMD level does not move the boundaries.
#[inline(always)]
fn draw<T: Real, S: Isa>(isa: S, factors: &mut impl Factors<T>, uniform: f64) -> Option<usize> {
    let (mut top, mut start) = (T::neg_infinity(), 0);
    while let [a @ [_, ..], b] = factors.from(start) {
        (top, start) = (top.max(logspace::largest_term(isa, a, b)), start + a.len());
    }
    if !top.is_finite() {
        return None;
    }
    let (mut goal, mut drawn) = (f64::INFINITY, None);
    for _ in 0..2 {
        let (mut sum, mut start) = (0.0, 0);
        while let [a @ [_, ..], b] = factors.from(start) {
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
}
