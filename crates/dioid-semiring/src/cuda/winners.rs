//! The k best terms and drawn ones, and the gradient of every product that keeps winners.

use dioid_tensor::cuda::{self, Context, Grid, Module, arguments, module};
use dioid_tensor::{DType, Result, Tensor};

use super::{SINGLE, launch, operands, planes, turned, view};
use crate::selective::Selective;

const WINNERS: Module = module!("winners");

pub fn kmax(pairs: usize, cx: &mut Context<'_>) -> Result<()> {
    let (a, b, sizes @ [items, m, _, n]) = operands(cx.all_inputs(), 1)?;
    let shape @ [count, ..] = [a.shape()[0], items, m, n];
    let (y, sources) =
        (cuda::unwritten_like(&a, &shape)?, cuda::unwritten(a.device(), &shape, DType::I32)?);
    let arguments = arguments![
        sizes,
        count as i32,
        pairs as i32,
        view(&a)?,
        view(&b)?,
        view(&y)?,
        view(&sources)?
    ];
    launch(&WINNERS, "kmax", &a, SINGLE.grid(sizes), arguments)?;
    cx.set_outputs(vec![y, sources])
}

pub fn draw(cx: &mut Context<'_>) -> Result<()> {
    let ((a, b, sizes), [_, _, uniform, g]) = (operands(cx.all_inputs(), 0)?, cx.inputs()?);
    let (uniform, g, drawn) = (planes(uniform, 0)?, planes(g, 0)?, planes(&cx.output(0)?, 0)?);
    let arguments =
        arguments![sizes, view(&a)?, view(&b)?, view(&uniform)?, view(&g)?, view(&drawn)?];
    launch(&WINNERS, "draw", &a, SINGLE.grid(sizes), arguments)?;
    cx.set_outputs(vec![drawn])
}

/// The inputs are the cotangent and the winners, then the operands if the semiring reads them. Lists of
/// the k best have `pairs` of ranks to each term.
pub fn gradients(
    semiring: Selective,
    pairs: Option<usize>,
    inputs: &[Tensor],
    terms: usize,
    sides: &[usize],
) -> Result<Vec<Tensor>> {
    let inputs = inputs.iter().map(|x| planes(x, usize::from(pairs.is_some())));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let ([count, items, m, n], g) = (inputs[0].dims()?, &inputs[0]);
    let gradient = |&side: &usize| {
        let (shape, [lines, others]) =
            if side == 0 { ([m, terms], [m, n]) } else { ([terms, n], [n, m]) };
        let out = cuda::zeroed_like(g, &[count, items, shape[0], shape[1]])?;
        // Every part reads all of its line's winners.
        let parts = 1usize << terms.min(others.div_ceil(4)).min(32).ilog2();
        let share = match semiring {
            Selective::MaxTimes => 1,
            Selective::MaxMin => 2 + side,
            _ => 0,
        };
        let options = [parts, count, pairs.unwrap_or(1), share, side].map(|option| option as i32);
        let input = |index: usize| inputs.get(index).map_or(Ok([0; 5]), |x| turned(x, side));
        let arguments = arguments![
            [items, lines, terms, others],
            options,
            input(0)?,
            input(1)?,
            input(2 + side)?,
            input(3 - side)?,
            turned(&out, side)?
        ];
        launch(&WINNERS, "route", g, Grid::over(items * lines * parts), arguments)?;
        Ok(out)
    };
    sides.iter().map(gradient).collect()
}
