//! The one loop operation. `map`, `scan` and their gradients of every order are cases of it.

mod backward;
mod history;
mod liveness;
mod start;

use std::sync::{Arc, OnceLock};

#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    BatchContext, Batched, KeyContext, Planning, Record, SliceMut, hooks, move_axis,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};
use smallvec::SmallVec;

pub use self::backward::Reversal;
pub use self::history::History;
pub use self::liveness::Liveness;

use crate::keys;
use crate::plan::{self, Plan};
use crate::pullback::Repair;
use crate::records::{borrowed, bytes, like};
use crate::run::Runner;

/// What a loop makes of one of its body's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collect {
    /// It is the next step's argument of the same index. Such results come first.
    Carry,
    /// The steps' values are stacked on a new first axis.
    Stack,
    /// They are added up. The result is f32 or f64.
    Sum,
}

/// The roles of a body's arguments and results. The arguments are the carries, then the slices of
/// the sequences, then what all steps share.
#[derive(Clone, Debug)]
pub struct Roles {
    /// The number of carries.
    pub carries: usize,
    /// The number of sequences.
    pub sequences: usize,
    /// One for each result.
    pub results: Vec<Collect>,
}

impl Roles {
    /// Every result after the carries is stacked.
    pub fn stacking(carries: usize, sequences: usize, results: usize) -> Self {
        let role = |index| if index < carries { Collect::Carry } else { Collect::Stack };
        Self { carries, sequences, results: (0..results).map(role).collect() }
    }

    /// The number of arguments that differ from step to step.
    pub fn varying(&self) -> usize {
        self.carries + self.sequences
    }
}

/// A way to run a loop that holds fewer of its carries.
pub trait Scheduler: std::fmt::Debug + Send + Sync {
    /// Whether it holds them all, as a loop without one does.
    fn is_direct(&self) -> bool;

    /// As [`Loop::apply`].
    fn apply(&self, steps: Loop, inputs: &[Tensor]) -> Result<Vec<Tensor>>;
}

/// A plan, kept from its second use on: a loop that runs once, perhaps under a budget, holds none.
#[derive(Clone, Default)]
struct Kept {
    used: OnceLock<()>,
    plan: OnceLock<Result<Arc<Plan>>>,
}

impl Kept {
    fn get(&self, plan: impl FnOnce() -> Result<Plan>) -> Result<Arc<Plan>> {
        let plan = || plan().map(Arc::new);
        if self.used.set(()).is_ok() { plan() } else { self.plan.get_or_init(plan).clone() }
    }
}

/// A loop. Its extra outputs are its *history*: the carries that each step was given, stacked.
#[derive(Clone)]
pub struct Loop {
    name: &'static str,
    /// It has no captures, unless the planner made it.
    pub body: Record,
    /// The roles of its arguments and results.
    pub roles: Roles,
    /// The number of steps.
    pub length: usize,
    /// Whether the last slice comes first.
    pub reverse: bool,
    /// Whether the planner made this loop, of what must run step by step.
    pub(crate) is_residue: bool,
    /// Whether it is a backward loop, which repeats the forward loop's operations.
    recomputes: bool,
    repair: Option<Repair>,
    /// For the whole loop, for its segments, and for those of its carries alone; each without and with
    /// the history.
    plans: [[Kept; 2]; 3],
}

impl Loop {
    pub(crate) fn new(
        name: &'static str,
        body: Record,
        roles: Roles,
        length: usize,
        reverse: bool,
    ) -> Self {
        Self {
            name,
            body,
            roles,
            length,
            reverse,
            is_residue: false,
            recomputes: false,
            repair: None,
            plans: Default::default(),
        }
    }

    /// The same loop with another body, whose arguments and results are like this one's.
    pub fn with_body(&self, body: Record) -> Self {
        Self::new(self.name, body, self.roles.clone(), self.length, self.reverse)
    }

    /// The same loop over so many steps.
    fn with_length(&self, length: usize) -> Self {
        Self::new(self.name, self.body.clone(), self.roles.clone(), length, self.reverse)
    }

