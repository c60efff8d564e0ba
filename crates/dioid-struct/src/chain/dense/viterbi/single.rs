//! The best path of one row of few tags, by the engine's own sums in f64.
//!
//! A step is then a short chain of dependent instructions, and anything around it would cost more than it does.
//! The row is not cut into stretches as for sums, because that would round the scores otherwise and so could
//! change which of two paths wins.

use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::Real;

use crate::chain::dense::scores::{ChainScores, LONG_ROW_TAGS};
use crate::chain::row::{END, START};

/// A group is searched row by row if no more than this many rows share its usual step.
pub const ROWS: usize = 4;

/// Writes the path, and gives its score or NaN.
pub fn run<T: Real>(scores: &ChainScores<'_, T>, row: usize, path: &mut [i64]) -> Result<f64> {
    match scores.tags {
        _ if path.is_empty() => Ok(0.0),
        ..=4 => search::<T, 4>(scores, row, path),
        _ => search::<T, LONG_ROW_TAGS>(scores, row, path),
    }
}

/// The same, with the tags padded to `N`.
fn search<T: Real, const N: usize>(
    scores: &ChainScores<'_, T>,
    row: usize,
    path: &mut [i64],
) -> Result<f64> {
    let padded = |line: &[T]| -> [f64; N] {
        std::array::from_fn(|tag| line.get(tag).map_or(f64::NEG_INFINITY, |score| score.as_f64()))
    };
    let mut lines = scores.transitions(row, 1).chunks(scores.tags);
    let matrix: [_; N] = std::array::from_fn(|_| padded(lines.next().unwrap_or_default()));
    let mut trellis = Scratch::matrix(path.len(), N)?;
    let (trellis, mut incoming) = (trellis.as_chunks_mut().0, padded(scores.boundary(START, row)));
    let mut is_clean = true;
    for (step, states) in trellis.iter_mut().enumerate() {
        let emissions = padded(scores.emissions(row, step));
        let own: [f64; N] = std::array::from_fn(|tag| incoming[tag] + emissions[tag]);
        is_clean &= own.iter().fold(true, |all, &state| all & (state < f64::INFINITY));
        (*states, incoming) = (own, [f64::NEG_INFINITY; N]);
        for (state, line) in own.iter().zip(&matrix) {
            for (best, term) in incoming.iter_mut().zip(line.map(|score| state + score)) {
                *best = if term > *best { term } else { *best };
            }
        }
    }
    if !is_clean {
        return Ok(f64::NAN);
    }

    let first_best = |states: &[f64; N], onward: &[f64; N]| {
        let terms = (0..N).map(|tag| (states[tag] + onward[tag], tag));
        terms.fold((f64::NEG_INFINITY, 0), |best, term| {
            std::hint::select_unpredictable(term.0 > best.0, term, best)
        })
    };
    let columns: [[f64; N]; N] = std::array::from_fn(|to| matrix.map(|line| line[to]));
    let end = padded(scores.boundary(END, row));
    let mut onward = &end;
    for (tag, states) in path.iter_mut().zip(&*trellis).rev() {
        let (_, best) = first_best(states, onward);
        (*tag, onward) = (best as i64, &columns[best]);
    }
    Ok(first_best(&trellis[path.len() - 1], &end).0)
}
