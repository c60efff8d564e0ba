//! Global alignment with linear gaps, as Needleman and Wunsch have it.

mod row;
mod search;

use std::sync::Arc;

use dioid_checkpoint::Schedule;
use dioid_tensor::{Result, Tensor};

use self::row::AlignmentRow;
use self::search::GAPS;
use crate::arguments::Named;
use crate::backend::cpu::CpuCall;
use crate::backend::{Backend, BatchAxis, Indices, product};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph;
use crate::model::{Integers, Lengths, Model, Outline};
use crate::problem::Problem;

/// A batch of [`Distribution`]s over the global alignments of two sequences, `a` and `b`.
///
/// There are `B` rows, whose sequences are padded to `N` and `M` items. A structure is a path of steps
/// that uses both up. The indices are `[B, N + M, 2]`: the steps in order, and then padding. Paths that
/// differ only in the order of neighbouring gaps are distinct. A row takes `O(N·M)` time. `best` needs
/// about 32 MiB and `O((N + M)·log(N + M))` more, and shares a large row among threads.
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
    schedule: Schedule,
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
        let (lengths, schedule) = ([None, None], Schedule::DIRECT);
        Ok(Self { full, matches: matches.clone(), gaps, lengths, schedule })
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

    /// Holds only the antidiagonals that `schedule` allows, and recomputes the others.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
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
        Ok(Problem::new(Arc::new(model), indices, terms, &scores, integers)?.under(self.schedule))
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        let [gap_a, gap_b] = self.gaps.each_ref().map(Some);
        vec![("matches", Some(&self.matches)), ("gap_a", gap_a), ("gap_b", gap_b)]
    }
}

struct AlignmentModel {
    full: AlignmentRow,
    lengths_a: Lengths,
    lengths_b: Lengths,
}

impl Model for AlignmentModel {
    fn form(&self) -> String {
        match self.full.band {
            usize::MAX => "no band".to_owned(),
            band => format!("a band of {band}"),
        }
    }

    fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Vec<Outline>> {
        Ok(vec![self.lengths_a.outline(call)?, self.lengths_b.outline(call)?])
    }

    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let lengths = self.lengths_a.read(&call)?.into_iter().zip(self.lengths_b.read(&call)?);
        hypergraph::open(call, lengths.map(|(n, m)| AlignmentRow { lens: [n, m], ..self.full }))
    }
}
