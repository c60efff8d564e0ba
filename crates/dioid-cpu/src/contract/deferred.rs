//! A product that is computed while others wait for memory.
//!
//! One row times a matrix in L2 uses each weight once, and leaves the multipliers idle half the time.
//! A tile here takes a term of such a product together with a term of a product of many rows.
//! Every sum has the bits that [`Packed::multiply`] gives it.

use super::pack::{DEPTH, Packed, panel_width};
use super::repeated::Accum;
use crate::dispatch;
use crate::matrix::{MatMut, MatRef};
use crate::simd::{Isa, Level, Real, Vector, opaque};

/// The rows of a tile of the deferred product, and the vectors of a panel.
const SIDE: usize = 4;
/// Both right operands must stay in L2, as the deferred one is read once for each tile of rows.
const MOST_BYTES: usize = 768 << 10;

/// `sums = lhs × rhs`, a tile at a time, and complete after [`finish`](Self::finish).
pub struct Deferred<'a, T> {
    lhs: MatRef<'a, T>,
    rhs: &'a Packed<T>,
    sums: MatMut<'a, T>,
    /// The corner of the next tile. The whole tiles before it, row by row, are done.
    next: [usize; 2],
}

/// Whether a product by `deferred` can run beside one-row products by `leading`, and gains by it.
pub fn suits_deferring<T: Real>(leading: &Packed<T>, deferred: &Packed<T>) -> bool {
    let (level, shapes) = (leading.level(), [leading.shape(), deferred.shape()]);
    let width = panel_width::<T>(level);
    let fits = |[k, n]: [usize; 2]| (1..=DEPTH).contains(&k) && n >= 2 * width;
    has_registers(level)
        && has_registers(deferred.level())
        && shapes.into_iter().all(fits)
        && shapes.iter().map(|[k, n]| k * n * size_of::<T>()).sum::<usize>() <= MOST_BYTES
}

/// Whether the level is AVX-512, which holds the 24 sums of a pair of tiles.
fn has_registers(level: Level) -> bool {
    level.lanes::<u8>() == 64
}

impl<'a, T: Real> Deferred<'a, T> {
    /// Computes nothing yet.
    ///
    /// # Panics
    /// If the sizes do not fit.
    pub fn new(lhs: MatRef<'a, T>, rhs: &'a Packed<T>, sums: MatMut<'a, T>) -> Self {
        let [k, n] = rhs.shape();
        assert!(lhs.has_rows() && lhs.cols() == k && sums.rows() == lhs.rows() && sums.cols() == n);
        Self { lhs, rhs, sums, next: [0, 0] }
    }

    /// Sets `sums` to `row` times the columns of `rhs` that start at `col`, and advances this product.
    ///
    /// # Panics
    /// As [`Packed::multiply`] does, or unless [`suits_deferring`] holds.
    pub fn beside(&mut self, row: &[T], (rhs, col): (&Packed<T>, usize), sums: &mut [T]) {
        let (width, [k, n]) = (panel_width::<T>(rhs.level()), rhs.shape());
        assert!(suits_deferring(rhs, self.rhs) && col.is_multiple_of(width));
        assert!(row.len() == k && col + sums.len() <= n);
        let mut at = 0;
        while at + 2 * width <= sums.len() && self.next[0] + SIDE <= self.lhs.rows() {
            let sums = &mut sums[at..at + 2 * width];
            dispatch!(rhs.level(), |isa| self.tiles(isa, row, (rhs, col + at), sums));
            let [i, j] = self.next;
            self.next =
                if j + 2 * width <= self.sums.cols() { [i, j + width] } else { [i + SIDE, 0] };
            at += 2 * width;
        }
        let rest = sums.len() - at;
        let sums = MatMut::new(&mut sums[at..], 1, rest);
        rhs.multiply(MatRef::new(row, 1, k), col + at, sums, Accum::Replace);
    }

    /// Computes what is left.
    pub fn finish(mut self) {
        let ([i, j], m, n) = (self.next, self.lhs.rows(), self.sums.cols());
        let whole = n - n % panel_width::<T>(self.rhs.level());
        let begun = if j > 0 { i + SIDE } else { i };
        for (rows, col) in [(0..i, whole), (i..begun, j), (begun..m, 0)] {
            let (lhs, sums) = (self.lhs.row_block(rows.clone()), self.sums.block(rows, col..n));
            self.rhs.multiply(lhs, col, sums, Accum::Replace);
        }
    }

    /// Two panels of the one-row product, and the next tile of this one.
    #[inline(always)]
    fn tiles<S: Isa>(&mut self, isa: S, row: &[T], (rhs, col): (&Packed<T>, usize), out: &mut [T]) {
        let lanes = Vector::<T, S>::LANES;
        if const { Vector::<T, S>::LANES * size_of::<T>() != 64 } {
            unreachable!("only AVX-512 suits deferring");
        }
        let ([i, j], width, depth) = (self.next, SIDE * lanes, self.lhs.cols());
        let leading = rhs.block(0..row.len(), col..col + 2 * width);
        let leading = [leading.panel(0).0, leading.panel(1).0];
        let panel = self.rhs.block(0..depth, j..j + width).panel(0).0;
        let rows: [_; SIDE] = std::array::from_fn(|r| opaque(self.lhs.row(i + r).as_ptr()));

        let zeros = [Vector::splat(isa, T::zero()); SIDE];
        let (mut wide, mut square) = ([zeros; 2], [zeros; SIDE]);
        macro_rules! lead {
            ($p:expr) => {
                let left = Vector::splat(isa, row[$p]);
                for q in 0..2 {
                    for v in 0..SIDE {
                        // SAFETY: `block` proved that both panels have a whole row for each of `row`.
                        let right = unsafe { Vector::read(isa, leading[q].add($p * width + v * lanes)) };
                        wide[q][v] = right.mul_add(left, wide[q][v]);
                    }
                }
            };
        }
        macro_rules! follow {
            ($p:expr) => {
                let mut right = zeros;
                for v in 0..SIDE {
                    // SAFETY: `block` proved that the panel has `depth` whole rows.
                    right[v] = unsafe { Vector::read(isa, panel.add($p * width + v * lanes)) };
                }
                for r in 0..SIDE {
                    // SAFETY: each row of `lhs` has `depth` values.
                    let left = Vector::splat(isa, unsafe { *rows[r].add($p) });
                    for v in 0..SIDE {
                        square[r][v] = left.mul_add(right[v], square[r][v]);
                    }
                }
            };
        }
        let both = depth.min(row.len());
        for p in 0..both {
            lead!(p);
            follow!(p);
        }
        for p in both..row.len() {
            lead!(p);
        }
        for p in both..depth {
            follow!(p);
        }
        for v in 0..SIDE {
            for q in 0..2 {
                wide[q][v].store(&mut out[q * width + v * lanes..][..lanes]);
            }
            for r in 0..SIDE {
                square[r][v].store(&mut self.sums.row(i + r)[j + v * lanes..][..lanes]);
            }
        }
    }
}
