//! Starting a loop from the recorded call of its body.

use std::sync::Arc;

use dioid_tensor::internal::{Buffer, adopt};
use dioid_tensor::{DType, Result, Tensor};

use crate::body::Body;
use crate::operations::{Loop, Roles, Scheduler};
use crate::records::{TryVec, borrowed};

impl Loop {
    /// Runs the loop over a recorded body, under a scheduler if there is one. The body's captures follow
    /// `inputs`.
    pub fn over(
        name: &'static str,
        mut body: Body,
        mut roles: Roles,
        (length, reverse): (usize, bool),
        inputs: &[Tensor],
        scheduler: Option<&dyn Scheduler>,
    ) -> Result<Vec<Tensor>> {
        /// From this much work, a step that was computed as it was recorded is not computed again.
        const HEAVY: usize = 1 << 22;

        body.refuse_shared_draws(name, length)?;
        let mut inputs = [inputs, &body.captures].concat();
        if body.takes_step(name, roles.varying())? {
            let indices = match inputs.iter().any(Tensor::lacks_values) {
                true => Tensor::stand_in([length], DType::I64),
                false => Tensor::arange(length),
            };
            inputs.insert(roles.varying(), indices?.to_device(inputs[0].device())?);
            roles.sequences += 1;
        }
        let is_heavy = length > 0 && body.work() >= HEAVY;
        let first = body.results.filter(|results| {
            is_heavy && results.iter().all(|one| !one.is_stand_in() && one.device().is_cpu())
        });
        let steps =
            Self { repair: body.repair, ..Self::new(name, body.record, roles, length, reverse) };
        match (scheduler, first) {
            (Some(scheduler), _) => scheduler.apply(steps, &inputs),
            (None, Some(first)) => {
                let steps = Arc::new(steps);
                adopt(steps.clone(), &borrowed(&inputs), |history| {
                    steps.resume(&inputs, &first, history)
                })
            }
            (None, None) => steps.apply(&inputs),
        }
    }

    /// The outputs, given the results of the first step.
    fn resume(&self, inputs: &[Tensor], first: &[Tensor], history: bool) -> Result<Vec<Tensor>> {
        let (carries, later) = (self.roles.carries, self.length - 1);
        let input = |(index, input): (usize, &Tensor)| match index {
            _ if index < carries => Ok(first[index].clone()),
            _ if index < self.roles.varying() => {
                input.bare().slice(0, if self.reverse { 0..later } else { 1..self.length })
            }
            _ => Ok(input.bare()),
        };
        let rest = inputs.iter().enumerate().map(input).try_vec()?;
        let first = [first, if history { &inputs[..carries] } else { &[] }].concat();

        let (mut shapes, mut buffers) = (Vec::new(), Vec::new());
        for (index, one) in first.iter().enumerate() {
            let steps = &[self.length][..usize::from(index >= carries)];
            shapes.push([steps, one.shape()].concat());
            buffers.push(Buffer::unspecified(one.dtype(), shapes[index].iter().product())?);
        }
        // The first step's results go to one end of each stack, and the later steps get the rest.
        let mut outputs: Vec<_> = buffers.iter_mut().map(Buffer::slice_mut).collect();
        for (out, one) in outputs.iter_mut().zip(&first).skip(carries) {
            let (low, high) =
                std::mem::take(out).split_at(one.len() * if self.reverse { later } else { 1 });
            let own;
            (own, *out) = if self.reverse { (high, low) } else { (low, high) };
            one.as_input().copy_to(own)?;
        }
        let rest: Vec<_> = rest.iter().map(Tensor::as_input).collect();
        self.with_length(later).run(&rest, outputs)?;
        let outputs = buffers.into_iter().zip(&shapes);
        outputs.map(|(all, shape)| Tensor::from_buffer(all, shape)).try_vec()
    }
}
