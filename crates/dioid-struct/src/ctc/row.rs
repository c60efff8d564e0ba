//! One row of CTC, and its hypergraph.
//!
//! After frame `t`, a path has finished `s` symbols and rests on a blank, or it is on symbol `s`. The lanes are
//! the values of `s`, and `differs[s]` is 1 or 0 as symbol `s` differs from the one before or not:
//!
//! ```text
//! blank[t][s]  = log_probs[t, blank]     · (blank[t - 1][s] + symbol[t - 1][s - 1])
//! symbol[t][s] = log_probs[t, target[s]] · (symbol[t - 1][s] + blank[t - 1][s] + symbol[t - 1][s - 1] · differs[s])
//! ```

use std::ops::Range;

use dioid_cpu::memory::{Result, collected};

use super::search;
use crate::backend::structures::{Decoded, Fault, Part};
use crate::hypergraph::{
    Choices, Hyperedges, Hypergraph, Leaves, OwnSearch, PartRun, Recurrence, StepSize, cell, run,
};

/// What all rows share.
#[derive(Clone, Copy, Debug)]
pub struct CtcSize {
    pub frames: usize,
    pub symbols: usize,
    pub blank: usize,
    /// The padded or the mean length of a target.
    pub usual_target: usize,
}

/// One row. It has no key, because its hypergraph depends on its target, which the next row will hardly share.
pub struct CtcRow {
    pub size: CtcSize,
    /// The number of frames.
    pub len: usize,
    pub target: Vec<usize>,
}

/// The score of a symbol at frame `t`.
fn score(t: usize, symbol: usize) -> Part {
    Part { input: 0, line: t, offset: symbol }
}

impl Recurrence for CtcRow {
    fn items(&self) -> usize {
        self.len
    }

    fn step_size(&self) -> Option<StepSize> {
        let symbols = self.target.len();
        let state = StepSize::room(symbols + 2) + StepSize::room(symbols);
        Some(StepSize { state, cells: state + symbols + 1 })
    }

    /// Each frame has the blank or one of the target's symbols. The score of any other symbol must not count,
    /// or it could keep a mask on all these from being taken out.
    fn choices(&self, choices: &mut dyn Choices) -> Result<()> {
        (0..self.len).try_for_each(|t| {
            let symbols = std::iter::once(&self.size.blank).chain(&self.target);
            choices.add(1, &mut symbols.map(|&symbol| PartRun::adjacent(score(t, symbol), 1)))
        })
    }

    fn is_masked_by_choices(&self) -> bool {
        true
    }

    fn build(&self, steps: Range<usize>, graph: &mut Hypergraph) -> Result<()> {
        let (target, len) = (&self.target, self.target.len());
        // A frame has its blanks and then its symbols. The blanks' last cell stays zero, for `symbol[-1]`.
        let symbols = graph.padded(len + 2);
        let pitch = symbols + graph.padded(len);
        let (initial, differs) = (graph.zeros(pitch), graph.zeros(len));
        graph.set_ones(initial..initial + 1)?;
        let mut at = differs;
        for distinct in target.chunk_by(|a, b| a != b) {
            graph.set_ones(at + 1..at + distinct.len())?;
            at += distinct.len();
        }
        graph.picks = collected(len, target.iter().copied())?;
        // A frame finishes at most one symbol, so only these values of `s` can be reached and still lead to
        // the end. The window starts on a whole vector.
        let lanes = graph.padded(1);
        let window =
            |t: usize| ((len + t).saturating_sub(self.len) / lanes * lanes).min(t + 1)..t + 1;
        let within = |t: usize, most: usize| window(t).start.min(most)..window(t).end.min(most);
        let mut scores = graph.zeros(0);
        for t in steps.clone() {
            let picked = within(t, len);
            graph.load(Leaves::adjacent(score(t, self.size.blank), 1))?;
            let first = score(t, picked.start);
            graph.load(Leaves { first, len: picked.len(), stride: None })?;
        }

        let mut before = initial;
        if steps.start > 0 {
            before = graph.cells(pitch);
            graph.entry = before..before + pitch;
        }
        for t in steps.clone() {
            let (here, low) = (graph.cells(pitch), window(t).start);
            let (blank, symbol) = (before + low, before + symbols + low);
            let [stay, rest, advance] =
                [symbol, blank, symbol - 1].map(|at| Hyperedges::of(run(at)));
            let skip = Hyperedges::product(advance.left, run(differs + low));
            let (blanks, picked) = (within(t, len + 1).len(), within(t, len).len());
            graph.sum(here + low, blanks, &[rest, advance], Some(cell(scores)))?;
            graph.sum(here + symbols + low, picked, &[stay, rest, skip], Some(run(scores + 1)))?;
            (before, scores) = (here, scores + 1 + picked);
        }
        graph.exit = before..before + pitch;
        if steps.end == self.len {
            let last_states = [before + len, before + symbols + len - 1];
            graph.total(&last_states.map(|at| Hyperedges::of(run(at))))?;
        }
        Ok(())
    }

    fn best(&self, search: OwnSearch<'_>, symbols: &mut [i64]) -> Result<Option<f64>> {
        let (live, padding) = symbols.split_at_mut(self.len);
        padding.fill(-1);
        search::best(search, self.size.blank, &self.target, live).map(Some)
    }

    fn encode(&self, parts: &[Part], symbols: &mut [i64]) {
        parts.iter().for_each(|part| symbols[part.line] = part.offset as i64);
    }

    fn decode(&self, symbols: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (mut rest, mut before, mut wrong) = (self.target.iter(), self.size.blank, None);
        for (t, &symbol) in symbols[..self.len].iter().enumerate() {
            let symbol = Fault::unless_below(t, symbol, "C", self.size.symbols)?;
            visit(score(t, symbol));
            if symbol != before && symbol != self.size.blank && rest.next() != Some(&symbol) {
                let text = || format!("is {symbol}, which does not come next in the target");
                wrong.get_or_insert_with(|| Fault::impossible(t, text()));
            }
            before = symbol;
        }
        if wrong.is_none() && rest.len() > 0 {
            let text =
                format!("is past the last frame, but the target has {} more symbols", rest.len());
            wrong = Some(Fault::impossible(self.len, text));
        }
        wrong.map_or(Ok(()), Err)
    }
}
