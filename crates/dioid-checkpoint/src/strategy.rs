//! How one product uses memory.

use std::sync::Arc;

use dioid_graph::internal::apply_as_call;
use dioid_semiring::Semiring;
use dioid_semiring::internal::{Memory, Plan, Request};
use dioid_tensor::{Device, Result, Tensor, bail};

use crate::shard::{self, DirectProduct};

/// How matrix products trade time for memory. It never changes an answer, except that sums may be
/// taken in another order.
///
/// | Strategy | Kept for the backward pass | Scratch memory |
/// | --- | --- | --- |
/// | [`DIRECT`](Self::DIRECT) | the operands, and residuals as large as the result | in proportion to the operands and the result |
/// | [`CHECKPOINT`](Self::CHECKPOINT) | the operands | the same, freed as each pass ends |
/// | [`shard`](Self::shard) | the operands | at most the budget and 64 KiB, in each pass |
/// | [`offload`](Self::offload) | the operands, on the host | the same, on the device that computes |
///
/// A strategy [wraps](Self::wrap) a semiring, so any code that takes a semiring takes it too.
///
/// ```
/// use dioid_checkpoint::{DType, Semiring, Strategy, Tensor, matmul, plan};
///
/// let log = Strategy::shard(100_000)?.min_size(100 * 100 * 100).wrap(&Semiring::LOG);
/// let plans = |n: usize| plan(&Tensor::stand_in([n, n], DType::F32)?, |a| matmul(&a, &a, &log));
/// assert!(plans(100)?.is_empty());
/// let product = &plans(101)?[0];
/// assert!(product.pieces > 1 && product.peak_bytes <= 100_000 + 65_536);
/// assert_eq!(log, Semiring::LOG);
/// # Ok::<(), dioid_checkpoint::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Strategy {
    kind: StrategyKind,
    min_size: u64,
    /// Where the pieces of operands on the host are computed.
    device: Device,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum StrategyKind {
    #[default]
    Direct,
    Checkpoint,
    Shard(usize),
}

impl Strategy {
    /// The fastest way, as with a plain semiring.
    pub const DIRECT: Self = Self { kind: StrategyKind::Direct, min_size: 0, device: Device::CPU };

    /// Keeps only the operands, and runs the product again for its gradient.
    pub const CHECKPOINT: Self = Self { kind: StrategyKind::Checkpoint, ..Self::DIRECT };

    /// Works in pieces, so that all threads together hold at most `budget` bytes and 64 KiB besides
    /// the operands, the results, the cotangent and the gradients. For operands on a CUDA device,
    /// those are bytes of its memory.
    ///
    /// # Errors
    /// If `budget` is 0.
    pub fn shard(budget: usize) -> Result<Self> {
        Self::within("Strategy::shard", budget, &Device::CPU)
    }

    /// As [`shard`](Self::shard), but dense products of operands on the host are computed on `device`.
    /// Results and gradients are on the host too, so `device` holds only the budget and 64 KiB, however
    /// large they are. Each piece is copied there while the one before it is computed.
    ///
    /// # Errors
    /// If `budget` is 0, or `device` is a CUDA device and this crate's `cuda` feature is off.
    pub fn offload(budget: usize, device: &Device) -> Result<Self> {
        Self::within("Strategy::offload", budget, device)
    }

    fn within(op: &str, budget: usize, device: &Device) -> Result<Self> {
        if budget == 0 {
            bail!(Value, op, "budget is 0, but must be at least 1 byte");
        }
        if !device.is_cpu() && !cfg!(feature = "cuda") {
            bail!(Unsupported, op, "has no path on {device}; enable its crate's `cuda` feature");
        }
        Ok(Self { kind: StrategyKind::Shard(budget), min_size: 0, device: device.clone() })
    }

    /// Leaves products of at most this many terms direct. A dense one has `batch·m·k·n`.
    pub fn min_size(self, terms: u64) -> Self {
        Self { min_size: terms, ..self }
    }

    /// `semiring`, with its dense and banded products under this strategy in place of any other.
    #[must_use]
    pub fn wrap(&self, semiring: &Semiring) -> Semiring {
        semiring
            .with_memory((self.kind != StrategyKind::Direct).then(|| Arc::new(self.clone()) as _))
    }
}

#[doc(hidden)]
impl Memory for Strategy {
    fn budget(&self, terms: u64) -> Option<usize> {
        match self.kind {
            StrategyKind::Shard(budget) if terms > self.min_size => Some(budget),
            _ => None,
        }
    }

    fn contraction(&self, plan: Plan, operands: &[Tensor], semiring: &Semiring) -> Result<Tensor> {
        let demand = plan.demand(&plan.network.sizes);
        let is_on_host =
            self.device.is_cpu() && operands.iter().all(|x| x.device().is_cpu() && !x.is_empty());
        let is_one_product =
            demand.between == 0.0 && operands[0].dtype() == operands[0].dtype().wide();
        // Slices would change a sampled semiring's draws.
        let can_slice = is_on_host && !is_one_product && semiring.key().is_none();
        match self.budget(demand.terms.max(demand.ends) as u64).filter(|_| can_slice) {
            Some(budget) => {
                let half = Self { kind: StrategyKind::Shard(budget.div_ceil(2)), ..self.clone() };
                shard::contraction(plan, operands, &half.wrap(semiring), budget)
            }
            None => plan.contract(operands, semiring),
        }
    }

    fn product(&self, request: &Request<'_>) -> Result<Option<Vec<Tensor>>> {
        if request.terms <= self.min_size {
            return Ok(None);
        }
        let (direct, inputs) = DirectProduct::new(request)?;
        match self.kind {
            StrategyKind::Direct => Ok(None),
            StrategyKind::Checkpoint => {
                apply_as_call("checkpoint", &inputs, |inputs| direct.product(inputs)).map(Some)
            }
            StrategyKind::Shard(budget) => {
                shard::product(direct, request.shape, budget, self.device.clone(), &inputs)
                    .map(Some)
            }
        }
    }
}
