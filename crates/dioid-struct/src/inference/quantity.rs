//! Every quantity and its gradient, in terms of a [`Backend`], and the rules for special values.
//!
//! With `μ` the marginals, and `cov(c)` each part's covariance under `p` with a cost `c`:
//!
//! | Quantity | Value | Gradient | Gradient for `q` |
//! | --- | --- | --- | --- |
//! | log-partition | `log Z` | `μ` | |
//! | log-probability | `s(y) - log Z` | `uses(y) - μ` | |
//! | a structure's score | `s(y)` | `uses(y)` | |
//! | entropy | `log Z + E[-s]` | `cov(-s)` | |
//! | cross-entropy | `log Z_q + E[-s_q]` | `cov(-s_q)` | `μ_q - μ` |
//! | KL | `log Z_q - log Z + E[s - s_q]` | `cov(s - s_q)` | `μ_q - μ` |
//! | a given cost | `E[c]` | `cov(c)` | `μ`, for `c` |
//!
//! Only the log-partition and a structure's score depend on the offsets that centring takes out. The arithmetic
//! here is on tensors with a number for each row or structure, so that it is the same code on every device.

use dioid_tensor::{DType, Device, Result, Tensor};

use crate::backend::{Backend, Cost, Member, Moments, Quantity, Query};

/// The weight of each result in the gradient: its cotangent, or 0 if the result is infinite or NaN.
pub fn weights(results: &Tensor, cotangent: &Tensor) -> Result<Tensor> {
    results.is_finite()?.select(cotangent, 0)?.to_dtype(DType::F64)
}

/// Answers a query. The results, if it has any, come back as f64 `[B, k]`, and the backend writes the other
/// outputs. Without `weights`, each result has a weight of 1 in the gradients.
pub fn evaluate(
    query: &Query,
    backend: &mut dyn Backend,
    weights: Option<Tensor>,
    device: &Device,
) -> Result<Option<Tensor>> {
    let shape = [query.rows, query.count()];
    let weights = match weights {
        Some(weights) => Some(weights.reshape(shape)?),
        None if backend.wants_gradients() => {
            Some(Tensor::scalar(1f64).to_device(device)?.broadcast_to(shape)?)
        }
        None => None,
    };
    let (weights, has_results) = (weights.as_ref(), query.has_results());
    let results = match query.quantity {
        Quantity::LogPartition => {
            let log_z = sweep(backend, Member::P, weights)?;
            has_results.then(|| restored(backend, log_z)).transpose()?
        }
        Quantity::LogProb => log_prob(backend, weights, has_results)?,
        Quantity::Score if has_results => {
            // As in an infeasible row, blank indices are no error.
            let log_z = Tensor::scalar(f64::NEG_INFINITY).to_device(device)?;
            let scores = backend.score(&log_z.broadcast_to([query.rows, 1])?)?;
            Some(restored(backend, scores)?)
        }
        Quantity::Score => weights.map(|weights| backend.add_uses(weights)).transpose()?.and(None),
        Quantity::Expected(cost) => Some(expected(backend, cost, weights)?),
        Quantity::Search(goal) => {
            let scores = backend.search(goal)?;
            has_results.then(|| restored(backend, scores)).transpose()?
        }
    };
    backend.finish()?;
    Ok(results.filter(|_| has_results))
}

/// The centred `log Z`. With `weights`, the marginals are added to the gradients.
fn sweep(backend: &mut dyn Backend, member: Member, weights: Option<&Tensor>) -> Result<Tensor> {
    match weights {
        Some(weights) => backend.backward(member, weights),
        None => backend.forward(member),
    }
}

/// Centred totals with their offsets. An infeasible row stays at -inf even if its offset is +inf.
fn restored(backend: &mut dyn Backend, totals: Tensor) -> Result<Tensor> {
    match backend.offsets()? {
        Some(offsets) => totals.is_finite()?.select(&totals + offsets, &totals),
        None => Ok(totals),
    }
}

fn log_prob(
    backend: &mut dyn Backend,
    weights: Option<&Tensor>,
    has_results: bool,
) -> Result<Option<Tensor>> {
    let of_rows = |weights: &Tensor| match weights.shape() {
        [_, 1] => weights.neg(),
        _ => weights.sum(1)?.neg()?.unsqueeze(1),
    };
    let of_rows = weights.map(of_rows).transpose()?;
    let log_z = sweep(backend, Member::P, of_rows.as_ref())?;
    let scores = has_results.then(|| backend.score(&log_z)).transpose()?;
    match (weights, &scores) {
        // These weights were not made from the results, so they still count the excluded structures.
        (Some(weights), Some(scores)) => backend.add_uses(&self::weights(scores, weights)?)?,
        (Some(weights), None) => backend.add_uses(weights)?,
        (None, _) => {}
    }
    // Rounding must not make a result positive, and in an infeasible row -inf less -inf must not be NaN.
    let result = |scores: &Tensor| {
        log_z.eq(f64::NEG_INFINITY)?.select(&log_z, (scores - &log_z)?.minimum(0))
    };
    scores.as_ref().map(result).transpose()
}

/// An entropy, a divergence or the mean of a given cost.
fn expected(backend: &mut dyn Backend, cost: Cost, weights: Option<&Tensor>) -> Result<Tensor> {
    let Moments { log_z, mean } = backend.covariance(cost, weights)?;
    if cost == Cost::Given {
        return log_z.eq(f64::NEG_INFINITY)?.select(0, &mean);
    }
    let value = if cost == Cost::Entropy {
        (&log_z + &mean)?
    } else {
        // Where `p` is infeasible the value is a constant, and where the mean is infinite so is the value.
        let of_q = weights.map(|weights| self::weights(&(&log_z + &mean)?, weights)).transpose()?;
        let log_zq = sweep(backend, Member::Q, of_q.as_ref())?;
        let normalisers = if cost == Cost::Kl { (&log_zq - &log_z)? } else { log_zq.clone() };
        let forbids_all = log_zq.eq(f64::NEG_INFINITY)?.and(mean.eq(f64::INFINITY))?;
        forbids_all.select(&mean, normalisers + &mean)?
    };
    // A sum over no structures is 0, and rounding must not make a value negative.
    log_z.eq(f64::NEG_INFINITY)?.or(value.lt(0))?.select(0, &value)
}
