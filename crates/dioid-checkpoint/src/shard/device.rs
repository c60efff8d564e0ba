//! A sharded product whose operands are on a CUDA device.

use dioid_graph::internal::pull_back;
use dioid_semiring::internal::matmul_drawn_by;
use dioid_tensor::cuda::{self, Context, map};
use dioid_tensor::{Result, Tensor};

use super::job::{Block, Job, Operands};
use super::{Pass, Product};

pub fn forward(product: &Product, cx: &mut Context<'_>) -> Result<()> {
    let job = Job::new(product, Pass::Forward, Operands::Device(cx.all_inputs()))?;
    let outputs = (0..cx.declared().len()).map(|output| cx.output(output));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    job.forward(&mut |output, block, piece| {
        map::copy(&cuda::block(&outputs[output], block)?, piece)
    })
}

pub fn backward(product: &Product, wanted: &[usize], cx: &mut Context<'_>) -> Result<()> {
    let job = Job::new(product, Pass::Backward, Operands::Device(cx.all_inputs()))?;
    let sums = (0..cx.declared().len()).map(|output| cx.zeroed_output(output));
    let sums = sums.collect::<Result<Vec<_>>>()?;
    job.backward(wanted, &mut |output, block, piece| {
        map::add(&cuda::block(&sums[output], block)?, piece)
    })
}

/// The gradients of a sampled product's tile, which has its whole sums. It makes the direct product's draws.
pub fn drawn_gradients(
    shape: &[usize],
    tile: &Block,
    operands: &[Tensor],
    [key, cotangent]: [&Tensor; 2],
    wanted: &[usize],
) -> Result<Vec<Tensor>> {
    let device = cotangent.device();
    let mut indices = Tensor::scalar(0i64).to_device(device)?;
    for (range, &size) in tile.iter().zip(shape) {
        let own = Tensor::arange(range.len())?.add(range.start)?.to_device(device)?;
        indices = indices.mul(size)?.unsqueeze(-1)?.add(own)?;
    }
    let uniform = cuda::uniform_at(key, &indices)?;
    drop(indices);
    pull_back(operands, wanted, cotangent, |x| matmul_drawn_by(&x[0], &x[1], &uniform))
}
