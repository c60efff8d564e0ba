//! The expectation products on a device, where every result is computed term by term.

use dioid_tensor::cuda::{self, Context, Module, arguments, launch, module, view};
use dioid_tensor::{Result, Tensor};

use super::kind::Expectation;
use crate::cuda::{Extents, MEDIUM, gradient_sizes, operands, oriented, planes};
use crate::op::{DeviceProduct, Wanted};

const EXPECTATION: Module = module!("expectation");

impl Expectation {
    /// The product, or with a cotangent what the gradient needs of each result.
    fn summarise(
        &self,
        [a, b]: [&Tensor; 2],
        sizes: Extents,
        g: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (count, [items, m, _, n]) = (self.count(), sizes);
        let out =
            cuda::unwritten_like(a, &[if g.is_some() { 2 * count } else { count }, items, m, n])?;
        let g = g.map_or(Ok([0; 5]), view)?;
        let arguments = arguments![sizes, self.own_weight(), view(a)?, view(b)?, g, view(&out)?];
        launch(&EXPECTATION, &format!("summarise_{count}"), a, MEDIUM.grid(sizes), arguments)?;
        Ok(out)
    }
}

impl DeviceProduct for Expectation {
    fn forward_on(&self, cx: &mut Context<'_>) -> Result<()> {
        let (a, b, sizes) = operands(cx.all_inputs(), 1)?;
        let y = self.summarise([&a, &b], sizes, None)?;
        cx.set_output(0, &y)?;
        // The gradient does not read the residual.
        cx.set_output(1, &y.zeros_like())
    }

    fn gradients_on(&self, wanted: &Wanted, cx: &Context<'_>) -> Result<Vec<Tensor>> {
        let (a, b, sizes) = operands(&cx.all_inputs()[2..], 1)?;
        let (both, family) = ([&a, &b], format!("gradient_{}", self.count()));
        let summaries = self.summarise(both, sizes, Some(&planes(&cx.all_inputs()[0], 1)?))?;
        let gradient = |side: usize| {
            let (own, other, sizes) = (both[side], both[1 - side], gradient_sizes(sizes, side));
            let out = cuda::unwritten_like(own, own.shape())?;
            let (summaries, other) = (oriented(&summaries, side)?, oriented(other, 1 - side)?);
            let (from, to) = (oriented(own, side)?, oriented(&out, side)?);
            let arguments = arguments![sizes, self.own_weight(), summaries, other, from, to];
            launch(&EXPECTATION, &family, own, MEDIUM.grid(sizes), arguments)?;
            Ok(out)
        };
        wanted.sides().map(gradient).collect()
    }
}
