//! The backend for chains with dense transitions, whose rows step together as matrix products.
//!
//! Its sweeps hold log-space states in the scores' own precision. Where that may not be enough, or a score is
//! NaN or +inf, they give the row a total of NaN and add nothing for it. The row is then *handed over* to
//! the hypergraph engine, which keeps exponents apart and turns to f64 by itself.
//!
//! | File | Job |
//! | --- | --- |
//! | `scores` | the centred inputs as slices |
//! | `sums` | `log Z` and its gradients, group by group and piece by piece |
//! | `trellis` | the two sweeps over a group of rows, given the code of one step |
//! | `shared`, `stepwise` | that code, for one transition matrix and for one a step |
//! | `viterbi` | the best paths |

mod scores;
mod shared;
mod stepwise;
mod sums;
mod trellis;
mod viterbi;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::memory::{collected, zeroed};
use dioid_tensor::{DType, Result, Tensor};

use self::scores::ChainScores;
use self::sums::{ChainSums, kept_planes};
use super::row::{ChainRow, TransitionForm};
use crate::backend::cpu::{CpuCall, WideFloat, chunks, unless_zero};
use crate::backend::structures::Structures;
use crate::backend::{Answer, Backend, Cost, Goal, Member, Moments, Residuals};
use crate::hypergraph::Engine;

/// The engine's chart takes several times the dense sweeps' memory a step, so it gets short pieces.
const HANDOVER_PIECE_STEPS: usize = 64;

/// What the forward sweep keeps for `rows` such as `full`: its totals, and the planes of its trellis.
pub fn residuals(rows: usize, full: ChainRow, dtype: DType) -> Vec<(Vec<usize>, DType)> {
    let planes = rows.saturating_mul(kept_planes(full.form == TransitionForm::Shared));
    vec![(vec![rows], DType::F64), (vec![planes, full.len, full.tags], dtype)]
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

struct DenseChain<'a, T> {
    full: ChainRow,
    scores: ChainScores<'a, T>,
    /// It holds the outputs, for both backends.
    engine: Engine<'a, T>,
    /// The residuals, if a backward pass will read them.
    kept: Option<(&'a mut [f64], &'a mut [T])>,
}

impl<'a, T: WideFloat> DenseChain<'a, T> {
    fn new(call: &mut CpuCall<'a, '_>, full: ChainRow, lengths: Vec<usize>) -> Result<Self> {
        let query = call.query;
        let rows = collected(query.rows, lengths.iter().map(|&len| ChainRow { len, ..full }))?;
        let mut engine = Engine::new(call, Box::new(rows))?;
        if query.schedule == Kind::Direct {
            engine.schedule = Kind::Every(HANDOVER_PIECE_STEPS);
        }
        let keeps = query.answer == Answer::Results && query.residuals != Residuals::None;
        let kept = if keeps { call.cx.extra(0)?.zip(call.cx.extra(1)?) } else { None };
        let scores = ChainScores::read(query, engine.inputs, full, lengths)?;
        Ok(Self { full, scores, engine, kept })
    }

    fn row(&self, row: usize) -> ChainRow {
        ChainRow { len: self.scores.lengths[row], ..self.full }
    }
}

impl<T: WideFloat> Backend for DenseChain<'_, T> {
    fn wants_gradients(&self) -> bool {
        self.engine.wants_gradients()
    }

    fn forward(&mut self, member: Member) -> Result<Tensor> {
        let (kept_totals, planes) = self.kept.take().unwrap_or_default();
        let mut totals = zeroed(self.scores.rows)?;
        if !self.scores.is_empty() {
            ChainSums::new(&self.scores, true, false)?.log_partitions(&mut totals, planes)?;
        }
        kept_totals.iter_mut().zip(&totals).for_each(|(kept, &total)| *kept = total);
        self.engine.sweep_rows(totals, member, None)
    }

    fn backward(&mut self, member: Member, weights: &Tensor) -> Result<Tensor> {
        let (query, weights) = (self.engine.query, weights.to_vec::<f64>()?);
        let (mut totals, planes) = match self.engine.inputs.get(query.weights_input() + 1..) {
            Some([totals, planes]) => (totals.values()?.into_owned(), planes.values()?),
            _ => (zeroed(query.rows)?, Default::default()),
        };
        if !self.scores.is_empty() {
            let sums = ChainSums::new(&self.scores, planes.is_empty(), true)?;
            sums.gradients(&mut totals, &planes, &weights, &mut self.engine.gradients)?;
        }
        self.engine.sweep_rows(totals, member, Some(&weights))
    }

    fn covariance(&mut self, cost: Cost, weights: Option<&Tensor>) -> Result<Moments> {
        self.engine.covariance(cost, weights)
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
        let structures = Structures::read(query, self.engine.inputs)?;
        let mut scores = zeroed(query.rows.saturating_mul(query.count()))?;
        let rows = log_z.to_vec()?.into_iter().zip(chunks(&mut scores, query.count()));
        for (row, (log_z, scores)) in rows.enumerate() {
            structures.score::<T>(row, log_z, scores, &|path| {
                self.row(row).visit_path(path, |_| {}).map(|()| self.scores.of_path(row, path))
            })?;
        }
        Tensor::from_vec(scores, [query.rows, query.count()])
    }

    fn add_uses(&mut self, weights: &Tensor) -> Result<()> {
        let structures = Structures::read(self.engine.query, self.engine.inputs)?;
        let weights = weights.to_vec()?;
        (0..self.scores.rows).try_for_each(|index| {
            let (row, mut gradients) = (self.row(index), self.engine.gradients.of_row(index)?);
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
