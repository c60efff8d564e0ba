//! Global and local alignment with affine gaps, as Gotoh has them, and Smith and Waterman.

use std::ops::RangeInclusive;

use dioid_checkpoint::Schedule;
use dioid_tensor::{Result, Tensor};

use crate::arguments::Named;
use crate::backend::derived::{MAIN, Shown};
use crate::backend::structures::{Decoded, Fault, Part};
use crate::backend::{BatchAxis, Indices};
use crate::distribution::{Distribution, Sealed};
use crate::lattice::rules::{
    Band, Encoding, Family, Move, Rules, State, Table, above, diagonal, here, left,
};
use crate::lattice::{Batch, Form, Kind, Lattice, LatticeRow};
use crate::problem::Problem;

/// A batch of [`Distribution`]s over the alignments of two sequences, `a` and `b`, with affine gaps.
///
/// A structure is a set of pairs `(i, j)` that increase in both. Each run of `L` unpaired items of one sequence
/// scores `gap_open + (L - 1) · gap_extend`, as in Biopython. Each set counts once in `Z`. The indices are
/// `[B, min(N, M), 2]`: the pairs in order, and then padding.
///
/// ```
/// use dioid_struct::{AffineAlignment, Distribution, Mode, Tensor};
///
/// let substitution = Tensor::from_vec(vec![3.0f32, -4.0, -4.0, 3.0], [2, 2])?;
/// let a = Tensor::from_vec(vec![1u8, 0, 1, 1, 0], [1, 5])?;
/// let b = Tensor::from_vec(vec![0u8, 0], [1, 2])?;
/// let model = AffineAlignment::from_sequences(&a, &b, &substitution, &Tensor::scalar(-2f32), &Tensor::scalar(-0.5f32))?;
/// let best = model.mode(Mode::Local).best()?;
/// assert_eq!((best.score.item::<f32>()?, best.indices.to_vec::<i64>()?), (3.5, vec![1, 0, 4, 1]));
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "Smith-Waterman", alias = "Gotoh")]
#[derive(Clone, Debug)]
pub struct AffineAlignment {
    batch: Batch,
    form: Form,
    /// `gap_open` and `gap_extend`, not yet broadcast.
    gaps: [Tensor; 2],
    substitution: Option<Tensor>,
}

/// Whether an [`AffineAlignment`] pays for the items before its first pair and after its last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Those runs score as any other.
    #[default]
    Global,
    /// They are free, and the empty set scores 0. Of sets that tie, the better is the empty one, and then the one
    /// whose last pair comes first.
    Local,
}

const OP: &str = "AffineAlignment";

impl AffineAlignment {
    /// The model of `matches [B, N, M]`. The two gap scores are scalars or `[B]`. They are added, so penalties
    /// are negative.
    ///
    /// # Errors
    /// If a shape is wrong, or the dtypes differ or are not floats.
    pub fn new(matches: &Tensor, gap_open: &Tensor, gap_extend: &Tensor) -> Result<Self> {
        let sizes = Named::new(OP, "matches", matches).sizes("[B, N, M]")?;
        Self::with_gaps(sizes, Form::Stored(matches.clone()), [gap_open, gap_extend], matches)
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
        gap_open: &Tensor,
        gap_extend: &Tensor,
    ) -> Result<Self> {
        let (sizes, form) = Form::of_sequences(OP, [a, b], substitution)?;
        let model = Self::with_gaps(sizes, form, [gap_open, gap_extend], substitution)?;
        Ok(Self { substitution: Some(substitution.clone()), ..model })
    }

    fn with_gaps(
        sizes: [usize; 3],
        form: Form,
        [open, extend]: [&Tensor; 2],
        like: &Tensor,
    ) -> Result<Self> {
        let checked =
            |name, gap| Named::new(OP, name, gap).broadcast_scores("[B]", &sizes[..1], like);
        let gaps = [checked("gap_open", open)?, checked("gap_extend", extend)?];
        Ok(Self {
            batch: Batch::new(OP, sizes, ["lengths_a", "lengths_b"]),
            form,
            gaps,
            substitution: None,
        })
    }

    /// Sets the mode, which is [`Mode::Global`] otherwise.
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.batch.is_local = mode == Mode::Local;
        self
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
    /// As [`lengths_a`](Self::lengths_a).
    pub fn lengths_b(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(1, lengths)?, ..self })
    }

    /// Allows only the pairs with `-band - max(0, n - m) ≤ j - i ≤ band + max(0, m - n)`. Time then follows those.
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

    /// As [`Dtw::diagonal_marginals`](crate::Dtw::diagonal_marginals), for the pairs.
    ///
    /// # Errors
    /// As that.
    pub fn diagonal_marginals(&self, offsets: RangeInclusive<isize>) -> Result<Tensor> {
        self.form.diagonal_marginals(offsets, |shown| self.problem_of(shown))
    }

    fn problem_of(&self, shown: Shown) -> Result<Problem> {
        // Widening comes first, so that a shared gap's gradient is summed before it is rounded.
        let [open, extend] =
            self.gaps.each_ref().map(|gap| gap.widened()?.broadcast_to([self.batch.rows]));
        let mut others = vec![(open?, BatchAxis::First), (extend?, BatchAxis::First)];
        others.extend(self.substitution.clone().map(|all| (all, BatchAxis::Absent)));
        let indices = Indices {
            name: "pairs",
            layout: "min(N, M), 2",
            shape: vec![self.batch.lens[0].min(self.batch.lens[1]), 2],
        };
        self.batch.problem(&const { Kind::of::<Self>() }, (&self.form, shown), &others, indices)
    }
}

