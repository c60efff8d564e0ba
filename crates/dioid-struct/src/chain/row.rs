//! One row of a chain, and its hypergraph, which serves every form, quantity and schedule.
//!
//! ```text
//! state[0][to] = emissions[0, to] · start[to]
//! state[t][to] = emissions[t, to] · Σ_from state[t - 1][from] · transitions[from, to]
//! total        = Σ_tag state[n - 1][tag] · end[tag]
//! ```
//!
//! The lanes are the values of `to`. A dense step has a hyperedge for each `from`, and a banded one for each
//! diagonal. With [`Blocks`], each panel has hyperedges for its sources alone.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory::Result;

use self::TransitionForm::{Banded, Shared, Stepwise};
use super::blocks::{Blocks, PANEL, Panel};
use crate::backend::product;
use crate::backend::structures::{Decoded, Fault, Part, Verdict};
use crate::hypergraph::{
    Choices, Hyperedges, Hypergraph, Leaves, PartRun, Recurrence, StepSize, cell, run,
};

pub const EMISSIONS: usize = 0;
pub const TRANSITIONS: usize = 1;
pub const START: usize = 2;
pub const END: usize = 3;

/// How the scores of transitions are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransitionForm {
    /// `[C, C]` or `[B, C, C]`: a row's steps share one matrix.
    Shared,
    /// `[B, T - 1, C, C]`, or `[ΣT, C, C]` if the rows are packed.
    Stepwise,
    /// `[C, lu + ld + 1]`, as the data of a banded matrix.
    Banded { lu: isize, ld: isize },
}

impl fmt::Display for TransitionForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Shared => write!(f, "dense transitions"),
            Stepwise => write!(f, "edges"),
            Banded { lu, ld } => write!(f, "a band of lu = {lu} and ld = {ld}"),
        }
    }
}

#[derive(Clone)]
pub struct ChainRow {
    /// The number of steps.
    pub len: usize,
    pub tags: usize,
    pub form: TransitionForm,
    /// Whether the emissions are more than zeros that give the marginals their shape.
    pub has_emissions: bool,
    /// The allowed transitions, if they have been looked at and are few.
    pub blocks: Option<Arc<Blocks>>,
    /// The values of `from - to` that dense transitions allow, if they have been found to be a narrow band.
    pub narrow: Option<Range<isize>>,
}

impl ChainRow {
    pub fn with_len(&self, len: usize) -> Self {
        Self { len, ..self.clone() }
    }

    /// The values of `from - to` that a band stores inside the matrix.
    pub fn diagonals(&self, lu: isize, ld: isize) -> Range<isize> {
        let tags = isize::try_from(self.tags).unwrap_or(isize::MAX);
        lu.saturating_neg().max(1 - tags)..ld.saturating_add(1).min(tags)
    }

    /// The diagonals that a step has hyperedges for, if it has none for each source.
    pub fn band(&self) -> Option<Range<isize>> {
        match self.form {
            Banded { lu, ld } => Some(self.diagonals(lu, ld)),
            _ => self.narrow.clone(),
        }
    }

    /// About how many terms its sums have.
    pub fn terms(&self) -> usize {
        let sources = self.band().map_or(self.tags, |band| band.len());
        product(&[self.len, self.tags.max(16), sources.saturating_add(1)])
    }

    /// As [`Recurrence::decode`]. The dense backend inlines its visitors here, because its sweeps are so
    /// short that a call for each part would show.
    #[inline(always)]
    pub fn visit_path(&self, tags: &[i64], mut visit: impl FnMut(Part)) -> Decoded {
        let (tags, mut before, mut outside) = (&tags[..self.len], None, None);
        for (t, &tag) in tags.iter().enumerate() {
            let tag = Fault::unless_below(t, tag, "C", self.tags).map_err(|fault| {
                // Blank tags may have any padding, as other tags may.
                let is_blank = tags.iter().all(|&tag| tag == -1);
                if is_blank { Fault { verdict: Verdict::Blank, ..fault } } else { fault }
            })?;
            visit(Part::new(EMISSIONS, t * self.tags + tag));
            match before.map(|before| (before, self.transition(t, before, tag))) {
                None => visit(Part::new(START, tag)),
                Some((_, Some(part))) => visit(part),
                Some((before, None)) => outside = Some((t, before, tag)),
            }
            before = Some(tag);
        }
        before.into_iter().for_each(|tag| visit(Part::new(END, tag)));
        let Some((t, from, to)) = outside else { return Ok(()) };
        let text = format!("is {to}, but the transition from {from} lies outside the band");
        Err(Fault::impossible(t, text))
    }

