//! How a long loop uses memory.

pub mod binomial;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod plan;

use std::sync::Arc;

use dioid_graph::internal::{Loop, Reversal, Scheduler, differentiate};
use dioid_tensor::internal::{KeyContext, Planning, Record, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor, bail};

pub use self::plan::Scheduled;
use self::plan::{Checkpoints, Reversed, ReversedInputs};

/// Which carries of a scan, or states of a [`chain`](crate::chain), are held for the backward pass. It
/// never changes an answer, beyond rounding.
///
/// | Schedule | Carries held, of `L` | Steps recomputed |
/// | --- | --- | --- |
/// | [`DIRECT`](Self::DIRECT) | all | none |
/// | [`every(s)`](Self::every) | about `L/s + s` | fewer than `L` |
/// | [`budget(bytes)`](Self::budget) | as many as fit | at most as many as the binomial schedule needs |
///
/// Every schedule also evaluates each step once for its own gradient, and holds a few working carries.
///
/// ```
/// use dioid_checkpoint::{Scan, Schedule, Tensor, grad};
///
/// let rate = Tensor::scalar(1.001f64).tracked();
/// let scan = Scan::new().length(1000).schedule(Schedule::budget(80)?);
/// let (last, ()) = scan.run(Tensor::scalar(1.0f64), &(), |x, ()| Ok(((x * &rate)?, ())))?;
/// assert!((grad(&last, &rate)?.item::<f64>()? - 1000.0 * 1.001f64.powi(999)).abs() < 1e-8);
/// # Ok::<(), dioid_checkpoint::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Schedule(Kind);

/// What a [`Schedule`] asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// No limit.
    #[default]
    Direct,
    /// One carry in each run of this many steps.
    Every(usize),
    /// At most this many bytes of carries.
    Budget(usize),
    /// At most this many carries. No schedule that users hold is of this kind.
    Snapshots(usize),
}

/// What a schedule asks for, for loops that follow it by themselves.
pub fn kind_of(schedule: Schedule) -> Kind {
    schedule.0
}

impl Schedule {
    /// Keeps every carry.
    pub const DIRECT: Self = Self(Kind::Direct);

    /// Keeps the carry every `steps` steps, and rebuilds one such segment at a time. The square root
    /// of the length takes the least memory.
    ///
    /// # Errors
    /// If `steps` is 0.
    pub fn every(steps: usize) -> Result<Self> {
        if steps == 0 {
            bail!(Value, "Schedule::every", "every is 0, but must be at least 1 step");
        }
        Ok(Self(Kind::Every(steps)))
    }

    /// Holds as many carries as fit in `bytes`. If none does, each is rebuilt from the start, in time
    /// that grows with the square of the length.
    ///
    /// # Errors
    /// If `bytes` is 0.
    pub fn budget(bytes: usize) -> Result<Self> {
        if bytes == 0 {
            bail!(Value, "Schedule::budget", "budget is 0, but must be at least 1 byte");
        }
        Ok(Self(Kind::Budget(bytes)))
    }

    /// The schedule for carries that count as `bytes` each.
    pub(crate) fn for_carries_of(self, bytes: usize) -> Self {
        match self.0 {
            Kind::Budget(budget) => {
                budget.checked_div(bytes).map_or(Self::DIRECT, |count| Self(Kind::Snapshots(count)))
            }
            _ => self,
        }
    }
}

#[doc(hidden)]
impl Scheduler for Schedule {
    fn is_direct(&self) -> bool {
        *self == Self::DIRECT
    }

    fn apply(&self, steps: Loop, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (length, bytes) = (steps.length, steps.carry_bytes());
        let keep = match self.for_carries_of(bytes).0 {
            Kind::Every(every) if every > 1 && length > 1 && bytes > 0 => {
                Checkpoints { every: every.min(length), slots: every.min(length) }
            }
            Kind::Snapshots(count) if count < length => Checkpoints::within(count, length),
            _ => return steps.apply(inputs),
        };
        let op = Scheduled { steps: Arc::new(steps), keep };
        Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())
    }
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
        cpu::forward(self, cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (reversal, carries) = (Reversal::of(&self.steps, cx)?, 0..self.steps.roles.carries);
        let given = cx.all_inputs()?;
        let mut inputs =
            reversal.inputs(&self.steps, &given, &given[carries.clone()], cx.cotangents())?;
        // The kept carries are detached, because a second derivative recomputes them from the first.
        for carry in carries {
            inputs.push(cx.extra(carry)?.detach());
        }
        let (targets, op) =
            (reversal.targets.clone(), Reversed { forward: self.clone(), reversal });
        let gradients = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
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

impl Op for Reversed {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "scan_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.reversal.reverse.declare(cx, None)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::backward(self, cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// Second derivatives are the plain loop's, and are outside the budget.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        differentiate(cx, |inputs| {
            let ReversedInputs { forward, cotangents, rest, .. } = self.sort(inputs);
            let steps = &self.forward.steps;
            let history =
                steps.stacking_history().apply(&forward)?.split_off(steps.roles.results.len());
            let history = self.reversal.history(&forward, history)?;
            self.reversal.reverse.clone().apply(&[cotangents, &history, rest].concat())
        })
    }
}

impl Planning for Reversed {
    fn body(&self) -> Option<&Record> {
        self.reversal.reverse.body()
    }
}
