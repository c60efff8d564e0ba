//! The sweeps of a *bundle*: consecutive stretches of one length, each in a lane.
//!
//! They work on scaled probabilities, with the floors and the trusted sums of [`dioid_cpu::logspace`]. For a
//! stretch's weights `p` before the emissions `e` of a step, and the exponentials `E` of the transitions:
//!
//! ```text
//! forward:   x = p ∘ e          sums = x E          next p = sums, times a power of two
//! backward:  w = later marginals / sums          marginals = x ∘ (w Eᵀ)          counts += E ∘ (xᵀ w)
//! ```
//!
//! So a step takes one exponential for each tag, no logarithm, and nothing that crosses lanes.

use std::f64::consts::LN_2;
use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::logspace::{self, depth, headroom};
use dioid_cpu::memory::{self, Result, Scratch};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Mask, Real, SPECIALISES, Vector};

use crate::chain::dense::scores::LONG_ROW_TAGS;

pub const TAGS: usize = LONG_ROW_TAGS;

/// A number for each tag, and for each transition.
pub type Tags = [f64; TAGS];
pub type Matrix = [Tags; TAGS];

/// A vector for each tag.
type Lanes<S> = [Vector<f64, S>; TAGS];

/// Runs `$body` at a level, compiled apart for the smallest numbers of tags, whose loops then unroll.
macro_rules! with_tags {
    ($moves:expr, |$isa:ident, $tags:ident| $body:expr) => {
        dispatch!($moves.level, |$isa| match $moves.tags {
            $tags @ 2 if SPECIALISES => $body,
            $tags @ 3 if SPECIALISES => $body,
            $tags @ 4 if SPECIALISES => $body,
            tags => {
                let $tags = tags.min(TAGS);
                $body
            }
        })
    };
}

/// A row's transitions.
pub struct Moves {
    level: Level,
    pub tags: usize,
    /// The highest score, and the [`logspace::factor`] of each below it.
    top: f64,
    factors: Matrix,
}

impl Moves {
    /// There are none if a score is NaN or +inf, or all are -inf.
    pub fn new(level: Level, tags: usize, scores: &Matrix) -> Option<Self> {
        let all = scores.as_flattened();
        let top = all.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let mut factors = *scores;
        dispatch!(level, |isa| {
            for line in factors.as_flattened_mut().chunks_exact_mut(isa.lanes::<f64>()) {
                logspace::factor(Vector::load(isa, line), Vector::splat(isa, top)).store(line);
            }
        });
        let is_clean = top.is_finite() && !all.iter().any(|score| score.is_nan());
        is_clean.then_some(Self { level, tags, top, factors })
    }

    /// One forward step. It turns `weights` into those before the next step, and gives `x`, the sums, and the
    /// power of two by which the true weights have gained on these.
    #[inline(always)]
    fn advance<S: Isa>(
        &self,
        tags: usize,
        weights: &mut Lanes<S>,
        emissions: &[f64],
        untrusted: &mut Mask<f64, S>,
    ) -> (Lanes<S>, Lanes<S>, Vector<f64, S>) {
        let (isa, lanes, scale) = (weights[0].isa(), Vector::<f64, S>::LANES, headroom::<f64>());
        let (zero, emissions) = (Vector::of(isa, 0.0), &emissions[..tags * lanes]);
        let floor = Vector::splat(isa, f64::power_of_two(2 * scale - depth::<f64>()));
        let (mut x, mut sums, mut total) = ([zero; TAGS], [zero; TAGS], zero);
        for tag in 0..tags {
            let product = weights[tag] * Vector::load(isa, &emissions[tag * lanes..][..lanes]);
            x[tag] = product.gt(zero).keep(product.max(floor))
                * Vector::splat(isa, f64::power_of_two(-scale));
        }
        let threshold = Vector::splat(isa, logspace::threshold::<f64>(tags));
        for to in 0..tags {
            let mut sum = x[0] * Vector::splat(isa, self.factors[0][to]);
            for from in 1..tags {
                sum = x[from].mul_add(Vector::splat(isa, self.factors[from][to]), sum);
            }
            *untrusted = *untrusted | (sum.gt(zero) & sum.lt(threshold));
            (sums[to], total) = (sum, total + sum);
        }
        // The total's exponent is taken out exactly, by arithmetic on its bits.
        let (biased, bias) = (total.max(threshold) >> f64::FRACTION_BITS, f64::MAX_EXPONENT);
        let down = Vector::splat(isa, i64::from(2 * bias + scale)) - biased.to_bits();
        for tag in 0..tags {
            weights[tag] = sums[tag] * Vector::from_bits(down << f64::FRACTION_BITS);
        }
        let whole = (1u64 << f64::FRACTION_BITS) as f64;
        (
            x,
            sums,
            (biased | Vector::of(isa, whole))
                - Vector::of(isa, whole + f64::from(bias + 2 * scale)),
        )
    }
}

