//! Global alignment with linear gaps, as Needleman and Wunsch have it.

use std::ops::Range;

use dioid_cpu::memory::{self, collected};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor, bail};

use crate::arguments::{check_scores, checked_lengths, read_lengths};
use crate::distribution::{Distribution, Sealed};
use crate::engine::{
    Batch, Choices, Circuit, Decoded, Fault, Indices, Leaves, Model, Part, Parts, Problem, Row,
    Terms, product, run,
};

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
    size: Size,
    matches: Tensor,
    /// As they were given.
    gaps: [Tensor; 2],
    lengths: [Option<Tensor>; 2],
}

const OP: &str = "Alignment";

impl Alignment {
    /// The model of `matches [B, N, M]`, `gap_a`, which broadcasts to `[B, N]`, and `gap_b`, which
    /// broadcasts to `[B, M]`. Gap scores are added, so penalties are negative. End gaps count.
    ///
    /// ```
    /// # use dioid_struct::{Alignment, Distribution, Tensor};
    /// // Two gaps cost less than this match.
    /// let (matches, gap) = (Tensor::full([1, 1, 1], -5.0f32)?, Tensor::scalar(-1.0f32));
    /// assert_eq!(Alignment::new(&matches, &gap, &gap)?.best()?.score.item::<f32>()?, -2.0);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a shape is wrong, or the dtypes differ or are not floats.
    pub fn new(matches: &Tensor, gap_a: &Tensor, gap_b: &Tensor) -> Result<Self> {
        let [rows, n, m] = check_scores(OP, "matches", matches, "[B, N, M]")?;
        for (name, gap, layout, shape) in
            [("gap_a", gap_a, "[B, N]", [rows, n]), ("gap_b", gap_b, "[B, M]", [rows, m])]
        {
            let mut axes = gap.shape().iter().rev().zip(shape.into_iter().rev());
            if gap.rank() > 2 || axes.any(|(&size, wanted)| size != 1 && size != wanted) {
                bail!(
                    Shape,
                    OP,
                    "{name} has shape {:?}, but must broadcast to {layout} = {shape:?}",
                    gap.shape()
                );
            }
            if gap.dtype() != matches.dtype() {
                bail!(
                    DType,
                    OP,
                    "{name} has dtype {}, but must be {}",
                    gap.dtype(),
                    matches.dtype()
                );
            }
        }
        let size = Size { items: [n, m], band: usize::MAX };
        Ok(Self {
            size,
            matches: matches.clone(),
            gaps: [gap_a.clone(), gap_b.clone()],
            lengths: [None, None],
        })
    }

