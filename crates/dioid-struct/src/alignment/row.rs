//! One row of an alignment, and its hypergraph, in which each antidiagonal is a step.
//!
//! At the point `(i, j)` of the lattice, `i` items of `a` and `j` items of `b` are used up:
//!
//! ```text
//! path(i, j) = path(i - 1, j - 1) · matches[i - 1, j - 1] + path(i - 1, j) · gap_a[i - 1] + path(i, j - 1) · gap_b[j - 1]
//! ```

use std::ops::Range;

use dioid_cpu::memory;

use super::search::{self, GAPS, MATCHES};
use crate::backend::structures::{Decoded, Fault, Part};
use crate::hypergraph::{
    Antidiagonals, CellStrip, Choices, Hyperedges, Hypergraph, OwnSearch, PartRun, Recurrence,
    StepSize, run,
};

/// From antidiagonals of this many points on, gathering their matches takes longer than a search by rows.
const WIDE: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct AlignmentRow {
    /// The items of `a` and of `b`.
    pub lens: [usize; 2],
    /// `M`, the length of a row of `matches`.
    pub width: usize,
    pub band: usize,
}

impl AlignmentRow {
    /// Whether some path has steps, and stays in the band.
    fn has_steps(&self) -> bool {
        self.items() > 0 && self.lens[0].abs_diff(self.lens[1]) <= self.band
    }

    /// The most points of an antidiagonal.
    fn longest(&self) -> usize {
        self.lens[0].min(self.lens[1]).min(self.band) + 1
    }

    /// For the points with `i + j = d` in the lattice and in the band, the `i` on `side` 0 and the `j` on side 1.
    fn points(&self, side: usize, d: usize) -> Range<usize> {
        let (own, other, band) =
            (self.lens[side], self.lens[1 - side], self.band.min(self.items()));
        let first = d.saturating_sub(other).max(d.saturating_sub(band).div_ceil(2));
        first..own.min(d).min((d + band) / 2) + 1
    }
}

impl Recurrence for AlignmentRow {
    fn items(&self) -> usize {
        self.lens[0].saturating_add(self.lens[1])
    }

    /// A match reaches back two antidiagonals.
    fn step_size(&self) -> Option<StepSize> {
        let (points, room) = (self.longest(), StepSize::room(self.longest() + 1));
        self.has_steps().then_some(StepSize { state: 2 * room, cells: room + points + 2 })
    }

    fn key(&self) -> Option<Vec<usize>> {
        Some(self.lens.to_vec())
    }

    /// Each item of either sequence faces a gap, or one item of the other within the band.
    fn choices(&self, choices: &mut dyn Choices) -> memory::Result<()> {
        let (lens, strides) = (self.lens, [self.width, 1]);
        for (side, other) in [(0, 1), (1, 0)] {
            for item in 0..lens[side] {
                let end = lens[other].min(item.saturating_add(self.band).saturating_add(1));
                let faced = item.saturating_sub(self.band)..end;
                let first = Part::new(MATCHES, item * strides[side] + faced.start * strides[other]);
                let gap = PartRun::adjacent(Part::new(GAPS[side], item), 1);
                let matches = PartRun { first, len: faced.len(), stride: strides[other] };
                choices.add(1, &mut [gap, matches].into_iter())?;
            }
        }
        Ok(())
    }

