//! Dynamic time warping, and soft-DTW.

mod pairs;
mod pairwise;

use std::ops::RangeInclusive;

use dioid_checkpoint::Schedule;
use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor, bail};

pub use self::pairwise::Pairwise;
use crate::arguments::Named;
use crate::backend::derived::{MAIN, Shown};
use crate::backend::structures::{Decoded, Fault, Part};
use crate::backend::{BatchAxis, Indices};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph::{Choices, PartRun};
use crate::lattice::rules::{Band, Encoding, Family, Rules, State, Table, above, diagonal, left};
use crate::lattice::{Batch, Form, Kind, Lattice, LatticeRow};
use crate::problem::Problem;

/// A batch of [`Distribution`]s over the warping paths of two series, `a` and `b`.
///
/// A path is a run of cells from `(0, 0)` to `(n - 1, m - 1)`, by the steps `(1, 0)`, `(0, 1)` and `(1, 1)`, and its
/// parts are those cells. The indices are `[B, N + M - 1, 2]`: the cells in order, and then padding. A row in which
/// just one length is 0 is infeasible. Of paths that tie, the better comes by the diagonal, and then from above.
///
/// ```
/// use dioid_struct::{Distribution, Dtw, Tensor};
///
/// let x = Tensor::from_vec(vec![0.0f32, 0.0, 3.0], [1, 3, 1])?;
/// let y = Tensor::from_vec(vec![0.0f32, 5.0], [1, 2, 1])?;
/// let best = Dtw::from_series(&x, &y, 1.0)?.best()?;
/// assert_eq!(best.indices.to_vec::<i64>()?, [0, 0, 1, 0, 2, 1, -1, -1]);
/// assert_eq!(best.score.neg()?.sqrt()?.item::<f32>()?, 2.0);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "soft_dtw")]
#[derive(Clone, Debug)]
pub struct Dtw {
    batch: Batch,
    form: Form,
    /// `x` and `y`, or nothing.
    series: Vec<Tensor>,
}

const OP: &str = "Dtw";
const LENGTHS: [&str; 2] = ["lengths_a", "lengths_b"];

impl Dtw {
    /// The model of `scores [B, N, M]`, which are added, so costs are negative.
    ///
    /// # Errors
    /// If the rank is wrong, or the dtype is not a float.
    pub fn new(scores: &Tensor) -> Result<Self> {
        let batch = Batch::new(OP, Named::new(OP, "scores", scores).sizes("[B, N, M]")?, LENGTHS);
        Ok(Self { batch, form: Form::Stored(scores.clone()), series: Vec::new() })
    }

    /// The model of the scores `-‖x[i] - y[j]‖² / gamma`, for `x [B, N, D]` and `y [B, M, D]`. They are made a tile
    /// at a time, and from differences, so series far from 0 lose nothing.
    ///
    /// Soft-DTW is `-gamma · log Z`, and DTW's distance is `sqrt(-gamma · best)`.
    ///
    /// # Errors
    /// If a shape is wrong, `D` is 0, the dtypes differ or are not floats, or `gamma` is not positive and finite.
    pub fn from_series(x: &Tensor, y: &Tensor, gamma: f64) -> Result<Self> {
        let [rows, n, features] = Named::new(OP, "x", x).sizes("[B, N, D]")?;
        let [_, m, _] = Named::new(OP, "y", y).sizes("[B, M, D]")?;
        Named::new(OP, "x", x).check_not_empty("D", features)?;
        let series =
            vec![x.clone(), Named::new(OP, "y", y).scores("[B, M, D]", &[rows, m, features], x)?];
        if !(gamma > 0.0 && gamma.is_normal()) {
            bail!(Value, OP, "gamma is {gamma:?}, but must be positive and finite");
        }
        Ok(Self {
            batch: Batch::new(OP, [rows, n, m], LENGTHS),
            form: Form::Series { features, gamma },
            series,
        })
    }

    /// The DTW distances among the series `xs [P, N, D]`, or [against](Pairwise::against) others.
    ///
    /// # Errors
    /// If the rank is wrong, `D` is 0, or the dtype is not a float.
    pub fn pairwise(xs: &Tensor) -> Result<Pairwise> {
        Pairwise::new(xs)
    }

