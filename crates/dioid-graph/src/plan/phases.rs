//! Deciding when each of a body's steps runs, and in what form its values are needed.

use dioid_cpu::pointwise::Function;
use dioid_tensor::internal::{BatchContext, Record, Step};

use super::assembly::function_of;
use crate::operations::{Collect, Roles};
use crate::records::{TryVec, dependents, like, mark, stacked, total_bytes};

/// A value of the inner loop that is only summed is stacked first if it has at most this many bytes.
const SMALL_BYTES: usize = 16 << 10;

/// When a value is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is the same in every step.
    Once,
    /// For a whole chunk, before the inner loop.
    Before,
    /// Step by step: the next carry needs it, or its operation cannot be batched.
    Inner,
    /// For a whole chunk, after the inner loop.
    After,
}

/// How the sum of a value over a chunk's steps is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SumMethod {
    /// From the stacked value.
    OfStack,
    /// By the inner loop.
    Inner,
    /// By applying its operation to the sums of the inputs.
    Linear,
    /// By its operation's own rule, from the stacked inputs.
    Folded,
}

/// What is known of each value of a body.
pub struct Phases<'a> {
    pub body: &'a Record,
    pub roles: &'a Roles,
    pub phase: Vec<Phase>,
    /// Whether the values of a chunk's steps are needed side by side.
    pub stack: Vec<bool>,
    /// Whether their sum is needed, and how it is found.
    pub sum: Vec<Option<SumMethod>>,
}

impl<'a> Phases<'a> {
    pub fn new(body: &'a Record, roles: &'a Roles) -> Self {
        let count = body.values.len();
        let (stack, sum) = (vec![false; count], vec![None; count]);
        let mut phases = Self { body, roles, phase: Vec::new(), stack, sum };
        phases.order();
        phases.demand();
        phases
    }

    /// The phase of a step, which has at least one output.
    pub fn of(&self, step: &Step) -> Phase {
        self.phase[step.outputs.start]
    }

