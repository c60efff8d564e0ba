//! The one operation behind every quantity of every model.
//!
//! It opens the backend that the model chooses, and `quantity` turns that backend's sweeps into results.
//! Its derivatives, which `derivatives` has, are this operation again with other queries.

#[cfg(feature = "cuda")]
mod cuda;
mod derivatives;
mod quantity;
mod weighted;

use std::sync::Arc;

use dioid_checkpoint::internal::Kind;
use dioid_tensor::internal::{Planning, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Device, Op, Result, Tensor};

use crate::backend::cpu::CpuCall;
use crate::backend::{Answer, BatchAxis, Quantity, Query, Residuals};
use crate::model::Model;

/// Answers a [`Query`], which lists its inputs and outputs.
#[derive(Clone)]
pub struct Inference {
    name: &'static str,
    model: Arc<dyn Model>,
    query: Query,
}

impl Inference {
    /// The operation for a query on `inputs`, with the residuals that suit it.
    pub fn new(
        name: &'static str,
        model: Arc<dyn Model>,
        mut query: Query,
        inputs: &[Tensor],
    ) -> Self {
        // A schedule bounds the memory, so it leaves no room for residuals.
        let is_search = matches!(query.quantity, Quantity::Search(_));
        let is_direct = query.schedule == Kind::Direct;
        if matches!(query.answer, Answer::Counts(_)) && query.quantity == Quantity::LogPartition {
            let residuals = model.residuals(&query, inputs[0].dtype()).filter(|_| is_direct);
            query.residuals = residuals.unwrap_or(Residuals::None);
        } else if query.answer == Answer::Results && !is_search && is_direct {
            // Gradients that are found along with the results save a sweep, but they cost a pass over the
            // scores and have to be kept. So a row with far fewer terms than scores is swept again.
            let scores = inputs[..query.axes.len()].iter().map(Tensor::len);
            let is_large =
                query.terms.saturating_mul(query.rows) >= scores.fold(0, usize::saturating_add) / 2;
            let is_plain = query.per_row.is_none() && query.packed.is_none();
            query.residuals = match model.residuals(&query, inputs[0].dtype()) {
                Some(residuals) => residuals,
                None if is_large && is_plain => Residuals::RowGradients,
                None => Residuals::None,
            };
        }
        Self { name, model, query }
    }

    pub fn apply(self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Tensor::apply_many(self, &inputs.iter().collect::<Vec<_>>())
    }
}

impl Op for Inference {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (query, dtype) = (&self.query, cx.input(0)?.dtype());
        if let Answer::Counts(inputs) | Answer::Gradients(inputs) = &query.answer {
            inputs.iter().try_for_each(|&input| cx.output(cx.input(input)?.shape(), dtype))?;
        }
        if query.has_results() {
            cx.output(&[&[query.rows], query.per_row.as_slice()].concat(), dtype)?;
        }
        if query.found_output().is_some() {
            cx.output(&query.indices_shape(), DType::I64)?;
        }
        match &query.residuals {
            _ if matches!(query.answer, Answer::Gradients(_)) => Ok(()),
            Residuals::None => Ok(()),
            Residuals::RowGradients => {
                query.axes.iter().enumerate().try_for_each(|(input, axis)| {
                    let shape = cx.input(input)?.shape();
                    match axis {
                        BatchAxis::Absent => cx.extra(&[&[query.rows], shape].concat(), DType::F64),
                        _ => cx.extra(shape, dtype),
                    }
                })
            }
            Residuals::Private(all) => {
                all.iter().try_for_each(|(shape, dtype)| cx.extra(shape, *dtype))
            }
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let query = &self.query;
        if let Some(wanted) = weighted::wanted(query) {
            return weighted::on_cpu(query, wanted, cx);
        }
        let has_weights = matches!(query.answer, Answer::Gradients(_));
        let weights =
            has_weights.then(|| cx.input(query.weights_input())?.to_tensor()).transpose()?;
        let mut backend = self.model.on_cpu(CpuCall::new(query, cx)?)?;
        let results = quantity::evaluate(query, &mut *backend, weights, &Device::CPU)?;
        drop(backend);
        let Some(results) = results else { return Ok(()) };
        let results = results.as_input().values::<f64>()?;
        if cx.input(0)?.dtype() == DType::F32 {
            let pairs = cx.output::<f32>(0)?.iter_mut().zip(&*results);
            pairs.for_each(|(out, &result)| *out = result as f32);
        } else {
            cx.output::<f64>(0)?.copy_from_slice(&results);
        }
        Ok(())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
        if self.query.has_results() {
            cx.keep_outputs();
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        match &self.query.answer {
            Answer::Results => self.first_derivatives(cx),
            Answer::Counts(of) | Answer::Gradients(of) => self.second_derivatives(of, cx),
        }
    }
}

impl Planning for Inference {
    fn is_shortcut(&self, input: usize) -> bool {
        input > self.query.weights_input()
    }
}
