//! A scheduled loop on the CPU, where the held carries share one buffer.
//!
//! ```text
//! forward                        backward
//! for each segment               for each segment, from the last
//!     keep its first carry           load its first carry into slot 0
//!     run its steps                  for each move of the binomial schedule, either
//!                                        run some steps, and hold their last carry in the next slot
//!                                        or hold the carry of each step, and run the backward loop
//! ```

use std::ops::Range;

use dioid_graph::internal::{Collect, Loop, Runner, TryVec};
use dioid_tensor::internal::{Buffer, Layout, SliceMut};
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Result};

use super::binomial::{Move, revolve};
use super::plan::{Reversed, ReversedInputs, Scheduled, oriented};

fn scaled(rows: &Range<usize>, size: usize) -> Range<usize> {
    rows.start * size..rows.end * size
}

/// Room for some values of one carry.
struct CarryBuffer {
    values: Buffer,
    dtype: DType,
    /// The layout of one value, and of all.
    one: Layout,
    all: Layout,
}

impl CarryBuffer {
    fn new(like: &Input<'_>, rows: usize) -> Result<Self> {
        let (one, dtype) = (Layout::contiguous("", like.shape())?, like.dtype());
        let all = Layout::contiguous("", &[&[rows], like.shape()].concat())?;
        Ok(Self { values: Buffer::unspecified(dtype, all.len())?, dtype, one, all })
    }

    /// One copy of each input.
    fn copies(inputs: &[Input<'_>]) -> Result<Vec<Self>> {
        let copy = |input| {
            let mut carry = Self::new(input, 1)?;
            input.copy_to(carry.values.slice_mut()).map(|()| carry)
        };
        inputs.iter().map(copy).collect()
    }

    fn value(&self, row: usize) -> Input<'_> {
        Input::new(Some(self.values.slice().skip(row * self.one.len())), &self.one, self.dtype)
    }

    /// The values from `row` on, as a sequence.
    fn sequence(&self, row: usize) -> Input<'_> {
        Input::new(self.value(row).memory(), &self.all, self.dtype)
    }

    fn rows(&mut self, rows: &Range<usize>) -> SliceMut<'_> {
        self.values.slice_mut().part(scaled(rows, self.one.len()))
    }
}

