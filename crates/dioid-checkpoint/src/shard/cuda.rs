//! A sharded product whose operands are on a CUDA device.

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, CudaOp, map};

use super::job::{ShardInputs, ShardJob};
use super::{Shard, ShardGradient};

impl CudaOp for Shard {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let job = ShardJob::new(&self.0, &[], ShardInputs::Device(cx.all_inputs()))?;
        let out = (0..cx.declared().len()).map(|at| cx.output(at)).collect::<Result<Vec<_>>>()?;
        job.forward(&mut |at, block, piece| map::copy(&cuda::block(&out[at], block)?, piece))
    }
}

impl CudaOp for ShardGradient {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let job = ShardJob::new(&self.plan, &self.wanted, ShardInputs::Device(cx.all_inputs()))?;
        let sums = (0..self.wanted.len()).map(|at| cx.zeroed_output(at));
        let sums = sums.collect::<Result<Vec<_>>>()?;
        job.backward(&mut |at, block, piece| map::add(&cuda::block(&sums[at], block)?, piece))
    }
}
