//! Elementwise operations, and what is built from products: inner products, powers and closures.

#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{Dims, broadcast_shapes, hooks, same_dtype};
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Error, ErrorKind, Op, Result, Tensor, bail};

use crate::Semiring;
use crate::contract::multiply;
use crate::rules::widen;

/// `a ⊕ b`, element by element: a [`sum`](crate::sum) of two terms, so a tie sends the gradient to `a`.
///
/// The operands broadcast, after the component axis.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, add};
///
/// let a = Tensor::from_vec(vec![1.0f32, 4.0], [2])?;
/// assert_eq!(add(&a, &Tensor::scalar(2.0f32), &Semiring::MAX_PLUS)?.to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If the shapes do not broadcast, the dtypes or components differ or do not suit the semiring, or a
/// value is no element of it.
pub fn add(a: &Tensor, b: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    check_pair("add", a, b, semiring)?;
    let [a, b] = &admit_pair("add", a, b, semiring)?;
    elementwise("add", a, b, semiring, |a, b| semiring.rules().add(a, b))
}

/// `a ⊗ b`, element by element. Otherwise it is as [`add`].
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, mul};
///
/// let a = Tensor::from_vec(vec![1i32, i32::MAX], [2])?;
/// assert_eq!(mul(&a, &Tensor::scalar(-5i32), &Semiring::MIN_PLUS)?.to_vec::<i32>()?, [-4, i32::MAX]);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// As [`add`], and if an integer result does not fit its dtype.
pub fn mul(a: &Tensor, b: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    check_pair("mul", a, b, semiring)?;
    let [a, b] = &admit_pair("mul", a, b, semiring)?;
    let y = elementwise("mul", a, b, semiring, |a, b| semiring.rules().mul(a, b))?;
    let [y] = semiring.refuse_overflow("mul", ([a, b], true), [y])?;
    Ok(y)
}

pub fn check_pair(op: &str, a: &Tensor, b: &Tensor, semiring: &Semiring) -> Result<DType> {
    same_dtype(op, ("lhs", a.dtype()), ("rhs", b.dtype()))?;
    semiring.check(op, "lhs", a)?;
    semiring.check(op, "rhs", b).map(|()| a.dtype())
}

/// Both operands, unless one holds a value that is no element of the semiring.
pub fn admit_pair(op: &'static str, a: &Tensor, b: &Tensor, s: &Semiring) -> Result<[Tensor; 2]> {
    Ok([s.admit(op, "lhs", a)?, s.admit(op, "rhs", b)?])
}

