//! The loop over leaves that `map`, `scan` and the recurrent loop share, and their checks.
//!
//! The body is recorded on the first slice. If it read no value, that record serves every step.
//! Otherwise the body is called and recorded for each step.
//!
//! What is generic over the caller's trees is compiled in the caller's crate, so here it only turns
//! trees into leaves and back.

use dioid_cpu::memory;
use dioid_cpu::parallel::Threads;
use dioid_graph::internal::{Argument, Body, Loop, Repair, Roles, Scheduler};
use dioid_tensor::internal::describe;
use dioid_tensor::{DynTree, Error, Result, Tensor, Tree, bail};

/// The common size of the first axes of `xs`, if it has a leaf.
pub fn common_length(op: &str, xs: &[(String, Tensor)]) -> Result<Option<usize>> {
    let Some((first_path, first)) = xs.first() else { return Ok(None) };
    for (path, leaf) in xs {
        let name = || describe("xs", path);
        let Some(&size) = leaf.shape().first() else {
            bail!(Shape, op, "{} has rank 0, so it has no axis to loop over", name());
        };
        if size != first.shape()[0] {
            let (other, length) = (describe("xs", first_path), first.shape()[0]);
            bail!(Shape, op, "{} has {size} slices but {other} has {length}", name());
        }
    }
    Ok(Some(first.shape()[0]))
}

/// Checks that a body's result can stand where `old` did.
pub fn check_successor<T: Tree>(
    op: &str,
    [name, new_name]: [&str; 2],
    old: &T,
    new: &T,
) -> Result<()> {
    old.to_dyn().check_like(op, name, &new.to_dyn(), new_name)?;
    if !old.same_settings(new) {
        bail!(Structure, op, "{new_name} differs from {name} in something that is not a tensor");
    }
    Ok(())
}

/// The leaves that a loop is given, or those that one of its steps is.
#[derive(Default)]
pub struct LoopLeaves {
    pub carry: Vec<Tensor>,
    /// The sequences, or one slice of each.
    pub xs: Vec<Tensor>,
    /// What all steps share.
    pub args: Vec<Tensor>,
}

impl LoopLeaves {
    /// All of them, in the order of the fields.
    pub fn concat(&self) -> Vec<Tensor> {
        [&self.carry[..], &self.xs, &self.args].concat()
    }

    /// `all`, in groups of the same sizes as these.
    pub fn regroup(&self, mut all: Vec<Tensor>) -> Self {
        let args = all.split_off(self.carry.len() + self.xs.len());
        let xs = all.split_off(self.carry.len());
        Self { carry: all, xs, args }
    }
}

/// A body on leaves, which gives the new carry and `y`.
pub type BodyFn<'a, Y> = dyn Fn(LoopLeaves) -> Result<(Vec<Tensor>, Y)> + Sync + 'a;

/// The same with any `y`, so that the loop is compiled once.
pub type DynBodyFn<'a> = BodyFn<'a, DynTree>;

/// A loop over leaves.
#[derive(Default)]
pub struct Driver<'a> {
    pub op: &'static str,
    pub length: usize,
    pub reverse: bool,
    pub stepwise: bool,
    /// Whether the body is known to read no values, so that it need not be given any.
    pub on_stand_ins: bool,
    pub scheduler: Option<&'a dyn Scheduler>,
    /// It applies only if one record serves every step.
    pub repair: Option<Repair>,
    pub leaves: LoopLeaves,
}