#[derive(Clone, Copy)]
pub struct Bundle {
    first_step: usize,
    /// The steps of each stretch.
    len: usize,
    pub first_stretch: usize,
    pub stretches: usize,
}

impl Bundle {
    /// The bundles for so many `steps`, with stretches of at most `longest`. Only the last may lack some lanes.
    pub fn covering(steps: usize, lanes: usize, longest: usize) -> Result<Vec<Self>> {
        let (mut all, mut first_step) = (memory::with_capacity(steps / (lanes * longest) + 2)?, 0);
        while first_step < steps {
            let (left, first_stretch) = (steps - first_step, all.len() * lanes);
            let (len, stretches) = ((left / lanes).clamp(1, longest), lanes.min(left));
            all.push(Self { first_step, len, first_stretch, stretches });
            first_step += len * stretches;
        }
        Ok(all)
    }

    pub fn steps(&self) -> Range<usize> {
        self.first_step..self.first_step + self.len * self.stretches
    }

    /// The factors of a row's `emissions`, as `[steps, tags, lanes]`, and the sum of the maxima that were taken
    /// out. That is not finite if an emission is NaN or +inf, or a step has none above -inf.
    fn factors<T: Real>(&self, moves: &Moves, emissions: &[T]) -> Result<(Scratch<f64>, f64)> {
        let (lanes, len) = (moves.level.lanes::<f64>(), self.len * moves.tags);
        let mut all = Scratch::matrix(len, lanes)?;
        if self.stretches < lanes {
            all.fill(0.0);
        }
        let stretches = emissions[self.first_step * moves.tags..].chunks_exact(len);
        for (lane, stretch) in stretches.take(self.stretches).enumerate() {
            let own = all.chunks_exact_mut(lanes).zip(stretch);
            own.for_each(|(lanes, score)| lanes[lane] = score.as_f64());
        }
        let taken = exponentiate(moves, &mut all);
        Ok((all, taken))
    }

    /// Writes each stretch's transfer matrix in log space, and gives what they all have lost. That is not finite
    /// if they cannot be trusted.
    pub fn transfers<T: Real>(
        &self,
        moves: &Moves,
        emissions: &[T],
        out: &mut [Matrix],
    ) -> Result<f64> {
        let (factors, taken) = self.factors(moves, emissions)?;
        let is_trusted = transfers(moves, &factors, out);
        Ok(if is_trusted { taken + self.steps().len() as f64 * moves.top } else { f64::NAN })
    }

    /// Writes `weight` times the steps' marginals to `out`, unless that is empty, and gives the expected counts of
    /// the transitions if they can be trusted. `ends` has, for each stretch, the forward message at its first step
    /// and the marginals after its last.
    pub fn marginals<T: Real>(
        &self,
        moves: &Moves,
        emissions: &[T],
        ends: [&[Tags]; 2],
        weight: f64,
        out: &mut [T],
    ) -> Result<Option<Matrix>> {
        let (mut cells, _) = self.factors(moves, emissions)?;
        let (mut sums, ends) =
            (Scratch::new(cells.len())?, ends.map(|ends| &ends[..self.stretches]));
        let counts = sweeps(moves, &mut cells, &mut sums, ends, weight);
        for (lane, stretch) in out.chunks_exact_mut(self.len * moves.tags).enumerate() {
            let own = stretch.iter_mut().zip(cells.chunks_exact(moves.level.lanes::<f64>()));
            own.for_each(|(out, lanes)| *out = T::of(lanes[lane]));
        }
        Ok(counts)
    }
}

fn exponentiate(moves: &Moves, scores: &mut [f64]) -> f64 {
    dispatch!(moves.level, |isa| {
        let (lanes, mut taken, mut is_nan) =
            (isa.lanes::<f64>(), Vector::of(isa, 0.0), Mask::none(isa));
        for step in scores.chunks_exact_mut(moves.tags * lanes) {
            let mut top = Vector::splat(isa, f64::NEG_INFINITY);
            for scores in step.chunks_exact(lanes) {
                let score = Vector::load(isa, scores);
                (top, is_nan) = (top.max(score), is_nan | score.is_nan());
            }
            for scores in step.chunks_exact_mut(lanes) {
                logspace::factor(Vector::load(isa, scores), top).store(scores);
            }
            taken = taken + top;
        }
        if is_nan.any() { f64::NAN } else { taken.reduce_sum() }
    })
}

fn transfers(moves: &Moves, factors: &[f64], out: &mut [Matrix]) -> bool {
    with_tags!(moves, |isa, tags| transfers_with(isa, tags, moves, factors, out))
}

