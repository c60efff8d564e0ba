//! The chain rule through the sums of a user's algebra.
//!
//! For one row of `a` and a panel of columns of `b`, each result is summed again in two levels, and the
//! partial sums are kept:
//!
//! ```text
//! sums[p]   = sums[p - 1] ⊕ a[p] ⊗ b[p]      within a block of terms
//! before[q] = before[q - 1] ⊕ block q - 1    over the blocks
//! ```
//!
//! The cotangent then passes through the same sums in reverse. The blocks do not wait for each other,
//! and where ⊕ picks a term, the reverse pass skips nearly all of them.

use std::ops::Range;

use dioid_cpu::contract::read_rows;
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Vector};
use num_traits::Zero;

use crate::custom::algebra::{Algebra, Value};

/// The most columns of a panel.
pub const WIDTH: usize = 2 * MAX_LANES;
/// The columns that are left go in panels of this width, and then one by one.
const NARROW: usize = 8;
/// The terms of a block.
const BLOCK: usize = 4;

/// The rows of scratch, each as wide as a panel, for `k` terms.
pub fn scratch_rows(k: usize) -> usize {
    k.saturating_mul(3).saturating_add(k.div_ceil(BLOCK))
}

/// Some rows of a product with at least one term, and the gradients that they add to.
pub struct RowBand<'a, 'b, T> {
    pub a: MatRef<'a, T>,
    pub b: MatRef<'a, T>,
    pub g: MatRef<'a, T>,
    pub da: Option<MatMut<'b, T>>,
    pub db: Option<MatMut<'b, T>>,
}

impl<T: Value> RowBand<'_, '_, T> {
    /// Adds to the gradients, and tells whether the derivatives of ⊕, and of ⊗, were missing.
    pub fn backward(mut self, algebra: &impl Algebra<Value = T>) -> Result<[bool; 2]> {
        let n = self.b.cols();
        let mut scratch = Scratch::matrix(scratch_rows(self.a.cols()), WIDTH.min(n))?;
        let [wide, narrow] = [n - n % WIDTH, n - n % NARROW];
        let mut missing = [false; 2];
        self.panels::<WIDTH>(algebra, 0..wide, &mut scratch, &mut missing)?;
        self.panels::<NARROW>(algebra, wide..narrow, &mut scratch, &mut missing)?;
        self.panels::<1>(algebra, narrow..n, &mut scratch, &mut missing)?;
        Ok(missing)
    }

    fn panels<const W: usize>(
        &mut self,
        algebra: &impl Algebra<Value = T>,
        cols: Range<usize>,
        scratch: &mut [T],
        missing: &mut [bool; 2],
    ) -> Result<()> {
        let (level, k) = (Level::current(), self.a.cols());
        for j in cols.step_by(W) {
            if missing.contains(&true) {
                break;
            }
            let (right, rest) = scratch.as_chunks_mut::<W>().0.split_at_mut(k);
            let (sums, rest) = rest.split_at_mut(k);
            // Rows of `db` can lie a power of two apart and evict each other, so a copy gathers them.
            let (gathered, before) = rest.split_at_mut(k);
            let mut gathered = self.db.is_some().then_some(gathered);
            gathered.iter_mut().for_each(|rows| rows.fill([T::zero(); W]));
            read_rows(level, &self.b, 0, j, MatMut::new(right.as_flattened_mut(), k, W))?;
            *missing = dispatch!(level, |isa| {
                let mut partial = PartialSums { algebra, right, sums, before, missing: [false; 2] };
                for i in 0..self.a.rows() {
                    let left = self.a.row_block(i..i + 1);
                    let mut cotangents = [T::zero(); W];
                    for lane in 0..W {
                        cotangents[lane] = self.g.get(i, j + lane);
                    }
                    let da = self.da.as_mut().map(|da| da.row(i));
                    partial.sum(left);
                    partial.reverse(isa, left, cotangents, da, gathered.as_deref_mut());
                }
                if let (Some(db), Some(gathered)) = (&mut self.db, &gathered) {
                    for (p, &shares) in gathered.iter().enumerate() {
                        accumulate(&mut db.row(p)[j..j + W], shares);
                    }
                }
                partial.missing
            });
        }
        Ok(())
    }
}

/// `W` columns of the right operand, with the running sums of one row against them.
struct PartialSums<'a, A: Algebra, const W: usize> {
    algebra: &'a A,
    right: &'a [[A::Value; W]],
    /// For each term, the sum of its block as far as that term.
    sums: &'a mut [[A::Value; W]],
    /// For each block but the first, the sum of those before it.
    before: &'a mut [[A::Value; W]],
    missing: [bool; 2],
}

