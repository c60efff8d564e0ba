//! The classifier: two strided convolutions and a linear layer, all on one multiplier.

use dioid::approx::{Conv2d, Conv2dLayer, LinearLayer, Multiplier};
use dioid::optim::AdamW;
use dioid::{DType, Key, Result, Tensor, Tree, grad_detached, impl_tree};

const BATCH: usize = 32;
const TEST_BATCH: usize = 500;
const LEARNING_RATE: f64 = 0.005;

/// Labelled pictures.
pub struct Digits {
    /// u8 `[N, 1, height, width]`, with `N` at least 1.
    pub images: Tensor,
    /// i64 `[N]`.
    pub labels: Tensor,
    /// One more than the largest label.
    pub classes: usize,
}
impl_tree!(Digits { images, labels; classes });

pub struct Network {
    convolutions: [Conv2dLayer; 2],
    head: LinearLayer,
}
impl_tree!(Network { convolutions, head });

impl Network {
    /// A fresh network for such digits, with exact products.
    pub fn new(key: &Key, digits: &Digits) -> Result<Self> {
        let (keys, exact) = (key.split(3)?, Multiplier::chopped(24)?);
        let halving = |kernel: usize| Conv2d::new().stride(2).padding(kernel / 2);
        let convolutions = [
            Conv2dLayer::init(&keys.index(0)?, 1, 8, 5, &halving(5), &exact)?,
            Conv2dLayer::init(&keys.index(1)?, 8, 16, 3, &halving(3), &exact)?,
        ];
        let [_, _, height, width] = digits.images.dims()?;
        let features = 16 * height.div_ceil(4) * width.div_ceil(4);
        let head = LinearLayer::init(&keys.index(2)?, features, digits.classes, &exact)?;
        Ok(Self { convolutions, head })
    }

    /// The same weights, on other hardware.
    pub fn with_multiplier(&self, multiplier: &Multiplier) -> Self {
        let convolutions = self.convolutions.each_ref().map(|c| c.with_multiplier(multiplier));
        Self { convolutions, head: self.head.with_multiplier(multiplier) }
    }

    fn scores(&self, images: &Tensor) -> Result<Tensor> {
        let mut x = (images.to_dtype(DType::F32)? / 255.0)?;
        for layer in &self.convolutions {
            x = layer.apply(&x)?.relu()?;
        }
        let rows = x.shape()[0];
        self.head.apply(&x.reshape([rows, x.len() / rows])?)
    }

    /// The forward pass sees the multiplier's errors, and the gradients pass straight through it.
    pub fn train(&self, digits: &Digits, steps: u32, key: &Key) -> Result<Self> {
        let mut network = self.tracked();
        let mut optimiser = AdamW::new().init(&network)?;
        for step in common::progress_bar("training", steps as usize).wrap_iter(0..steps) {
            let draws = key.fold_in(step)?.uniform([BATCH], DType::F64)?;
            let rows = (draws * digits.labels.len())?.to_dtype(DType::I64)?;
            let scores = network.scores(&digits.images.take(0, &rows)?)?;
            let labels = digits.labels.take(0, &rows)?.unsqueeze(1)?;
            let loss = scores.log_softmax(1)?.gather(1, &labels)?.mean_all()?.neg()?;
            optimiser
                .set_learning_rate(LEARNING_RATE * (1.0 - f64::from(step) / f64::from(steps)))?;
            network = optimiser.step(&network, &grad_detached(&loss, &network)?)?;
        }
        Ok(network.detach())
    }

    /// The percentage of digits that get their label.
    pub fn accuracy(&self, digits: &Digits) -> Result<f64> {
        let (count, mut right) = (digits.labels.len(), 0);
        for first in (0..count).step_by(TEST_BATCH) {
            let rows = |x: &Tensor| x.slice(0, first..count.min(first + TEST_BATCH));
            let hits = self.scores(&rows(&digits.images)?)?.argmax(1)?.eq(rows(&digits.labels))?;
            right += hits.to_dtype(DType::I64)?.sum_all()?.item::<i64>()?;
        }
        Ok(100.0 * right as f64 / count as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digits::generate;

    #[test]
    fn it_learns_through_a_multiplier_of_two_bits() -> Result<()> {
        let (digits, key) = (generate(&Key::new(1), 100)?, Key::new(0));
        let fresh = Network::new(&key, &digits)?.with_multiplier(&Multiplier::truncated(2, 1)?);
        let trained = fresh.train(&digits, 100, &key)?;
        let [before, after] = [fresh.accuracy(&digits)?, trained.accuracy(&digits)?];
        assert!(before < 30.0 && after > 60.0, "{before} and {after}");
        Ok(())
    }
}
