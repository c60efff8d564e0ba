//! The best scores of a window of pairs, many frames on.
//!
//! Each lane has its own *strip* of consecutive pairs, so a pair's neighbour is in the vector before, and nothing
//! crosses lanes. A strip starts [`BLOCK`] pairs early, which is as far as a block of frames can carry a score, so
//! strips need nothing from each other within a block. Threads take separate strips.
//!
//! ```text
//! for each block of frames
//!   for each vector of strips, on any thread
//!     for as many frames at a time as a vector has lanes
//!       for each pair: transpose those frames' scores, and take the pair through them in registers
//! ```

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::memory::{Result, Scratch, collected};
use dioid_cpu::parallel::{self, Cut};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Vector};
use dioid_cpu::transpose::{transpose, transposed};

use super::{Goal, NONE, Pairs, States};

/// The frames of a block, and the most pairs of a strip. Their ratio is the share of repeated work, twice over.
pub const BLOCK: usize = 64;
const STRIP: usize = 512;
/// The work of one pair and frame, in multiply-adds of a tuned product.
const PAIR_WORK: usize = 12;

pub struct Sweep<'a> {
    pairs: &'a Pairs<'a>,
    level: Level,
    /// The symbols that occur, the blank among them, and each pair's place in that list.
    alphabet: Vec<usize>,
    letters: Vec<usize>,
}

impl<'a> Sweep<'a> {
    pub fn new(pairs: &'a Pairs<'a>) -> Result<Self> {
        let (symbols, len) = (pairs.symbols.iter().copied(), pairs.symbols.len());
        let mut alphabet = collected(len, symbols.clone())?;
        alphabet.sort_unstable();
        alphabet.dedup();
        let letters = collected(len, symbols.map(|own| alphabet.partition_point(|&s| s < own)))?;
        Ok(Self { pairs, level: Level::current(), alphabet, letters })
    }

    /// The states after some whole blocks of `frames`, unless a score is NaN or +inf.
    pub fn run(&self, frames: Range<usize>, before: &States, goal: Goal) -> Result<Option<States>> {
        let (search, letters) = (self.pairs.search, self.alphabet.len());
        let (threads, work) = (search.threads.awake(), BLOCK * PAIR_WORK);
        let count = threads.count(goal.window(frames.end).len() * work);
        parallel::in_pool(count, || {
            let (mut by_frame, mut table) =
                (Scratch::matrix(BLOCK, letters)?, Scratch::matrix(letters, BLOCK)?);
            let mut latest = None;
            for first in frames.step_by(BLOCK) {
                for (frame, line) in (first..).zip(by_frame.chunks_exact_mut(letters)) {
                    if !search.scores.pick(frame, &self.alphabet, line) {
                        return Ok(None);
                    }
                }
                transpose(self.level, by_frame.mat(BLOCK, letters), table.mat_mut(letters, BLOCK));

                let (before, window) =
                    (latest.as_ref().unwrap_or(before), goal.window(first + BLOCK));
                let (len, lanes) = (window.len(), self.level.lanes::<f64>());
                let tasks = len.div_ceil(lanes * STRIP).next_multiple_of(count).max(1);
                let size = len.div_ceil(tasks).next_multiple_of(lanes).max(lanes);
                let mut after = States::new(window.clone())?;
                let out = [&mut after.blanks[..], &mut after.symbols[..]];
                threads.runs(Cut::Rows, len, size, work, out, |run, [blanks, symbols], _| {
                    let parts = blanks.chunks_mut(size).zip(symbols.chunks_mut(size));
                    let mut parts = (window.start + run.start..).step_by(size).zip(parts);
                    parts.try_for_each(|(pair, out)| self.strips(pair, before, &table, out))
                })?;
                latest = Some(after);
            }
            Ok(latest)
        })
    }

    /// Writes the pairs from `first` on after a block of frames, for which `table` has each letter's scores.
    fn strips(
        &self,
        first: usize,
        before: &States,
        table: &[f64],
        (blanks, symbols): (&mut [f64], &mut [f64]),
    ) -> Result<()> {
        let lanes = self.level.lanes::<f64>();
        let len = blanks.len().div_ceil(lanes);
        // Each pair has a vector of blanks, one of symbols and one of skips.
        let mut cells = Scratch::matrix(BLOCK + len, 3 * lanes)?;
        let mut letters = Scratch::matrix(BLOCK + len, lanes)?;
        let all = cells.chunks_exact_mut(3 * lanes).zip(letters.chunks_exact_mut(lanes));
        for (at, (cells, letters)) in all.enumerate() {
            for lane in 0..lanes {
                let pair = (first + lane * len + at).wrapping_sub(BLOCK);
                [cells[lane], cells[lanes + lane]] = before.get(pair);
                cells[2 * lanes + lane] = self.pairs.skips.get(pair).copied().unwrap_or(NONE);
                letters[lane] = self.letters.get(pair).copied().unwrap_or(0);
            }
        }
        let (table, of_blank) = (table.as_chunks().0, self.letters[self.letters.len() - 1]);
        dispatch!(self.level, |isa| advance(isa, &mut cells, &letters, table, of_blank));
        for (lane, out) in blanks.chunks_mut(len).zip(symbols.chunks_mut(len)).enumerate() {
            let own = cells[BLOCK * 3 * lanes..].chunks_exact(3 * lanes);
            for ((blank, symbol), cells) in out.0.iter_mut().zip(out.1).zip(own) {
                (*blank, *symbol) = (cells[lane], cells[lanes + lane]);
            }
        }
        Ok(())
    }
}

/// Takes a vector of strips through a block of frames.
#[inline(always)]
fn advance<S: Isa>(
    isa: S,
    cells: &mut [f64],
    letters: &[usize],
    table: &[[f64; BLOCK]],
    of_blank: usize,
) {
    let (lanes, none) = (isa.lanes::<f64>(), Vector::splat(isa, NONE));
    for group in 0..BLOCK / lanes {
        let (frame, mut blank_scores) = (group * lanes, [none; MAX_LANES]);
        for at in 0..lanes {
            blank_scores[at] = Vector::splat(isa, table[of_blank][frame + at]);
        }
        // The symbol of the pair before, as it was before each frame. The pairs that are skipped have gone stale.
        let mut neighbours = [none; MAX_LANES];
        let pairs = cells.chunks_exact_mut(3 * lanes).zip(letters.chunks_exact(lanes));
        for (cells, letters) in pairs.skip(frame) {
            let mut scores = [none; MAX_LANES];
            for lane in 0..lanes {
                scores[lane] = Vector::load(isa, &table[letters[lane]][frame..][..lanes]);
            }
            let (scores, skip) = (transposed(scores), Vector::load(isa, &cells[2 * lanes..]));
            let mut blank = Vector::load(isa, &cells[..lanes]);
            let mut symbol = Vector::load(isa, &cells[lanes..][..lanes]);
            for at in 0..lanes {
                let advance = std::mem::replace(&mut neighbours[at], symbol);
                let entered = blank.max(advance.add_beside_max(skip));
                symbol = symbol.max(entered).add_beside_max(scores[at]);
                blank = blank.max(advance) + blank_scores[at];
            }
            blank.store(&mut cells[..lanes]);
            symbol.store(&mut cells[lanes..][..lanes]);
        }
    }
}