    /// The steps that have one of these phases, in order.
    pub fn steps_in(&self, phases: &[Phase]) -> impl Iterator<Item = &'a Step> {
        self.body.steps.iter().filter(|step| phases.contains(&self.of(step)))
    }

    /// Which of a step's inputs differ from step to step.
    pub fn varies(&self, step: &Step) -> Vec<bool> {
        step.inputs.iter().map(|&value| self.phase[value] != Phase::Once).collect()
    }

    /// Tries one of a step's rules on stand-ins.
    fn probe<R>(
        &self,
        step: &Step,
        rule: impl FnOnce(&BatchContext<'_>) -> dioid_tensor::Result<Option<R>>,
    ) -> Option<R> {
        let varies = self.varies(step);
        let inputs = like(self.body, &step.inputs).zip(&varies);
        let inputs =
            inputs.map(|(like, &varies)| if varies { stacked(like, 2) } else { Ok(like.clone()) });
        // A rule fails only where one more axis exceeds a limit.
        rule(&BatchContext { inputs: &inputs.try_vec().ok()?, varies: &varies, steps: 2 }).ok()?
    }

    /// Works forward from the arguments, and puts each step in the earliest phase that it can have.
    fn order(&mut self) {
        let (body, carries) = (self.body, self.roles.carries);
        let varies = dependents(body, &|argument| argument < self.roles.varying());
        self.phase =
            varies.iter().map(|&varies| if varies { Phase::Before } else { Phase::Once }).collect();
        body.arguments[..carries].iter().for_each(|&carry| self.phase[carry] = Phase::Inner);

        let read = body.last_uses();
        for step in body.steps.iter().filter(|step| varies[step.outputs.start]) {
            let needed =
                step.made().rposition(|value| read[value].is_some()).map_or(0, |last| last + 1);
            let batched = self.probe(step, |cx| step.op.planning().batch(cx));
            let is_late = |&value: &usize| matches!(self.phase[value], Phase::Inner | Phase::After);
            if batched.is_none_or(|outputs| outputs.len() < needed) {
                self.phase[step.made()].fill(Phase::Inner);
            } else if step.inputs.iter().any(is_late) {
                self.phase[step.made()].fill(Phase::After);
            }
        }
        // Whatever the inner loop both feeds and needs joins it.
        let mut awaited = vec![false; body.values.len()];
        mark(&mut awaited, &body.results[..carries]);
        for step in body.steps.iter().rev() {
            if self.of(step) == Phase::After && awaited[step.made()].contains(&true) {
                self.phase[step.made()].fill(Phase::Inner);
            }
            if self.of(step) == Phase::Inner {
                mark(&mut awaited, &step.inputs);
            }
        }
    }

    /// Works back from the results. A weight's gradient is never stacked where a sum of it will do.
    fn demand(&mut self) {
        let body = self.body;
        for (&value, role) in body.results.iter().zip(&self.roles.results) {
            match role {
                Collect::Carry => self.stack[value] |= self.phase[value] == Phase::Before,
                Collect::Stack => self.stack[value] = true,
                Collect::Sum => self.sum[value] = Some(SumMethod::OfStack),
            }
        }
        for step in body.steps.iter().rev() {
            let phase = self.of(step);
            for value in step.made() {
                if self.sum[value].is_some() && !self.stack[value] {
                    self.sum[value] = Some(self.sum_method(step, value));
                }
                self.stack[value] |= self.sum[value] == Some(SumMethod::OfStack);
            }
            let (sum, stacks) =
                (self.sum[step.outputs.start], self.stack[step.made()].contains(&true));
            for &input in &step.inputs {
                match (phase, self.phase[input]) {
                    (_, Phase::Once) | (Phase::Inner, Phase::Inner) => {}
                    (Phase::Inner, _) => self.stack[input] = true,
                    _ if sum == Some(SumMethod::Linear) => {
                        self.sum[input] = Some(SumMethod::OfStack)
                    }
                    _ => self.stack[input] |= stacks || sum == Some(SumMethod::Folded),
                }
            }
        }
        body.arguments.iter().for_each(|&value| self.stack[value] |= self.sum[value].is_some());
    }

    fn sum_method(&self, step: &Step, value: usize) -> SumMethod {
        let varies = self.varies(step);
        let floats = like(self.body, &step.inputs).all(|input| input.dtype().is_float());
        match self.of(step) {
            Phase::Inner if total_bytes([&self.body.values[value]]) > SMALL_BYTES => {
                SumMethod::Inner
            }
            Phase::Once | Phase::Inner => SumMethod::OfStack,
            _ if step.made().len() > 1 => SumMethod::OfStack,
            _ if floats && (is_cast(step) || step.op.planning().is_linear(&varies)) => {
                SumMethod::Linear
            }
            _ if self.probe(step, |cx| step.op.planning().batch_sum(cx)).is_some() => {
                SumMethod::Folded
            }
            _ => SumMethod::OfStack,
        }
    }

    /// Whether a chunk can do anything but run its steps one by one: batch, sum, or make one kernel of them.
    pub fn gains_from_chunks(&self) -> bool {
        self.steps_in(&[Phase::Before, Phase::After]).next().is_some()
            || self.roles.results.contains(&Collect::Sum)
            || self.steps_in(&[Phase::Inner]).all(|step| function_of(self.body, step).is_some())
    }

    /// About how much memory each step adds to a chunk.
    pub fn bytes_per_step(&self) -> usize {
        let (body, mut counted) = (self.body, self.stack.clone());
        let mut nested = 0usize;
        for step in self.steps_in(&[Phase::Before, Phase::After]) {
            let layout = |value: usize| body.values[value].as_input().layout();
            // An operation makes all of its outputs, and its residuals too if any of those is read.
            let (outputs, residuals) = (step.outputs.clone(), step.outputs.end..step.made().end);
            for (wanted, made) in [(step.made(), outputs), (residuals.clone(), residuals)] {
                if counted[wanted].contains(&true) {
                    counted[made].fill(true);
                }
            }
            let (planning, made) = (step.op.planning(), step.outputs.start);
            counted[made] &= planning.view(layout(step.inputs[0]), layout(made)).is_none();
            nested = nested.saturating_add(planning.body().map_or(0, all_bytes));
        }
        let values = body.values.iter().zip(counted).filter(|(_, counted)| *counted);
        total_bytes(values.map(|(value, _)| value)).saturating_add(nested)
    }
}

pub fn is_cast(step: &Step) -> bool {
    step.op.planning().pointwise() == Some(Function::Copy)
}

/// The bytes of everything that a record's steps make, in their own bodies too.
fn all_bytes(record: &Record) -> usize {
    let made = total_bytes(record.steps.iter().flat_map(|step| &record.values[step.made()]));
    let bodies = record.steps.iter().filter_map(|step| step.op.planning().body());
    bodies.map(all_bytes).fold(made, usize::saturating_add)
}