    fn run(&self, inputs: &[Input<'_>], mut outputs: Vec<SliceMut<'_>>) -> Result<()> {
        if self.length == 0 {
            outputs.iter_mut().for_each(SliceMut::clear);
            return inputs[..self.roles.carries]
                .iter()
                .zip(outputs)
                .try_for_each(|(init, out)| init.copy_to(out));
        }
        self.runner(inputs, outputs.len() > self.roles.results.len())?.run(
            inputs,
            &mut outputs,
            self.length,
        )
    }

    /// Runs the loop.
    pub fn apply(self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Tensor::apply_many(self, &borrowed(inputs))
    }

    /// The body and the roles, with the history as more results if it is wanted.
    pub(crate) fn with_history(&self, history: bool) -> (Record, Roles) {
        let (mut body, mut roles) = (self.body.clone(), self.roles.clone());
        if history {
            body.results.extend(&self.body.arguments[..roles.carries]);
            roles.results.resize(body.results.len(), Collect::Stack);
        }
        (body, roles)
    }

    /// The same loop, with its history as more outputs.
    pub fn stacking_history(&self) -> Self {
        let (body, roles) = self.with_history(true);
        Self::new(self.name, body, roles, self.length, self.reverse)
    }

    /// The same loop, giving only its last carries.
    pub fn carries_only(&self) -> Self {
        let (mut body, mut roles) = self.with_history(false);
        body.results.truncate(roles.carries);
        roles.results.truncate(roles.carries);
        Self::new(self.name, body, roles, self.length, self.reverse)
    }

    /// The bytes of one step's carries.
    pub fn carry_bytes(&self) -> usize {
        like(&self.body, &self.body.arguments[..self.roles.carries])
            .map(bytes)
            .fold(0, usize::saturating_add)
    }

    /// Declares the outputs, and a history of so many rows.
    pub fn declare(&self, cx: &mut ShapeContext<'_>, history: Option<usize>) -> Result<()> {
        for (result, role) in like(&self.body, &self.body.results).zip(&self.roles.results) {
            let steps = &[self.length][..usize::from(*role == Collect::Stack)];
            cx.output(&[steps, result.shape()].concat(), result.dtype())?;
        }
        let Some(rows) = history else { return Ok(()) };
        like(&self.body, &self.body.arguments[..self.roles.carries])
            .try_for_each(|carry| cx.extra(&[&[rows], carry.shape()].concat(), carry.dtype()))
    }

    /// A runner for any range of steps, which holds little. The first `local` sequences start at the
    /// range's first step, as the stacked outputs do.
    pub fn stepper(&self, inputs: &[Input<'_>], local: usize) -> Result<Runner> {
        Runner::new(&*self.plans[1][0].get(|| Plan::for_segments(self, false))?, inputs, local)
    }

    /// As [`stepper`](Self::stepper), giving only the last carries and perhaps the history.
    pub fn advancer(&self, inputs: &[Input<'_>], history: bool) -> Result<Runner> {
        let plan = || Plan::for_segments(&self.carries_only(), history);
        Runner::new(&*self.plans[2][usize::from(history)].get(plan)?, inputs, 0)
    }

    fn runner(&self, inputs: &[Input<'_>], history: bool) -> Result<Runner> {
        let plan = self.plans[0][usize::from(history)].get(|| Plan::new(self, history))?;
        Runner::new(&plan, inputs, 0)
    }
}

impl Op for Loop {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.declare(cx, Some(self.length))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.run(cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        backward::backward(self, cx)
    }
}

impl Planning for Loop {
    fn differentiates_residuals(&self) -> bool {
        true
    }

    fn keys(&self, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        if self.recomputes { Ok(Vec::new()) } else { keys::of_loop(self, cx) }
    }

    fn options(&self) -> String {
        format!("length {}{}", self.length, if self.reverse { ", reverse" } else { "" })
    }

    fn body(&self) -> Option<&Record> {
        Some(&self.body)
    }

    /// One loop whose every step serves the whole batch.
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let (carries, varying) = (self.roles.carries, self.roles.varying());
        let varies: Vec<_> = cx
            .varies
            .iter()
            .enumerate()
            .map(|(input, &varies)| varies || input < carries)
            .collect();
        let Some(body) = plan::batch_all(&self.body, &varies, cx.steps)? else { return Ok(None) };
        let inputs = (0..varies.len()).map(|input| match input {
            _ if input < carries => cx.stacked(input),
            _ if input < varying && varies[input] => move_axis(&cx.inputs[input], 0, 1),
            _ => Ok(cx.inputs[input].clone()),
        });
        let batched = self.with_body(body);
        let outputs =
            cx.apply(batched, &inputs.collect::<Result<Vec<_>>>()?)?.into_iter().flatten();
        let restore = |(index, output)| match self.roles.results.get(index) {
            Some(Collect::Carry | Collect::Sum) => Ok(output),
            _ => move_axis(&output, 1, 0),
        };
        outputs.enumerate().map(restore).collect::<Result<_>>().map(Some)
    }

    fn prepare(&self, inputs: &[Input<'_>], history: bool) -> Result<Option<Arc<dyn Op>>> {
        if self.length == 0 {
            return Ok(None);
        }
        Ok(Some(Arc::new(Prepared {
            name: self.name,
            runner: self.runner(inputs, history)?,
            length: self.length,
        })))
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Loop {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        /// Chunks are large, since each of their operations is one launch.
        const CHUNK_BYTES: usize = 64 << 20;
        let history = cx.declared().len() > self.roles.results.len();
        plan::Replay::new(self, history, CHUNK_BYTES)?.whole(cx, self.length)
    }
}

/// A loop inside another, whose buffers and hoisted work last from call to call.
struct Prepared {
    name: &'static str,
    runner: Runner,
    length: usize,
}

impl Op for Prepared {
    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, _: &mut ShapeContext<'_>) -> Result<()> {
        Ok(())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.runner.run(
            cx.all_inputs(),
            &mut cx.all_outputs().collect::<SmallVec<[_; 16]>>(),
            self.length,
        )
    }
}
