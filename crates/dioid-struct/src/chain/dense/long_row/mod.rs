//! `log Z` and its gradients for one long row of few tags.
//!
//! All steps but the last are cut into *stretches*, which the lanes of a vector and the threads take side by side.
//! That is a parallel scan:
//!
//! ```text
//! for all stretches at once:   its transfer matrix, from each tag at its first step to each tag after its last
//! for one stretch after another: the forward and the backward message at each boundary, in log space
//! for all stretches at once:   the two ordinary sweeps between those messages
//! ```
//!
//! The first pass takes `C` times the arithmetic of a sweep, which few tags can afford. Everything is in f64. A
//! row that the stretches cannot follow gets a total of NaN, and no gradient.

mod bundle;

use dioid_cpu::memory::{self, Result};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::simd::{Level, Real};

use self::bundle::{Bundle, Matrix, Moves, TAGS, Tags};
use super::gradients::{ChainGradients, front};
use super::scores::ChainScores;
use super::trellis::keep_ends;
use crate::chain::row::{EMISSIONS, END, START};

/// The most steps of a stretch. Their forward sweep stays in L2, and outweighs the work at their boundaries.
const STRETCH: usize = 256;

pub fn log_partition<T: Real>(scores: &ChainScores<'_, T>, row: usize, len: usize) -> Result<f64> {
    Ok(LongRow::new(scores, row, len)?.map_or(f64::NAN, |row| row.log_z))
}

/// Gives `log Z`, and writes the gradients of `weight · log Z` to the row's part of those of the batch.
pub fn gradients<T: Real>(
    scores: &ChainScores<'_, T>,
    row: usize,
    len: usize,
    weight: f64,
    out: &mut ChainGradients<'_, T>,
) -> Result<f64> {
    let long = weight.is_finite().then(|| LongRow::new(scores, row, len)).transpose()?.flatten();
    let Some(long) = long else { return Ok(f64::NAN) };
    let (tags, marginals) = (scores.tags, long.marginals()?);
    let steps = scores.firsts[row] * tags..(scores.firsts[row] + len) * tags;
    let emissions = out.emissions.get_mut(steps).unwrap_or_default();

    let (mut rest, mut counts) =
        (&mut *emissions, memory::collected(long.bundles.len(), std::iter::repeat(None))?);
    let own =
        long.bundles.iter().map(|bundle| (bundle, front(&mut rest, bundle.steps().len() * tags)));
    parallel::for_each(own.zip(&mut counts).collect(), long.threads, |((bundle, out), counts)| {
        let ends = [&long.forward[bundle.first_stretch..], &marginals[bundle.first_stretch + 1..]];
        bundle
            .marginals(&long.moves, long.emissions, ends, weight, out)
            .map(|found| *counts = found)
    })?;
    let Some(counts) = counts.into_iter().collect::<Option<Vec<Matrix>>>() else {
        emissions.fill(T::zero());
        return Ok(f64::NAN);
    };

    let weighted = |marginals: &Tags| marginals.map(|marginal| T::of(weight * marginal));
    let [first, last] = [&marginals[0], &marginals[marginals.len() - 1]].map(weighted);
    keep_ends(out.ends, row, [true, false], &first[..tags]);
    keep_ends(out.ends, row, [false, true], &last[..tags]);
    emissions.iter_mut().skip((len - 1) * tags).zip(last).for_each(|(out, last)| *out = last);
    let matrix = if scores.has_own_matrices() { row } else { 0 };
    for (at, sum) in
        out.transitions.iter_mut().skip(matrix * tags * tags).take(tags * tags).enumerate()
    {
        *sum += T::of(weight * counts.iter().map(|own| own[at / tags][at % tags]).sum::<f64>());
    }
    Ok(long.log_z)
}

/// A row whose stretches have been joined.
struct LongRow<'a, T> {
    emissions: &'a [T],
    moves: Moves,
    bundles: Vec<Bundle>,
    threads: usize,
    /// For each stretch, in log space.
    transfers: Vec<Matrix>,
    /// At each stretch's first step and at the row's last, the scores of reaching each tag, without its emission.
    forward: Vec<Tags>,
    /// The last step's emissions and the `end`.
    last: Tags,
    log_z: f64,
}

