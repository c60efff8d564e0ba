//! Making records from other records.

use std::any::Any;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use dioid_tensor::internal::{Layout, Record, Recorder, Step, apply_shared};
use dioid_tensor::{Op, Result, Tensor};

/// What `f` does to stand-ins for `arguments`, without the steps that no result needs.
pub fn record(
    arguments: &[Tensor],
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Record> {
    let recorder = Recorder::default();
    let results = f(&tagged_stand_ins(&recorder, arguments)?)?;
    Ok(prune(recorder.finish("", &results)?.0))
}

/// What `f` does to stand-ins for the arguments of `original`.
pub fn rewrite(
    original: &Record,
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Record> {
    record(&picked(&original.values, &original.arguments), f)
}

fn tagged_stand_ins(recorder: &Recorder, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    arguments.iter().map(|like| recorder.argument("", &like.to_stand_in())).try_vec()
}

/// Drops the steps and the captures that no result needs. A step is not needed for a value that is an argument.
pub fn prune(mut record: Record) -> Record {
    let (mut needed, mut given) =
        (vec![false; record.values.len()], vec![false; record.values.len()]);
    mark(&mut needed, &record.results);
    mark(&mut given, &record.arguments);
    record.steps.reverse();
    record.steps.retain(|step| {
        let keep = step.made().any(|value| needed[value] && !given[value]);
        if keep {
            mark(&mut needed, &step.inputs);
        }
        keep
    });
    record.steps.reverse();
    record.captures.retain(|(value, _)| needed[*value]);
    record
}

/// Makes the captures the last arguments, and gives them.
pub fn close(record: &mut Record) -> Vec<Tensor> {
    let (values, captures): (Vec<_>, _) = std::mem::take(&mut record.captures).into_iter().unzip();
    record.arguments.extend(values);
    captures
}

/// Stand-ins for some of a record's values.
pub fn like<'a>(record: &'a Record, values: &'a [usize]) -> impl Iterator<Item = &'a Tensor> {
    values.iter().map(|&value| &record.values[value])
}

/// A stand-in for a step's first output.
pub fn output<'a>(record: &'a Record, step: &Step) -> &'a Tensor {
    &record.values[step.outputs.start]
}

/// The step's output as a view of its first input, if it is one when that is contiguous.
pub fn viewed(record: &Record, step: &Step) -> Option<Layout> {
    let [input, output] = [*step.inputs.first()?, step.made().next()?].map(|at| &record.values[at]);
    step.op.planning().view(input.as_input().layout(), output.as_input().layout())
}

/// The operation as a `T`, if it is one.
pub fn downcast<T: Op>(op: &dyn Op) -> Option<&T> {
    (op as &dyn Any).downcast_ref()
}

/// Applies an operation of a record again, and gives its outputs and then its residuals.
pub fn reapply(op: &Arc<dyn Op>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    apply_shared(Arc::clone(op), &borrowed(inputs), true)
}

/// A stand-in for `steps` tensors like this one, stacked.
pub fn stacked(like: &Tensor, steps: usize) -> Result<Tensor> {
    like.stand_in_like(&[&[steps], like.shape()].concat())
}

/// The memory that contiguous tensors like these take.
pub fn total_bytes<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> usize {
    let bytes = |like: &Tensor| like.len().saturating_mul(like.dtype().size());
    tensors.into_iter().map(bytes).fold(0, usize::saturating_add)
}

pub fn mark(flags: &mut [bool], values: &[usize]) {
    values.iter().for_each(|&value| flags[value] = true);
}

/// The values that depend on the chosen arguments.
pub fn dependents(record: &Record, chosen: &dyn Fn(usize) -> bool) -> Vec<bool> {
    let mut reached = vec![false; record.values.len()];
    record.arguments.iter().enumerate().for_each(|(index, &value)| reached[value] = chosen(index));
    for step in &record.steps {
        let any = step.inputs.iter().any(|&value| reached[value]);
        reached[step.made()].fill(any);
    }
    reached
}

/// The tensor that stands for each value of a record, while its steps are applied anew.
pub struct Values(Vec<Tensor>);

impl Values {
    /// With the arguments and the captures in place.
    pub fn new(record: &Record, arguments: &[Tensor]) -> Self {
        let mut values = Self(record.values.clone());
        values.set(record.arguments.iter().copied(), arguments.to_vec());
        record.captures.iter().for_each(|(value, capture)| values[*value] = capture.clone());
        values
    }

    /// The tensors of some values.
    pub fn get(&self, values: &[usize]) -> Vec<Tensor> {
        picked(&self.0, values)
    }

    /// Gives some values their tensors.
    pub fn set(&mut self, values: impl IntoIterator<Item = usize>, tensors: Vec<Tensor>) {
        values.into_iter().zip(tensors).for_each(|(value, tensor)| self[value] = tensor);
    }

    /// Applies a step as it is.
    pub fn apply(&mut self, step: &Step) -> Result<()> {
        self.apply_to(step, &self.get(&step.inputs))
    }

    /// Applies a step to other inputs.
    pub fn apply_to(&mut self, step: &Step, inputs: &[Tensor]) -> Result<()> {
        self.set(step.made(), reapply(&step.op, inputs)?);
        Ok(())
    }
}

impl Index<usize> for Values {
    type Output = Tensor;

    fn index(&self, value: usize) -> &Tensor {
        &self.0[value]
    }
}

impl IndexMut<usize> for Values {
    fn index_mut(&mut self, value: usize) -> &mut Tensor {
        &mut self.0[value]
    }
}

/// The tensors, borrowed, as operations take them.
pub fn borrowed(tensors: &[Tensor]) -> Vec<&Tensor> {
    tensors.iter().collect()
}

/// The indices below `len` whose flags are set.
pub fn chosen(len: usize, flag: &dyn Fn(usize) -> bool) -> Vec<usize> {
    (0..len).filter(|&index| flag(index)).collect()
}

/// The items at some indices.
pub fn picked<T: Clone>(all: &[T], indices: &[usize]) -> Vec<T> {
    indices.iter().map(|&index| all[index].clone()).collect()
}

/// Whether a step is linear in its float inputs, taken together.
pub fn is_linear(record: &Record, step: &Step) -> bool {
    let is_float = |&value: &usize| record.values[value].dtype().is_float();
    step.op.planning().is_linear(&step.inputs.iter().map(is_float).collect::<Vec<_>>())
}

/// `collect` for an iterator of results. Its loop is compiled once for each type of item, where the standard
/// one is compiled at every call. That costs an indirect call an item, so it is not for a loop's steps.
pub trait TryVec<T>: Iterator<Item = Result<T>> + Sized {
    /// All the items, or the first error.
    fn try_vec(mut self) -> Result<Vec<T>> {
        try_vec(self.size_hint().0, &mut || self.next())
    }
}

impl<T, I: Iterator<Item = Result<T>>> TryVec<T> for I {}

#[inline(never)]
fn try_vec<T>(capacity: usize, next: &mut dyn FnMut() -> Option<Result<T>>) -> Result<Vec<T>> {
    let mut items = Vec::with_capacity(capacity);
    while let Some(item) = next() {
        items.push(item?);
    }
    Ok(items)
}
