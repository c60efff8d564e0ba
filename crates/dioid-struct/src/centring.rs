//! Taking out of the scores what every structure shares.
//!
//! A *choice* is a set of parts of which every structure uses the same number: a step's emissions, a
//! frame's symbols, or the arcs into a word. Subtracting one number from all of a choice's scores
//! changes every structure's score alike, and so no probability. When a position is masked with -1e9
//! or -1e30, that number would swallow all the other scores in a sum. So it is subtracted before the
//! sweeps, and added back to `log Z` and to the best score alone.

use dioid_cpu::simd::Real;

/// Smaller scores are added as they are. `kernels/structured.cuh` has the same two bounds.
const LARGE: f64 = 1024.0;
/// From here on, not even sums in f64 keep the other scores.
const HUGE: f64 = (1u64 << 27) as f64;

/// Whether a score is small enough to show that its choice needs no centring.
#[inline(always)]
pub fn is_ordinary<T: Real>(score: T) -> bool {
    score.abs() < T::of(LARGE)
}

/// What to subtract from the scores of a choice: the finite one nearest to 0, if all are large and have
/// one sign, and otherwise 0. The first ordinary score ends the search.
///
/// The maximum would not do. No structure may be able to use it, and taking it out would then swallow
/// the scores that matter. The score nearest to 0 makes none of them larger.
#[inline(always)]
pub fn shift<T: Real>(scores: impl IntoIterator<Item = T>) -> T {
    let (mut low, mut high) = (T::infinity(), T::neg_infinity());
    for score in scores {
        if is_ordinary(score) {
            return T::zero();
        }
        if score.is_finite() {
            (low, high) = (low.min(score), high.max(score));
        }
    }
    if low > high || (low < T::zero()) != (high < T::zero()) {
        return T::zero();
    }
    let (near, far) = if low < T::zero() { (high, low) } else { (low, high) };
    // Numbers within a factor of 2 have an exact difference. Others are better left to sums in f64.
    if (far - near).abs() <= near.abs() || near.abs() >= T::of(HUGE) { near } else { T::zero() }
}