    /// Sets the steps of each row's `a`, as integers `[B]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths_a(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(0, lengths)?, ..self })
    }

    /// Sets the steps of each row's `b`, as integers `[B]` from 0 to `M`.
    ///
    /// # Errors
    /// As [`lengths_a`](Self::lengths_a).
    pub fn lengths_b(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(1, lengths)?, ..self })
    }

    /// Allows only the cells with `-band - max(0, n - m) ≤ j - i ≤ band + max(0, m - n)`, which is Sakoe and Chiba's
    /// radius. Time then follows those cells.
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

    /// The [`marginals`](Distribution::marginals) of the cells whose `j - i` is among the `offsets`, as `[B, N, W]` for `W`
    /// of those. Cells outside the matrix have 0. With derived scores and a band, no `[N, M]` is ever formed.
    ///
    /// # Errors
    /// As `marginals`, and if there are no offsets.
    pub fn diagonal_marginals(&self, offsets: RangeInclusive<isize>) -> Result<Tensor> {
        self.form.diagonal_marginals(offsets, |shown| self.problem_of(shown))
    }

    fn problem_of(&self, shown: Shown) -> Result<Problem> {
        let cells = self.batch.lens[0].saturating_add(self.batch.lens[1]).saturating_sub(1);
        let indices = Indices { name: "cells", layout: "N + M - 1, 2", shape: vec![cells, 2] };
        let series = Vec::from_iter(self.series.iter().map(|own| (own.clone(), BatchAxis::First)));
        self.batch.problem(&const { Kind::of::<Self>() }, (&self.form, shown), &series, indices)
    }
}

impl Distribution for Dtw {}

impl Sealed for Dtw {
    fn problem(&self) -> Result<Problem> {
        self.problem_of(Shown::Nothing)
    }

    fn problem_with_parts(&self) -> Result<Problem> {
        self.problem_of(Shown::All)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![("scores", self.form.stored()), ("x", self.series.first()), ("y", self.series.last())]
    }
}

impl Lattice for Dtw {
    const RULES: Rules = Rules {
        tables: &[Table::matrix(MAIN)],
        states: &[State::sum(&[diagonal(0), above(0), left(0)]).times(0)],
        is_between: false,
        start: diagonal(0).source(),
        end: 0,
        tally: None,
        band: Band::Widened,
        encoding: Encoding::Steps,
        family: Family::Warping,
    };

    fn decode(row: &LatticeRow, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (lens, mut before, mut outside) = (row.lens, None::<[usize; 2]>, None);
        if lens.contains(&0) {
            return Err(Fault::impossible(
                0,
                format!("begins a path, but the lengths are {lens:?}"),
            ));
        }
        for (at, given) in indices.as_chunks::<2>().0.iter().enumerate() {
            let next =
                before.map_or([[0; 2]; 3], |[i, j]| [[i + 1, j + 1], [i + 1, j], [i, j + 1]]);
            let is_given = |cell: &[usize; 2]| {
                (0..2).all(|axis| cell[axis] < lens[axis] && cell[axis] as i64 == given[axis])
            };
            let Some(cell) = next.into_iter().find(is_given) else {
                let rule = before.map_or("be [0, 0]".to_owned(), |cell| {
                    format!("be a step on from {cell:?}, within {lens:?}")
                });
                return Err(Fault::malformed(at, format!("is {given:?}, but must {rule}")));
            };
            visit(row.main(*before.insert(cell)));
            if !row.is_in_band(cell) {
                outside.get_or_insert_with(|| {
                    Fault::impossible(
                        at,
                        format!("is {cell:?}, which is outside the band of {}", row.band),
                    )
                });
            }
            if cell == lens.map(|len| len - 1) {
                break;
            }
        }
        outside.map_or(Ok(()), Err)
    }

    /// Every path has the first cell and the last.
    fn choices(row: &LatticeRow, choices: &mut dyn Choices) -> memory::Result<()> {
        let cells = [[0, 0], row.lens.map(|len| len - 1)];
        cells
            .into_iter()
            .try_for_each(|cell| choices.add_run(1, PartRun::adjacent(row.main(cell), 1)))
    }
}
