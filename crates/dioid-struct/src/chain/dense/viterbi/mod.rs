//! The best path.
//!
//! ```text
//! state[t][to] = max_from (state[t - 1][from] + moves[from, to]) + emissions[t, to]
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
//! | `rows` | the sweep with a row's tags in the lanes |
//! | `lanes` | the sweep with one row a lane, for many rows of few tags |
//! | `close_calls` | the exact path and score, from either |

mod close_calls;
mod lanes;
mod rows;

use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::simd::{Isa, Level, Real, Vector};
use dioid_cpu::transpose::transpose;
use dioid_tensor::Result;

use self::lanes::Lanes;
use super::handover;
use super::scores::{Part, Scores};
use super::trellis::{RARELY, for_groups, group_size};

/// Writes each row's best score, and its path over the -1s of its row of `paths`.
pub fn viterbi<T: Real>(scores: &Scores<'_, T>, best: &mut [f64], paths: &mut [i64]) -> Result<()> {
    let (size, steps, tags) = (group_size(&scores.form), scores.form.steps, scores.form.tags);
    let matrix = scores.form.is_factored().then(|| MatRef::new(scores.moves(0, 1), tags, tags));
    // A max-plus product drops NaN, and so would hide it.
    let shared = [matrix.map(|_| scores.moves(0, 1)), Some(scores.boundary(Part::End))];
    let is_clean = |line: &[T]| line.iter().fold(true, |all, &score| all & (score < T::infinity()));
    if !shared.into_iter().flatten().all(is_clean) {
        best.fill(f64::NAN);
        return handover::best(scores, best, paths);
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
        match columns.and_then(|columns| Lanes::new(group, columns)) {
            Some(lanes) => lanes.run(best, &mut paths)?,
            None => rows::run(group, packed.as_ref().zip(columns), best, &mut paths)?,
        }
        for (row, &best) in best.iter().enumerate() {
            if !T::of(best).is_finite() {
                paths.row(row).fill(-1);
            }
        }
        Ok(())
    })?;
    handover::best(scores, best, paths)
}

/// Whether states are upper bounds, and not the engine's own sums.
#[inline(always)]
const fn is_bounded<T>() -> bool {
    size_of::<T>() < size_of::<f64>()
}

/// Four roundings of f32, relative to the size of what is added.
const ROUNDINGS: f64 = 1.0 / (1 << 22) as f64;

/// `incoming + emission`. A bound also covers the rounding of the product that gave `incoming`.
#[inline(always)]
fn state<T: Real, S: Isa>(incoming: Vector<T, S>, emission: Vector<T, S>) -> Vector<T, S> {
    let (isa, sum) = (incoming.isa(), incoming + emission);
    if !is_bounded::<T>() {
        return sum;
    }
    // For a sum of -inf this is NaN, which `max` drops.
    let raised = (incoming.abs() + emission.abs()).mul_add(Vector::of(isa, ROUNDINGS), sum);
    Vector::splat(isa, T::neg_infinity()).max(raised)
}

/// Whether a step's bounds have their maximum taken out, which keeps their roundings small.
#[inline(always)]
fn is_centred<T>(step: usize) -> bool {
    is_bounded::<T>() && step.is_multiple_of(RARELY)
}

/// An upper bound on `state - top`, for a `top` that is no lower.
#[inline(always)]
fn centred<T: Real, S: Isa>(state: Vector<T, S>, top: Vector<T, S>) -> Vector<T, S> {
    let isa = state.isa();
    Vector::splat(isa, T::neg_infinity()).max((state - top) * Vector::of(isa, 1.0 - ROUNDINGS))
}

/// What a step's `best` term is sure to be above, whichever way it and its rivals were rounded.
#[inline(always)]
fn lowered<T: Real, S: Isa>(best: Vector<T, S>) -> Vector<T, S> {
    best.abs().mul_add(Vector::of(best.isa(), -ROUNDINGS), best)
}
