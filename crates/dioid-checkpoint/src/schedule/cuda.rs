//! A scheduled loop on a device. It has the loop nests of the CPU's, but each held carry is a tensor.

use dioid_graph::internal::{Replay, TryVec};
use dioid_tensor::cuda::{self, Context, CudaOp};
use dioid_tensor::{Result, Tensor};

use super::binomial::{Move, revolve};
use super::plan::{Reversed, ReversedInputs, Scheduled, oriented};

/// What a chunk of steps may hold beside the budget.
const CHUNK_BYTES: usize = 256 << 10;

impl CudaOp for Scheduled {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let (Self { steps, keep }, inputs) = (self, cx.all_inputs());
        let mut replay = Replay::new(steps, false, CHUNK_BYTES)?;
        let mut outputs = replay.start(inputs, cx.declared())?;
        let kept = (outputs.len()..cx.declared().len()).map(|residual| cx.output(residual));
        let kept = kept.collect::<Result<Vec<_>>>()?;
        let rest = &inputs[steps.roles.carries..];
        for (index, positions) in keep.segments(steps.length) {
            for (kept, carry) in kept.iter().zip(&outputs).filter(|_| keep.kept(steps.length) > 0) {
                cuda::map::copy(&kept.index(0, index)?, carry)?;
            }
            replay.range(rest, 0, &mut outputs, self.indices(positions))?;
        }
        cx.set_outputs(outputs)
    }
}

impl CudaOp for Reversed {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let (Scheduled { steps, keep }, inputs) = (&self.forward, cx.all_inputs());
        let sorted @ ReversedInputs { forward, kept, .. } = &self.sort(inputs);
        let (init, forward_rest) = forward.split_at(steps.roles.carries);
        let plain = steps.carries_only();
        let mut last_only = Replay::new(&plain, false, CHUNK_BYTES)?;
        let mut with_history = Replay::new(&plain, true, CHUNK_BYTES)?;
        let stages = &self.reversal.stages;
        let mut backward = stages.iter().map(|of| Replay::new(of, false, CHUNK_BYTES)).try_vec()?;
        let mut outputs = backward[0].start(&inputs[..inputs.len() - kept.len()], cx.declared())?;
        let indices = |positions| self.forward.indices(positions);

        for (index, positions) in keep.segments(steps.length).rev() {
            let first = kept.iter().map(|kept| kept.index(0, index));
            let mut held =
                vec![if index == 0 { init.to_vec() } else { first.collect::<Result<_>>()? }];
            revolve(positions, keep.slots, |next, positions, slot| {
                let (mut state, count) = (held[slot].clone(), positions.len());
                if let Move::Advance = next {
                    last_only.range(forward_rest, 0, &mut state, indices(positions))?;
                    held.push(state);
                    return Ok(());
                }
                held.pop();
                let room = |x: &Tensor| cuda::unwritten_like(x, &[&[count], x.shape()].concat());
                let history = state.iter().map(room).collect::<Result<Vec<_>>>()?;
                // The last step need not run, since only the carry that it starts from is wanted.
                let rows =
                    |x: &Tensor, positions| x.slice(0, oriented(steps.reverse, count, positions));
                for stack in &history {
                    state.push(rows(stack, 0..count - 1)?);
                }
                let earlier = indices(positions.start..positions.end - 1);
                with_history.range(forward_rest, 0, &mut state, earlier)?;
                for (stack, last) in history.iter().zip(state) {
                    cuda::map::copy(&rows(stack, count - 1..count)?, &last)?;
                }
                self.stages(positions.clone()).try_for_each(|(number, part)| {
                    let own = part.start - positions.start..part.end - positions.start;
                    let history = history.iter().map(|stack| rows(stack, own.clone())).try_vec()?;
                    let rest = sorted.after_carries(&stages[number], history);
                    let outputs = &mut outputs[self.flags_lacked(&stages[number])..];
                    backward[number].range(&rest, init.len(), outputs, indices(part))
                })
            })?;
        }
        cx.set_outputs(outputs)
    }
}
