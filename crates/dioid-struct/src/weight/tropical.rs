//! Best scores, which are the max-plus semiring.

use std::ops::{Add, Mul};

use dioid_cpu::contract::{self, MaxPlus, Plain};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::Threads;

use super::products::{Planes, add_terms, is_thin};
use super::{Weight, sum};

/// A score, which is never NaN or +inf.
#[derive(Clone, Copy)]
pub struct Tropical(f64);

impl Add for Tropical {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        if other.0 > self.0 { other } else { self }
    }
}

impl Mul for Tropical {
    type Output = Self;

    #[inline(always)]
    #[allow(clippy::suspicious_arithmetic_impl, reason = "scores are logarithms")]
    fn mul(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Weight for Tropical {
    const ZERO: Self = Self(f64::NEG_INFINITY);
    const IS_BOUNDED: bool = false;

    fn of_scores(scores: Vec<f64>, _: &[f64]) -> Result<Vec<Self>> {
        Ok(scores.into_iter().map(Self).collect())
    }

    fn real(x: f64) -> Self {
        Self(x.ln())
    }

    fn reals(self) -> [f64; 2] {
        [self.0.exp(), 0.0]
    }

    fn logs(self) -> [f64; 2] {
        [self.0, 0.0]
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self.0 == f64::NEG_INFINITY
    }

    fn recip(self) -> Self {
        Self(-self.0)
    }

    fn add_product(
        lhs: MatRef<'_, Self>,
        rhs: MatRef<'_, Self>,
        mut sums: MatMut<'_, Self>,
        threads: Threads,
    ) -> Result<()> {
        let [m, k, n] = [lhs.rows(), lhs.cols(), rhs.cols()];
        if is_thin([m, k, n]) {
            add_terms(lhs, rhs, sums);
            return Ok(());
        }
        let (a, b) = (Planes::new(lhs, |x| [x.0])?, Planes::new(rhs, |x| [x.0])?);
        let mut best = Scratch::filled(m * n, Self::ZERO.0)?;
        contract::add_product(
            &Plain(MaxPlus),
            a.matrix(),
            b.matrix(),
            best.mat_mut(m, n),
            threads,
        )?;
        for (i, best) in best.chunks(n).enumerate() {
            sums.row(i).iter_mut().zip(best).for_each(|(sum, &best)| *sum = *sum + Self(best));
        }
        Ok(())
    }

    /// The first of the highest.
    fn pick(weights: &[Self], _: f64) -> Option<usize> {
        let best = sum(weights.iter().copied()).0;
        weights.iter().position(|weight| weight.0 == best && best.is_finite())
    }
}