impl<'a, T: Real> LongRow<'a, T> {
    fn new(scores: &'a ChainScores<'_, T>, row: usize, len: usize) -> Result<Option<Self>> {
        let (tags, level) = (scores.tags, Level::current());
        let emissions = &scores.inputs[EMISSIONS][scores.firsts[row] * tags..][..len * tags];
        let padded = |line: &[T]| -> Tags {
            std::array::from_fn(|tag| {
                line.get(tag).map_or(f64::NEG_INFINITY, |score| score.as_f64())
            })
        };
        let mut lines = scores.transitions(row, 1).chunks(tags);
        let matrix = std::array::from_fn(|_| padded(lines.next().unwrap_or_default()));
        let Some(moves) = Moves::new(level, tags, &matrix) else { return Ok(None) };

        let bundles = Bundle::covering(len - 1, level.lanes::<f64>(), STRETCH)?;
        let stretches = bundles.iter().map(|bundle| bundle.stretches).sum();
        let threads = Threads::ALL.count(len * tags * (tags + 8) * (tags + 8));
        let mut transfers = memory::collected(stretches, std::iter::repeat([[0.0; TAGS]; TAGS]))?;
        let (mut rest, mut taken) = (&mut transfers[..], memory::zeroed::<f64>(bundles.len())?);
        let own = bundles.iter().map(|bundle| (bundle, front(&mut rest, bundle.stretches)));
        parallel::for_each(own.zip(&mut taken).collect(), threads, |((bundle, out), taken)| {
            bundle.transfers(&moves, emissions, out).map(|found| *taken = found)
        })?;

        let mut log_z: f64 = taken.iter().sum();
        let (mut forward, mut latest) =
            (memory::with_capacity(stretches + 1)?, padded(scores.boundary(START, row)));
        for transfer in transfers.iter().map(Some).chain([None]) {
            log_z += centre(&mut latest[..tags]);
            forward.push(latest);
            let Some(transfer) = transfer else { break };
            let before = latest;
            (0..tags).for_each(|to| {
                latest[to] = log_sum(tags, |from| before[from] + transfer[from][to])
            });
        }
        let [mut emitted, end] =
            [&emissions[(len - 1) * tags..], scores.boundary(END, row)].map(padded);
        log_z += centre(&mut emitted[..tags]);
        let last: Tags = std::array::from_fn(|tag| emitted[tag] + end[tag]);
        log_z += log_sum(tags, |tag| latest[tag] + last[tag]);
        let row = Self { emissions, moves, bundles, threads, transfers, forward, last, log_z };
        Ok(log_z.is_finite().then_some(row))
    }

    /// The marginals at the steps of the [`forward`](Self::forward) messages.
    fn marginals(&self) -> Result<Vec<Tags>> {
        let (tags, mut backward) = (self.moves.tags, self.last);
        let mut all = memory::collected(self.forward.len(), self.forward.iter().copied())?;
        for (at, marginals) in all.iter_mut().enumerate().rev() {
            if let (Some(transfer), after) = (self.transfers.get(at), backward) {
                (0..tags).for_each(|from| {
                    backward[from] = log_sum(tags, |to| transfer[from][to] + after[to])
                });
            }
            centre(&mut backward[..tags]);
            let marginals = &mut marginals[..tags];
            marginals.iter_mut().zip(backward).for_each(|(score, onward)| *score += onward);
            centre(marginals);
            marginals.iter_mut().for_each(|score| *score = score.exp());
            let sum: f64 = marginals.iter().sum();
            marginals.iter_mut().for_each(|weight| *weight /= sum);
        }
        Ok(all)
    }
}

/// Takes the maximum out of some scores, and gives it. That is NaN unless it is finite.
fn centre(scores: &mut [f64]) -> f64 {
    let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    scores.iter_mut().for_each(|score| *score -= top);
    if top.is_finite() { top } else { f64::NAN }
}

/// `ln Σ exp(term(tag))`, which is NaN if a term is.
fn log_sum(tags: usize, term: impl Fn(usize) -> f64) -> f64 {
    let top = (0..tags).map(&term).fold(f64::MIN, f64::max);
    top + (0..tags).map(|tag| (term(tag) - top).exp()).sum::<f64>().ln()
}
