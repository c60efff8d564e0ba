//! What the engine does with one row: sums over its structures, and searches among them.
//!
//! `log Z` and samples are found in the scores' own type, and again in f64 if the likely structures have scores
//! that are too large for f32. Entropies and divergences are differences of large numbers, so they always use
//! f64. So do best scores, because neither a long row nor a large mask may blur the choice.

use std::ops::Range;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::collected;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::backtrace::{Backtrace, ChartIndex, Trail};
use super::chart::ChartTotal;
use super::chart::OutsidePlane::{self, Covariances, Marginals};
use super::kernel::{MAX, MEAN, SUM};
use super::leaves::{self, LeafScores};
use super::ranked::Ranked;
use super::recurrence::OwnSearch;
use super::sweep::{RowContext, RowSweep};
use crate::backend::Cost;
use crate::backend::cpu::RowGradient;
use crate::pieces::SEARCH_BYTES;

/// One row, with its part of each output.
pub struct RowTask<'a, 'g, I> {
    pub index: usize,
    pub cx: RowContext<'a>,
    /// A centred matrix of lines for each input of scores, with `q`'s after `p`'s.
    pub inputs: &'a [MatRef<'a, I>],
    /// One for each input, or none if there is no outside pass.
    pub gradients: &'a mut [RowGradient<'g, I>],
    /// The row's weight in the gradients.
    pub weight: f64,
    /// The indices that a search writes, with a line for each structure.
    pub found: MatMut<'a, i64>,
    pub results: &'a mut [f64],
    /// Those that the other rows leave to this one.
    pub threads: Threads,
}

/// What the outside pass adds to the gradients of one distribution.
struct Contribution {
    plane: OutsidePlane,
    weight: f64,
    /// That distribution's first input.
    first_input: usize,
}

impl<I: Real> RowTask<'_, '_, I> {
    /// Writes `log Z` of the distribution that has these `own` inputs, and adds its weighted marginals.
    pub fn log_partition(&mut self, own: Range<usize>) -> Result<()> {
        let (weight, first_input) = (self.weight, own.start);
        let marginals = [Contribution { plane: Marginals, weight, first_input }];
        let (is_divergence, leaves) =
            (own.len() < self.inputs.len(), LeafScores::Own(&self.inputs[own]));
        let first = (!is_divergence)
            .then(|| self.sweep::<I, SUM>(leaves, &marginals, false))
            .transpose()?;
        self.results[0] = match first {
            Some(total) if !total.needs_f64 => total.score,
            _ => self.sweep::<f64, SUM>(leaves, &marginals, false)?.score,
        };
        Ok(())
    }

    /// Writes `log Z` and the mean cost, as [`Backend::covariance`](crate::backend::Backend::covariance) has them.
    pub fn covariance(&mut self, cost: Cost) -> Result<()> {
        let (p, q) = self.inputs.split_at(self.inputs.len() / 2);
        // The leaves hold each part's cost, or for a sign of -1 its negative.
        let (leaves, sign) = match cost {
            Cost::Entropy => (LeafScores::Own(self.inputs), -1.0),
            Cost::CrossEntropy => (LeafScores::Costed(p, q), -1.0),
            Cost::Kl => (LeafScores::Compared(p, q), 1.0),
            Cost::Given => return self.given_covariance(p, q),
        };
        // A structure that `q` forbids may be too unlikely to have any weight, so a search must find it.
        let (is_divergence, forbidden) = (cost != Cost::Entropy, LeafScores::Forbidden(p, q));
        let search = is_divergence
            .then(|| RowSweep::<f64, MAX>::new(&mut self.cx, &forbidden)?.total())
            .transpose()?
            .unwrap_or_default();
        let (is_infinite, has_nan_cost) = (search.score > 0.0, search.score.is_nan());
        let weight = if is_infinite || has_nan_cost { 0.0 } else { self.weight };
        let contributions = [
            Contribution { plane: Covariances, weight: sign * weight, first_input: 0 },
            Contribution { plane: Marginals, weight: -weight, first_input: p.len() },
        ];
        let contributions = &contributions[..1 + usize::from(is_divergence)];
        let ChartTotal { score, mean, .. } =
            self.sweep::<f64, MEAN>(leaves, contributions, has_nan_cost)?;
        let mean = if is_infinite { f64::INFINITY } else { sign * mean };
        self.results.copy_from_slice(&[
            score,
            if score.is_nan() || has_nan_cost { f64::NAN } else { mean },
        ]);
        Ok(())
    }

