//! Matrix products, inner products and sums.

use dioid_tensor::internal::{ProductPlan, broadcast_shapes};
use dioid_tensor::{Axis, Result, Tensor, bail};

use crate::rules::Selective;
use crate::semiring::Semiring;

/// A result with its witnesses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Argmax {
    /// The sums.
    pub values: Tensor,
    /// The i64 index of each sum's winner, or -1 where the sum is the semiring's zero or NaN.
    pub indices: Tensor,
}

/// The product `y[i, j] = ⊕_p lhs[i, p] ⊗ rhs[p, j]` of `lhs [.., m, k]` and `rhs [.., k, n]`.
///
/// Batch axes broadcast, and the result is `[.., m, n]`. With `k = 0` it is the semiring's zero.
/// A component axis comes first, and is set aside before the batch axes are aligned.
/// f16 and bf16 are computed in f32 and rounded once. Neither pass stores all `m·k·n` terms.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, matmul};
///
/// let a = Tensor::from_vec(vec![0.0f64, -1e5], [1, 2])?;
/// let b = Tensor::from_vec(vec![-1e5f64, 0.0], [2, 1])?;
/// assert_eq!(matmul(&a, &b, &Semiring::LOG)?.item::<f64>()?, -1e5 + 2f64.ln());
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If a rank is too low, the inner sizes differ, the batch axes do not broadcast, or the dtypes
/// or components differ or do not suit the semiring. Also if a value is no element of the semiring, or
/// an integer result does not fit its dtype.
pub fn matmul(lhs: &Tensor, rhs: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    let [lhs, rhs] = &checked("matmul", lhs, rhs, semiring)?;
    multiply("matmul", lhs, rhs, semiring)
}

/// [`matmul`] on behalf of `op`, for operands that are known to be elements of the semiring.
pub fn multiply(op: &'static str, lhs: &Tensor, rhs: &Tensor, s: &Semiring) -> Result<Tensor> {
    let mut y = unguarded::matmul(lhs, rhs, s)?;
    s.refuse_overflow(op, [lhs, rhs], 2, &mut [&mut y]).map(|()| y)
}

/// As [`matmul`], with the index `p` of each winning term. It is `argmax` for min-plus too.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, matmul_argmax};
///
/// let a = Tensor::from_vec(vec![1.0f32, 5.0, 4.0], [1, 3])?;
/// let b = Tensor::from_vec(vec![0.0f32, 0.0, 1.0], [3, 1])?;
/// let best = matmul_argmax(&a, &b, &Semiring::MAX_PLUS)?;
/// assert_eq!((best.values.item::<f32>()?, best.indices.item::<i64>()?), (5.0, 1));
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// As [`matmul`], and if the semiring's ⊕ is not `max` or `min`.
pub fn matmul_argmax(lhs: &Tensor, rhs: &Tensor, semiring: &Semiring) -> Result<Argmax> {
    let op = "matmul_argmax";
    let [lhs, rhs] = &checked(op, lhs, rhs, semiring)?;
    let mut y = unguarded::matmul_argmax(lhs, rhs, semiring)?;
    semiring.refuse_overflow(op, [lhs, rhs], 2, &mut [&mut y.values, &mut y.indices]).map(|()| y)
}

/// `⊕_p a[.., p] ⊗ b[.., p]`. The last axes have one size and are dropped; the others broadcast.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, dot};
///
/// let a = Tensor::from_vec(vec![1.0f32, 4.0], [2])?;
/// assert_eq!(dot(&a, &a.flip(0)?, &Semiring::MAX_MIN)?.item::<f32>()?, 1.0);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If an operand has no last axis, or as [`matmul`].
pub fn dot(a: &Tensor, b: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    semiring.check_pair("dot", a, b)?;
    let (x, y, leading) = (a.shape(), b.shape(), semiring.leading());
    let (Some((p, x_batch)), Some((q, y_batch))) =
        (x[leading..].split_last(), y[leading..].split_last())
    else {
        bail!(Shape, "dot", "lhs {x:?} and rhs {y:?} must each have rank {} or more", leading + 1);
    };
    if let Some((p, q)) = (p != q).then_some((*p, *q)).or(broadcast_shapes(x_batch, y_batch).err())
    {
        bail!(Shape, "dot", "lhs {x:?} and rhs {y:?} do not fit: sizes {p} and {q} differ");
    }
    let [a, b] = semiring.admit_pair("dot", a, b)?;
    multiply("dot", &a.unsqueeze(-2)?, &b.unsqueeze(-1)?, semiring)?.squeeze(-1)?.squeeze(-1)
}

