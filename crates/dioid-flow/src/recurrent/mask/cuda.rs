//! The questions about masks and the check of lengths, by basic operations on a device.

use dioid_tensor::{DType, Result, Tensor, cuda};

use super::{CheckLengths, Question};

impl cuda::CudaOp for Question {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [mask] = cx.inputs()?;
        // Sums of integers would wait for their check, so these count in floats.
        let counts = mask.to_dtype(DType::F64)?.sum(1)?.to_dtype(DType::I64)?;
        let steps = mask.shape()[1];
        let any = |flags: Tensor| flags.to_dtype(DType::F32)?.sum_all()?.gt(0);
        let has_gap =
            || any(mask.slice(1, steps.min(1)..)?.gt(mask.slice(1, ..steps.max(1) - 1))?);
        cx.set_outputs(vec![match self {
            Self::RightPadded => has_gap()?.not()?,
            Self::HasFullyMasked => any(counts.eq(0)?)?,
            // The mask comes to the host only to name the faulty row.
            Self::PackedLengths if has_gap()?.or(any(counts.eq(0)?))?.item()? => {
                cuda::refusal(*self, mask)?
            }
            Self::Lengths | Self::PackedLengths => counts,
        }])
    }
}

impl cuda::CudaOp for CheckLengths {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [lengths] = cx.inputs()?;
        let faulty = cuda::any(lengths, |lengths| lengths.lt(0)?.or(lengths.gt(self.steps)))?;
        let checked =
            if faulty { cuda::refusal(Self { ..*self }, lengths)? } else { lengths.clone() };
        cx.set_outputs(vec![checked])
    }
}
