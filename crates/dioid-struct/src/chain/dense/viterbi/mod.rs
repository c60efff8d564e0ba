//! The best path.
//!
//! ```text
//! state[t][to] = max_from (state[t - 1][from] + transitions[from, to]) + emissions[t, to]
//! ```
//!
//! The forward sweep keeps no witnesses, which would halve its speed. The traceback finds again only
//! the one winner a step that the path needs.
//!
//! The path must be the one that the engine finds in f64, ties included. With f64 scores these are the
//! engine's own sums, in its order. With f32 scores every sum is rounded *up*, so that a state is an
//! upper bound, and `close_calls` decides in f64 the few steps at which the bounds leave doubt.
//!
//! | File | Job |
//! | --- | --- |
//! | `bounds` | the sums that round up |
//! | `rows` | the sweep with a row's tags in the lanes |
//! | `lanes` | the sweep with one row a lane, for many rows of few tags |
//! | `close_calls` | the exact path and score, from either |
//! | `single` | the whole search in f64, for a row of few tags that has few others to step with |

mod bounds;
mod close_calls;
mod lanes;
mod rows;
mod single;

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use self::lanes::BatchInLanes;
use super::gradients::front;
use super::moves::{Columns, Operand};
use super::scores::{ChainScores, LONG_ROW_TAGS};
use super::trellis::{RowGroup, for_groups, group_size};
use crate::chain::row::END;

/// Writes each row's best score, and its path over the -1s of its part of `paths`. A row that the engine
/// must search gets a score of NaN.
pub fn best_paths<T: Real>(
    scores: &ChainScores<'_, T>,
    best: &mut [f64],
    mut paths: &mut [i64],
) -> Result<()> {
    let size = group_size(scores);
    let common = (!scores.has_own_matrices()).then(|| Prepared::new(scores, 0)).transpose()?;
    let of_group = |(group, best): (usize, _)| {
        let [first, end] = [group, group + 1].map(|at| scores.firsts[scores.rows.min(at * size)]);
        (best, front(&mut paths, end - first))
    };
    for_groups(scores, best.chunks_mut(size).enumerate().map(of_group), |group, (best, paths)| {
        let mut rest = &mut **paths;
        let own = |row: usize| {
            &mut front(&mut rest, scores.firsts[row + 1] - scores.firsts[row])
                [..scores.lengths[row]]
        };
        let paths = &mut Vec::from_iter(group.rows.clone().map(own));
        match &common {
            Some(common) => common.search(group, best, paths)?,
            None => Prepared::new(scores, group.rows.start)?.search(group, best, paths)?,
        }
        for ((row, best), path) in group.rows.clone().zip(&mut **best).zip(paths) {
            if !is_clean(scores.boundary(END, row)) {
                *best = f64::NAN;
            }
            if !T::of(*best).is_finite() {
                path.fill(-1);
            }
        }
        Ok(())
    })
}

/// A max-plus product drops NaN, and so would hide it.
fn is_clean<T: Real>(scores: &[T]) -> bool {
    scores.iter().fold(true, |all, &score| all & (score < T::infinity()))
}

/// What the groups that have the same transitions need of them, if their steps share them too.
struct Prepared<T> {
    is_clean: bool,
    operand: Option<Operand<T>>,
    /// Absent for transitions in blocks, whose panels are nearly columns.
    columns: Option<Columns<T>>,
}

impl<T: Real> Prepared<T> {
    fn new(scores: &ChainScores<'_, T>, row: usize) -> memory::Result<Self> {
        let (layout, matrix) =
            (&scores.layout, scores.is_shared().then(|| scores.transitions(row, 1)));
        let dense = matrix.filter(|_| layout.blocks().is_none());
        Ok(Self {
            is_clean: matrix.is_none_or(is_clean),
            operand: matrix.map(|matrix| Operand::new(layout, matrix)).transpose()?,
            columns: dense.map(|matrix| Columns::new(layout, matrix)).transpose()?,
        })
    }

    fn search(
        &self,
        group: &RowGroup<'_, T>,
        best: &mut [f64],
        paths: &mut [&mut [i64]],
    ) -> memory::Result<()> {
        let tags = group.tags();
        let columns: Option<MatRef<'_, T>> =
            self.columns.as_ref().map(|all| all.values.mat(tags, tags));
        if !self.is_clean {
            best.fill(f64::NAN);
        } else if columns.is_some()
            && tags <= LONG_ROW_TAGS
            && group.len() <= single::ROWS * group.steps.len() * tags
        {
            for ((row, best), path) in group.rows.clone().zip(best).zip(paths) {
                *best = single::run(group.scores, row, path)?;
            }
        } else if let Some(lanes) = columns.and_then(|columns| BatchInLanes::new(group, columns)) {
            lanes.run(best, paths)?;
        } else {
            rows::run(group, self.operand.as_ref(), columns, best, paths)?;
        }
        Ok(())
    }
}
