//! The scratch memory of a tile, and tiles that fit a budget.

use dioid_cpu::parallel;

use super::panel::ALIGN;
use super::tiling::{BLOCK, BandTiling, CHUNK, ENOUGH_TILES};
use crate::product::plan::BandedPlan;

/// The bytes that a thread holds for its one tile in either pass, with values of `size` bytes.
///
/// The log product's gradient takes the most: the operands, their exponentials, their gradients and a
/// part of one of those, and the results' sums and cotangents. Packing a 16-bit panel takes one more.
fn tile_bytes(tiling: &BandTiling, size: usize) -> usize {
    let [other, result] = tiling.stored_lines(0..tiling.vectors().min(tiling.chunk));
    let lines = 5.0 * (other.lines() + tiling.band.lines()) as f64 + 3.0 * result.lines() as f64;
    let width = tiling.widest as f64 + (2 * tiling.halo() + ALIGN) as f64;
    (lines * width * size as f64 + 1024.0) as usize
}

/// Shrinks the tiles until one fits in `room` bytes, and gives how many do. It looks for the largest
/// tiles of which four fit, then two, and then one.
fn fit(tiling: &mut BandTiling, room: usize, size: usize) -> Option<usize> {
    let whole = tiling.n.next_multiple_of(BLOCK) + tiling.halo();
    let natural = tiling.tile_width(ENOUGH_TILES, 4 * tiling.halo()).min(whole);
    for (threads, narrowest, fewest) in [(4, 4 * BLOCK, 32), (2, BLOCK, 8), (1, ALIGN, 1)] {
        (tiling.widest, tiling.chunk) = (natural, CHUNK);
        loop {
            let tiles = room / tile_bytes(tiling, size);
            let BandTiling { widest, chunk, .. } = tiling;
            if tiles >= threads {
                return Some(tiles);
            } else if *widest > narrowest && (*widest > 2 * *chunk || *chunk <= fewest) {
                *widest = (*widest / 2).next_multiple_of(ALIGN);
            } else if *chunk > fewest {
                *chunk /= 2;
            } else {
                break;
            }
        }
    }
    None
}

/// Calls `pass` with tiles that fit in `room`, on no more threads than it has room for, or with `None`
/// if no tile fits.
pub fn run_within<R>(
    room: Option<usize>,
    size: usize,
    mut tiling: BandTiling,
    pass: impl FnOnce(Option<&BandTiling>) -> R,
) -> R {
    match room.map(|room| fit(&mut tiling, room, size)) {
        Some(Some(threads)) => parallel::confined(threads, || pass(Some(&tiling))),
        fitted => pass(fitted.is_none().then_some(&tiling)),
    }
}

/// The tiles of the backward pass within `room`, or its results if no tile fits.
pub fn pieces(plan: &BandedPlan, room: usize, size: usize) -> Option<u64> {
    let (mut tiling, items) = (BandTiling::new(plan)?, plan.batch.items());
    let each = match fit(&mut tiling, room, size) {
        Some(_) => {
            let width = tiling.tile_width(items, 4 * tiling.halo());
            plan.n.div_ceil(width) * tiling.vectors().div_ceil(tiling.chunk)
        }
        None => plan.result_shape().iter().product(),
    };
    Some((items * each) as u64)
}
