//! Which of a record's values gradients pass through, and at which of a loop's steps.
//!
//! A value is *active* if it depends on a wanted argument, and *useful* if a result with a cotangent also
//! depends on it. A loop's carry is *live* at a step if the value that the step gives it is useful. The
//! plain loop passes nothing back from one that is not. A cotangent of zeros is not the same, since it
//! becomes NaN where it meets an infinite derivative.
//!
//! The analyses of a record and of a loop call each other, because a record may hold loops.

use std::collections::HashMap;

use dioid_cpu::pointwise::Function;
use dioid_tensor::internal::{Record, Step};

use crate::operations::{Call, Loop};
use crate::records::{chosen, downcast, is_linear, picked};

/// The active values of a record. They are all floats.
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
    pub fn is_active(&self, result: usize) -> bool {
        self.active[self.record.results[result]]
    }

    /// Whether each value is useful. The `seeded` results are those with cotangents.
    pub fn useful(&self, seeded: &dyn Fn(usize) -> bool) -> Vec<bool> {
        let Self { record, active } = self;
        let mut useful = vec![false; active.len()];
        for (result, &value) in record.results.iter().enumerate() {
            useful[value] |= seeded(result) && active[value];
        }
        for step in record.steps.iter().rev() {
            if useful[step.made()].contains(&true) {
                let reached =
                    reached_inputs(step, picked(active, &step.inputs), &useful[step.made()]);
                step.inputs.iter().zip(reached).for_each(|(&value, hit)| useful[value] |= hit);
            }
        }
        useful
    }

    /// Whether each argument gets a gradient from the `seeded` results.
    pub fn reached(&self, seeded: &dyn Fn(usize) -> bool) -> Vec<bool> {
        picked(&self.useful(seeded), &self.record.arguments)
    }
}

/// The `wanted` inputs of a step that get gradients. A call or a loop may pass none to some of them, and
/// no operation passes one to a shortcut.
fn reached_inputs(step: &Step, wanted: Vec<bool>, seeded: &[bool]) -> Vec<bool> {
    let reached = if let Some(Call { body, .. }) = downcast(&*step.op) {
        Activity::new(body, &wanted).reached(&|result| seeded[result])
    } else if let Some(steps) = downcast::<Loop>(&*step.op) {
        Liveness::new(steps, &wanted, seeded).reached
    } else {
        (0..wanted.len()).map(|input| !step.op.planning().is_shortcut(input)).collect()
    };
    wanted.into_iter().zip(reached).map(|(wanted, reached)| wanted && reached).collect()
}

/// What a loop's backward pass must compute.
pub struct Liveness {
    /// The wanted inputs, and the carries that depend on those.
    pub wanted: Vec<bool>,
    /// The results, with the history after them, that have a cotangent at some step.
    pub seeded: Vec<bool>,
    /// The inputs that get a gradient.
    pub reached: Vec<bool>,
    /// The carries that are live at only some steps.
    pub intermittent: Vec<usize>,
    /// Those of them whose zeros could meet an infinite derivative.
    pub gated: Vec<usize>,
    /// The arguments that each carry's cotangent reaches within a step.
    pub reach: Vec<Vec<bool>>,
    /// The arguments that get a gradient in every step.
    pub steady: Vec<bool>,
    /// If the live carries are the same at all but the last few steps: how many those are, and the carries.
    pub settled: Option<(usize, Vec<bool>)>,
}

impl Liveness {
    /// `wanted` has a flag for each input, and `seeded` for each output and perhaps each history.
    pub fn new(of: &Loop, wanted: &[bool], seeded: &[bool]) -> Self {
        let ((body, _), carries) = (of.with_history(true), of.roles.carries);
        let mut wanted = wanted.to_vec();
        // Gradients pass from step to step through carries that the caller did not ask about.
        let activity = loop {
            let activity = Activity::new(&body, &wanted);
            let new = chosen(carries, &|carry| activity.is_active(carry) && !wanted[carry]);
            if new.is_empty() {
                break activity;
            }
            new.into_iter().for_each(|carry| wanted[carry] = true);
        };
        let given = |result: usize| seeded.get(result) == Some(&true);
        let reach: Vec<_> =
            (0..carries).map(|carry| activity.reached(&|result| result == carry)).collect();
        let of_others = activity.reached(&|result| result >= carries && given(result));
        let live_before = |live: &[bool]| -> Vec<bool> {
            let fed = |to: usize| (0..carries).any(|from| live[from] && reach[from][to]);
            (0..carries).map(|carry| of_others[carry] || fed(carry)).collect()
        };

        let last: Vec<_> = (0..carries).map(|carry| given(carry) && wanted[carry]).collect();
        let (steps, first) = orbit(last, of.length, live_before);
        let settled = steps.last().filter(|&live| live_before(live) == *live);
        let settled = settled.map(|live| (steps.len() - 1, live.clone()));
        let is_always_live = |carry: usize| steps.iter().all(|live| live[carry]);
        let seeded: Vec<_> = (0..body.results.len())
            .map(|result| match result < carries {
                true => steps.iter().any(|live| live[result]) && activity.is_active(result),
                false => given(result) && activity.is_active(result),
            })
            .collect();
        let mut reached = activity.reached(&|result| seeded[result]);
        reached[..carries].copy_from_slice(&first);

        let intermittent = chosen(carries, &|carry| seeded[carry] && !is_always_live(carry));
        let steady = activity.useful(&|result| seeded[result] && !intermittent.contains(&result));
        let needs_gate = |&carry: &usize| {
            let own = activity.useful(&|result| result == carry);
            let gets_zeros = |value: usize| own[value] && !steady[value];
            body.steps.iter().any(|step| step.made().any(gets_zeros) && !keeps_zeros(&body, step))
        };
        let gated = intermittent.iter().copied().filter(needs_gate).collect();
        let steady = picked(&steady, &body.arguments);
        Self { wanted, seeded, reached, intermittent, gated, reach, steady, settled }
    }
}

/// The distinct sets of live carries among `length` steps, going back from the `last`, and the set
/// before the first step. The sets soon repeat, so the time does not grow with `length`.
///
/// A loop without steps has the sets of an endless one, so that its shared inputs still get zeros.
fn orbit(
    last: Vec<bool>,
    length: usize,
    before: impl Fn(&[bool]) -> Vec<bool>,
) -> (Vec<Vec<bool>>, Vec<bool>) {
    let (mut sets, mut seen_at, mut live) = (Vec::<Vec<bool>>::new(), HashMap::new(), last);
    while length == 0 || sets.len() < length {
        if let Some(&start) = seen_at.get(&live) {
            let period: usize = sets.len() - start;
            let first = if length == 0 { 0 } else { start + (length - start) % period };
            live.clone_from(&sets[first]);
            break;
        }
        seen_at.insert(live.clone(), sets.len());
        let earlier = before(&live);
        sets.push(std::mem::replace(&mut live, earlier));
    }
    (sets, live)
}

/// Whether a step's gradients are zeros whenever its cotangent is, whatever its inputs hold.
fn keeps_zeros(body: &Record, step: &Step) -> bool {
    matches!(step.op.planning().pointwise(), Some(Function::Select | Function::Copy))
        || is_linear(body, step)
}
