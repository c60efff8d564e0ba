//! The boolean semiring, whose ⊕ is `or` and whose ⊗ is `and`.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_tensor::internal::ProductPlan;
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Axis, DType, Result, Tensor};

use crate::op::{Product, ProductOp, Signature};
use crate::rules::{Constant, Properties, Rules};

pub struct Boolean;

impl Rules for Boolean {
    fn properties(&self) -> Properties<'_> {
        Properties { name: "boolean", is_idempotent: true, ..Default::default() }
    }

    fn takes(&self, dtype: DType) -> bool {
        dtype == DType::Bool
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        which.of(0.0, 1.0, dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        ProductOp::new(Self).apply(plan)
    }

    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a.or(b)
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a.and(b)
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        // `max` refuses an empty axis.
        if x.is_empty() { x.to_dtype(DType::U8)?.sum(axis)?.ne(0) } else { x.max(axis) }
    }
}

impl Product for Boolean {
    fn signature(&self) -> Signature {
        Signature { names: ["boolean_matmul"; 2], ..Default::default() }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::products(cx)
    }
}
