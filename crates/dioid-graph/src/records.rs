//! Making records from other records.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use dioid_tensor::internal::{Record, Recorder, Step, apply_shared};
use dioid_tensor::{Result, Tensor};

/// What `f` does to stand-ins for `arguments`, without the steps that no result needs.
pub fn record(
    arguments: &[Tensor],
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Record> {
    let recorder = Recorder::default();
    let results = f(&tagged_stand_ins(&recorder, arguments)?)?;
    pruned(recorder, &results)
}

/// What `f` does to stand-ins for the arguments of `original`.
pub fn rewrite(
    original: &Record,
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Record> {
    record(&picked(&original.values, &original.arguments), f)
}

fn tagged_stand_ins(recorder: &Recorder, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    arguments.iter().map(|like| recorder.argument("", &like.to_stand_in())).collect()
}

fn pruned(recorder: Recorder, results: &[Tensor]) -> Result<Record> {
    let mut record = recorder.finish("", results)?.0;
    let mut needed = vec![false; record.values.len()];
    mark(&mut needed, &record.results);
    record.steps.reverse();
    record.steps.retain(|step| {
        let keep = needed[step.made()].contains(&true);
        if keep {
            mark(&mut needed, &step.inputs);
        }
        keep
    });
    record.steps.reverse();
    record.captures.retain(|(value, _)| needed[*value]);
    Ok(record)
}

/// Makes the captures the last arguments, and gives them.
pub fn close(record: &mut Record) -> Vec<Tensor> {
    let (values, captures): (Vec<_>, _) = std::mem::take(&mut record.captures).into_iter().unzip();
    record.arguments.extend(values);
    captures
}

/// Stand-ins for some of a record's values.
pub fn like<'a>(
    record: &'a Record,
    values: &'a [usize],
) -> impl Iterator<Item = &'a Tensor> + Clone {
    values.iter().map(|&value| &record.values[value])
}

/// A stand-in for `steps` tensors like this one, stacked.
pub fn stacked(like: &Tensor, steps: usize) -> Result<Tensor> {
    like.stand_in_like(&[&[steps], like.shape()].concat())
}

/// The memory that a contiguous tensor like this one takes.
pub fn bytes(like: &Tensor) -> usize {
    like.len().saturating_mul(like.dtype().size())
}

/// Sets the flags of `values`.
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
        record
            .arguments
            .iter()
            .zip(arguments)
            .for_each(|(&value, given)| values[value] = given.clone());
        record.captures.iter().for_each(|(value, capture)| values[*value] = capture.clone());
        values
    }

    /// The tensors of some values.
    pub fn get(&self, values: &[usize]) -> Vec<Tensor> {
        values.iter().map(|&value| self[value].clone()).collect()
    }

    /// Gives some values their tensors.
    pub fn set(
        &mut self,
        values: impl IntoIterator<Item = usize>,
        tensors: impl IntoIterator<Item = Tensor>,
    ) {
        values.into_iter().zip(tensors).for_each(|(value, tensor)| self[value] = tensor);
    }

    /// Applies a step as it is.
    pub fn apply(&mut self, step: &Step) -> Result<()> {
        self.apply_to(step, &self.get(&step.inputs))
    }

    /// Applies a step to other inputs.
    pub fn apply_to(&mut self, step: &Step, inputs: &[Tensor]) -> Result<()> {
        let outputs = apply_shared(Arc::clone(&step.op), &borrowed(inputs), true)?;
        self.set(step.made(), outputs);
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
