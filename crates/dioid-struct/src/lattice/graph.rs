//! A lattice's rules as a hypergraph, in which each antidiagonal is a step.
//!
//! The points of an antidiagonal do not depend on each other, so they are the lanes of a run of heads. From lane to
//! lane, `i` rises and `j` falls. A local lattice has two more cells for each antidiagonal, for the structures
//! that are *waiting* to begin and for those that are *done*, so that every structure crosses every cut.

use std::ops::Range;

use dioid_cpu::memory::{self, Result};

use super::row::LatticeRow;
use super::rules::{Move, Source, Table};
use crate::backend::derived::Derived;
use crate::backend::structures::{Decoded, Part};
use crate::hypergraph::{
    Choices, Hyperedges, Hypergraph, Leaves, Recurrence, StepSize, Tail, cell, run,
};

impl Recurrence for LatticeRow {
    fn items(&self) -> usize {
        self.steps()
    }

    /// A diagonal move reaches back two antidiagonals.
    fn step_size(&self) -> Option<StepSize> {
        let (rules, points) = (self.rules(), self.longest());
        let cells = rules.states.len() * StepSize::room(points + 1) + 2 * StepSize::room(1);
        let matrices = rules.tables.iter().filter(|table| table.is_matrix()).count();
        (self.steps() > 0)
            .then_some(StepSize { state: 2 * cells, cells: cells + matrices * points + 2 })
    }

    fn key(&self) -> Option<Vec<usize>> {
        self.derived.is_none().then(|| self.lens.to_vec())
    }

    fn derived(&self) -> Option<&Derived> {
        self.derived.as_deref()
    }

    fn choices(&self, choices: &mut dyn Choices) -> Result<()> {
        if self.steps() > 0 && self.derived.is_none() {
            (self.kind.choices)(self, choices)
        } else {
            Ok(())
        }
    }

    fn build(&self, steps: Range<usize>, graph: &mut Hypergraph) -> Result<()> {
        if self.steps() == 0 {
            return if self.lens == [0, 0] { graph.trivial() } else { graph.total(&[]) };
        }
        graph.derived.clone_from(&self.derived);
        let piece = Piece::new(self, steps.clone(), graph)?;
        steps.clone().try_for_each(|step| piece.add_heads(step, graph))?;
        if steps.start > 0 {
            graph.entry = piece.cut(steps.start);
        }
        let last = steps.end - 1;
        if steps.end < self.steps() {
            graph.exit = piece.cut(steps.end);
        } else if self.is_local {
            graph.total(&piece.waiting_and_done(last).map(|at| Hyperedges::of(run(at))))?;
        } else {
            let end = piece.cell(last, self.rules().end, self.points(last).start as isize);
            graph.exit = end..end + 1;
        }
        Ok(())
    }

    fn encode(&self, parts: &[Part], indices: &mut [i64]) {
        LatticeRow::encode(self, parts, indices);
    }

    fn tidy(&self, indices: &mut [i64]) {
        LatticeRow::tidy(self, indices);
    }

    fn decode(&self, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        match self.steps() {
            _ if self.lens == [0, 0] => Ok(()),
            // The scores of such a row may not have been read.
            0 => (self.kind.decode)(self, indices, &mut |_| {}),
            _ => (self.kind.decode)(self, indices, visit),
        }
    }
}

/// The cells of some steps, and of the two before them.
struct Piece<'a> {
    row: &'a LatticeRow,
    steps: Range<usize>,
    one: usize,
    /// For each table and step, the leaf of the first point.
    leaves: Vec<Vec<usize>>,
    /// The antidiagonals, from the step `first` on.
    first: usize,
    antidiagonals: Vec<Antidiagonal>,
}

/// A strip of cells for each state, with a zero on both sides, and then the two of a local lattice. A move that
/// reads one point outside the lattice thus counts for nothing.
struct Antidiagonal {
    cells: Range<usize>,
    /// The cells from one strip to the next, and the `i` of each one's first.
    pitch: usize,
    first_point: usize,
}

impl<'a> Piece<'a> {
    fn new(row: &'a LatticeRow, steps: Range<usize>, graph: &mut Hypergraph) -> Result<Self> {
        let (rules, one) = (row.rules(), graph.add_ones(1)?);
        let tables = rules.tables.iter().map(|table| load(row, table, steps.clone(), graph));
        let mut leaves = tables.collect::<Result<Vec<_>>>()?;
        for (leaves, _) in leaves.iter_mut().zip(rules.tables).filter(|(_, table)| table.is_doubled)
        {
            let twice = graph.cells(1);
            graph.sum(twice, 1, &[Hyperedges::product(cell(leaves[0]), run(leaves[0]))], None)?;
            leaves.fill(twice);
        }
        graph.cells(1);
        let first = steps.start.saturating_sub(2);
        let antidiagonals = (first..steps.end).map(|step| {
            let points = row.points(step);
            let pitch = graph.padded(points.len() + 1);
            let extra = if row.is_local { 2 * graph.padded(2) } else { 0 };
            let at = graph.cells(rules.states.len() * pitch + extra);
            Antidiagonal { cells: at..graph.size, pitch, first_point: points.start }
        });
        let antidiagonals = memory::collected(steps.end - first, antidiagonals)?;
        Ok(Self { row, steps, one, leaves, first, antidiagonals })
    }

    fn cell(&self, step: usize, state: usize, i: isize) -> usize {
        let Antidiagonal { cells, pitch, first_point } = &self.antidiagonals[step - self.first];
        (cells.start + state * pitch).wrapping_add_signed(i - *first_point as isize)
    }

