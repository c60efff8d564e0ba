//! The backend for chains whose rows step together as matrix products.
//!
//! Its sweeps hold log-space states in the scores' own precision. Where that may not be enough, or a score is
//! NaN or +inf, they give the row a total of NaN and add nothing for it. The row is then *handed over* to
//! the hypergraph engine, which keeps exponents apart and turns to f64 by itself.
//!
//! | File | Job |
//! | --- | --- |
//! | `scores`, `gradients` | the centred inputs as slices, and the way back to the outputs |
//! | `moves`, `panels` | a matrix of transitions, dense or in blocks, and the products with the latter |
//! | `transitions` | such a matrix of scores, with its exponentials |
//! | `sums` | `log Z` and its gradients, group by group and piece by piece |
//! | `trellis` | the two sweeps over a group of rows, given the code of one step |
//! | `shared`, `stepwise` | that code, for one transition matrix and for one a step |
//! | `long_row` | the same sums for one long row of few tags, with stretches of it in the lanes |
//! | `covariance` | entropies, divergences and the gradient of marginals |
//! | `viterbi` | the best paths |

mod covariance;
mod gradients;
mod long_row;
mod moves;
mod panels;
mod scores;
mod shared;
mod stepwise;
mod sums;
mod transitions;
mod trellis;
mod viterbi;

use std::borrow::Cow;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::memory::{collected, zeroed};
use dioid_tensor::{DType, Result, Tensor};

use self::gradients::{ChainGradients, GradientBuffers};
use self::scores::ChainScores;
use super::row::{ChainRow, END, TRANSITIONS, TransitionForm};
use crate::backend::cpu::{CpuCall, WideFloat, chunks, unless_zero};
use crate::backend::structures::Structures;
use crate::backend::{Answer, Backend, Cost, Goal, Member, Moments, Quantity, Query, Residuals};
use crate::hypergraph::Engine;

/// The engine's chart takes several times the dense sweeps' memory a step, so it gets short pieces unless
/// it was meant to take every row.
const HANDOVER_PIECE_STEPS: usize = 64;

/// What the forward sweep keeps for rows such as `full`: its totals, and the planes of its trellis.
pub fn residuals(query: &Query, full: &ChainRow, dtype: DType) -> Residuals {
    // The gradient of counts is a covariance, which is swept here only if the steps share their transitions.
    let is_shared = full.form != TransitionForm::Stepwise;
    if matches!(query.quantity, Quantity::Expected(_)) || !(is_shared || query.has_results()) {
        return Residuals::None;
    }
    let planes = sums::kept_planes(is_shared);
    let planes = if query.packed.is_some() { planes } else { query.rows.saturating_mul(planes) };
    Residuals::Private(vec![
        (vec![query.rows], DType::F64),
        (vec![planes, full.len, full.tags], dtype),
    ])
}

/// Opens the backend for rows of these `lengths`, which are padded to `full`.
pub fn open<'a>(
    mut call: CpuCall<'a, '_>,
    full: ChainRow,
    lengths: Vec<usize>,
) -> Result<Box<dyn Backend + 'a>> {
    Ok(match call.is_f32() {
        true => Box::new(DenseChain::<f32>::new(&mut call, full, lengths)?),
        false => Box::new(DenseChain::<f64>::new(&mut call, full, lengths)?),
    })
}

type Kept<'a, T> = (Cow<'a, [f64]>, Cow<'a, [T]>);

struct DenseChain<'a, T> {
    full: ChainRow,
    lengths: Vec<usize>,
    scores: ChainScores<'a, T>,
    /// It holds the outputs, for both backends.
    engine: Engine<'a, T>,
    /// The residuals, if a backward pass will read them.
    kept: Option<(&'a mut [f64], &'a mut [T])>,
    /// After the covariance of a divergence, `log Z` of `q` for each row that was not handed over.
    totals_of_q: Vec<f64>,
}

