//! Selective products on a device.

use dioid_tensor::cuda::{self, Context, address, arguments, launch, view};
use dioid_tensor::{Result, Tensor};

use super::SelectiveProduct;
use crate::cuda::{LARGE, SELECTIVE, SMALL, operands, route_to_winners};
use crate::op::{DeviceProduct, Wanted};
use crate::rules::Rules;

impl DeviceProduct for SelectiveProduct {
    fn forward_on(&self, cx: &mut Context<'_>) -> Result<()> {
        let (a, b, sizes @ [_, m, _, n]) = operands(cx.all_inputs(), 0)?;
        let (y, is_float) = (cuda::unwritten_like(&a, cx.shape(0))?, a.dtype().is_float());
        // The addresses of the i64 and of the i32 witnesses, or null where they are not wanted.
        let mut witnesses = [0, 0];
        let slots = &mut witnesses[usize::from(!self.argmax)..];
        for (index, slot) in (1..cx.declared().len()).zip(slots) {
            // Integers have no gradient, so the kernel leaves their residual alone.
            *slot = address(&if is_float { cx.output(index) } else { cx.zeroed_output(index) }?)?;
        }
        // Small tiles serve where large ones would be mostly padding.
        let tiles = |side| m.div_ceil(side) * n.div_ceil(side);
        let (form, tile) = match cx.declared().len() {
            _ if tiles(SMALL.side) < 6 * tiles(LARGE.side) => ("small", SMALL),
            1 if is_float => ("plain", LARGE),
            _ => ("witnessed", LARGE),
        };
        let name = format!("{}_{form}", self.semiring.properties().name);
        let [argmax, winners] = witnesses;
        let arguments = arguments![sizes, view(&a)?, view(&b)?, address(&y)?, argmax, winners];
        launch(&SELECTIVE, &name, &a, tile.grid(sizes), arguments)?;
        cx.set_output(0, &y)
    }

    fn gradients_on(&self, wanted: &Wanted, cx: &Context<'_>) -> Result<Vec<Tensor>> {
        route_to_winners(self.semiring, None, wanted, cx)
    }
}
