//! The ordinary matrix product.

use dioid_cpu::contract::{Arithmetic, Plain, for_products};

use super::{ProductPlan, unsuited};
use crate::cpu::products::{Operands, by_item};
use crate::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use crate::{Op, Result, Tensor, with_float};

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
        let [a, _] = cx.inputs()?;
        with_float!(a.dtype(), F => {
            let operands = Operands::<F>::new(cx)?;
            let out = by_item(cx.output::<F>(0)?, operands.count);
            Ok(for_products(operands.count, operands.size, out, |items, out, threads| {
                operands.multiply(&Plain(Arithmetic), items, out, threads)
            })?)
        }, else => unsuited(a.dtype(), "floats"))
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
