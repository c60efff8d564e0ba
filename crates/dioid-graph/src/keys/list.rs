//! Listing the keys that a backward pass draws from, without computing anything else.

use dioid_tensor::internal::{DrawKey, KeyContext, Record};
use dioid_tensor::{Result, Tensor};

use crate::activity::{Activity, Liveness};
use crate::operations::{Loop, Roles};
use crate::records::{Values, chosen, close, downcast, mark, picked, record, rewrite};

/// The keys that the backward pass of `body` draws from.
pub fn of_record(body: &Record, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
    if !body.draws() {
        return Ok(Vec::new());
    }
    record(cx.inputs, |arguments| Ok(replay(body, &KeyContext { inputs: arguments, ..*cx })?.1))?
        .replay("", cx.inputs)
}

/// The keys of all of a loop's steps. They are stacked by a loop with only the inputs that they need.
pub fn of_loop(steps: &Loop, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
    let Liveness { wanted, seeded, .. } = Liveness::new(steps, cx.wanted, cx.seeded);
    let (body, Roles { carries, .. }) = steps.with_history(true);
    let mut all = rewrite(&body, |inputs| {
        let (results, keys) =
            replay(&body, &KeyContext { inputs, wanted: &wanted, seeded: &seeded })?;
        Ok([&results[..carries], &keys].concat())
    })?;
    if all.results.len() == carries {
        return Ok(Vec::new());
    }
    let inputs = [cx.inputs, &close(&mut all)].concat();

    let kept = needed_arguments(&all, carries);
    let below = |end: usize| kept.partition_point(|&argument| argument < end);
    let results = [&kept[..below(carries)], &Vec::from_iter(carries..all.results.len())].concat();
    let mut pruned = record(&picked(&all.values, &picked(&all.arguments, &kept)), |given| {
        let mut arguments = picked(&all.values, &all.arguments);
        kept.iter().zip(given).for_each(|(&at, given)| arguments[at] = given.clone());
        Ok(picked(&all.replay("", &arguments)?, &results))
    })?;
    let inputs = [picked(&inputs, &kept), close(&mut pruned)].concat();
    let (carries, varying) = (below(carries), below(steps.roles.varying()));
    let roles = Roles::stacking(carries, varying - carries, results.len());
    let stacking = Loop::new("keys", pruned, roles, steps.length, steps.reverse);
    Ok(stacking.apply(&inputs)?.split_off(carries))
}

/// Applies `body` to `cx.inputs`, and gives its results and the keys.
fn replay(body: &Record, cx: &KeyContext<'_>) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let useful = Activity::new(body, cx.wanted).useful(&|result| cx.seeded[result]);
    let (mut values, mut keys) = (Values::new(body, cx.inputs), Vec::new());
    for step in &body.steps {
        let (inputs, seeded) = (values.get(&step.inputs), &useful[step.made()]);
        if step.op.planning().draws() && seeded.contains(&true) {
            let wanted = picked(&useful, &step.inputs);
            let cx = KeyContext { inputs: &inputs, wanted: &wanted, seeded };
            keys.extend(step.op.planning().keys(&cx)?);
        }
        if downcast::<DrawKey>(&*step.op).is_some() {
            // Bypassed, so that a key does not wait for its product's operands.
            values.set(step.made(), inputs);
        } else {
            values.apply_to(step, &inputs)?;
        }
    }
    Ok((values.get(&body.results), keys))
}

/// The arguments that the results after the `carries` depend on, over any number of steps.
fn needed_arguments(body: &Record, carries: usize) -> Vec<usize> {
    let mut needed = vec![false; body.values.len()];
    mark(&mut needed, &body.results[carries..]);
    loop {
        for step in body.steps.iter().rev() {
            if needed[step.made()].contains(&true) {
                mark(&mut needed, &step.inputs);
            }
        }
        let new = chosen(carries, &|at| needed[body.arguments[at]] && !needed[body.results[at]]);
        if new.is_empty() {
            return chosen(body.arguments.len(), &|at| needed[body.arguments[at]]);
        }
        mark(&mut needed, &picked(&body.results, &new));
    }
}