impl<'a, T: WideFloat> DenseChain<'a, T> {
    fn new(call: &mut CpuCall<'a, '_>, full: ChainRow, lengths: Vec<usize>) -> Result<Self> {
        let query = call.query;
        let rows = collected(query.rows, lengths.iter().map(|&len| full.with_len(len)))?;
        let mut engine = Engine::new(call, Box::new(rows))?;
        if query.schedule == Kind::Direct && full.narrow.is_none() {
            engine.schedule = Kind::Every(HANDOVER_PIECE_STEPS);
        }
        let keeps =
            !matches!(query.answer, Answer::Gradients(_)) && query.residuals != Residuals::None;
        let kept = if keeps { call.cx.extra(0)?.zip(call.cx.extra(1)?) } else { None };
        let scores = ChainScores::read(&engine, 0, &full, &lengths)?;
        Ok(Self { full, lengths, scores, engine, kept, totals_of_q: Vec::new() })
    }

    /// Whether there are sums to sweep. Those of a narrow band are all handed over.
    fn has_sums(&self) -> bool {
        !self.scores.is_empty() && self.full.narrow.is_none()
    }

    /// Each row's total before it is swept.
    fn unswept(&self) -> Result<Vec<f64>> {
        if self.full.narrow.is_some() {
            self.engine.unknown(1)
        } else {
            Ok(zeroed(self.scores.rows)?)
        }
    }

    /// The totals and the planes that an earlier operation kept for this one.
    fn given_residuals(&self) -> Result<Option<Kept<'a, T>>> {
        match self.engine.inputs.get(self.engine.query.weights_input() + 1..) {
            Some([totals, planes]) => Ok(Some((totals.values()?, planes.values()?))),
            _ => Ok(None),
        }
    }

    /// Takes the long rows out of the groups, and gives them with their lengths.
    fn take_long_rows(&mut self) -> Vec<(usize, usize)> {
        let rows: Vec<_> = self.scores.long_rows().collect();
        rows.into_iter().map(|row| (row, std::mem::take(&mut self.scores.lengths[row]))).collect()
    }

    /// Writes the gradients of `Σ weights · log Z`, and the `totals` unless the `planes` were kept with them.
    fn add_marginals(&mut self, totals: &mut [f64], planes: &[T], weights: &[f64]) -> Result<()> {
        let (long_rows, scores) = (self.take_long_rows(), &self.scores);
        let inputs = &mut self.engine.gradients.inputs[..];
        let is_laid_out = inputs[TRANSITIONS].is_wanted() && scores.layout.given_len().is_some();
        let mut buffers = GradientBuffers::new(scores, [false, is_laid_out])?;
        let [emissions, transitions, ..] = inputs else { return Ok(()) };
        let mut gradients = ChainGradients {
            emissions: emissions.values(),
            transitions: if is_laid_out { &mut buffers.transitions } else { transitions.values() },
            ends: &mut buffers.ends,
        };
        sums::gradients(scores, (totals, planes), weights, gradients.reborrow())?;
        for (row, len) in long_rows {
            totals[row] = long_row::gradients(scores, row, len, weights[row], &mut gradients)?;
        }
        Ok(buffers.add_to(scores, inputs)?)
    }
}

