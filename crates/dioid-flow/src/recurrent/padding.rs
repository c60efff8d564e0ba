//! Keeping steps that are not live out of the gradients.
//!
//! Such a step gets a cotangent of zero, which becomes NaN where it meets NaN or an infinite slope. A
//! weight's gradient sums over the rows, so by then it is too late to select. Hence three measures:
//!
//! - A row that is not live is given a copy of a live step's input and states, its *donor*. The slopes
//!   there are finite unless the true gradient is not.
//! - If nothing is live, there is no donor, and shared tensors are gated shut.
//! - Where whole rows cannot be exchanged, or that is not enough, each operation is
//!   [gated by element](super::elements).

use dioid_graph::internal::{Argument, Body, gate, gate_nan};
use dioid_tensor::{DType, DynTree, Result, Tensor, Tree};

use super::elements::{mixes_rows, reads_shared_rows, replay_gated};
use super::sequences::Sequences;
use super::step::{choose, with_rank};
use super::{OP, Recurrent};
use crate::steps::Call;

/// How one loop treats its padding.
pub struct Padding {
    /// Each row's donor: the leaves of the states, then those of the input. A step that mixes rows has
    /// none, since they would change its results.
    donors: Option<Vec<Tensor>>,
    /// Whether any step of any row is live, as a bool of rank 0.
    any_live: Tensor,
    by_element: bool,
}

impl Padding {
    /// `probe` is one call of the step. It is `None` if no step with values can be dead.
    pub fn new(
        options: &Recurrent,
        sequences: &Sequences,
        states: &[Tensor],
        probe: &Body,
    ) -> Result<Option<Self>> {
        let Sequences { rows, visits, inputs, mask, lengths, .. } = sequences;
        let operands =
            inputs.iter().chain(states).chain(mask).chain(lengths).chain(&probe.captures);
        if *rows == 0
            || *visits == 0
            || mask.as_ref().is_some_and(Tensor::is_empty)
            || operands.into_iter().any(Tensor::lacks_values)
        {
            return Ok(None);
        }
        let Some(first) = FirstLive::new(options, sequences)? else { return Ok(None) };
        let varying = states.len() + inputs.len();
        let mixes = *rows > 1 && mixes_rows(&probe.record, varying, *rows)?;
        Ok(Some(Self {
            donors: (!mixes).then(|| first.donors(states, inputs)).transpose()?,
            any_live: first.exists.max(0)?,
            by_element: mixes
                || mask.as_ref().is_some_and(|mask| mask.rank() > 2)
                || reads_shared_rows(&probe.record, varying, *rows),
        }))
    }

    /// Shared tensors, which get no gradient if nothing is live.
    pub fn gated(&self, shared: &[Tensor]) -> Result<Vec<Tensor>> {
        shared.iter().map(|tensor| gate(tensor, &self.any_live)).collect()
    }

    /// Calls `step` so that it passes gradients only from where `live`, which is `[B]` or `[B, W]`.
    /// The constants must be [gated](Self::gated). It gives the new states and the output.
    pub fn call(
        &self,
        step: &Call<'_, DynTree>,
        [states, x, constants]: [Vec<Tensor>; 3],
        live: &Tensor,
    ) -> Result<(Vec<Tensor>, DynTree)> {
        let (count, varying) = (states.len(), states.len() + x.len());
        let mut inputs = [states, x].concat();
        if let Some(donors) = &self.donors {
            let live_rows = if live.rank() > 1 { live.max(1)? } else { live.clone() };
            inputs = choose(Some(&live_rows), inputs, donors)?;
        }
        inputs.extend(constants);

        // Only a record tells what the step captures.
        let (body, output) = Body::record(OP, inputs.iter().map(Argument::from), |mut leaves| {
            let (constants, x) = (leaves.split_off(varying), leaves.split_off(count));
            let (states, output) = step([leaves, x, constants])?;
            Ok(([states, output.leaves()].concat(), output))
        })?;
        inputs.extend(self.gated(&body.captures)?);
        let mut states = match self.by_element {
            true => replay_gated(&body.record, &inputs, varying, live)?,
            false => body.record.replay(OP, &inputs)?,
        };
        let output = output.with_leaves(states.split_off(count))?;
        Ok((states, output))
    }
}

/// The first live step of each row, where its states are still the initial ones.
struct FirstLive {
    /// Its place in the order of the visit, as i64 `[B]`. It is in range even if there is none.
    visit: Tensor,
    /// Bools `[B]`.
    exists: Tensor,
}

impl FirstLive {
    /// It is `None` without a mask or lengths.
    fn new(options: &Recurrent, sequences: &Sequences) -> Result<Option<Self>> {
        let Sequences { steps, visits, ref mask, ref lengths, .. } = *sequences;
        let Some(mask) = mask else {
            let Some(lengths) = lengths else { return Ok(None) };
            let visit =
                if options.go_backwards { (lengths.neg()? + steps)? } else { lengths.zeros_like() };
            let exists = lengths.gt(0)?.and(visit.lt(visits))?;
            return Ok(Some(Self { visit: exists.select(visit, 0)?, exists }));
        };
        let mut live = mask.to_dtype(DType::Bool)?;
        if live.rank() > 2 {
            live = live.max(2)?;
        }
        if let Some(lengths) = lengths {
            let visit = Tensor::arange(visits)?.to_device(lengths.device())?;
            let time = if options.go_backwards { (visit.neg()? + (steps - 1))? } else { visit };
            live = live.and(time.unsqueeze(1)?.lt(lengths))?;
        }
        Ok(Some(Self { visit: live.argmax(0)?, exists: live.max(0)? }))
    }

    /// The states and inputs there. A row without a live step takes those of the first row with one.
    fn donors(&self, states: &[Tensor], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let own = Tensor::arange(self.exists.len())?.to_device(self.exists.device())?;
        let rows = self.exists.select(own, self.exists.argmax(0))?;
        let at_visit = |sequence: &Tensor| {
            sequence.gather(0, &with_rank(&self.visit.unsqueeze(0)?, sequence.rank())?)?.squeeze(0)
        };
        let all = states.iter().cloned().map(Ok).chain(inputs.iter().map(at_visit));
        // A donor's gradient is zero or NaN, unless the step mixes rows where `mixes_rows` cannot
        // see it. It is kept for that case, so that the gradient is always that of the results.
        all.map(|leaf| gate_nan(&leaf?.take(0, &rows)?)).collect()
    }
}
