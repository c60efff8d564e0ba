//! The ordinary matrix product.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use super::{ProductPlan, unsuited};
use crate::op::batch::{BatchContext, Batched, merge_steps};
use crate::op::{
    BackwardContext, ForwardContext, Input, Planning, PreparedForward, SaveContext, ShapeContext,
    hooks,
};
use crate::{Op, Result, Tensor};

impl Tensor {
    /// The matrix product of `self [.., m, k]` and `rhs [.., k, n]`, of shape `[.., m, n]`.
    ///
    /// Batch axes broadcast. A vector is not promoted to a matrix. f16 and bf16 are summed in f32
    /// and rounded once.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let a = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(a.matmul(&a)?.to_vec::<f32>()?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a rank is below 2, the inner sizes differ, the batch axes do not broadcast, or the dtypes
    /// differ or are not floats.
    pub fn matmul(&self, rhs: &Self) -> Result<Self> {
        let plan = ProductPlan::new("matmul", self, rhs, 0)?;
        plan.unfold(real_product(&plan.lhs, &plan.rhs)?)
    }
}

/// The product of the operands of a [`ProductPlan`].
pub fn real_product(lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    Tensor::apply(Matmul, &[lhs, rhs])
}

struct Matmul;

impl Op for Matmul {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        if !a.dtype().is_float() {
            return unsuited(a.dtype(), "floats");
        }
        cx.output(&ProductPlan::folded_shape(a.shape(), b.shape()), a.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::multiply(cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_factors();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = cx.cotangent(0)?;
        cx.set_gradient_with(0, |cx| real_product(&g, &cx.input(1)?.transpose(-1, -2)?))?;
        cx.set_gradient_with(1, |cx| real_product(&cx.input(0)?.transpose(-1, -2)?, &g))
    }
}

impl Planning for Matmul {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        Ok(Some(vec![cx.inputs[0].matmul(&cx.inputs[1])?]))
    }

    fn batch_sum(&self, cx: &BatchContext<'_>) -> Result<Option<Tensor>> {
        // The steps join the inner dimension.
        let (rank, wide) = (cx.shape(0).len(), cx.inputs[0].dtype().wide());
        let (lhs, rhs) = (cx.stacked(0)?.to_dtype(wide)?, cx.stacked(1)?.to_dtype(wide)?);
        real_product(&merge_steps(&lhs, rank - 1)?, &merge_steps(&rhs, rank - 2)?).map(Some)
    }

    fn is_linear(&self, varies: &[bool]) -> bool {
        varies[0] != varies[1]
    }

    fn prepare(&self, inputs: &[Input<'_>], _: bool) -> Result<Option<PreparedForward>> {
        cpu::pack(inputs[1])
    }
}
