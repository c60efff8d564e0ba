//! What a memory strategy needs of a semiring, and the hook by which it takes over a product.

use std::sync::Arc;

use dioid_cpu::simd::MAX_LANES;
use dioid_tensor::internal::ProductPlan;
use dioid_tensor::{Key, Result, Tensor, Tree};

use crate::Semiring;

/// A way for products to use memory.
pub trait Memory: Send + Sync {
    /// The bytes of scratch that a product of so many terms may take, if they are limited.
    fn budget(&self, terms: u64) -> Option<usize>;

    /// The values and, if they are asked for, the witnesses. `None` leaves the product direct.
    fn product(&self, request: &Request<'_>) -> Result<Option<Vec<Tensor>>>;
}

/// A dense product whose arguments were checked.
#[allow(missing_docs, reason = "they are the arguments of `matmul`")]
pub struct Request<'a> {
    pub semiring: &'a Semiring,
    pub lhs: &'a Tensor,
    pub rhs: &'a Tensor,
    pub argmax: bool,
    /// The result's shape.
    pub shape: &'a [usize],
    /// `batch·m·k·n`.
    pub terms: u64,
}

/// One pass over a batch of products, whose left operand has rows.
pub struct Sizes {
    /// The matrices of each operand, with each component counted.
    pub items: f64,
    /// `[m, k, n]`.
    pub size: [usize; 3],
    /// Whether the pass is the product with its gradients.
    pub backward: bool,
    /// Whether witnesses are asked for.
    pub argmax: bool,
}

impl Sizes {
    /// The elements of the left operand, the right one and the result.
    pub(crate) fn elements(&self) -> [f64; 3] {
        let [m, k, n] = self.size.map(|size| size as f64);
        [m * k, k * n, m * n].map(|matrix| self.items * matrix)
    }

    /// The elements of the right operand, if its rows are padded to whole vectors.
    pub(crate) fn padded_rhs(&self) -> f64 {
        self.items * self.size[1] as f64 * (self.size[2] as f64 + MAX_LANES as f64)
    }
}

#[doc(hidden)]
impl Semiring {
    /// The same semiring under another strategy.
    #[must_use]
    pub fn with_memory(&self, memory: Option<Arc<dyn Memory>>) -> Self {
        Self { memory, ..self.clone() }
    }

    /// See [`Memory::budget`].
    pub fn budget(&self, terms: u64) -> Option<usize> {
        self.memory.as_ref()?.budget(terms)
    }

    /// The key of a sampled semiring.
    pub fn key(&self) -> Option<&Key> {
        self.rules().key()
    }

    /// The semiring for one step of a loop: a sampled one folds the i64 `index` into its key.
    pub fn for_step(&self, index: &Tensor) -> Result<Self> {
        self.key().map_or(Ok(self.clone()), |key| {
            Ok(Self::sampled(&key.to_device(index.device())?.fold_in(index)?)?
                .with_memory(self.memory.clone()))
        })
    }

    /// Whether ⊕ weighs its terms by their exponentials.
    pub fn is_logarithmic(&self) -> bool {
        self.rules().is_logarithmic()
    }

    /// Bounds on the wide elements that a pass holds, with its results but without the contraction
    /// driver's buffers: in all, and further on each thread.
    pub fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        self.rules().scratch(sizes)
    }

    /// The product under this semiring's strategy, if it has one that applies.
    pub(crate) fn by_strategy(
        &self,
        op: &str,
        lhs: &Tensor,
        rhs: &Tensor,
        argmax: bool,
    ) -> Result<Option<Vec<Tensor>>> {
        let Some(memory) = &self.memory else { return Ok(None) };
        // Planning on the tensors themselves could copy them.
        let plan = ProductPlan::new(op, &lhs.to_stand_in(), &rhs.to_stand_in(), self.leading())?;
        let sizes = plan.shape()[self.leading()..].iter().chain(lhs.shape().last());
        let terms = sizes.fold(1u64, |terms, &size| terms.saturating_mul(size as u64));
        memory.product(&Request { semiring: self, lhs, rhs, argmax, shape: plan.shape(), terms })
    }
}
