//! Taking out of the scores what every structure shares.
//!
//! A *choice* is a set of parts of which every structure uses the same number: a step's emissions, a
//! frame's symbols, or the arcs into a word. Subtracting one number from all of a choice's scores
//! changes every structure's score alike, and so no probability. When a position is masked with -1e9
//! or -1e30, that number would swallow all the other scores in a sum. So it is subtracted before the
//! sweeps, and added back to `log Z` and to the best score alone.

use dioid_cpu::simd::Real;

/// Smaller scores are added as they are. `kernels/weights.cuh` has the same three bounds.
const LARGE: f64 = 1024.0;
/// From here on, not even sums in f64 keep the other scores.
const HUGE: f64 = (1u64 << 27) as f64;
/// From here on, a score swallows the others even if its choice is left alone.
const SWALLOWING: f64 = (1u64 << 40) as f64;

/// Whether a score is small enough to show that its choice needs no centring.
#[inline(always)]
pub fn is_ordinary<T: Real>(score: T) -> bool {
    score.abs() < T::of(LARGE)
}

/// What to subtract from the scores of a choice: the finite one nearest to 0 if all are large, and otherwise
/// 0. The first ordinary score ends the search.
///
/// The maximum would not do. No structure may be able to use it, and taking it out would then swallow the
/// scores that matter. The score nearest to 0 makes none of its own sign larger, and at most doubles the others.
#[inline(always)]
pub fn shift<T: Real>(scores: impl IntoIterator<Item = T>) -> T {
    // The least size of each sign, and the largest of all.
    let (mut above, mut below, mut far) = (T::infinity(), T::infinity(), T::zero());
    for score in scores {
        if is_ordinary(score) {
            return T::zero();
        }
        if score.is_finite() {
            let least = if score > T::zero() { &mut above } else { &mut below };
            (*least, far) = (least.min(score.abs()), far.max(score.abs()));
        }
    }
    let (near, opposite) = (above.min(below), above.max(below));
    let is_huge = near >= T::of(HUGE);
    let is_worthwhile = if opposite.is_finite() {
        // Scores of the opposite sign are rounded as they grow, so they must be past saving, and stay finite.
        is_huge && opposite >= T::of(SWALLOWING) && (far + near).is_finite()
    } else {
        // Numbers within a factor of 2 have an exact difference. Others are better left to sums in f64.
        near.is_finite() && (far - near <= near || is_huge)
    };
    if is_worthwhile { near.copysign(below - above) } else { T::zero() }
}

/// Centres the choice that has every `stride`th of `scores`, and gives what it took from each.
pub fn centre(scores: &mut [f64], stride: usize) -> f64 {
    let shift = shift(scores.iter().step_by(stride).copied());
    if shift != 0.0 {
        scores.iter_mut().step_by(stride).for_each(|score| *score -= shift);
    }
    shift
}
