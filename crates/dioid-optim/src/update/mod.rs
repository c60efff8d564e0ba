//! The fused operation that takes one parameter and its moments a step further.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod formula;
mod rounding;

use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor, try_float};

pub use self::formula::Formula;
use self::formula::Update;
pub use self::rounding::Dither;

/// What the update of one float parameter in one step depends on, besides the algorithm's options.
pub struct ParameterStep<'a> {
    /// The steps so far, with this one.
    pub steps: i64,
    pub learning_rate: f64,
    pub dither: Dither,
    /// The parameter, its gradient and its moments, which have the wide dtype. All are untracked.
    pub inputs: Vec<&'a Tensor>,
}

impl ParameterStep<'_> {
    /// The next parameter and then its moments, by `formula` in one pass over memory.
    pub fn apply<const N: usize>(&self, formula: impl Formula<N>) -> Result<Vec<Tensor>> {
        Tensor::apply_many(Update { formula, dither: self.dither }, &self.inputs)
    }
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
        try_float!(cx.input(0)?.dtype(), F => cpu::run::<F, N>(self.formula, self.dither, cx))
    }
}
