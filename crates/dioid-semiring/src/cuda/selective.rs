//! Products whose sum picks a term, and the boolean one.

use dioid_tensor::cuda::{self, Context, Grid, Module, address, arguments, module};
use dioid_tensor::{DType, Result, Tensor};

use super::{LARGE, SMALL, launch, operands, turned, view};
use crate::rules::Rules;
use crate::selective::Selective;

const SELECTIVE: Module = module!("selective");

pub fn product(semiring: Selective, argmax: bool, cx: &mut Context<'_>) -> Result<()> {
    let (a, b, sizes @ [_, m, _, n]) = operands(cx.all_inputs(), 0)?;
    let mut outputs = vec![cuda::unwritten_like(&a, cx.shape(0))?];
    let mut witnesses = [0, 0];
    for (output, slot) in (1..cx.declared().len()).zip(&mut witnesses[usize::from(!argmax)..]) {
        // Integers have no gradient, so the kernel leaves their winners alone.
        let like = &cx.declared()[output];
        let room = if a.dtype().is_float() { cuda::unwritten_like } else { cuda::zeroed_like };
        outputs.push(room(like, like.shape())?);
        *slot = address(&outputs[output])?;
    }
    // Small tiles serve where large ones would be mostly padding.
    let area = |side| m.div_ceil(side) * n.div_ceil(side);
    let (form, tile) = match outputs.len() {
        _ if area(SMALL.1) < 6 * area(LARGE.1) => ("small", SMALL),
        1 if a.dtype().is_float() => ("plain", LARGE),
        _ => ("witnessed", LARGE),
    };
    let arguments =
        arguments![sizes, view(&a)?, view(&b)?, address(&outputs[0])?, witnesses[0], witnesses[1]];
    launch(&SELECTIVE, &format!("{}_{form}", semiring.name()), &a, tile.grid(sizes), arguments)?;
    cx.set_outputs(outputs)
}

pub fn boolean(cx: &mut Context<'_>) -> Result<()> {
    let (a, b, [items, m, k, n]) = operands(cx.all_inputs(), 0)?;
    let (gpu, words) = (cuda::gpu(a.device())?, k.div_ceil(32));
    // Both are packed with their lines side by side.
    let pack = |x: &Tensor, side: usize, lines: usize| {
        let packed = cuda::unwritten(x.device(), &[1, items, words, lines], DType::I32)?;
        let arguments = arguments![[items, lines, k, 0], turned(x, side)?, turned(&packed, 1)?];
        gpu.launch(&SELECTIVE, "pack_bits", Grid::over(packed.len()), arguments)?;
        Result::<Tensor>::Ok(packed)
    };
    let (a, b, y) =
        (pack(&a, 0, m)?, pack(&b, 1, n)?, cuda::unwritten_like(&a, &[1, items, m, n])?);
    let sizes = [items, m, words, n];
    gpu.launch(
        &SELECTIVE,
        "boolean",
        LARGE.grid(sizes),
        arguments![sizes, turned(&a, 1)?, view(&b)?, view(&y)?],
    )?;
    cx.set_outputs(vec![y])
}
