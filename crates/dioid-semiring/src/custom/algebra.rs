//! The trait that users implement.

use dioid_tensor::Element;
use num_traits::{One, Zero};

/// A semiring on single numbers, for [`Semiring::custom`](crate::Semiring::custom).
///
/// Products and sums over it are batched, blocked and threaded, and vectorised where the compiler can
/// do that to [`add`](Self::add) and [`mul`](Self::mul). Terms are added in any order, but the factors
/// of one are never exchanged, so ⊗ need not commute. Nothing is done about NaN or infinities beyond
/// what these methods do. [`check_laws`](crate::check_laws) tests an implementation.
///
/// ```
/// use dioid_semiring::{Algebra, Semiring, Tensor, check_laws, grad, matmul};
///
/// /// The p-norm: between the real semiring, at p = 1, and max-times.
/// struct Norm(f64);
///
/// impl Algebra for Norm {
///     type Value = f64;
///
///     fn zero(&self) -> f64 {
///         0.0
///     }
///     fn one(&self) -> f64 {
///         1.0
///     }
///     fn add(&self, a: f64, b: f64) -> f64 {
///         (a.powf(self.0) + b.powf(self.0)).powf(1.0 / self.0)
///     }
///     fn mul(&self, a: f64, b: f64) -> f64 {
///         a * b
///     }
///     fn add_derivatives(&self, a: f64, b: f64) -> Option<[f64; 2]> {
///         let sum = self.add(a, b).max(f64::MIN_POSITIVE);
///         Some([a, b].map(|term| (term / sum).powf(self.0 - 1.0)))
///     }
///     fn mul_derivatives(&self, a: f64, b: f64) -> Option<[f64; 2]> {
///         Some([b, a])
///     }
/// }
///
/// let euclid = Semiring::custom(Norm(2.0));
/// check_laws(&Tensor::from_vec(vec![0.0f64, 0.5, 3.0], [3])?, 1e-12, &euclid)?;
///
/// let x = Tensor::from_vec(vec![3.0f64, 4.0], [1, 2])?.tracked();
/// let length = matmul(&x, &euclid.one([2, 1], x.dtype())?, &euclid)?;
/// assert_eq!(length.item::<f64>()?, 5.0);
/// assert_eq!(grad(&length, &x)?.to_vec::<f64>()?, [0.6, 0.8]);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
pub trait Algebra: Send + Sync + 'static {
    /// The type of the elements. An algebra on `f32` also takes f16 and bf16, and rounds once.
    type Value: Value;

    /// The sum of no terms.
    fn zero(&self) -> Self::Value;

    /// The product of no factors.
    fn one(&self) -> Self::Value;

    /// `a ⊕ b`.
    fn add(&self, a: Self::Value, b: Self::Value) -> Self::Value;

    /// `a ⊗ b`.
    fn mul(&self, a: Self::Value, b: Self::Value) -> Self::Value;

    /// The derivatives of `a ⊕ b` by `a` and by `b`, where `a` sums the earlier terms. Without them,
    /// asking for a gradient is an error, unless the algebra [is selective](Self::is_selective). A
    /// gradient of 0 stays 0, even where they are NaN.
    fn add_derivatives(&self, a: Self::Value, b: Self::Value) -> Option<[Self::Value; 2]> {
        let (all, none) = (Self::Value::one(), Self::Value::zero());
        self.is_selective().then(|| match self.add(a, b) {
            sum if sum == self.zero() => [none, none],
            sum if sum == a => [all, none],
            sum if sum == b => [none, all],
            _ => [none, none],
        })
    }

    /// The derivatives of `a ⊗ b` by `a` and by `b`. A sum's gradient needs them too, since a sum is
    /// a product with ones.
    fn mul_derivatives(&self, a: Self::Value, b: Self::Value) -> Option<[Self::Value; 2]> {
        let _ = (a, b);
        None
    }

    /// Whether `a ⊕ b` is always `a` or `b`, as a maximum is. The gradient of a product or a sum then goes
    /// to the first term that equals the result, which is several times as fast to find. A result that is
    /// the zero or NaN passes none.
    fn is_selective(&self) -> bool {
        false
    }

    /// Whether `a ⊕ a = a`, which [`closure`](crate::closure) needs. A selective algebra is.
    fn is_idempotent(&self) -> bool {
        self.is_selective()
    }

    /// Whether `a ⊗ b = b ⊗ a`, which [`einsum`](crate::einsum) needs.
    fn is_commutative(&self) -> bool {
        false
    }

    /// The name that errors show.
    fn name(&self) -> &str {
        "custom"
    }
}

/// `f32`, `f64`, `i32` or `i64`: what an [`Algebra`] can compute on.
///
/// Generic code may count on no more than [`Element`] gives; the sealed supertrait can change.
///
/// ```
/// # use dioid_semiring::{DType, Value};
/// fn dtype_of<T: Value>(_: T) -> DType {
///     T::DTYPE
/// }
/// assert_eq!(dtype_of(1i64), DType::I64);
/// ```
pub trait Value: Element + Sealed {}

pub trait Sealed: dioid_cpu::simd::Lane + num_traits::NumAssign {}

macro_rules! values {
    ($($t:ty),+) => {$(
        impl Sealed for $t {}
        impl Value for $t {}
    )+};
}

values!(f32, f64, i32, i64);