    fn waiting_and_done(&self, step: usize) -> [usize; 2] {
        let Antidiagonal { cells, pitch, .. } = &self.antidiagonals[step - self.first];
        let waiting = cells.start + self.row.rules().states.len() * pitch;
        [waiting, waiting.midpoint(cells.end)]
    }

    /// The cells that the steps from this one on take over.
    fn cut(&self, step: usize) -> Range<usize> {
        let cells = |step: usize| &self.antidiagonals[step - self.first].cells;
        cells(step.saturating_sub(2)).start..cells(step - 1).end
    }

    /// A table's scores along an antidiagonal, unless they are all 0.
    fn scores(&self, table: usize, step: usize) -> Option<Tail> {
        let first = *self.leaves[table].get(step - self.steps.start)?;
        Some(if self.row.rules().tables[table].is_constant() { cell(first) } else { run(first) })
    }

    /// A move into the points of an antidiagonal, unless it comes from before the first.
    fn hyperedges(&self, Move { from, weight }: Move, step: usize, i: usize) -> Option<Hyperedges> {
        let Some(from @ Source { state, step: [di, dj] }) = from else {
            return self.row.is_local.then(|| Hyperedges::of(cell(self.waiting_before(step))));
        };
        let rules = self.row.rules();
        let (source, weight) = match step.checked_sub(di + dj) {
            Some(earlier) => (run(self.cell(earlier, state, i as isize - di as isize)), weight),
            // A matrix has no score for the move from the start.
            None if step == 0 && from == rules.start && !self.row.is_local => {
                (run(self.one), weight.filter(|&table| !rules.tables[table].is_matrix()))
            }
            None => return None,
        };
        Some(match weight.and_then(|table| self.scores(table, step)) {
            Some(weight) if weight.is_shared => Hyperedges::product(weight, source),
            Some(weight) => Hyperedges::product(source, weight),
            None => Hyperedges::of(source),
        })
    }

    fn waiting_before(&self, step: usize) -> usize {
        step.checked_sub(1).map_or(self.one, |before| self.waiting_and_done(before)[0])
    }

    fn add_heads(&self, step: usize, graph: &mut Hypergraph) -> Result<()> {
        let (rules, points) = (self.row.rules(), self.row.points(step));
        let (i, mut edges) = (points.start, Vec::new());
        for (index, state) in rules.states.iter().enumerate().filter(|_| !points.is_empty()) {
            edges.clear();
            edges.extend(state.moves.iter().filter_map(|&each| self.hyperedges(each, step, i)));
            let factor = state.factor.and_then(|table| self.scores(table, step));
            graph.sum(self.cell(step, index, i as isize), points.len(), &edges, factor)?;
        }
        let Some(tally) = rules.tally.filter(|_| self.row.is_local) else { return Ok(()) };
        let [waiting, done] = self.waiting_and_done(step);
        graph.sum(waiting, 1, &[Hyperedges::of(run(self.waiting_before(step)))], None)?;
        // Only an antidiagonal's first point can be the last of its line.
        let next = [i, (step + 1).saturating_sub(i)];
        let ends_line =
            !points.is_empty() && (next[1] == self.row.grid()[1] || !self.row.is_in_band(next));
        let earlier = step.checked_sub(1).map(|before| self.waiting_and_done(before)[1]);
        let ended = ends_line.then(|| self.cell(step, tally, i as isize));
        let edges =
            Vec::from_iter(earlier.into_iter().chain(ended).map(|at| Hyperedges::of(run(at))));
        graph.sum(done, 1, &edges, None)
    }
}

/// Adds a table's leaves for some steps, and gives the leaf of each step's first point.
fn load(
    row: &LatticeRow,
    table: &Table,
    steps: Range<usize>,
    graph: &mut Hypergraph,
) -> Result<Vec<usize>> {
    let (Some(input), count) = (table.input, steps.len()) else { return Ok(Vec::new()) };
    let [is, js] = [0, 1].map(|axis| row.span(table, axis));
    let [down, across] = row.strides(table).map(|stride| stride as isize);
    // Leaves for `all` lanes, of which those `within` have scores. `point` gives a lane's.
    let mut add = |all: Range<usize>, within: Range<usize>, point: &dyn Fn(usize) -> [usize; 2]| {
        let start = within.start.clamp(all.start, all.end);
        let (end, first) = (within.end.clamp(start, all.end), graph.zeros(start - all.start));
        if let Some(part) = (start < end).then(|| row.part(table, point(start))).flatten() {
            graph.load(Leaves::strided(part, end - start, down - across))?;
        }
        graph.zeros(all.end - end);
        Result::Ok(first)
    };
    let (first, last) = (row.points(steps.start), row.points(steps.end - 1));
    match table.varies {
        [true, true] => {
            let of_step = |step: usize| {
                let within = is.start.max((step + 1).saturating_sub(js.end))
                    ..is.end.min((step + 1).saturating_sub(js.start));
                add(row.points(step), within, &|i| [i, step - i])
            };
            steps.map(of_step).collect()
        }
        [true, false] => {
            let at = add(first.start..last.end, is, &|i| [i, 0])?;
            memory::collected(count, steps.map(|step| at + row.points(step).start - first.start))
        }
        [false, true] => {
            // The lanes count down from `top`, which is above every `j`.
            let (top, bottom) = (steps.end - last.start, steps.start + 1 - first.end);
            let within = top.saturating_sub(js.end)..top.saturating_sub(js.start);
            let at = add(0..top - bottom, within, &|lane| [0, top - 1 - lane])?;
            memory::collected(count, steps.map(|step| at + top + row.points(step).start - step - 1))
        }
        [false, false] => {
            let at = graph.load(Leaves::adjacent(Part::new(input, 0), 1))?;
            memory::collected(count, std::iter::repeat(at))
        }
    }
}