impl Driver<'_> {
    /// The last carry's leaves, and the stacked `y`.
    pub fn run<Y: Tree>(&self, f: &BodyFn<'_, Y>) -> Result<(Vec<Tensor>, Y)> {
        let (first, y) = self.record(0, &self.leaves.carry, f)?;
        let erased = |leaves| f(leaves).map(|(carry, y)| (carry, y.to_dyn()));
        let mut carry = self.run_from(first, y.to_dyn(), &erased)?;
        let ys = y.with_leaves(carry.split_off(self.leaves.carry.len()))?;
        Ok((carry, ys))
    }

    /// The last carry's leaves and then those of the stacked `y`, given the first step's record and `y`.
    fn run_from(&self, mut first: Body, y: DynTree, f: &DynBodyFn<'_>) -> Result<Vec<Tensor>> {
        let (LoopLeaves { carry, xs, .. }, inputs) = (&self.leaves, self.leaves.concat());
        let reads_values = first.record.read_values;
        let mut operands = inputs.iter().chain(&first.captures);
        let stepwise = reads_values || (self.stepwise && !operands.any(Tensor::is_stand_in));
        if self.length == 0 || !stepwise {
            first.repair = self.repair;
            let roles = Roles::stacking(carry.len(), xs.len(), first.record.results.len());
            let order = (self.length, self.reverse);
            return Loop::over(self.op, first, roles, order, &inputs, self.scheduler);
        }
        if self.scheduler.is_some() {
            let reason = if reads_values { "reads a value" } else { "is stepwise" };
            bail!(
                Value,
                self.op,
                "the body {reason}, so it would keep a record of every step; a schedule or budget cannot hold"
            );
        }
        self.run_stepwise(first, &y, f)
    }

    /// The index of the slice that is visited after `visit` others.
    fn index(&self, visit: usize) -> usize {
        if self.reverse { self.length.saturating_sub(visit + 1) } else { visit }
    }

    /// The record and the `y` of the step that follows `visit` others.
    pub fn record<Y: Tree>(
        &self,
        visit: usize,
        carry: &[Tensor],
        f: &BodyFn<'_, Y>,
    ) -> Result<(Body, Y)> {
        Body::record(self.op, self.arguments(carry, visit)?, |all| {
            let (mut results, y) = f(self.leaves.regroup(all))?;
            results.extend(y.leaves());
            Ok((results, y))
        })
    }

    /// What the body is given at one step. Those are stand-ins if there is no step.
    fn arguments<'a>(&'a self, carry: &'a [Tensor], visit: usize) -> Result<Vec<Argument<'a>>> {
        let (LoopLeaves { xs, args, .. }, mut arguments) = (&self.leaves, Vec::new());
        for (leaves, is_sliced) in [(carry, false), (xs, true), (args, false)] {
            for origin in leaves {
                let mut value = Argument::from(origin).value;
                if self.length == 0 || self.on_stand_ins {
                    let like = value.stand_in_like(&value.shape()[usize::from(is_sliced)..])?;
                    value = if value.is_tracked() { like.tracked() } else { like };
                } else if is_sliced {
                    value = value.index(0, self.index(visit))?;
                }
                arguments.push(Argument { origin, value });
            }
        }
        Ok(arguments)
    }

    /// One step's results, as the outputs of an operation that keeps its record for the backward pass.
    fn apply_step(&self, mut body: Body, carry: &[Tensor], visit: usize) -> Result<Vec<Tensor>> {
        let (index, mut inputs) = (self.index(visit), carry.to_vec());
        for sequence in &self.leaves.xs {
            inputs.push(sequence.index(0, index)?);
        }
        if body.takes_step(self.op, inputs.len())? {
            let device = body.record.values[body.record.arguments[0]].device();
            inputs.push(Tensor::scalar(index as i64).to_device(device)?);
        }
        inputs.extend_from_slice(&self.leaves.args);
        body.into_call(self.op, &inputs)
    }

    /// Calls the body for every step after the `first`, whose output was `y`.
    fn run_stepwise(&self, first: Body, y: &DynTree, f: &DynBodyFn<'_>) -> Result<Vec<Tensor>> {
        let name = |visit| format!("the result for slice {}", self.index(visit));
        let step = |carry: &[Tensor], visit: usize| {
            let (body, own) = self.record(visit, carry, f)?;
            y.check_like(self.op, &name(0), &own, &name(visit))?;
            self.apply_step(body, carry, visit)
        };

        let mut ys = memory::with_capacity(self.length)
            .map_err(|error| Error::from(error).in_op(self.op))?;
        let (carries, work) = (self.leaves.carry.len(), first.work());
        let mut carry = self.apply_step(first, &self.leaves.carry, 0)?;
        ys.push(carry.split_off(carries));
        if carries == 0 {
            ys.resize(self.length, Vec::new());
            Threads::ALL.rows(self.length - 1, work, &mut ys[1..], |run, ys, _| {
                run.zip(ys).try_for_each(|(at, y)| step(&[], at + 1).map(|found| *y = found))
            })?;
        } else {
            for visit in 1..self.length {
                carry = step(&carry, visit)?;
                ys.push(carry.split_off(carries));
            }
        }
        if self.reverse {
            ys.reverse();
        }
        carry.extend(stack_steps(&ys)?);
        Ok(carry)
    }
}

/// Each leaf, stacked over the steps. There is at least one step.
pub fn stack_steps(steps: &[Vec<Tensor>]) -> Result<Vec<Tensor>> {
    let column = |leaf: usize| steps.iter().map(|step| &step[leaf]).collect::<Vec<_>>();
    (0..steps[0].len()).map(|leaf| Tensor::stack(&column(leaf), 0)).collect()
}
