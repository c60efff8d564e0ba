//! The boolean product on a device, with 32 terms to a word.

use dioid_tensor::cuda::{self, Context, Grid, arguments, launch_named, view};
use dioid_tensor::{DType, Result, Tensor};

use super::Boolean;
use crate::cuda::{LARGE, SELECTIVE, operands, oriented, planes};
use crate::op::DeviceProduct;

impl DeviceProduct for Boolean {
    fn forward_on(&self, cx: &mut Context<'_>) -> Result<()> {
        let (a, b, [items, m, k, n]) = operands(cx.all_inputs(), 0)?;
        let words = k.div_ceil(32);
        // Both operands are packed with their lines side by side.
        let pack = |x: &Tensor, side: usize, lines: usize| {
            let packed = cuda::unwritten(x.device(), &[1, items, words, lines], DType::I32)?;
            let (from, to) = (oriented(x, side)?, oriented(&packed, 1)?);
            let arguments = arguments![[items, lines, k, 0], from, to];
            launch_named(&SELECTIVE, "pack_bits", x.device(), Grid::over(packed.len()), arguments)?;
            Result::<Tensor>::Ok(packed)
        };
        let (a, b, y) = (pack(&a, 0, m)?, pack(&b, 1, n)?, planes(&cx.output(0)?, 0)?);
        let sizes = [items, m, words, n];
        let arguments = arguments![sizes, oriented(&a, 1)?, view(&b)?, view(&y)?];
        launch_named(&SELECTIVE, "boolean", y.device(), LARGE.grid(sizes), arguments)
    }
}
