//! Extremes on a CUDA device.

use super::Extreme;
use crate::Result;
use crate::cuda::{self, Context, CudaOp};
use crate::layout::around;

impl CudaOp for Extreme {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let sizes = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        let [best, winners] = cuda::reduce::extreme(x, sizes, self.largest)?;
        cx.set_outputs(if self.indices { vec![winners] } else { vec![best, winners] })
    }
}
