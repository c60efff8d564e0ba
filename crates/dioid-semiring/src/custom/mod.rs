//! Users' own semirings.

mod elementwise;
mod product;
mod pull_back;

use std::sync::Arc;

use dioid_cpu::contract::ScalarAlgebra;
use dioid_tensor::internal::ProductPlan;
use dioid_tensor::{Axis, DType, Element, Result, Tensor, bail};

use self::elementwise::{Elementwise, Operation};
use self::product::CustomProduct;
use crate::memory::Sizes;
use crate::rules::{Constant, Rules, widen};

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
    /// asking for a gradient is an error. A gradient of 0 stays 0, even where they are NaN.
    fn add_derivatives(&self, a: Self::Value, b: Self::Value) -> Option<[Self::Value; 2]> {
        let _ = (a, b);
        None
    }

    /// The derivatives of `a ⊗ b` by `a` and by `b`. A sum's gradient needs them too, since a sum is
    /// a product with ones.
    fn mul_derivatives(&self, a: Self::Value, b: Self::Value) -> Option<[Self::Value; 2]> {
        let _ = (a, b);
        None
    }

    /// Whether `a ⊕ a = a`, which [`closure`](crate::closure) needs.
    fn is_idempotent(&self) -> bool {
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
/// assert_eq!([dtype_of(0.5f32), dtype_of(1i64)], [DType::F32, DType::I64]);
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

pub struct Custom<A>(Arc<A>);

impl<A> Clone for Custom<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<A: Algebra> Custom<A> {
    pub fn new(algebra: A) -> Self {
        Self(Arc::new(algebra))
    }

    fn no_derivatives<T>(&self, method: &str) -> Result<T> {
        bail!(Gradient, "", "the {} semiring has no gradient: `{method}` gave None", self.0.name())
    }
}

impl<A: Algebra> Rules for Custom<A> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn takes(&self, dtype: DType) -> bool {
        dtype.wide() == A::Value::DTYPE
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        Tensor::scalar(if which == Constant::Zero { self.0.zero() } else { self.0.one() })
            .to_dtype(dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        let [lhs, rhs] = &widen([&plan.lhs, &plan.rhs], plan.shape())?;
        Tensor::apply(CustomProduct(self.clone()), &[lhs, rhs])?.to_dtype(plan.lhs.dtype())
    }

    /// Widened first, since a 16-bit type may not hold the one.
    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        self.sum_by_product(&x.to_dtype(A::Value::DTYPE)?, axis)?.to_dtype(x.dtype())
    }

    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Tensor::apply(Elementwise::new(self, Operation::Add), &[a, b])
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Tensor::apply(Elementwise::new(self, Operation::Mul), &[a, b])
    }

    fn is_idempotent(&self) -> bool {
        self.0.is_idempotent()
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let ([a, b, y], [m, k, n]) = (sizes.elements(), sizes.size);
        if !sizes.backward {
            return (y + (a + b) / 16.0, 0.0);
        }
        (
            a + b * (1 + product::bands([m, k, n], 1)) as f64,
            pull_back::scratch_rows(k) as f64 * n.min(pull_back::WIDTH) as f64,
        )
    }
}

/// A borrowed algebra, as the driver takes it.
struct Borrowed<'a, A>(&'a A);

impl<A: Algebra> ScalarAlgebra<A::Value> for Borrowed<'_, A> {
    #[inline(always)]
    fn zero(&self) -> A::Value {
        self.0.zero()
    }

    #[inline(always)]
    fn add(&self, a: A::Value, b: A::Value) -> A::Value {
        self.0.add(a, b)
    }

    #[inline(always)]
    fn mul(&self, a: A::Value, b: A::Value) -> A::Value {
        self.0.mul(a, b)
    }
}

/// `gradient · slope`, where a 0 on either side wins over an infinity or a NaN on the other.
#[inline(always)]
fn chain<T: Value>(gradient: T, slope: T) -> T {
    if gradient.is_zero() | slope.is_zero() { T::zero() } else { gradient * slope }
}
