//! Which of a record's values gradients pass through.

use std::any::Any;

use dioid_tensor::internal::{Record, Step};

use crate::call::Call;
use crate::loops::{Liveness, Loop};

/// The floats of a record that depend on some wanted arguments. They are called *active*.
pub struct Activity<'a> {
    record: &'a Record,
    active: Vec<bool>,
}

impl<'a> Activity<'a> {
    /// `wanted` has a flag for each argument.
    pub fn new(record: &'a Record, wanted: &[bool]) -> Self {
        let mut active = vec![false; record.values.len()];
        let is_float = |value: usize| record.values[value].dtype().is_float();
        for (&value, &wanted) in record.arguments.iter().zip(wanted) {
            active[value] = wanted && is_float(value);
        }
        for step in record.steps.iter().filter(|step| !step.op.planning().detaches()) {
            if step.inputs.iter().any(|&value| active[value]) {
                step.made().for_each(|value| active[value] = is_float(value));
            }
        }
        Self { record, active }
    }

    /// Whether a result depends on a wanted argument.
    pub fn moves(&self, result: usize) -> bool {
        self.active[self.record.results[result]]
    }

    /// The paths from the `seeded` results, which are those with cotangents.
    pub fn paths(&self, seeded: impl Fn(usize) -> bool) -> Paths<'a> {
        let Self { record, active } = self;
        let mut useful = vec![false; active.len()];
        for (result, &value) in record.results.iter().enumerate() {
            useful[value] |= seeded(result) && active[value];
        }
        for step in record.steps.iter().rev() {
            if useful[step.made()].contains(&true) {
                let wanted = step.inputs.iter().map(|&value| active[value]).collect();
                let reached = reached_inputs(step, wanted, &useful[step.made()]);
                step.inputs.iter().zip(reached).for_each(|(&value, hit)| useful[value] |= hit);
            }
        }
        Paths { record, useful }
    }
}

/// The `wanted` inputs of a step that get gradients. A call or a loop may pass none to some of them.
fn reached_inputs(step: &Step, wanted: Vec<bool>, seeded: &[bool]) -> Vec<bool> {
    let op: &dyn Any = &*step.op;
    let reached = if let Some(Call { body, .. }) = op.downcast_ref() {
        Activity::new(body, &wanted).paths(|result| seeded[result]).arguments()
    } else if let Some(steps) = op.downcast_ref::<Loop>() {
        Liveness::new(steps, &wanted, seeded).reached
    } else {
        return wanted;
    };
    wanted.into_iter().zip(reached).map(|(wanted, reached)| wanted && reached).collect()
}

/// The active values that a result with a cotangent depends on.
pub struct Paths<'a> {
    record: &'a Record,
    /// A flag for each value.
    pub useful: Vec<bool>,
}

impl Paths<'_> {
    /// Whether each argument gets a gradient.
    pub fn arguments(&self) -> Vec<bool> {
        self.record.arguments.iter().map(|&value| self.useful[value]).collect()
    }
}
