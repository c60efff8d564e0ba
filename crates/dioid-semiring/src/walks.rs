//! Sums over the walks of a weighted graph: matrix powers, and the Kleene closure.

use dioid_tensor::{DType, Result, Tensor, bail};

use crate::elementwise::elementwise;
use crate::guard::RefuseGain;
use crate::product::multiply;
use crate::semiring::Semiring;

/// The side of the square matrices in `x`.
fn side(op: &str, x: &Tensor, semiring: &Semiring) -> Result<usize> {
    semiring.check(op, "x", x)?;
    let (shape, rank, leading) = (x.shape(), x.rank(), semiring.leading());
    match shape[leading..] {
        [.., rows, cols] if rows == cols => Ok(rows),
        [.., rows, cols] => bail!(Shape, op, "x {shape:?} has {rows} rows but {cols} columns"),
        _ => bail!(Shape, op, "x {shape:?} has rank {rank}, but needs at least {}", leading + 2),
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
        let identity = semiring.aligned(&semiring.identity(n, x.dtype())?, x.rank())?;
        // Selecting keeps the result tracked, with a zero gradient.
        let always = Tensor::scalar(true).to_device(x.device())?;
        return always.select(identity.to_device(x.device()), x);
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
/// [`Error::index`](crate::Error::index) name a node on it. Also if the semiring is not idempotent,
/// the matrices are not square, the dtype or a value does not suit, or the integer weight of a walk on
/// the way does not fit its dtype.
pub fn closure(x: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    side("closure", x, semiring)?;
    if !semiring.properties().is_idempotent {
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

/// Kleene's recursion by halves, for the nodes from `first` on. With `*` for the closure:
///
/// ```text
/// [a b]*   [a* ⊕ a* b y c a*   a* b y]
/// [c d]  = [y c a*             y     ],  where y = (d ⊕ c a* b)*
/// ```
///
/// When it reaches one node, all cycles among the earlier ones are harmless. So if a walk from that
/// node back to itself gains, a simple cycle through it does.
fn star(x: &Tensor, first: usize, s: &Semiring) -> Result<Tensor> {
    let plus = |a: &_, b: &_| elementwise("closure", a, b, s, |rules, a, b| rules.add(a, b));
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
    let (b, c, d) = (top.slice(-1, half..)?, bottom.slice(-1, ..half)?, bottom.slice(-1, half..)?);
    let a_star = star(&top.slice(-1, ..half)?, first, s)?;
    let (a_star_b, c_a_star) = (times(&a_star, &b)?, times(&c, &a_star)?);
    let y22 = star(&plus(&d, &times(&c, &a_star_b)?)?, first + half, s)?;
    let (y12, y21) = (times(&a_star_b, &y22)?, times(&y22, &c_a_star)?);
    let y11 = plus(&a_star, &times(&y12, &c_a_star)?)?;
    Tensor::concat(&[Tensor::concat(&[y11, y12], -1)?, Tensor::concat(&[y21, y22], -1)?], -2)
}
