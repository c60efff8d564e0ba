//! Sums on a CUDA device.

use super::Total;
use super::cpu::next_axes;
use crate::cuda::{self, Context, CudaOp};
use crate::layout::Dims;
use crate::ops::integer_sums;
use crate::{DType, Result, Tensor};

impl CudaOp for Total {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let divisor = if self.mean { self.count(x.shape()) as f64 } else { 1.0 };
        if x.is_empty() {
            return cuda::fill(&cx.output(0)?, 0.0 / divisor);
        }
        let (mut shape, mut sums) = (Dims::from_slice(x.shape()), x.clone());
        while let Some(sizes) = next_axes(&mut shape, &self.kept) {
            sums = cuda::reduce::sum(
                &sums,
                sizes,
                None,
                if shape == self.kept { divisor } else { 1.0 },
            )?;
        }
        if x.dtype().is_integer() && sums.len() < x.len() {
            let estimates = || Tensor::apply(self.clone(), &[&x.to_dtype(DType::F64)?]);
            integer_sums::refuse_on_device(cx, &sums, estimates)?;
        }
        cx.set_output(0, &sums)
    }
}
