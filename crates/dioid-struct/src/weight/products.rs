//! The two ways to multiply matrices of weights that have no kernel of their own: term by term, or as reals.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{Level, MAX_LANES};

use super::{Weight, sum};

/// Whether a product of size `[m, k, n]` is too thin to repay copying its operands.
pub fn is_thin(size: [usize; 3]) -> bool {
    size.into_iter().any(|side| side < 6)
}

/// `sums += lhs × rhs`, in loops that the compiler vectorises. `rhs` lies by rows, or else by columns while
/// `lhs` lies by rows.
#[inline(never)]
pub fn add_terms<W: Weight>(lhs: MatRef<'_, W>, rhs: MatRef<'_, W>, mut sums: MatMut<'_, W>) {
    dispatch!(Level::current(), |_isa| for i in 0..lhs.rows() {
        let sums = sums.row(i);
        if !rhs.has_rows() {
            for (j, sum) in sums.iter_mut().enumerate() {
                *sum = *sum + dot(lhs.row(i), rhs.t().row(j));
            }
            continue;
        }
        for p in 0..lhs.cols() {
            let factor = lhs.get(i, p);
            if !factor.is_zero() {
                for (sum, &x) in sums.iter_mut().zip(rhs.row(p)) {
                    *sum = *sum + factor * x;
                }
            }
        }
    });
}

#[inline(always)]
fn dot<W: Weight>(a: &[W], b: &[W]) -> W {
    let ((a, a_rest), (b, b_rest), mut sums) =
        (a.as_chunks::<4>(), b.as_chunks::<4>(), [W::ZERO; 4]);
    for (a, b) in a.iter().zip(b) {
        for lane in 0..4 {
            sums[lane] = sums[lane] + a[lane] * b[lane];
        }
    }
    sum(a_rest.iter().zip(b_rest).map(|(&a, &b)| a * b).chain(sums))
}

/// Matrices of reals, one above the other. They lie by rows or by columns, as the weights that they came from.
pub struct Planes {
    cells: Scratch<f64>,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Planes {
    /// `parts` gives a weight's real for each plane.
    pub fn new<W: Weight, const N: usize>(
        matrix: MatRef<'_, W>,
        parts: impl Fn(W) -> [f64; N],
    ) -> Result<Self> {
        let (rows, cols) = (matrix.rows(), matrix.cols());
        let mut cells = Scratch::new(N * rows * cols + MAX_LANES)?;
        let (lines, strides, pitch, plane) = match matrix.has_rows() {
            true => (matrix, [cols, 1], cols, rows * cols),
            false => (matrix.t(), [1, N * rows], N * rows, rows),
        };
        for line in 0..lines.rows() {
            for part in 0..N {
                let pairs = cells[part * plane + line * pitch..].iter_mut().zip(lines.row(line));
                pairs.for_each(|(cell, &weight)| *cell = parts(weight)[part]);
            }
        }
        Ok(Self { cells, shape: [N * rows, cols], strides })
    }

    pub fn matrix(&self) -> MatRef<'_, f64> {
        MatRef::strided(&self.cells, 0, self.shape, self.strides.map(|stride| stride as isize))
    }
}
