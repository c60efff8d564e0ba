//! The handle that names a semiring.

use std::fmt;
use std::sync::Arc;

use dioid_tensor::internal::{Dims, same_dtype};
use dioid_tensor::{DType, Key, Result, Tensor, Tree, bail};

use crate::boolean::Boolean;
use crate::custom::Custom;
use crate::custom::algebra::Algebra;
use crate::einsum::network::Plan;
use crate::expectation::kind::Expectation;
use crate::kmax::KMax;
use crate::log::Log;
use crate::real::Real;
use crate::rules::{Constant, Properties, Rules, Selective, filled};
use crate::sampled::Sampled;

/// A choice of ⊕ and ⊗. It is cheap to clone.
///
/// [`REAL`](Self::REAL) is plain IEEE arithmetic. In the other built-in semirings:
///
/// 1. A term with a NaN factor is NaN, and so is a result with such a term.
/// 2. Otherwise the zero annihilates: `-inf ⊗ +inf` is -inf in `LOG` and `MAX_PLUS`.
/// 3. A result that is infinite, or is the zero, passes no gradient whatever its cotangent holds.
///
/// Where ⊕ is `max` or `min`, the *winner* is the first term that equals the result.
///
/// An element of the expectation and k-best semirings has several *components*, which lie along a
/// tensor's first axis. [`lift`](Self::lift) makes such elements from plain scores, and
/// [`read`](Self::read) takes the answer out.
///
/// ```
/// use dioid_semiring::{Semiring, Tensor, sum};
///
/// let best = Semiring::kmax(2)?;
/// let scores = best.lift(&Tensor::from_vec(vec![1.0f32, 5.0, 3.0], [3])?)?;
/// assert_eq!(best.read(&sum(&scores, -1, &best)?)?.to_vec::<f32>()?, [5.0, 3.0]);
/// # Ok::<(), dioid_semiring::Error>(())
/// ```
#[derive(Clone)]
pub struct Semiring {
    handle: Handle,
    pub(crate) memory: Option<Arc<dyn Memory>>,
}

#[derive(Clone)]
enum Handle {
    Constant(&'static dyn Rules),
    Shared(Arc<dyn Rules>),
}

/// A way for products to use memory.
pub trait Memory: Send + Sync {
    /// The bytes of scratch that a product of `terms` terms may take, if they are limited.
    fn budget(&self, terms: u64) -> Option<usize>;

    /// The values and, if they are asked for, the witnesses. `None` leaves the product direct.
    fn product(&self, request: &Request<'_>) -> Result<Option<Vec<Tensor>>>;

    /// [`Plan::contract`], with the tensors between its products under the strategy too.
    fn contraction(&self, plan: Plan, operands: &[Tensor], semiring: &Semiring) -> Result<Tensor>;
}

/// A dense product whose arguments were checked.
#[allow(missing_docs, reason = "they are the arguments of `matmul`")]
pub struct Request<'a> {
    pub semiring: &'a Semiring,
    pub lhs: &'a Tensor,
    pub rhs: &'a Tensor,
    pub argmax: bool,
    /// The result's shape.
    pub shape: &'a [usize],
    /// `batch·m·k·n`.
    pub terms: u64,
}

// The constants are struct literals. Were they calls of a `const fn`, `&Semiring::LOG` would not be `'static`.
impl Semiring {
    /// `+` and `×`.
    pub const REAL: Self = Self { handle: Handle::Constant(&Real), memory: None };

    /// Log-sum-exp and `+`, with zero -inf. Each term gets its softmax weight of the gradient.
    /// Values and gradients are exact to rounding for every input.
    pub const LOG: Self = Self { handle: Handle::Constant(&Log), memory: None };

    /// `max` and `+`, with zero -inf. Both factors of the winner get the gradient.
    ///
    /// It also takes i32 and i64. Their zero is the least value, and a result that does not fit is an
    /// error.
    pub const MAX_PLUS: Self = Self { handle: Handle::Constant(&Selective::MaxPlus), memory: None };

    /// `min` and `+`, with zero +inf. Both factors of the winner get the gradient.
    ///
    /// It also takes i32 and i64. Their zero is the greatest value, and a result that does not fit is
    /// an error.
    pub const MIN_PLUS: Self = Self { handle: Handle::Constant(&Selective::MinPlus), memory: None };

    /// `max` and `×`, on values of at least 0; a negative one is an error. Each factor of the winner
    /// gets the gradient times the other factor.
    pub const MAX_TIMES: Self =
        Self { handle: Handle::Constant(&Selective::MaxTimes), memory: None };

    /// `max` and `min`, with zero -inf. The winner's smaller factor gets the gradient; the left one
    /// if they are equal.
    pub const MAX_MIN: Self = Self { handle: Handle::Constant(&Selective::MaxMin), memory: None };

    /// `or` and `and`, on bools.
    pub const BOOLEAN: Self = Self { handle: Handle::Constant(&Boolean), memory: None };

