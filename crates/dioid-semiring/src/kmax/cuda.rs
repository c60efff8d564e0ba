//! The k-best product on a device.

use dioid_tensor::cuda::{self, Context, arguments, launch, view};
use dioid_tensor::{DType, Result, Tensor};

use super::KMax;
use super::cpu::pairs;
use crate::cuda::{SINGLE, WINNERS, operands, route_to_winners};
use crate::op::{DeviceProduct, Wanted};
use crate::rules::Selective;

impl DeviceProduct for KMax {
    fn forward_on(&self, cx: &mut Context<'_>) -> Result<()> {
        let (a, b, sizes @ [items, m, _, n]) = operands(cx.all_inputs(), 1)?;
        let y = cuda::unwritten_like(&a, &[self.0, items, m, n])?;
        let witnesses = cuda::unwritten(a.device(), y.shape(), DType::I32)?;
        let arguments = arguments![sizes, self.0 as i32, pairs(self.0).count() as i32]
            .then(arguments![view(&a)?, view(&b)?, view(&y)?, view(&witnesses)?]);
        launch(&WINNERS, "kmax", &a, SINGLE.grid(sizes), arguments)?;
        cx.set_outputs(vec![y, witnesses])
    }

    fn gradients_on(&self, wanted: &Wanted, cx: &Context<'_>) -> Result<Vec<Tensor>> {
        route_to_winners(Selective::MaxPlus, Some(pairs(self.0).count()), wanted, cx)
    }
}
