//! The log semiring with a backward pass that draws one term for each result.

use dioid_cpu::contract::{Source, Transposed, Widened, for_products, gather_rows};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{Isa, Level, Real};
use dioid_cpu::{dispatch, logspace, memory};
use dioid_tensor::internal::{FloatElement, Matrices, Operands, ProductPlan, by_item};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Key, Op, Result, Tensor, with_float};

use crate::gradients::{check_witnesses, unchecked_dtype};
use crate::log::{self, EXACT_WORK, Log};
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
        let uniform = plan.fold(&if plan.lhs.lacks_values() || plan.rhs.lacks_values() {
            Tensor::stand_in(plan.shape(), DType::F64)?
        } else {
            self.0.uniform(plan.shape(), DType::F64)?
        })?;
        Tensor::apply(SampledProduct, &[&plan.lhs, &plan.rhs, &uniform])
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Log.mul(a, b)
    }

    fn draws(&self) -> bool {
        true
    }
}

/// Takes the operands, and one uniform number for each result.
struct SampledProduct;

impl Op for SampledProduct {
    fn name(&self) -> &str {
        "sampled_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, _, uniform] = cx.inputs()?;
        check_witnesses(a.shape(), uniform.shape(), 1)?;
        cx.output(uniform.shape(), a.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        with_float!(dtype, F => log::product::<F>(cx, None), else => unchecked_dtype(dtype))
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

/// Takes the product's inputs and the cotangent. Gives the i32 index of each result's term, or -1 if
/// the result is not finite or its cotangent is 0.
struct Draw;

impl Op for Draw {
    fn name(&self) -> &str {
        "sampled_matmul_draw"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(2)?.shape(), DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        with_float!(dtype, F => draw_all::<F>(cx), else => unchecked_dtype(dtype))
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
                            draw(isa, a.row(i), columns.row(j), uniform.get(i, j))
                        };
                    }
                }
            });
            Ok(())
        },
    )
}

/// The term at which the running sum of weights passes `uniform` of their total. The sums are in
/// f64 and in the terms' order, so that the SIMD level does not move the boundaries.
#[inline(always)]
fn draw<T: Real, S: Isa>(isa: S, a: &[T], b: &[T], uniform: f64) -> i32 {
    let (top, mut drawn) = (logspace::largest_term(isa, a, b), -1);
    if !top.is_finite() {
        return drawn;
    }
    let mut goal = f64::INFINITY;
    for _ in 0..2 {
        let mut sum = 0.0;
        logspace::exact_weights(
            isa,
            a,
            b,
            top,
            #[inline(always)]
            |at, weights| {
                for (lane, weight) in weights.lanes().iter().enumerate() {
                    if sum <= goal && *weight > T::zero() {
                        drawn = (at + lane) as i32;
                    }
                    sum += weight.as_f64();
                }
            },
        );
        goal = uniform * sum;
    }
    drawn
}
