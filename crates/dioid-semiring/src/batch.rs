//! Products for many of a loop's steps at once.

use std::sync::Arc;

use dioid_tensor::internal::{BatchContext, Batched, ProductPlan, apply_shared, move_axis};
use dioid_tensor::{Op, Result, Tensor};

/// Each tensor with axis `from` moved to `to`.
pub fn moved(
    tensors: impl IntoIterator<Item = Result<Tensor>>,
    from: usize,
    to: usize,
) -> Result<Vec<Tensor>> {
    tensors.into_iter().map(|tensor| move_axis(&tensor?, from, to)).collect()
}

/// The rule for a product whose outputs, extra ones too, are all shaped as its result. The steps become
/// a batch axis, after `leading` others, and so join the rows or the columns if an operand is shared.
pub fn product(cx: &BatchContext<'_>, leading: usize, op: impl Op) -> Batched {
    let operand = |input: usize| {
        if cx.varies[input] {
            move_axis(&cx.inputs[input], 0, leading)
        } else {
            Ok(cx.inputs[input].clone())
        }
    };
    let plan = ProductPlan::new(op.name(), &operand(0)?, &operand(1)?, leading)?;
    let outputs = apply_shared(Arc::new(op), &[&plan.lhs, &plan.rhs], true)?;
    moved(outputs.into_iter().map(|output| plan.unfold(output)), leading, 0).map(Some)
}
