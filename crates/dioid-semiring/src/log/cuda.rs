//! The log product on a device: cuBLAS multiplies the shifted exponentials, and tiles of our own
//! recompute the results that underflowed.

use dioid_tensor::cuda::{self, Context, Grid, Module, address, arguments, launch, module, view};
use dioid_tensor::{DType, Result, Tensor};

use super::Log;
use crate::cuda::{MEDIUM, gradient_sizes, operands, oriented, planes};
use crate::op::{DeviceProduct, Wanted};

const LOG: Module = module!("log");

/// An operand, with the maxima of its rows (side 0) or its columns.
struct ShiftedOperand {
    scores: Tensor,
    tops: Tensor,
    side: usize,
}

impl ShiftedOperand {
    fn new(scores: Tensor, side: usize) -> Result<Self> {
        let terms = 3 - side;
        let tops = if scores.is_empty() { scores.sum(terms)? } else { scores.max(terms)? };
        Ok(Self { tops: cuda::dense(&tops)?, scores, side })
    }

    /// The shifted exponentials. With `floored` they are scaled up, and are 0 only for a score of -inf.
    fn exponentials(&self, floored: bool) -> Result<Tensor> {
        let Self { scores, tops, side } = self;
        let (shape, out) = (scores.shape(), cuda::unwritten_like(scores, scores.shape())?);
        let sizes = [shape[1], shape[2 + side], shape[3 - side], 0];
        let (from, to) = (oriented(scores, *side)?, oriented(&out, *side)?);
        let arguments = arguments![sizes, from, address(tops)?, i32::from(floored), to];
        launch(&LOG, "exponentials", scores, Grid::over(out.len()), arguments)?;
        Ok(out)
    }
}

impl DeviceProduct for Log {
    fn forward_on(&self, cx: &mut Context<'_>) -> Result<()> {
        let (a, b, sizes) = operands(cx.all_inputs(), 0)?;
        let (a, b) = (ShiftedOperand::new(a, 0)?, ShiftedOperand::new(b, 1)?);
        let sums = cuda::product(&a.exponentials(true)?, &b.exponentials(true)?)?;
        let y = cuda::unwritten_like(&sums, sums.shape())?;
        let (rows, cols) = (address(&a.tops)?, address(&b.tops)?);
        let arguments = arguments![
            sizes,
            view(&a.scores)?,
            view(&b.scores)?,
            rows,
            cols,
            view(&sums)?,
            view(&y)?
        ];
        launch(&LOG, "logarithm", &y, MEDIUM.grid(sizes), arguments)?;
        cx.set_outputs(vec![y, sums])
    }

    fn gradients_on(&self, wanted: &Wanted, cx: &Context<'_>) -> Result<Vec<Tensor>> {
        let inputs = cx.all_inputs();
        let (a, b, sizes @ [items, m, _, n]) = operands(&inputs[2..], 0)?;
        let (g, sums) = (planes(&inputs[0], 0)?, planes(&inputs[1], 0)?);
        // The first plane is `g / sums` where cuBLAS can take it, and the other two serve the results
        // that go term by term. The marks tell which rows and columns have any of those.
        let weights = cuda::unwritten_like(&a, &[3, items, m, n])?;
        let marks = cuda::zeroed(a.device(), &[items * (m + n)], DType::I32)?;
        let arguments = arguments![sizes, view(&a)?, view(&b)?, view(&g)?, view(&sums)?]
            .then(arguments![view(&weights)?, address(&marks)?]);
        launch(&LOG, "weights", &a, MEDIUM.grid(sizes), arguments)?;

        let (safe, exact) = (weights.slice(0, ..1)?, weights.slice(0, 1..)?);
        let both = [ShiftedOperand::new(a, 0)?, ShiftedOperand::new(b, 1)?];
        let gradient = |side: usize| {
            let (own, other, sizes) = (&both[side], &both[1 - side], gradient_sizes(sizes, side));
            let factors = other.exponentials(false)?.transpose(2, 3)?;
            let (lhs, rhs) = if side == 0 { (&safe, &factors) } else { (&factors, &safe) };
            let out = cuda::product(lhs, rhs)?;
            let marks = address(&marks.slice(0, side * items * m..)?)?;
            let (exact, other) = (oriented(&exact, side)?, oriented(&other.scores, 1 - side)?);
            let (scores, to) = (oriented(&own.scores, side)?, oriented(&out, side)?);
            let arguments = arguments![sizes, exact, other, scores, address(&own.tops)?, marks, to];
            launch(&LOG, "gradient", &out, MEDIUM.grid(sizes), arguments)?;
            Ok(out)
        };
        wanted.sides().map(gradient).collect()
    }
}