/// A loop's inputs: the first value of each carry, and then the `rest`.
fn inputs_of<'a>(carries: &'a [CarryBuffer], rest: &[Input<'a>]) -> Vec<Input<'a>> {
    carries.iter().map(|carry| carry.value(0)).chain(rest.iter().copied()).collect()
}

/// Clears the results that every run of steps adds to.
fn clear_sums(steps: &Loop, outputs: &mut [SliceMut<'_>]) {
    let roles = outputs.iter_mut().zip(&steps.roles.results);
    roles.filter(|(_, role)| **role == Collect::Sum).for_each(|(sum, _)| sum.clear());
}

/// Runs some steps of a loop. `carries` holds their first carry, and `outputs` gets their last one and
/// their parts of the other results; then `carries` holds the last one too.
fn run_steps(
    runner: &Runner,
    steps: &Loop,
    carries: &mut [CarryBuffer],
    rest: &[Input<'_>],
    outputs: &mut [SliceMut<'_>],
    indices: Range<usize>,
) -> Result<()> {
    let roles = outputs.iter_mut().zip(&steps.roles.results).zip(runner.sizes());
    let parts = roles.map(|((out, &role), &size)| {
        if role == Collect::Stack { out.borrow(scaled(&indices, size)) } else { out.reborrow() }
    });
    let mut parts: Vec<_> = parts.collect();
    runner.range(&inputs_of(carries, rest), &mut parts, indices)?;
    for (carry, last) in carries.iter_mut().zip(parts) {
        carry.values.slice_mut().copy_from(last.shared());
    }
    Ok(())
}

/// The forward pass. The residuals follow the outputs, if they will be read.
pub fn forward(op: &Scheduled, inputs: &[Input<'_>], mut outputs: Vec<SliceMut<'_>>) -> Result<()> {
    let (steps, length) = (&*op.steps, op.steps.length);
    let (runner, (init, rest)) = (steps.stepper(inputs, 0)?, inputs.split_at(steps.roles.carries));
    let (outputs, kept) = outputs.split_at_mut(steps.roles.results.len());
    let kept = if op.keep.kept(length) > 0 { kept } else { &mut [] };
    clear_sums(steps, outputs);
    let mut carries = CarryBuffer::copies(init)?;
    for (index, positions) in op.keep.segments(length) {
        for (kept, CarryBuffer { values, one, .. }) in kept.iter_mut().zip(&carries) {
            kept.borrow(scaled(&(index..index + 1), one.len())).copy_from(values.slice());
        }
        run_steps(&runner, steps, &mut carries, rest, outputs, op.indices(positions))?;
    }
    Ok(())
}

/// The carries that the backward pass holds, and the loops that recompute them.
struct HeldCarries<'a> {
    op: &'a Scheduled,
    /// The forward loop that gives only its last carry, and the one that gives its history too.
    last_only: Runner,
    with_history: Runner,
    /// The forward loop's inputs after the carries.
    rest: &'a [Input<'a>],
    /// Neighbouring slots serve as a history, so they lie in the order of the indices.
    slots: Vec<CarryBuffer>,
    /// A copy of the slot from which steps run, because they write to the same buffer.
    start: Vec<CarryBuffer>,
}

impl HeldCarries<'_> {
    fn rows(&self, slots: Range<usize>) -> Range<usize> {
        oriented(self.op.steps.reverse, self.op.keep.slots, slots)
    }

    /// The carries of neighbouring slots, as sequences.
    fn history(&self, slots: Range<usize>) -> impl Iterator<Item = Input<'_>> {
        let first = self.rows(slots).start;
        self.slots.iter().map(move |carry| carry.sequence(first))
    }

    /// Runs `positions` from the carry in `slot`. The last carry goes to the next slot, or with `all` each
    /// carry to a slot of its own.
    fn advance(&mut self, positions: Range<usize>, slot: usize, all: bool) -> Result<()> {
        let (held, reverse) = (if all { positions.len() } else { 1 }, self.op.steps.reverse);
        let (from, rows) = (self.rows(slot..slot + 1).start, self.rows(slot..slot + held + 1));
        for (start, carry) in self.start.iter_mut().zip(&self.slots) {
            carry.value(from).copy_to(start.values.slice_mut())?;
        }
        let last_and_history = self.slots.iter_mut().map(|carry| {
            let at = carry.one.len() * if reverse { 1 } else { held };
            let (low, high) = carry.rows(&rows).split_at(at);
            if reverse { (low, high) } else { (high, low) }
        });
        let (mut outputs, history): (Vec<_>, Vec<_>) = last_and_history.unzip();
        outputs.extend(history.into_iter().filter(|_| all));
        // The two loops never run at once, so they share their scratch memory.
        let (last_only, with_history) = (&self.last_only, &self.with_history);
        let (runner, idle) =
            if all { (with_history, last_only) } else { (last_only, with_history) };
        runner.take_buffers(idle)?;
        runner.range(&inputs_of(&self.start, self.rest), &mut outputs, self.op.indices(positions))
    }
}

pub fn backward(op: &Reversed, inputs: &[Input<'_>], mut outputs: Vec<SliceMut<'_>>) -> Result<()> {
    let (Scheduled { steps, keep }, reverse) = (&op.forward, &op.reversal.reverse);
    let sorted @ ReversedInputs { forward, cotangents, kept, .. } = &op.sort(inputs);
    let (init, forward_rest) = forward.split_at(steps.roles.carries);
    let mut held = HeldCarries {
        op: &op.forward,
        slots: init.iter().map(|init| CarryBuffer::new(init, keep.slots)).collect::<Result<_>>()?,
        last_only: steps.advancer(forward, false)?,
        with_history: steps.advancer(forward, true)?,
        rest: forward_rest,
        start: CarryBuffer::copies(init)?,
    };
    let stages = &op.reversal.stages;
    let stepper = |stage| {
        let rest = sorted.after_carries(stage, held.history(0..keep.slots));
        stage.stepper(&[&cotangents[op.flags_lacked(stage)..], &rest].concat(), init.len())
    };
    let runners = stages.iter().map(stepper).try_vec()?;
    let mut cotangents = CarryBuffer::copies(cotangents)?;
    clear_sums(reverse, &mut outputs);

    for (index, positions) in keep.segments(steps.length).rev() {
        let first_slot = held.rows(0..1);
        for ((carry, init), kept) in held.slots.iter_mut().zip(init).zip(*kept) {
            let row =
                (index > 0).then(|| kept.layout().block(std::slice::from_ref(&(index..index + 1))));
            let first = row.as_ref().map_or(*init, |row| kept.with_layout(row));
            first.copy_to(carry.rows(&first_slot))?;
        }
        revolve(positions, keep.slots, |next, positions, slot| {
            if let Move::Advance = next {
                return held.advance(positions, slot, false);
            }
            // The last step need not run, since only the carry that it starts from is wanted.
            if positions.len() > 1 {
                held.advance(positions.start..positions.end - 1, slot, true)?;
            }
            let slot_of = |position: usize| slot + (position - positions.start);
            op.stages(positions.clone()).try_for_each(|(number, part)| {
                let (stage, runner) = (&stages[number], &runners[number]);
                let history = held.history(slot_of(part.start)..slot_of(part.end));
                let (rest, flags) = (sorted.after_carries(stage, history), op.flags_lacked(stage));
                let (carries, outputs) = (&mut cotangents[flags..], &mut outputs[flags..]);
                run_steps(runner, stage, carries, &rest, outputs, op.forward.indices(part))
            })
        })?;
    }
    Ok(())
}
