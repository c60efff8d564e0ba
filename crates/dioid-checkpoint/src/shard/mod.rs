//! A dense product in pieces. Each piece is an ordinary product, so every semiring works.

mod cut;
#[cfg(feature = "cuda")]
mod device;
#[cfg(feature = "cuda")]
mod feed;
mod job;
mod sampled;
mod tree;

use std::sync::Arc;

use dioid_graph::internal::{differentiate, pull_back};
use dioid_semiring::internal::Request;
use dioid_semiring::internal::unguarded::{matmul, matmul_argmax};
use dioid_semiring::{Argmax, Key, Semiring};
use dioid_tensor::internal::{Dims, KeyContext, Planning, draw_key, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Device, Op, Result, Tensor, Tree, with_element, with_float};

pub use self::cut::{Cut, Pass, Site};
use self::job::{Job, Operands, add_slice, place};

/// The product that a strategy stands for. Its inputs are the operands, of one rank, and then the key
/// of a sampled semiring.
#[derive(Clone)]
pub struct Direct {
    semiring: Semiring,
    argmax: bool,
}

impl Direct {
    pub fn new(request: &Request<'_>) -> Result<(Self, Vec<Tensor>)> {
        let (semiring, mut inputs) = (request.semiring.with_memory(None), Vec::new());
        for operand in [request.lhs, request.rhs] {
            let mut shape = Dims::from_slice(operand.shape());
            shape.insert_many(
                semiring.leading(),
                std::iter::repeat_n(1, request.shape.len() - operand.rank()),
            );
            inputs.push(operand.reshape(shape)?);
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
            None if self.semiring.key().is_some() => &Semiring::LOG,
            None => &self.semiring,
        };
        if !self.argmax {
            return Ok(vec![matmul(&inputs[0], &inputs[1], semiring)?]);
        }
        let Argmax { values, indices: argmax, .. } =
            matmul_argmax(&inputs[0], &inputs[1], semiring)?;
        Ok(vec![values, argmax])
    }

    /// The gradients of the `wanted` operands. The last input is the cotangent.
    fn gradients(&self, inputs: &[Tensor], wanted: &[usize]) -> Result<Vec<Tensor>> {
        let (cotangent, inputs) = inputs.split_last().expect("the cotangent is there");
        let plain = Self { argmax: false, ..self.clone() };
        pull_back(inputs, wanted, cotangent, |inputs| Ok(plain.product(inputs)?.swap_remove(0)))
    }
}

/// What both passes know of a sharded product.
pub struct Product {
    direct: Direct,
    /// The shapes of the operands and of the result, of one rank.
    shapes: [Dims; 3],
    dtype: DType,
    budget: usize,
    /// Where the operands were when it was made, and where pieces of operands on the host are computed.
    devices: [Device; 2],
}

impl Product {
    /// Where it expects its pieces to be computed. `copies` tells whether the host must copy them.
    pub fn site(&self, copies: bool) -> Site {
        match self.devices.each_ref().map(Device::is_cpu) {
            [true, true] => Site::Host { copies },
            [is_fed, _] => Site::Device { is_fed },
        }
    }
}

pub fn product(
    direct: Direct,
    shape: &[usize],
    (budget, device): (usize, &Device),
    inputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    let shapes = [inputs[0].shape(), inputs[1].shape(), shape].map(Dims::from_slice);
    let devices = [inputs[0].device().clone(), device.clone()];
    let product = Product { direct, shapes, dtype: inputs[0].dtype(), budget, devices };
    Tensor::apply_many(Shard(Arc::new(product)), &inputs.iter().collect::<Vec<_>>())
}

pub struct Shard(pub Arc<Product>);

impl Op for Shard {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "shard_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.0.shapes[2], self.0.dtype)?;
        if self.0.direct.argmax { cx.output(&self.0.shapes[2], DType::I64) } else { Ok(()) }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let job = Job::new(&self.0, Pass::Forward, Operands::Host(cx.all_inputs()))?;
        let (mut outputs, shape) = (cx.all_outputs().collect::<Vec<_>>(), &self.0.shapes[2]);
        job.forward(&mut |output, block, piece| {
            with_element!(piece.dtype(), T => place::<T>(piece, shape, block, &mut outputs[output], <[T]>::copy_from_slice))
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (wanted, mut inputs) =
            ((0..2).filter(|&operand| cx.wants(operand)).collect::<Vec<_>>(), cx.all_inputs()?);
        inputs.push(cx.cotangent(0)?);
        let op = ShardGradient { product: Arc::clone(&self.0), wanted: wanted.clone() };
        let gradients = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
        wanted.into_iter().zip(gradients).try_for_each(|(operand, gradient)| {
            cx.set_gradient(operand, gradient.to_dtype(self.0.dtype)?)
        })
    }
}

impl Planning for Shard {
    fn draws(&self) -> bool {
        self.0.is_sampled()
    }

    fn keys(&self, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        Ok(cx.inputs[2..].to_vec())
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Shard {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        device::forward(&self.0, cx)
    }
}

/// Takes the product's inputs and the cotangent, and gives the wanted gradients in the wide dtype.
struct ShardGradient {
    product: Arc<Product>,
    wanted: Vec<usize>,
}

impl Op for ShardGradient {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "shard_matmul_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.wanted.iter().try_for_each(|&operand| {
            cx.output(&self.product.shapes[operand], self.product.dtype.wide())
        })
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (inputs, mut sums) = (cx.all_inputs(), cx.all_outputs().collect::<Vec<_>>());
        sums.iter_mut().for_each(|sum| sum.clear());
        if self.product.is_sampled() && self.product.devices[1].is_cpu() {
            return sampled::gradients(&self.product, inputs, &self.wanted, sums);
        }
        let job = Job::new(&self.product, Pass::Backward, Operands::Host(inputs))?;
        job.backward(&self.wanted, &mut |output, block, piece| {
            let shape = &self.product.shapes[self.wanted[output]];
            with_float!(piece.dtype(), F => place::<F>(piece, shape, block, &mut sums[output], add_slice), else => Ok(()))
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// Second derivatives are the direct product's, and are outside the budget.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        differentiate(cx, |inputs| {
            self.product
                .direct
                .gradients(inputs, &self.wanted)?
                .map_leaves(|gradient| gradient.widened())
        })
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for ShardGradient {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        device::backward(&self.product, &self.wanted, cx)
    }
}
