//! Choosing an algorithm. Only shapes decide, never the number of threads.
//!
//! Costs are counted in multiply-adds for one element of the weight, and were fitted to timings.

use dioid_cpu::simd::Level;

use crate::geometry::{Axis, Geometry};

/// How a sum is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// This crate's register tiles, which read staged planes in place.
    Direct,
    /// The shared matrix product.
    Product,
}

/// Packing one weight for the direct route, and for the shared product.
const PACK_PANELS: f64 = 28.0;
const PACK_STAMPS: f64 = 8.0;
/// Adding one value of a stamp to the output, and writing one that is finished.
const STAMP: f64 = 28.0;
const WRITE: f64 = 6.0;
/// The shared product's time for a term, against the direct route's.
const SHARED: f64 = 1.08;
/// Each phase has sums of its own, whether or not it has taps. Those of more leave the cache.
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

/// Phases multiply the padding around a small image, and a scatter adds each term's sum once more.
pub fn enlarging<T>(geometry: &Geometry, prepared: bool) -> Route {
    let (batch, lanes) = (geometry.batch as f64, Level::current().lanes::<T>() as f64);
    let (inputs, taps) = (geometry.coarse_channels as f64, geometry.taps() as f64);
    let phases = area(geometry, |axis| axis.stride.min(axis.fine));
    let positions = batch * area(geometry, |axis| axis.fine.div_ceil(axis.stride));
    let positions = (positions / lanes).ceil() * lanes;
    let pixels = batch * area(geometry, |axis| axis.cells_in_reach().len());

    let packing = if prepared { 0.0 } else { 1.0 };
    let direct = positions * (1.0 + WRITE * phases / taps / inputs) + packing * PACK_PANELS;
    let product = pixels * (SHARED + STAMP / inputs) + packing * PACK_STAMPS;
    cheaper(geometry, if phases <= MANY_PHASES { direct } else { 16.0 * direct }, product)
}

/// The direct route packs the weight, and the shared product packs the patches.
pub fn reducing(geometry: &Geometry, prepared: bool) -> Route {
    let (pixels, outputs) = (pixels(geometry), geometry.coarse_channels as f64);
    let packing = if prepared { 0.0 } else { PACK_PANELS };
    // A vector of positions is the least that the direct route computes.
    cheaper(
        geometry,
        pixels.max(16.0) + packing,
        pixels * (SHARED + 8.0 / outputs) + 512.0 / outputs,
    )
}

/// Inner products end in a sum across lanes, and the shared product transposes the patches.
pub fn weight_gradient(geometry: &Geometry) -> Route {
    let (pixels, rows) = (pixels(geometry), geometry.coarse_channels as f64);
    cheaper(geometry, pixels + 80.0, pixels * (SHARED + 24.0 / rows) + 512.0 / rows)
}
