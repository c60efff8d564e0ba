//! Choosing an algorithm. Only shapes decide, never the number of threads.
//!
//! Costs are counted in multiply-adds for one element of the weight, and were fitted to timings.

use dioid_cpu::simd::Level;

use crate::geometry::{Axis, Geometry, Route};

/// Packing one element of the weight for the direct route, and for the driver.
const PACK_DIRECT: f64 = 28.0;
const PACK_PRODUCT: f64 = 8.0;
/// Adding one value of a col2im column to the output.
const COL2IM: f64 = 28.0;
/// Writing one finished cell of the output.
const WRITE: f64 = 6.0;
/// The driver's time for a term, relative to the direct route's.
const DRIVER: f64 = 1.08;
/// Each phase has sums of its own, whether or not it has taps. With more phases, they leave the cache.
const MANY_PHASES: f64 = 256.0;

fn area(geometry: &Geometry, len: impl Fn(&Axis) -> usize) -> f64 {
    geometry.axes.iter().map(|axis| len(axis) as f64).product()
}

fn pixels(geometry: &Geometry) -> f64 {
    geometry.batch as f64 * area(geometry, |axis| axis.coarse)
}

fn cheaper(geometry: &Geometry, direct: f64, product: f64) -> Route {
    geometry.route.unwrap_or(if direct <= product { Route::Direct } else { Route::Product })
}

/// The route of a transposed convolution. The direct one also multiplies the padding around a small
/// image, while col2im adds each sum of the product to the output once more.
pub fn enlarging<T>(geometry: &Geometry, prepared: bool) -> Route {
    let (batch, lanes) = (geometry.batch as f64, Level::current().lanes::<T>() as f64);
    let (inputs, taps) = (geometry.coarse_channels as f64, geometry.taps() as f64);
    let phases = area(geometry, |axis| axis.stride.min(axis.fine));
    let positions = batch * area(geometry, |axis| axis.fine.div_ceil(axis.stride));
    let positions = (positions / lanes).ceil() * lanes;
    let pixels = batch * area(geometry, |axis| axis.cells_in_reach().len());

    let packing = if prepared { 0.0 } else { 1.0 };
    let direct = positions * (1.0 + WRITE * phases / taps / inputs) + packing * PACK_DIRECT;
    let product = pixels * (DRIVER + COL2IM / inputs) + packing * PACK_PRODUCT;
    cheaper(geometry, if phases <= MANY_PHASES { direct } else { 16.0 * direct }, product)
}

/// The route of a convolution. The direct one packs the weight, while the driver packs the im2col matrix.
pub fn reducing(geometry: &Geometry, prepared: bool) -> Route {
    let (pixels, outputs) = (pixels(geometry), geometry.coarse_channels as f64);
    let packing = if prepared { 0.0 } else { PACK_DIRECT };
    // A vector of positions is the least that the direct route computes.
    let product = pixels * (DRIVER + 8.0 / outputs) + 512.0 / outputs;
    cheaper(geometry, pixels.max(16.0) + packing, product)
}

/// The route of the weight's gradient. Each dot product of the direct one ends in a sum across lanes,
/// while the driver transposes the im2col matrix.
pub fn weight_gradient(geometry: &Geometry) -> Route {
    let (pixels, rows) = (pixels(geometry), geometry.coarse_channels as f64);
    cheaper(geometry, pixels + 80.0, pixels * (DRIVER + 24.0 / rows) + 512.0 / rows)
}
