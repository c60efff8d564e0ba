//! The frames that an alignment gives to each symbol of the target.

use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail};

use super::row::CtcSize;
use crate::backend::cpu::WideFloat;
use crate::hypergraph::Recurrence;

/// The result of [`Ctc::spans`](super::Ctc::spans). Each field has the shape of the targets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Spans {
    /// Each symbol's first frame, as i64. It is -1 in padding and in a row without an alignment.
    pub first: Tensor,
    /// Its last frame, inclusive, or -1.
    pub last: Tensor,
    /// The mean of `exp(log_probs)` of the symbol over those frames, or 0. It has no gradient.
    pub probability: Tensor,
}

/// From the log-probabilities in f32 or f64, the model's three integers and the frames' symbols, to [`Spans`].
pub struct FindSpans(pub CtcSize);

impl FindSpans {
    fn run<T: WideFloat>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [log_probs, targets, frames, lengths, symbols] = cx.inputs()?;
        let (rows, symbols) = (self.0.rows([targets, frames, lengths])?, symbols.values::<i64>()?);
        let (first, last, means) = (cx.output(0)?, cx.output(1)?, cx.output::<T>(2)?);
        first.fill(-1i64);
        last.fill(-1i64);
        means.fill(T::zero());

        let (scores, origin, strides) = log_probs.strided::<T>()?;
        let probability = |indices: [usize; 3]| {
            let steps = indices.iter().zip(strides).map(|(&index, stride)| index as isize * stride);
            scores[origin.wrapping_add_signed(steps.sum())].as_f64().exp()
        };
        let mut start_of_row = 0;
        for (index, row) in rows.iter().enumerate() {
            let (symbols, mut slot) = (&symbols[index * self.0.frames..][..row.len], start_of_row);
            start_of_row += targets.shape().get(1).unwrap_or(&row.target.len());
            if symbols.iter().all(|&symbol| symbol == -1) {
                continue;
            }
            if let Err(fault) = row.decode(symbols, &mut |_| {}) {
                bail!(Value, "", "symbols[{index}, {}] {}", fault.at, fault.text);
            }
            let mut frame = 0;
            for run in symbols.chunk_by(|a, b| a == b) {
                let (symbol, span) = (run[0] as usize, frame..frame + run.len());
                frame = span.end;
                if symbol != self.0.blank {
                    (first[slot], last[slot]) = (span.start as i64, span.end as i64 - 1);
                    let sum: f64 = span.map(|frame| probability([frame, index, symbol])).sum();
                    means[slot] = T::of(sum / run.len() as f64);
                    slot += 1;
                }
            }
        }
        Ok(())
    }
}

impl Op for FindSpans {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "spans"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (shape, dtype) = (cx.input(1)?.shape(), cx.input(0)?.dtype());
        [DType::I64, DType::I64, dtype].into_iter().try_for_each(|dtype| cx.output(shape, dtype))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }
}
