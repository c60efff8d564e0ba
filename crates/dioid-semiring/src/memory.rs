//! What a [memory strategy](crate::semiring::Memory) needs to know of a semiring and of the memory
//! that its products hold.

use dioid_cpu::contract::scratch_per_thread;
use dioid_cpu::simd::{Level, MAX_LANES};
use dioid_tensor::internal::ProductPlan;
use dioid_tensor::{DType, Key, Result, Tensor, Tree};

use crate::rules::Sizes;
use crate::semiring::{Request, Semiring};

/// A bound on the memory that one pass of a product holds, with its results.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// The bytes that it holds on any number of threads.
    pub shared: f64,
    /// The bytes that each of its threads adds, the first one included.
    pub per_thread: f64,
}

/// The bytes that a kernel holds for an element of a wide `dtype`. No lane is narrower than four.
pub fn lane_bytes(dtype: DType) -> usize {
    dtype.size().max(4)
}

#[doc(hidden)]
impl Semiring {
    /// See [`Memory::budget`](crate::semiring::Memory::budget).
    pub fn budget(&self, terms: u64) -> Option<usize> {
        self.memory.as_ref()?.budget(terms)
    }

    /// The key of a sampled semiring.
    pub fn key(&self) -> Option<&Key> {
        self.properties().key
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
        self.properties().is_logarithmic
    }

    /// What a dense product holds on the CPU when it computes in `dtype`.
    pub fn footprint(&self, sizes: &Sizes, dtype: DType) -> Footprint {
        let (width, elements) = (lane_bytes(dtype), sizes.elements().iter().sum::<f64>());
        let (shared, mut per_thread) = self.rules().scratch(sizes);
        // Max-plus and min-plus may compute i32 in f64, and then pack panels that are twice as wide.
        let may_widen = dtype == DType::I32 && self.properties().selective.is_some();
        let lane = if may_widen { size_of::<f64>() } else { width };
        let packed = scratch_per_thread(Level::current(), lane, sizes.size, sizes.backward);
        per_thread += (packed * (lane / width)) as f64;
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

    /// The elements of padding that a sum of `terms` terms holds, whatever the size of its result.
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
