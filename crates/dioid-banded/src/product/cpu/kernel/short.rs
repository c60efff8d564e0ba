//! Short sums and few lines, in blocks of a few lines by a few vectors.

use dioid_cpu::matrix::MatMut;
use dioid_cpu::simd::{Isa, Real, Vector};

use super::terms::{Fold, LineRun, PanelTerms};
use crate::product::cpu::panel::ALIGN;

/// Fills the run. A block's sums stay in registers.
#[inline(always)]
pub fn fill<T: Real, S: Isa, K: Fold<T>>(isa: S, run: LineRun<'_, T, K>) {
    let LineRun { terms, fold, first, mut out } = run;
    let (lanes, mut x) = (Vector::<T, S>::LANES, 0);
    while x < out.cols() {
        let left = (out.cols() - x) / lanes;
        let mut out = out.block(0..out.rows(), x..out.cols());
        x += lanes
            * if const { S::REGISTERS >= 32 } && left >= 4 {
                column_of_blocks::<T, S, K, 4>(isa, terms, fold, first, x, &mut out)
            } else if const { Vector::<T, S>::LANES < ALIGN } || left >= 2 {
                // Only the widest vectors can leave an odd one at the end of a panel.
                column_of_blocks::<T, S, K, 2>(isa, terms, fold, first, x, &mut out)
            } else {
                column_of_blocks::<T, S, K, 1>(isa, terms, fold, first, x, &mut out)
            };
    }
}

/// Fills the first `V` vectors of each row of `out`, and gives `V`. They read so few columns of the
/// panels that those stay in the first-level cache.
#[inline(always)]
fn column_of_blocks<T: Real, S: Isa, K: Fold<T>, const V: usize>(
    isa: S,
    terms: &PanelTerms<'_, T>,
    fold: &K,
    first: usize,
    x: usize,
    out: &mut MatMut<'_, T>,
) -> usize {
    let (rows, mut row) = (out.rows(), 0);
    while row < rows {
        let (line, out) = (first + row, out.row_block(row..rows));
        row += if const { K::LINES == 4 && S::REGISTERS >= 32 } && rows - row >= 6 {
            block::<T, S, K, 6, V>(isa, terms, fold, line, x, out)
        } else if const { K::LINES == 4 } && rows - row >= 4 {
            block::<T, S, K, 4, V>(isa, terms, fold, line, x, out)
        } else if const { K::LINES == 2 } && rows - row >= 2 {
            block::<T, S, K, 2, V>(isa, terms, fold, line, x, out)
        } else {
            block::<T, S, K, 1, V>(isa, terms, fold, line, x, out)
        };
    }
    V
}

/// Fills the first `V` vectors of the first `L` rows of `out`, and gives `L`.
#[inline(always)]
fn block<T: Real, S: Isa, K: Fold<T>, const L: usize, const V: usize>(
    isa: S,
    terms: &PanelTerms<'_, T>,
    fold: &K,
    first: usize,
    x: usize,
    mut out: MatMut<'_, T>,
) -> usize {
    let (lanes, &PanelTerms { own, shared, .. }) = (Vector::<T, S>::LANES, terms);
    let mut states = [[fold.start(isa); V]; L];
    let last = own.last_start(V * lanes);
    for step in terms.steps_of(first..first + L) {
        let from = &shared.values[shared.index(0, step, x)..][..V * lanes];
        let index = Vector::splat(isa, T::from_index(step as i64));
        let mut b = [index; V];
        for v in 0..V {
            b[v] = Vector::load(isa, &from[v * lanes..]);
        }
        let mut at = own.index(first, step, x);
        for l in 0..L {
            if at <= last {
                let from = &own.values[at..at + V * lanes];
                for v in 0..V {
                    let a = Vector::load(isa, &from[v * lanes..]);
                    states[l][v] = fold.next(states[l][v], [a, b[v]], index);
                }
            }
            at = at.wrapping_add_signed(own.per_line);
        }
    }
    for l in 0..L {
        let to = &mut out.row(l)[..V * lanes];
        for v in 0..V {
            fold.finish(states[l][v]).store(&mut to[v * lanes..]);
        }
    }
    L
}
