//! The questions about masks and the check of lengths, by basic operations on a device.

use dioid_tensor::{DType, Device, Result, Tensor, cuda};

use super::{CheckLengths, Question};

impl cuda::CudaOp for Question {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [mask] = cx.inputs()?;
        // Sums of integers would be checked, so these count in floats.
        let counts = mask.to_dtype(DType::F64)?.sum(1)?.to_dtype(DType::I64)?;
        let steps = mask.shape()[1];
        let any = |flags: Tensor| flags.to_dtype(DType::F32)?.sum_all()?.gt(0);
        let has_gap =
            || any(mask.slice(1, steps.min(1)..)?.gt(mask.slice(1, ..steps.max(1) - 1))?);
        cx.set_outputs(vec![match self {
            Self::RightPadded => has_gap()?.not()?,
            Self::HasFullyMasked => any(counts.eq(0)?)?,
            // This waits, since the error's index is an answer. The mask comes to the host only to find it.
            Self::PackedLengths if has_gap()?.or(any(counts.eq(0)?))?.item()? => {
                Tensor::apply(*self, &[&mask.to_device(&Device::CPU)?])?.to_device(mask.device())?
            }
            Self::Lengths | Self::PackedLengths => counts,
        }])
    }
}

impl cuda::CudaOp for CheckLengths {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [lengths] = cx.inputs()?;
        // Steps are only compared with the lengths, so a faulty one does no harm meanwhile.
        cuda::checks::refuse_lengths(cx, lengths, self.steps)?;
        cx.set_output(0, lengths)
    }
}
