//! The CPU's algorithms.
//!
//! | File | Its job |
//! | --- | --- |
//! | `route` | chooses the algorithm for a shape |
//! | `gather` | sums each output cell once: the convolution, and the transposed one by sub-pixel phases |
//! | `scatter` | the transposed convolution as a matrix product whose rows are stamped on the output |
//! | `gradient` | the gradients of the weight and the bias |
//! | `window`, `tile`, `stage` | what a tile of pixels reads, laid out so that each tap is one slice |
//! | `weights` | packed weights, and their keeping |
//! | `kernel` | the inner loops |

mod gather;
mod gradient;
mod images;
mod kernel;
mod route;
mod scatter;
mod stage;
mod tile;
mod weights;
mod window;

use std::borrow::Cow;

use dioid_cpu::float::Float;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_tensor::Result;

use self::gather::Gather;
pub use self::gradient::{channel_sums, weight_gradient};
pub use self::images::Images;
pub use self::route::Route;
pub use self::weights::Kept;
use self::weights::{ByPhase, Stamps};
use self::window::Windows;
use crate::geometry::Geometry;

/// Writes the fine images. `weight` gives the weight's values, which a kept one spares.
pub fn enlarge<'a, F: Float>(
    geometry: &Geometry,
    coarse: Images<'_, F>,
    weight: &dyn Fn() -> Result<Cow<'a, [F::Wide]>>,
    kept: Option<&Kept>,
    bias: Option<&[F::Wide]>,
    out: &mut [F],
) -> Result<()> {
    let zeros = Scratch::filled(bias.map_or(geometry.fine_shape()[1], |_| 0), Default::default())?;
    let bias = bias.unwrap_or(&zeros);
    match route::enlarging::<F::Wide>(geometry, kept.is_some()) {
        Route::Direct => {
            let packed = ByPhase::get(geometry, weight, kept)?;
            let windows = Windows::of_coarse(geometry)?;
            Ok(Gather::new(&windows, geometry.groups, coarse, packed.rows(), bias).run(out)?)
        }
        Route::Product => match kept {
            Some(kept) => {
                let packed = Stamps::get(geometry, weight, kept)?;
                Ok(scatter::scatter(geometry, coarse, scatter::Weight::Packed(&packed), bias, out)?)
            }
            None => {
                let values = weight()?;
                Ok(scatter::scatter(geometry, coarse, scatter::Weight::Plain(&values), bias, out)?)
            }
        },
    }
}

/// Writes the coarse images.
pub fn reduce<F: Float>(
    geometry: &Geometry,
    fine: Images<'_, F>,
    weight: &[F::Wide],
    bias: Option<&[F::Wide]>,
    out: &mut [F],
) -> memory::Result<()> {
    let channels = geometry.coarse_shape()[1];
    let zeros = Scratch::filled(bias.map_or(channels, |_| 0), Default::default())?;
    let rows = MatRef::new(weight, channels, weight.len() / channels);
    let windows = Windows::of_fine(geometry)?;
    Gather::new(&windows, geometry.groups, fine, rows, bias.unwrap_or(&zeros)).run(out)
}

/// The `len` values of `values`, in a vector whose size a user chose and so may be too large.
fn collect<T>(len: usize, values: impl Iterator<Item = T>) -> memory::Result<Vec<T>> {
    let mut all = memory::with_capacity(len)?;
    all.extend(values);
    Ok(all)
}
