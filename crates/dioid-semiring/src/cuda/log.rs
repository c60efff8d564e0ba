//! The log product: cuBLAS on shifted exponentials, and tiles that recompute what that spoils.

use dioid_tensor::cuda::{self, Context, Grid, Module, address, arguments, module};
use dioid_tensor::{DType, Result, Tensor};

use super::{MEDIUM, gradient_sizes, launch, operands, planes, turned, view};

const LOG: Module = module!("log");

/// An operand, with the maxima of its rows (side 0) or its columns.
struct Shifted {
    scores: Tensor,
    tops: Tensor,
    side: usize,
}

impl Shifted {
    fn new(scores: Tensor, side: usize) -> Result<Self> {
        let terms = 3 - side;
        let tops = if scores.is_empty() { scores.sum(terms)? } else { scores.max(terms)? };
        Ok(Self { tops: cuda::dense(&tops)?, scores, side })
    }

    /// With `floored`, they are scaled up, and 0 only for -inf.
    fn exponentials(&self, floored: bool) -> Result<Tensor> {
        let Self { scores, tops, side } = self;
        let (shape, out) = (scores.shape(), cuda::unwritten_like(scores, scores.shape())?);
        let sizes = [shape[1], shape[2 + side], shape[3 - side], 0];
        let arguments = arguments![
            sizes,
            turned(scores, *side)?,
            address(tops)?,
            i32::from(floored),
            turned(&out, *side)?
        ];
        launch(&LOG, "exponentials", scores, Grid::over(out.len()), arguments)?;
        Ok(out)
    }
}

pub fn product(cx: &mut Context<'_>) -> Result<()> {
    let (a, b, sizes) = operands(cx.all_inputs(), 0)?;
    let (a, b) = (Shifted::new(a, 0)?, Shifted::new(b, 1)?);
    let sums = cuda::product(&a.exponentials(true)?, &b.exponentials(true)?)?;
    let y = cuda::unwritten_like(&sums, sums.shape())?;
    let (rows, cols) = (address(&a.tops)?, address(&b.tops)?);
    let arguments =
        arguments![sizes, view(&a.scores)?, view(&b.scores)?, rows, cols, view(&sums)?, view(&y)?];
    launch(&LOG, "logarithm", &y, MEDIUM.grid(sizes), arguments)?;
    cx.set_outputs(vec![y, sums])
}

/// The inputs are the operands, the cotangent and the kept sums.
pub fn gradients(inputs: &[Tensor], sides: &[usize]) -> Result<Vec<Tensor>> {
    let (a, b, sizes @ [items, m, _, n]) = operands(inputs, 0)?;
    let (g, sums) = (planes(&inputs[2], 0)?, planes(&inputs[3], 0)?);
    let weights = cuda::unwritten_like(&a, &[3, items, m, n])?;
    let marks = cuda::zeroed(a.device(), &[items * (m + n)], DType::I32)?;
    let arguments = arguments![
        sizes,
        view(&a)?,
        view(&b)?,
        view(&g)?,
        view(&sums)?,
        view(&weights)?,
        address(&marks)?
    ];
    launch(&LOG, "weights", &a, MEDIUM.grid(sizes), arguments)?;

    let (safe, exact) = (weights.slice(0, ..1)?, weights.slice(0, 1..)?);
    let both = [Shifted::new(a, 0)?, Shifted::new(b, 1)?];
    let gradient = |&side: &usize| {
        let (own, other, sizes) = (&both[side], &both[1 - side], gradient_sizes(sizes, side));
        let factors = other.exponentials(false)?.transpose(2, 3)?;
        let out = if side == 0 {
            cuda::product(&safe, &factors)?
        } else {
            cuda::product(&factors, &safe)?
        };
        let marks = address(&marks.slice(0, side * items * m..)?)?;
        let (exact, other) = (turned(&exact, side)?, turned(&other.scores, 1 - side)?);
        let arguments = arguments![
            sizes,
            exact,
            other,
            turned(&own.scores, side)?,
            address(&own.tops)?,
            marks,
            turned(&out, side)?
        ];
        launch(&LOG, "gradient", &out, MEDIUM.grid(sizes), arguments)?;
        Ok(out)
    };
    sides.iter().map(gradient).collect()
}
