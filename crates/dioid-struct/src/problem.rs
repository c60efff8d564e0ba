//! A model with its inputs, and its quantities for scores of any float dtype.
//!
//! The operation sees only f32 or f64. Scores of 16 bits are widened before it, and results rounded after it.

use std::sync::Arc;

use dioid_checkpoint::Schedule;
use dioid_checkpoint::internal::kind_of;
use dioid_tensor::{DType, Error, Key, Result, Tensor, Tree, bail};

use crate::arguments::Named;
use crate::backend::{
    Answer, BatchAxis, Cost, Goal, Indices, IntegerInput, Quantity, Query, Residuals,
};
use crate::inference::Inference;
use crate::live;
use crate::model::{Integers, Model};
use crate::paired::Paired;

/// The result of [`Distribution::best`](crate::Distribution::best), and with an axis of `k` after the
/// batch that of [`Distribution::topk`](crate::Distribution::topk).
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
    /// The inputs whose counts have an axis of steps, which a mask has closed up.
    stepped: &'static [usize],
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
            packed: None,
            indices,
            terms,
        };
        let mut inputs = Vec::with_capacity(scores.len() + integers.len() + 1);
        for (scores, _) in scores {
            inputs.push(scores.widened()?);
        }
        inputs.extend(integers);
        Ok(Self { model, query, inputs, dtype: first.dtype(), stepped: &[] })
    }

    pub fn under(mut self, schedule: Schedule) -> Self {
        self.query.schedule = kind_of(schedule);
        self
    }

    /// Rounds the results to `dtype`, that of what the scores were made from.
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Leaves out the steps of the first scores that are not `live`. They lie along axis 1 of the counts of
    /// the `stepped` inputs, and along the last axis of indices.
    pub fn masked(mut self, live: IntegerInput, stepped: &'static [usize]) -> Result<Self> {
        self.inputs[0] = live::close(&self.inputs[0], 1, &self.inputs[live.index(&self.query)])?;
        self.query.live = Some(live);
        Ok(Self { stepped, ..self })
    }

    /// Takes the rows, of these `lengths`, to lie end to end.
    pub fn packed(mut self, lengths: IntegerInput) -> Self {
        self.query.rows = self.inputs[lengths.index(&self.query)].len();
        self.query.packed = Some(lengths);
        self
    }

    /// A divergence between this distribution and `q`.
    pub fn against(mut self, mut q: Self, name: &'static str, cost: Cost) -> Result<Tensor> {
        let (form, of_q) = (self.model.form(), q.model.form());
        if form != of_q {
            bail!(Shape, name, "this model has {form}, but q has {of_q}");
        }
        let [(rows, shape), of_q] = [&self, &q].map(|own| (own.query.rows, own.inputs[0].shape()));
        if shape != of_q.1 {
            bail!(Shape, name, "this model's scores have shape {shape:?}, but q's {:?}", of_q.1);
        }
        if rows != of_q.0 {
            bail!(Shape, name, "this model has {rows} rows, but q has {}", of_q.0);
        }
        if self.dtype != q.dtype {
            bail!(DType, name, "this model has dtype {}, but q has {}", self.dtype, q.dtype);
        }
        let each = self.query.axes.len();
        self.inputs.extend(q.inputs.split_off(each));
        self.inputs.splice(each..each, q.inputs);
        self.model =
            Arc::new(Paired { p: self.model, q: q.model, integers_of_p: self.query.integers });
        self.query.axes.extend(q.query.axes);
        self.query.integers += q.query.integers;
        self.value(name, Quantity::Expected(cost))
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
        if indices.rank() == self.query.indices_shape().len() + 1 {
            self.query.per_row = Some(indices.shape()[usize::from(self.query.packed.is_none())]);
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

    /// The expected uses of some inputs' scores, before they are rounded to the scores' dtype.
    pub fn expected_uses(mut self, inputs: Vec<usize>) -> Result<Vec<Tensor>> {
        let one = Tensor::scalar(1f64).to_device(self.inputs[0].device())?;
        self.inputs.push(one.broadcast_to([self.query.rows])?);
        self.apply("counts", Quantity::LogPartition, Answer::Gradients(inputs))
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

    /// For some inputs, the gradient of the scores of the structures with these indices, times f64 `weights [B]`.
    pub fn slopes(
        mut self,
        name: &'static str,
        indices: &Tensor,
        weights: Tensor,
        inputs: Vec<usize>,
    ) -> Result<Vec<Tensor>> {
        self.add_indices(name, indices)?;
        self.inputs.push(weights);
        self.apply(name, Quantity::Score, Answer::Gradients(inputs))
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
        let Query { per_row, packed, indices: Indices { name, layout, .. }, .. } = &self.query;
        let rows = if packed.is_none() { "B, " } else { "" };
        let layout = format!("[{rows}{}{layout}]", if per_row.is_some() { "k, " } else { "" });
        let shape = self.query.indices_shape();
        let mut indices = Named::new(op, name, indices).integers(&layout, &shape)?;
        if let Some(live) = self.query.live {
            indices =
                live::close(&indices, shape.len() - 1, &self.inputs[live.index(&self.query)])?;
        }
        self.inputs.push(indices);
        Ok(())
    }

    fn apply(self, name: &'static str, quantity: Quantity, answer: Answer) -> Result<Vec<Tensor>> {
        let query = Query { quantity, answer, ..self.query };
        let Some(live) = query.live.map(|live| &self.inputs[live.index(&query)]) else {
            return Inference::new(name, self.model, query, &self.inputs).apply(&self.inputs);
        };
        let (answer, found) = (query.answer.clone(), query.found_output());
        let mut outputs =
            Inference::new(name, self.model, query, &self.inputs).apply(&self.inputs)?;
        for (index, output) in outputs.iter_mut().enumerate() {
            match &answer {
                Answer::Results if found == Some(index) => {
                    *output = live::open(output, output.rank() - 1, live)?
                }
                Answer::Counts(of) | Answer::Gradients(of) if self.stepped.contains(&of[index]) => {
                    *output = live::open(output, 1, live)?
                }
                _ => {}
            }
        }
        Ok(outputs)
    }
}
