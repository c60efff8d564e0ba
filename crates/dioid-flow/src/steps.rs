//! What `map` and `scan` share: their checks, and the choice between one record and one a step.

use dioid_cpu::memory;
use dioid_cpu::parallel::Threads;
use dioid_graph::internal::{Argument, Body, Loop, Roles, Scheduler};
use dioid_tensor::internal::describe;
use dioid_tensor::{DynTree, Error, Result, Tensor, Tree, bail};

/// The common size of the first axes of `xs`, if it has a leaf.
pub fn common_length(op: &str, xs: &[(String, Tensor)]) -> Result<Option<usize>> {
    for (path, leaf) in xs {
        let (name, (first_path, first)) = (|| describe("xs", path), &xs[0]);
        match leaf.shape().first() {
            None => bail!(Shape, op, "{} has rank 0, so it has no axis to loop over", name()),
            Some(size) if *size != first.shape()[0] => bail!(
                Shape,
                op,
                "{} has {size} slices but {} has {}",
                name(),
                describe("xs", first_path),
                first.shape()[0]
            ),
            Some(_) => {}
        }
    }
    Ok(xs.first().map(|(_, first)| first.shape()[0]))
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

/// A body on leaves: from the carry, the slice and the arguments, to the new carry and `y`.
pub type Call<'a, Y> = dyn Fn([Vec<Tensor>; 3]) -> Result<(Vec<Tensor>, Y)> + Sync + 'a;

/// A loop over leaves.
pub struct Steps<'a> {
    pub op: &'static str,
    pub length: usize,
    pub reverse: bool,
    pub stepwise: bool,
    /// Whether the body is known to read no values, so that it need not be given any.
    pub on_stand_ins: bool,
    pub scheduler: Option<&'a dyn Scheduler>,
    /// The leaves of the first carry, of `xs` and of the arguments.
    pub leaves: [Vec<Tensor>; 3],
}

impl Steps<'_> {
    /// The last carry's leaves, and the stacked `y`.
    pub fn run<Y: Tree>(&self, f: &Call<'_, Y>) -> Result<(Vec<Tensor>, Y)> {
        let ([init, xs, _], first) = (&self.leaves, self.index(0));
        let (body, y) = self.record(init, first, f)?;
        let inputs = self.leaves.concat();
        let stepwise = self.length > 0
            && (body.read_values() || (self.stepwise && !body.meets_stand_ins(&inputs)));
        if stepwise && self.scheduler.is_some() {
            let reason = if body.read_values() { "reads a value" } else { "is stepwise" };
            bail!(
                Value,
                self.op,
                "the body {reason}, so it would keep a record of every step; a schedule or budget cannot hold"
            );
        }
        let mut carry = if stepwise {
            self.one_by_one(body, &stand_ins(&y)?, &|leaves| {
                f(leaves).map(|(carry, y)| (carry, y.to_dyn()))
            })?
        } else {
            let roles = Roles::stacking(init.len(), xs.len(), body.outputs().count());
            Loop::over(self.op, body, roles, (self.length, self.reverse), &inputs, self.scheduler)?
        };
        let ys = y.with_leaves(carry.split_off(init.len()))?;
        Ok((carry, ys))
    }

    /// The index of the slice that is visited at this turn.
    fn index(&self, turn: usize) -> usize {
        if self.reverse { self.length.saturating_sub(turn + 1) } else { turn }
    }

    /// Calls the body on one slice, or on stand-ins if there is none.
    pub fn record<Y: Tree>(
        &self,
        carry: &[Tensor],
        index: usize,
        f: &Call<'_, Y>,
    ) -> Result<(Body, Y)> {
        let [_, xs, args] = &self.leaves;
        let mut arguments: Vec<_> =
            carry.iter().chain(xs).chain(args).map(Argument::from).collect();
        for (at, Argument { value, .. }) in arguments.iter_mut().enumerate() {
            let sliced = (carry.len()..carry.len() + xs.len()).contains(&at);
            if self.length == 0 || self.on_stand_ins {
                let like = value.stand_in_like(&value.shape()[usize::from(sliced)..])?;
                *value = if value.is_tracked() { like.tracked() } else { like };
            } else if sliced {
                *value = value.index(0, index)?;
            }
        }
        Body::record(self.op, arguments, |mut leaves| {
            let args = leaves.split_off(carry.len() + xs.len());
            let slice = leaves.split_off(carry.len());
            let (mut results, y) = f([leaves, slice, args])?;
            results.extend(y.leaves());
            Ok((results, y))
        })
    }

    /// Calls the body for every step after `first`, and keeps each call's record for the backward pass.
    fn one_by_one(&self, first: Body, y: &DynTree, f: &Call<'_, DynTree>) -> Result<Vec<Tensor>> {
        let [init, xs, args] = &self.leaves;
        let finish = |mut body: Body, carry: &[Tensor], turn: usize| {
            let slice = xs
                .iter()
                .map(|leaf| leaf.index(0, self.index(turn)))
                .collect::<Result<Vec<_>>>()?;
            let mut inputs = [carry, &slice].concat();
            if body.takes_step(self.op, inputs.len())? {
                let device = body.record.values[body.record.arguments[0]].device();
                inputs.push(Tensor::scalar(self.index(turn) as i64).to_device(device)?);
            }
            body.into_call(self.op, &[&inputs[..], args].concat())
        };
        let step = |carry: &[Tensor], turn: usize| {
            let (body, own) = self.record(carry, self.index(turn), f)?;
            let [name, own_name] =
                [0, turn].map(|turn| format!("the result for slice {}", self.index(turn)));
            y.check_like(self.op, &name, &own, &own_name)?;
            finish(body, carry, turn)
        };

        let mut turns = memory::with_capacity(self.length)
            .map_err(|error| Error::from(error).in_op(self.op))?;
        let work = first.work();
        turns.push(finish(first, init, 0)?);
        let mut carry: Vec<_> = turns[0].drain(..init.len()).collect();
        if init.is_empty() {
            turns.resize(self.length, Vec::new());
            Threads::ALL.rows(self.length - 1, work, &mut turns[1..], |run, turns, _| {
                run.zip(turns).try_for_each(|(turn, results)| {
                    step(&[], turn + 1).map(|found| *results = found)
                })
            })?;
        } else {
            for turn in 1..self.length {
                carry = step(&carry, turn)?;
                turns.push(carry.split_off(init.len()));
            }
        }
        if self.reverse {
            turns.reverse();
        }
        for leaf in 0..turns[0].len() {
            carry.push(Tensor::stack(
                &turns.iter().map(|results| &results[leaf]).collect::<Vec<_>>(),
                0,
            )?);
        }
        Ok(carry)
    }
}

fn stand_ins(tree: &impl Tree) -> Result<DynTree> {
    tree.to_dyn().map_leaves(|leaf| Ok(leaf.to_stand_in()))
}