    /// The transition into `step`, unless it lies outside the band.
    #[inline(always)]
    pub fn transition(&self, step: usize, from: usize, to: usize) -> Option<Part> {
        let offset = match self.form {
            Shared => from * self.tags + to,
            Stepwise => ((step - 1) * self.tags + from) * self.tags + to,
            Banded { lu, ld } => {
                let diagonal = Some(from as isize - to as isize)
                    .filter(|d| self.diagonals(lu, ld).contains(d))?;
                to * (lu + ld + 1) as usize + (diagonal + lu) as usize
            }
        };
        Some(Part::new(TRANSITIONS, offset))
    }

    /// The transitions of a band whose `from - to` is `diagonal`.
    fn diagonal(&self, diagonal: isize) -> Option<PartRun> {
        let [from, to] = [diagonal, -diagonal].map(|tag| tag.max(0) as usize);
        let stride =
            if let Banded { lu, ld } = self.form { (lu + ld) as usize } else { self.tags } + 1;
        Some(PartRun { first: self.transition(1, from, to)?, len: self.tags - from - to, stride })
    }

    /// The zeros that states need before and after them, for the transitions from outside the matrix.
    fn margin(&self) -> usize {
        let diagonals = self.band().unwrap_or_default();
        if diagonals.is_empty() { 0 } else { (-diagonals.start).max(diagonals.end - 1) as usize }
    }

    /// Loads the transitions into `steps`, none of which is 0. A band goes a diagonal at a time.
    fn load_transitions(&self, steps: Range<usize>, graph: &mut Hypergraph) -> Result<usize> {
        let (first, matrix) = (graph.zeros(0), self.tags.saturating_mul(self.tags));
        match (self.band(), &self.blocks) {
            _ if steps.is_empty() => {}
            (Some(diagonals), _) => {
                for diagonal in diagonals {
                    let Some(parts) = self.diagonal(diagonal) else { continue };
                    graph.zeros((-diagonal).max(0) as usize);
                    graph.load(Leaves::strided(parts.first, parts.len, parts.stride as isize))?;
                    graph.zeros(diagonal.max(0) as usize);
                }
            }
            (None, Some(blocks)) => {
                for Panel { tags, sources, .. } in blocks.panels() {
                    for from in sources {
                        let line = Part::new(TRANSITIONS, from * self.tags + tags.start);
                        graph.load(Leaves::adjacent(line, tags.len()))?;
                        graph.zeros(PANEL - tags.len());
                    }
                }
            }
            (None, None) => {
                let own = if self.form == Stepwise { steps.start - 1..steps.end - 1 } else { 0..1 };
                let start = Part::new(TRANSITIONS, own.start * matrix);
                graph.load(Leaves::adjacent(start, own.len().saturating_mul(matrix)))?;
            }
        }
        Ok(first)
    }
}

impl Recurrence for ChainRow {
    fn items(&self) -> usize {
        self.len
    }

    fn step_size(&self) -> Option<StepSize> {
        let Self { len, tags, form, .. } = *self;
        let edges = if form == Stepwise { tags.saturating_mul(tags) } else { 0 };
        (len > 0).then(|| {
            // A panel's heads and hyperedges take about as much room as its cells.
            let panels = if self.blocks.is_some() { tags } else { 0 };
            let cells =
                (StepSize::room(tags + self.margin()) + tags + panels).saturating_add(edges);
            StepSize { state: tags, cells }
        })
    }

    fn key(&self) -> Option<Vec<usize>> {
        Some(vec![self.len])
    }