impl<T: WideFloat> Backend for DenseChain<'_, T> {
    fn wants_gradients(&self) -> bool {
        self.engine.wants_gradients()
    }

    fn forward(&mut self, member: Member) -> Result<Tensor> {
        if member == Member::Q {
            return self.engine.sweep_rows(std::mem::take(&mut self.totals_of_q), member, None);
        }
        let (kept_totals, planes) = self.kept.take().unwrap_or_default();
        let mut totals = self.unswept()?;
        if self.has_sums() {
            let long_rows = self.take_long_rows();
            sums::log_partitions(&self.scores, &mut totals, planes)?;
            for (row, len) in long_rows {
                totals[row] = long_row::log_partition(&self.scores, row, len)?;
            }
        }
        kept_totals.iter_mut().zip(&totals).for_each(|(kept, &total)| *kept = total);
        self.engine.sweep_rows(totals, member, None)
    }

    fn backward(&mut self, member: Member, weights: &Tensor) -> Result<Tensor> {
        let weights = weights.to_vec::<f64>()?;
        let (mut totals, planes) = match self.given_residuals()? {
            _ if member == Member::Q => (std::mem::take(&mut self.totals_of_q), Default::default()),
            Some((totals, planes)) => (totals.into_owned(), planes),
            None => (self.unswept()?, Default::default()),
        };
        let (kept_totals, kept) = self.kept.take().unwrap_or_default();
        if member == Member::P && self.has_sums() {
            if !kept.is_empty() && self.scores.long_rows().next().is_none() {
                sums::log_partitions(&self.scores, &mut totals, kept)?;
                self.add_marginals(&mut totals, kept, &weights)?;
            } else {
                self.add_marginals(&mut totals, &planes, &weights)?;
            }
        }
        kept_totals.iter_mut().zip(&totals).for_each(|(kept, &total)| *kept = total);
        self.engine.sweep_rows(totals, member, Some(&weights))
    }

    /// For the rows that it does itself, this includes the sweeps of `q`, in the same precision.
    fn covariance(&mut self, cost: Cost, weights: Option<&Tensor>) -> Result<Moments> {
        let weights = weights.map(Tensor::to_vec).transpose()?;
        let mut found = collected(self.scores.rows, std::iter::repeat(covariance::UNKNOWN))?;
        if self.has_sums() {
            let other = || ChainScores::read(&self.engine, END + 1, &self.full, &self.lengths);
            let other = (cost != Cost::Entropy).then(other).transpose()?;
            // Long rows keep no planes.
            let kept = self.given_residuals()?.filter(|_| self.scores.long_rows().next().is_none());
            let kept = kept.as_ref().map(|(totals, planes)| (&**totals, &**planes));
            let (scores, gradients) =
                ((&self.scores, other.as_ref()), &mut self.engine.gradients.inputs);
            covariance::run(scores, kept, cost, weights.as_deref(), &mut found, gradients)?;
        }
        self.totals_of_q = collected(found.len(), found.iter().map(|row| row.log_zq))?;
        let pairs = collected(2 * found.len(), found.iter().flat_map(|row| [row.log_z, row.mean]))?;
        self.engine.covariance_rows(pairs, cost, weights.as_deref())
    }

    fn search(&mut self, goal: Goal) -> Result<Tensor> {
        let mut best = zeroed(self.scores.rows)?;
        self.engine.found.fill(-1);
        if !self.scores.is_empty() {
            viterbi::best_paths(&self.scores, &mut best, self.engine.found)?;
        }
        self.engine.search_rows(best, goal)
    }

    fn offsets(&mut self) -> Result<Option<Tensor>> {
        unless_zero(&self.scores.offsets)
    }

    fn score(&mut self, log_z: &Tensor) -> Result<Tensor> {
        let query = self.engine.query;
        let structures =
            Structures::read(query, self.engine.inputs, self.engine.starts.as_deref())?;
        let mut scores = zeroed(query.rows.saturating_mul(query.count()))?;
        let rows = log_z.to_vec()?.into_iter().zip(chunks(&mut scores, query.count()));
        for (row, (log_z, scores)) in rows.enumerate() {
            let own = self.full.with_len(self.lengths[row]);
            structures.score::<T>(row, log_z, scores, &|path| {
                own.visit_path(path, |_| {}).map(|()| self.scores.of_path(row, &path[..own.len]))
            })?;
        }
        Tensor::from_vec(scores, [query.rows, query.count()])
    }

    fn add_uses(&mut self, weights: &Tensor) -> Result<()> {
        let structures =
            Structures::read(self.engine.query, self.engine.inputs, self.engine.starts.as_deref())?;
        let weights = weights.to_vec()?;
        (0..self.scores.rows).try_for_each(|index| {
            let row = self.full.with_len(self.lengths[index]);
            let mut gradients = self.engine.gradients.of_row(index)?;
            structures.add_uses(index, &weights, &mut |path, weight| {
                row.visit_path(
                    path,
                    #[inline(always)]
                    |part| gradients[part.input].add(part, weight),
                )
            })
        })
    }

    fn finish(&mut self) -> Result<()> {
        self.engine.finish()
    }
}
