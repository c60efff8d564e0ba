//! The product of bytes on a CUDA device.

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, CudaOp};

use super::Matmul8;
use crate::cuda::DeviceUnit;

impl CudaOp for Matmul8 {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x, w], out) = (cx.inputs()?, cx.output(0)?.unsqueeze(0)?);
        let (x, w) = (cuda::resident(&x.unsqueeze(0)?)?, cuda::resident(&w.unsqueeze(0)?)?);
        DeviceUnit::circuit(self.0.kernels(), x.device())?.tiles("circuit_i32", [&x, &w], &out)
    }
}
