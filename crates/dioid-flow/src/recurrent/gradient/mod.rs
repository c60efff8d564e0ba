//! Keeping what a masked loop does not use out of its gradients.
//!
//! The loop computes every row at every step and then selects. Whatever it does not select gets a
//! cotangent of zero, where the plain loop over one row's live steps would pass nothing at all. The two
//! differ only if that zero meets NaN or an infinite derivative, and the gradient is then not finite.
//! So a finite gradient is right as it stands. Any other is computed again:
//!
//! 1. by the same planned loop, with [other numbers for the padding](refill), if no result depends on it;
//! 2. failing that, on the [unrolled](unroll) loop, through [only the elements that are used](usage).
//!
//! The second route is the definition, and the first is a shortcut for its commonest case.
//!
//! The test for a finite gradient is an operation, so it runs whenever the gradient does, in traces,
//! checkpoints and outer loops too. That operation's own gradient is repaired in the same way, and so
//! are derivatives of every order.

mod masks;
mod opaque;
mod probe;
mod refill;
mod unroll;
mod usage;

use std::sync::Arc;

use dioid_graph::internal::{
    Gradients, TryVec, borrowed, chosen, gradients_of, picked, reapply, set_gradients, tracking,
};
use dioid_tensor::internal::{Planning, Record, hooks, partial_vjp};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};

/// The [`Repair`](dioid_graph::internal::Repair) of `masked`, which is a whole masked loop.
pub fn repair(
    masked: Arc<dyn Op>,
    cx: &BackwardContext<'_>,
    batched: Gradients,
) -> Result<Gradients> {
    Derivative { masked, passes: Vec::new() }.next(cx, batched)
}

/// One backward pass. As a function, it takes the inputs of what it differentiates and then the
/// cotangents of the `seeded` outputs, and gives the gradients of the `targets` among those inputs.
#[derive(Clone)]
struct BackwardPass {
    seeded: Vec<usize>,
    targets: Vec<usize>,
}

/// A derivative of a masked loop: each of the `passes` differentiates the one before.
///
/// As an operation, it takes the inputs of the last pass and then the gradients that the batched loop
/// gave for it. It gives those gradients if they are finite, and the recomputed ones otherwise.
struct Derivative {
    masked: Arc<dyn Op>,
    passes: Vec<BackwardPass>,
}

/// A function that equals the masked loop, from its inputs to its outputs.
type Forward<'a> = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a;

impl Derivative {
    /// The number of batched gradients among the operation's inputs.
    fn outputs(&self) -> usize {
        self.passes.last().map_or(0, |pass| pass.targets.len())
    }

    /// Repairs the `batched` gradients of this derivative, whose backward pass `cx` is.
    fn next(&self, cx: &BackwardContext<'_>, mut batched: Gradients) -> Result<Gradients> {
        let cotangents = cx.cotangents();
        let seeded = chosen(cotangents.len(), &|output| cotangents[output].is_some());
        let targets = chosen(batched.len(), &|input| batched[input].is_some());
        if targets.is_empty() {
            return Ok(batched);
        }
        let mut inputs = cx.all_inputs()?;
        inputs.truncate(inputs.len() - self.outputs());
        inputs.extend(cotangents.iter().flatten().cloned());
        // A higher derivative must not pass through these, since it would meet the same NaN.
        inputs.extend(batched.iter().flatten().map(Tensor::detach));

        let passes = [&self.passes[..], &[BackwardPass { seeded, targets }]].concat();
        let next = Self { masked: Arc::clone(&self.masked), passes };
        let repaired = Tensor::apply_many(next, &borrowed(&inputs))?;
        batched.iter_mut().flatten().zip(repaired).for_each(|(slot, gradient)| *slot = gradient);
        Ok(batched)
    }

    /// The gradients for `inputs`, which are untracked, by the two routes in turn.
    fn recompute(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let cotangents: usize = self.passes.iter().map(|pass| pass.seeded.len()).sum();
        let (of_loop, seeded) = (&inputs[..inputs.len() - cotangents], &self.passes[0].seeded);
        if let Some(refilled) = refill::refilled(&self.masked, of_loop, seeded)? {
            let gradients = derive(&self.passes, inputs, &|inputs| reapply(&refilled, inputs))?;
            if are_finite(&gradients)? {
                return Ok(gradients);
            }
        }
        let record = unroll::unrolled(&self.masked, of_loop)?;
        derive(&self.passes, inputs, &|inputs| usage::replay_used(&record, inputs, seeded))
    }
}

/// The outputs of the last of `passes` over `f`.
fn derive(passes: &[BackwardPass], inputs: &[Tensor], f: &Forward<'_>) -> Result<Vec<Tensor>> {
    let Some((BackwardPass { seeded, targets }, earlier)) = passes.split_last() else {
        return f(inputs);
    };
    let (inputs, cotangents) = inputs.split_at(inputs.len() - seeded.len());
    let inputs = tracking(inputs, targets);
    let outputs = picked(&derive(earlier, &inputs, f)?, seeded);
    let roots = outputs.into_iter().zip(cotangents.iter().cloned()).collect();
    partial_vjp(roots, &picked(&inputs, targets))
}

/// Tests one sum, so that a device is waited for once. Its terms are 0 or NaN, so it cannot overflow.
fn are_finite(gradients: &[Tensor]) -> Result<bool> {
    let mut total = Tensor::scalar(0.0f64).to_device(gradients[0].device())?;
    for gradient in gradients {
        total = (total + (gradient.bare() * 0)?.sum_all()?.to_dtype(DType::F64))?;
    }
    Ok(total.item::<f64>()?.is_finite())
}

impl Op for Derivative {
    hooks!(Planning);

    fn name(&self) -> &str {
        "repair_gradients"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (cx.input_count() - self.outputs()..cx.input_count())
            .try_for_each(|input| cx.output(cx.input(input)?.shape(), cx.input(input)?.dtype()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        // In a planned loop these tensors are copies, so the inputs are taken only if they are needed.
        let tensors = |all: &[Input<'_>]| all.iter().map(Input::to_tensor).try_vec();
        let (inputs, batched) = cx.all_inputs().split_at(cx.all_inputs().len() - self.outputs());
        let mut gradients = tensors(batched)?;
        if !are_finite(&gradients)? {
            gradients = self.recompute(&tensors(inputs)?)?;
        }
        gradients.iter().zip(cx.all_outputs()).try_for_each(|(own, to)| own.as_input().copy_to(to))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let batched = gradients_of(cx, |all| {
            let inputs = &all[..all.len() - self.outputs()];
            derive(&self.passes, inputs, &|inputs| reapply(&self.masked, inputs))
        })?;
        set_gradients(self.next(cx, batched)?, cx)
    }
}

impl Planning for Derivative {
    fn evaluate(&self, inputs: &[&Tensor], _: bool) -> Result<Option<Vec<Tensor>>> {
        let mut inputs: Vec<_> = inputs.iter().map(|input| input.bare()).collect();
        let batched = inputs.split_off(inputs.len() - self.outputs());
        if are_finite(&batched)? { Ok(Some(batched)) } else { self.recompute(&inputs).map(Some) }
    }

    /// An outer loop finds by this which inputs are keys, and folds its step into them.
    fn body(&self) -> Option<&Record> {
        self.masked.planning().body().filter(|body| body.draws())
    }
}
