//! The results of a log product that the real product cannot give, each from its own largest term.
//!
//! A few terms dominate such a result. A max-plus product finds the largest, for a vector's worth of
//! columns at once, and only the terms that could be near it in some lane are exponentiated. A lane's
//! sum does not depend on its neighbours.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::logspace::negligible;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Split, Threads, pieces};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Mask, Real, Vector, for_vectors};

use crate::op::Gradients;

/// The work of one term of a result that is recomputed.
pub const EXACT_WORK: usize = 8;

/// The terms in a [`Panel`]. A byte indexes them.
const TERMS: usize = 256;

/// The rows that pass over a panel before the next one is packed.
const ROWS: usize = 64;

/// The rows whose maxima are taken together, which hides the latency of each.
const GROUP: usize = 4;

/// A vector's worth of the right operand's columns, with -inf for NaN and past the last column.
struct Panel<T: Real, S: Isa> {
    factors: [Vector<T, S>; TERMS],
    /// The largest lane of each factor.
    bounds: [T; TERMS],
}

impl<T: Real, S: Isa> Panel<T, S> {
    #[inline(always)]
    fn new(isa: S) -> Self {
        Self { factors: [Vector::of(isa, 0.0); TERMS], bounds: [T::zero(); TERMS] }
    }

    #[inline(always)]
    fn pack(&mut self, isa: S, b: MatRef<'_, T>) {
        let lowest = Vector::splat(isa, T::neg_infinity());
        for p in 0..b.rows() {
            let factor = lowest.max(Vector::load_or(isa, b.row(p), T::neg_infinity()));
            (self.factors[p], self.bounds[p]) = (factor, factor.reduce_max());
        }
    }

    /// The largest term of each row and column. NaN terms, which are -inf + inf, are left out.
    #[inline(always)]
    fn largest(&self, isa: S, rows: [&[T]; GROUP]) -> [Vector<T, S>; GROUP] {
        let factors = &self.factors[..rows[0].len()];
        let (mut tops, mut rows) = ([Vector::splat(isa, T::neg_infinity()); GROUP], rows);
        for row in &mut rows {
            *row = &row[..factors.len()];
        }
        for p in 0..factors.len() {
            for i in 0..GROUP {
                tops[i] = tops[i].max(Vector::splat(isa, rows[i][p]).add_beside_max(factors[p]));
            }
        }
        tops
    }

    /// Calls `visit` with the index of each term that may count beside `top`, and with
    /// `e^(term - top)`, which is 0 where it does not count. Nothing counts where `top` is NaN.
    #[inline(always)]
    fn weights(&self, row: &[T], top: Vector<T, S>, mut visit: impl FnMut(usize, Vector<T, S>)) {
        let isa = top.isa();
        // Comparisons are `>=`, because next to a huge `top` the margin rounds away.
        let least = top + Vector::of(isa, negligible::<T>());
        let floor = Vector::splat(isa, Vector::splat(isa, T::infinity()).min(least).reduce_min());
        // Most terms are ruled out by their bound, a vector of them at a time, and the rest one by one.
        let (mut counting, mut count) = ([0u8; TERMS], 0);
        for (word, (row, bounds)) in row.chunks(64).zip(self.bounds.chunks(64)).enumerate() {
            let (bounds, mut candidates) = (&bounds[..row.len()], 0u64);
            for_vectors::<T, S>(
                isa,
                row.len(),
                #[inline(always)]
                |at, n| {
                    let most = Vector::load_or(isa, &row[at..at + n], T::nan())
                        + Vector::load(isa, &bounds[at..at + n]);
                    candidates |= most.ge(floor).bits() << at;
                },
            );
            while candidates != 0 {
                let at = candidates.trailing_zeros() as usize;
                let term = Vector::splat(isa, row[at]) + self.factors[word * 64 + at];
                counting[count % TERMS] = (word * 64 + at) as u8;
                count += usize::from(term.ge(least).any());
                candidates &= candidates - 1;
            }
        }
        for &p in &counting[..count] {
            let p = usize::from(p);
            let term = Vector::splat(isa, row[p]) + self.factors[p];
            let counts = term.ge(least);
            visit(p, counts.keep(counts.keep(term - top).exp_in_range(0)));
        }
    }
}

/// Calls `f` on blocks of rows and columns of `out`, for a product of size `[m, k, n]`. Threads that share columns
/// each pack them, so a wide result is cut between its columns.
pub fn in_blocks<O: Split>(
    threads: Threads,
    [m, k, n]: [usize; 3],
    out: O,
    f: impl Fn([Range<usize>; 2], O) + Sync,
) -> Result<()> {
    let is_wide = n > m.max(MAX_LANES);
    let (cut, len, step, across): (fn(_) -> _, _, _, _) =
        if is_wide { (Cut::Cols, n, MAX_LANES, m) } else { (Cut::Rows, m, GROUP, n) };
    threads.runs(cut, len, step, (k * EXACT_WORK).saturating_mul(across), out, |run, out, _| {
        f(if is_wide { [0..m, run] } else { [run, 0..n] }, out);
        Ok(())
    })
}