fn elementwise(
    op: &str,
    a: &Tensor,
    b: &Tensor,
    semiring: &Semiring,
    f: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (dtype, leading) = (a.dtype(), semiring.leading());
    let shape = match broadcast_shapes(&a.shape()[leading..], &b.shape()[leading..]) {
        Ok(rest) => [&a.shape()[..leading], &rest].concat(),
        Err((x, y)) => bail!(
            Shape,
            op,
            "lhs {:?} and rhs {:?} do not broadcast: sizes {x} and {y} differ",
            a.shape(),
            b.shape()
        ),
    };
    // Widened first, so that a gradient's sum over the broadcast axes is rounded once.
    let [a, b] = &widen([a, b], &shape)?;
    let spread = |x: &Tensor| {
        let mut aligned = Dims::from_slice(x.shape());
        aligned.insert_many(leading, std::iter::repeat_n(1, shape.len() - x.rank()));
        x.reshape(aligned)?.broadcast_to(&shape)
    };
    f(&spread(a)?, &spread(b)?)?.to_dtype(dtype)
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
/// If an operand has no last axis, or as [`matmul`](crate::matmul).
pub fn dot(a: &Tensor, b: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    check_pair("dot", a, b, semiring)?;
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
    let [a, b] = admit_pair("dot", a, b, semiring)?;
    multiply("dot", &a.unsqueeze(-2)?, &b.unsqueeze(-1)?, semiring)?.squeeze(-1)?.squeeze(-1)
}

/// The side of the square matrices in `x`.
fn side(op: &str, x: &Tensor, semiring: &Semiring) -> Result<usize> {
    semiring.check(op, "x", x)?;
    match x.shape()[semiring.leading()..] {
        [.., rows, cols] if rows == cols => Ok(rows),
        [.., rows, cols] => {
            bail!(Shape, op, "x {:?} has {rows} rows but {cols} columns", x.shape())
        }
        _ => bail!(
            Shape,
            op,
            "x {:?} has rank {}, but needs at least {}",
            x.shape(),
            x.rank(),
            semiring.leading() + 2
        ),
    }
}

/// The greatest exponent for which f32 holds the scores of a walk well enough.
const SHORT_WALK: u64 = 128;

/// The product of `exponent` copies of `x [.., n, n]`, by squaring: the sum over all walks of that
/// many steps. An exponent of 0 gives the identity. f16 and bf16 are rounded once, at the end. Where
/// ⊗ is `+`, a power above 128 is computed in f64, so its gradient is as accurate as a small one's.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, power};
///
/// let fibonacci = Tensor::from_vec(vec![1.0f64, 1.0, 1.0, 0.0], [2, 2])?;
/// assert_eq!(power(&fibonacci, 10, &Semiring::REAL)?.to_vec::<f64>()?, [89.0, 55.0, 55.0, 34.0]);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If the matrices are not square, the dtype, the components or a value do not suit the semiring, an
/// integer power on the way does not fit its dtype, or the semiring is [sampled](Semiring::sampled).
pub fn power(x: &Tensor, exponent: u64, semiring: &Semiring) -> Result<Tensor> {
    let n = side("power", x, semiring)?;
    if semiring.key().is_some() {
        bail!(
            Value,
            "power",
            "squaring would reuse the draws of the {semiring} semiring; multiply in a loop, with a key for each step"
        );
    }
    if x.is_empty() || x.lacks_values() {
        return Ok(x.clone());
    }
    let x = &semiring.admit("power", "x", x)?;
    if exponent == 0 {
        let mut aligned = Dims::from_slice(x.shape());
        aligned[semiring.leading()..x.rank() - 2].fill(1);
        // Selecting keeps the result tracked, with a zero gradient.
        let identity = semiring.identity(n, x.dtype())?.reshape(aligned)?.to_device(x.device());
        return Tensor::scalar(true).to_device(x.device())?.select(identity, x);
    }
    // Where ⊗ is `+`, scores grow with the exponent, and f32 would keep no digits for their differences.
    let adds = semiring.components().is_some()
        || [Semiring::LOG, Semiring::MAX_PLUS, Semiring::MIN_PLUS].contains(semiring);
    let is_long = adds && exponent > SHORT_WALK && x.dtype().is_float();
    let base = if is_long { x.to_dtype(DType::F64)? } else { x.widened()? };
    let mut result = base.clone();
    for bit in (0..exponent.ilog2()).rev() {
        result = multiply("power", &result, &result, semiring)?;
        if (exponent >> bit) & 1 == 1 {
            result = multiply("power", &result, &base, semiring)?;
        }
    }
    result.to_dtype(x.dtype())
}

/// `I ⊕ x ⊕ x² ⊕ ...` for `x [.., n, n]`, in an idempotent semiring: the best walk of any length
/// between each pair of nodes. It takes the arithmetic of one product.
///
/// Going round a cycle of weight `c` must gain nothing: `one ⊕ c = one`. Any other cycle counts as
/// improving without end, even in a semiring of your own where its powers would settle.
///
/// Where ⊕ picks a term, a result's gradient goes to the edges of one best walk. That is a simple
/// path, unless a cycle ties with staying put, as one of weight 0 does in min-plus.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, closure};
///
/// let far = f32::INFINITY;
/// let roads = Tensor::from_vec(vec![far, 2.0, 9.0, far, far, 3.0, far, far, far], [3, 3])?;
/// let distances = closure(&roads, &Semiring::MIN_PLUS)?;
/// assert_eq!(distances.index(0, 0)?.to_vec::<f32>()?, [0.0, 2.0, 5.0]);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If a cycle improves without end, such as a negative one in min-plus; the message and
/// [`Error::index`] name a node on it. Also if the semiring is not idempotent, the matrices are not
/// square, the dtype or a value does not suit, or the integer weight of a walk on the way does not fit
/// its dtype.
pub fn closure(x: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    side("closure", x, semiring)?;
    if !semiring.rules().is_idempotent() {
        bail!(
            Value,
            "closure",
            "the {semiring} semiring is not idempotent, so the sum over all walks need not end"
        );
    }
    if x.is_empty() || x.lacks_values() {
        return Ok(x.clone());
    }
    // A view too large to hold is refused here, before any work is done on it.
    let held = semiring.admit("closure", "x", x)?.widened()?.contiguous()?;
    star(&held, 0, semiring)?.to_dtype(x.dtype())
}

/// Kleene's recursion by halves, for the nodes from `first` on.
///
/// When it reaches one node, all cycles among the earlier ones are harmless. So if a walk from that
/// node back to itself gains, a simple cycle through it does.
fn star(x: &Tensor, first: usize, s: &Semiring) -> Result<Tensor> {
    let plus = |a: &_, b: &_| elementwise("closure", a, b, s, |a, b| s.rules().add(a, b));
    let times = |a: &_, b: &_| multiply("closure", a, b, s);
    let n = x.shape()[x.rank() - 1];
    if n == 1 {
        let one = s.one([], x.dtype())?.to_device(x.device())?;
        let best = plus(&one, x)?;
        let gains = best.ne(&one)?.and(best.eq(&best))?;
        return Tensor::apply(RefuseGain { node: first }, &[&gains])?.select(one, best);
    }
    let half = n / 2;
    let (top, bottom) = (x.slice(-2, ..half)?, x.slice(-2, half..)?);
    let (up, within_top) = (bottom.slice(-1, ..half)?, star(&top.slice(-1, ..half)?, first, s)?);
    let (down, back) = (times(&within_top, &top.slice(-1, half..)?)?, times(&up, &within_top)?);
    let y22 = star(&plus(&bottom.slice(-1, half..)?, &times(&up, &down)?)?, first + half, s)?;
    let (y12, y21) = (times(&down, &y22)?, times(&y22, &back)?);
    let y11 = plus(&within_top, &times(&y12, &back)?)?;
    Tensor::concat(&[Tensor::concat(&[y11, y12], -1)?, Tensor::concat(&[y21, y22], -1)?], -2)
}

/// Fails if any of its bools is true, and otherwise gives them back. As an operation, the check
/// also works on stand-ins and inside loops.
struct RefuseGain {
    node: usize,
}

impl Op for RefuseGain {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "closure"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), DType::Bool)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let gains = cx.input(0)?.values::<bool>()?;
        if let Some(matrix) = gains.iter().position(|&gain| gain) {
            let place =
                if gains.len() > 1 { format!(" of matrix {matrix}") } else { String::new() };
            let message =
                format!("node {}{place} lies on a cycle that improves without end", self.node);
            return Err(Error::new(ErrorKind::Value, "", message).with_index(self.node));
        }
        cx.output::<bool>(0)?.fill(false);
        Ok(())
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for RefuseGain {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [gains] = cx.inputs()?;
        let faulty = cuda::any(gains, |gains| Ok(gains.clone()))?;
        cx.set_outputs(vec![if faulty {
            cuda::refusal(Self { ..*self }, gains)?
        } else {
            gains.clone()
        }])
    }
}
