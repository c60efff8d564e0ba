//! The update on a device, by basic operations.

use dioid_tensor::{DType, Result, Tensor, cuda};

use super::formula::{Formula, Update};
use super::rounding::{Dither, Format};

impl<R: Formula<N>, const N: usize> cuda::CudaOp for Update<R, N> {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [parameter, gradient] = cx.inputs()?.map(|x| x.widened());
        let mut next = self.formula.of_tensors(parameter?, gradient?, &cx.all_inputs()[2..])?;
        let dtype = cx.declared()[0].dtype();
        if dtype != dtype.wide() {
            next[0] = self.dither.round_tensor(&next[0], dtype)?;
        }
        cx.set_outputs(next)
    }
}

impl Dither {
    /// As [`round`](Self::round).
    fn round_tensor(self, x: &Tensor, dtype: DType) -> Result<Tensor> {
        let Format { fraction_bits, least_normal, greatest } = Format::of(dtype);
        let epsilon = 0.5f64.powi(fraction_bits as i32);
        let nearest = |x: Tensor| x.to_dtype(dtype)?.widened();
        // This is from 5/8 to 5/4 of the gap on either side, so a step of it rounds to the neighbour.
        let gap = |x: &Tensor| (x * (0.625 * epsilon))?.maximum(f64::from(least_normal) * epsilon);

        let size = x.abs()?;
        let near = nearest(size.clone())?;
        let below = near.gt(&size)?.select(nearest((&near - gap(&near))?), &near)?;
        let above = nearest((&below + gap(&below))?)?;
        let needed = ((&above - &below)? * self.shares_needed(x))?;
        let rounded = (&size - &below)?.ge(needed)?.select(above, below)?;
        size.lt(f64::from(greatest))?.select(x.lt(0)?.select(rounded.neg(), &rounded), x)
    }

    /// `1 - phase` for each element of `like`. Only one row and one column of phases are uploaded.
    fn shares_needed(self, like: &Tensor) -> Result<Tensor> {
        let width = like.len().isqrt().max(1);
        let phases = |first: Self, stride: usize, count: usize| {
            let phase = |index| f64::from(first.skip(index * stride).0) / 2f64.powi(32);
            Tensor::from_vec((0..count).map(phase).collect(), [count])?.to_device(like.device())
        };
        let rows = phases(self, width, like.len().div_ceil(width))?.unsqueeze(1)?;
        let sums = (rows + phases(Self(0), 1, width))?;
        let shares = ((sums.floor()? + 1)? - &sums)?.to_dtype(like.dtype())?;
        shares.reshape([shares.len()])?.slice(0, ..like.len())?.reshape(like.shape())
    }
}
