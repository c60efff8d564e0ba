//! The masked step, and the scan or the unrolled loop that repeats it.
//!
//! ```text
//! live      = mask[t] && t < lengths
//! (y, new)  = step(x[t], states)                for the whole batch, padding included
//! states    = live ? new : states
//! output[t] = live ? y : (zeros, or the output before)
//! ```
//!
//! The carry is the states, the last output, and the time `t` if there are lengths. Counting the time
//! saves turning the lengths into a mask of every step. The last output is carried because indexing
//! the stacked outputs would give the earlier ones cotangents of zeros.

use dioid_cpu::memory;
use dioid_graph::internal::{Argument, Body, Identity, Unrolled};
use dioid_tensor::{DType, DynTree, Error, Result, Tensor, Tree};

use super::gradient::repair;
use super::live::{choose, with_rank};
use super::options::{OP, Options};
use super::sequences::Sequences;
use crate::driver::{BodyFn, Driver, DynBodyFn, LoopLeaves, stack_steps};

/// The user's step, and what masks it.
pub struct MaskedStep<'a> {
    pub options: &'a Options,
    pub sequences: &'a Sequences,
    /// Whether `step` reads a tensor's values, so that it must be called for each step.
    pub reads_values: bool,
    /// Stand-ins for one step's output.
    pub output: DynTree,
    pub step: &'a DynBodyFn<'a>,
}

impl MaskedStep<'_> {
    /// Gives the leaves of the last output, of all outputs and of the final states.
    pub fn run(&self, unmasked: LoopLeaves) -> Result<[Vec<Tensor>; 3]> {
        let (options, Sequences { steps, mask, lengths, .. }) = (self.options, self.sequences);
        let LoopLeaves { carry: states, xs, args } = unmasked;
        self.sequences.check_rows("the step's output", &self.output)?;
        let zero_output = self.output.leaves().map_leaves(zeros)?;
        let mut carry = [&states[..], &zero_output].concat();
        if let Some(lengths) = lengths {
            let first_time = if options.go_backwards { *steps as i64 - 1 } else { 0 };
            carry.push(Tensor::scalar(first_time).to_device(lengths.device())?);
        }
        let (carries, xs) = (carry.len(), [&xs, mask.as_slice()].concat());
        let step = |leaves| self.call(leaves, &zero_output);
        let mut results = self.repeat(LoopLeaves { carry, xs, args }, &step)?;

        let stacked = results.split_off(carries);
        let last = results[states.len()..][..zero_output.len()].to_vec();
        results.truncate(states.len());
        let time_axis = isize::from(!options.time_major);
        let outputs = match options.last_only {
            true => last.map_leaves(|last| last.unsqueeze(time_axis))?,
            false => stacked.map_leaves(|all| all.transpose(0, time_axis))?,
        };
        Ok([last, outputs, results])
    }

    /// Whether the gradient may need a [repair](super::gradient). A layer's does not, since its step
    /// is given zeros for padding and has finite derivatives there.
    fn is_repaired(&self) -> bool {
        let Sequences { mask, lengths, .. } = self.sequences;
        (mask.is_some() || lengths.is_some()) && self.options.layer.is_none()
    }

    /// The last carry, and then the stacked outputs.
    fn repeat(&self, leaves: LoopLeaves, step: &BodyFn<'_, Vec<Tensor>>) -> Result<Vec<Tensor>> {
        let length = self.sequences.visits;
        let is_unrolled = self.options.unroll && length > 0;
        let run = |leaves, repair| {
            if is_unrolled {
                return unrolled(length, leaves, step);
            }
            let (carry, outputs) =
                Driver { op: "scan", length, repair, leaves, ..Driver::default() }.run(step)?;
            Ok([carry, outputs].concat())
        };
        if !self.is_repaired() {
            return run(leaves, None);
        }
        if !is_unrolled && !self.reads_values {
            return run(leaves, Some(repair));
        }
        // A repair needs all the steps in one operation.
        let inputs = leaves.concat();
        let (mut whole, ()) = Body::record(OP, inputs.iter().map(Argument::from), |all| {
            Ok((run(leaves.regroup(all), None)?, ()))
        })?;
        whole.repair = Some(repair);
        whole.into_call(OP, &inputs)
    }

    /// The new carry and what is stacked, for one step.
    fn call(
        &self,
        leaves: LoopLeaves,
        zero_output: &[Tensor],
    ) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
        let (options, Sequences { mask, lengths, .. }) = (self.options, self.sequences);
        let LoopLeaves { carry: mut states, mut xs, args } = leaves;
        let time = states.pop_if(|_| lengths.is_some());
        let last = states.split_off(states.len() - zero_output.len());
        let live = live(xs.pop_if(|_| mask.is_some()), time.as_ref().zip(lengths.as_ref()))?;
        let live = live.as_ref();
        if options.layer.is_some() {
            xs = choose(live, xs.clone(), &xs.map_leaves(zeros)?)?;
        }

        let (new, own) = (self.step)(LoopLeaves { carry: states.clone(), xs, args })?;
        self.output.check_like(OP, "the first step's output", &own, "a later step's")?;
        let fallback = if options.zero_output_for_mask { zero_output } else { &last };
        let y = choose(live, own.leaves(), fallback)?;
        let mut carry = [choose(live, new, &states)?, y.clone()].concat();
        if let Some(time) = time {
            carry.push((time + if options.go_backwards { -1 } else { 1 })?);
        }
        Ok((carry, if options.last_only { Vec::new() } else { y }))
    }
}

/// Zeros that have values, even for a stand-in, as a view of one element.
fn zeros(like: &Tensor) -> Result<Tensor> {
    Tensor::zeros([], like.dtype())?.to_device(like.device())?.broadcast_to(like.shape())
}

/// Where a step is live, as bools `[B]` or `[B, W]`, unless it is everywhere. `clock` is the time and
/// the lengths.
fn live(mask: Option<Tensor>, clock: Option<(&Tensor, &Tensor)>) -> Result<Option<Tensor>> {
    let mask = mask.map(|mask| mask.to_dtype(DType::Bool)).transpose()?;
    let within = clock.map(|(time, lengths)| time.lt(lengths)).transpose()?;
    let live = match (mask, within) {
        (Some(mask), Some(within)) => Some(mask.and(with_rank(&within, mask.rank())?)?),
        (mask, within) => mask.or(within),
    };
    live.map(|live| Tensor::apply(Identity::Live, &[&live])).transpose()
}

/// A scan as a plain loop: the last carry, and then the stacked outputs.
fn unrolled(
    length: usize,
    leaves: LoopLeaves,
    step: &BodyFn<'_, Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let mut ys = memory::with_capacity(length).map_err(|error| Error::from(error).in_op(OP))?;
    let (mut carry, mut steps) = (leaves.carry.clone(), Unrolled::new(OP));
    for visit in 0..length {
        carry.extend(leaves.xs.map_leaves(|sequence| sequence.index(0, visit))?);
        carry = steps.step(carry, &mut |varying| {
            let (carry, y) = step(leaves.regroup([varying, leaves.args.clone()].concat()))?;
            Ok([carry, y].concat())
        })?;
        ys.push(carry.split_off(leaves.carry.len()));
    }
    Ok([carry, stack_steps(&ys)?].concat())
}
