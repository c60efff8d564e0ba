//! The norm on a device, in f64 and scaled by the largest element.

use dioid_tensor::{DType, Result, cuda};

use super::Norm;

impl cuda::CudaOp for Norm {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let x = cx.inputs::<1>()?[0].to_dtype(DType::F64)?;
        if x.is_empty() {
            return cx.set_outputs(vec![x.sum_all()?]);
        }
        let largest = x.abs()?.max_all()?;
        let scaled = (&largest * (x / &largest)?.square()?.sum_all()?.sqrt())?;
        cx.set_outputs(vec![largest.gt(0)?.and(largest.is_finite())?.select(scaled, &largest)?])
    }
}