    fn choices(&self, choices: &mut dyn Choices) -> Result<()> {
        let (tags, Some(transitions)) = (self.tags, self.len.checked_sub(1)) else { return Ok(()) };
        let of_tags = |input, t| PartRun::adjacent(Part::new(input, t * tags), tags);
        let of_pairs = |t| PartRun::adjacent(Part::new(TRANSITIONS, t * tags * tags), tags * tags);
        choices.add_run(1, of_tags(START, 0))?;
        choices.add_run(1, of_tags(END, 0))?;
        (0..self.len).try_for_each(|t| choices.add_run(1, of_tags(EMISSIONS, t)))?;
        match self.form {
            _ if transitions == 0 => Ok(()),
            Shared => choices.add_run(transitions, of_pairs(0)),
            Stepwise => (0..transitions).try_for_each(|t| choices.add_run(1, of_pairs(t))),
            Banded { lu, ld } => {
                let mut band = self.diagonals(lu, ld).filter_map(|at| self.diagonal(at));
                choices.add(transitions, &mut band)
            }
        }
    }

    fn is_masked_by_choices(&self) -> bool {
        true
    }

    fn build(&self, steps: Range<usize>, graph: &mut Hypergraph) -> Result<()> {
        if self.len == 0 {
            return graph.trivial();
        }
        let (tags, is_first, is_last) = (self.tags, steps.start == 0, steps.end == self.len);
        let mut load =
            |input, offset, len| graph.load(Leaves::adjacent(Part::new(input, offset), len));
        let emissions = load(EMISSIONS, steps.start * tags, steps.len() * tags)?;
        let start = load(START, 0, if is_first { tags } else { 0 })?;
        let end = load(END, 0, if is_last { tags } else { 0 })?;
        let entered = steps.start.max(1)..steps.end;
        let transitions = self.load_transitions(entered.clone(), graph)?;

        graph.cells(self.margin());
        let mut before = graph.cells(if is_first { 0 } else { tags + self.margin() });
        graph.entry = before..before + if is_first { 0 } else { tags };
        let (blocks, mut families) =
            (self.blocks.as_ref().filter(|_| self.band().is_none()), vec![]);
        for t in steps.clone() {
            let (here, emitted) =
                (graph.cells(tags + self.margin()), emissions + (t - steps.start) * tags);
            if let Some(blocks) = blocks.filter(|_| t > 0) {
                for Panel { tags, sources, values } in blocks.panels() {
                    let mut line = transitions + values.start;
                    families.clear();
                    for sources in sources.chunk_by(|a, b| a + 1 == *b) {
                        let (states, lines) =
                            (cell(before + sources[0]).by(1), run(line).by(PANEL as isize));
                        families.push(Hyperedges::product(states, lines).times(sources.len()));
                        line += sources.len() * PANEL;
                    }
                    graph.sum(
                        here + tags.start,
                        tags.len(),
                        &families,
                        Some(run(emitted + tags.start)),
                    )?;
                }
                before = here;
                continue;
            }
            let from_each = |states, matrix, count| {
                Hyperedges::product(states, run(matrix).by(tags as isize)).times(count)
            };
            let incoming = match self.band() {
                _ if t == 0 => Hyperedges::of(run(start)),
                Some(diagonals) => {
                    let states = run(before.wrapping_add_signed(diagonals.start)).by(1);
                    from_each(states, transitions, diagonals.len())
                }
                None => {
                    let matrix = if self.form == Stepwise { t - entered.start } else { 0 };
                    from_each(cell(before).by(1), transitions + matrix * tags * tags, tags)
                }
            };
            graph.sum(here, tags, &[incoming], Some(run(emitted)))?;
            before = here;
        }
        graph.exit = before..before + tags;
        if is_last {
            graph.total(&[Hyperedges::product(run(before).by(1), run(end).by(1)).times(tags)])?;
        }
        Ok(())
    }

    fn encode(&self, parts: &[Part], tags: &mut [i64]) {
        for part in parts.iter().filter(|part| part.input == EMISSIONS) {
            tags[part.offset / self.tags] = (part.offset % self.tags) as i64;
        }
    }

    fn decode(&self, tags: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        self.visit_path(tags, visit)
    }
}
