//! Tying a gradient to its loss.
//!
//! The gradient of a linear loss is a constant, so its history leads to no target. The tie tells
//! its derivative, which is truly zero, from that of a loss that was computed from the wrong tensors.

use std::sync::Arc;

use super::Node;
use crate::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use crate::{Op, Result, Tensor};

/// `x`, tracked, with `others` in its history although no gradient passes to them.
pub fn tie(x: &Tensor, others: &[&Tensor]) -> Tensor {
    let mut tied = [x.clone()];
    Node::link(Arc::new(Tie), &[&[x], others].concat(), &mut tied, 1);
    let [tied] = tied;
    tied
}

/// The identity on its first input.
pub struct Tie;

impl Op for Tie {
    fn name(&self) -> &str {
        "grad"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let x = cx.input(0)?;
        cx.all_outputs().try_for_each(|out| x.copy_to(out))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        (1..cx.input_count()).for_each(|input| cx.set_no_gradient(input));
        cx.set_gradient(0, cx.cotangent(0)?)
    }
}
