//! The operations that hold a record, as data.
//!
//! The passes look inside these operations and make new ones, and the operations run by calling the
//! passes. So their fields are here, below both, and their `Op`s are in `call` and `loops`.

use std::sync::{Arc, OnceLock};

use dioid_tensor::internal::Record;
use dioid_tensor::op::BackwardContext;
use dioid_tensor::{Op, Result, Tensor};

use crate::records::{like, total_bytes};

/// The gradient of each of an operation's inputs, where it has one.
pub type Gradients = Vec<Option<Tensor>>;

/// A second look at the gradients that a loop's or a call's own rule found. It is given that
/// operation, without this hook, and returns the gradients to use.
pub type Repair = fn(Arc<dyn Op>, &BackwardContext<'_>, Gradients) -> Result<Gradients>;

/// A record as one operation, which keeps only its inputs and recomputes the rest.
#[derive(Clone)]
pub struct Call {
    pub(crate) name: &'static str,
    /// Its captures, if any, are untracked constants.
    pub body: Record,
    pub(crate) repair: Option<Repair>,
}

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

/// A loop. Its residuals are its *history*: the carries that each step was given, stacked.
#[derive(Clone)]
pub struct Loop {
    pub(crate) name: &'static str,
    /// Its captures, if any, are untracked constants.
    pub body: Record,
    /// The roles of its arguments and results.
    pub roles: Roles,
    /// The number of steps.
    pub length: usize,
    /// Whether the last slice comes first.
    pub reverse: bool,
    /// Whether it is the inner loop of a chunk, so that all its operations must run step by step.
    pub(crate) is_inner: bool,
    /// Whether it is a backward loop, which repeats the forward loop's operations.
    pub(crate) recomputes: bool,
    pub(crate) repair: Option<Repair>,
    pub(crate) plans: Plans,
}

impl Loop {
    pub(crate) fn new(
        name: &'static str,
        body: Record,
        roles: Roles,
        length: usize,
        reverse: bool,
    ) -> Self {
        let (is_inner, recomputes, repair, plans) = (false, false, None, Plans::default());
        Self { name, body, roles, length, reverse, is_inner, recomputes, repair, plans }
    }

    /// The same loop with another body, whose arguments and results have the same roles.
    pub fn with_body(&self, body: Record) -> Self {
        Self::new(self.name, body, self.roles.clone(), self.length, self.reverse)
    }

    pub(crate) fn with_length(&self, length: usize) -> Self {
        Self { length, ..self.with_body(self.body.clone()) }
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
        total_bytes(self.carries())
    }

    /// Stand-ins for one step's carries.
    pub(crate) fn carries(&self) -> impl Iterator<Item = &Tensor> {
        like(&self.body, &self.body.arguments[..self.roles.carries])
    }
}

/// Takes a loop's inputs and then its history, detached, and gives the history. `loops::history` says why.
#[derive(Clone)]
pub struct History {
    pub steps: Loop,
    /// The loop's outputs that had cotangents in the first derivative.
    pub seeded: Vec<bool>,
}

impl History {
    /// The history among this operation's inputs.
    pub fn among<'a, T>(&self, inputs: &'a [T]) -> &'a [T] {
        &inputs[self.steps.body.arguments.len()..]
    }
}

/// The graphs that run a loop.
pub struct LoopPlan {
    pub roles: Roles,
    pub reverse: bool,
    /// The elements that one step gives for each result.
    pub sizes: Vec<usize>,
    /// A graph for each length of chunk, the longest first.
    pub chunks: Vec<ChunkGraph>,
}

pub struct ChunkGraph {
    /// The steps, which its sequences and stacked results have as a first axis. `None` is one step
    /// without that axis.
    pub steps: Option<usize>,
    pub graph: Record,
}

/// A loop's plans. Each pair is without the history and with it.
#[derive(Clone, Default)]
pub struct Plans {
    pub whole: [CachedPlan; 2],
    /// For the ranges of steps that a schedule runs.
    pub segments: CachedPlan,
    pub segments_of_carries: [CachedPlan; 2],
}

/// A plan that is kept from its second use on. A loop that runs once, perhaps under a budget, holds none.
#[derive(Clone, Default)]
pub struct CachedPlan {
    used: OnceLock<()>,
    plan: OnceLock<Result<Arc<LoopPlan>>>,
}

impl CachedPlan {
    pub fn get(&self, plan: &dyn Fn() -> Result<LoopPlan>) -> Result<Arc<LoopPlan>> {
        let plan = || plan().map(Arc::new);
        if self.used.set(()).is_ok() { plan() } else { self.plan.get_or_init(plan).clone() }
    }
}
