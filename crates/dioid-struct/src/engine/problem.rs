//! The quantities of a batch, on tensors of any float dtype. The operations see f32 or f64 alone.

use std::sync::Arc;

use dioid_checkpoint::Schedule;
use dioid_checkpoint::internal::kind_of;
use dioid_tensor::{DType, Error, Key, Result, Tensor, Tree};

use super::batch::{Batch, Setup};
use super::inference::{Inference, Mode};
use super::quantity::Quantity;
use super::search::{Goal, Search};
use super::{Indices, Model};
use crate::Best;
use crate::arguments::checked_integers;

/// A model with its inputs.
pub struct Problem {
    setup: Setup,
    /// The scores, widened, and then the integers.
    inputs: Vec<Tensor>,
    dtype: DType,
}

/// A result in `dtype`. What overflows there passes no gradient.
pub fn rounded(result: Tensor, dtype: DType) -> Result<Tensor> {
    let result = result.to_dtype(dtype)?;
    if dtype == dtype.wide() || !result.is_tracked() {
        return Ok(result);
    }
    result.abs()?.eq(f64::INFINITY)?.select(result.detach(), &result)
}

impl Problem {
    /// The first of `scores` has the batch, the dtype of the results and the shape of the marginals.
    pub fn new(
        model: impl Model + 'static,
        scores: &[(&Tensor, Batch)],
        integers: [Option<&Tensor>; 3],
    ) -> Result<Self> {
        let (first, batch) = scores[0];
        let setup = Setup {
            model: Arc::new(model),
            rows: first.shape()[usize::from(batch == Batch::Second)],
            batches: scores.iter().map(|&(_, batch)| batch).collect(),
            integers: integers.map(|integers| integers.is_some()),
            schedule: Default::default(),
        };
        let integers = integers.into_iter().flatten().cloned().map(Ok);
        let inputs = scores
            .iter()
            .map(|(scores, _)| scores.widened())
            .chain(integers)
            .collect::<Result<_>>()?;
        Ok(Self { setup, inputs, dtype: first.dtype() })
    }

    pub fn under(mut self, schedule: Schedule) -> Self {
        self.setup.schedule = kind_of(schedule);
        self
    }

    /// A quantity, before it is [`rounded`].
    pub fn wide(self, name: &'static str, quantity: Quantity) -> Result<Tensor> {
        let op = Inference::values(name, self.setup, quantity, &self.inputs);
        Tensor::apply(op, &self.inputs.iter().collect::<Vec<_>>())
    }

    pub fn value(self, name: &'static str, quantity: Quantity) -> Result<Tensor> {
        let dtype = self.dtype;
        rounded(self.wide(name, quantity)?, dtype)
    }

    pub fn log_prob(mut self, indices: &Tensor) -> Result<Tensor> {
        self.add_indices("log_prob", indices, true)?;
        self.value("log_prob", Quantity::LogProb)
    }

    /// The marginals of some inputs.
    pub fn marginals<const N: usize>(
        self,
        name: &'static str,
        inputs: [usize; N],
    ) -> Result<[Tensor; N]> {
        self.slopes(name, Quantity::LogPartition, inputs)
    }

    /// How often the structures with these indices use each score of some inputs.
    pub fn indicators<const N: usize>(
        mut self,
        name: &'static str,
        indices: &Tensor,
        inputs: [usize; N],
    ) -> Result<[Tensor; N]> {
        self.add_indices(name, indices, false)?;
        self.inputs = self.inputs.iter().map(Tensor::detach).collect();
        self.slopes(name, Quantity::Score, inputs)
    }

    /// The best structures, or the `k` best along a second axis.
    pub fn best(self, k: Option<usize>) -> Result<Best> {
        let op = Search { setup: self.setup, goal: k.map_or(Goal::Best, Goal::Top) };
        let mut outputs = Tensor::apply_many(op, &self.inputs.iter().collect::<Vec<_>>())?;
        Ok(Best {
            score: rounded(outputs.swap_remove(1), self.dtype)?,
            indices: outputs.swap_remove(0),
        })
    }

    pub fn sample(self, key: &Key, count: usize) -> Result<Tensor> {
        key.check_single("sample")?;
        let keys = key
            .to_device(self.inputs[0].device())?
            .split(self.setup.rows)
            .and_then(|keys| keys.split(count));
        let keys = keys
            .map_err(|error| {
                Error::new(error.kind(), "sample", format!("count is {count}: {error}"))
            })?
            .leaves();
        let inputs: Vec<_> = self.inputs.iter().map(Tensor::detach).chain(keys).collect();
        Tensor::apply(
            Search { setup: self.setup, goal: Goal::Samples(count) },
            &inputs.iter().collect::<Vec<_>>(),
        )
    }

    fn slopes<const N: usize>(
        self,
        name: &'static str,
        quantity: Quantity,
        inputs: [usize; N],
    ) -> Result<[Tensor; N]> {
        let mode = Mode::Slopes { inputs: inputs.to_vec(), weighted: false };
        let op = Inference { name, setup: self.setup, quantity, mode };
        let all = Tensor::apply_many(op, &self.inputs.iter().collect::<Vec<_>>())?;
        let all: Vec<_> =
            all.iter().map(|slopes| slopes.to_dtype(self.dtype)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|output| all[output].clone()))
    }

    /// With `several`, they may have an axis of structures after the batch.
    fn add_indices(&mut self, op: &str, indices: &Tensor, several: bool) -> Result<()> {
        let Indices { name, layout, shape } = self.setup.model.indices();
        let count =
            indices.shape().get(1..2).filter(|_| several && indices.rank() == shape.len() + 2);
        let layout = format!("[B, {}{layout}]", if count.is_some() { "k, " } else { "" });
        let shape = [&[self.setup.rows], count.unwrap_or_default(), &shape].concat();
        self.inputs.push(checked_integers(op, name, indices, &layout, &shape)?);
        Ok(())
    }
}
