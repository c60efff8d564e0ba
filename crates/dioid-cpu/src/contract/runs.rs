//! Witnesses of long sums, found in two steps.
//!
//! Tracking the winner at every term nearly halves a tile's speed. So tiles note only which run of
//! terms holds it, and the epilogue searches that run, once for each result.

use super::algebra::Algebra;
use super::output::{Epilogue, Sums};
use crate::dispatch;
use crate::matrix::{MatMut, MatRef};
use crate::parallel::{Cut, Split, pieces};
use crate::simd::{Isa, Lane, Level, MAX_LANES, Vector};
use crate::tuning::{LEAST_FOR_RUNS, RUN_TERMS as RUN, search_bytes};

/// Whether a product of size `[m, k, n]` gains by runs.
pub fn suits_runs(size: [usize; 3]) -> bool {
    size.into_iter().zip(LEAST_FOR_RUNS).all(|(len, least)| len >= least)
}

/// The epilogue that moves each witness of [`ByRuns`](super::ByRuns) on to its winner, and then runs another.
pub struct Search<'a, T, A, E> {
    pub algebra: A,
    /// The left operand, with rows.
    pub rows: MatRef<'a, T>,
    /// The right operand's transpose, with rows.
    pub columns: MatRef<'a, T>,
    /// What takes the block afterwards.
    pub then: E,
}

impl<T: Lane, A: Copy + Send, E: Split> Split for Search<'_, T, A, E> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { algebra, rows, columns, then } = self;
        let ((rows, later_rows), (columns, later_columns)) = match cut {
            Cut::Rows(_) => (rows.split(cut), (columns, columns)),
            Cut::Cols(at) => ((rows, rows), columns.split(Cut::Rows(at))),
        };
        let (then, later) = then.split(cut);
        (
            Self { algebra, rows, columns, then },
            Self { algebra, rows: later_rows, columns: later_columns, then: later },
        )
    }
}

impl<T: Lane, A: Algebra<T> + Copy + Send, E: Epilogue<T>> Epilogue<T> for Search<'_, T, A, E> {
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, T>) {
        let values = block.values.as_ref();
        if let Some(witnesses) = &mut block.witnesses {
            let rows = self.rows.row_block(row..row + values.rows());
            let columns = self.columns.row_block(col..col + values.cols());
            search_block(&self.algebra, rows, columns, values, witnesses);
        }
        self.then.finish(row, col, block);
    }
}

#[inline(never)]
fn search_block<T: Lane>(
    algebra: &impl Algebra<T>,
    rows: MatRef<'_, T>,
    columns: MatRef<'_, T>,
    values: MatRef<'_, T>,
    witnesses: &mut MatMut<'_, T>,
) {
    let width = (search_bytes() / size_of::<T>() / rows.cols()).max(MAX_LANES);
    dispatch!(Level::current(), |isa| for cols in pieces(0..values.cols(), width) {
        let columns = columns.row_block(cols.clone());
        for i in 0..values.rows() {
            let witnesses = &mut witnesses.row(i)[cols.clone()];
            search(isa, algebra, rows.row(i), columns, &values.row(i)[cols.clone()], witnesses);
        }
    });
}

/// Moves each witness of one row on to the first term of its run that equals its sum.
#[inline(always)]
fn search<T: Lane, S: Isa, A: Algebra<T>>(
    isa: S,
    algebra: &A,
    row: &[T],
    columns: MatRef<'_, T>,
    sums: &[T],
    witnesses: &mut [T],
) {
    let k = row.len();
    assert!(k >= RUN && columns.cols() == k && columns.has_rows() && columns.rows() == sums.len());
    for (j, (witness, &sum)) in witnesses.iter_mut().zip(sums).enumerate() {
        let Ok(first) = usize::try_from(witness.to_index()) else { continue };
        // A short last run is searched from further back, where all terms are worse.
        let first = first.min(k - RUN);
        let (a, b, mut equal) = (&row[first..][..RUN], &columns.row(j)[first..][..RUN], 0);
        for at in (0..RUN).step_by(isa.lanes::<T>()) {
            let terms = algebra.mul(Vector::load(isa, &a[at..]), Vector::load(isa, &b[at..]));
            equal |= terms.eq(Vector::splat(isa, sum)).bits() << at;
        }
        *witness =
            T::from_index((first + (equal | 1 << (RUN - 1)).trailing_zeros() as usize) as i64);
    }
}
