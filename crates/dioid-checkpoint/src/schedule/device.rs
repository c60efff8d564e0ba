//! The [sweeps](super::sweep) on a device, where each held carry is a tensor.

use dioid_graph::internal::Replay;
use dioid_tensor::cuda::{self, Context};
use dioid_tensor::{Result, Tensor};

use super::binomial::{Move, revolve};
use super::op::{Reversed, Scheduled};
use super::sweep::oriented;

/// What a chunk may hold beside the budget.
const CHUNK_BYTES: usize = 256 << 10;

pub fn forward(op: &Scheduled, cx: &mut Context<'_>) -> Result<()> {
    let (steps, length, inputs) = (&*op.steps, op.steps.length, cx.all_inputs());
    let mut replay = Replay::new(steps, false, CHUNK_BYTES)?;
    let mut outputs = replay.start(inputs, cx.declared())?;
    let kept = (outputs.len()..cx.declared().len()).map(|extra| cx.output(extra));
    let kept = kept.collect::<Result<Vec<_>>>()?;
    for (index, turns) in op.keep.segments(length) {
        for (kept, carry) in kept.iter().zip(&outputs).filter(|_| op.keep.kept(length) > 0) {
            cuda::map::copy(&kept.index(0, index)?, carry)?;
        }
        replay.range(
            &inputs[steps.roles.carries..],
            0,
            &mut outputs,
            oriented(steps.reverse, length, turns),
        )?;
    }
    cx.set_outputs([outputs, kept].concat())
}

pub fn backward(op: &Reversed, cx: &mut Context<'_>) -> Result<()> {
    let (Scheduled { steps, keep }, reverse) = (&op.forward, &op.reversal.reverse);
    let (carries, length, forward_inputs) =
        (steps.roles.carries, steps.length, op.forward_inputs(cx.all_inputs()));
    let (inputs, kept) = cx.all_inputs().split_at(cx.all_inputs().len() - carries);
    let ((init, forward_rest), rest) =
        (forward_inputs.split_at(carries), &inputs[reverse.roles.carries + carries..]);
    let replay = |of, history| Replay::new(of, history, CHUNK_BYTES);
    let plain = steps.carries_only();
    let (mut advance, mut fill, mut back) =
        (replay(&plain, false)?, replay(&plain, true)?, replay(reverse, false)?);
    let (mut outputs, indices) =
        (back.start(inputs, cx.declared())?, |turns| oriented(steps.reverse, length, turns));

    for (index, turns) in keep.segments(length).rev() {
        let first = |(init, kept): (&Tensor, &Tensor)| {
            if index == 0 { Ok(init.clone()) } else { kept.index(0, index) }
        };
        let mut held = vec![init.iter().zip(kept).map(first).collect::<Result<Vec<_>>>()?];
        revolve(turns, keep.slots, |next, turns, slot| {
            let (mut state, count) = (held[slot].clone(), turns.len());
            if let Move::Advance = next {
                advance.range(forward_rest, 0, &mut state, indices(turns))?;
                held.push(state);
                return Ok(());
            }
            held.pop();
            let room =
                |carry: &Tensor| cuda::unwritten_like(carry, &[&[count], carry.shape()].concat());
            let history = state.iter().map(room).collect::<Result<Vec<_>>>()?;
            // The last turn need not run: the carry that it is given comes from the one before.
            let rows =
                |stack: &Tensor, turns| stack.slice(0, oriented(steps.reverse, count, turns));
            for stack in &history {
                state.push(rows(stack, 0..count - 1)?);
            }
            fill.range(forward_rest, 0, &mut state, indices(turns.start..turns.end - 1))?;
            for (stack, last) in history.iter().zip(state) {
                cuda::map::copy(&rows(stack, count - 1..count)?, &last)?;
            }
            back.range(&[&history, rest].concat(), carries, &mut outputs, indices(turns))
        })?;
    }
    cx.set_outputs(outputs)
}
