//! An operation as one flat record, with the loops in it unrolled and the calls inlined.

use std::sync::Arc;

use dioid_graph::internal::{Call, Collect, Loop, TryVec, Values, downcast, reapply, record};
use dioid_tensor::internal::Record;
use dioid_tensor::{Op, Result, Tensor, bail};

use crate::recurrent::options::OP;

/// Each operation leaves a few KiB in small blocks, and running out of those would abort.
const MOST_OPERATIONS: usize = 1 << 21;

/// What `op` does to tensors like `inputs`. The record's results are its outputs and residuals.
pub fn unrolled(op: &Arc<dyn Op>, inputs: &[Tensor]) -> Result<Record> {
    let count = operations(&**op);
    if count > MOST_OPERATIONS {
        bail!(
            Gradient,
            OP,
            "the gradient is not finite, and keeping the steps that are not live out of it would \
             unroll {count} operations, but at most {MOST_OPERATIONS} can be; use shorter sequences"
        );
    }
    record(inputs, |inputs| apply(op, inputs))
}

/// The number of operations that `op` unrolls to.
fn operations(op: &dyn Op) -> usize {
    let Some(body) = op.planning().body() else { return 1 };
    let once = body.steps.iter().map(|step| operations(&*step.op)).fold(1, usize::saturating_add);
    once.saturating_mul(downcast::<Loop>(op).map_or(1, |steps| steps.length))
}

fn apply(op: &Arc<dyn Op>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    match (downcast::<Call>(&**op), downcast::<Loop>(&**op)) {
        (Some(call), _) => inline(&call.body, inputs),
        (_, Some(steps)) if steps.length > 0 => unroll(&steps.stacking_history(), inputs),
        _ => reapply(op, inputs),
    }
}

fn inline(body: &Record, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values = Values::new(body, arguments);
    for step in &body.steps {
        values.set(step.made(), apply(&step.op, &values.get(&step.inputs))?);
    }
    Ok(values.get(&body.results))
}

fn unroll(steps: &Loop, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let Loop { body, roles, length, reverse, .. } = steps;
    let (mut arguments, mut results) = (inputs.to_vec(), vec![Vec::new(); *length]);
    for visit in 0..*length {
        let index = if *reverse { length - 1 - visit } else { visit };
        for sequence in roles.carries..roles.varying() {
            arguments[sequence] = inputs[sequence].index(0, index)?;
        }
        results[index] = inline(body, &arguments)?;
        arguments[..roles.carries].clone_from_slice(&results[index][..roles.carries]);
    }
    let collect = |(at, role): (usize, &Collect)| {
        let stack = || Tensor::stack(&results.iter().map(|step| &step[at]).collect::<Vec<_>>(), 0);
        match role {
            Collect::Carry => Ok(arguments[at].clone()),
            Collect::Stack => stack(),
            Collect::Sum => stack()?.sum(0),
        }
    };
    roles.results.iter().enumerate().map(collect).try_vec()
}