    /// Sets the number of items in each row's `a`, as integers `[B]` from 0 to `N`.
    ///
    /// ```
    /// # use dioid_struct::{Alignment, Distribution, Tensor};
    /// # let (matches, gap) = (Tensor::full([1, 2, 2], 3.0f32)?, Tensor::scalar(-1.0f32));
    /// # let model = Alignment::new(&matches, &gap, &gap)?;
    /// // `model` aligns two items with two. A match scores 3, and a gap -1.
    /// let model = model.lengths_a(&Tensor::full([1], 1i64)?)?;
    /// assert_eq!(model.best()?.score.item::<f32>()?, 3.0 - 1.0);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths_a(mut self, lengths: &Tensor) -> Result<Self> {
        self.lengths[0] = checked_lengths(OP, "lengths_a", lengths, self.matches.shape()[0])?;
        Ok(self)
    }

    /// Sets the number of items in each row's `b`, as integers `[B]` from 0 to `M`.
    ///
    /// ```
    /// # use dioid_struct::{Alignment, Distribution, Tensor};
    /// # let (matches, gap) = (Tensor::full([1, 2, 2], 3.0f32)?, Tensor::scalar(-1.0f32));
    /// # let model = Alignment::new(&matches, &gap, &gap)?;
    /// // `model` aligns two items with two. A match scores 3, and a gap -1.
    /// let model = model.lengths_b(&Tensor::full([1], 0i64)?)?;
    /// assert_eq!(model.best()?.score.item::<f32>()?, -2.0);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths_b(mut self, lengths: &Tensor) -> Result<Self> {
        self.lengths[1] = checked_lengths(OP, "lengths_b", lengths, self.matches.shape()[0])?;
        Ok(self)
    }

    /// Allows only the paths on which neither sequence is ever more than `band` items ahead. A row then
    /// takes `O(N·band)` time, and is infeasible if its lengths differ by more.
    ///
    /// ```
    /// # use dioid_struct::{Alignment, Distribution, Tensor};
    /// # let (matches, gap) = (Tensor::full([1, 2, 2], 3.0f32)?, Tensor::scalar(-1.0f32));
    /// # let model = Alignment::new(&matches, &gap, &gap)?;
    /// // `model` aligns two items with two. A match scores 3, and a gap -1.
    /// // A band of 0 leaves only the path without gaps.
    /// assert_eq!(model.band(0).log_partition()?.item::<f32>()?, 6.0);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    #[must_use]
    pub fn band(self, band: usize) -> Self {
        Self { size: Size { band, ..self.size }, ..self }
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
    /// ```
    /// # use dioid_struct::{Alignment, DType, Tensor};
    /// let (matches, gap) = (Tensor::zeros([1, 2, 1], DType::F32)?, Tensor::scalar(0.0f32));
    /// let steps = Tensor::from_vec(vec![0i64, -1, 1, 0, -1, -1], [1, 3, 2])?;
    /// let [a, b] = Alignment::new(&matches, &gap, &gap)?.gap_indicators(&steps)?;
    /// assert_eq!((a.to_vec::<f32>()?, b.to_vec::<f32>()?), (vec![1.0, 0.0], vec![0.0]));
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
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
        let spread = |side: usize| {
            self.gaps[side]
                .widened()?
                .broadcast_to([self.matches.shape()[0], self.size.items[side]])
        };
        let (gap_a, gap_b) = (spread(0)?, spread(1)?);
        let scores = [&self.matches, &gap_a, &gap_b].map(|scores| (scores, Batch::First));
        Problem::new(self.size, &scores, [self.lengths[0].as_ref(), self.lengths[1].as_ref(), None])
    }
}

#[derive(Clone, Copy, Debug)]
struct Size {
    /// `[N, M]`.
    items: [usize; 2],
    band: usize,
}

