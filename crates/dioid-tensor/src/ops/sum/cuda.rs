//! Sums on a CUDA device.

use super::Total;
use super::cpu::next_axes;
use crate::Result;
use crate::cuda::{self, Context, CudaOp};
use crate::layout::Dims;
use crate::ops::integer_sums;

impl CudaOp for Total {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let divisor = if self.mean { self.count(x.shape()) as f64 } else { 1.0 };
        if x.is_empty() {
            return cuda::fill(&cx.output(0)?, 0.0 / divisor);
        }
        let (mut shape, mut sums) = (Dims::from_slice(x.shape()), x.clone());
        while let Some(sizes) = next_axes(&mut shape, &self.kept) {
            sums = cuda::reduce::sum(&sums, sizes, if shape == self.kept { divisor } else { 1.0 })?;
        }
        let sums = sums.to_dtype(cx.declared()[0].dtype())?.reshape(cx.shape(0))?;
        if x.dtype().is_integer() && sums.len() < x.len() {
            integer_sums::check_on_device(self, &[x], &sums, &[0])?;
        }
        cx.set_output(0, &sums)
    }
}
