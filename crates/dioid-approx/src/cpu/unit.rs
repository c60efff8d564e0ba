//! What every multiplier provides.

use dioid_cpu::contract::Order;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::Threads;

/// The operands of `sums[i, j] = Σ lhs[i, p] (*) rhs[j, p]`, and the threads that may share the work.
#[derive(Clone, Copy)]
pub struct SumJob<'a, T> {
    pub lhs: MatRef<'a, T>,
    pub rhs: MatRef<'a, T>,
    /// Whether `lhs` is the weight.
    pub weight_first: bool,
    pub threads: Threads,
}

impl<T> SumJob<'_, T> {
    /// Reorders a pair from (activation, weight) to (`lhs`, `rhs`), or back.
    pub fn ordered<U>(&self, [first, second]: [U; 2]) -> [U; 2] {
        if self.weight_first { [second, first] } else { [first, second] }
    }
}

/// A multiplier's kernels.
pub trait Unit: Sync {
    /// About how many exact multiply-adds one product of a sum costs.
    fn work(&self) -> usize;

    /// The definition: `out[i] = x[i] (*) w[i]`.
    fn products(&self, x: &[f32], w: &[f32], out: &mut [f32]);

    /// The products of every pair of `operands`, with a row for each `x`.
    fn all_products(&self, operands: &[f32], out: &mut [f32]) {
        for (&x, row) in operands.iter().zip(out.chunks_exact_mut(operands.len())) {
            self.products(&vec![x; operands.len()], operands, row);
        }
    }

    /// The fast sums, of operands that are not empty and whose rows or columns are slices. A sum may be
    /// wrong if one of its own operands or products is huge or not finite. `zeros` tells whether `rhs`
    /// has a zero or a subnormal number.
    fn ordinary_sums(&self, job: SumJob<'_, f32>, zeros: bool, out: MatMut<'_, f32>) -> Result<()>;
}

/// The lines that are slices, in a matrix that has rows or columns: the longer ones if it has both.
pub fn contiguous_order(matrix: MatRef<'_, f32>) -> Order {
    let columns = matrix.t().has_rows() && (!matrix.has_rows() || matrix.rows() > matrix.cols());
    if columns { Order::Cols } else { Order::Rows }
}
