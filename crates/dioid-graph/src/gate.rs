//! An identity whose gradient passes only in places. It selects, so that NaN does not pass either.

use dioid_tensor::internal::{Layout, Planning, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

/// `x`, whose gradient is zero where the bool `open`, which broadcasts to it, is false.
pub fn gate(x: &Tensor, open: &Tensor) -> Result<Tensor> {
    // A tensor in a record may be tracked when that is replayed.
    let may_have_gradient = x.is_tracked() || (x.is_recorded() && x.dtype().is_float());
    if may_have_gradient { Tensor::apply(Gate, &[x, open]) } else { Ok(x.clone()) }
}

/// A view of its first input, which the planner drops.
pub struct Gate;

impl Op for Gate {
    hooks!(Planning);

    fn name(&self) -> &str {
        "gate"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let x = cx.input(0)?;
        cx.all_outputs().try_for_each(|out| x.copy_to(out))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_input(1);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        cx.set_gradient(0, cx.input(1)?.select(cx.cotangent(0), 0)?)
    }
}

impl Planning for Gate {
    fn view(&self, x: &Layout, _: &Layout) -> Option<Layout> {
        Some(x.clone())
    }
}
