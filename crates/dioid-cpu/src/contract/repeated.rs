//! Real products against a [`Packed`] operand, for loops that run thousands of short ones.
//!
//! These go straight to the macrokernel. They run on the calling thread, never allocate, take any panels
//! of the operand, and can add to sums that exist. Each sum takes its terms in order, `KC` at a time, so
//! its bits do not depend on which rows and columns share a call.

use super::accumulate::{Pass, Plain};
use super::algebra::Arithmetic;
use super::blocks::chunks;
use super::kernel::Kernel;
use super::output::Sums;
use super::pack::Packed;
use crate::matrix::{MatMut, MatRef};
use crate::simd::Real;
use crate::tuning::{MR, REPEATED_KC, REPEATED_LEAST_MC, panel_width, repeated_mc};

/// What a product does with the earlier contents of its sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accum {
    /// They are not read.
    Replace,
    /// The product is added to them.
    Add,
}

impl<T: Real> Packed<T> {
    /// Multiplies `lhs` by the columns of this operand that start at `col`, as many as `sums` has.
    ///
    /// # Panics
    /// If the sizes do not fit, or `col` is not a multiple of the [panel width](panel_width).
    #[inline(never)]
    pub fn multiply(&self, lhs: MatRef<'_, T>, col: usize, mut sums: MatMut<'_, T>, accum: Accum) {
        let ([k, n], m, cols) = (self.shape, lhs.rows(), col..col + sums.cols());
        assert!(lhs.cols() == k && sums.rows() == m && cols.end <= n);
        if k == 0 && accum == Accum::Replace {
            sums.fill(T::zero());
        }
        if m == 0 || k == 0 || cols.is_empty() {
            return;
        }
        assert!(col.is_multiple_of(panel_width::<T>(self.level)));
        // A step of a few rows is short enough to feel these divisions.
        let mc = match m {
            ..=REPEATED_LEAST_MC => m,
            _ => m.div_ceil(m.div_ceil(repeated_mc::<T>(k.min(REPEATED_KC)))).next_multiple_of(MR),
        };
        for terms in chunks(0..k, REPEATED_KC) {
            let rhs = self.block(terms.clone(), cols.clone());
            let first = accum == Accum::Replace && terms.start == 0;
            let pass = Pass { start: terms.start, first };
            for rows in chunks(0..m, mc) {
                let (lhs, sums) = (lhs.block(rows.clone(), terms.clone()), sums.row_block(rows));
                Plain(Arithmetic).tiles(self.level, lhs, rhs, Sums::new(sums), pass);
            }
        }
    }
}
