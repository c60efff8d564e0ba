//! A dense product in pieces. Each piece is an ordinary product, so every semiring works.
//!
//! The result is cut into *tiles*, and a sum that is too long for one piece into *parts*. A *piece* is
//! one part of one tile.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod cut;
mod einsum;
#[cfg(feature = "cuda")]
mod feed;
mod job;
mod plan;
mod sampled;
mod tree;

use std::sync::Arc;

use dioid_graph::internal::differentiate;
use dioid_tensor::internal::{Dims, KeyContext, Planning, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Device, Op, Result, Tensor, Tree};

pub use self::cut::ShardCut;
pub use self::einsum::contraction;
pub use self::plan::{DirectProduct, ShardPlan, Site};

/// The product whose result has `shape`, within `budget`. Operands on the host go to `offload`.
pub fn product(
    direct: DirectProduct,
    shape: &[usize],
    budget: usize,
    offload: Device,
    inputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    let [lhs, rhs, result] = [inputs[0].shape(), inputs[1].shape(), shape].map(Dims::from_slice);
    let (operands, dtype, is_on_host) =
        ([lhs, rhs], inputs[0].dtype(), inputs[0].device().is_cpu());
    let plan = ShardPlan { direct, operands, result, dtype, budget, is_on_host, offload };
    Tensor::apply_many(Shard(Arc::new(plan)), &inputs.iter().collect::<Vec<_>>())
}

pub struct Shard(pub Arc<ShardPlan>);

impl Op for Shard {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "shard_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.0.result, self.0.dtype)?;
        if self.0.direct.argmax { cx.output(&self.0.result, DType::I64) } else { Ok(()) }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::forward(&self.0, cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let wanted: Vec<_> = (0..2).filter(|&operand| cx.wants(operand)).collect();
        let mut inputs = cx.all_inputs()?;
        inputs.push(cx.cotangent(0)?);
        let op = ShardGradient { plan: Arc::clone(&self.0), wanted: wanted.clone() };
        let gradients = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
        wanted.into_iter().zip(gradients).try_for_each(|(operand, gradient)| {
            cx.set_gradient(operand, gradient.to_dtype(self.0.dtype)?)
        })
    }
}

impl Planning for Shard {
    fn draws(&self) -> bool {
        self.0.is_sampled()
    }

    fn keys(&self, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        Ok(cx.inputs[2..].to_vec())
    }
}

/// Takes the product's inputs and the cotangent, and gives the wanted gradients in the wide dtype.
struct ShardGradient {
    plan: Arc<ShardPlan>,
    wanted: Vec<usize>,
}

impl Op for ShardGradient {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "shard_matmul_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let ShardPlan { operands, dtype, .. } = &*self.plan;
        self.wanted.iter().try_for_each(|&operand| cx.output(&operands[operand], dtype.wide()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::backward(&self.plan, &self.wanted, cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// Second derivatives are the direct product's, and are outside the budget.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        differentiate(cx, |inputs| {
            self.plan.direct.gradients(inputs, &self.wanted)?.map_leaves(|x| x.widened())
        })
    }
}
