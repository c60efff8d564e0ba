//! The semirings that banded matrices take.

use dioid_semiring::Semiring;
use dioid_tensor::{Result, bail};

/// A semiring that has banded kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    Real,
    Log,
    MaxPlus,
    MinPlus,
}

impl Ring {
    pub fn new(op: &str, semiring: &Semiring) -> Result<Self> {
        let known = [
            (Semiring::REAL, Self::Real),
            (Semiring::LOG, Self::Log),
            (Semiring::MAX_PLUS, Self::MaxPlus),
            (Semiring::MIN_PLUS, Self::MinPlus),
        ];
        match known.iter().find(|(known, _)| known == semiring) {
            Some(&(_, ring)) => Ok(ring),
            None => bail!(
                Value,
                op,
                "the semiring is {semiring}, but must be real, log, max_plus or min_plus"
            ),
        }
    }

    /// The sum of no terms.
    pub fn zero(self) -> f64 {
        match self {
            Self::Real => 0.0,
            Self::Log | Self::MaxPlus => f64::NEG_INFINITY,
            Self::MinPlus => f64::INFINITY,
        }
    }
}
