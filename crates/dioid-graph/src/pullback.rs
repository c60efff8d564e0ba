//! Differentiating a record.

use dioid_tensor::internal::{Record, partial_vjp};
use dioid_tensor::op::BackwardContext;
use dioid_tensor::{Result, Tensor, Tree};

use crate::identity::gate;
use crate::operations::Gradients;
use crate::records::{TryVec, picked, record};

/// Replays `record` inside another record, and pulls the `cotangents` of its `seeded` results back to
/// the arguments in `targets`. If only a run can tell whether a result is `used`, that gives a bool for it.
pub fn pull(
    record: &Record,
    arguments: &[Tensor],
    targets: &[usize],
    seeded: &[usize],
    cotangents: &[Tensor],
    used: &dyn Fn(usize) -> Option<Tensor>,
) -> Result<Vec<Tensor>> {
    let arguments = tracking(arguments, targets);
    let results = record.replay("vjp", &arguments)?;
    let root = |(&result, cotangent): (&usize, &Tensor)| {
        let Some(used) = used(result) else {
            return Ok((results[result].clone(), cotangent.clone()));
        };
        // A replay of its own lies wholly behind gates, so an unused result passes nothing to a
        // derivative of any order.
        let gated = arguments.map_leaves(|argument| gate(argument, &used))?;
        Ok((record.replay("vjp", &gated)?.swap_remove(result), gate(cotangent, &used)?))
    };
    partial_vjp(seeded.iter().zip(cotangents).map(root).try_vec()?, &picked(&arguments, targets))
}

/// The gradients of the `targets` among the inputs of `f`, for a cotangent of its result. What they do
/// not need is not computed, and nothing is held longer than it is needed.
pub fn pull_back(
    inputs: &[Tensor],
    targets: &[usize],
    cotangent: &Tensor,
    f: impl FnOnce(&[Tensor]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let all = [inputs, std::slice::from_ref(cotangent)].concat();
    let gradient = record(&all, |all| {
        let inputs = tracking(&all[..inputs.len()], targets);
        partial_vjp(vec![(f(&inputs)?, all[inputs.len()].clone())], &picked(&inputs, targets))
    })?;
    gradient.replay("vjp", &all)
}

/// `tensors`, with the `targets` among them tracked.
pub fn tracking(tensors: &[Tensor], targets: &[usize]) -> Vec<Tensor> {
    let mut tensors = tensors.to_vec();
    targets.iter().for_each(|&target| tensors[target] = tensors[target].tracked());
    tensors
}

pub fn wanted_inputs(cx: &BackwardContext<'_>) -> Vec<bool> {
    (0..cx.input_count()).map(|input| cx.wants(input)).collect()
}

/// Sets every input's gradient, or says that it has none.
pub fn set_gradients(gradients: Gradients, cx: &mut BackwardContext<'_>) -> Result<()> {
    for (input, gradient) in gradients.into_iter().enumerate() {
        match gradient {
            Some(gradient) => cx.set_gradient(input, gradient)?,
            None => cx.set_no_gradient(input),
        }
    }
    Ok(())
}
