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
//! That gradient is a symmetric linear map of the costs, which gives its own derivative for them.

use std::sync::Arc;

use dioid_tensor::internal::{apply_shared, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Axis, Op, Result, Tensor, bail};

use crate::expectation::kind::Expectation;
use crate::op::{ProductOp, RESIDUAL, Wanted};

/// The inputs of the gradient's operation.
const COTANGENT: usize = 0;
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
        costs[side] = cx.cotangent(output)?.widened()?;
    }
    let costed = Costed::new(operands, costs)?;
    cx.set_gradient_with(COTANGENT, |_| {
        let (y, t) = (costed.outputs[0].index(0, 0)?, costed.outputs[0].index(0, 1)?);
        y.eq(f64::INFINITY)?.select(0, t * &costed.scale)?.to_dtype(wanted.dtype)
    })?;
    let sides = OPERANDS.map(|input| cx.wants(input));
    for (side, gradient) in (0..2).filter(|&side| sides[side]).zip(costed.curvatures(&g, sides)?) {
        cx.set_gradient(OPERANDS[side], gradient.to_dtype(wanted.dtype)?)?;
    }
    Ok(())
}

/// The operands with their costs, and their product in the expectation semiring.
struct Costed {
    operands: [Tensor; 2],
    costs: [Tensor; 2],
    /// That product is fastest for small costs, so each pair of matrices has its costs divided by the largest.
    scale: Tensor,
    pairs: [Tensor; 2],
    outputs: Vec<Tensor>,
}

impl Costed {
    fn new(operands: [Tensor; 2], costs: [Tensor; 2]) -> Result<Self> {
        let allowed = |side: usize| operands[side].eq(f64::NEG_INFINITY)?.select(0, &costs[side]);
        let costs = [allowed(0)?, allowed(1)?];
        let largest =
            |cost: &Tensor| cost.detach().abs()?.max(Axis::keepdim(-1))?.max(Axis::keepdim(-2));
        let scale = largest(&costs[0])?.maximum(largest(&costs[1]))?;
        let scale = scale.eq(0)?.select(1, &scale)?;
        let paired = |side: usize| Tensor::stack(&[&operands[side], &(&costs[side] / &scale)?], 0);
        let pairs = [paired(0)?, paired(1)?];
        let outputs =
            apply_shared(Arc::new(ProductOp::new(Expectation::Mean)), &pairs.each_ref(), true)?;
        Ok(Self { operands, costs, scale, pairs, outputs })
    }

    /// The gradients of `Σ g · t` for the operands on these `sides`.
    fn curvatures(&self, g: &Tensor, sides: [bool; 2]) -> Result<Vec<Tensor>> {
        if !sides.contains(&true) {
            return Ok(Vec::new());
        }
        let ([a, b], cotangent) = (self.pairs.clone(), Tensor::stack(&[&g.zeros_like(), g], 0)?);
        let shapes = self.pairs.each_ref().map(Tensor::shape);
        let gradients = ProductOp::new(Expectation::Mean).gradients(
            sides,
            shapes,
            &[cotangent, self.outputs[1].clone(), a, b],
        )?;
        let found =
            gradients.iter().map(|gradient| Ok((gradient.index(0, 0)? * &self.scale)?.detach()));
        let found: Vec<_> = found.collect::<Result<_>>()?;
        let inputs = self.costs.iter().chain(&self.operands).chain([g]).chain(&found);
        Tensor::apply_many(Symmetric { sides }, &Vec::from_iter(inputs))
    }
}

/// Takes the costs, the operands, `g`, and the [curvatures](Costed::curvatures), and gives those back with a gradient.
struct Symmetric {
    sides: [bool; 2],
}

/// The first of those curvatures among its inputs.
const FOUND: usize = 5;

impl Op for Symmetric {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "log_matmul_second"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let count = self.sides.iter().filter(|&&is_found| is_found).count();
        (FOUND..FOUND + count)
            .try_for_each(|at| cx.output(cx.input(at)?.shape(), cx.input(at)?.dtype()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let found = &cx.all_inputs()[FOUND..];
        found.iter().zip(cx.all_outputs()).try_for_each(|(found, out)| found.copy_to(out))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        (2..FOUND).for_each(|input| cx.keep_input(input));
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        if (2..FOUND).any(|input| cx.wants(input)) {
            bail!(
                Gradient,
                "",
                "the log product has no third derivative; detach its inputs if no gradient should pass"
            );
        }
        let operands = [cx.input(2)?, cx.input(3)?];
        let mut costs = operands.each_ref().map(Tensor::zeros_like);
        for (output, side) in (0..2).filter(|&side| self.sides[side]).enumerate() {
            costs[side] = cx.cotangent(output)?;
        }
        let sides = [cx.wants(0), cx.wants(1)];
        let gradients = Costed::new(operands, costs)?.curvatures(&cx.input(4)?, sides)?;
        (0..2)
            .filter(|&side| sides[side])
            .zip(gradients)
            .try_for_each(|(side, own)| cx.set_gradient(side, own))
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Symmetric {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        cx.set_outputs(cx.all_inputs()[FOUND..].to_vec())
    }
}
