//! ⊕ and ⊗, element by element.

use dioid_tensor::internal::broadcast_shapes;
use dioid_tensor::{Result, Tensor, bail};

use crate::rules::{Rules, widen};
use crate::semiring::Semiring;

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
    semiring.check_pair("add", a, b)?;
    let [a, b] = &semiring.admit_pair("add", a, b)?;
    elementwise("add", a, b, semiring, |rules, a, b| rules.add(a, b))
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
    semiring.check_pair("mul", a, b)?;
    let [a, b] = &semiring.admit_pair("mul", a, b)?;
    let mut y = elementwise("mul", a, b, semiring, |rules, a, b| rules.mul(a, b))?;
    semiring.refuse_overflow("mul", [a, b], 0, &mut [&mut y]).map(|()| y)
}

/// Broadcasts and widens the operands for the operation `f`, and rounds its result.
pub fn elementwise(
    op: &str,
    a: &Tensor,
    b: &Tensor,
    semiring: &Semiring,
    f: fn(&dyn Rules, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (dtype, leading) = (a.dtype(), semiring.leading());
    let shape = match broadcast_shapes(&a.shape()[leading..], &b.shape()[leading..]) {
        Ok(rest) => [&a.shape()[..leading], &rest].concat(),
        Err((x, y)) => {
            let (a, b) = (a.shape(), b.shape());
            bail!(Shape, op, "lhs {a:?} and rhs {b:?} do not broadcast: sizes {x} and {y} differ")
        }
    };
    // The operands are widened first, so that a gradient's sum over the broadcast axes is rounded once.
    let [a, b] = &widen([a, b], &shape)?;
    let spread = |x| semiring.aligned(x, shape.len())?.broadcast_to(&shape);
    f(semiring.rules(), &spread(a)?, &spread(b)?)?.to_dtype(dtype)
}
