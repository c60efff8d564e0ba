//! The chain rule through the sums of a few results at a time.
//!
//! Each result is summed again in two levels: blocks of terms from left to right, and then the blocks
//! from left to right. Blocks do not wait for each other, and where ⊕ picks a term, the way back
//! skips nearly all of them.

use std::ops::Range;

use dioid_cpu::contract::read_rows;
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Vector};
use num_traits::Zero;

use super::{Algebra, Value, chain};

/// The most results that go back together.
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
pub struct Band<'a, 'b, A: Algebra> {
    pub algebra: &'a A,
    pub a: MatRef<'a, A::Value>,
    pub b: MatRef<'a, A::Value>,
    pub cotangent: MatRef<'a, A::Value>,
    pub da: Option<MatMut<'b, A::Value>>,
    pub db: Option<MatMut<'b, A::Value>>,
}

impl<A: Algebra> Band<'_, '_, A> {
    /// Adds to the gradients. Tells whether the derivatives of ⊕, and of ⊗, were missing.
    pub fn pull_back(mut self) -> Result<[bool; 2]> {
        let n = self.b.cols();
        let mut scratch = Scratch::matrix(scratch_rows(self.a.cols()), WIDTH.min(n))?;
        let [wide, narrow] = [n - n % WIDTH, n - n % NARROW];
        let mut missing = [false; 2];
        self.panels::<WIDTH>(0..wide, &mut scratch, &mut missing)?;
        self.panels::<NARROW>(wide..narrow, &mut scratch, &mut missing)?;
        self.panels::<1>(narrow..n, &mut scratch, &mut missing)?;
        Ok(missing)
    }

    fn panels<const W: usize>(
        &mut self,
        cols: Range<usize>,
        scratch: &mut [A::Value],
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
            gathered.iter_mut().for_each(|rows| rows.fill([A::Value::zero(); W]));
            read_rows(level, &self.b, 0, j, MatMut::new(right.as_flattened_mut(), k, W))?;
            *missing = dispatch!(level, |isa| {
                let (algebra, missing) = (self.algebra, [false; 2]);
                let mut panel = Panel { algebra, right, sums, before, missing };
                for i in 0..self.a.rows() {
                    let left = self.a.row_block(i..i + 1);
                    let mut cotangents = [A::Value::zero(); W];
                    for lane in 0..W {
                        cotangents[lane] = self.cotangent.get(i, j + lane);
                    }
                    let da = self.da.as_mut().map(|da| da.row(i));
                    panel.sum(left);
                    panel.go_back(isa, left, cotangents, da, gathered.as_deref_mut());
                }
                if let (Some(db), Some(gathered)) = (&mut self.db, &gathered) {
                    for (p, &shares) in gathered.iter().enumerate() {
                        accumulate(&mut db.row(p)[j..j + W], shares);
                    }
                }
                panel.missing
            });
        }
        Ok(())
    }
}

/// `W` columns of the right operand, with the running sums of one row against them.
struct Panel<'a, A: Algebra, const W: usize> {
    algebra: &'a A,
    right: &'a [[A::Value; W]],
    /// For each term, the sum of its block as far as that term.
    sums: &'a mut [[A::Value; W]],
    /// For each block but the first, the sum of those before it.
    before: &'a mut [[A::Value; W]],
    missing: [bool; 2],
}

impl<A: Algebra, const W: usize> Panel<'_, A, W> {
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

    /// Shares the cotangent `g` of a sum: the earlier operand's stays, and the later one's is returned.
    #[inline(always)]
    fn share(
        &mut self,
        g: &mut [A::Value; W],
        [earlier, later]: [[A::Value; W]; 2],
    ) -> [A::Value; W] {
        let (mut to_later, mut missing) = (*g, false);
        for lane in 0..W {
            let slopes = self.algebra.add_derivatives(earlier[lane], later[lane]);
            missing |= slopes.is_none();
            let [by_earlier, by_later] = slopes.unwrap_or([A::Value::zero(); 2]);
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
    fn go_back<S: Isa>(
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
                    let slopes = self.algebra.mul_derivatives(left, right[lane]);
                    self.missing[1] |= slopes.is_none();
                    let [by_left, by_right] = slopes.unwrap_or([A::Value::zero(); 2]);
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