/// Results of which some are to be computed.
pub trait Results<T: Real> {
    /// Those among up to one vector of columns whose largest term is wanted, and those whose sum is too.
    fn wanted<S: Isa>(&mut self, isa: S, row: usize, cols: Range<usize>) -> [Mask<T, S>; 2];

    /// Takes the largest terms and the sums of `e^(term - largest)`, which are 1 where the largest is
    /// infinite. Only what was `wanted` has a meaning.
    fn take<S: Isa>(
        &mut self,
        row: usize,
        cols: Range<usize>,
        wanted: [Mask<T, S>; 2],
        tops: Vector<T, S>,
        sums: Vector<T, S>,
    );
}

/// Computes the wanted `results` of the product of `a` and `b`, which have rows.
pub fn sums<T: Real>(level: Level, [a, b]: [MatRef<'_, T>; 2], results: &mut impl Results<T>) {
    dispatch!(level, |isa| {
        let (mut panel, nan) = (Panel::new(isa), Vector::splat(isa, T::nan()));
        let (mut rows, mut wanted) = ([0; ROWS], [[Mask::none(isa); 2]; ROWS]);
        let (mut tops, mut sums) = ([nan; ROWS], [nan; ROWS]);
        for cols in pieces(0..b.cols(), isa.lanes::<T>()) {
            let mut next = 0;
            while next < a.rows() {
                let mut count = 0;
                while next < a.rows() && count < ROWS {
                    wanted[count] = results.wanted(isa, next, cols.clone());
                    (rows[count], tops[count]) = (next, Vector::splat(isa, T::neg_infinity()));
                    sums[count] = Vector::of(isa, 0.0);
                    count += usize::from(wanted[count][0].any());
                    next += 1;
                }
                if count == 0 {
                    break;
                }
                for terms in pieces(0..a.cols(), TERMS) {
                    panel.pack(isa, b.block(terms.clone(), cols.clone()));
                    let a = a.block(0..a.rows(), terms);
                    for slots in pieces(0..count, GROUP) {
                        let mut group = [a.row(rows[slots.start]); GROUP];
                        for (member, slot) in slots.clone().enumerate() {
                            group[member] = a.row(rows[slot]);
                        }
                        let largest = panel.largest(isa, group);
                        for (member, slot) in slots.enumerate() {
                            let (top, mut sum) =
                                (tops[slot].max(largest[member]), Vector::of(isa, 0.0));
                            let summed = wanted[slot][1] & top.is_finite();
                            if summed.any() {
                                panel.weights(
                                    group[member],
                                    summed.select(top, nan),
                                    #[inline(always)]
                                    |_, weights| sum = sum + weights,
                                );
                            }
                            sums[slot] = sums[slot].mul_add((tops[slot] - top).exp_or_zero(), sum);
                            tops[slot] = top;
                        }
                    }
                }
                for slot in 0..count {
                    let sums = tops[slot].is_finite().select(sums[slot], Vector::of(isa, 1.0));
                    results.take(rows[slot], cols.clone(), wanted[slot], tops[slot], sums);
                }
            }
        }
    });
}

/// Gradients that split along the terms: the columns of the first, and the rows of the second.
pub struct ByTerms<'a, T>(pub Gradients<'a, T>);

impl<T: Real> Split for ByTerms<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (Cut::Rows(at) | Cut::Cols(at), (da, db)) = (cut, self.0);
        let (da, db) = (da.split(Cut::Cols(at)), db.split(Cut::Rows(at)));
        (Self((da.0, db.0)), Self((da.1, db.1)))
    }
}

/// Adds `scale · e^(term - top)` to the gradients of each term's two factors, for each result whose
/// `top` is not NaN.
pub fn spread<T: Real>(
    level: Level,
    [a, b]: [MatRef<'_, T>; 2],
    [tops, scales]: [MatRef<'_, T>; 2],
    (mut da, mut db): Gradients<'_, T>,
) {
    dispatch!(level, |isa| {
        let (mut panel, zero) = (Panel::new(isa), Vector::of(isa, 0.0));
        for cols in pieces(0..b.cols(), isa.lanes::<T>()) {
            for terms in pieces(0..a.cols(), TERMS) {
                let mut db = db.as_mut().map(|db| db.block(terms.clone(), cols.clone()));
                let mut is_packed = false;
                for i in 0..a.rows() {
                    let top = Vector::load_or(isa, &tops.row(i)[cols.clone()], T::nan());
                    if !top.is_finite().any() {
                        continue;
                    }
                    if !std::mem::replace(&mut is_packed, true) {
                        panel.pack(isa, b.block(terms.clone(), cols.clone()));
                    }
                    let scale = Vector::load(isa, &scales.row(i)[cols.clone()]);
                    let mut da = da.as_mut().map(|da| &mut da.row(i)[terms.clone()]);
                    panel.weights(
                        &a.row(i)[terms.clone()],
                        top,
                        #[inline(always)]
                        |p, weights| {
                            // A term of weight 0 gets nothing, even of an infinite cotangent.
                            let shares = weights.gt(zero).keep(weights * scale);
                            if let Some(da) = &mut da {
                                da[p] += shares.reduce_sum();
                            }
                            if let Some(db) = &mut db {
                                (Vector::load(isa, db.row(p)) + shares).store(db.row(p));
                            }
                        },
                    );
                }
            }
        }
    });
}
