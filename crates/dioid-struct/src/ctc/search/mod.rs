//! Forced alignment in bounded memory.
//!
//! The states are those of the [hypergraph](super::row), in *pairs*: pair `s` is the blank before symbol `s` and
//! that symbol. A frame moves a path up by at most one pair. So of the frames that end in a known pair, each has a
//! *window* of pairs that can lead there, and it narrows to a point.
//!
//! ```text
//! trace(frames, the states before them, the state that they end in):
//!   if the windows are small: keep every frame's states, and follow the path back
//!   otherwise: sweep the frames, and keep the states before each of some parts
//!              trace each part, last to first, which gives the state that the one before it ends in
//! ```
//!
//! A part of `K` frames has windows of at most `K` pairs, so tracing the parts adds little to the first sweep.

mod sweep;

use std::ops::Range;

use dioid_cpu::memory::{Result, Scratch, collected};

use self::sweep::{BLOCK, Sweep};
use crate::hypergraph::OwnSearch;

/// Frames whose windows hold up to this many pairs, 256 KiB, are kept whole.
const KEPT_PAIRS: usize = 1 << 14;

const NONE: f64 = f64::NEG_INFINITY;

/// The best scores of a window of pairs, after some frame.
struct States {
    pairs: Range<usize>,
    blanks: Scratch<f64>,
    symbols: Scratch<f64>,
}

impl States {
    fn new(pairs: Range<usize>) -> Result<Self> {
        Ok(Self { blanks: Scratch::new(pairs.len())?, symbols: Scratch::new(pairs.len())?, pairs })
    }

    /// The blank and the symbol of a pair. Outside the window they cannot be reached, or do not matter.
    #[inline(always)]
    fn get(&self, pair: usize) -> [f64; 2] {
        let at = pair.wrapping_sub(self.pairs.start);
        if at < self.pairs.len() { [self.blanks[at], self.symbols[at]] } else { [NONE; 2] }
    }
}

/// One state of a path.
#[derive(Clone, Copy)]
struct State {
    pair: usize,
    is_symbol: bool,
}

/// Where the trace of some frames has to end.
#[derive(Clone, Copy)]
struct Goal {
    /// The number of frames up to there.
    frames: usize,
    pair: usize,
}

impl Goal {
    /// The pairs that matter after so many `frames`. One more is kept, for a row that ends on its last symbol.
    fn window(self, frames: usize) -> Range<usize> {
        self.pair.saturating_sub(self.frames - frames + 1)..self.pair.min(frames) + 1
    }
}

/// Gives the best score, and if that is finite writes each frame's symbol to `path`.
pub fn best(
    search: OwnSearch<'_>,
    blank: usize,
    target: &[usize],
    path: &mut [i64],
) -> Result<f64> {
    if target.len() > path.len() {
        return Ok(NONE);
    }
    // The last pair has only a blank. Its symbol is never read.
    let symbols = collected(target.len() + 1, target.iter().copied().chain([blank]))?;
    let repeats = (0..symbols.len()).map(|pair| pair > 0 && symbols[pair] == symbols[pair - 1]);
    let skips = collected(symbols.len(), repeats.map(|repeats| if repeats { NONE } else { 0.0 }))?;
    let mut first = States::new(0..1)?;
    (first.blanks[0], first.symbols[0]) = (0.0, NONE);
    let (frames, pairs) = (0..path.len(), Pairs { search, blank, symbols, skips });
    let end = State { pair: target.len(), is_symbol: false };
    let mut trace = Trace { pairs: &pairs, sweep: None, path, end, score: None };
    trace.through(frames, &first, search.bytes / 2)?;
    Ok(trace.score.unwrap_or(NONE))
}

/// A row's pairs, and its scores.
struct Pairs<'a> {
    search: OwnSearch<'a>,
    blank: usize,
    symbols: Vec<usize>,
    /// What it adds to reach each symbol straight from the one before: 0, or -inf if they are equal.
    skips: Vec<f64>,
}

/// The path, as far as it has been traced from the last frame back.
struct Trace<'a> {
    pairs: &'a Pairs<'a>,
    /// It is made on its first use, as a short row has none.
    sweep: Option<Sweep<'a>>,
    path: &'a mut [i64],
    /// The state after the last frame that is still to be traced.
    end: State,
    /// It is known once the last frame has been reached, and NaN once a score of NaN or +inf has been read.
    score: Option<f64>,
}

