//! Choosing an algorithm. Only shapes decide, never the number of threads.

use dioid_cpu::simd::Level;

use crate::geometry::Geometry;

/// How a sum is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Kernels that read staged planes in place.
    Direct,
    /// The shared matrix product.
    Product,
}

/// Each phase has sums of its own, whether or not it has taps.
const MOST_PHASES: f64 = 256.0;

/// The cheaper route for a transposed convolution. Costs are in multiply-adds for one pair of
/// channels.
pub fn enlarging<T>(geometry: &Geometry, prepared: bool) -> Route {
    if let Some(route) = geometry.route {
        return route;
    }
    let both = |f: &dyn Fn(&crate::geometry::Axis) -> usize| {
        geometry.axes.iter().map(|axis| f(axis) as f64).product::<f64>()
    };
    let (batch, taps, lanes) =
        (geometry.batch as f64, geometry.taps() as f64, Level::current().lanes::<T>() as f64);
    let inputs = geometry.coarse_channels as f64;
    let phases = both(&|axis| axis.stride.min(axis.fine));
    let positions = (batch * both(&|axis| axis.fine.div_ceil(axis.stride)) / lanes).ceil() * lanes;
    let pixels = batch * both(&|axis| axis.cells_in_reach().len());

    let direct =
        taps * (positions + if prepared { 0.0 } else { 40.0 }) + positions * phases * 6.0 / inputs;
    let product = taps * (pixels * (1.0 + 24.0 / inputs) + if prepared { 0.0 } else { 8.0 });
    if phases <= MOST_PHASES && direct <= product { Route::Direct } else { Route::Product }
}
