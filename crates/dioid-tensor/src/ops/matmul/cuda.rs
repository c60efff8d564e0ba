//! The ordinary product on a CUDA device.

use super::Matmul;
use crate::Result;
use crate::cuda::{Context, CudaOp, batched_product_into};

impl CudaOp for Matmul {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        batched_product_into(&cx.output(0)?, a, b)
    }
}
