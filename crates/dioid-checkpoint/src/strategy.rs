//! How one product uses memory.

use std::sync::Arc;

use dioid_graph::internal::apply_as_call;
use dioid_semiring::Semiring;
use dioid_semiring::internal::{Memory, Request};
use dioid_tensor::{Device, Result, Tensor, bail};

use crate::shard::{self, Direct};

/// How matrix products trade time for memory. It never changes an answer, except that sums may be
/// taken in another order.
///
/// | Strategy | Kept for the backward pass | Scratch memory |
/// | --- | --- | --- |
/// | [`DIRECT`](Self::DIRECT) | the operands, and helpers as large as the result | in proportion to the operands and the result |
/// | [`CHECKPOINT`](Self::CHECKPOINT) | the operands | the same, freed as each pass ends |
/// | [`shard`](Self::shard) | the operands | at most the budget and 64 KiB, in each pass |
/// | [`offload`](Self::offload) | the operands, on the host | the same, on the device that computes |
///
/// A strategy [wraps](Self::wrap) a semiring, so any code that takes a semiring takes it too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Strategy {
    kind: Kind,
    min_size: u64,
    /// Where the pieces of operands on the host are computed.
    device: Device,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Direct,
    Checkpoint,
    Shard(usize),
}

impl Strategy {
    /// The fastest way, as with a plain semiring.
    pub const DIRECT: Self = Self { kind: Kind::Direct, min_size: 0, device: Device::CPU };

    /// Keeps only the operands, and runs the product again for its gradient.
    pub const CHECKPOINT: Self = Self { kind: Kind::Checkpoint, ..Self::DIRECT };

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
    /// ```no_run
    /// use dioid_checkpoint::{DType, Device, Semiring, Strategy, Tensor};
    ///
    /// let log = Strategy::offload(1 << 30, &Device::cuda(0)?)?.wrap(&Semiring::LOG);
    /// let a = Tensor::zeros([50_000, 50_000], DType::F32)?;
    /// assert!(dioid_semiring::matmul(&a, &a, &log)?.device().is_cpu());
    /// # Ok::<(), dioid_checkpoint::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `budget` is 0.
    pub fn offload(budget: usize, device: &Device) -> Result<Self> {
        Self::within("Strategy::offload", budget, device)
    }

    fn within(op: &str, budget: usize, device: &Device) -> Result<Self> {
        if budget == 0 {
            bail!(Value, op, "budget is 0, but must be at least 1 byte");
        }
        if !device.is_cpu() && !cfg!(feature = "cuda") {
            bail!(Device, op, "has no path on {device}; enable its crate's `cuda` feature");
        }
        Ok(Self { kind: Kind::Shard(budget), min_size: 0, device: device.clone() })
    }

    /// Leaves products of at most this many terms direct. A dense one has `batch·m·k·n`.
    pub fn min_size(self, terms: u64) -> Self {
        Self { min_size: terms, ..self }
    }

    /// `semiring`, with its dense and banded products under this strategy in place of any other.
    #[must_use]
    pub fn wrap(&self, semiring: &Semiring) -> Semiring {
        semiring.with_memory((self.kind != Kind::Direct).then(|| Arc::new(self.clone()) as _))
    }
}

#[doc(hidden)]
impl Memory for Strategy {
    fn budget(&self, terms: u64) -> Option<usize> {
        match self.kind {
            Kind::Shard(budget) if terms > self.min_size => Some(budget),
            _ => None,
        }
    }

    fn product(&self, request: &Request<'_>) -> Result<Option<Vec<Tensor>>> {
        if request.terms <= self.min_size {
            return Ok(None);
        }
        let (direct, inputs) = Direct::new(request)?;
        match self.kind {
            Kind::Direct => Ok(None),
            Kind::Checkpoint => {
                apply_as_call("checkpoint", &inputs, |inputs| direct.product(inputs)).map(Some)
            }
            Kind::Shard(budget) => {
                shard::product(direct, request.shape, (budget, &self.device), &inputs).map(Some)
            }
        }
    }
}
