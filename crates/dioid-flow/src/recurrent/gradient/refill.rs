//! The same planned loop, with ordinary numbers in place of its inputs' padding.

use std::sync::Arc;

use dioid_graph::internal::{Loop, TryVec, borrowed, dependents, downcast, picked, rewrite};
use dioid_tensor::internal::{Record, apply_shared};
use dioid_tensor::{Op, Result, Tensor};

use super::probe::{Filler, has_nan, is_unaffected};
use crate::recurrent::live::{marked_values, with_rank};

/// `masked` with its padding replaced, if it is a planned loop and that changes none of its `seeded`
/// outputs on these `inputs`. It does change them if the step mixes rows.
pub fn refilled(
    masked: &Arc<dyn Op>,
    inputs: &[Tensor],
    seeded: &[usize],
) -> Result<Option<Arc<dyn Op>>> {
    let Some(steps) = downcast::<Loop>(&**masked) else { return Ok(None) };
    let Some(live) = marked_values(&steps.body).iter().position(|&marked| marked) else {
        return Ok(None);
    };
    let refill = |filler| -> Result<Arc<dyn Op>> {
        Ok(Arc::new(steps.with_body(refilled_body(steps, live, filler)?)))
    };
    let run = |op| apply_shared(op, &borrowed(inputs), false).map(|all| picked(&all, seeded));
    let expected = run(Arc::clone(masked))?;
    if expected.iter().map(has_nan).try_vec()?.contains(&true) {
        return Ok(None);
    }
    let is_same = is_unaffected(&expected, &|filler| run(refill(filler)?))?;
    is_same.then(|| refill(Filler::Fractions)).transpose()
}

/// The loop's body, given `filler` wherever its value `live` does not hold.
fn refilled_body(steps: &Loop, live: usize, filler: Filler) -> Result<Record> {
    let Loop { body, roles, .. } = steps;
    rewrite(body, |arguments| {
        let mask = Record { results: vec![live], ..body.clone() }.replay("", arguments)?.remove(0);
        let mut arguments = arguments.to_vec();
        for (at, x) in arguments.iter_mut().enumerate().take(roles.varying()).skip(roles.carries) {
            let is_the_mask = dependents(body, &|argument| argument == at)[live];
            if x.dtype().is_float() && !is_the_mask {
                // An input need not have the width of a wide mask.
                let keep =
                    if x.shape().starts_with(mask.shape()) { mask.clone() } else { mask.max(1)? };
                *x = filler.outside(&with_rank(&keep, x.rank())?, x)?;
            }
        }
        body.replay("", &arguments)
    })
}
