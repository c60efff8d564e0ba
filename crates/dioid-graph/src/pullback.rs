//! Differentiating a record.

use dioid_tensor::internal::Record;
use dioid_tensor::{Result, Tensor, vjp};

use crate::records::record;

/// The values that gradients pass through on their way to some wanted arguments.
pub struct Paths<'a> {
    record: &'a Record,
    /// The floats that depend on a wanted argument.
    active: Vec<bool>,
    /// The active values that a result with a cotangent depends on.
    useful: Vec<bool>,
}

impl<'a> Paths<'a> {
    /// `wanted` has a flag for each argument, and `seeded` for each result.
    pub fn new(record: &'a Record, wanted: &[bool], seeded: &[bool]) -> Self {
        let (mut active, mut useful) =
            (vec![false; record.values.len()], vec![false; record.values.len()]);
        let is_float = |value: usize| record.values[value].dtype().is_float();
        record
            .arguments
            .iter()
            .zip(wanted)
            .for_each(|(&value, &wanted)| active[value] = wanted && is_float(value));
        for step in record.steps.iter().filter(|step| !step.op.detaches()) {
            if step.inputs.iter().any(|&value| active[value]) {
                step.made().for_each(|value| active[value] = is_float(value));
            }
        }
        record
            .results
            .iter()
            .zip(seeded)
            .for_each(|(&value, &seeded)| useful[value] |= seeded && active[value]);
        for step in record.steps.iter().rev() {
            if useful[step.made()].contains(&true) {
                step.inputs.iter().for_each(|&value| useful[value] = active[value]);
            }
        }
        Self { record, active, useful }
    }

    /// Whether a result depends on a wanted argument.
    pub fn moves(&self, result: usize) -> bool {
        self.active[self.record.results[result]]
    }

    /// Whether a wanted argument gets any gradient.
    pub fn reaches(&self, argument: usize) -> bool {
        self.useful[self.record.arguments[argument]]
    }
}

/// Replays `record` and pulls cotangents back through it, inside another record. It gives the
/// gradient of each argument in `targets`. `seeds` pairs results with their cotangents.
pub fn pull(
    record: &Record,
    arguments: &[Tensor],
    targets: &[usize],
    seeds: impl IntoIterator<Item = (usize, Tensor)>,
) -> Result<Vec<Tensor>> {
    let mut arguments = arguments.to_vec();
    targets.iter().for_each(|&target| arguments[target] = arguments[target].tracked());
    let results = record.replay("vjp", &arguments)?;
    let targets: Vec<_> = targets.iter().map(|&target| arguments[target].clone()).collect();
    let seeds = seeds.into_iter().map(|(result, cotangent)| (results[result].clone(), cotangent));
    let (results, cotangents): (Vec<_>, Vec<_>) =
        seeds.filter(|(result, _)| result.is_tracked()).unzip();
    if results.is_empty() {
        return Ok(targets.iter().map(Tensor::zeros_like).collect());
    }
    vjp(&results, &cotangents, &targets)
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
        vjp(
            &f(&inputs)?,
            &all[inputs.len()],
            &targets.iter().map(|&target| inputs[target].clone()).collect::<Vec<_>>(),
        )
    })?;
    gradient.replay("vjp", &all)
}

/// The indices of the flags that are set.
pub fn chosen(len: usize, flag: impl Fn(usize) -> bool) -> Vec<usize> {
    (0..len).filter(|&index| flag(index)).collect()
}
