//! Running a loop by segments. Steps are counted here as *turns*, in the order of the forward pass.

use std::ops::Range;

use dioid_graph::internal::{Collect, Loop, Runner};
use dioid_tensor::internal::{Buffer, Layout, SliceMut};
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Result};

use super::binomial::{self, Move};
use super::op::{Reversed, Scheduled};

/// The indices of some of `length` turns, or of some of as many slots.
pub fn oriented(reverse: bool, length: usize, turns: Range<usize>) -> Range<usize> {
    if reverse { length - turns.end..length - turns.start } else { turns }
}

fn scaled(rows: &Range<usize>, size: usize) -> Range<usize> {
    rows.start * size..rows.end * size
}

/// Room for some values of one carry.
struct Carry {
    values: Buffer,
    dtype: DType,
    /// The layout of one value, and of all.
    one: Layout,
    all: Layout,
}

impl Carry {
    fn new(like: &Input<'_>, rows: usize) -> Result<Self> {
        let (one, all) = (
            Layout::contiguous("", like.shape())?,
            Layout::contiguous("", &[&[rows], like.shape()].concat())?,
        );
        Ok(Self {
            values: Buffer::unspecified(like.dtype(), all.len())?,
            dtype: like.dtype(),
            one,
            all,
        })
    }

    /// One copy of each input.
    fn copies(inputs: &[Input<'_>]) -> Result<Vec<Self>> {
        let copy = |input| {
            Self::new(input, 1)
                .and_then(|mut carry| input.copy_to(carry.values.slice_mut()).map(|()| carry))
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

/// Runs some steps of a loop. `carries` holds their first carry, and `outputs` gets their last one and
/// their parts of the other results; then `carries` holds the last one too.
fn segment(
    runner: &Runner,
    steps: &Loop,
    carries: &mut [Carry],
    rest: &[Input<'_>],
    outputs: &mut [SliceMut<'_>],
    indices: Range<usize>,
) -> Result<()> {
    let inputs: Vec<_> =
        carries.iter().map(|carry| carry.value(0)).chain(rest.iter().copied()).collect();
    let roles = outputs.iter_mut().zip(&steps.roles.results).zip(runner.sizes());
    let mut parts: Vec<_> = roles
        .map(|((out, &role), &size)| {
            if role == Collect::Stack { out.borrow(scaled(&indices, size)) } else { out.reborrow() }
        })
        .collect();
    runner.range(&inputs, &mut parts, indices)?;
    carries
        .iter_mut()
        .zip(parts)
        .for_each(|(carry, last)| carry.values.slice_mut().copy_from(last.shared()));
    Ok(())
}

/// The forward pass. The extra outputs follow the others, if they will be read.
pub fn forward(op: &Scheduled, inputs: &[Input<'_>], mut outputs: Vec<SliceMut<'_>>) -> Result<()> {
    let (steps, length) = (&*op.steps, op.steps.length);
    let (runner, (init, rest)) = (steps.stepper(inputs, 0)?, inputs.split_at(steps.roles.carries));
    let (outputs, kept) = outputs.split_at_mut(steps.roles.results.len());
    let kept = if op.keep.kept(length) > 0 { kept } else { &mut [] };
    let sums =
        outputs.iter_mut().zip(&steps.roles.results).filter(|(_, role)| **role == Collect::Sum);
    sums.for_each(|(sum, _)| sum.clear());
    let mut carries = Carry::copies(init)?;
    for (index, turns) in op.keep.segments(length) {
        for (kept, carry) in kept.iter_mut().zip(&carries) {
            kept.borrow(scaled(&(index..index + 1), carry.one.len()))
                .copy_from(carry.values.slice());
        }
        segment(
            &runner,
            steps,
            &mut carries,
            rest,
            outputs,
            oriented(steps.reverse, length, turns),
        )?;
    }
    Ok(())
}

/// The backward pass.
struct Sweep<'a> {
    op: &'a Reversed,
    /// The forward loop that gives only its last carry, the one that gives its history too, and the
    /// backward loop.
    runners: [Runner; 3],
    /// The forward loop's inputs after the carries, and the backward loop's after the history.
    rests: [&'a [Input<'a>]; 2],
    /// The carries that are held. Neighbouring slots serve as a segment's history, so they lie in the
    /// order of the indices.
    slots: Vec<Carry>,
    start: Vec<Carry>,
    cotangents: Vec<Carry>,
}

impl Sweep<'_> {
    fn rows(&self, slots: Range<usize>) -> Range<usize> {
        oriented(self.op.forward.steps.reverse, self.op.forward.keep.slots, slots)
    }

    fn indices(&self, turns: Range<usize>) -> Range<usize> {
        oriented(self.op.forward.steps.reverse, self.op.forward.steps.length, turns)
    }

    /// Runs `turns` from the carry in `slot`. The last carry goes to the next slot, or with `all` each
    /// carry to a slot of its own.
    fn advance(&mut self, turns: Range<usize>, slot: usize, all: bool) -> Result<()> {
        let held = if all { turns.len() } else { 1 };
        let (indices, from, rows) =
            (self.indices(turns), self.rows(slot..slot + 1), self.rows(slot..slot + held + 1));
        for (start, carry) in self.start.iter_mut().zip(&self.slots) {
            carry.value(from.start).copy_to(start.values.slice_mut())?;
        }
        let inputs: Vec<_> = self
            .start
            .iter()
            .map(|start| start.value(0))
            .chain(self.rests[0].iter().copied())
            .collect();
        let reverse = self.op.forward.steps.reverse;
        let (mut outputs, history): (Vec<_>, Vec<_>) = (self.slots.iter_mut())
            .map(|carry| {
                let at = carry.one.len() * if reverse { 1 } else { held };
                let (low, high) = carry.rows(&rows).split_at(at);
                if reverse { (low, high) } else { (high, low) }
            })
            .unzip();
        outputs.extend(history.into_iter().filter(|_| all));
        let [runner, other] = [all, !all].map(|all| &self.runners[usize::from(all)]);
        runner.take_buffers(other)?;
        runner.range(&inputs, &mut outputs, indices)
    }

    /// Passes the cotangents back through `turns`, whose carries fit in the slots from `slot` on.
    fn reverse(
        &mut self,
        turns: Range<usize>,
        slot: usize,
        outputs: &mut [SliceMut<'_>],
    ) -> Result<()> {
        if turns.len() > 1 {
            self.advance(turns.start..turns.end - 1, slot, true)?;
        }
        let (first, indices) = (self.rows(slot..slot + turns.len()).start, self.indices(turns));
        let rest: Vec<_> = self
            .slots
            .iter()
            .map(|carry| carry.sequence(first))
            .chain(self.rests[1].iter().copied())
            .collect();
        segment(
            &self.runners[2],
            &self.op.reversal.reverse,
            &mut self.cotangents,
            &rest,
            outputs,
            indices,
        )
    }

    /// Fills the first slot from row `row` of row-major `values`.
    fn load(&mut self, values: &[Input<'_>], row: Option<usize>) -> Result<()> {
        let first = self.rows(0..1);
        self.slots.iter_mut().zip(values).try_for_each(|(carry, values)| match row {
            None => values.copy_to(carry.rows(&first)),
            Some(row) => values
                .with_layout(&values.layout().block(std::slice::from_ref(&(row..row + 1))))
                .copy_to(carry.rows(&first)),
        })
    }
}

pub fn backward(op: &Reversed, inputs: &[Input<'_>], mut outputs: Vec<SliceMut<'_>>) -> Result<()> {
    let (Scheduled { steps, keep }, reverse) = (&op.forward, &op.reversal.reverse);
    let (carries, length, forward_inputs) =
        (steps.roles.carries, steps.length, op.forward_inputs(inputs));
    let ((inputs, kept), (init, forward_rest)) =
        (inputs.split_at(inputs.len() - carries), forward_inputs.split_at(carries));
    let (cotangents, rest) =
        (&inputs[..reverse.roles.carries], &inputs[reverse.roles.carries + carries..]);
    let slots = init.iter().map(|init| Carry::new(init, keep.slots)).collect::<Result<Vec<_>>>()?;

    let history: Vec<_> = slots.iter().map(|carry| carry.sequence(0)).collect();
    let runners = [
        steps.advancer(&forward_inputs, false)?,
        steps.advancer(&forward_inputs, true)?,
        reverse.stepper(&[cotangents, &history, rest].concat(), carries)?,
    ];
    let mut sweep = Sweep {
        op,
        runners,
        rests: [forward_rest, rest],
        slots,
        start: Carry::copies(init)?,
        cotangents: Carry::copies(cotangents)?,
    };
    outputs
        .iter_mut()
        .zip(&reverse.roles.results)
        .filter(|(_, role)| **role == Collect::Sum)
        .for_each(|(sum, _)| sum.clear());

    for (index, turns) in keep.segments(length).rev() {
        if index == 0 {
            sweep.load(init, None)?
        } else {
            sweep.load(kept, Some(index))?
        };
        binomial::revolve(turns, keep.slots, |next, turns, slot| match next {
            Move::Advance => sweep.advance(turns, slot, false),
            Move::Reverse => sweep.reverse(turns, slot, &mut outputs),
        })?;
    }
    Ok(())
}
