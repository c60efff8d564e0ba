//! What a function will take, found without running it.

use std::any::Any;
use std::fmt;

use dioid_graph::internal::{Argument, Body, Loop};
use dioid_tensor::internal::Record;
use dioid_tensor::{Op, Result, Tensor, Tree};

use crate::schedule::Scheduled;
use crate::shard::{Shard, ShardCut, Site};

/// What the backward pass of one sharded product, scan or chain will take.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The operation, as a graph shows it.
    pub name: String,
    /// The pieces of a product, or the steps of a loop. A product whose pieces must be copied, as in a
    /// loop or with a transposed left operand, may take more.
    pub pieces: u64,
    /// For a product, a bound on its scratch memory, on its device or on any number of threads. For a
    /// loop, the carries that it holds at once, without the scratch memory of the steps in progress.
    pub peak_bytes: usize,
    /// The pieces or steps that are run again, besides once each for its own gradient.
    pub recomputed_steps: u64,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, pieces, peak_bytes, recomputed_steps } = self;
        write!(f, "{name}: {pieces} pieces, {peak_bytes} bytes, {recomputed_steps} recomputed")
    }
}

/// The plan of each sharded product, scan and chain in `f`, in order, with those in a loop's body after
/// the loop's own. `f` runs on stand-ins for `inputs`, so nothing is computed.
///
/// ```
/// use dioid_checkpoint::{DType, Schedule, Semiring, Tensor, chain, plan};
///
/// let inputs = (Tensor::stand_in([1000, 8, 8], DType::F32)?, Tensor::stand_in([1, 8], DType::F32)?);
/// let nine_states = Schedule::budget(9 * 8 * 4)?;
/// let plans = plan(&inputs, |(xs, init)| chain(&xs, Some(&init), &Semiring::LOG, nine_states))?;
/// assert!(plans[0].pieces == 1000 && plans[0].recomputed_steps <= 3636);
/// # Ok::<(), dioid_checkpoint::Error>(())
/// ```
///
/// # Errors
/// Those of `f`, which cannot read values.
pub fn plan<X: Tree, Y: Tree>(inputs: &X, f: impl FnOnce(X) -> Result<Y>) -> Result<Vec<Plan>> {
    let stand_ins: Vec<_> =
        inputs.leaves().iter().map(|leaf| Tensor::to_stand_in(leaf).tracked()).collect();
    let (body, ()) = Body::record("plan", stand_ins.iter().map(Argument::from), |leaves| {
        Ok((f(inputs.with_leaves(leaves)?)?.leaves(), ()))
    })?;
    let mut plans = Vec::new();
    collect(&body.record, &mut plans);
    Ok(plans)
}

fn collect(record: &Record, plans: &mut Vec<Plan>) {
    for step in &record.steps {
        plans.extend(plan_of(&*step.op));
        step.op.planning().body().into_iter().for_each(|body| collect(body, plans));
    }
}

fn plan_of(op: &dyn Op) -> Option<Plan> {
    let any: &dyn Any = op;
    let (pieces, peak_bytes, recomputed_steps) = if let Some(Shard(plan)) = any.downcast_ref() {
        let cut = |copies| ShardCut::new(plan, true, plan.site(copies));
        let in_place = cut(false);
        let peak = match plan.site(false) {
            // Draws are made in place, in whatever room there is.
            Site::Host { .. } if plan.is_sampled() => plan.room(),
            Site::Host { .. } => in_place.peak_bytes().max(cut(true).peak_bytes()),
            Site::Device { .. } => in_place.bytes,
        };
        (in_place.pieces(), peak, in_place.recomputed())
    } else if let Some(Scheduled { steps, keep }) = any.downcast_ref() {
        let held = keep.kept(steps.length).saturating_add(keep.slots);
        let bytes = held.saturating_mul(steps.carry_bytes());
        (steps.length as u64, bytes, keep.recomputed(steps.length))
    } else if let Some(steps) = any.downcast_ref::<Loop>().filter(|steps| steps.roles.carries > 0) {
        (steps.length as u64, steps.length.saturating_mul(steps.carry_bytes()), 0)
    } else {
        dioid_banded::internal::pieces_and_bytes(op).map(|(pieces, bytes)| (pieces, bytes, 0))?
    };
    Some(Plan { name: op.name().to_owned(), pieces, peak_bytes, recomputed_steps })
}
