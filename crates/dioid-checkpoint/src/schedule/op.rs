//! A loop under a schedule, and its gradient, as operations.

use std::sync::Arc;

use dioid_graph::internal::{Loop, Reversal, differentiate};
use dioid_tensor::internal::Record;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use super::{binomial, sweep};

/// Which carries are held.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    /// The forward pass keeps the first of each segment of this length.
    Every(usize),
    /// The forward pass keeps none, and the backward pass holds this many besides the first.
    Snapshots(usize),
}

impl Keep {
    /// The carries that the forward pass keeps, of `length`.
    pub fn kept(self, length: usize) -> usize {
        match self {
            Self::Every(every) => length.div_ceil(every),
            Self::Snapshots(_) => 0,
        }
    }

    /// The carries that the backward pass has room for, with its first and its working one.
    pub fn slots(self) -> usize {
        match self {
            Self::Every(every) => every,
            Self::Snapshots(count) => count + 2,
        }
    }

    /// The forward steps of the backward pass, besides one for each step's own gradient.
    pub fn recomputed(self, length: usize) -> u64 {
        match self {
            Self::Every(_) => (length - self.kept(length)) as u64,
            Self::Snapshots(count) => binomial::recomputed(length, count + 1),
        }
    }
}

/// A loop whose extra outputs are only the carries that are kept.
#[derive(Clone)]
pub struct Scheduled {
    pub steps: Arc<Loop>,
    pub keep: Keep,
}

impl Op for Scheduled {
    fn name(&self) -> &str {
        self.steps.name()
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.steps.declare(cx, Some(self.keep.kept(self.steps.length)))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        sweep::forward(self, cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (reversal, carries) = (Reversal::of(&self.steps, cx)?, 0..self.steps.roles.carries);
        let init = carries.clone().map(|carry| cx.input(carry)).collect::<Result<_>>()?;
        let mut inputs = reversal.inputs(&self.steps, init, cx)?;
        // A second derivative goes by way of the first carry.
        inputs.extend(
            carries.map(|carry| Ok(cx.extra(carry)?.detach())).collect::<Result<Vec<_>>>()?,
        );
        let targets = reversal.targets.clone();
        let gradients = Tensor::apply_many(
            Reversed { forward: self.clone(), reversal },
            &inputs.iter().collect::<Vec<_>>(),
        )?;
        Reversal::finish(&targets, gradients, cx)
    }

    fn options(&self) -> String {
        match self.keep {
            Keep::Every(every) => format!("{}, every {every}", self.steps.options()),
            Keep::Snapshots(count) => format!("{}, {count} snapshots", self.steps.options()),
        }
    }

    fn body(&self) -> Option<&Record> {
        self.steps.body()
    }
}

/// Takes the backward loop's inputs, with the first carries in place of the history, and then the
/// carries that were kept.
pub struct Reversed {
    pub forward: Scheduled,
    pub reversal: Reversal,
}

impl Reversed {
    /// The forward loop's inputs, among this operation's.
    pub fn forward_inputs<T: Clone>(&self, inputs: &[T]) -> Vec<T> {
        let (steps, Reversal { carried, stacked, .. }) = (&self.forward.steps, &self.reversal);
        let (varying, rest) = inputs[carried.len()..].split_at(steps.roles.varying());
        [varying, &rest[stacked.len()..][..steps.body.arguments.len() - varying.len()]].concat()
    }
}

impl Op for Reversed {
    fn name(&self) -> &str {
        "scan_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.reversal.reverse.declare(cx, None)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        sweep::backward(self, cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// Second derivatives are the plain loop's, and are outside the budget.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        differentiate(cx, |inputs| {
            let (steps, first) = (&self.forward.steps, self.reversal.carried.len());
            let history = steps
                .stacking_history()
                .apply(&self.forward_inputs(inputs))?
                .split_off(steps.roles.results.len());
            let rest = &inputs[first + history.len()..inputs.len() - history.len()];
            self.reversal.reverse.clone().apply(&[&inputs[..first], &history, rest].concat())
        })
    }

    fn body(&self) -> Option<&Record> {
        self.reversal.reverse.body()
    }
}
