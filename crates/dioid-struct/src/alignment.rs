//! Global alignment with linear gaps, as Needleman and Wunsch have it.
//!
//! At the point `(i, j)` of the lattice, `i` items of `a` and `j` items of `b` are used up:
//!
//! ```text
//! path(i, j) = path(i - 1, j - 1) · matches[i - 1, j - 1] + path(i - 1, j) · gap_a[i - 1] + path(i, j - 1) · gap_b[j - 1]
//! ```

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor};

use crate::arguments::Named;
use crate::backend::cpu::CpuCall;
use crate::backend::structures::{Decoded, Fault, Part};
use crate::backend::{Backend, BatchAxis, Indices, product};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph::{
    self, Antidiagonals, CellStrip, Choices, Hyperedges, Hypergraph, PartRun, Recurrence, run,
};
use crate::model::{Integers, Lengths, Model};
use crate::problem::Problem;

/// A batch of [`Distribution`]s over the global alignments of two sequences, `a` and `b`.
///
/// There are `B` rows, whose sequences are padded to `N` and `M` items. A structure is a path of steps
/// that uses both up. The indices are `[B, N + M, 2]`: the steps in order, and then padding. Paths that
/// differ only in the order of neighbouring gaps are distinct. A row takes `O(N·M)` time.
///
/// | Step | Meaning | Score |
/// | --- | --- | --- |
/// | `[i, j]` | item `i` of `a` faces item `j` of `b` | `matches[b, i, j]` |
/// | `[i, -1]` | item `i` of `a` faces a gap | `gap_a[b, i]` |
/// | `[-1, j]` | item `j` of `b` faces a gap | `gap_b[b, j]` |
///
/// ```
/// use dioid_struct::{Alignment, Distribution, Tensor};
///
/// // `xy` against `y`.
/// let (matches, gap) = (Tensor::from_vec(vec![-1.0f32, 2.0], [1, 2, 1])?, Tensor::scalar(-0.5f32));
/// let best = Alignment::new(&matches, &gap, &gap)?.best()?;
/// assert_eq!(best.score.to_vec::<f32>()?, [1.5]);
/// assert_eq!(best.indices.to_vec::<i64>()?, [0, -1, 1, 0, -1, -1]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "Needleman-Wunsch", alias = "AlignmentCRF")]
#[derive(Clone, Debug)]
pub struct Alignment {
    /// A row without padding.
    full: AlignmentRow,
    matches: Tensor,
    /// Not yet broadcast.
    gaps: [Tensor; 2],
    lengths: [Option<Tensor>; 2],
}

const OP: &str = "Alignment";

impl Alignment {
    /// The model of `matches [B, N, M]`, `gap_a`, which broadcasts to `[B, N]`, and `gap_b`, which
    /// broadcasts to `[B, M]`. Gap scores are added, so penalties are negative. End gaps count.
    ///
    /// # Errors
    /// If a shape is wrong, or the dtypes differ or are not floats.
    pub fn new(matches: &Tensor, gap_a: &Tensor, gap_b: &Tensor) -> Result<Self> {
        let [rows, n, m] = Named::new(OP, "matches", matches).sizes("[B, N, M]")?;
        let gaps = [
            Named::new(OP, "gap_a", gap_a).broadcast_scores("[B, N]", &[rows, n], matches)?,
            Named::new(OP, "gap_b", gap_b).broadcast_scores("[B, M]", &[rows, m], matches)?,
        ];
        let full = AlignmentRow { lens: [n, m], width: m, band: usize::MAX };
        Ok(Self { full, matches: matches.clone(), gaps, lengths: [None, None] })
    }

    /// Sets the number of items in each row's `a`, as integers `[B]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths_a(mut self, lengths: &Tensor) -> Result<Self> {
        self.lengths[0] =
            Some(Named::new(OP, "lengths_a", lengths).lengths(self.matches.shape()[0])?);
        Ok(self)
    }

    /// Sets the number of items in each row's `b`, as integers `[B]` from 0 to `M`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths_b(mut self, lengths: &Tensor) -> Result<Self> {
        self.lengths[1] =
            Some(Named::new(OP, "lengths_b", lengths).lengths(self.matches.shape()[0])?);
        Ok(self)
    }

    /// Allows only the paths on which neither sequence is ever more than `band` items ahead. A row then
    /// takes `O(N·band)` time, and is infeasible if its lengths differ by more.
    #[must_use]
    pub fn band(self, band: usize) -> Self {
        Self { full: AlignmentRow { band, ..self.full }, ..self }
    }

    /// The probability that each item faces a gap: `[B, N]` for `a`, and `[B, M]` for `b`. Otherwise it
    /// is as [`marginals`](Distribution::marginals), which are those of the matches.
    ///
    /// ```
    /// # use dioid_struct::{Alignment, DType, Tensor};
    /// // Two items either match, or face gaps in one of two orders.
    /// let (matches, gap) = (Tensor::zeros([1, 1, 1], DType::F64)?, Tensor::scalar(0.0f64));
    /// let [a, _] = Alignment::new(&matches, &gap, &gap)?.gap_marginals()?;
    /// assert!((a.item::<f64>()? - 2.0 / 3.0).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`marginals`](Distribution::marginals).
    pub fn gap_marginals(&self) -> Result<[Tensor; 2]> {
        self.problem()?.marginals("gap_marginals", GAPS)
    }

    /// 1 for each item that faces a gap, in the shapes of [`gap_marginals`](Self::gap_marginals).
    ///
    /// # Errors
    /// As [`indicator`](Distribution::indicator).
    pub fn gap_indicators(&self, indices: &Tensor) -> Result<[Tensor; 2]> {
        self.problem()?.indicators("gap_indicators", indices, GAPS)
    }
}

