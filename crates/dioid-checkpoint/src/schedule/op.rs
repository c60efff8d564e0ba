//! A loop under a schedule, and its gradient, as operations.

use std::ops::Range;
use std::sync::Arc;

use dioid_graph::internal::{Loop, Reversal, differentiate};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{KeyContext, Planning, Record, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use super::{binomial, sweep};

/// Which carries are held. The loop is cut into equal segments, each of which the backward pass
/// reverses by the binomial schedule.
#[derive(Clone, Copy, Debug)]
pub struct Keep {
    /// The steps of a segment. The forward pass keeps the first carry of each, if there are several.
    pub every: usize,
    /// The carries that the backward pass has room for, with a segment's first and a working one.
    pub slots: usize,
}

impl Keep {
    /// The way to hold `count` carries of `length` that recomputes about the fewest steps. Those that the
    /// forward pass keeps save a sweep, but cannot be reused.
    pub fn within(count: usize, length: usize) -> Self {
        let kept = (2..=count).step_by(count.div_ceil(64).max(1));
        let cuts = kept.map(|kept| Self { every: length.div_ceil(kept), slots: count - kept + 2 });
        let best = std::iter::once(Self { every: length, slots: count + 2 })
            .chain(cuts)
            .min_by_key(|keep| keep.recomputed(length));
        let Self { every, slots } = best.expect("there is a first");
        Self { every, slots: slots.min(every.max(2)) }
    }

    /// The turns of each segment of `length`, with its number.
    pub fn segments(self, length: usize) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let turns = move |first: usize| first..length.min(first.saturating_add(self.every));
        (0..length).step_by(self.every).map(turns).enumerate()
    }

    /// The carries that the forward pass keeps, of `length`.
    pub fn kept(self, length: usize) -> usize {
        if self.every < length { length.div_ceil(self.every) } else { 0 }
    }

    /// The forward steps of the backward pass, besides one for each step's own gradient.
    pub fn recomputed(self, length: usize) -> u64 {
        let segment = |steps| binomial::recomputed(steps, self.slots - 1);
        segment(self.every)
            .saturating_mul((length / self.every) as u64)
            .saturating_add(segment(length % self.every))
    }
}

/// A loop whose extra outputs are only the carries that are kept.
#[derive(Clone)]
pub struct Scheduled {
    pub steps: Arc<Loop>,
    pub keep: Keep,
}

impl Op for Scheduled {
    hooks!(Planning, CudaOp);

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
        let given = cx.all_inputs()?;
        let mut inputs =
            reversal.inputs(&self.steps, &given, &given[carries.clone()], cx.cotangents())?;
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
}

impl Planning for Scheduled {
    fn keys(&self, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        self.steps.keys(cx)
    }

    fn options(&self) -> String {
        format!("{}, every {}, {} slots", self.steps.options(), self.keep.every, self.keep.slots)
    }

    fn body(&self) -> Option<&Record> {
        self.steps.body()
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Scheduled {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        super::device::forward(self, cx)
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
        let (steps, Reversal { reverse, stacked, .. }) = (&self.forward.steps, &self.reversal);
        let (varying, rest) = inputs[reverse.roles.carries..].split_at(steps.roles.varying());
        [varying, &rest[stacked.len()..][..steps.body.arguments.len() - varying.len()]].concat()
    }
}

impl Op for Reversed {
    hooks!(Planning, CudaOp);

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
            let (steps, first) = (&self.forward.steps, self.reversal.reverse.roles.carries);
            let given = self.forward_inputs(inputs);
            let history =
                steps.stacking_history().apply(&given)?.split_off(steps.roles.results.len());
            let history = self.reversal.history(&given, history)?;
            let rest = &inputs[first + history.len()..inputs.len() - history.len()];
            self.reversal.reverse.clone().apply(&[&inputs[..first], &history, rest].concat())
        })
    }
}

impl Planning for Reversed {
    fn body(&self) -> Option<&Record> {
        self.reversal.reverse.body()
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Reversed {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        super::device::backward(self, cx)
    }
}
