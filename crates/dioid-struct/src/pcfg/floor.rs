//! What becomes of weights that are too small for a bounded type.
//!
//! Each set of weights is scaled so that its largest is 1. Any that then lies below the *floor* is dropped, so no term,
//! which has four factors, underflows. That gives a lower bound on `Z`. If the floor was met, a second pass raises
//! those weights to it instead, which gives an upper bound. Where the two agree, what was dropped does not matter.

use std::cell::Cell;

use dioid_cpu::dispatch;
use dioid_cpu::memory::Result;
use dioid_cpu::simd::{self, Isa, Level, Mask, Vector};

use crate::weight::Weight;

/// The floor as a score, and as a weight.
const LEAST_SCORE: f64 = -140.0;
const LEAST: f64 = 1.580_420_060_273_613e-61;

pub struct Floor {
    raises: bool,
    is_met: Cell<bool>,
}

impl Floor {
    pub fn dropping() -> Self {
        Self { raises: false, is_met: Cell::new(false) }
    }

    pub fn raising() -> Self {
        Self { raises: true, ..Self::dropping() }
    }

    pub fn is_met(&self) -> bool {
        self.is_met.get()
    }

    /// Scales some scores for `W`, and gives what it took from each. That is -inf if they all are.
    pub fn scale_scores<W: Weight>(&self, scores: &mut [f64]) -> f64 {
        if !W::IS_BOUNDED {
            return 0.0;
        }
        let least = if self.raises { LEAST_SCORE } else { f64::NEG_INFINITY };
        let (top, is_met) = dispatch!(Level::current(), |isa| lowered(isa, scores, least));
        self.is_met.set(self.is_met() | is_met);
        top
    }

    /// The weights of some scores with their `costs`, and what scaling took from each score.
    pub fn weights<W: Weight>(&self, mut scores: Vec<f64>, costs: &[f64]) -> Result<(Vec<W>, f64)> {
        let shift = self.scale_scores::<W>(&mut scores);
        Ok((W::of_scores(scores, costs)?, shift))
    }

    /// Scales some weights, and gives what it divided them by. That is 0 if they all are.
    pub fn scale<W: Weight>(&self, weights: &mut [W]) -> f64 {
        if !W::IS_BOUNDED {
            return 1.0;
        }
        let top = weights.iter().map(|weight| weight.reals()[0]).fold(0.0, f64::max);
        let (factor, least) = (W::real(1.0 / top), W::real(if self.raises { LEAST } else { 0.0 }));
        for weight in weights.iter_mut().filter(|weight| !weight.is_zero()) {
            *weight = *weight * factor;
            if weight.reals()[0] < LEAST {
                *weight = least;
                self.is_met.set(true);
            }
        }
        top
    }
}

/// Takes the highest of `scores` from all, and replaces those below the floor with `least`. Gives that highest, and whether
/// there were any.
#[inline(always)]
fn lowered<S: Isa>(isa: S, scores: &mut [f64], least: f64) -> (f64, bool) {
    let (none, mut is_met) = (Vector::splat(isa, f64::NEG_INFINITY), Mask::<f64, S>::none(isa));
    let mut tops = [none; 4];
    for group in scores.chunks(tops.len() * isa.lanes::<f64>()) {
        for (top, own) in tops.iter_mut().zip(group.chunks(isa.lanes::<f64>())) {
            *top = top.max(Vector::load_or(isa, own, f64::NEG_INFINITY));
        }
    }
    let top = tops[0].max(tops[1]).max(tops[2].max(tops[3])).reduce_max();
    simd::for_vectors::<f64, S>(
        isa,
        if top > f64::NEG_INFINITY { scores.len() } else { 0 },
        #[inline(always)]
        |at, len| {
            let given = Vector::load_or(isa, &scores[at..at + len], f64::NEG_INFINITY);
            let lowered = given - Vector::splat(isa, top);
            let is_small = lowered.lt(Vector::splat(isa, LEAST_SCORE)) & given.gt(none);
            is_met = is_met | is_small;
            is_small.select(Vector::splat(isa, least), lowered).store(&mut scores[at..at + len]);
        },
    );
    (top, is_met.any())
}
