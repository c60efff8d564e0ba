//! A planned product and its gradients, as ops. Their first two inputs are the plan's operands.

use dioid_tensor::internal::{FloatElement, Matrices, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, try_float};

use crate::cpu::driver::Operands;
use crate::cpu::plan::{Form, Plan};
use crate::ring::Ring;

pub struct Product {
    pub plan: Plan,
    pub dtype: DType,
}

impl Product {
    fn run<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let out = cx.output::<F>(0)?;
        if out.is_empty() {
            return Ok(());
        }
        let (other, band) = (Matrices::<F>::new(cx.input(0)?)?, Matrices::<F>::new(cx.input(1)?)?);
        let operands =
            Operands { plan: &self.plan, matrices: [&|i| other.get(i), &|i| band.get(i)] };
        Ok(operands.product(out)?)
    }
}

impl Op for Product {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        match self.plan.form {
            Form::Banded(_) => "banded_matmul",
            Form::DenseRows(_) => "banded_dense_matmul",
            Form::DenseColumns(_) => "banded_matmul_dense",
        }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.plan.batch.shape_with(self.plan.result_shape()), self.dtype)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => self.run::<F>(cx))
    }

    /// Softmax weights and winners are found again, a tile at a time and in cache. Keeping them
    /// would take up to twice the result's memory.
    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let wanted = [cx.wants(0), cx.wants(1)];
        let inputs = [&cx.input(0)?, &cx.input(1)?, &cx.cotangent(0)?];
        let gradients = Gradients { plan: self.plan.clone(), wanted }.apply(inputs)?;
        set_gradients(cx, gradients)
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Product {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        crate::cuda::product(&self.plan, cx)
    }
}

fn set_gradients(cx: &mut BackwardContext<'_>, gradients: [Option<Tensor>; 2]) -> Result<()> {
    for (operand, gradient) in gradients.into_iter().enumerate() {
        gradient.map_or(Ok(()), |gradient| cx.set_gradient(operand, gradient))?;
    }
    Ok(())
}

/// Takes the operands and the cotangent, and has one output for each gradient that is wanted.
struct Gradients {
    plan: Plan,
    wanted: [bool; 2],
}

impl Gradients {
    fn apply(self, inputs: [&Tensor; 3]) -> Result<[Option<Tensor>; 2]> {
        let wanted = self.wanted;
        let mut outputs = Tensor::apply_many(self, &inputs)?.into_iter();
        Ok(wanted.map(|wanted| if wanted { outputs.next() } else { None }))
    }

    /// The output that holds an operand's gradient.
    fn output_of(&self, operand: usize) -> Option<usize> {
        self.wanted[operand].then_some(operand * usize::from(self.wanted[0]))
    }

    fn run<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [other, band, cotangent] = cx.inputs()?;
        let [d_other, d_band] = [0, 1]
            .map(|operand| self.output_of(operand).map(|i| cx.zeroed_output::<F>(i)).transpose());
        if cotangent.shape().contains(&0) {
            return Ok(());
        }
        let [other, band, cotangent] =
            [Matrices::<F>::new(other)?, Matrices::new(band)?, Matrices::new(cotangent)?];
        let operands =
            Operands { plan: &self.plan, matrices: [&|i| other.get(i), &|i| band.get(i)] };
        Ok(operands.gradients(&|i| cotangent.get(i), [d_other?, d_band?])?)
    }
}

impl Op for Gradients {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "banded_matmul_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        for operand in (0..2).filter(|&operand| self.wanted[operand]) {
            let input = cx.input(operand)?;
            cx.output(input.shape(), input.dtype())?;
        }
        Ok(())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => self.run::<F>(cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.plan.ring == Ring::Real {
            cx.keep_inputs();
        }
    }

    /// A real product is bilinear, so the derivatives of its gradients are products and gradients
    /// again, with the cotangent of one gradient in the place of its operand.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        if self.plan.ring != Ring::Real {
            bail!(Gradient, self.name(), "only the real semiring has second derivatives");
        }
        let (operands, cotangent) = ([cx.input(0)?, cx.input(1)?], cx.input(2)?);
        let (mut of_operands, mut of_cotangent) = ([None, None], None::<Tensor>);
        for (operand, opposite) in [(0, 1), (1, 0)] {
            let Some(output) = self.output_of(operand) else {
                of_operands[opposite] = Some(operands[opposite].zeros_like());
                continue;
            };
            let mut factors = operands.clone();
            factors[operand] = cx.cotangent(output)?;
            let [other, band] = &factors;
            if cx.wants(opposite) {
                let op = Self { plan: self.plan.clone(), wanted: [opposite == 0, opposite == 1] };
                of_operands[opposite] = op.apply([other, band, &cotangent])?[opposite].take();
            }
            if cx.wants(2) {
                let part = Tensor::apply(
                    Product { plan: self.plan.clone(), dtype: other.dtype() },
                    &[other, band],
                )?;
                of_cotangent = Some(of_cotangent.map_or(Ok(part.clone()), |sum| sum + &part)?);
            }
        }
        of_cotangent.map_or(Ok(()), |sum| cx.set_gradient(2, sum))?;
        set_gradients(cx, of_operands)
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Gradients {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        crate::cuda::gradients(&self.plan, self.wanted, cx)
    }
}
