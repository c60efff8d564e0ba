//! Checking that two operations form a semiring.

use dioid_tensor::{DType, Result, Tensor, bail};

use crate::elementwise::{add, mul};
use crate::semiring::Semiring;

/// The most samples: each law is tried on every triple of them.
const MOST_SAMPLES: usize = 128;

/// Checks the semiring laws on every triple of the zero, the one and `samples`, a vector after the
/// component axis.
///
/// ⊕ must be associative and commutative, with the zero as its identity. ⊗ must be associative, have
/// the one as its identity, distribute over ⊕ from both sides, and be annihilated by the zero. If the
/// semiring claims to be idempotent, selective or commutative, that is checked too. Finite floats may differ by
/// `tolerance · max(1, |value|)`; all else must be equal. Derivatives are not checked.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, check_laws};
///
/// let samples = Tensor::from_vec(vec![-2.0f64, 0.5, 3.0, f64::NEG_INFINITY], [4])?;
/// check_laws(&samples, 1e-12, &Semiring::LOG)?;
/// // Max-times holds only for values of at least 0.
/// assert!(check_laws(&samples, 1e-12, &Semiring::MAX_TIMES).is_err());
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
///
/// # Errors
/// If a law fails; the message names it and the values. Also if there are no samples or more than
/// 128, they do not suit the semiring, or `tolerance` is negative or NaN.
pub fn check_laws(samples: &Tensor, tolerance: f64, semiring: &Semiring) -> Result<()> {
    const OP: &str = "check_laws";

    semiring.check(OP, "samples", samples)?;
    let (leading, &[count @ 1..=MOST_SAMPLES]) = samples.shape().split_at(semiring.leading())
    else {
        let shape = samples.shape();
        bail!(
            Shape,
            OP,
            "samples has shape {shape:?}, but must be a vector of 1 to {MOST_SAMPLES} elements"
        );
    };
    if tolerance.is_nan() || tolerance < 0.0 {
        bail!(Value, OP, "tolerance is {tolerance}, but must be at least 0");
    }
    let samples = semiring.admit(OP, "samples", samples)?;
    // Every sum starts from the zero, so it must obey the laws whether or not the user thought of it.
    let constants = [semiring.zero([1], samples.dtype())?, semiring.one([1], samples.dtype())?];
    let (samples, count) =
        (Tensor::concat(&[&[samples.detach()], &constants[..]].concat(), -1)?, count + 2);
    let along = |shape: [usize; 3]| samples.reshape([leading, &shape].concat());
    let (a, b, c) = (&along([count, 1, 1])?, &along([1, count, 1])?, &along([1, 1, count])?);
    let (zero, one) =
        (&semiring.zero([1; 3], samples.dtype())?, &semiring.one([1; 3], samples.dtype())?);
    let (plus, times) = (|x: &_, y: &_| add(x, y, semiring), |x: &_, y: &_| mul(x, y, semiring));

    let mut laws = vec![
        ("a ⊕ zero = a", plus(a, zero)?, a.clone()),
        ("a ⊕ b = b ⊕ a", plus(a, b)?, plus(b, a)?),
        ("(a ⊕ b) ⊕ c = a ⊕ (b ⊕ c)", plus(&plus(a, b)?, c)?, plus(a, &plus(b, c)?)?),
        ("a ⊗ one = a", times(a, one)?, a.clone()),
        ("one ⊗ a = a", times(one, a)?, a.clone()),
        ("a ⊗ zero = zero", times(a, zero)?, zero.clone()),
        ("zero ⊗ a = zero", times(zero, a)?, zero.clone()),
        ("(a ⊗ b) ⊗ c = a ⊗ (b ⊗ c)", times(&times(a, b)?, c)?, times(a, &times(b, c)?)?),
        (
            "a ⊗ (b ⊕ c) = a ⊗ b ⊕ a ⊗ c",
            times(a, &plus(b, c)?)?,
            plus(&times(a, b)?, &times(a, c)?)?,
        ),
        (
            "(a ⊕ b) ⊗ c = a ⊗ c ⊕ b ⊗ c",
            times(&plus(a, b)?, c)?,
            plus(&times(a, c)?, &times(b, c)?)?,
        ),
    ];
    if semiring.properties().is_idempotent {
        laws.push(("a ⊕ a = a", plus(a, a)?, a.clone()));
    }
    if semiring.properties().picks_a_term {
        let sum = plus(a, b)?;
        laws.push(("a ⊕ b = a or b", sum.clone(), sum.eq(a)?.select(a, b)?));
    }
    if !semiring.properties().may_not_commute {
        laws.push(("a ⊗ b = b ⊗ a", times(a, b)?, times(b, a)?));
    }
    let whole = [leading, &[count; 3]].concat();
    for (law, left, right) in laws {
        let [left, right] =
            [left, right].map(|side| semiring.rules().canonical(&side)?.broadcast_to(&whole));
        let (left, right) = (left?, right?);
        let agreed = agree(&left, &right, tolerance)?.to_vec::<bool>()?;
        let Some(at) = agreed.iter().position(|&agrees| !agrees) else { continue };
        let flat = [leading, &[count.pow(3)]].concat();
        let pick =
            |x: &Tensor| x.broadcast_to(&whole)?.reshape(&flat)?.index(-1, at % count.pow(3));
        let (a, b, c, left, right) = (pick(a)?, pick(b)?, pick(c)?, pick(&left)?, pick(&right)?);
        bail!(
            Value,
            OP,
            "{semiring} breaks {law}: for a = {a}, b = {b} and c = {c} the sides are {left} and {right}"
        );
    }
    Ok(())
}

fn agree(left: &Tensor, right: &Tensor, tolerance: f64) -> Result<Tensor> {
    if !left.dtype().is_float() {
        return left.eq(right);
    }
    let (left, right) = (left.to_dtype(DType::F64)?, right.to_dtype(DType::F64)?);
    let near = (&left - &right)?.abs()?.le(right.abs()?.maximum(1)? * tolerance)?;
    near.and(right.is_finite())?.or(left.eq(&right))
}
