//! A model with its inputs, and its quantities for scores of any float dtype.
//!
//! The operation sees only f32 or f64. Scores of 16 bits are widened before it, and results rounded after it.

use std::sync::Arc;

use dioid_checkpoint::Schedule;
use dioid_checkpoint::internal::kind_of;
use dioid_tensor::{DType, Error, Key, Result, Tensor, Tree};

use crate::arguments::Named;
use crate::backend::{Answer, BatchAxis, Goal, Indices, Quantity, Query, Residuals};
use crate::inference::Inference;
use crate::live;
use crate::model::{IntegerInput, Integers, Model};

/// The result of [`Distribution::best`](crate::Distribution::best), and with an axis of `k` after the
/// batch that of [`LinearChain::topk`](crate::LinearChain::topk).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Best {
    /// `s(y)`, of shape `[B]`; -inf if the row is infeasible. It is not a log-probability.
    pub score: Tensor,
    /// The structures, as i64 `[B, ..]`, with -1 in padding and in infeasible rows.
    pub indices: Tensor,
}

/// A model with its inputs.
pub struct Problem {
    model: Arc<dyn Model>,
    query: Query,
    inputs: Vec<Tensor>,
    /// The dtype of the scores as they were given.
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
    /// The first of `scores` has the batch, the dtype of the results and the shape of the marginals. The sums
    /// of a full row have about so many `terms`.
    pub fn new(
        model: Arc<dyn Model>,
        indices: Indices,
        terms: usize,
        scores: &[(Tensor, BatchAxis)],
        Integers(integers): Integers,
    ) -> Result<Self> {
        let (first, axis) = &scores[0];
        let query = Query {
            quantity: Quantity::LogPartition,
            answer: Answer::Results,
            residuals: Residuals::None,
            schedule: Default::default(),
            rows: first.shape()[usize::from(*axis == BatchAxis::Second)],
            per_row: None,
            axes: scores.iter().map(|&(_, axis)| axis).collect(),
            integers: integers.len(),
            live: None,
            indices,
            terms,
        };
        let mut inputs = Vec::with_capacity(scores.len() + integers.len() + 1);
        for (scores, _) in scores {
            inputs.push(scores.widened()?);
        }
        inputs.extend(integers);
        Ok(Self { model, query, inputs, dtype: first.dtype() })
    }

    pub fn under(mut self, schedule: Schedule) -> Self {
        self.query.schedule = kind_of(schedule);
        self
    }

    /// Leaves out the steps that are not `live`. They lie along axis 1 of the `scores` with these numbers and
    /// of any marginals, and along the last axis of indices.
    pub fn masked(
        mut self,
        live: IntegerInput,
        scores: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let live = live.index(&self.query);
        for input in scores {
            self.inputs[input] = live::close(&self.inputs[input], 1, &self.inputs[live])?;
        }
        self.query.live = Some(live);
        Ok(self)
    }

    /// A quantity, before it is [`rounded`].
    pub fn wide(self, name: &'static str, quantity: Quantity) -> Result<Tensor> {
        Ok(self.apply(name, quantity, Answer::Results)?.swap_remove(0))
    }

    pub fn value(self, name: &'static str, quantity: Quantity) -> Result<Tensor> {
        let dtype = self.dtype;
        rounded(self.wide(name, quantity)?, dtype)
    }

    pub fn log_prob(mut self, indices: &Tensor) -> Result<Tensor> {
        if indices.rank() == self.query.indices.shape.len() + 2 {
            self.query.per_row = Some(indices.shape()[1]);
        }
        self.add_indices("log_prob", indices)?;
        self.value("log_prob", Quantity::LogProb)
    }

    /// The marginals of some inputs.
    pub fn marginals<const N: usize>(
        self,
        name: &'static str,
        inputs: [usize; N],
    ) -> Result<[Tensor; N]> {
        self.counts(name, Quantity::LogPartition, inputs)
    }

    /// How often the structures with these indices use each score of some inputs.
    pub fn indicators<const N: usize>(
        mut self,
        name: &'static str,
        indices: &Tensor,
        inputs: [usize; N],
    ) -> Result<[Tensor; N]> {
        self.add_indices(name, indices)?;
        self.inputs = self.inputs.iter().map(Tensor::detach).collect();
        self.counts(name, Quantity::Score, inputs)
    }

    /// The best structures, or the `k` best along a second axis.
    pub fn best(mut self, k: Option<usize>) -> Result<Best> {
        let (name, goal) = if k.is_some() { ("topk", Goal::Top) } else { ("best", Goal::Best) };
        let dtype = self.dtype;
        self.query.per_row = k;
        let mut outputs = self.apply(name, Quantity::Search(goal), Answer::Results)?;
        Ok(Best { indices: outputs.swap_remove(1), score: rounded(outputs.swap_remove(0), dtype)? })
    }

    pub fn sample(mut self, key: &Key, count: usize) -> Result<Tensor> {
        key.check_single("sample")?;
        let keys = key.to_device(self.inputs[0].device())?.split(self.query.rows);
        let keys = keys.and_then(|keys| keys.split(count)).map_err(|error| {
            Error::new(error.kind(), "sample", format!("count is {count}: {error}"))
        })?;
        self.inputs = self.inputs.iter().map(Tensor::detach).chain(keys.leaves()).collect();
        self.query.per_row = Some(count);
        self.wide("sample", Quantity::Search(Goal::Samples))
    }

    fn counts<const N: usize>(
        self,
        name: &'static str,
        quantity: Quantity,
        inputs: [usize; N],
    ) -> Result<[Tensor; N]> {
        let dtype = self.dtype;
        let counts = self.apply(name, quantity, Answer::Counts(inputs.to_vec()))?;
        let counts = counts.map_leaves(|counts| counts.to_dtype(dtype))?;
        Ok(std::array::from_fn(|output| counts[output].clone()))
    }

    fn add_indices(&mut self, op: &str, indices: &Tensor) -> Result<()> {
        let Query { rows, per_row, indices: Indices { name, layout, shape }, .. } = &self.query;
        let layout = format!("[B, {}{layout}]", if per_row.is_some() { "k, " } else { "" });
        let shape = [&[*rows], per_row.as_slice(), shape].concat();
        let mut indices = Named::new(op, name, indices).integers(&layout, &shape)?;
        if let Some(live) = self.query.live {
            indices = live::close(&indices, shape.len() - 1, &self.inputs[live])?;
        }
        self.inputs.push(indices);
        Ok(())
    }

    fn apply(self, name: &'static str, quantity: Quantity, answer: Answer) -> Result<Vec<Tensor>> {
        let query = Query { quantity, answer, ..self.query };
        let (live, found, has_results) = (query.live, query.found_output(), query.has_results());
        let mut outputs =
            Inference::new(name, self.model, query, &self.inputs).apply(&self.inputs)?;
        if let Some(live) = live {
            for (index, output) in outputs.iter_mut().enumerate().skip(usize::from(has_results)) {
                let axis = if found == Some(index) { output.rank() - 1 } else { 1 };
                *output = live::open(output, axis, &self.inputs[live])?;
            }
        }
        Ok(outputs)
    }
}
