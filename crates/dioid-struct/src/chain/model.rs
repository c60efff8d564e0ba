//! A chain as a model: its integers, and which backend serves each query.

use std::sync::Arc;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::memory::collected;
#[cfg(feature = "cuda")]
use dioid_tensor::Tensor;
use dioid_tensor::internal::wide_values;
use dioid_tensor::{DType, Result};

use super::blocks::{Blocks, most_narrow, narrow_band};
use super::dense;
use super::row::{ChainRow, TRANSITIONS, TransitionForm};
use crate::backend::cpu::{CpuCall, WideFloat};
#[cfg(feature = "cuda")]
use crate::backend::cuda::{KernelSets, Sequence};
use crate::backend::{Backend, Goal, IntegerInput, Quantity, Query, Residuals};
use crate::hypergraph;
use crate::model::{Lengths, Model, Outline};

pub struct ChainModel {
    /// A row of all `T` steps, or of all `ΣT` if the rows are packed.
    pub full: ChainRow,
    pub is_on_cpu: bool,
    #[cfg(feature = "cuda")]
    pub is_packed: bool,
    pub lengths: Lengths,
    /// Bools `[B, T]` that take in the lengths, if there is a mask.
    pub live: Option<IntegerInput>,
}

impl ChainModel {
    /// Whether the dense sweeps serve a query. Only their first derivatives follow a schedule.
    fn is_dense(&self, query: &Query) -> bool {
        let is_direct = query.schedule == Kind::Direct;
        let is_narrow =
            self.full.band().is_some_and(|band| band.len() <= most_narrow(self.full.tags));
        let has_quantity = match query.quantity {
            Quantity::LogPartition | Quantity::LogProb | Quantity::Score => !is_narrow,
            Quantity::Search(goal) => goal == Goal::Best && is_direct,
            Quantity::Expected(_) => {
                is_direct && !is_narrow && self.full.form != TransitionForm::Stepwise
            }
        };
        has_quantity && self.is_on_cpu
    }

    /// Checks the lengths, and gives each row's number of live steps.
    fn counts(&self, call: &CpuCall<'_, '_>) -> Result<Vec<usize>> {
        let mut counts = self.lengths.read(call)?;
        if let Some(live) = self.live.map(|live| call.integers(live)) {
            for (count, row) in counts.iter_mut().zip(live.values()?.chunks(live.shape()[1].max(1)))
            {
                *count = row.iter().filter(|&&is_live| is_live).count();
            }
        }
        Ok(counts)
    }

    /// A full row, with the transitions that any row allows under `p` or `q` if they are few.
    fn examined<T: WideFloat>(&self, call: &CpuCall<'_, '_>) -> Result<ChainRow> {
        let (query, tags, mut full) = (call.query, self.full.tags, self.full.clone());
        let blocks = match full.band() {
            Some(band) if self.is_dense(query) => Blocks::of_band(tags, band)?,
            None if full.form == TransitionForm::Shared && most_narrow(tags) > 1 => {
                let inputs = (TRANSITIONS..query.distributed()).step_by(query.scores_each());
                let all = inputs.map(|input| wide_values::<T>(call.cx.all_inputs()[input]));
                let all = all.collect::<Result<Vec<_>>>()?;
                let all = Vec::from_iter(all.iter().map(|values| &values[..]));
                full.narrow = narrow_band(tags, &all);
                match full.band() {
                    Some(band) => Blocks::of_band(tags, band)?,
                    None => Blocks::of_dense(tags, &all)?,
                }
            }
            _ => None,
        };
        Ok(ChainRow { blocks: blocks.map(Arc::new), ..full })
    }
}

impl Model for ChainModel {
    fn form(&self) -> String {
        self.full.form.to_string()
    }

    fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Vec<Outline>> {
        let counts = self.counts(call)?;
        let live = self.live.map(|live| call.integers(live).values::<bool>()).transpose()?;
        let steps = |(row, &count): (usize, &usize)| {
            let is_live =
                |t: &usize| live.as_ref().is_none_or(|live| live[row * self.full.len + t]);
            Ok(collected(count, (0..self.full.len).filter(is_live))?)
        };
        let steps = counts.iter().enumerate().map(steps).collect::<Result<_>>()?;
        Ok(vec![Outline::Numbers("lengths", counts), Outline::Lists("live step", steps)])
    }

    fn residuals(&self, query: &Query, dtype: DType) -> Option<Residuals> {
        self.is_dense(query).then(|| dense::residuals(query, &self.full, dtype))
    }

    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let lengths = self.counts(&call)?;
        // With nothing to score, the transitions may be a huge view.
        let full =
            match call.query.quantity != Quantity::Score && lengths.iter().any(|&len| len > 0) {
                false => self.full.clone(),
                true if call.is_f32() => self.examined::<f32>(&call)?,
                true => self.examined::<f64>(&call)?,
            };
        if self.is_dense(call.query) {
            return dense::open(call, full, lengths);
        }
        hypergraph::open(call, lengths.into_iter().map(|len| full.with_len(len)))
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, integers: &[Tensor]) -> Result<KernelSets> {
        let live =
            self.live.map(|live| dioid_tensor::cuda::dense(&integers[live.0])).transpose()?;
        let packed = self.is_packed.then_some(["emissions", "steps"]);
        let sequences =
            [Sequence { live, packed, ..self.lengths.on_device(integers)? }, Sequence::default()];
        Ok(vec![Box::new(super::cuda::ChainKernels { full: self.full.clone(), sequences })])
    }
}
