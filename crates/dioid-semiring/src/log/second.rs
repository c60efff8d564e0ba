//! The derivatives of the log product's gradient.
//!
//! With `p` the softmax of a result's terms, that gradient gives each term `g·p`. Let its two outputs have the
//! cotangents `u` and `v`, so that a term has the cost `u + v`. What is to be differentiated is then
//!
//! ```text
//! Σ g · t,  where t = Σ p·(u + v)
//! ```
//!
//! So `g` gets `t`, which is a product in the expectation semiring, and the operands get that product's gradient.

use std::sync::Arc;

use dioid_tensor::internal::apply_shared;
use dioid_tensor::op::BackwardContext;
use dioid_tensor::{Axis, Result, Tensor};

use crate::expectation::kind::Expectation;
use crate::op::{ProductOp, Wanted};

/// The inputs of the gradient's operation.
const COTANGENT: usize = 0;
const RESIDUAL: usize = 1;
const OPERANDS: [usize; 2] = [2, 3];

pub fn derivatives(wanted: &Wanted, cx: &mut BackwardContext<'_>) -> Result<()> {
    // The residual only spares work. The operands get the whole derivative.
    cx.set_no_gradient(RESIDUAL);
    let operands = [cx.input(OPERANDS[0])?.widened()?, cx.input(OPERANDS[1])?.widened()?];
    let g = cx.input(COTANGENT)?.widened()?;
    if g.is_empty() || operands[0].is_empty() {
        let mut inputs = [COTANGENT, OPERANDS[0], OPERANDS[1]].into_iter();
        return inputs.try_for_each(|input| {
            cx.set_gradient_with(input, |cx| Ok(cx.input(input)?.zeros_like()))
        });
    }
    let mut costs = operands.each_ref().map(Tensor::zeros_like);
    for (output, side) in wanted.sides().enumerate() {
        costs[side] =
            operands[side].eq(f64::NEG_INFINITY)?.select(0, cx.cotangent(output)?.widened())?;
    }
    // The expectation product is fastest for small costs, so each pair of matrices is scaled to at most 1.
    let largest =
        |cost: &Tensor| cost.detach().abs()?.max(Axis::keepdim(-1))?.max(Axis::keepdim(-2));
    let scale = largest(&costs[0])?.maximum(largest(&costs[1]))?;
    let scale = scale.eq(0)?.select(1, &scale)?;
    let paired = |side: usize| Tensor::stack(&[&operands[side], &(&costs[side] / &scale)?], 0);
    let (a, b, product) = (paired(0)?, paired(1)?, ProductOp::new(Expectation::Mean));
    let outputs = apply_shared(Arc::new(product.clone()), &[&a, &b], true)?;

    cx.set_gradient_with(COTANGENT, |_| {
        let (y, t) = (outputs[0].index(0, 0)?, outputs[0].index(0, 1)?);
        y.eq(f64::INFINITY)?.select(0, t * &scale)?.to_dtype(wanted.dtype)
    })?;
    let sides = OPERANDS.map(|input| cx.wants(input));
    if sides.contains(&true) {
        let cotangent = Tensor::stack(&[&g.zeros_like(), &g], 0)?;
        let inputs = [cotangent, outputs[1].clone(), a.clone(), b.clone()];
        let gradients = product.gradients(sides, [a.shape(), b.shape()], &inputs)?;
        for (side, gradient) in (0..2).filter(|&side| sides[side]).zip(gradients) {
            cx.set_gradient(
                OPERANDS[side],
                (gradient.index(0, 0)? * &scale)?.to_dtype(wanted.dtype)?,
            )?;
        }
    }
    Ok(())
}
