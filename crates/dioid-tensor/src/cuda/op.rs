//! An operation's path on a CUDA device.

use super::fault::Check;
use crate::foreign::Room;
use crate::{Destination, Error, ErrorKind, Op, Result, Tensor, bail};

/// What [`Tensor::apply`] calls in place of [`Op::forward`] when the inputs are on a CUDA device.
pub trait CudaOp {
    /// Writes every element of the outputs, of which at least one is not empty.
    fn forward(&self, cx: &mut Context<'_>) -> Result<()>;

    /// Refuses faulty values, such as indices and lengths, even if every output is empty.
    fn check(&self, _cx: &Context<'_>) -> Result<()> {
        Ok(())
    }
}

/// The argument of [`CudaOp::forward`].
///
/// A kernel writes into the memory that [`output`](Self::output) supplies. An operation that is
/// composed of others hands their results to [`set_outputs`](Self::set_outputs), which spares a copy.
pub struct Context<'a> {
    name: &'a str,
    inputs: &'a [Tensor],
    declared: &'a [Tensor],
    /// The caller's memory, for the first outputs that have some.
    rooms: Vec<Option<&'a Tensor>>,
    outputs: Vec<Option<Tensor>>,
}

/// Computes the outputs for which `declared` has stand-ins.
pub(crate) fn run(
    op: &dyn Op,
    inputs: &[&Tensor],
    declared: &[Tensor],
    destinations: &[Option<Destination<'_>>],
) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> = inputs.iter().map(|input| input.bare()).collect();
    let rooms = destinations.iter().zip(declared).map(|(destination, like)| match destination {
        Some(Destination(Room::Device(room))) if room.device() == like.device() => Some(room),
        _ => None,
    });
    let (rooms, outputs) = (rooms.collect(), vec![None; declared.len()]);
    let mut cx = Context { name: op.name(), inputs: &inputs, declared, rooms, outputs };
    op.cuda().map_or(Ok(()), |op| op.check(&cx))?;
    if !declared.iter().all(Tensor::is_empty) {
        op.cuda().ok_or_else(|| cx.no_path())?.forward(&mut cx)?;
    }
    let finished = |(index, (output, like)): (usize, (Option<Tensor>, &Tensor))| match output {
        Some(output) => Ok(output),
        None if like.is_empty() => super::unwritten_like(like, like.shape()),
        None => bail!(Op, "", "output {index} was not written"),
    };
    cx.outputs.into_iter().zip(declared).enumerate().map(finished).collect()
}

impl<'a> Context<'a> {
    /// The inputs, without their history.
    pub fn all_inputs(&self) -> &'a [Tensor] {
        self.inputs
    }

    /// The first `N` of them.
    pub fn inputs<const N: usize>(&self) -> Result<[&'a Tensor; N]> {
        match self.inputs.first_chunk() {
            Some(inputs) => Ok(inputs.each_ref()),
            None => bail!(Op, "", "takes {N} inputs, not {}", self.inputs.len()),
        }
    }

    /// Stand-ins for the outputs, and then for the residuals if a backward pass will read them.
    pub fn declared(&self) -> &'a [Tensor] {
        self.declared
    }

    /// The shape that was declared for an output.
    pub fn shape(&self, index: usize) -> &'a [usize] {
        self.declared[index].shape()
    }

    /// The row-major memory of an output. Its contents are unspecified.
    pub fn output(&mut self, index: usize) -> Result<Tensor> {
        let memory = match self.rooms.get(index) {
            Some(Some(room)) => room.reshape(self.shape(index))?,
            _ => super::unwritten_like(&self.declared[index], self.shape(index))?,
        };
        Ok(self.outputs[index].insert(memory).clone())
    }

    /// As [`output`](Self::output), for an output that is added into.
    pub fn zeroed_output(&mut self, index: usize) -> Result<Tensor> {
        let output = self.output(index)?;
        super::memory(&output)?.clear()?;
        Ok(output)
    }

    /// Makes `value` an output, in the declared shape and dtype. A residual that nothing will read
    /// is dropped.
    pub fn set_output(&mut self, index: usize, value: &Tensor) -> Result<()> {
        if let Some(like) = self.declared.get(index) {
            self.outputs[index] = Some(value.to_dtype(like.dtype())?.reshape(like.shape())?);
        }
        Ok(())
    }

    /// As [`set_output`](Self::set_output), for each output in order.
    pub fn set_outputs(&mut self, values: Vec<Tensor>) -> Result<()> {
        values.iter().enumerate().try_for_each(|(index, value)| self.set_output(index, value))
    }

    /// Refuses the first of `values` for which the bool `is_faulty` holds. They have one shape. In the message,
    /// `{at}` stands for that value's indices, as in `2, 5`, and `{value}` for the value.
    ///
    /// The error comes from the next wait, so the operation must go on safely without it.
    pub fn refuse_where(
        &self,
        is_faulty: &Tensor,
        values: &Tensor,
        kind: ErrorKind,
        message: String,
    ) -> Result<()> {
        let (op, shape, dtype) = (self.name.to_owned(), values.shape().to_vec(), values.dtype());
        Check { kind, op, message, shape, dtype }.queue(is_faulty, values)
    }

    /// The error of an operation that does not run on a device.
    pub fn no_path(&self) -> Error {
        let message = format!(
            "has no path on {}; enable its crate's `cuda` feature if that adds one, or move its inputs to the cpu",
            self.inputs[0].device()
        );
        Error::new(ErrorKind::Unsupported, "", message)
    }
}
