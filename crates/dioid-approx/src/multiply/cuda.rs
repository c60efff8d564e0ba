//! The elementwise product on a CUDA device.

use dioid_tensor::Result;
use dioid_tensor::cuda::{Context, CudaOp, map};

use super::Multiply;
use crate::cuda::{APPROX, DeviceUnit};

impl CudaOp for Multiply {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let (operands, out) = (cx.inputs()?, cx.output(0)?);
        let unit = DeviceUnit::new(&self.0, operands)?;
        map::launch(&APPROX, "multiply", &out, &operands, &unit.argument()?)
    }
}
