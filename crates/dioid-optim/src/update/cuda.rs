//! The update on a device, by one launch.

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, CudaOp, address, address_or_null, arguments};

use super::formula::{Formula, Update};
use super::rounding::Dither;
use crate::cuda::{OPTIM, over_quads};

impl<R: Formula<N>, const N: usize> CudaOp for Update<R, N> {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        run(R::NAME, self.formula.coefficients(), self.dither, cx)
    }
}

fn run(
    family: &str,
    coefficients: cuda::Arguments,
    dither: Dither,
    cx: &mut Context<'_>,
) -> Result<()> {
    let current = cx.all_inputs().iter().map(cuda::dense).collect::<Result<Vec<_>>>()?;
    let next =
        (0..cx.declared().len()).map(|index| cx.output(index)).collect::<Result<Vec<_>>>()?;
    let len = next[0].len();
    let update = arguments![
        len,
        [address(&current[0])?, address(&current[1])?],
        [address_or_null(current.get(2))?, address_or_null(current.get(3))?],
        [address(&next[0])?, address_or_null(next.get(1))?, address_or_null(next.get(2))?],
        [dither.0, Dither(0).skip(1).0]
    ];
    let arguments = update.into_struct().then(coefficients.into_struct());
    cuda::launch(&OPTIM, family, &next[0], over_quads(len), arguments)
}