/// Each tag's line of the matrix has its own scale. The lines are independent, so they hide each other's latency.
#[inline(always)]
fn transfers_with<S: Isa>(
    isa: S,
    tags: usize,
    moves: &Moves,
    factors: &[f64],
    out: &mut [Matrix],
) -> bool {
    let (zero, mut untrusted) = (Vector::of(isa, 0.0), Mask::none(isa));
    let (mut lines, mut gains) = ([[zero; TAGS]; TAGS], [zero; TAGS]);
    for from in 0..tags {
        lines[from][from] = Vector::splat(isa, f64::power_of_two(headroom::<f64>()));
    }
    for step in factors.chunks_exact(tags * isa.lanes::<f64>()) {
        for from in 0..tags {
            gains[from] =
                gains[from] + moves.advance(tags, &mut lines[from], step, &mut untrusted).2;
        }
    }
    for (from, to) in (0..tags).flat_map(|from| (0..tags).map(move |to| (from, to))) {
        let weight = lines[from][to];
        let score =
            gains[from].mul_add(Vector::of(isa, LN_2), weight.ln_in_range(headroom::<f64>()));
        let score = weight.gt(zero).select(score, Vector::of(isa, f64::NEG_INFINITY));
        out.iter_mut().zip(score.lanes()).for_each(|(matrix, &score)| matrix[from][to] = score);
    }
    !(untrusted & Mask::first(isa, out.len())).any()
}

/// Replaces the factors in `cells` with the weighted marginals.
fn sweeps(
    moves: &Moves,
    cells: &mut [f64],
    sums: &mut [f64],
    ends: [&[Tags]; 2],
    weight: f64,
) -> Option<Matrix> {
    with_tags!(moves, |isa, tags| sweeps_with(
        isa,
        tags,
        moves,
        [&mut *cells, &mut *sums],
        ends,
        weight
    ))
}

#[inline(always)]
fn sweeps_with<S: Isa>(
    isa: S,
    tags: usize,
    moves: &Moves,
    [cells, sums]: [&mut [f64]; 2],
    [entries, exits]: [&[Tags]; 2],
    weight: f64,
) -> Option<Matrix> {
    let (lanes, zero, mut untrusted) = (isa.lanes::<f64>(), Vector::of(isa, 0.0), Mask::none(isa));
    let (mut weights, mut marginals) = ([zero; TAGS], [zero; TAGS]);
    for tag in 0..tags {
        weights[tag] = logspace::factor(by_lane(isa, entries, tag, f64::NEG_INFINITY), zero);
        marginals[tag] = by_lane(isa, exits, tag, 0.0);
    }
    // The backward sweep takes `x`, the sums and `E` without their scales, and with 0 for what was raised to a floor.
    let down = f64::power_of_two(-headroom::<f64>());
    let floor = 4.0 * f64::power_of_two(headroom::<f64>() - depth::<f64>());
    for (cells, kept) in
        cells.chunks_exact_mut(tags * lanes).zip(sums.chunks_exact_mut(tags * lanes))
    {
        let (x, sums, _) = moves.advance(tags, &mut weights, cells, &mut untrusted);
        for tag in 0..tags {
            (x[tag].gt(Vector::splat(isa, floor)).keep(x[tag]) * Vector::splat(isa, down))
                .store(&mut cells[tag * lanes..][..lanes]);
            // The division is made here, where no later step waits for it.
            let inverse = Vector::of(isa, 1.0) / logspace::unscaled(sums[tag]);
            sums[tag].gt(zero).keep(inverse).store(&mut kept[tag * lanes..][..lanes]);
        }
    }
    if untrusted.any() {
        return None;
    }

    let (factors, mut products) = (
        moves
            .factors
            .map(|line| line.map(|factor| if factor > floor { factor * down } else { 0.0 })),
        [[zero; TAGS]; TAGS],
    );
    let (least, weight) = (Vector::of(isa, f64::MIN_POSITIVE), Vector::splat(isa, weight));
    for (cells, inverses) in
        cells.chunks_exact_mut(tags * lanes).zip(sums.chunks_exact(tags * lanes)).rev()
    {
        let mut w = [zero; TAGS];
        for to in 0..tags {
            w[to] = marginals[to] * Vector::load(isa, &inverses[to * lanes..][..lanes]);
        }
        for from in 0..tags {
            let (cell, mut sum) = (&mut cells[from * lanes..][..lanes], zero);
            let x = Vector::load(isa, cell);
            for to in 0..tags {
                sum = w[to].mul_add(Vector::splat(isa, factors[from][to]), sum);
                products[from][to] = w[to].mul_add(x, products[from][to]);
            }
            marginals[from] = (x * sum).gt(least).keep(x * sum);
            (marginals[from].min(Vector::of(isa, 1.0)) * weight).store(cell);
        }
    }
    let mut counts = [[0.0; TAGS]; TAGS];
    for (from, to) in (0..tags).flat_map(|from| (0..tags).map(move |to| (from, to))) {
        counts[from][to] = factors[from][to] * products[from][to].reduce_sum();
    }
    Some(counts)
}

/// Each stretch's number for a tag, in its lane.
#[inline(always)]
fn by_lane<S: Isa>(isa: S, stretches: &[Tags], tag: usize, fill: f64) -> Vector<f64, S> {
    let mut lanes = [fill; MAX_LANES];
    lanes.iter_mut().zip(stretches).for_each(|(lane, own)| *lane = own[tag]);
    Vector::load(isa, &lanes)
}
