//! The tree that adds up the parts of a long sum.
//!
//! Each node stacks its branches and takes the semiring's own sum. That keeps the order of ties, and
//! its gradient hands each part its share of the cotangent, whatever the semiring.

use std::ops::Range;

use dioid_cpu::parallel::pieces;

use super::plan::DirectProduct;

/// The most branches of a node.
pub const FAN: usize = 4;

pub fn branches(parts: &Range<usize>) -> Vec<Range<usize>> {
    pieces(parts.clone(), parts.len().div_ceil(FAN)).collect()
}

/// The levels above so many `parts`.
pub fn levels(parts: usize) -> u32 {
    (parts - 1).checked_ilog(FAN).map_or(0, |below| below + 1)
}

/// A bound on the elements that the tree holds for a tile of so many `results`. Each level holds its
/// branches twice, singly and stacked, and one level at a time is added up. A witness counts double.
pub fn held(direct: &DirectProduct, parts: usize, results: f64) -> f64 {
    let per_level = (FAN * (1 + 2 * usize::from(direct.argmax))) as f64 * results;
    match levels(parts) {
        0 => 0.0,
        levels => per_level * f64::from(2 * levels + 6) + direct.semiring.sum_padding(FAN),
    }
}

/// The order in which the backward pass takes the operands of `parts`, unless the sum is linear.
#[cfg(feature = "cuda")]
pub fn backward_order(parts: Range<usize>) -> Vec<usize> {
    let summed = parts.clone().filter(|_| parts.len() > 1);
    if parts.len() <= FAN {
        return summed.chain(parts.clone()).collect();
    }
    summed.chain(branches(&parts).into_iter().flat_map(backward_order)).collect()
}
