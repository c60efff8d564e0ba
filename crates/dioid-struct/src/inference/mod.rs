//! The one operation behind every quantity of every model.
//!
//! It opens the backend that the model chooses, and `quantity` turns that backend's sweeps into results.
//! Its gradient takes one of two routes, according to the [`Residuals`]: it weights the rows' gradients that
//! the forward pass found, or it applies this operation again with [`Answer::Gradients`].

#[cfg(feature = "cuda")]
mod cuda;
mod quantity;
mod weighted;

use std::sync::Arc;

use dioid_checkpoint::internal::Kind;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Device, Op, Result, Tensor, bail};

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
        if query.answer == Answer::Results && !is_search && query.schedule == Kind::Direct {
            // Gradients that are found along with the results save a sweep, but they cost a pass over the
            // scores and have to be kept. So a row with far fewer terms than scores is swept again.
            let scores = inputs[..query.axes.len()].iter().map(Tensor::len);
            let is_large =
                query.terms.saturating_mul(query.rows) >= scores.fold(0, usize::saturating_add) / 2;
            query.residuals = match model.private_residuals(&query, inputs[0].dtype()) {
                Some(tensors) => Residuals::Private(tensors),
                None if is_large && query.per_row.is_none() => Residuals::RowGradients,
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
    hooks!(CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (query, dtype) = (&self.query, cx.input(0)?.dtype());
        if let Answer::Counts(inputs) | Answer::Gradients(inputs) = &query.answer {
            return inputs.iter().try_for_each(|&input| cx.output(cx.input(input)?.shape(), dtype));
        }
        let results = [&[query.rows], query.per_row.as_slice()].concat();
        if query.has_results() {
            cx.output(&results, dtype)?;
        }
        if query.found_output().is_some() {
            cx.output(&[&results[..], &query.indices.shape].concat(), DType::I64)?;
        }
        match &query.residuals {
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
        let has_weights = matches!(query.answer, Answer::Gradients(_));
        let weights =
            has_weights.then(|| cx.input(query.weights_input())?.to_tensor()).transpose()?;
        let mut backend = self.model.on_cpu(CpuCall { query, cx })?;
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
        if self.query.has_results() {
            cx.keep_outputs();
            if self.query.residuals != Residuals::RowGradients {
                cx.keep_inputs();
            }
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let query = &self.query;
        if !query.has_results() {
            bail!(Gradient, "", "has no gradient rule; detach it if none should pass");
        }
        let weights = quantity::weights(&cx.output(0)?, &cx.cotangent(0)?)?;
        let wanted: Vec<_> = (0..query.axes.len()).filter(|&input| cx.wants(input)).collect();
        if query.residuals == Residuals::RowGradients {
            return wanted.into_iter().try_for_each(|input| {
                let gradient = weighted::gradient(&cx.extra(input)?, query.axes[input], &weights)?;
                cx.set_gradient(input, gradient.to_dtype(cx.input_dtype(input)?)?)
            });
        }

        let mut query = Query { answer: Answer::Gradients(wanted.clone()), ..query.clone() };
        let mut inputs = cx.all_inputs()?;
        if let Some(found) = self.query.found_output() {
            // A best score has the gradient of the score of the structure that was found.
            query.quantity = Quantity::Score;
            inputs.push(cx.output(found)?);
        }
        inputs.push(weights);
        if let Residuals::Private(all) = &query.residuals {
            for residual in 0..all.len() {
                inputs.push(cx.extra(residual)?);
            }
        }
        let op = Self { name: weighted::BACKWARD, model: Arc::clone(&self.model), query };
        let gradients = wanted.into_iter().zip(op.apply(&inputs)?);
        gradients.into_iter().try_for_each(|(input, gradient)| cx.set_gradient(input, gradient))
    }
}
