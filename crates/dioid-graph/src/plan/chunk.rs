//! The graph that does many of a loop's steps at once.

use dioid_tensor::internal::{BatchContext, Record, Step};
use dioid_tensor::{Result, Tensor, bail};

use super::phases::{Phase, Phases, SumMethod, is_cast};
use super::recurrence::Recurrence;
use super::simplify::simplify;
use crate::operations::{Collect, Loop, Roles};
use crate::records::{TryVec, Values, chosen, dependents, like, mark, record, rewrite, stacked};

/// The graph of `steps` steps. Its sequences and stacked results have them as a first axis.
pub fn chunk(phases: &Phases<'_>, steps: usize, reverse: bool) -> Result<Record> {
    let Phases { body, roles, .. } = *phases;
    let is_sequence = |index: usize| (roles.carries..roles.varying()).contains(&index);
    record(&arguments(body, &is_sequence, steps)?, |arguments| {
        let (values, sums) = (Values::new(body, arguments), Values::new(body, &[]));
        let mut chunk = ChunkBuilder { phases, steps, values, sums };
        chunk.batch(&[Phase::Once, Phase::Before])?;
        let mut carries = chunk.inner_loop(reverse)?.into_iter();
        chunk.batch(&[Phase::After])?;
        chunk.sum()?;
        let result = |(&value, role): (&usize, &Collect)| match role {
            Collect::Carry => Ok(carries.next().expect("the inner loop gives every carry")),
            Collect::Stack => chunk.stacked(value),
            Collect::Sum => Ok(chunk.sums[value].clone()),
        };
        body.results.iter().zip(&roles.results).map(result).try_vec()
    })
}

/// `body` for `steps` values of each argument that `varies`, if all its operations can be batched.
pub fn batch_all(body: &Record, varies: &[bool], steps: usize) -> Result<Option<Record>> {
    let body = &simplify(body)?;
    let (varying, read, mut batched) =
        (dependents(body, &|index| varies[index]), body.last_uses(), true);
    let record = record(&arguments(body, &|index| varies[index], steps)?, |arguments| {
        let mut values = Values::new(body, arguments);
        for step in &body.steps {
            let varies: Vec<_> = step.inputs.iter().map(|&value| varying[value]).collect();
            if !varies.contains(&true) {
                values.apply(step)?;
                continue;
            }
            let cx = BatchContext { inputs: &values.get(&step.inputs), varies: &varies, steps };
            let outputs = step.op.planning().batch(&cx)?.unwrap_or_default();
            if step.made().skip(outputs.len()).any(|value| read[value].is_some()) {
                batched = false;
                return Ok(Vec::new());
            }
            values.set(step.made(), outputs);
        }
        body.results.iter().map(|&value| for_all_steps(body, &values, value, steps)).try_vec()
    })?;
    Ok(batched.then_some(record))
}

/// Stand-ins for a body's arguments, of which the chosen ones have `steps` in front.
fn arguments(body: &Record, chosen: &dyn Fn(usize) -> bool, steps: usize) -> Result<Vec<Tensor>> {
    let argument = |(at, like)| if chosen(at) { stacked(like, steps) } else { Ok(like.clone()) };
    like(body, &body.arguments).enumerate().map(argument).try_vec()
}

/// A value with the steps in front, whether or not it varies.
fn for_all_steps(body: &Record, values: &Values, value: usize, steps: usize) -> Result<Tensor> {
    values[value].broadcast_to(stacked(&body.values[value], steps)?.shape())
}

struct ChunkBuilder<'a> {
    phases: &'a Phases<'a>,
    steps: usize,
    /// Each value for all steps, or just once if it does not vary.
    values: Values,
    /// Each value's sum over the steps, in the wide dtype.
    sums: Values,
}

