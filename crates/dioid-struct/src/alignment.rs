//! Global alignment with linear gaps, as Needleman and Wunsch have it.

use std::ops::RangeInclusive;

use dioid_checkpoint::Schedule;
use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor};

use crate::arguments::Named;
use crate::backend::derived::{MAIN, Shown};
use crate::backend::structures::{Decoded, Fault, Part};
use crate::backend::{BatchAxis, Indices};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph::{Choices, PartRun};
use crate::lattice::rules::{Band, Encoding, Family, Rules, State, Table, above, diagonal, left};
use crate::lattice::{Batch, Form, Kind, Lattice, LatticeRow};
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
    batch: Batch,
    form: Form,
    /// Not yet broadcast.
    gaps: [Tensor; 2],
    substitution: Option<Tensor>,
}

const OP: &str = "Alignment";

impl Alignment {
    /// The model of `matches [B, N, M]`, `gap_a`, which broadcasts to `[B, N]`, and `gap_b`, which
    /// broadcasts to `[B, M]`. Gap scores are added, so penalties are negative. End gaps count.
    ///
    /// # Errors
    /// If a shape is wrong, or the dtypes differ or are not floats.
    pub fn new(matches: &Tensor, gap_a: &Tensor, gap_b: &Tensor) -> Result<Self> {
        let sizes = Named::new(OP, "matches", matches).sizes("[B, N, M]")?;
        Self::with_gaps(sizes, Form::Stored(matches.clone()), [gap_a, gap_b], matches)
    }

    /// The model whose matches are `substitution[a[i], b[j]]`, for the integers `a [B, N]` and `b [B, M]`, and
    /// `substitution [A, A]`. They are looked up a tile at a time.
    ///
    /// # Errors
    /// As [`new`](Self::new). A symbol outside the alphabet is an error of each quantity.
    pub fn from_sequences(
        a: &Tensor,
        b: &Tensor,
        substitution: &Tensor,
        gap_a: &Tensor,
        gap_b: &Tensor,
    ) -> Result<Self> {
        let (sizes, form) = Form::of_sequences(OP, [a, b], substitution)?;
        Ok(Self {
            substitution: Some(substitution.clone()),
            ..Self::with_gaps(sizes, form, [gap_a, gap_b], substitution)?
        })
    }

    fn with_gaps(
        sizes @ [rows, n, m]: [usize; 3],
        form: Form,
        [gap_a, gap_b]: [&Tensor; 2],
        like: &Tensor,
    ) -> Result<Self> {
        let gaps = [
            Named::new(OP, "gap_a", gap_a).broadcast_scores("[B, N]", &[rows, n], like)?,
            Named::new(OP, "gap_b", gap_b).broadcast_scores("[B, M]", &[rows, m], like)?,
        ];
        Ok(Self {
            batch: Batch::new(OP, sizes, ["lengths_a", "lengths_b"]),
            form,
            gaps,
            substitution: None,
        })
    }

    /// Sets the number of items in each row's `a`, as integers `[B]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths_a(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(0, lengths)?, ..self })
    }

    /// Sets the number of items in each row's `b`, as integers `[B]` from 0 to `M`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths_b(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(1, lengths)?, ..self })
    }

    /// Allows only the paths on which neither sequence is ever more than `band` items ahead. A row then
    /// takes `O(N·band)` time, and is infeasible if its lengths differ by more.
    #[must_use]
    pub fn band(mut self, band: usize) -> Self {
        self.batch.band = band;
        self
    }

    /// Holds only the wavefronts that `schedule` allows, and recomputes the others.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.batch.schedule = schedule;
        self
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

    /// As [`Dtw::diagonal_marginals`](crate::Dtw::diagonal_marginals), for the pairs.
    ///
    /// # Errors
    /// As that.
    pub fn diagonal_marginals(&self, offsets: RangeInclusive<isize>) -> Result<Tensor> {
        self.form.diagonal_marginals(offsets, |shown| self.problem_of(shown))
    }

    fn problem_of(&self, shown: Shown) -> Result<Problem> {
        // Widening comes first, so that a shared gap's gradient is summed before it is rounded.
        let (rows, [n, m]) = (self.batch.rows, self.batch.lens);
        let gap_a = self.gaps[0].widened()?.broadcast_to([rows, n])?;
        let gap_b = self.gaps[1].widened()?.broadcast_to([rows, m])?;
        let mut others = vec![(gap_a, BatchAxis::First), (gap_b, BatchAxis::First)];
        others.extend(self.substitution.clone().map(|all| (all, BatchAxis::Absent)));
        let indices =
            Indices { name: "steps", layout: "N + M, 2", shape: vec![n.saturating_add(m), 2] };
        self.batch.problem(&const { Kind::of::<Self>() }, (&self.form, shown), &others, indices)
    }
}