    /// Components `(x, h)`: the log sum, and the entropy of the terms' softmax `p`.
    ///
    /// ⊗ adds components, and ⊕ gives `H = Σ p·(h - log p)`. A term whose `x` is -inf is left out.
    pub const ENTROPY: Self =
        Self { handle: Handle::Constant(&Expectation::Entropy), memory: None };

    /// Components `(x, u, h)`: two log sums, with softmaxes `p` and `q`, and `H = Σ p·(h - log q)`.
    ///
    /// `H` is +inf if `q` forbids a term that `p` allows.
    pub const CROSS_ENTROPY: Self =
        Self { handle: Handle::Constant(&Expectation::CrossEntropy), memory: None };

    /// As [`CROSS_ENTROPY`](Self::CROSS_ENTROPY), with `H = Σ p·(h + log p - log q)`.
    pub const KL: Self = Self { handle: Handle::Constant(&Expectation::Kl), memory: None };

    /// The `k` best scores: `k` components in descending order, padded with -inf.
    ///
    /// Components in another order are an error. Equal scores each take a place, earliest term first.
    ///
    /// # Errors
    /// If `k` is 0 or above 32768.
    pub fn kmax(k: usize) -> Result<Self> {
        Ok(Self::shared(Arc::new(KMax::new(k)?)))
    }

    /// [`LOG`](Self::LOG) in the forward pass. In the backward pass each result sends its whole
    /// cotangent to one term, drawn with its softmax weight, so that the gradient of a log-partition
    /// is an exact sample.
    ///
    /// A draw depends on `key` and on the result's index alone. Two products or sums with one key in
    /// a backward pass are an error; use [`Key::split`]. The library's loops fold the step into it.
    ///
    /// ```
    /// use dioid_semiring::{Key, Semiring, Tensor, grad, sum};
    ///
    /// let scores = Tensor::from_vec(vec![0.0f32, 1.0, 2.0], [3])?.tracked();
    /// let total = sum(&scores, 0, &Semiring::sampled(&Key::new(1))?)?;
    /// let mut sample = grad(&total, &scores)?.to_vec::<f32>()?;
    /// sample.sort_by(f32::total_cmp);
    /// assert_eq!(sample, [0.0, 0.0, 1.0]);
    /// # Ok::<(), dioid_semiring::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `key` is a batch of keys.
    pub fn sampled(key: &Key) -> Result<Self> {
        key.check_single("Semiring::sampled")?;
        Ok(Self::shared(Arc::new(Sampled(key.detach()))))
    }

    /// A semiring of your own. [`Algebra`] has an example.
    pub fn custom(algebra: impl Algebra) -> Self {
        Self::shared(Custom::of(algebra))
    }

    /// The name, such as `max_plus`.
    pub fn name(&self) -> &str {
        self.properties().name
    }

    /// The size of the component axis, if tensors in this semiring have one.
    pub fn components(&self) -> Option<usize> {
        self.properties().components
    }

    /// The sum of no terms, as a view of shape `shape` after the component axis.
    ///
    /// # Errors
    /// If the dtype does not suit the semiring, or the size overflows.
    pub fn zero(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        self.check_dtype("zero", dtype)?;
        filled(self.rules(), Constant::Zero, shape.as_ref(), dtype)
    }

    /// The product of no factors, as a view of shape `shape` after the component axis.
    ///
    /// # Errors
    /// As [`zero`](Self::zero).
    pub fn one(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        self.check_dtype("one", dtype)?;
        filled(self.rules(), Constant::One, shape.as_ref(), dtype)
    }

    /// The `n` by `n` matrix with the one on its diagonal and the zero elsewhere, after the
    /// component axis.
    ///
    /// # Errors
    /// If the dtype does not suit the semiring, or the matrix is too large to allocate.
    pub fn identity(&self, n: usize, dtype: DType) -> Result<Tensor> {
        self.check_dtype("identity", dtype)?;
        // A size that cannot be allocated is refused before any work is done for it.
        Tensor::zeros([n, n], DType::Bool)?;
        let indices = Tensor::arange(n)?;
        let diagonal = indices.unsqueeze(1)?.eq(&indices)?;
        diagonal.select(self.one([1, 1], dtype), self.zero([1, 1], dtype))
    }

    /// Plain scores as elements: `(x, 0)` for entropy, `(x, -inf, ...)` for k-best, and otherwise `x`.
    ///
    /// # Errors
    /// If the dtype does not suit the semiring, or the semiring needs [`lift_pair`](Self::lift_pair).
    pub fn lift(&self, scores: &Tensor) -> Result<Tensor> {
        self.lift_all("lift", &[scores])
    }

