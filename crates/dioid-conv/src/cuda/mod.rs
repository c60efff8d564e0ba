//! The three sums on a CUDA device.

mod sums;

use dioid_tensor::Result;
use dioid_tensor::cuda::{Context, CudaOp};

pub use self::sums::patches;
use self::sums::{DeviceSums, ImageSum, WeightSum};
use crate::ops::{BiasGradient, BothGradients, Convolve, WeightGradient};

impl CudaOp for Convolve {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([images, weight], bias) = (cx.inputs()?, cx.all_inputs().get(2));
        let images = Some(ImageSum::new(self.direction, images, weight, bias, cx.output(0)?)?);
        DeviceSums { geometry: self.geometry, images, weight: None }.run()
    }
}

impl CudaOp for WeightGradient {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let weight = WeightSum::new(&self.0, cx.inputs()?)?;
        DeviceSums { geometry: self.0, images: None, weight: Some(&weight) }.run()?;
        cx.set_output(0, &weight.out)
    }
}

impl CudaOp for BothGradients {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [x, weight, g] = cx.inputs()?;
        let images = Some(ImageSum::new(self.forward.opposite(), g, weight, None, cx.output(0)?)?);
        let weight = WeightSum::new(&self.geometry, self.forward.by_size(x, g))?;
        DeviceSums { geometry: self.geometry, images, weight: Some(&weight) }.run()?;
        cx.set_output(1, &weight.out)
    }
}

impl CudaOp for BiasGradient {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [g] = cx.inputs()?;
        cx.set_output(0, &g.sum_to([g.shape()[1], 1, 1])?)
    }
}
