//! The hook by which a memory strategy takes over a product, and what a product tells it about the
//! memory that it needs.

use std::sync::Arc;

use dioid_cpu::contract::scratch_per_thread;
use dioid_cpu::simd::{Level, MAX_LANES};
use dioid_tensor::internal::ProductPlan;
use dioid_tensor::{DType, Key, Result, Tensor, Tree};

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

/// A bound on the memory that one pass of a product holds, with its results.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// The bytes that it holds on any number of threads.
    pub shared: f64,
    /// The bytes that each of its threads adds, the first one included.
    pub per_thread: f64,
}

/// One pass over a batch of dense products, as the kernels see it. The left operand has rows.
pub struct Sizes {
    /// The matrices of each operand, with each component counted.
    pub items: f64,
    /// `[m, k, n]`.
    pub size: [usize; 3],
    /// Whether the pass is the product with its gradients.
    pub backward: bool,
    /// Whether witnesses are asked for.
    pub argmax: bool,
    /// Whether a broadcast batch axis has joined the rows or the columns.
    is_folded: bool,
}

impl Sizes {
    /// Folds a batch as [`ProductPlan`] does. The left operand, the right one and the result have so
    /// many `matrices`.
    pub fn new(matrices: [f64; 3], [m, k, n]: [usize; 3], backward: bool, argmax: bool) -> Self {
        let [lhs, rhs, result] = matrices;
        let items = lhs * rhs / result;
        let size = [(lhs / items * m as f64) as usize, k, (rhs / items * n as f64) as usize];
        Self { items, size, backward, argmax, is_folded: items < result }
    }

    /// The elements of the left operand, the right one and the result.
    pub fn elements(&self) -> [f64; 3] {
        let [m, k, n] = self.size.map(|size| size as f64);
        [m * k, k * n, m * n].map(|matrix| self.items * matrix)
    }

    /// The elements of the right operand, if its rows are padded to whole vectors.
    pub(crate) fn padded_rhs(&self) -> f64 {
        self.items * self.size[1] as f64 * (self.size[2] as f64 + MAX_LANES as f64)
    }
}

/// The bytes that a kernel holds for an element of a wide `dtype`. No lane is narrower than four.
pub fn lane_bytes(dtype: DType) -> usize {
    dtype.size().max(4)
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

    /// What a dense product holds on the CPU when it computes in `dtype`.
    pub fn footprint(&self, sizes: &Sizes, dtype: DType) -> Footprint {
        let (width, elements) = (lane_bytes(dtype), sizes.elements().iter().sum::<f64>());
        let (shared, mut per_thread) = self.rules().scratch(sizes);
        per_thread +=
            scratch_per_thread(Level::current(), width, sizes.size, sizes.backward) as f64;
        // A batch of small matrices runs with one in each lane, so a thread interleaves a vector's
        // worth of them, with their exponentials and their gradients.
        let (items, components) = (sizes.items, self.components().unwrap_or(1) as f64);
        if items >= 4.0 * components && elements <= 3000.0 * items {
            per_thread += 3.0 * MAX_LANES as f64 * elements / items;
        }
        // Folding a batch axis may copy the operands and the result, and their gradients too.
        let copies = if sizes.is_folded { 1 + u8::from(sizes.backward) } else { 0 };
        // Graph nodes, and buffers whose size does not depend on the product's.
        let fixed_bytes = if sizes.backward { 18e3 } else { 4e3 };
        Footprint {
            shared: (shared + f64::from(copies) * elements) * width as f64,
            per_thread: per_thread * width as f64 + fixed_bytes,
        }
    }

    /// What a dense product holds on a CUDA device. One bound serves every semiring: each makes a few
    /// planes as large as the operands and the result, and a few values for each row and column.
    pub fn device_footprint(&self, sizes: &Sizes, dtype: DType) -> Footprint {
        let ([lhs, rhs, result], [m, _, n]) = (sizes.elements(), sizes.size);
        let (per_operand, per_result) = if sizes.backward { (6.0, 14.0) } else { (3.0, 8.0) };
        let margins = 6.0 * sizes.items * (m + n) as f64;
        let elements = per_operand * (lhs + rhs) + per_result * result + margins;
        Footprint { shared: elements * lane_bytes(dtype) as f64, per_thread: 0.0 }
    }

    /// The elements of padding that a sum of so many `terms` holds, whatever the size of its result.
    pub fn sum_padding(&self, terms: usize) -> f64 {
        self.components().unwrap_or(1) as f64 * (terms * MAX_LANES) as f64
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
