//! The product that a strategy stands for, and what both passes know of its sharded form.

use dioid_cpu::parallel::SPARE_BYTES;
use dioid_graph::internal::pull_back;
use dioid_semiring::internal::Request;
use dioid_semiring::internal::unguarded::{matmul, matmul_argmax};
use dioid_semiring::{Argmax, Key, Semiring};
use dioid_tensor::internal::{Dims, draw_key};
use dioid_tensor::{DType, Device, Result, Tensor, Tree};

/// A product without a strategy. Its inputs are the operands, of one rank, and then the key of a
/// sampled semiring.
#[derive(Clone)]
pub struct DirectProduct {
    pub semiring: Semiring,
    pub argmax: bool,
}

impl DirectProduct {
    pub fn new(request: &Request<'_>) -> Result<(Self, Vec<Tensor>)> {
        let (semiring, mut inputs) = (request.semiring.with_memory(None), Vec::new());
        for operand in [request.lhs, request.rhs] {
            inputs.push(semiring.aligned(operand, request.shape.len())?);
        }
        if let Some(key) = semiring.key() {
            inputs.extend(draw_key(key, [request.lhs, request.rhs])?.leaves());
        }
        Ok((Self { semiring, argmax: request.argmax }, inputs))
    }

    /// The values, and the witnesses if they were asked for.
    pub fn product(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let semiring = match inputs.get(2) {
            Some(key) => &Semiring::sampled(&Key::new(0).with_leaves(vec![key.clone()])?)?,
            // A sampled product has the values of the log product.
            None if self.semiring.key().is_some() => &Semiring::LOG,
            None => &self.semiring,
        };
        if !self.argmax {
            return Ok(vec![matmul(&inputs[0], &inputs[1], semiring)?]);
        }
        let Argmax { values, indices, .. } = matmul_argmax(&inputs[0], &inputs[1], semiring)?;
        Ok(vec![values, indices])
    }

    /// The gradients of the `wanted` operands. The last input is the cotangent.
    pub fn gradients(&self, inputs: &[Tensor], wanted: &[usize]) -> Result<Vec<Tensor>> {
        let (cotangent, inputs) = inputs.split_last().expect("the cotangent is there");
        let plain = Self { argmax: false, ..self.clone() };
        pull_back(inputs, wanted, cotangent, |inputs| Ok(plain.product(inputs)?.swap_remove(0)))
    }
}

/// Where pieces are computed.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// With `copies`, pieces are copied even if their dtype stays.
    Host { copies: bool },
    /// With `is_offloaded`, the operands stay on the host.
    Device { is_offloaded: bool },
}

/// A sharded product.
pub struct ShardPlan {
    pub direct: DirectProduct,
    /// The shapes of the operands and of the result, which have one rank.
    pub operands: [Dims; 2],
    pub result: Dims,
    pub dtype: DType,
    pub budget: usize,
    /// Whether the operands were on the host when it was made.
    pub is_on_host: bool,
    /// Where the pieces of operands on the host are computed.
    pub offload: Device,
}

impl ShardPlan {
    /// Where it expects its pieces to be computed. `copies` tells whether the host must copy them.
    pub fn site(&self, copies: bool) -> Site {
        match self.is_on_host {
            true if self.offload.is_cpu() => Site::Host { copies },
            is_offloaded => Site::Device { is_offloaded },
        }
    }

    /// The number of terms in each sum.
    pub fn inner(&self) -> usize {
        self.operands[0][self.result.len() - 1]
    }

    pub fn is_sampled(&self) -> bool {
        self.direct.semiring.key().is_some()
    }

    /// Whether each part of a sum has the sum's own cotangent.
    pub fn is_linear(&self) -> bool {
        self.direct.semiring == Semiring::REAL
    }

    /// The bytes that a pass may hold in pieces.
    pub fn room(&self) -> usize {
        self.budget.saturating_add(SPARE_BYTES)
    }
}
