//! The operation's derivatives, as further applications of it.
//!
//! The gradient of the results is the same quantity with [`Answer::Gradients`]. That is `Σ w · ∇f` for the
//! results `f` and their weights `w`. A cotangent for it is a cost `c` for each part, and with `cov` and `E` as
//! in [`quantity`](super::quantity), these are its derivatives:
//!
//! | `f` | For the scores | For `w` |
//! | --- | --- | --- |
//! | `log Z` | `w · cov(c)` | `E[c]` |
//! | `s(y)` | 0 | `c(y)` |
//! | `s(y) - log Z` | `-w · cov(c)` | `c(y) - E[c]` |
//!
//! Marginals are the first row with weights of 1. `cov(c)` is in turn the gradient of `E[c]`, and it is
//! symmetric, which gives its derivative for `c`. Its derivative for the scores is not available.
//!
//! Where `s(y)` is a quadratic form, the cotangent is a tangent of the inputs, and `c(y)` the derivative along it.
//! The rows with `s(y)` then gain that form's gradient at the tangent, and the backend adds its like to `cov(c)`.

use std::sync::Arc;

use dioid_tensor::op::BackwardContext;
use dioid_tensor::{DType, Result, Tensor, bail};

use super::{Inference, quantity};
use crate::arguments::counting;
use crate::backend::{Answer, Cost, Quantity, Query, Residuals};

/// The name of the operations of a backward pass.
const BACKWARD: &str = "structured_backward";

impl Inference {
    pub(super) fn first_derivatives(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let wanted = self.wanted(cx);
        let mut query = Query { answer: Answer::Gradients(wanted.clone()), ..self.query.clone() };
        let mut inputs = cx.all_inputs()?;
        if let Some(found) = self.query.found_output() {
            // A best score has the gradient of the score of the structure that was found.
            query.quantity = Quantity::Score;
            inputs.push(cx.output(found)?);
        }
        inputs.push(quantity::weights(&cx.output(0)?, &cx.cotangent(0)?)?);
        let residuals = match &query.residuals {
            Residuals::None => Vec::new(),
            Residuals::RowGradients => wanted.clone(),
            Residuals::Private(all) => (0..all.len()).collect(),
        };
        for residual in residuals {
            inputs.push(cx.extra(residual)?);
        }
        set_gradients(cx, wanted, self.ask(query, &inputs)?)
    }

    /// The derivatives of outputs that are the gradients `of` some inputs.
    pub(super) fn second_derivatives(
        &self,
        of: &[usize],
        cx: &mut BackwardContext<'_>,
    ) -> Result<()> {
        let (query, inputs, wanted) = (&self.query, cx.all_inputs()?, self.wanted(cx));
        let (each, at) = (query.scores_each(), query.weights_input());
        let is_linear = query.quantity == Quantity::Expected(Cost::Given)
            && of.iter().all(|&input| input < each)
            && !(0..each).chain([at]).any(|input| cx.wants(input));
        if matches!(query.quantity, Quantity::Expected(_)) && !is_linear {
            bail!(
                Gradient,
                "",
                "the gradients of an entropy, a divergence and marginals have no gradient; detach them if none should pass"
            );
        }
        // Residuals only spare work. The scores get the whole derivative.
        for residual in at + 1..inputs.len() {
            cx.set_no_gradient(residual);
        }

        let mut costs: Vec<_> = inputs[..each].iter().map(Tensor::zeros_like).collect();
        for (output, &input) in of.iter().enumerate() {
            costs[input] = cx.cotangent(output)?;
        }
        let kept = match (&query.residuals, &query.answer) {
            (Residuals::Private(all), Answer::Counts(_)) => {
                (0..all.len()).map(|residual| cx.extra(residual)).collect::<Result<_>>()?
            }
            (Residuals::Private(_), _) => inputs[at + 1..].to_vec(),
            _ => Vec::new(),
        };
        let costed = Costed { op: self, inputs: &inputs, costs: &costs, kept: &kept };
        let ones =
            || Tensor::scalar(1f64).to_device(inputs[0].device())?.broadcast_to([query.rows]);
        let weights = inputs.get(at).cloned().map_or_else(ones, Ok)?;
        let per_row = |weights: &Tensor| weights.reshape([query.rows, query.count()])?.sum(1);
        let parts: Vec<_> = wanted.iter().map(|input| input % each).collect();
        let mut gradients = match query.quantity {
            _ if wanted.is_empty() => Vec::new(),
            Quantity::Score => wanted.iter().map(|&input| inputs[input].zeros_like()).collect(),
            Quantity::LogProb => costed.covariances(parts, per_row(&weights)?.neg()?)?,
            _ => costed.covariances(parts, weights.clone())?,
        };
        let has_structures = matches!(query.quantity, Quantity::Score | Quantity::LogProb);
        if self.model.is_quadratic() && has_structures && !wanted.is_empty() {
            let curvatures =
                costed.scored(&costs, Answer::Gradients(wanted.clone()), &[weights])?;
            gradients = gradients
                .iter()
                .zip(curvatures)
                .map(|(own, more)| own + more)
                .collect::<Result<_>>()?;
        }
        set_gradients(cx, wanted, gradients)?;
        cx.set_gradient_with(at, |_| match query.quantity {
            Quantity::Score => costed.of_structures(),
            Quantity::LogProb if query.per_row.is_some() => {
                costed.of_structures()? - costed.means()?.unsqueeze(1)
            }
            Quantity::LogProb => costed.of_structures()? - costed.means(),
            _ => costed.means(),
        })
    }