impl Trace<'_> {
    /// Traces some frames, with `bytes` for the states that are kept between their parts.
    fn through(&mut self, frames: Range<usize>, before: &States, bytes: usize) -> Result<()> {
        let goal = Goal { frames: frames.end, pair: self.end.pair };
        let width = goal.pair + 1 - goal.window(frames.start).start;
        if frames.len() <= 2 * BLOCK || frames.len().saturating_mul(width) <= KEPT_PAIRS {
            return self.keeping_all(frames, before, goal);
        }
        // Parts that are far shorter than the window would save less time than their memory takes.
        let parts = (bytes / size_of::<[f64; 2]>() / width).max(2);
        let part = frames.len().div_ceil(parts).max(width / 16).next_multiple_of(BLOCK);
        let part = part.max(2 * BLOCK);
        let sweep = match &mut self.sweep {
            Some(sweep) => sweep,
            absent => absent.insert(Sweep::new(self.pairs)?),
        };
        let mut kept = Vec::new();
        for first in frames.clone().step_by(part).take_while(|first| first + part < frames.end) {
            match sweep.run(first..first + part, kept.last().unwrap_or(before), goal)? {
                Some(states) => kept.push(states),
                None => {
                    self.score = Some(f64::NAN);
                    return Ok(());
                }
            }
        }
        for first in frames.clone().step_by(part).rev() {
            if self.score.is_some_and(|score| !score.is_finite()) {
                break;
            }
            let (own, states) = (first..frames.end.min(first + part), kept.pop());
            self.through(own, states.as_ref().unwrap_or(before), bytes / 2)?;
        }
        Ok(())
    }

    /// Traces some frames through a table of all their states.
    fn keeping_all(&mut self, frames: Range<usize>, before: &States, goal: Goal) -> Result<()> {
        let Pairs { search, blank, ref symbols, ref skips } = *self.pairs;
        // A line has the blanks and then the symbols, each after a spare cell that stays -inf.
        let lowest = goal.window(frames.start).start;
        let (width, at) = (goal.pair + 2 - lowest, |pair: usize| pair + 1 - lowest);
        let mut table = Scratch::filled((frames.len() + 1) * 2 * width, NONE)?;
        for pair in lowest..=goal.pair {
            [table[at(pair)], table[width + at(pair)]] = before.get(pair);
        }
        let (mut emitted, mut of_blank) = (Scratch::new(width)?, [0.0]);
        for (line, frame) in frames.clone().enumerate() {
            let window = goal.window(frame + 1);
            let is_clean = search.scores.pick(frame, &symbols[window.clone()], &mut emitted)
                & search.scores.pick(frame, &[blank], &mut of_blank);
            if !is_clean {
                self.score = Some(f64::NAN);
                return Ok(());
            }
            let (first, len) = (at(window.start), window.len());
            let (old, new) = table[line * 2 * width..].split_at_mut(2 * width);
            let (blanks, own) = new.split_at_mut(width);
            let (blanks, own) = (&mut blanks[first..][..len], &mut own[first..][..len]);
            let [rests, advances, stays] =
                [first, width + first - 1, width + first].map(|first| &old[first..][..len]);
            let (skips, emitted) = (&skips[window], &emitted[..len]);
            let max = |a: f64, b: f64| if b > a { b } else { a };
            for s in 0..len {
                blanks[s] = max(rests[s], advances[s]) + of_blank[0];
                own[s] = max(max(stays[s], rests[s]), advances[s] + skips[s]) + emitted[s];
            }
        }

        // The first best way into a state, in the order of the hypergraph's hyperedges.
        let source = |line: usize, State { pair, is_symbol }: State| {
            let old = &table[line * 2 * width..];
            let (rest, advance) = (old[at(pair)], old[width + at(pair) - 1]);
            let (stay, advance) = if is_symbol {
                (old[width + at(pair)], advance + skips[pair])
            } else {
                (NONE, advance)
            };
            if advance > stay.max(rest) {
                (advance, State { pair: pair - 1, is_symbol: true })
            } else {
                (stay.max(rest), State { pair, is_symbol: is_symbol && stay >= rest })
            }
        };
        if self.score.is_none() {
            // A row ends in either state that leads into its last blank.
            let (score, end) = source(frames.len(), self.end);
            (self.score, self.end) = (Some(score), end);
            if !score.is_finite() {
                return Ok(());
            }
        }
        for (line, frame) in frames.enumerate().rev() {
            let State { pair, is_symbol } = self.end;
            self.path[frame] = if is_symbol { symbols[pair] } else { blank } as i64;
            self.end = source(line, self.end).1;
        }
        Ok(())
    }
}
