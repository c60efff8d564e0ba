//! A batch of matrix products.

use std::ops::Range;

use dioid_cpu::contract::{
    Contraction, Kernel, LaneBatch, Rounded, Widened, lane_groups, suits_lanes,
};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Level;

use super::matrices::Matrices;
use crate::dtype::FloatElement;
use crate::op::ForwardContext;
use crate::{Element, Result};

/// The first two inputs of a product or of its gradient, whose batch axes are equal.
pub struct Operands<'a, T> {
    /// The left matrices.
    pub lhs: Matrices<'a, T>,
    /// The right matrices.
    pub rhs: Matrices<'a, T>,
    /// The number of products.
    pub count: usize,
    /// `[m, k, n]`.
    pub size: [usize; 3],
}

impl<'a, T: Element> Operands<'a, T> {
    /// The operands of a running operation.
    pub fn new(cx: &ForwardContext<'a>) -> Result<Self> {
        let (lhs, rhs) = (Matrices::new(cx.input(0)?)?, Matrices::new(cx.input(1)?)?);
        let ([m, k], [_, n]) = (lhs.shape(), rhs.shape());
        Ok(Self { count: lhs.count(), size: [m, k, n], lhs, rhs })
    }
}

impl<F: FloatElement> Operands<'_, F> {
    /// Writes the products `items` by `kernel` to the rows of `out`.
    #[inline(never)]
    pub fn multiply(
        &self,
        kernel: &dyn Kernel<F::Wide>,
        items: Range<usize>,
        mut out: MatMut<'_, F>,
        threads: Threads,
    ) -> memory::Result<()> {
        let level = Level::current();
        if !suits_lanes::<F::Wide>(level, self.count, self.size, 1) {
            return items.enumerate().try_for_each(|(slot, item)| {
                let (a, b) = (Widened(self.lhs.get(item)), Widened(self.rhs.get(item)));
                let out = out.item(slot, self.size[0], self.size[2]);
                Contraction::new(kernel, &a, &b).threads(threads).write_rounded(out)
            });
        }
        let mut batch = LaneBatch::new(level, kernel, self.size)?;
        for (slots, items) in lane_groups::<F::Wide>(level, items) {
            self.lhs.interleave(items.clone(), &mut batch.lhs)?;
            self.rhs.interleave(items, &mut batch.rhs)?;
            match F::as_wide_mut(out.row_block(slots.clone())) {
                Ok(sums) => batch.run(kernel, slots.len(), Some(sums), &mut ()),
                Err(out) => batch.run(kernel, slots.len(), None, &mut Rounded(out)),
            }
        }
        Ok(())
    }
}

/// An output as one row for each of `count` products.
pub fn by_item<T: Copy>(out: &mut [T], count: usize) -> MatMut<'_, T> {
    MatMut::new(out, count, out.len().checked_div(count).unwrap_or(0))
}
