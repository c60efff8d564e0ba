//! Differentiating a record.

use dioid_tensor::internal::{Record, partial_vjp};
use dioid_tensor::op::BackwardContext;
use dioid_tensor::{Result, Tensor, Tree};

use crate::identity::gate;
use crate::operations::Gradients;
use crate::records::{TryVec, picked, record};

/// The cotangent of one of a record's results.
pub struct Seed {
    pub result: usize,
    pub cotangent: Tensor,
    /// A bool that tells whether the result is used, if that is known only when the record runs.
    pub used: Option<Tensor>,
}

impl From<(usize, Tensor)> for Seed {
    fn from((result, cotangent): (usize, Tensor)) -> Self {
        Self { result, cotangent, used: None }
    }
}

/// Replays `record` and pulls cotangents back through it, inside another record. It gives the
/// gradient of each argument in `targets`.
pub fn pull(
    record: &Record,
    arguments: &[Tensor],
    targets: &[usize],
    seeds: &mut dyn Iterator<Item = Seed>,
) -> Result<Vec<Tensor>> {
    let mut arguments = arguments.to_vec();
    targets.iter().for_each(|&target| arguments[target] = arguments[target].tracked());
    let results = record.replay("vjp", &arguments)?;
    let root = |Seed { result, cotangent, used }| {
        let Some(used) = used else { return Ok((results[result].clone(), cotangent)) };
        // A replay of its own lies wholly behind gates, so an unused result passes nothing to a
        // derivative of any order.
        let gated = arguments.map_leaves(|argument| gate(argument, &used))?;
        Ok((record.replay("vjp", &gated)?.swap_remove(result), gate(&cotangent, &used)?))
    };
    let roots = seeds.map(root).try_vec()?;
    partial_vjp(roots, &picked(&arguments, targets))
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
        let mut inputs = all[..inputs.len()].to_vec();
        targets.iter().for_each(|&target| inputs[target] = inputs[target].tracked());
        partial_vjp(vec![(f(&inputs)?, all[inputs.len()].clone())], &picked(&inputs, targets))
    })?;
    gradient.replay("vjp", &all)
}

/// Whether each input's gradient is wanted.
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
