//! The CPU kernels.
//!
//! | Multiplier | Its sums are |
//! | --- | --- |
//! | truncated | one real product of operands that are [expanded](expanded) as they are packed |
//! | Mitchell | the contraction driver's, with tiles that add bit patterns |
//! | tables | rows of products, [laid out](lookup) once and added as vectors |

mod bytes;
mod conv;
mod expanded;
mod float;
mod lookup;
mod mitchell;
mod quantised;
mod special;
mod table;
mod truncated;

use dioid_cpu::contract::{Order, gather_rows};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::Threads;

pub use self::bytes::ByteTable;
pub use self::conv::Convolution;
pub use self::mitchell::Mitchell;
pub use self::quantised::{Quantised, Scale};
use self::special::Survey;
pub use self::table::FloatTable;
pub use self::truncated::Truncated;

/// The operands of `sums[i, j] = Σ lhs[i, p] (*) rhs[j, p]`.
#[derive(Clone, Copy)]
pub struct Factors<'a, T> {
    pub lhs: MatRef<'a, T>,
    pub rhs: MatRef<'a, T>,
    /// Whether `lhs` is the weight.
    pub weight_first: bool,
}

impl<T> Factors<'_, T> {
    /// What goes with `lhs` and `rhs`, from what goes with the activation and the weight, or the reverse.
    fn ordered<U>(&self, [first, second]: [U; 2]) -> [U; 2] {
        if self.weight_first { [second, first] } else { [first, second] }
    }
}

/// A multiplier's kernels.
pub trait Unit: Sync {
    /// About how many exact multiply-adds one product of a sum costs.
    fn work(&self) -> usize;

    /// The definition: `out[i] = x[i] (*) w[i]`.
    fn products(&self, x: &[f32], w: &[f32], out: &mut [f32]);

    /// The sums of factors that are not empty, and have rows or columns. A sum may be wrong if one of its
    /// own operands or products is huge or not finite. `zeros` tells whether `rhs` has a zero or a
    /// subnormal number.
    fn ordinary_sums(
        &self,
        factors: Factors<'_, f32>,
        zeros: bool,
        out: MatMut<'_, f32>,
        threads: Threads,
    ) -> Result<()>;
}

/// The sums of any factors.
pub fn sums(
    unit: &dyn Unit,
    factors: Factors<'_, f32>,
    mut out: MatMut<'_, f32>,
    threads: Threads,
) -> Result<()> {
    if factors.lhs.cols() == 0 {
        out.fill(0.0);
        return Ok(());
    }
    let (given, mut stores) = ([factors.lhs, factors.rhs], [None, None]);
    let mut dense = given;
    for ((dense, given), store) in dense.iter_mut().zip(&given).zip(&mut stores) {
        if !given.has_rows() && !given.t().has_rows() {
            *dense = gather_rows(given, store, threads)?;
        }
    }
    let (factors, [left, right]) =
        (Factors { lhs: dense[0], rhs: dense[1], ..factors }, dense.map(Survey::of));
    unit.ordinary_sums(factors, right.has_zeros(), out.reborrow(), threads)?;
    if left.is_ordinary_with(right) { Ok(()) } else { special::mend(unit, factors, out, threads) }
}

/// The lines that are slices, in a matrix that has rows or columns: the longer ones if it has both.
fn contiguous_order(matrix: MatRef<'_, f32>) -> Order {
    let columns = matrix.t().has_rows() && (!matrix.has_rows() || matrix.rows() > matrix.cols());
    if columns { Order::Cols } else { Order::Rows }
}
