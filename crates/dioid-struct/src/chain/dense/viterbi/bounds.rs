//! The arithmetic of Viterbi's states, which with f32 scores are upper bounds on the sums in f64.

use dioid_cpu::simd::{Isa, Real, Vector};

use crate::chain::dense::trellis::RESCALE_PERIOD;

/// Whether states are upper bounds, and not the engine's own sums.
#[inline(always)]
pub const fn is_bounded<T>() -> bool {
    size_of::<T>() < size_of::<f64>()
}

/// Four roundings of f32, relative to the size of what is added.
const ROUNDINGS: f64 = 1.0 / (1 << 22) as f64;

/// `incoming + emission`. A bound also covers the rounding of the product that gave `incoming`.
#[inline(always)]
pub fn state<T: Real, S: Isa>(incoming: Vector<T, S>, emission: Vector<T, S>) -> Vector<T, S> {
    let (isa, sum) = (incoming.isa(), incoming + emission);
    if !is_bounded::<T>() {
        return sum;
    }
    // For a sum of -inf this is NaN, which `max` drops.
    let raised = (incoming.abs() + emission.abs()).mul_add(Vector::of(isa, ROUNDINGS), sum);
    Vector::splat(isa, T::neg_infinity()).max(raised)
}

/// Whether a step's bounds have their maximum taken out, which keeps their roundings small.
#[inline(always)]
pub fn is_centred<T>(step: usize) -> bool {
    is_bounded::<T>() && step.is_multiple_of(RESCALE_PERIOD)
}

/// An upper bound on `state - top`, for a `top` that is no lower.
#[inline(always)]
pub fn centred<T: Real, S: Isa>(state: Vector<T, S>, top: Vector<T, S>) -> Vector<T, S> {
    let isa = state.isa();
    Vector::splat(isa, T::neg_infinity()).max((state - top) * Vector::of(isa, 1.0 - ROUNDINGS))
}

/// What a step's `best` term is sure to be above, whichever way it and its rivals were rounded.
#[inline(always)]
pub fn lowered<T: Real, S: Isa>(best: Vector<T, S>) -> Vector<T, S> {
    best.abs().mul_add(Vector::of(best.isa(), -ROUNDINGS), best)
}
