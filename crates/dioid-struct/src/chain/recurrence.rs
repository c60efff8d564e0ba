//! A chain as a model of the engine, which serves every form, quantity and schedule.

use std::fmt;
use std::ops::Range;

use dioid_cpu::memory;
#[cfg(feature = "cuda")]
use dioid_tensor::Tensor;
use dioid_tensor::op::Input;
use dioid_tensor::{Result, bail};

use crate::arguments::{read_lengths, read_rows};
#[cfg(feature = "cuda")]
use crate::engine::cuda::Opened;
use crate::engine::{
    Choices, Circuit, Decoded, Fault, Indices, Leaves, Model, Part, Parts, Row, Steps, Terms, cell,
    product, run,
};

pub const EMISSIONS: usize = 0;
pub const MOVES: usize = 1;
pub const START: usize = 2;
pub const END: usize = 3;

/// How the scores of moves are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moves {
    /// `[C, C]`.
    Shared,
    /// `[B, T - 1, C, C]`.
    Stepwise,
    /// `[C, lu + ld + 1]`, as the data of a banded matrix.
    Banded { lu: isize, ld: isize },
}

impl fmt::Display for Moves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared => write!(f, "dense transitions"),
            Self::Stepwise => write!(f, "edges"),
            Self::Banded { lu, ld } => write!(f, "a band of lu = {lu} and ld = {ld}"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Recurrence {
    pub steps: usize,
    pub tags: usize,
    pub moves: Moves,
    /// Whether the second integers are the lengths of another chain, which must be the same.
    pub is_paired: bool,
}

impl Recurrence {
    /// The values of `from - to` that a band stores inside the matrix.
    pub fn diagonals(&self, lu: isize, ld: isize) -> Range<isize> {
        let tags = isize::try_from(self.tags).unwrap_or(isize::MAX);
        lu.saturating_neg().max(1 - tags)..ld.saturating_add(1).min(tags)
    }

    /// The move into `step`, unless it lies outside the band.
    fn moved(&self, step: usize, from: usize, to: usize) -> Option<Part> {
        let offset = match self.moves {
            Moves::Shared => from * self.tags + to,
            Moves::Stepwise => ((step - 1) * self.tags + from) * self.tags + to,
            Moves::Banded { lu, ld } => {
                let diagonal = Some(from as isize - to as isize)
                    .filter(|d| self.diagonals(lu, ld).contains(d))?;
                to * (lu + ld + 1) as usize + (diagonal + lu) as usize
            }
        };
        Some(Part::new(MOVES, offset))
    }

    /// The moves of a band whose `from - to` is `diagonal`.
    fn diagonal(&self, diagonal: isize, lu: isize, ld: isize) -> Option<Parts> {
        let [from, to] = [diagonal, -diagonal].map(|tag| tag.max(0) as usize);
        let (len, stride) = (self.tags - from - to, (lu + ld + 1) as usize);
        Some(Parts { first: self.moved(1, from, to)?, len, stride })
    }

    /// The zeros that states need before and after them, for the moves from outside the matrix.
    fn margin(&self) -> usize {
        let Moves::Banded { lu, ld } = self.moves else { return 0 };
        let diagonals = self.diagonals(lu, ld);
        if diagonals.is_empty() { 0 } else { (-diagonals.start).max(diagonals.end - 1) as usize }
    }

    /// Loads the moves into `steps`, none of which is 0. A band goes a diagonal at a time.
    fn load_moves(&self, steps: Range<usize>, circuit: &mut Circuit) -> memory::Result<usize> {
        let (first, tags) = (circuit.zeros(0), self.tags);
        match self.moves {
            _ if steps.is_empty() => Ok(first),
            Moves::Shared => circuit.load(Leaves::adjacent(Part::new(MOVES, 0), tags * tags)),
            Moves::Stepwise => {
                let start = Part::new(MOVES, (steps.start - 1) * tags * tags);
                circuit.load(Leaves::adjacent(start, steps.len() * tags * tags))
            }
            Moves::Banded { lu, ld } => {
                for diagonal in self.diagonals(lu, ld) {
                    let Some(parts) = self.diagonal(diagonal, lu, ld) else { continue };
                    circuit.zeros((-diagonal).max(0) as usize);
                    circuit.load(Leaves::strided(parts.first, parts.len, parts.stride as isize))?;
                    circuit.zeros(diagonal.max(0) as usize);
                }
                Ok(first)
            }
        }
    }
}

impl Model for Recurrence {
    fn rows(&self, count: usize, [lengths, others, _]: [Option<Input<'_>>; 3]) -> Result<Vec<Row>> {
        let rows = read_rows(lengths, count, self.steps)?;
        if self.is_paired {
            let others = read_lengths("q's lengths", others, count, self.steps)?;
            if let Some(row) = (0..count).find(|&row| rows[row].len != others[row]) {
                bail!(Value, "", "lengths[{row}] is {}, but q's is {}", rows[row].len, others[row]);
            }
        }
        Ok(rows)
    }

    fn is_masked_by_choices(&self) -> bool {
        true
    }

    fn indices(&self) -> Indices {
        Indices { name: "tags", layout: "T", shape: vec![self.steps] }
    }

    fn terms(&self) -> usize {
        let sources = if let Moves::Banded { lu, ld } = self.moves {
            self.diagonals(lu, ld).len()
        } else {
            self.tags
        };
        product(&[self.steps, self.tags.max(16), sources.saturating_add(1)])
    }

    fn steps(&self, row: &Row) -> Option<Steps> {
        (row.len > 0).then(|| {
            let edges =
                if self.moves == Moves::Stepwise { self.tags.saturating_mul(self.tags) } else { 0 };
            Steps {
                state: self.tags,
                cells: (Steps::room(self.tags + self.margin()) + self.tags).saturating_add(edges),
            }
        })
    }

    fn choices(&self, row: &Row, visit: &mut Choices<'_>) -> memory::Result<()> {
        let (tags, moves) = (self.tags, row.len.saturating_sub(1));
        if row.len == 0 {
            return Ok(());
        }
        // A second chain's inputs follow the first's. No divergence depends on either offset.
        for first in (0..=usize::from(self.is_paired)).map(|chain| chain * (END + 1)) {
            let run = |input, at, len| [Parts::adjacent(Part::new(first + input, at), len)];
            visit(1, &run(START, 0, tags))?;
            visit(1, &run(END, 0, tags))?;
            (0..row.len).try_for_each(|t| visit(1, &run(EMISSIONS, t * tags, tags)))?;
            match self.moves {
                _ if moves == 0 => {}
                Moves::Shared => visit(moves, &run(MOVES, 0, tags * tags))?,
                Moves::Stepwise => (0..moves)
                    .try_for_each(|t| visit(1, &run(MOVES, t * tags * tags, tags * tags)))?,
                Moves::Banded { lu, ld } => {
                    let diagonals =
                        self.diagonals(lu, ld).filter_map(|at| self.diagonal(at, lu, ld));
                    let mut band: Vec<_> = diagonals.collect();
                    band.iter_mut().for_each(|parts| parts.first.input += first);
                    visit(moves, &band)?;
                }
            }
        }
        Ok(())
    }

    /// ```text
    /// state[t][to] = emissions[t, to] · Σ_from state[t - 1][from] · moves[from, to]
    /// ```
    fn circuit(&self, row: &Row, steps: Range<usize>, circuit: &mut Circuit) -> memory::Result<()> {
        if row.len == 0 {
            return circuit.trivial();
        }
        let (tags, is_last, first_move) = (self.tags, steps.end == row.len, steps.start.max(1));
        let mut load =
            |input, offset, len| circuit.load(Leaves::adjacent(Part::new(input, offset), len));
        let emissions = load(EMISSIONS, steps.start * tags, steps.len() * tags)?;
        let start = load(START, 0, if steps.start == 0 { tags } else { 0 })?;
        let end = load(END, 0, if is_last { tags } else { 0 })?;
        let moves = self.load_moves(first_move..steps.end, circuit)?;

        circuit.nodes(self.margin());
        let mut before = circuit.nodes(if steps.start > 0 { tags + self.margin() } else { 0 });
        circuit.entry = before..before + if steps.start > 0 { tags } else { 0 };
        for t in steps.clone() {
            let dense = |at: usize| {
                Terms::product(cell(before).by(1), run(at).by(tags as isize)).times(tags)
            };
            let incoming = match self.moves {
                _ if t == 0 => Terms::of(run(start)),
                Moves::Shared => dense(moves),
                Moves::Stepwise => dense(moves + (t - first_move) * tags * tags),
                Moves::Banded { lu, ld } => {
                    let diagonals = self.diagonals(lu, ld);
                    let from = run(before.wrapping_add_signed(diagonals.start)).by(1);
                    Terms::product(from, run(moves).by(tags as isize)).times(diagonals.len())
                }
            };
            before = circuit.nodes(tags + self.margin());
            circuit.sum(
                before,
                tags,
                &[incoming],
                Some(run(emissions + (t - steps.start) * tags)),
            )?;
        }
        circuit.exit = before..before + tags;
        if is_last {
            circuit.total(&[Terms::product(run(before).by(1), run(end).by(1)).times(tags)])?;
        }
        Ok(())
    }

    fn encode(&self, parts: &[Part], tags: &mut [i64]) {
        for part in parts.iter().filter(|part| part.input == EMISSIONS) {
            tags[part.offset / self.tags] = (part.offset % self.tags) as i64;
        }
    }

    fn decode(&self, row: &Row, tags: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (mut before, mut outside) = (None, None);
        for (t, &tag) in tags[..row.len].iter().enumerate() {
            let tag = Fault::unless_below(t, tag, "C", self.tags)?;
            visit(Part::new(EMISSIONS, t * self.tags + tag));
            match before.map(|before| (before, self.moved(t, before, tag))) {
                None => visit(Part::new(START, tag)),
                Some((_, Some(part))) => visit(part),
                Some((before, None)) => {
                    outside = Some(Fault::impossible(
                        t,
                        format!("is {tag}, but the move from {before} lies outside the band"),
                    ))
                }
            }
            before = Some(tag);
        }
        before.into_iter().for_each(|tag| visit(Part::new(END, tag)));
        outside.map_or(Ok(()), Err)
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, scores: &[Tensor], [lengths, ..]: [Option<&Tensor>; 3]) -> Result<Opened> {
        super::cuda::open(self, scores, lengths)
    }
}
