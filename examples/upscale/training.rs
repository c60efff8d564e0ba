//! Learning to restore a picture from its half, and scoring the result on pixels that were held out.

use anyhow::Result;
use dioid::conv::Conv2d;
use dioid::optim::AdamW;
use dioid::{DType, Key, Tensor, Tree, grad_detached};

use crate::network::{MARGIN, Network, bands, with_margin};

/// The patches of a step, and the side of each in the halved picture.
const BATCH: usize = 8;
const PATCH: usize = 20;
const LEARNING_RATE: f64 = 0.004;

/// One in five blocks of this side is held out.
const BLOCK: usize = 8;

/// What the network learns from, and is scored on.
pub struct Dataset {
    /// The halved picture, with a margin.
    half: Tensor,
    /// The picture, cut to even sizes.
    target: Tensor,
    /// `[1, height, width]`: 1 where the network may learn, and 0 where it is scored.
    mask: Tensor,
}

impl Dataset {
    pub fn new(picture: &Tensor) -> Result<Self> {
        let [_, height, width] = picture.dims()?.map(|size| size / 2 * 2);
        let target = picture.slice(1, ..height)?.slice(2, ..width)?;
        let mean = Tensor::full([3, 1, 2, 2], 0.25f32)?.to_device(picture.device())?;
        let half = with_margin(&Conv2d::new().stride(2).groups(3).apply(&target, &mean)?)?;
        let is_learnt =
            |pixel: usize| !(pixel % width / BLOCK + 2 * (pixel / width / BLOCK)).is_multiple_of(5);
        let mask = (0..height * width).map(|pixel| f32::from(is_learnt(pixel))).collect();
        let mask = Tensor::from_vec(mask, [1, height, width])?.to_device(picture.device())?;
        Ok(Self { half, target, mask })
    }

    pub fn train(&self, steps: u32, seed: u64) -> Result<Network> {
        let keys = Key::new(seed).split(2)?;
        let mut network = Network::new(&keys.index(0)?)?.to_device(self.half.device())?.tracked();
        let mut optimiser = AdamW::new().weight_decay(0.0).init(&network)?;
        let bar = common::progress_bar("training", steps as usize);
        for step in 0..steps {
            let [half, target, mask] = self.patches(&keys.index(1)?.fold_in(i64::from(step))?)?;
            let loss = ((network.enlarge(&half)? - target)?.square()? * mask)?.mean_all()?;
            // The rate warms up quickly, and then falls to zero.
            let done = f64::from(step + 1) / f64::from(steps);
            optimiser.set_learning_rate(LEARNING_RATE * (20.0 * done).min(1.0 - done))?;
            network = optimiser.step(&network, &grad_detached(&loss, &network)?)?;
            bar.set_message(format!("loss {:.2e}, ", loss.item::<f32>()?));
            bar.inc(1);
        }
        Ok(network.detach())
    }

    /// A batch of random patches: of the half, of the picture, and of `mask`.
    fn patches(&self, key: &Key) -> Result<[Tensor; 3]> {
        let [_, height, width] = self.target.dims()?.map(|size| size / 2);
        let (rows, cols) = (PATCH.min(height), PATCH.min(width));
        let draws = key.uniform([BATCH, 2], DType::F64)?.into_vec::<f64>()?;
        let cut = |picture: &Tensor, scale: usize, margin: usize| {
            let patches = draws.chunks(2).map(|draw| {
                let top = scale * (draw[0] * (height - rows + 1) as f64) as usize;
                let left = scale * (draw[1] * (width - cols + 1) as f64) as usize;
                let band = picture.slice(1, top..top + scale * rows + 2 * margin)?;
                band.slice(2, left..left + scale * cols + 2 * margin)
            });
            Tensor::stack(&patches.collect::<dioid::Result<Vec<_>>>()?, 0)
        };
        Ok([cut(&self.half, 1, MARGIN)?, cut(&self.target, 2, 0)?, cut(&self.mask, 2, 0)?])
    }

    /// The peak signal-to-noise ratio, in decibels, with which `enlarge` restores the held-out pixels.
    pub fn psnr(&self, enlarge: impl Fn(&Tensor) -> dioid::Result<Tensor>) -> Result<f64> {
        let (mut squares, mut count) = (0.0, 0.0);
        let total = |x: Tensor| x.sum_all()?.item::<f32>().map(f64::from);
        for band in bands(&self.half) {
            let (rows, band) = band?;
            let cut = |picture: &Tensor| picture.slice(1, 2 * rows.start..2 * rows.end);
            let held_out = (cut(&self.mask)?.neg()? + 1.0)?;
            let error = (enlarge(&band)?.clamp(0.0, 1.0)? - cut(&self.target)?)?;
            squares += total((error.square()? * &held_out)?)?;
            count += 3.0 * total(held_out)?;
        }
        Ok(10.0 * (count / squares).log10())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drawing::shapes;
    use crate::network::bilinear;

    fn dataset() -> Result<Dataset> {
        Dataset::new(&shapes()?.slice(1, 64..160)?.slice(2, 64..160)?)
    }

    #[test]
    fn a_short_training_beats_bilinear() -> Result<()> {
        let dataset = dataset()?;
        let network = dataset.train(40, 0)?;
        let (plain, learned) =
            (dataset.psnr(bilinear)?, dataset.psnr(|band| network.enlarge(band))?);
        assert!(learned > plain + 1.0, "{plain} and {learned}");
        Ok(())
    }

    #[test]
    fn held_out_pixels_teach_nothing() -> Result<()> {
        let weights = |dataset: &Dataset| -> Result<Vec<_>> {
            let leaves = dataset.train(3, 0)?.leaves();
            leaves.iter().map(|leaf| Ok(leaf.to_vec::<f32>()?)).collect()
        };
        let whole = dataset()?;
        let blanked = Dataset { target: (&whole.target * &whole.mask)?, ..dataset()? };
        assert_eq!(weights(&whole)?, weights(&blanked)?);
        Ok(())
    }

    #[test]
    fn an_error_of_a_tenth_is_20_decibels() -> Result<()> {
        let dataset = Dataset::new(&Tensor::full([3, 17, 40], 0.5f32)?)?;
        assert!((dataset.psnr(|band| bilinear(band)? + 0.1)? - 20.0).abs() < 1e-3);
        Ok(())
    }
}
