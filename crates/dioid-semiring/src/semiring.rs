//! The handle that names a semiring, and what stands behind it.

use std::fmt;

use dioid_tensor::{Axis, DType, Result, Tensor, bail};

use crate::boolean::Boolean;
use crate::log::Log;
use crate::real::Real;
use crate::selective::Selective;

/// A choice of ⊕ and ⊗. It is cheap to clone.
///
/// [`REAL`](Self::REAL) is plain IEEE arithmetic. In the other float semirings:
///
/// 1. A term with a NaN factor is NaN, and so is a result with such a term.
/// 2. Otherwise the zero annihilates: `-inf ⊗ +inf` is -inf in `LOG` and `MAX_PLUS`.
/// 3. A result that is infinite, or is the zero, passes no gradient whatever its cotangent holds.
///
/// Where ⊕ is `max` or `min`, the *winner* is the first term that equals the result.
#[derive(Clone)]
pub struct Semiring(&'static dyn Rules);

impl Semiring {
    /// `+` and `×`.
    pub const REAL: Self = Self(&Real);

    /// Log-sum-exp and `+`, with zero -inf. Each term gets its softmax weight of the gradient.
    /// Values and gradients are exact to rounding for every input.
    pub const LOG: Self = Self(&Log);

    /// `max` and `+`, with zero -inf. Both factors of the winner get the gradient.
    pub const MAX_PLUS: Self = Self(&Selective::MaxPlus);

    /// `min` and `+`, with zero +inf. Both factors of the winner get the gradient.
    pub const MIN_PLUS: Self = Self(&Selective::MinPlus);

    /// `max` and `×`, on values of at least 0. Each factor of the winner gets the gradient times
    /// the other factor.
    pub const MAX_TIMES: Self = Self(&Selective::MaxTimes);

    /// `max` and `min`, with zero -inf. The winner's smaller factor gets the gradient; the left one
    /// if they are equal.
    pub const MAX_MIN: Self = Self(&Selective::MaxMin);

    /// `or` and `and`, on bools.
    pub const BOOLEAN: Self = Self(&Boolean);

    /// The name, such as `max_plus`.
    pub fn name(&self) -> &str {
        self.rules().name()
    }

    pub(crate) fn rules(&self) -> &dyn Rules {
        self.0
    }

    pub(crate) fn check(&self, op: &str, dtype: DType) -> Result<()> {
        if !self.rules().takes(dtype) {
            bail!(DType, op, "the {self} semiring does not take {dtype}");
        }
        Ok(())
    }
}

impl PartialEq for Semiring {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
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

/// One semiring's operations, on arguments that were checked. The operands of a product have equal
/// batch axes.
pub(crate) trait Rules: Send + Sync {
    fn name(&self) -> &str;

    fn takes(&self, dtype: DType) -> bool {
        dtype.is_float()
    }

    fn matmul(&self, lhs: &Tensor, rhs: &Tensor) -> Result<Tensor>;

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor>;

    /// The semiring, if its sums have winners.
    fn selective(&self) -> Option<Selective> {
        None
    }
}
