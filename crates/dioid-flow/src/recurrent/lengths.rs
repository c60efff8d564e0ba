//! The check of lengths. It reads values only when it runs, so it works on stand-ins and in traces.

#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{checked_length, hooks};
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};

/// The same i64 lengths, once they are found to lie from 0 to `steps`.
pub fn checked_lengths(op: &'static str, lengths: &Tensor, steps: usize) -> Result<Tensor> {
    Tensor::apply(CheckLengths { op, steps }, &[lengths])
}

struct CheckLengths {
    /// The operation, as the user knows it.
    op: &'static str,
    steps: usize,
}

impl Op for CheckLengths {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "check_lengths"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let lengths = cx.input(0)?.values::<i64>()?;
        for (row, &length) in lengths.iter().enumerate() {
            checked_length(self.op, "lengths", row, length, self.steps)?;
        }
        cx.output(0)?.copy_from_slice(&lengths);
        Ok(())
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for CheckLengths {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [lengths] = cx.inputs()?;
        let faulty = cuda::any(lengths, |lengths| lengths.lt(0)?.or(lengths.gt(self.steps)))?;
        cx.set_outputs(vec![if faulty {
            cuda::refusal(Self { ..*self }, lengths)?
        } else {
            lengths.clone()
        }])
    }
}
