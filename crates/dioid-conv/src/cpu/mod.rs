//! The CPU's algorithms.
//!
//! | File | Its job |
//! | --- | --- |
//! | `route` | chooses the algorithm for a shape |
//! | `gather` | sums each output cell once: the convolution, and the transposed one by sub-pixel phases |
//! | `scatter` | the transposed convolution as a matrix product whose rows are stamped on the output |
//! | `gradient` | the gradients of the weight and the bias |
//! | `window`, `tile`, `stage`, `terms` | what a tile of pixels reads, laid out so that each tap is one slice |
//! | `weights` | packed weights, and their keeping |
//! | `kernel` | the inner loops |

mod gather;
mod gradient;
mod images;
mod kernel;
mod route;
mod scatter;
mod stage;
mod terms;
mod tile;
mod weights;
mod window;

use dioid_cpu::float::Float;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory;
use dioid_tensor::Result;
use dioid_tensor::internal::Elements;

use self::gather::Gather;
pub use self::gradient::{channel_sums, weight_gradient};
pub use self::images::Images;
pub use self::route::Route;
use self::scatter::scatter;
pub use self::weights::Kept;
use self::weights::{Panels, stamps};
use self::window::Windows;
use crate::geometry::Geometry;

/// One run of a convolution or of its transpose.
pub struct Operands<'a, F: Float> {
    pub geometry: &'a Geometry,
    pub images: Images<'a, F>,
    /// Gives the weight's values in row-major order, which a kept weight spares.
    pub weight: &'a dyn Fn() -> Result<Elements<'a, F::Wide>>,
    pub kept: Option<&'a Kept>,
    pub bias: &'a [F::Wide],
}

impl<F: Float> Operands<'_, F> {
    /// Writes the fine images.
    pub fn enlarge(&self, out: &mut [F]) -> Result<()> {
        let Self { geometry, images, weight, kept, bias } = *self;
        match (route::enlarging::<F::Wide>(geometry, kept.is_some()), kept) {
            (Route::Direct, _) => {
                let channels @ [_, outputs] = [geometry.coarse_channels, geometry.fine_channels];
                let steps = [outputs * geometry.taps(), geometry.taps()];
                self.direct(Windows::of_coarse, channels, steps, out)
            }
            (Route::Product, Some(kept)) => {
                // This form is the same for any strides.
                let packed = kept.stamps.get([1, 1], || Ok(stamps(geometry, &weight()?)?))?;
                Ok(scatter(geometry, images, scatter::Weight::Packed(&packed), bias, out)?)
            }
            (Route::Product, None) => {
                Ok(scatter(geometry, images, scatter::Weight::Plain(&weight()?), bias, out)?)
            }
        }
    }

    /// Writes the coarse images.
    pub fn reduce(&self, out: &mut [F]) -> Result<()> {
        let Self { geometry, images, weight, kept, bias } = *self;
        let (inputs, taps) = (geometry.fine_channels, geometry.taps());
        if route::reducing(geometry, kept.is_some()) == Route::Direct {
            let channels = [inputs, geometry.coarse_channels];
            return self.direct(Windows::of_fine, channels, [taps, inputs * taps], out);
        }
        let (values, windows) = (weight()?, Windows::of_fine(geometry)?);
        let weight = gather::Weight::Plain(MatRef::new(&values, bias.len(), inputs * taps));
        Ok(Gather::new(&windows, geometry.groups, images, weight, bias).run(out)?)
    }

    /// `channels` are the inputs and the outputs of a group, and `steps` their steps in the weight.
    fn direct(
        &self,
        windows: fn(&Geometry) -> memory::Result<Windows>,
        channels: [usize; 2],
        steps: [usize; 2],
        out: &mut [F],
    ) -> Result<()> {
        let Self { geometry, images, weight, kept, bias } = *self;
        let (windows, strides) = (windows(geometry)?, geometry.axes.map(|axis| axis.stride));
        let pack = || Ok(Panels::new(&windows, &weight()?, channels, steps)?);
        let panels = kept.unwrap_or(&Kept::default()).panels.get(strides, pack)?;
        let weight = gather::Weight::Packed(&panels);
        Ok(Gather::new(&windows, geometry.groups, images, weight, bias).run(out)?)
    }
}