    fn build(&self, steps: Range<usize>, graph: &mut Hypergraph) -> memory::Result<()> {
        if !self.has_steps() {
            return if self.items() == 0 { graph.trivial() } else { graph.total(&[]) };
        }
        let (own, points) = (steps.start + 1..steps.end + 1, |d: usize| self.points(0, d));
        // The items that the steps can use up, and the `i - 1` of the points that have a match before them.
        let items = |side| {
            self.points(side, own.start).start.max(1) - 1..self.points(side, steps.end).end - 1
        };
        let matched =
            |sum: usize| points(sum + 2).start.max(1) - 1..points(sum + 2).end.min(sum + 2) - 1;
        let gap_a = CellStrip::rising(graph, GAPS[0], items(0))?;
        let gap_b = CellStrip::falling(graph, GAPS[1], items(1))?;
        let one = graph.add_ones(1)?;
        let sums = own.start.saturating_sub(2)..own.end - 2;
        let matches = Antidiagonals::leaves(graph, MATCHES, self.width, sums, matched)?;
        let path = Antidiagonals::cells(graph, own.start.saturating_sub(2)..own.end, points)?;

        if steps.start == 0 {
            graph.sum(path.cell(0, 0), 1, &[Hyperedges::of(run(one))], None)?;
        } else {
            graph.entry = path.span(own.start - 2..own.start);
        }
        for d in own.clone().filter(|&d| !points(d).is_empty()) {
            let (i, j) = (points(d).start as isize, (d - points(d).start) as isize);
            let by_gap_a = Hyperedges::product(path.from(i - 1, j), gap_a.from(i - 1));
            let by_gap_b = Hyperedges::product(path.from(i, j - 1), gap_b.from(j - 1));
            let by_match =
                || Hyperedges::product(path.from(i - 1, j - 1), matches.from(i - 1, j - 1));
            let steps =
                if d > 1 { &[by_match(), by_gap_a, by_gap_b][..] } else { &[by_gap_a, by_gap_b] };
            graph.sum(path.cell(i, j), points(d).len(), steps, None)?;
        }
        graph.exit = if steps.end == self.items() {
            let last = path.cell(self.lens[0] as isize, self.lens[1] as isize);
            last..last + 1
        } else {
            path.span(own.end - 2..own.end)
        };
        Ok(())
    }

    fn best(&self, search: OwnSearch<'_>, indices: &mut [i64]) -> memory::Result<Option<f64>> {
        if !self.has_steps() || self.longest() <= WIDE {
            return Ok(None);
        }
        let (score, parts) = search::best(search, self.lens, self.width, self.band)?;
        indices.fill(-1);
        self.encode(&parts, indices);
        self.tidy(indices);
        Ok(Some(score))
    }

    /// The steps go after those that are there, so they are last to first until they are tidied.
    fn encode(&self, parts: &[Part], indices: &mut [i64]) {
        let (steps, taken) = taken(indices);
        for (step, part) in steps[taken..].iter_mut().zip(parts) {
            *step = match part.input {
                MATCHES => [(part.offset / self.width) as i64, (part.offset % self.width) as i64],
                input if input == GAPS[0] => [part.offset as i64, -1],
                _ => [-1, part.offset as i64],
            };
        }
    }

    fn tidy(&self, indices: &mut [i64]) {
        let (steps, taken) = taken(indices);
        steps[..taken].reverse();
    }

    fn decode(&self, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (ends, mut point, mut outside) = (self.lens, [0, 0], None);
        for (at, step) in indices.as_chunks::<2>().0.iter().enumerate() {
            if point == ends {
                break;
            }
            let takes =
                [0, 1].map(|side| point[side] < ends[side] && step[side] == point[side] as i64);
            visit(match takes {
                [true, true] => Part::new(MATCHES, point[0] * self.width + point[1]),
                [true, false] if step[1] == -1 => Part::new(GAPS[0], point[0]),
                [false, true] if step[0] == -1 => Part::new(GAPS[1], point[1]),
                _ => {
                    let text =
                        format!("is {step:?}, but the next items are {point:?}, of {ends:?}");
                    return Err(Fault::malformed(at, text));
                }
            });
            point = [0, 1].map(|side| point[side] + usize::from(takes[side]));
            if point[0].abs_diff(point[1]) > self.band {
                let text = || format!("is {step:?}, which leaves the band of {}", self.band);
                outside.get_or_insert_with(|| Fault::impossible(at, text()));
            }
        }
        outside.map_or(Ok(()), Err)
    }
}

/// The indices as steps, and the number of those before the padding.
fn taken(indices: &mut [i64]) -> (&mut [[i64; 2]], usize) {
    let steps = indices.as_chunks_mut().0;
    let taken = steps.partition_point(|&step| step != [-1, -1]);
    (steps, taken)
}
