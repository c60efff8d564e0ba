//! The two ways to double a picture. Both take `[3, height, width]`, or a batch of those, with a margin.

use std::ops::Range;

use dioid::conv::{ConvTranspose2d, ConvTransposeLayer};
use dioid::{DType, Key, Result, Tensor, Tree, impl_tree};

/// The pixels around a picture that the network looks at. With them, any piece of a picture comes out
/// as it would within the whole.
pub const MARGIN: usize = 3;

const CHANNELS: usize = 32;

/// The pixels of a band: few enough that a large picture's activations need little memory.
const BAND: usize = 1 << 16;

/// Corrects the bilinear enlargement.
pub struct Network {
    hidden: [ConvTransposeLayer<2>; 2],
    last: ConvTransposeLayer<2>,
}
impl_tree!(Network { hidden, last });

impl Network {
    /// A network whose correction is still zero.
    pub fn new(key: &Key) -> Result<Self> {
        // Each layer's padding cuts off one pixel of the margin, and the cells that it only partly covers.
        let (filter, double) =
            (ConvTranspose2d::new().padding(2), ConvTranspose2d::new().stride(2).padding(3));
        let keys = key.split(3)?;
        let hidden = [
            filter.init(&keys.index(0)?, 3, CHANNELS, 3, DType::F32)?,
            filter.init(&keys.index(1)?, CHANNELS, CHANNELS, 3, DType::F32)?,
        ];
        let last = double.init(&keys.index(2)?, CHANNELS, 3, 4, DType::F32)?;
        Ok(Self { hidden, last: last.map_leaves(|leaf| Ok(leaf.zeros_like()))? })
    }

    pub fn enlarge(&self, picture: &Tensor) -> Result<Tensor> {
        let mut features = ((picture - 0.5)? * 4.0)?;
        for layer in &self.hidden {
            features = layer.apply(&features)?.relu()?;
        }
        bilinear(picture)? + (self.last.apply(&features)? * 0.25)?
    }
}

/// Bilinear interpolation is a depthwise transposed convolution with a fixed kernel.
pub fn bilinear(picture: &Tensor) -> Result<Tensor> {
    let tent =
        Tensor::from_vec(vec![0.25f32, 0.75, 0.75, 0.25], [4])?.to_device(picture.device())?;
    let kernel = (tent.unsqueeze(1)? * &tent)?.broadcast_to([3, 1, 4, 4])?;
    ConvTranspose2d::new().stride(2).padding(1 + 2 * MARGIN).groups(3).apply(picture, &kernel)
}

/// A picture with its edges repeated.
pub fn with_margin(picture: &Tensor) -> Result<Tensor> {
    [1, 2].into_iter().try_fold(picture.clone(), |picture, axis| {
        let last = picture.shape()[axis as usize] - 1;
        let (before, after) = (picture.slice(axis, ..1)?, picture.slice(axis, last..)?);
        Tensor::concat(&[vec![before; MARGIN], vec![picture], vec![after; MARGIN]].concat(), axis)
    })
}

/// Bands of a picture that has a margin: the rows of each, and a view of them with their own margin.
pub fn bands(picture: &Tensor) -> impl Iterator<Item = Result<(Range<usize>, Tensor)>> {
    let (height, step) = (picture.shape()[1] - 2 * MARGIN, (BAND / picture.shape()[2]).max(16));
    (0..height).step_by(step).map(move |top| {
        let bottom = height.min(top + step);
        Ok((top..bottom, picture.slice(1, top..bottom + 2 * MARGIN)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bilinear_lies_a_quarter_pixel_to_each_side() -> Result<()> {
        let ramp = Tensor::from_vec(vec![0.0f32, 4.0, 12.0], [3])?.broadcast_to([3, 1, 3])?;
        let doubled = bilinear(&with_margin(&ramp)?)?;
        assert_eq!(doubled.to_vec::<f32>()?, [0.0, 1.0, 3.0, 6.0, 10.0, 12.0].repeat(6));
        Ok(())
    }

    #[test]
    fn bands_leave_no_seams() -> Result<()> {
        let network = Network::new(&Key::new(0))?.map_leaves(|leaf| leaf + 0.01)?;
        let picture = with_margin(&Key::new(1).uniform([3, 20, 4000], DType::F32)?)?;
        let pieces: Vec<_> =
            bands(&picture).map(|band| network.enlarge(&band?.1)).collect::<Result<_>>()?;
        assert_eq!(pieces.len(), 2);
        let errors = (Tensor::concat(&pieces, 1)? - network.enlarge(&picture)?)?.abs()?;
        assert!(errors.to_vec::<f32>()?.iter().all(|&error| error < 1e-4));
        Ok(())
    }
}