impl ChunkBuilder<'_> {
    fn stacked(&self, value: usize) -> Result<Tensor> {
        for_all_steps(self.phases.body, &self.values, value, self.steps)
    }

    /// Applies a rule that [`Phases`] has tried.
    fn rule<R>(
        &self,
        step: &Step,
        rule: impl FnOnce(&BatchContext<'_>) -> Result<Option<R>>,
    ) -> Result<R> {
        let (inputs, varies) = (self.values.get(&step.inputs), self.phases.varies(step));
        match rule(&BatchContext { inputs: &inputs, varies: &varies, steps: self.steps })? {
            Some(outputs) => Ok(outputs),
            None => bail!(Op, step.op.name(), "can batch 2 steps but not {}", self.steps),
        }
    }

    /// Applies the steps of these phases.
    fn batch(&mut self, which: &[Phase]) -> Result<()> {
        let phases = self.phases;
        for step in phases.steps_in(which) {
            if phases.of(step) == Phase::Once {
                self.values.apply(step)?;
            } else if phases.stack[step.made()].contains(&true) {
                let outputs = self.rule(step, |cx| step.op.planning().batch(cx))?;
                self.values.set(step.made(), outputs);
            }
        }
        Ok(())
    }

    /// Finds the sums that the inner loop did not.
    fn sum(&mut self) -> Result<()> {
        let phases = self.phases;
        for value in chosen(phases.sum.len(), &|at| phases.sum[at] == Some(SumMethod::OfStack)) {
            self.sums[value] = self.stacked(value)?.widened()?.sum(0)?;
        }
        for step in &phases.body.steps {
            let value = step.outputs.start;
            self.sums[value] = match phases.sum[value] {
                Some(SumMethod::Folded) => {
                    self.rule(step, |cx| step.op.planning().batch_sum(cx))?
                }
                Some(SumMethod::Linear) if is_cast(step) => {
                    self.sums[step.inputs[0]].to_dtype(phases.body.values[value].dtype().wide())?
                }
                Some(SumMethod::Linear) => {
                    for &input in step.inputs.iter().filter(|&&at| phases.phase[at] == Phase::Once)
                    {
                        self.sums[input] = self.values[input].widened()?;
                    }
                    self.sums.apply(step)?;
                    continue;
                }
                _ => continue,
            };
        }
        Ok(())
    }

    /// Applies the steps that run one by one, and gives the last carries.
    fn inner_loop(&mut self, reverse: bool) -> Result<Vec<Tensor>> {
        let Phases { body, roles, phase, stack, sum } = self.phases;
        let steps: Vec<_> = self.phases.steps_in(&[Phase::Inner]).cloned().collect();
        if steps.is_empty() && roles.carries == 0 {
            return Ok(Vec::new());
        }
        let mut read = vec![false; phase.len()];
        mark(&mut read, &body.results[..roles.carries]);
        steps.iter().for_each(|step| mark(&mut read, &step.inputs));
        let [sequences, shared] = [Phase::Before, Phase::Once]
            .map(|from| chosen(read.len(), &|value| read[value] && phase[value] == from));
        let stacks = chosen(read.len(), &|value| stack[value] && phase[value] == Phase::Inner);
        let sums = chosen(read.len(), &|value| sum[value] == Some(SumMethod::Inner));

        let mut roles =
            Roles::stacking(roles.carries, sequences.len(), roles.carries + stacks.len());
        roles.results.extend(sums.iter().map(|_| Collect::Sum));
        let arguments = [&body.arguments[..roles.carries], &sequences, &shared].concat();
        let results = [&body.results[..roles.carries], &stacks, &sums].concat();
        let inputs = self.values.get(&arguments);
        let inner =
            Record { values: body.values.clone(), arguments, steps, results, ..Record::default() };

        let carries = roles.carries;
        let mut outputs = match Recurrence::apply(&inner, &roles, self.steps, reverse, &inputs)? {
            Some(outputs) => outputs,
            None => {
                let widened = rewrite(&inner, |arguments| {
                    let mut results = inner.replay("", arguments)?;
                    for term in &mut results[carries + stacks.len()..] {
                        *term = term.widened()?;
                    }
                    Ok(results)
                })?;
                let steps = Loop::new("steps", widened, roles, self.steps, reverse);
                Loop { is_inner: true, ..steps }.apply(&inputs)?
            }
        };
        self.sums.set(sums, outputs.split_off(carries + stacks.len()));
        self.values.set(stacks, outputs.split_off(carries));
        Ok(outputs)
    }
}