/// ⊕ along an axis, which is dropped unless it is an [`Axis::keepdim`]. An empty axis gives the
/// semiring's zero.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, sum};
///
/// let x = Tensor::from_vec(vec![3.0f32, 1.0, 2.0, 5.0], [2, 2])?;
/// assert_eq!(sum(&x, -1, &Semiring::MIN_PLUS)?.to_vec::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If the axis is out of range or is the component axis, or the dtype, the components or a value of
/// `x` does not suit the semiring.
pub fn sum(x: &Tensor, axis: impl Into<Axis>, semiring: &Semiring) -> Result<Tensor> {
    let axis = checked_axis("sum", x, axis.into(), semiring)?;
    unguarded::sum(&semiring.admit("sum", "x", x)?, axis, semiring)
}

/// As [`sum`], with the index of each winning element.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, sum_argmax};
///
/// let x = Tensor::from_vec(vec![1.0f32, 7.0, 7.0], [3])?;
/// assert_eq!(sum_argmax(&x, 0, &Semiring::MAX_PLUS)?.indices.item::<i64>()?, 1);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// As [`sum`], and if the semiring's ⊕ is not `max` or `min`.
pub fn sum_argmax(x: &Tensor, axis: impl Into<Axis>, semiring: &Semiring) -> Result<Argmax> {
    let axis = checked_axis("sum_argmax", x, axis.into(), semiring)?;
    unguarded::sum_argmax(&semiring.admit("sum_argmax", "x", x)?, axis, semiring)
}

/// The same functions with no check of values, for the pieces of a product that is checked as a whole.
/// A piece's own result may overflow, and yet lose to another's.
#[allow(missing_docs, reason = "each has its public twin's")]
pub mod unguarded {
    use super::{Argmax, Axis, ProductPlan, Result, Semiring, Tensor, selective};
    use crate::op::ProductOp;
    use crate::selective::SelectiveProduct;

    pub fn matmul(lhs: &Tensor, rhs: &Tensor, semiring: &Semiring) -> Result<Tensor> {
        if let Some(mut outputs) = semiring.by_strategy("matmul", lhs, rhs, false)? {
            return Ok(outputs.swap_remove(0));
        }
        let plan = ProductPlan::new("matmul", lhs, rhs, semiring.leading())?;
        plan.unfold(semiring.rules().matmul(&plan)?)
    }

    pub fn matmul_argmax(lhs: &Tensor, rhs: &Tensor, semiring: &Semiring) -> Result<Argmax> {
        let op = "matmul_argmax";
        let selective = selective(op, semiring);
        if selective.is_ok()
            && let Some(mut outputs) = semiring.by_strategy(op, lhs, rhs, true)?
        {
            return Ok(Argmax { indices: outputs.swap_remove(1), values: outputs.swap_remove(0) });
        }
        let plan = ProductPlan::new(op, lhs, rhs, semiring.leading())?;
        let product = ProductOp::new(SelectiveProduct { semiring: selective?, argmax: true });
        let mut both = Tensor::apply_many(product, &[&plan.lhs, &plan.rhs])?;
        Ok(Argmax { values: plan.unfold(both.remove(0))?, indices: plan.unfold(both.remove(0))? })
    }

    pub fn sum(x: &Tensor, axis: Axis, semiring: &Semiring) -> Result<Tensor> {
        semiring.rules().sum(x, axis)
    }

    pub fn sum_argmax(x: &Tensor, axis: Axis, semiring: &Semiring) -> Result<Argmax> {
        let [values, indices] = selective("sum_argmax", semiring)?.sum_argmax(x, axis)?;
        Ok(Argmax { values, indices })
    }
}

fn checked(op: &'static str, lhs: &Tensor, rhs: &Tensor, s: &Semiring) -> Result<[Tensor; 2]> {
    ProductPlan::check_ranks(op, lhs, rhs, s.leading())?;
    s.check_pair(op, lhs, rhs)?;
    s.admit_pair(op, lhs, rhs)
}

fn checked_axis(op: &str, x: &Tensor, axis: Axis, semiring: &Semiring) -> Result<Axis> {
    semiring.check(op, "x", x)?;
    if axis.resolve(op, x.shape())?.0 < semiring.leading() {
        bail!(Shape, op, "axis {} is the component axis of the {semiring} semiring", axis.index());
    }
    Ok(axis)
}

fn selective(op: &str, semiring: &Semiring) -> Result<Selective> {
    let Some(selective) = semiring.properties().selective else {
        bail!(Value, op, "the {semiring} semiring has no argmax: its sum does not pick a term")
    };
    Ok(selective)
}