impl Model for Size {
    fn rows(&self, count: usize, [a, b, _]: [Option<Input<'_>>; 3]) -> Result<Vec<Row>> {
        let (a, b) = (
            read_lengths("lengths_a", a, count, self.items[0])?,
            read_lengths("lengths_b", b, count, self.items[1])?,
        );
        Ok(collected(
            count,
            a.into_iter().zip(b).map(|(len, second_len)| Row { len, second_len, ..Row::default() }),
        )?)
    }

    fn indices(&self) -> Indices {
        Indices {
            name: "steps",
            layout: "N + M, 2",
            shape: vec![self.items[0].saturating_add(self.items[1]), 2],
        }
    }

    fn terms(&self) -> usize {
        let [n, m] = self.items;
        product(&[n.max(m), n.min(m).min(self.band.saturating_mul(2)).max(16), 4])
    }

    /// Each item of either sequence faces a gap, or one item of the other within the band.
    fn choices(&self, row: &Row, visit: &mut Choices<'_>) -> memory::Result<()> {
        let (lens, strides) = ([row.len, row.second_len], [self.items[1], 1]);
        for (side, other) in [(0, 1), (1, 0)] {
            for item in 0..lens[side] {
                let end = lens[other].min(item.saturating_add(self.band).saturating_add(1));
                let faced = item.saturating_sub(self.band)..end;
                let first = Part::new(MATCHES, item * strides[side] + faced.start * strides[other]);
                let matches = Parts { first, len: faced.len(), stride: strides[other] };
                visit(1, &[Parts::adjacent(Part::new(GAPS[side], item), 1), matches])?;
            }
        }
        Ok(())
    }

    /// With lanes for the points `(i, j)` of an antidiagonal, where `i` and `j` items are used up:
    ///
    /// ```text
    /// path(i, j) = path(i - 1, j - 1) · matches[i - 1, j - 1] + path(i - 1, j) · gap_a[i - 1] + path(i, j - 1) · gap_b[j - 1]
    /// ```
    fn circuit(&self, row: &Row, _: Range<usize>, circuit: &mut Circuit) -> memory::Result<()> {
        let (n, m, band) = (row.len, row.second_len, self.band.min(row.len + row.second_len));
        if n + m == 0 {
            return circuit.trivial();
        }
        if n.abs_diff(m) > band {
            return circuit.total(&[]);
        }
        // The `i` of the points with `i + j = d`, and of those among them that follow a match.
        let points = |d: usize| {
            d.saturating_sub(m).max(d.saturating_sub(band).div_ceil(2))
                ..n.min(d).min((d + band) / 2) + 1
        };
        let matched = |d: usize| points(d).start.max(1)..points(d).end.min(d);
        let gap_a = circuit.load(Leaves::adjacent(Part::new(GAPS[0], 0), n))?;
        let gap_b =
            circuit.load(Leaves::strided(Part::new(GAPS[1], m.saturating_sub(1)), m, -1))?;
        let one = circuit.zeros(1);
        circuit.set_ones(one..one + 1)?;
        let (mut matches, width) = (circuit.zeros(0), self.items[1]);
        for (d, points) in
            (2..=n + m).map(|d| (d, matched(d))).filter(|(_, points)| !points.is_empty())
        {
            let first = Part::new(MATCHES, (points.start - 1) * width + d - points.start - 1);
            circuit.load(Leaves::strided(first, points.len(), width as isize - 1))?;
        }

        // Each antidiagonal has a zero on both sides, so a step from outside the lattice counts for
        // nothing, whichever leaf it reads. These are the cells that the last two would have at `i = 0`.
        let (mut older, mut old) = (0usize, 0usize);
        circuit.nodes(1);
        for d in 0..=n + m {
            let (first, len) = (points(d).start, points(d).len());
            let here = circuit.nodes(len + 1);
            let (diagonal, side) = (older.wrapping_add(first), old.wrapping_add(first));
            if d == 0 {
                circuit.sum(here, 1, &[Terms::of(run(one))], None)?;
            } else if len > 0 {
                let steps = [
                    Terms::product(
                        run(diagonal.wrapping_sub(1)),
                        run(matches + first - matched(d).start),
                    )
                    .times(usize::from(d > 1)),
                    Terms::product(run(side - 1), run(gap_a + first - 1)),
                    Terms::product(run(side), run(gap_b + m + first - d)),
                ];
                circuit.sum(here, len, &steps, None)?;
            }
            (older, old, matches) = (old, here.wrapping_sub(first), matches + matched(d).len());
            circuit.exit = here..here + 1;
        }
        Ok(())
    }

    fn encode(&self, parts: &[Part], indices: &mut [i64]) {
        for (step, part) in indices.as_chunks_mut().0.iter_mut().zip(parts.iter().rev()) {
            *step = match part.input {
                MATCHES => [part.offset / self.items[1], part.offset % self.items[1]]
                    .map(|item| item as i64),
                input if input == GAPS[0] => [part.offset as i64, -1],
                _ => [-1, part.offset as i64],
            };
        }
    }

    fn decode(&self, row: &Row, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (ends, mut point, mut outside) = ([row.len, row.second_len], [0, 0], None);
        for (at, step) in indices.as_chunks::<2>().0.iter().enumerate() {
            if point == ends {
                break;
            }
            let takes =
                [0, 1].map(|side| point[side] < ends[side] && step[side] == point[side] as i64);
            visit(match takes {
                [true, true] => Part::new(MATCHES, point[0] * self.items[1] + point[1]),
                [true, false] if step[1] == -1 => Part::new(GAPS[0], point[0]),
                [false, true] if step[0] == -1 => Part::new(GAPS[1], point[1]),
                _ => {
                    return Err(Fault::malformed(
                        at,
                        format!("is {step:?}, but the next items are {point:?}, of {ends:?}"),
                    ));
                }
            });
            point = [0, 1].map(|side| point[side] + usize::from(takes[side]));
            if point[0].abs_diff(point[1]) > self.band {
                outside.get_or_insert_with(|| {
                    Fault::impossible(
                        at,
                        format!("is {step:?}, which leaves the band of {}", self.band),
                    )
                });
            }
        }
        outside.map_or(Ok(()), Err)
    }
}
