//! The log semiring with a backward pass that draws one term for each result.
//!
//! The drawn term takes the place of a winner, so the gradient is that of a max-plus product.

pub mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_tensor::internal::{KeyContext, Planning, ProductPlan, draw_key, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Axis, DType, Key, Op, Result, Tensor, Tree, try_float};

use crate::log::{self, Log};
use crate::op::{ProductOp, Residual, declare_result};
use crate::rules::{Constant, Properties, Rules, Selective, Sizes, sum_by_product};
use crate::selective::SelectiveProduct;
use crate::wide;

pub struct Sampled(pub Key);

impl Rules for Sampled {
    fn properties(&self) -> Properties<'_> {
        Properties { name: "sampled", key: Some(&self.0), ..Default::default() }
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        Log.constant(which, dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        let key = draw_key(&self.0, [&plan.lhs, &plan.rhs])?;
        let uniform = plan.fold(&key.uniform(plan.shape(), DType::F64)?)?;
        Tensor::apply(SampledProduct, &[&plan.lhs, &plan.rhs, &uniform, &key.leaves()[0]])
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        sum_by_product(self, x, axis)
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Log.mul(a, b)
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        Log.scratch(sizes)
    }
}

/// The sampled product whose draws come from `uniform`, which is f64 and has the result's shape.
pub fn matmul_drawn_by(lhs: &Tensor, rhs: &Tensor, uniform: &Tensor) -> Result<Tensor> {
    let plan = ProductPlan::new("matmul", lhs, rhs, 0)?;
    plan.unfold(Tensor::apply(SampledProduct, &[&plan.lhs, &plan.rhs, &plan.fold(uniform)?])?)
}

/// Takes the operands, one uniform number for each result, and perhaps the key that made those numbers.
struct SampledProduct;

impl Op for SampledProduct {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "sampled_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        declare_result(cx, Residual::Witnesses(1)).map(drop)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => wide::forward::<F, _>(cx, None, &log::cpu::product))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inputs = [&cx.input(0)?, &cx.input(1)?, &cx.input(2)?, &cx.cotangent(0)?];
        let max_plus = SelectiveProduct { semiring: Selective::MaxPlus, argmax: false };
        ProductOp::new(max_plus).backward_from(Some(Tensor::apply(DrawTerms, &inputs)?), cx)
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

/// Takes the operands, the uniform numbers and the cotangent. It gives the i32 index of each result's
/// term, or -1 if the result is not finite or its cotangent is 0.
struct DrawTerms;

impl Op for DrawTerms {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "sampled_matmul_draw"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(2)?.shape(), DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => cpu::draw_terms::<F>(cx))
    }
}
