//! One call of a user's closure, with the record of what it did.

use std::sync::Arc;

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_tensor::internal::{Moment, Record, Recorder, adopt};
use dioid_tensor::{Result, Tensor, bail};

use crate::keys::fold_step;
use crate::operations::{Call, Repair};
use crate::records::{TryVec, borrowed, close};

/// What a closure gets in place of one of the caller's tensors.
pub struct Argument<'a> {
    /// The caller's tensor.
    pub origin: &'a Tensor,
    /// That tensor, or a slice of it, or a stand-in for either.
    pub value: Tensor,
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(origin: &'a Tensor) -> Self {
        Self {
            origin,
            value: if origin.is_tracked() { origin.bare().tracked() } else { origin.bare() },
        }
    }
}

impl<'a> Argument<'a> {
    /// The caller's tensor, untracked even if that is.
    pub fn untracked(origin: &'a Tensor) -> Self {
        Self { origin, value: origin.bare() }
    }
}

/// The tensors that a closure is given for `arguments`, tagged by the `recorder`.
fn enter(
    op: &str,
    recorder: &Recorder,
    arguments: &mut dyn Iterator<Item = Argument<'_>>,
) -> Result<Vec<Tensor>> {
    arguments.map(|Argument { origin, value }| recorder.stand_for(op, origin, &value)).try_vec()
}

/// One call of a closure.
pub struct Body {
    /// Its captures are its last arguments.
    pub record: Record,
    /// The tensors that the closure took from around it.
    pub captures: Vec<Tensor>,
    /// The repair of the loop or the call that this becomes.
    pub repair: Option<Repair>,
    /// What the closure returned, without history, unless the record has changed since.
    pub(crate) results: Option<Vec<Tensor>>,
    /// When the call began.
    began: Moment,
}

impl Body {
    /// Calls `f`, which returns its results and whatever else the caller needs.
    pub fn record<'a, R>(
        op: &str,
        arguments: impl IntoIterator<Item = Argument<'a>>,
        f: impl FnOnce(Vec<Tensor>) -> Result<(Vec<Tensor>, R)>,
    ) -> Result<(Self, R)> {
        let (recorder, began) = (Recorder::default(), Moment::now());
        let (results, other) = f(enter(op, &recorder, &mut arguments.into_iter())?)?;
        Ok((Self::finish(op, recorder, began, &results)?, other))
    }

    fn finish(op: &str, recorder: Recorder, began: Moment, results: &[Tensor]) -> Result<Self> {
        let (mut record, results) = recorder.finish(op, results)?;
        let mut devices = record.values.iter().map(Tensor::device);
        if let Some(first) = devices.next()
            && let Some(other) = devices.find(|other| *other != first)
        {
            bail!(
                Device,
                op,
                "the body has tensors on {first} and on {other}; it must keep to one device"
            );
        }
        let (captures, results) = (close(&mut record), results.iter().map(Tensor::bare).collect());
        Ok(Self { record, captures, repair: None, results: Some(results), began })
    }

    /// About how much work one such call is, in the unit of [`dioid_cpu::parallel`].
    pub fn work(&self) -> usize {
        /// The work of applying and recording an operation.
        const FIXED: usize = 1 << 15;
        let work = |value: &Tensor| value.len().saturating_mul(ELEMENT_WORK).saturating_add(FIXED);
        self.record.values.iter().map(work).fold(0, usize::saturating_add)
    }

    /// Refuses a record that will serve several `steps`, if the closure applied a sampled product to captured
    /// tensors alone. That lies outside the record, so all steps would share its one draw.
    pub(crate) fn refuse_shared_draws(&self, op: &str, steps: usize) -> Result<()> {
        if steps > 1 && self.began.has_draws_since(&self.captures) {
            bail!(
                Value,
                op,
                "the body has a sampled product or sum of captured tensors alone, so all {steps} steps \
                 would draw the same numbers; pass an operand among `args` to draw at each step, or \
                 compute it before the loop to draw once"
            );
        }
        Ok(())
    }

    /// Makes this the body of a loop whose first `varying` arguments differ from step to step. It tells
    /// whether the step must follow them, as an i64, for the keys of sampled products.
    pub fn takes_step(&mut self, op: &str, varying: usize) -> Result<bool> {
        let Some(folded) = fold_step(op, &self.record, varying)? else { return Ok(false) };
        // Only a gradient depends on the keys.
        self.results.take_if(|_| folded.took_gradients);
        self.record = folded;
        Ok(true)
    }

    /// The results, as the outputs of one operation on `inputs`, whose values the arguments were.
    /// Its backward pass replays the record.
    pub fn into_call(self, name: &'static str, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Self { record, captures, results, repair, .. } = self;
        let inputs = [borrowed(inputs), borrowed(&captures)].concat();
        let call = Call { name, body: record, repair };
        match results {
            Some(results) => adopt(Arc::new(call), &inputs, |_| Ok(results)),
            None => Tensor::apply_many(call, &inputs),
        }
    }
}