impl Distribution for Alignment {}

const MATCHES: usize = 0;
const GAPS: [usize; 2] = [1, 2];

impl Sealed for Alignment {
    fn problem(&self) -> Result<Problem> {
        // Widening comes first, so that a shared gap's gradient is summed before it is rounded.
        let (rows, [n, m]) = (self.matches.shape()[0], self.full.lens);
        let gap_a = self.gaps[0].widened()?.broadcast_to([rows, n])?;
        let gap_b = self.gaps[1].widened()?.broadcast_to([rows, m])?;
        let scores = [self.matches.clone(), gap_a, gap_b].map(|scores| (scores, BatchAxis::First));
        let mut integers = Integers::default();
        let model = AlignmentModel {
            full: self.full,
            lengths_a: integers.lengths("lengths_a", &self.lengths[0], n),
            lengths_b: integers.lengths("lengths_b", &self.lengths[1], m),
        };
        let indices =
            Indices { name: "steps", layout: "N + M, 2", shape: vec![n.saturating_add(m), 2] };
        let terms = product(&[n.max(m), n.min(m).min(self.full.band.saturating_mul(2)).max(16), 4]);
        Problem::new(Arc::new(model), indices, terms, &scores, integers)
    }
}

struct AlignmentModel {
    full: AlignmentRow,
    lengths_a: Lengths,
    lengths_b: Lengths,
}

impl Model for AlignmentModel {
    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let lengths = self.lengths_a.read(&call)?.into_iter().zip(self.lengths_b.read(&call)?);
        hypergraph::open(call, lengths.map(|(n, m)| AlignmentRow { lens: [n, m], ..self.full }))
    }
}

#[derive(Clone, Copy, Debug)]
struct AlignmentRow {
    /// The items of `a` and of `b`.
    lens: [usize; 2],
    /// `M`, the length of a row of `matches`.
    width: usize,
    band: usize,
}

impl Recurrence for AlignmentRow {
    fn items(&self) -> usize {
        self.lens[0].saturating_add(self.lens[1])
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

    fn build(&self, _: Range<usize>, graph: &mut Hypergraph) -> memory::Result<()> {
        let ([n, m], band) = (self.lens, self.band.min(self.items()));
        if n + m == 0 {
            return graph.trivial();
        }
        if n.abs_diff(m) > band {
            return graph.total(&[]);
        }
        // The `i` of the points with `i + j = d` that lie in the lattice and in the band.
        let points = |d: usize| {
            d.saturating_sub(m).max(d.saturating_sub(band).div_ceil(2))
                ..n.min(d).min((d + band) / 2) + 1
        };
        // The `i - 1` of those among them that have a match before them.
        let matched = |d: usize| points(d).start.max(1) - 1..points(d).end.min(d) - 1;
        let (gap_a, gap_b) =
            (CellStrip::rising(graph, GAPS[0], n)?, CellStrip::falling(graph, GAPS[1], m)?);
        let one = graph.add_ones(1)?;
        let matches = Antidiagonals::leaves(graph, MATCHES, self.width, (2..=n + m).map(matched))?;
        let path = Antidiagonals::cells(graph, (0..=n + m).map(points))?;

        graph.sum(path.cell(0, 0), 1, &[Hyperedges::of(run(one))], None)?;
        for d in (1..=n + m).filter(|&d| !points(d).is_empty()) {
            let (i, j) = (points(d).start as isize, (d - points(d).start) as isize);
            let by_gap_a = Hyperedges::product(path.from(i - 1, j), gap_a.from(i - 1));
            let by_gap_b = Hyperedges::product(path.from(i, j - 1), gap_b.from(j - 1));
            let by_match =
                || Hyperedges::product(path.from(i - 1, j - 1), matches.from(i - 1, j - 1));
            let steps =
                if d > 1 { &[by_match(), by_gap_a, by_gap_b][..] } else { &[by_gap_a, by_gap_b] };
            graph.sum(path.cell(i, j), points(d).len(), steps, None)?;
        }
        let last = path.cell(n as isize, m as isize);
        graph.exit = last..last + 1;
        Ok(())
    }

    fn encode(&self, parts: &[Part], indices: &mut [i64]) {
        for (step, part) in indices.as_chunks_mut().0.iter_mut().zip(parts.iter().rev()) {
            *step = match part.input {
                MATCHES => [(part.offset / self.width) as i64, (part.offset % self.width) as i64],
                input if input == GAPS[0] => [part.offset as i64, -1],
                _ => [-1, part.offset as i64],
            };
        }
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