impl Distribution for Alignment {}

impl Sealed for Alignment {
    fn problem(&self) -> Result<Problem> {
        self.problem_of(Shown::Nothing)
    }

    fn problem_with_parts(&self) -> Result<Problem> {
        self.problem_of(Shown::All)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        let [gap_a, gap_b] = self.gaps.each_ref().map(Some);
        vec![
            ("matches", self.form.stored()),
            ("gap_a", gap_a),
            ("gap_b", gap_b),
            ("substitution", self.substitution.as_ref()),
        ]
    }
}

/// The places of the gap scores among the inputs and the tables, and that of the band's table.
const GAPS: [usize; 2] = [1, 2];
const BAND: usize = 3;

impl Lattice for Alignment {
    const RULES: Rules = Rules {
        tables: &[
            Table::matrix(MAIN).shifted([1, 1]),
            Table::along(0, GAPS[0]).shifted([1, 0]),
            Table::along(1, GAPS[1]).shifted([0, 1]),
            Table::BAND,
        ],
        states: &[State::sum(&[
            diagonal(0).times(MAIN),
            above(0).times(GAPS[0]),
            left(0).times(GAPS[1]),
        ])
        .times(BAND)],
        is_between: true,
        start: diagonal(0).source(),
        end: 0,
        tally: None,
        band: Band::Straight,
        encoding: Encoding::Steps,
        family: Family::LinearGaps,
    };

    fn decode(row: &LatticeRow, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (ends, mut point, mut outside) = (row.lens, [0, 0], None);
        for (at, step) in indices.as_chunks::<2>().0.iter().enumerate() {
            if point == ends {
                break;
            }
            let takes =
                [0, 1].map(|side| point[side] < ends[side] && step[side] == point[side] as i64);
            visit(match takes {
                [true, true] => row.main(point),
                [true, false] if step[1] == -1 => Part::new(GAPS[0], point[0]),
                [false, true] if step[0] == -1 => Part::new(GAPS[1], point[1]),
                _ => {
                    let text =
                        format!("is {step:?}, but the next items are {point:?}, of {ends:?}");
                    return Err(Fault::malformed(at, text));
                }
            });
            point = [0, 1].map(|side| point[side] + usize::from(takes[side]));
            if !row.is_in_band(point) {
                let text = || format!("is {step:?}, which leaves the band of {}", row.band);
                outside.get_or_insert_with(|| Fault::impossible(at, text()));
            }
        }
        outside.map_or(Ok(()), Err)
    }

    /// Each item of either sequence faces a gap, or one item of the other within the band.
    fn choices(row: &LatticeRow, choices: &mut dyn Choices) -> memory::Result<()> {
        let (lens, strides) = (row.lens, [row.width, 1]);
        for (side, other) in [(0, 1), (1, 0)] {
            for item in 0..lens[side] {
                let end = lens[other].min(item.saturating_add(row.band).saturating_add(1));
                let faced = item.saturating_sub(row.band)..end;
                let first = Part::new(MAIN, item * strides[side] + faced.start * strides[other]);
                let gap = PartRun::adjacent(Part::new(GAPS[side], item), 1);
                let matches = PartRun { first, len: faced.len(), stride: strides[other] };
                choices.add(1, &mut [gap, matches].into_iter())?;
            }
        }
        Ok(())
    }
}
