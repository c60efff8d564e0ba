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

mod bounds;
mod close_calls;
mod lanes;
mod rows;

use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::transpose::transpose;
use dioid_tensor::Result;

use self::lanes::BatchInLanes;
use super::scores::ChainScores;
use super::trellis::{for_groups, group_size};

/// Writes each row's best score, and its path over the -1s of its row of `paths`. A row that the engine
/// must search gets a score of NaN.
pub fn best_paths<T: Real>(
    scores: &ChainScores<'_, T>,
    best: &mut [f64],
    paths: &mut [i64],
) -> Result<()> {
    let (size, steps, tags) = (group_size(scores), scores.steps, scores.tags);
    let matrix = scores.is_shared.then(|| MatRef::new(scores.transitions(0, 1), tags, tags));
    // A max-plus product drops NaN, and so would hide it.
    let shared = [matrix.map(|_| scores.transitions(0, 1)), Some(&scores.end[..])];
    let is_clean = |line: &[T]| line.iter().fold(true, |all, &score| all & (score < T::infinity()));
    if !shared.into_iter().flatten().all(is_clean) {
        best.fill(f64::NAN);
        return Ok(());
    }
    let mut transposed = Scratch::matrix(if matrix.is_some() { tags } else { 0 }, tags)?;
    let columns = matrix.map(|matrix| {
        transpose(Level::current(), matrix, transposed.mat_mut(tags, tags));
        transposed.mat(tags, tags)
    });
    let packed = matrix.as_ref().map(|matrix| Packed::new(matrix)).transpose()?;
    let parts = best.chunks_mut(size).zip(paths.chunks_mut(size * steps));
    for_groups(scores, parts, |group, (best, paths)| {
        let mut paths = MatMut::new(paths, group.rows.len(), steps);
        match columns.and_then(|columns| BatchInLanes::new(group, columns)) {
            Some(lanes) => lanes.run(best, &mut paths)?,
            None => rows::run(group, packed.as_ref().zip(columns), best, &mut paths)?,
        }
        for (row, &best) in best.iter().enumerate() {
            if !T::of(best).is_finite() {
                paths.row(row).fill(-1);
            }
        }
        Ok(())
    })
}
