//! Entropy, cross-entropy and KL, term by term.

use dioid_tensor::cuda::{self, Context, Module, arguments, module};
use dioid_tensor::{Result, Tensor};

use super::{MEDIUM, gradient_sizes, launch, operands, planes, turned, view};

const EXPECTATION: Module = module!("expectation");

/// The product, or with a cotangent what the gradient needs of each result.
fn summarise(
    own_weight: f64,
    [a, b]: [&Tensor; 2],
    sizes @ [items, m, _, n]: [usize; 4],
    g: Option<&Tensor>,
) -> Result<Tensor> {
    let count = a.shape()[0];
    let out = cuda::unwritten_like(a, &[if g.is_some() { 2 * count } else { count }, items, m, n])?;
    let arguments =
        arguments![sizes, own_weight, view(a)?, view(b)?, g.map_or(Ok([0; 5]), view)?, view(&out)?];
    launch(&EXPECTATION, &format!("summarise_{count}"), a, MEDIUM.grid(sizes), arguments)?;
    Ok(out)
}

pub fn product(own_weight: f64, cx: &mut Context<'_>) -> Result<()> {
    let (a, b, sizes) = operands(cx.all_inputs(), 1)?;
    let y = summarise(own_weight, [&a, &b], sizes, None)?;
    // The gradient does not read the extra output.
    let unused = y.zeros_like();
    cx.set_outputs(vec![y, unused])
}

/// The inputs start with the operands and the cotangent.
pub fn gradients(own_weight: f64, inputs: &[Tensor], sides: &[usize]) -> Result<Vec<Tensor>> {
    let (a, b, sizes) = operands(inputs, 1)?;
    let (both, family) = ([&a, &b], format!("gradient_{}", a.shape()[0]));
    let summaries = summarise(own_weight, both, sizes, Some(&planes(&inputs[2], 1)?))?;
    let gradient = |&side: &usize| {
        let (own, other, sizes) = (both[side], both[1 - side], gradient_sizes(sizes, side));
        let out = cuda::unwritten_like(own, own.shape())?;
        let arguments = arguments![
            sizes,
            own_weight,
            turned(&summaries, side)?,
            turned(other, 1 - side)?,
            turned(own, side)?,
            turned(&out, side)?
        ];
        launch(&EXPECTATION, &family, own, MEDIUM.grid(sizes), arguments)?;
        Ok(out)
    };
    sides.iter().map(gradient).collect()
}
