//! Convolution on the CPU.
//!
//! All three sums are products with the *im2col matrix* of a tile of positions, which has a row for each
//! channel and tap. It is never built: the tile's input is *staged* so that each row is one slice.
//!
//! | File | Its job |
//! | --- | --- |
//! | `route` | chooses the algorithm for a shape |
//! | `gather` | sums each output cell once: the convolution, and the transposed one by sub-pixel phases |
//! | `scatter` | the transposed convolution as a matrix product, followed by col2im |
//! | `gradient` | the gradients of the weight and the bias |
//! | `window`, `tile` | which cells each position reads, and which positions go together |
//! | `stage`, `im2col` | a tile's padded input, and where the rows of its im2col matrix start |
//! | `weights` | packed weights, and the cache of them |
//! | `kernel` | the inner loops |

mod gather;
mod gradient;
mod im2col;
mod images;
mod kernel;
mod route;
mod scatter;
mod stage;
mod tile;
mod weights;
mod window;

use dioid_cpu::float::Float;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;
use dioid_tensor::internal::Elements;

use self::gather::{GatherJob, GatherWeight};
pub use self::gradient::{channel_sums, weight_gradient};
use self::images::Images;
pub use self::images::{ImageLayout, ImageView};
use self::scatter::{ScatterJob, ScatterWeight};
pub use self::weights::WeightCache;
use self::weights::{PackedWeight, WeightLayout, pack_for_scatter};
use self::window::Windows;
use crate::geometry::{Direction, Geometry, Route};

/// One run of a convolution or of its transpose.
pub struct ConvOperands<'a, T> {
    pub geometry: &'a Geometry,
    pub images: &'a dyn Images<T>,
    /// Gives the weight's values in row-major order. It is not called if the cache has them packed.
    pub weight: &'a dyn Fn() -> Result<Elements<'a, T>>,
    pub cache: Option<&'a WeightCache>,
    pub bias: &'a [T],
}

impl<T: Real> ConvOperands<'_, T> {
    /// Writes the fine images, or the coarse ones.
    pub fn run<F: Float<Wide = T>>(&self, direction: Direction, out: &mut [F]) -> Result<()> {
        let Self { geometry, images, weight, cache, bias } = *self;
        let route = match direction {
            Direction::Enlarge => route::enlarging::<T>(geometry, cache.is_some()),
            Direction::Reduce => route::reducing(geometry, cache.is_some()),
        };
        if route == Route::Product && direction == Direction::Enlarge {
            let mut scatter = |weight: ScatterWeight<'_, T>| {
                Ok(ScatterJob::new(geometry, images, weight, bias).run(out)?)
            };
            let Some(cache) = cache else { return scatter(ScatterWeight::Plain(&weight()?)) };
            // This form is the same for any strides.
            let packed =
                cache.scatter.get([1, 1], || Ok(pack_for_scatter(geometry, &weight()?)?))?;
            return scatter(ScatterWeight::Packed(&packed));
        }
        let windows = match direction {
            Direction::Enlarge => Windows::of_coarse(geometry)?,
            Direction::Reduce => Windows::of_fine(geometry)?,
        };
        let mut gather = |weight: GatherWeight<'_, T>| {
            Ok(GatherJob::new(&windows, geometry.groups, images, weight, bias).run(out)?)
        };
        if route == Route::Direct {
            let layout = WeightLayout::new(geometry, direction);
            let pack = || Ok(PackedWeight::new(&windows, &weight()?, layout)?);
            let strides = geometry.axes.map(|axis| axis.stride);
            let packed = cache.unwrap_or(&WeightCache::default()).direct.get(strides, pack)?;
            return gather(GatherWeight::Packed(&packed));
        }
        let terms = geometry.fine_channels * geometry.taps();
        gather(GatherWeight::Plain(MatRef::new(&weight()?, bias.len(), terms)))
    }
}
