//! The three sums on a CUDA device.

mod sums;

use dioid_tensor::cuda::Context;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

pub use self::sums::patches;
use self::sums::{Images, Sums};
use crate::geometry::Geometry;
use crate::ops::Direction;

pub fn convolve(
    geometry: &Geometry,
    direction: Direction,
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Vec<Tensor>> {
    let images = Some(Images { direction, source: images, weight, bias });
    Sums { geometry, images, weight_factors: None }.run()
}

pub fn weight_gradient(geometry: &Geometry, factors: [&Tensor; 2]) -> Result<Vec<Tensor>> {
    Sums { geometry, images: None, weight_factors: Some(factors) }.run()
}

/// Sets the gradients of a convolution's images and weight, which share a sheet of the cotangent.
pub fn both_gradients(
    geometry: &Geometry,
    forward: Direction,
    cx: &mut BackwardContext<'_>,
) -> Result<()> {
    let inputs = [cx.input(0)?, cx.input(1)?, cx.cotangent(0)?];
    let gradients =
        Tensor::apply_many(Gradients { geometry: *geometry, forward }, &inputs.each_ref())?;
    gradients
        .into_iter()
        .enumerate()
        .try_for_each(|(input, gradient)| cx.set_gradient(input, gradient))
}

/// From a convolution's images, weight and cotangent to the gradients of the first two.
struct Gradients {
    geometry: Geometry,
    forward: Direction,
}

impl Op for Gradients {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "conv_gradients"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [images, weight, _] = cx.inputs()?;
        [images, weight].iter().try_for_each(|like| cx.output(like.shape(), like.dtype()))
    }

    /// A graph that was traced on a device stays there.
    fn forward(&self, _: &mut ForwardContext<'_>) -> Result<()> {
        dioid_tensor::bail!(Unsupported, "", "has no path on the cpu")
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (x, weight, g) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
        let (of_images, of_weight) = (cx.cotangent(0)?, cx.cotangent(1)?);
        cx.set_gradient_with(0, |_| self.forward.opposite().apply(&self.geometry, &g, &of_weight))?;
        let [coarse, fine] = self.forward.by_size(&of_images, &g);
        cx.set_gradient_with(1, |_| self.geometry.weight(coarse, fine))?;
        cx.set_gradient_with(2, |_| {
            self.forward.apply(&self.geometry, &of_images, &weight)?
                + self.forward.apply(&self.geometry, &x, &of_weight)
        })
    }
}

impl dioid_tensor::cuda::CudaOp for Gradients {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [x, weight, g] = cx.inputs()?;
        let images =
            Some(Images { direction: self.forward.opposite(), source: g, weight, bias: None });
        let weight_factors = Some(self.forward.by_size(x, g));
        cx.set_outputs(Sums { geometry: &self.geometry, images, weight_factors }.run()?)
    }
}
