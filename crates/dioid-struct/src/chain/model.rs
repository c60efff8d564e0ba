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
use crate::model::{Lengths, Model};

pub struct ChainModel {
    /// A row of all `T` steps.
    pub full: ChainRow,
    pub is_on_cpu: bool,
    pub lengths: Lengths,
    /// Those of `q` in a divergence, which must be the same.
    pub lengths_of_q: Option<Lengths>,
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
        let lengths = self.lengths.read(&call)?;
        if let Some(of_q) = self.lengths_of_q {
            let of_q = of_q.read(&call)?;
            if let Some(row) = (0..lengths.len()).find(|&row| lengths[row] != of_q[row]) {
                bail!(Value, "", "lengths[{row}] is {}, but q's is {}", lengths[row], of_q[row]);
            }
        }
        if self.is_dense(call.query) {
            return dense::open(call, self.full, lengths);
        }
        hypergraph::open(call, lengths.into_iter().map(|len| ChainRow { len, ..self.full }))
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, scores: &[Tensor], integers: &[Tensor]) -> Result<Opened> {
        let lengths = self.lengths.input.map(|lengths| lengths.on_device(integers));
        super::cuda::open(self.full, scores, lengths)
    }
}
