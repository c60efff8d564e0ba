//! A chain as a model: its integers, and which backend serves each query.

use dioid_checkpoint::internal::Kind;
#[cfg(feature = "cuda")]
use dioid_tensor::Tensor;
use dioid_tensor::{DType, Result, bail};

use super::dense;
use super::row::{ChainRow, TransitionForm};
use crate::backend::cpu::CpuCall;
#[cfg(feature = "cuda")]
use crate::backend::cuda::Opened;
use crate::backend::{Backend, Goal, Quantity, Query};
use crate::hypergraph;
use crate::model::{IntegerInput, Lengths, Model};

pub struct ChainModel {
    /// A row of all `T` steps.
    pub full: ChainRow,
    pub is_on_cpu: bool,
    pub steps: LiveSteps,
    /// Those of `q` in a divergence, which must be the same.
    pub steps_of_q: Option<LiveSteps>,
}

/// The inputs that say which steps count.
pub struct LiveSteps {
    pub lengths: Lengths,
    /// Bools `[B, T]` that take in the lengths, if this chain or its partner has a mask.
    pub live: Option<IntegerInput>,
}

impl LiveSteps {
    /// Checks the lengths, and gives each row's number of live steps.
    fn counts(&self, call: &CpuCall<'_, '_>) -> Result<Vec<usize>> {
        let mut counts = self.lengths.read(call)?;
        if let Some(live) = self.live.map(|live| live.on_cpu(call)) {
            for (count, row) in counts.iter_mut().zip(live.values()?.chunks(live.shape()[1].max(1)))
            {
                *count = row.iter().filter(|&&is_live| is_live).count();
            }
        }
        Ok(counts)
    }

    /// Checks that `q` has these steps, whose `counts` are known.
    fn check_same(&self, counts: &[usize], q: &Self, call: &CpuCall<'_, '_>) -> Result<()> {
        let of_q = q.counts(call)?;
        if let Some((own, other)) = self.live.zip(q.live) {
            let (own, other) = (own.on_cpu(call), other.on_cpu(call).values::<bool>()?);
            if let Some(at) = own.values::<bool>()?.iter().zip(&*other).position(|(p, q)| p != q) {
                let (row, step) = (at / own.shape()[1], at % own.shape()[1]);
                bail!(
                    Value,
                    "",
                    "step {step} of row {row} is live in only one of this chain and q"
                );
            }
        }
        if let Some(row) = (0..counts.len()).find(|&row| counts[row] != of_q[row]) {
            bail!(Value, "", "lengths[{row}] is {}, but q's is {}", counts[row], of_q[row]);
        }
        Ok(())
    }
}

impl ChainModel {
    /// Whether the dense sweeps serve a query. Their Viterbi keeps every state, so it follows no schedule.
    fn is_dense(&self, query: &Query) -> bool {
        let has_quantity = match query.quantity {
            Quantity::LogPartition | Quantity::LogProb | Quantity::Score => true,
            Quantity::Search(goal) => goal == Goal::Best && query.schedule == Kind::Direct,
            Quantity::Expected(_) => false,
        };
        has_quantity && self.is_on_cpu && !matches!(self.full.form, TransitionForm::Banded { .. })
    }
}

impl Model for ChainModel {
    fn private_residuals(&self, query: &Query, dtype: DType) -> Option<Vec<(Vec<usize>, DType)>> {
        self.is_dense(query).then(|| dense::residuals(query.rows, self.full, dtype))
    }

    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let lengths = self.steps.counts(&call)?;
        if let Some(of_q) = &self.steps_of_q {
            self.steps.check_same(&lengths, of_q, &call)?;
        }
        if self.is_dense(call.query) {
            return dense::open(call, self.full, lengths);
        }
        hypergraph::open(call, lengths.into_iter().map(|len| ChainRow { len, ..self.full }))
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, scores: &[Tensor], integers: &[Tensor]) -> Result<Opened> {
        let lengths = self.steps.lengths.input.map(|lengths| lengths.on_device(integers));
        super::cuda::open(self.full, scores, lengths)
    }
}
