//! Users' own semirings.
//!
//! Only the innermost loops are compiled for each [`Algebra`]. The operations reach them through
//! [`Compiled`], so a crate that defines an algebra compiles little.

pub mod algebra;
mod cpu;

use std::sync::Arc;

use dioid_tensor::internal::ProductPlan;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Axis, DType, Op, Result, Tensor, bail};

use self::algebra::Algebra;
use self::cpu::{Compiled, Kernels, Operation};
use crate::op::{Product, ProductOp, Residual, Signature, Wanted};
use crate::rules::{Constant, Properties, Rules, Sizes, sum_by_product, widen};

#[derive(Clone)]
pub struct Custom(Arc<dyn Compiled>);

impl Custom {
    pub fn of(algebra: impl Algebra) -> Arc<dyn Rules> {
        Self::erased(Arc::new(Kernels(algebra)))
    }

    /// This is not generic, so that the methods of `Rules` are compiled in this crate alone.
    #[inline(never)]
    fn erased(algebra: Arc<dyn Compiled>) -> Arc<dyn Rules> {
        Arc::new(Self(algebra))
    }

    fn elementwise(&self, operation: Operation, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let op = CustomElementwise { algebra: self.0.clone(), operation, gradient_of: None };
        Tensor::apply(op, &[a, b])
    }
}

impl Rules for Custom {
    fn properties(&self) -> Properties<'_> {
        self.0.properties()
    }

    fn takes(&self, dtype: DType) -> bool {
        dtype.wide() == self.0.dtype()
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        self.0.constant(which).to_dtype(dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        let [lhs, rhs] = &widen([&plan.lhs, &plan.rhs], plan.shape())?;
        Tensor::apply(ProductOp::new(self.clone()), &[lhs, rhs])?.to_dtype(plan.lhs.dtype())
    }

    /// `x` is widened first, since a 16-bit type may not hold the one.
    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        sum_by_product(self, &x.to_dtype(self.0.dtype())?, axis)?.to_dtype(x.dtype())
    }

    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.elementwise(Operation::Add, a, b)
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.elementwise(Operation::Mul, a, b)
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let [a, b, y] = sizes.elements();
        if self.properties().picks_a_term {
            let (gradients, [_, k, n]) = (if sizes.backward { a + b } else { 0.0 }, sizes.size);
            let panels = 2.0 * k as f64 * n.min(cpu::selective::WIDTH) as f64;
            return (2.0 * y + a + b / 16.0 + gradients, panels);
        }
        let (copies_of_db, per_thread) = cpu::backward_scratch(sizes.size);
        if sizes.backward { (a + b * copies_of_db, per_thread) } else { (y + (a + b) / 16.0, 0.0) }
    }
}

impl Product for Custom {
    fn signature(&self) -> Signature {
        let names = ["custom_matmul", "custom_matmul_backward"];
        let picks_a_term = self.properties().picks_a_term;
        let residual = if picks_a_term { Residual::Witnesses(1) } else { Residual::Nothing };
        Signature { names, residual, keeps_operands: true, ..Default::default() }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.0.product(cx)
    }

    fn gradients(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.0.gradients(wanted, cx)
    }
}

#[cfg(feature = "cuda")]
impl crate::op::DeviceProduct for Custom {}

/// Takes two operands of one shape. With `gradient_of`, it takes a cotangent too, and gives that
/// operand's gradient.
#[derive(Clone)]
struct CustomElementwise {
    algebra: Arc<dyn Compiled>,
    operation: Operation,
    gradient_of: Option<usize>,
}

impl Op for CustomElementwise {
    fn name(&self) -> &str {
        [["custom_add", "custom_add_backward"], ["custom_mul", "custom_mul_backward"]]
            [self.operation as usize][usize::from(self.gradient_of.is_some())]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let a = cx.input(0)?;
        cx.output(a.shape(), a.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.algebra.elementwise(self.operation, self.gradient_of, cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        if self.gradient_of.is_some() {
            bail!(Gradient, "", "a custom semiring has no second derivative");
        }
        (0..2).try_for_each(|operand| {
            let op = Self { gradient_of: Some(operand), ..self.clone() };
            cx.set_gradient_with(operand, |cx| {
                Tensor::apply(op, &[&cx.input(0)?, &cx.input(1)?, &cx.cotangent(0)?])
            })
        })
    }
}
