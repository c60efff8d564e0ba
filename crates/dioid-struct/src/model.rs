//! What the operation asks of a model, and how a model finds its integers among the operation's inputs.

use dioid_cpu::memory::collected;
use dioid_tensor::internal::checked_length;
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Result, Tensor};

use crate::backend::cpu::CpuCall;
#[cfg(feature = "cuda")]
use crate::backend::cuda::{KernelSets, Sequence};
use crate::backend::{Backend, IntegerInput, Query, Residuals};

/// A family of structures, with the padded sizes of a batch.
pub trait Model: Send + Sync {
    /// Its options that decide which structures there are, in the words of a message.
    fn form(&self) -> String;

    /// Checks the integers, and gives all in them that decides which structures each row has.
    fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Vec<Outline>>;

    /// What its backend keeps for the backward pass of a query, for scores of `dtype`. Without an answer,
    /// the operation chooses.
    fn residuals(&self, _: &Query, _: DType) -> Option<Residuals> {
        None
    }

    /// Whether a structure's score is a quadratic form in the inputs, and not a linear one.
    fn is_quadratic(&self) -> bool {
        false
    }

    /// Checks the integers, makes its rows from them, and opens the backend that suits the query.
    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>>;

    /// The kernels for these `integers` on a device, which have not yet been checked.
    #[cfg(feature = "cuda")]
    fn on_device(&self, _integers: &[Tensor]) -> Result<KernelSets> {
        Ok(Vec::new())
    }
}

/// Something that each row has, with its name in messages.
pub enum Outline {
    Numbers(&'static str, Vec<usize>),
    Lists(&'static str, Vec<Vec<usize>>),
}

/// The integer tensors that a model passes to the operation. It keeps a handle to each.
#[derive(Default)]
pub struct Integers(pub Vec<Tensor>);

impl Integers {
    pub fn add(&mut self, integers: &Tensor) -> IntegerInput {
        self.0.push(integers.clone());
        IntegerInput(self.0.len() - 1)
    }

    /// Adds the lengths that are called `name`, if any are `given`. None may be above `padded`.
    pub fn lengths(
        &mut self,
        name: &'static str,
        given: &Option<Tensor>,
        padded: usize,
    ) -> Lengths {
        Lengths { name, input: given.as_ref().map(|lengths| self.add(lengths)), padded }
    }
}

/// The handle to a length for each row.
#[derive(Clone, Copy)]
pub struct Lengths {
    name: &'static str,
    pub input: Option<IntegerInput>,
    padded: usize,
}

impl Lengths {
    /// Checks and gives each row's length, which is the padded one if none were given.
    pub fn read(&self, call: &CpuCall<'_, '_>) -> Result<Vec<usize>> {
        match self.input {
            Some(input) => checked_lengths(call.integers(input), self.name, self.padded),
            None => Ok(collected(call.query.rows, std::iter::repeat(self.padded))?),
        }
    }

    pub fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Outline> {
        Ok(Outline::Numbers(self.name, self.read(call)?))
    }

    /// The lengths among a model's `integers` on a device.
    #[cfg(feature = "cuda")]
    pub fn on_device(&self, integers: &[Tensor]) -> Result<Sequence> {
        let lengths =
            self.input.map(|input| dioid_tensor::cuda::dense(&integers[input.0])).transpose()?;
        Ok(Sequence { name: self.name, lengths, padded: self.padded, ..Sequence::default() })
    }
}

/// The values of an input as lengths that are called `name`, if each is from 0 to `padded`.
pub fn checked_lengths(input: Input<'_>, name: &str, padded: usize) -> Result<Vec<usize>> {
    let lengths = input.values::<i64>()?;
    for (row, &length) in lengths.iter().enumerate() {
        checked_length("", name, row, length, padded)?;
    }
    Ok(collected(lengths.len(), lengths.iter().map(|&length| length as usize))?)
}