    /// The same for given `costs`.
    fn given_covariance(&mut self, p: &[MatRef<'_, I>], costs: &[MatRef<'_, I>]) -> Result<()> {
        // A loss on the logarithms of marginals has infinite cotangents at the parts that no structure uses.
        let is_finite = |lines: &MatRef<'_, I>| {
            let is_finite = |line: &[I]| line.iter().fold(true, |all, cost| all & cost.is_finite());
            (0..lines.rows()).all(|line| is_finite(lines.row(line)))
        };
        let unbounded = LeafScores::Unbounded(p, costs);
        let is_undefined = !costs.iter().all(is_finite)
            && RowSweep::<f64, MAX>::new(&mut self.cx, &unbounded)?.total()?.score > 0.0;
        let (plane, weight) = match is_undefined && self.weight != 0.0 {
            true => (Marginals, f64::NAN),
            false => (Covariances, self.weight),
        };
        let contributions = [
            Contribution { plane, weight, first_input: 0 },
            Contribution { plane: Marginals, weight, first_input: p.len() },
        ];
        let ChartTotal { score, mean, .. } =
            self.sweep::<f64, MEAN>(LeafScores::Given(p, costs), &contributions, false)?;
        let mean = if score.is_nan() || is_undefined { f64::NAN } else { mean };
        self.results.copy_from_slice(&[score, mean]);
        Ok(())
    }

    /// The inside pass, and the outside pass too if a gradient is wanted and the total is sound.
    fn sweep<T: Real, const P: usize>(
        &mut self,
        leaves: LeafScores<'_, I>,
        contributions: &[Contribution],
        has_nan_cost: bool,
    ) -> Result<ChartTotal> {
        let (inputs, gradients) = (self.inputs, &mut *self.gradients);
        let sweep = RowSweep::<T, P>::new(&mut self.cx, &leaves)?;
        if !gradients.iter().skip(contributions[0].first_input).any(RowGradient::is_wanted) {
            return sweep.total();
        }
        let (has_weight, mut carried) = (contributions[0].weight != 0.0, Vec::new());
        sweep.reverse(true, &mut |chart, graph, total| {
            let is_sound = total.score.is_finite() && total.mean.is_finite() && !total.needs_f64;
            if has_weight && is_sound {
                chart.outside(graph, &mut carried);
            }
            for &Contribution { plane, weight, first_input } in contributions {
                let (of_earlier, own) = gradients.split_at_mut(first_input);
                let (at, tangents) = match leaves {
                    LeafScores::Given(p, costs) => (p, graph.derived.as_ref().and(Some(costs))),
                    _ => (&inputs[first_input..], None),
                };
                let tangents = tangents.filter(|_| first_input > 0);
                if has_weight && is_sound {
                    if tangents.is_some() || own.iter().any(RowGradient::is_wanted) {
                        let weighted = chart.weighted(graph, plane, weight);
                        leaves::scatter(graph, weighted, at, own);
                        // A derived score's cost depends on `p`'s inputs too.
                        if let Some(tangents) = tangents {
                            leaves::scatter_curvature(graph, weighted, tangents, of_earlier);
                        }
                    }
                } else if total.score.is_nan() || (has_nan_cost && total.score.is_finite()) {
                    // A row of NaN must not poison what the other rows learn.
                    leaves::scatter(graph, chart.poisoned(), at, own);
                    let shared = own.iter_mut().filter(|own| matches!(own, RowGradient::Shared(_)));
                    shared.for_each(RowGradient::clear);
                }
            }
            Ok(())
        })
    }

    /// Writes the best score, and its structure if there is one.
    pub fn best(&mut self) -> Result<()> {
        let bytes = if let Kind::Budget(bytes) = self.cx.schedule { bytes } else { SEARCH_BYTES };
        let search = OwnSearch { scores: &self.inputs, bytes, threads: self.threads };
        let Some(score) = self.cx.row.best(search, self.found.row(0))? else {
            if self.cx.schedule == Kind::Direct {
                self.cx.schedule = Kind::Budget(bytes);
            }
            self.results[0] = self.trace::<f64, MAX>(&[0])?.score;
            return Ok(());
        };
        if !I::of(score).is_finite() {
            self.found.fill(-1);
        }
        self.results[0] = score;
        Ok(())
    }

    /// Writes a draw for each key, unless the row is infeasible.
    pub fn sample(&mut self, keys: &[i64]) -> Result<()> {
        if self.trace::<I, SUM>(keys)?.needs_f64 {
            self.trace::<f64, SUM>(keys)?;
        }
        Ok(())
    }

    /// Writes a structure for each key, unless the row has none or its total needs f64. Gives that total.
    fn trace<T: Real, const P: usize>(&mut self, keys: &[i64]) -> Result<ChartTotal> {
        let (row, leaves) = (self.cx.row, LeafScores::Own(self.inputs));
        let mut backtraces = collected(keys.len(), keys.iter().map(|&key| Backtrace::new(key)))?;
        let sweep = RowSweep::<T, P>::new(&mut self.cx, &leaves)?;
        // The indices are blanked only once a chart exists, so a row that is too large is refused quickly.
        let mut is_blanked = false;
        let total = sweep.reverse(false, &mut |chart, graph, total| {
            if !std::mem::replace(&mut is_blanked, true) {
                self.found.fill(-1);
            }
            if I::of(total.score).is_finite() && !total.needs_f64 {
                let (index, mut trail) = (ChartIndex::new(chart, graph)?, Trail::new(graph)?);
                for (line, backtrace) in backtraces.iter_mut().enumerate() {
                    backtrace.through(&index, &mut trail);
                    row.encode(&trail.parts, self.found.row(line));
                }
            }
            Ok(())
        })?;
        if !is_blanked {
            self.found.fill(-1);
        }
        (0..keys.len()).for_each(|line| row.tidy(self.found.row(line)));
        Ok(total)
    }

    /// Writes as many of the best structures as the row has results, or all that exist. Spare scores are -inf.
    pub fn rank(&mut self) -> Result<()> {
        let (row, leaves) = (self.cx.row, LeafScores::Own(self.inputs));
        let (total, chart, graph) = RowSweep::<f64, MAX>::new(&mut self.cx, &leaves)?.whole()?;
        self.found.fill(-1);
        if total.score.is_nan() {
            self.results.fill(f64::NAN);
            return Ok(());
        }
        self.results.fill(f64::NEG_INFINITY);
        let mut ranked = Ranked::new(ChartIndex::new(&chart, graph)?)?;
        let mut parts = Vec::new();
        for rank in 0..self.results.len() {
            parts.clear();
            match ranked.next(rank, &mut parts)? {
                Some(score) if I::of(score) > I::neg_infinity() => self.results[rank] = score,
                _ => break,
            }
            row.encode(&parts, self.found.row(rank));
            row.tidy(self.found.row(rank));
        }
        Ok(())
    }
}