    /// The inputs of scores whose gradients are wanted.
    fn wanted(&self, cx: &BackwardContext<'_>) -> Vec<usize> {
        (0..self.query.axes.len()).filter(|&input| cx.wants(input)).collect()
    }

    fn ask(&self, query: Query, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Self { name: BACKWARD, model: Arc::clone(&self.model), query }.apply(inputs)
    }
}

fn set_gradients(
    cx: &mut BackwardContext<'_>,
    inputs: Vec<usize>,
    gradients: Vec<Tensor>,
) -> Result<()> {
    let mut pairs = inputs.into_iter().zip(gradients);
    pairs.try_for_each(|(input, gradient)| cx.set_gradient(input, gradient))
}

/// An application of the operation, with a cost for each of its scores.
struct Costed<'a> {
    op: &'a Inference,
    inputs: &'a [Tensor],
    costs: &'a [Tensor],
    /// Its private residuals, if it has any.
    kept: &'a [Tensor],
}

impl Costed<'_> {
    /// `Σ weights · cov(c)`, for the `wanted` inputs.
    fn covariances(&self, wanted: Vec<usize>, weights: Tensor) -> Result<Vec<Tensor>> {
        self.expected(Answer::Gradients(wanted), Some(weights))
    }

    /// `E[c]`.
    fn means(&self) -> Result<Tensor> {
        self.expected(Answer::Results, None)?[0].to_dtype(DType::F64)
    }

    /// `c(y)` for the given structures.
    fn of_structures(&self) -> Result<Tensor> {
        let (query, scores) = (&self.op.query, &self.inputs[..self.costs.len()]);
        if !self.op.model.is_quadratic() {
            return self.scored(self.costs, Answer::Results, &[])?[0].to_dtype(DType::F64);
        }
        // One structure of each row at a time, it is the product of the tangent with that structure's gradient.
        let is_allowed = self.scored(scores, Answer::Results, &[])?[0].is_finite()?;
        let (ranks, mut all) = (
            counting(query.count(), is_allowed.device())?,
            is_allowed.to_dtype(DType::F64)?.zeros_like(),
        );
        for rank in 0..query.count() {
            let weights = is_allowed.and(ranks.eq(rank as i64)?)?.to_dtype(DType::F64)?;
            let inputs = Answer::Gradients((0..scores.len()).collect());
            for (slope, cost) in
                self.scored(scores, inputs, std::slice::from_ref(&weights))?.iter().zip(self.costs)
            {
                let mut of_rows =
                    slope.eq(0)?.select(0, slope * cost)?.to_dtype(DType::F64)?.sum(2)?.sum(1)?;
                of_rows = if query.per_row.is_some() { of_rows.unsqueeze(1)? } else { of_rows };
                all = (all + of_rows * &weights)?;
            }
        }
        Ok(all)
    }

    /// `s(y)` for the given structures under other `scores`, or with `weights` its gradients.
    fn scored(&self, scores: &[Tensor], answer: Answer, weights: &[Tensor]) -> Result<Vec<Tensor>> {
        let query = &self.op.query;
        let inputs = [scores, &self.inputs[scores.len()..query.weights_input()], weights].concat();
        let (quantity, residuals) = (Quantity::Score, Residuals::None);
        self.op.ask(Query { quantity, answer, residuals, ..query.clone() }, &inputs)
    }

    fn expected(&self, answer: Answer, weights: Option<Tensor>) -> Result<Vec<Tensor>> {
        let (query, each) = (&self.op.query, self.costs.len());
        let integers = &self.inputs[query.axes.len()..query.given_input()];
        let kept = if weights.is_some() { self.kept } else { &[] };
        let inputs =
            [&self.inputs[..each], self.costs, integers, weights.as_slice(), kept].concat();
        let query = Query {
            quantity: Quantity::Expected(Cost::Given),
            answer,
            residuals: if kept.is_empty() { Residuals::None } else { query.residuals.clone() },
            per_row: None,
            axes: query.axes[..each].repeat(2),
            ..query.clone()
        };
        self.op.ask(query, &inputs)
    }
}