impl<A: Algebra, const W: usize> PartialSums<'_, A, W> {
    #[inline(always)]
    fn term(&self, left: MatRef<'_, A::Value>, p: usize) -> [A::Value; W] {
        let (left, mut term) = (left.get(0, p), self.right[p]);
        for lane in 0..W {
            term[lane] = self.algebra.mul(left, term[lane]);
        }
        term
    }

    #[inline(always)]
    fn add(&self, mut earlier: [A::Value; W], later: [A::Value; W]) -> [A::Value; W] {
        for lane in 0..W {
            earlier[lane] = self.algebra.add(earlier[lane], later[lane]);
        }
        earlier
    }

    /// Passes the cotangent `g` through one ⊕. The earlier operand's share stays in `g`, and the later
    /// one's is returned.
    #[inline(always)]
    fn share(
        &mut self,
        g: &mut [A::Value; W],
        [earlier, later]: [[A::Value; W]; 2],
    ) -> [A::Value; W] {
        let (mut to_later, mut missing) = (*g, false);
        for lane in 0..W {
            let derivatives = self.algebra.add_derivatives(earlier[lane], later[lane]);
            missing |= derivatives.is_none();
            let [by_earlier, by_later] = derivatives.unwrap_or([A::Value::zero(); 2]);
            (g[lane], to_later[lane]) = (chain(g[lane], by_earlier), chain(g[lane], by_later));
        }
        self.missing[0] |= missing;
        to_later
    }

    #[inline(always)]
    fn sum(&mut self, left: MatRef<'_, A::Value>) {
        let (k, mut total) = (self.right.len(), [A::Value::zero(); W]);
        for block in 0..k / BLOCK {
            let sum = self.sum_block(left, block * BLOCK, BLOCK);
            self.before[block] = total;
            total = if block == 0 { sum } else { self.add(total, sum) };
        }
        if k % BLOCK > 0 {
            self.sum_block(left, k - k % BLOCK, k % BLOCK);
            self.before[k / BLOCK] = total;
        }
    }

    #[inline(always)]
    fn sum_block(&mut self, left: MatRef<'_, A::Value>, start: usize, len: usize) -> [A::Value; W] {
        let mut sum = self.term(left, start);
        self.sums[start] = sum;
        for later in 1..len {
            sum = self.add(sum, self.term(left, start + later));
            self.sums[start + later] = sum;
        }
        sum
    }

    /// The first block and its first term are never skipped, so that missing derivatives are seen.
    #[inline(always)]
    fn reverse<S: Isa>(
        &mut self,
        isa: S,
        left: MatRef<'_, A::Value>,
        mut g: [A::Value; W],
        mut da: Option<&mut [A::Value]>,
        mut db: Option<&mut [[A::Value; W]]>,
    ) {
        let k = self.right.len();
        for block in (0..k.div_ceil(BLOCK)).rev() {
            let terms = block * BLOCK..k.min((block + 1) * BLOCK);
            let mut to_block = g;
            if block > 0 {
                to_block = self.share(&mut g, [self.before[block], self.sums[terms.end - 1]]);
                if is_zero(&to_block) {
                    continue;
                }
            }
            for p in terms.clone().rev() {
                let mut to_term = to_block;
                if p > terms.start {
                    to_term = self.share(&mut to_block, [self.sums[p - 1], self.term(left, p)]);
                }
                if p > 0 && is_zero(&to_term) {
                    continue;
                }
                let (mut to_left, mut to_right) = (to_term, to_term);
                let (left, right) = (left.get(0, p), self.right[p]);
                for lane in 0..W {
                    let derivatives = self.algebra.mul_derivatives(left, right[lane]);
                    self.missing[1] |= derivatives.is_none();
                    let [by_left, by_right] = derivatives.unwrap_or([A::Value::zero(); 2]);
                    to_left[lane] = chain(to_term[lane], by_left);
                    to_right[lane] = chain(to_term[lane], by_right);
                }
                if let Some(db) = &mut db {
                    accumulate(&mut db[p], to_right);
                }
                if let Some(da) = &mut da {
                    let mut total = Vector::splat(isa, A::Value::zero());
                    for lanes in to_left.chunks(isa.lanes::<A::Value>()) {
                        total = total + Vector::load(isa, lanes);
                    }
                    da[p] += total.reduce_sum();
                }
            }
        }
    }
}

/// `gradient · derivative`, where a 0 on either side wins over an infinity or a NaN on the other.
#[inline(always)]
pub fn chain<T: Value>(gradient: T, derivative: T) -> T {
    if gradient.is_zero() | derivative.is_zero() { T::zero() } else { gradient * derivative }
}

#[inline(always)]
fn is_zero<T: Zero, const W: usize>(values: &[T; W]) -> bool {
    let mut all = true;
    for value in values {
        all &= value.is_zero();
    }
    all
}

#[inline(always)]
fn accumulate<T: Value, const W: usize>(sums: &mut [T], mut shares: [T; W]) {
    for lane in 0..W {
        shares[lane] += sums[lane];
    }
    sums.copy_from_slice(&shares);
}