impl Distribution for AffineAlignment {}

impl Sealed for AffineAlignment {
    fn problem(&self) -> Result<Problem> {
        self.problem_of(Shown::Nothing)
    }

    fn problem_with_parts(&self) -> Result<Problem> {
        self.problem_of(Shown::All)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        let [open, extend] = self.gaps.each_ref().map(Some);
        vec![
            ("matches", self.form.stored()),
            ("gap_open", open),
            ("gap_extend", extend),
            ("substitution", self.substitution.as_ref()),
        ]
    }
}

/// The tables, of which the first three are the inputs too.
const OPEN: usize = 1;
const EXTEND: usize = 2;
const OPEN_BOTH: usize = 3;
const EXTEND_BOTH: usize = 4;

/// The states of the point at which `i` items of `a` and `j` of `b` are used up. Between two pairs, a path skips
/// items of both sequences together, and then the rest of one. So each set has one path, and that stays in the band.
///
/// The paths that have got here, and those of them that have paid to skip the next item of one sequence.
const ANY: usize = 0;
const PAID: usize = 1;
/// The paths that go on: past an item of `a`, of `b`, or of both, and by the pair `(i, j)`.
const SKIP_A: usize = 2;
const SKIP_B: usize = 3;
const SKIP_BOTH: usize = 4;
const PAIR: usize = 5;
/// The local alignments whose last pair is in this line, up to here.
const ENDED: usize = 6;

impl Lattice for AffineAlignment {
    const RULES: Rules = Rules {
        tables: &[
            Table::matrix(MAIN),
            Table::constant(OPEN),
            Table::constant(EXTEND),
            Table::constant(OPEN).doubled(),
            Table::constant(EXTEND).doubled(),
        ],
        states: &[
            State::sum(&[diagonal(PAIR), diagonal(SKIP_BOTH), above(SKIP_A), left(SKIP_B)]),
            State::sum(&[diagonal(PAIR).times(OPEN), diagonal(SKIP_BOTH).times(EXTEND)]),
            State::sum(&[here(PAID), above(SKIP_A).times(EXTEND)]),
            State::sum(&[here(PAID), left(SKIP_B).times(EXTEND)]),
            State::sum(&[diagonal(PAIR).times(OPEN_BOTH), diagonal(SKIP_BOTH).times(EXTEND_BOTH)]),
            State::sum(&[Move::BEGIN, here(ANY)]).times(MAIN),
            State::sum(&[left(ENDED), here(PAIR)]),
        ],
        is_between: true,
        start: diagonal(PAIR).source(),
        end: ANY,
        tally: Some(ENDED),
        band: Band::Widened,
        encoding: Encoding::Steps,
        family: Family::AffineGaps,
    };

    fn decode(row: &LatticeRow, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let pairs = indices.as_chunks::<2>().0.iter().take(row.lens[0].min(row.lens[1]));
        let (mut point, mut outside) = ([0, 0], None);
        for (at, given) in pairs.take_while(|pair| pair.iter().any(|&item| item >= 0)).enumerate() {
            if !(0..2)
                .all(|axis| (point[axis] as i64..row.lens[axis] as i64).contains(&given[axis]))
            {
                return Err(Fault::malformed(
                    at,
                    format!(
                        "is {given:?}, but must be at least {point:?} and below {:?}",
                        row.lens
                    ),
                ));
            }
            let pair = given.map(|item| item as usize);
            if at > 0 || !row.is_local {
                skip(point, pair, visit);
            }
            visit(row.main(pair));
            if !row.is_in_band(pair) {
                outside.get_or_insert_with(|| {
                    Fault::impossible(
                        at,
                        format!("is {pair:?}, which is outside the band of {}", row.band),
                    )
                });
            }
            point = pair.map(|item| item + 1);
        }
        if !row.is_local {
            skip(point, row.lens, visit);
        }
        outside.map_or(Ok(()), Err)
    }
}

/// Visits the gap scores of the items between two points.
fn skip(from: [usize; 2], to: [usize; 2], visit: &mut dyn FnMut(Part)) {
    for item in (0..2).flat_map(|axis| 0..to[axis] - from[axis]) {
        visit(Part::new(if item == 0 { OPEN } else { EXTEND }, 0));
    }
}
