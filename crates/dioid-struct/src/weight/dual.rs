//! Dual numbers, which are the expectation semiring.

use std::ops::{Add, Mul};

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch, collected};
use dioid_cpu::parallel::Threads;

use super::products::{Planes, add_terms, is_thin};
use super::{Weight, or_free};

#[derive(Clone, Copy)]
pub struct Dual {
    value: f64,
    tangent: f64,
}

impl Add for Dual {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, tangent: self.tangent + other.tangent }
    }
}

impl Mul for Dual {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let tangent = self.value * other.tangent + self.tangent * other.value;
        Self { value: self.value * other.value, tangent }
    }
}

impl Weight for Dual {
    const ZERO: Self = Self { value: 0.0, tangent: 0.0 };
    const IS_BOUNDED: bool = true;

    fn of_scores(scores: Vec<f64>, costs: &[f64]) -> Result<Vec<Self>> {
        let values = f64::of_scores(scores, costs)?;
        let dual = |(&value, cost): (&f64, f64)| Self { value, tangent: value * cost };
        collected(values.len(), values.iter().zip(or_free(costs)).map(dual))
    }

    fn real(value: f64) -> Self {
        Self { value, tangent: 0.0 }
    }

    fn reals(self) -> [f64; 2] {
        [self.value, self.tangent]
    }

    fn logs(self) -> [f64; 2] {
        [self.value.ln(), self.tangent / self.value]
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self.value == 0.0
    }

    fn recip(self) -> Self {
        let value = 1.0 / self.value;
        Self { value, tangent: -(self.tangent * value) * value }
    }

    /// With `'` for tangents, the values are `a × b` and the tangents `[a a'] × [b'; b]`.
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
        let a = Planes::new(lhs.t(), |x| [x.value, x.tangent])?;
        let b = Planes::new(rhs, |x| [x.tangent, x.value])?;
        let (a, b, mut both) = (a.matrix().t(), b.matrix(), Scratch::filled(2 * m * n, 0.0)?);
        let (mut values, mut tangents) = both.mat_mut(2 * m, n).split_rows(m);
        f64::add_product(a.block(0..m, 0..k), b.row_block(k..2 * k), values.reborrow(), threads)?;
        f64::add_product(a, b, tangents.reborrow(), threads)?;
        for i in 0..m {
            for ((sum, &mut value), &mut tangent) in
                sums.row(i).iter_mut().zip(values.row(i)).zip(tangents.row(i))
            {
                *sum = *sum + Self { value, tangent };
            }
        }
        Ok(())
    }
}