    /// The scores of `p` and of `q`, which have one shape, as elements `(x, u, 0)` for cross-entropy or KL.
    ///
    /// ```
    /// # use dioid_semiring::{Semiring, Tensor, sum};
    /// // p is certain, and q is uniform over two terms.
    /// let (kl, p) = (Semiring::KL, Tensor::from_vec(vec![0.0, f64::NEG_INFINITY], [2])?);
    /// let pairs = kl.lift_pair(&p, &p.zeros_like())?;
    /// assert!((kl.read(&sum(&pairs, -1, &kl)?)?.item::<f64>()? - 2f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_semiring::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes or the dtypes differ or do not suit the semiring, or the semiring is another one.
    pub fn lift_pair(&self, p: &Tensor, q: &Tensor) -> Result<Tensor> {
        same_dtype("lift_pair", ("p", p.dtype()), ("q", q.dtype()))?;
        if p.shape() != q.shape() {
            bail!(Shape, "lift_pair", "p has shape {:?} but q has {:?}", p.shape(), q.shape());
        }
        self.lift_all("lift_pair", &[p, q])
    }

    fn lift_all(&self, op: &str, scores: &[&Tensor]) -> Result<Tensor> {
        let (first, needed) = (scores[0], 1 + usize::from(self.properties().lifts_pairs));
        self.check_dtype(op, first.dtype())?;
        if scores.len() != needed {
            let (given, method) = (scores.len(), ["lift", "lift_pair"][needed - 1]);
            bail!(
                Value,
                op,
                "the {self} semiring lifts {needed} scores, not {given}; use `{method}`"
            );
        }
        if self.components().is_none() {
            return Ok(first.clone());
        }
        let rest = self.one(first.shape(), first.dtype())?.slice(0, needed..)?;
        Tensor::concat(&[Tensor::stack(scores, 0)?, rest.to_device(first.device())?], 0)
    }

    /// The answer in a result: `H` for the expectation semirings, the best scores along a last axis
    /// for k-best, and otherwise `y`. The log sum or the best score is `y.index(0, 0)`.
    ///
    /// # Errors
    /// If the dtype or the number of components does not suit the semiring.
    pub fn read(&self, y: &Tensor) -> Result<Tensor> {
        self.check("read", "y", y)?;
        self.rules().read(y)
    }

    fn shared(rules: Arc<dyn Rules>) -> Self {
        Self { handle: Handle::Shared(rules), memory: None }
    }

    /// The same semiring under another strategy.
    #[doc(hidden)]
    #[must_use]
    pub fn with_memory(&self, memory: Option<Arc<dyn Memory>>) -> Self {
        Self { memory, ..self.clone() }
    }

    pub(crate) fn rules(&self) -> &dyn Rules {
        match &self.handle {
            Handle::Constant(rules) => *rules,
            Handle::Shared(rules) => &**rules,
        }
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        self.rules().properties()
    }

    /// The number of axes before the batch: 1 with components, and otherwise 0.
    #[doc(hidden)]
    pub fn leading(&self) -> usize {
        usize::from(self.components().is_some())
    }

    /// `x` with axes of size 1 put before its batch axes, so that it has this `rank`.
    #[doc(hidden)]
    pub fn aligned(&self, x: &Tensor, rank: usize) -> Result<Tensor> {
        let mut shape = Dims::from_slice(x.shape());
        shape.insert_many(self.leading(), std::iter::repeat_n(1, rank - x.rank()));
        x.reshape(shape)
    }

    fn check_dtype(&self, op: &str, dtype: DType) -> Result<()> {
        if !self.rules().takes(dtype) {
            let usual = [DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool];
            let taken: Vec<_> = usual.into_iter().filter(|&own| self.rules().takes(own)).collect();
            bail!(
                DType,
                op,
                "the {self} semiring does not take {dtype}; convert to one of {taken:?}"
            );
        }
        Ok(())
    }

    /// Checks the dtype and the components of an argument.
    #[doc(hidden)]
    pub fn check(&self, op: &str, name: &str, x: &Tensor) -> Result<()> {
        self.check_dtype(op, x.dtype())?;
        let (Some(needed), shape) = (self.components(), x.shape()) else { return Ok(()) };
        let fault = match shape {
            [] => format!("has rank 0, but {self} needs an axis of {needed} components"),
            [found, ..] if *found == needed => return Ok(()),
            [found, ..] => {
                format!("{shape:?} has {found} components on axis 0, but {self} needs {needed}")
            }
        };
        bail!(Shape, op, "{name} {fault}")
    }
}

/// A custom or sampled semiring equals only its clones. A memory strategy makes no difference.
impl PartialEq for Semiring {
    fn eq(&self, other: &Self) -> bool {
        match (&self.handle, &other.handle) {
            (Handle::Constant(_), Handle::Constant(_)) => self.name() == other.name(),
            (Handle::Shared(a), Handle::Shared(b)) => {
                Arc::ptr_eq(a, b)
                    || self.components().is_some_and(|k| other.components() == Some(k))
            }
            _ => false,
        }
    }
}

impl fmt::Display for Semiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Semiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Semiring({self})")
    }
}
