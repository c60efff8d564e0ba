//! The fused operation that takes one parameter and its moments a step further.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod formula;
mod rounding;

use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor, bail, with_float};

pub use self::formula::Formula;
use self::formula::Update;
pub use self::rounding::Dither;

/// A float parameter and its moments, which have its shape and its wide dtype.
pub struct Updated {
    pub parameter: Tensor,
    pub moments: Vec<Tensor>,
}

/// Applies `formula` in one pass over memory. The results are untracked.
pub fn update<const N: usize>(
    formula: impl Formula<N>,
    dither: Dither,
    parameter: &Tensor,
    gradient: &Tensor,
    moments: &[Tensor],
) -> Result<Updated> {
    let detached = [parameter.detach(), gradient.detach()];
    let inputs: Vec<_> = detached.iter().chain(moments).collect();
    let mut outputs = Tensor::apply_many(Update { formula, dither }, &inputs)?;
    Ok(Updated { parameter: outputs.remove(0), moments: outputs })
}

impl<R: Formula<N>, const N: usize> Op for Update<R, N> {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        R::NAME
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        // `Optimiser` has compared the inputs, since it can name their paths.
        let parameter = cx.input(0)?;
        cx.output(parameter.shape(), parameter.dtype())?;
        (0..N).try_for_each(|_| cx.output(parameter.shape(), parameter.dtype().wide()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        with_float!(dtype, F => cpu::run::<F, N>(self.formula, self.dither, cx), else => {
            bail!(DType, R::NAME, "the parameter is {dtype}, not a float")
        })
    }
}
