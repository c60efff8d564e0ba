//! Gaussian emissions for an HMM: each state's density at each sample, and the statistics of its M-step.
//!
//! Both work from differences to the means, so data far from 0 loses nothing.

mod cpu;

use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, Tree};

use crate::arguments::Named;

/// The log-density of `C` Gaussians at each of the samples `x [N, D]`, as `[N, C]`.
///
/// They have the `means [C, D]`, and `roots` holds a square root of each one's precision. That is either `[C, D]`,
/// the inverses of the standard deviations, or `[C, D, D]`, a triangular `W` for which `W Wᵀ` is the inverse of
/// the covariance, as scikit-learn's `precisions_cholesky_` is. The gradient takes `N·C·D` numbers.
///
/// ```
/// use dioid_struct::{Tensor, gaussian};
///
/// // Two samples of one feature, and one state with a standard deviation of 2.
/// let x = Tensor::from_vec(vec![1e9f64, 1e9 + 4.0], [2, 1])?;
/// let (means, roots) = (Tensor::full([1, 1], 1e9f64)?, Tensor::full([1, 1], 0.5f64)?);
/// let densities = gaussian::log_density(&x, &means, &roots)?.to_vec::<f64>()?;
/// assert!((densities[0] - densities[1] - 2.0).abs() < 1e-12);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
///
/// # Errors
/// If a shape is wrong, the dtypes differ or are not floats, or the tensors are not on the CPU.
pub fn log_density(x: &Tensor, means: &Tensor, roots: &Tensor) -> Result<Tensor> {
    const OP: &str = "log_density";
    let [_, features] = Named::new(OP, "x", x).sizes("[N, D]")?;
    let [states, _] = Named::new(OP, "means", means).sizes("[C, D]")?;
    Named::new(OP, "means", means).scores("[C, D]", &[states, features], x)?;
    let (argument, shape) = (Named::new(OP, "roots", roots), [states, features, features]);
    let diagonals = match roots.rank() {
        3 => argument.scores("[C, D, D]", &shape, x)?.diagonal(0, 1, 2)?,
        _ => argument.scores("[C, D]", &shape[..2], x)?,
    };
    let constant = features as f64 * std::f64::consts::TAU.ln() / 2.0;
    let peaks = (diagonals.widened()?.abs()?.log()?.sum(1)? - constant)?;
    let inputs = [&x.widened()?, &means.widened()?, &roots.widened()?, &peaks];
    Tensor::apply(LogDensity, &inputs)?.to_dtype(x.dtype())
}

/// Which second moments [`moments`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Covariance {
    /// Those of each feature with itself.
    Diagonal,
    /// Those of every pair of features.
    Full,
}

/// The result of [`moments`]. A state without weight has zeros.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Moments {
    /// Each state's sum of weights, `[C]`.
    pub weight: Tensor,
    /// Its weighted mean, `[C, D]`.
    pub mean: Tensor,
    /// Its weighted sum of squares about that mean, `[C, D]`, or of outer products, `[C, D, D]`. Divided by the
    /// weight, that is the covariance.
    pub scatter: Tensor,
}

/// The statistics of the samples `x [N, D]` under each column of `weights [N, C]`, such as a chain's marginals. The
/// weights must not be negative. The results have no gradient.
///
/// ```
/// use dioid_struct::{DType, Tensor, gaussian};
///
/// let x = Tensor::from_vec(vec![1e9f64, 1e9 + 4.0], [2, 1])?;
/// let moments = gaussian::moments(&x, &Tensor::ones([2, 1], DType::F64)?, gaussian::Covariance::Diagonal)?;
/// assert_eq!([moments.mean.item::<f64>()?, moments.scatter.item()?], [1e9 + 2.0, 8.0]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
///
/// # Errors
/// As [`log_density`].
pub fn moments(x: &Tensor, weights: &Tensor, covariance: Covariance) -> Result<Moments> {
    const OP: &str = "moments";
    let [samples, _] = Named::new(OP, "x", x).sizes("[N, D]")?;
    let [_, states] = Named::new(OP, "weights", weights).sizes("[N, C]")?;
    Named::new(OP, "weights", weights).scores("[N, C]", &[samples, states], x)?;
    let found = Tensor::apply_many(FindMoments(covariance), &[&x.widened()?, &weights.widened()?])?;
    let found = found.map_leaves(|wide| wide.to_dtype(x.dtype()))?;
    let [weight, mean, scatter] = std::array::from_fn(|output| found[output].clone());
    Ok(Moments { weight, mean, scatter })
}

/// From `x`, the means, the roots and the log-density at each mean, to `peak - ‖(x - mean) root‖² / 2`.
struct LogDensity;

impl Op for LogDensity {
    fn name(&self) -> &str {
        "log_density"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x, means, _, _] = cx.inputs()?;
        cx.output(&[x.shape()[0], means.shape()[0]], x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        match cx.input(0)?.dtype() {
            DType::F32 => cpu::log_density::<f32>(cx),
            _ => cpu::log_density::<f64>(cx),
        }
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        // These are `[C, N, D]`, and the roots are `[C, D, D]` or `[C, 1, D]`.
        let (roots, cotangent) = (cx.input(2)?, cx.cotangent(0)?);
        let (is_full, weights) = (roots.rank() == 3, cotangent.transpose(0, 1)?.unsqueeze(2)?);
        let differences = (cx.input(0)? - cx.input(1)?.unsqueeze(1))?;
        let (weighted, pull) = if is_full {
            let weighted = (differences.matmul(&roots)? * weights)?;
            (weighted.clone(), weighted.matmul(&roots.transpose(1, 2)?)?)
        } else {
            let weighted = ((&differences * roots.unsqueeze(1))? * weights)?;
            (weighted.clone(), (weighted * roots.unsqueeze(1))?)
        };
        cx.set_gradient_with(0, |_| pull.sum(0)?.neg())?;
        cx.set_gradient_with(1, |_| pull.sum(1))?;
        cx.set_gradient_with(2, |_| match is_full {
            true => differences.transpose(1, 2)?.matmul(&weighted)?.neg(),
            false => (&differences * &weighted)?.sum(1)?.neg(),
        })?;
        cx.set_gradient_with(3, |_| cotangent.sum(0))
    }
}

struct FindMoments(Covariance);

impl Op for FindMoments {
    fn name(&self) -> &str {
        "moments"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x, weights] = cx.inputs()?;
        let shape = [weights.shape()[1], x.shape()[1], x.shape()[1]];
        let ranks = [1, 2, if self.0 == Covariance::Full { 3 } else { 2 }];
        ranks.into_iter().try_for_each(|rank| cx.output(&shape[..rank], x.dtype()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        match cx.input(0)?.dtype() {
            DType::F32 => cpu::moments::<f32>(cx),
            _ => cpu::moments::<f64>(cx),
        }
    }
}
