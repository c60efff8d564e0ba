//! The numbers in which a [solver](crate::solver) computes. An algorithm that is written once for any [`Weight`]
//! gives a different quantity in each.
//!
//! | Weight | Gives | Range |
//! | --- | --- | --- |
//! | `f64` | `log Z`, marginals and samples | about 700 nats each way |
//! | [`Dual`] | those, with the mean of a cost and its covariances | the same |
//! | [`Wide`] | the same as `Dual`, several times more slowly | any |
//! | [`Tropical`] | best scores and structures | any |

mod dual;
mod products;
mod tropical;
mod wide;

use std::ops::{Add, Mul};

use dioid_cpu::contract::{self, Arithmetic, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, with_capacity};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{self, Level, Vector};

pub use self::dual::Dual;
pub use self::tropical::Tropical;
pub use self::wide::Wide;

/// A sum of `exp s` over some structures, and perhaps its *tangent*, the sum of `cost · exp s`.
pub trait Weight: Copy + Send + Sync + Add<Output = Self> + Mul<Output = Self> {
    const ZERO: Self;
    /// Whether it can underflow, so that an algorithm must scale its numbers and vouch for its result.
    const IS_BOUNDED: bool;

    /// The weights of `scores`, which are at most 0 if the range is bounded. `costs` is empty if there are none.
    fn of_scores(scores: Vec<f64>, costs: &[f64]) -> Result<Vec<Self>>;

    /// A constant.
    fn real(x: f64) -> Self;

    /// The number and its tangent.
    fn reals(self) -> [f64; 2];

    /// The number's logarithm, and that logarithm's tangent, which is the mean cost.
    fn logs(self) -> [f64; 2];

    fn is_zero(self) -> bool;

    fn recip(self) -> Self;

    /// `sums += lhs × rhs`.
    fn add_product(
        lhs: MatRef<'_, Self>,
        rhs: MatRef<'_, Self>,
        sums: MatMut<'_, Self>,
        threads: Threads,
    ) -> Result<()>;

    /// The weight at which the running sum passes `share` of them all, unless that is 0 or not finite.
    fn pick(weights: &[Self], share: f64) -> Option<usize> {
        let total = sum(weights.iter().copied());
        if !total.logs()[0].is_finite() {
            return None;
        }
        let (scale, mut passed) = (total.recip(), 0.0);
        let passes = |&weight: &Self| {
            passed += (weight * scale).reals()[0];
            passed > share
        };
        // Rounding may leave the last running sum below the share.
        let last = || weights.iter().rposition(|&weight| (weight * scale).reals()[0] > 0.0);
        weights.iter().position(passes).or_else(last)
    }
}

pub fn sum<W: Weight>(weights: impl Iterator<Item = W>) -> W {
    weights.fold(W::ZERO, W::add)
}

pub fn zeros<W: Weight>(len: usize) -> Result<Vec<W>> {
    let mut all = with_capacity(len)?;
    all.resize(len, W::ZERO);
    Ok(all)
}

/// Each of `costs`, and then zeros for ever.
fn or_free(costs: &[f64]) -> impl Iterator<Item = f64> {
    costs.iter().copied().chain(std::iter::repeat(0.0))
}

impl Weight for f64 {
    const ZERO: Self = 0.0;
    const IS_BOUNDED: bool = true;

    fn of_scores(mut scores: Vec<f64>, _: &[f64]) -> Result<Vec<Self>> {
        dispatch!(Level::current(), |isa| simd::update(
            isa,
            [],
            &mut scores,
            #[inline(always)]
            |score: Vector<f64, _>, []| score.exp_or_zero(),
        ));
        Ok(scores)
    }

    fn real(x: f64) -> Self {
        x
    }

    fn reals(self) -> [f64; 2] {
        [self, 0.0]
    }

    fn logs(self) -> [f64; 2] {
        [self.ln(), 0.0]
    }

    fn is_zero(self) -> bool {
        self == 0.0
    }

    fn recip(self) -> Self {
        1.0 / self
    }

    fn add_product(
        lhs: MatRef<'_, Self>,
        rhs: MatRef<'_, Self>,
        sums: MatMut<'_, Self>,
        threads: Threads,
    ) -> Result<()> {
        contract::add_product(&Plain(Arithmetic), lhs, rhs, sums, threads)
    }
}
