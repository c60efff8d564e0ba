//! The scaling on a device, by one launch.

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, CudaOp, address, arguments};

use super::{NORM_EPSILON, Shrink};
use crate::cuda::{OPTIM, over_quads};

impl CudaOp for Shrink {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [x, norm] = cx.inputs()?;
        let (x, norm, out) = (cuda::dense(x)?, cuda::dense(norm)?, cx.output(0)?);
        let arguments =
            arguments![x.len(), address(&x)?, address(&norm)?, self.max_norm, NORM_EPSILON];
        cuda::launch(&OPTIM, "clip", &x, over_quads(x.len()), arguments.with(address(&out)?))
    }
}
