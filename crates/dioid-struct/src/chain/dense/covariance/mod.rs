//! The mean of a cost and each part's covariance with it, for a whole batch with shared transitions.
//!
//! An entropy or a divergence is a difference of numbers that grow with the steps, so in f32 its error grows with
//! them too. Rows are first swept in the scores' own precision. Those whose result is too small for that error, or
//! whose weights f32 cannot hold, are swept again in f64. What is still left is handed over to the engine.

mod sweeps;

use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;
use dioid_tensor::internal::Elements;

use self::sweeps::{CostSweep, CostedMoves};
use super::gradients::GradientBuffers;
use super::scores::ChainScores;
use super::sums;
use super::trellis::{for_groups, group_size};
use crate::backend::Cost;
use crate::backend::cpu::InputGradient;
use crate::chain::row::{EMISSIONS, END, TRANSITIONS};

/// What is known of one row. All of it is NaN until the row is done.
#[derive(Clone, Copy)]
pub struct RowMoments {
    pub log_z: f64,
    pub mean: f64,
    /// That of `q`, in a divergence.
    pub log_zq: f64,
}

pub const UNKNOWN: RowMoments = RowMoments { log_z: f64::NAN, mean: f64::NAN, log_zq: f64::NAN };

/// The error that a result may have at worst, as a share of `max(1, |value|)`. Users are promised twice this.
const TOLERANCE: f64 = 1e-4;

/// The scores of `p`, and those of `q` or the given costs.
type Pair<'a, T> = (&'a ChainScores<'a, T>, Option<&'a ChainScores<'a, T>>);

/// Each row's `log Z` and the planes of `p`'s forward sweep, if they were kept.
type Swept<'a, T> = Option<(&'a [f64], &'a [T])>;

/// Does as many rows as it can. With `weights`, it adds all their gradients, those of `q`'s `log Z` included.
pub fn run<T: Real>(
    (scores, other): Pair<'_, T>,
    swept: Swept<'_, T>,
    cost: Cost,
    weights: Option<&[f64]>,
    found: &mut [RowMoments],
    gradients: &mut [InputGradient<'_, T>],
) -> Result<()> {
    attempt((scores, other), swept, cost, weights, found, gradients)?;
    if size_of::<T>() < size_of::<f64>() && found.iter().any(|row| row.log_z.is_nan()) {
        let other = other.map(|other| widened(other, found)).transpose()?;
        attempt((&widened(scores, found)?, other.as_ref()), None, cost, weights, found, gradients)?;
    }
    Ok(())
}

/// The scores in f64, with only the rows that are still to be done.
fn widened<T: Real>(
    scores: &ChainScores<'_, T>,
    found: &[RowMoments],
) -> Result<ChainScores<'static, f64>> {
    let mut inputs: [Elements<'_, f64>; 4] = Default::default();
    for (wide, given) in inputs.iter_mut().zip(&scores.inputs) {
        let mut values = Scratch::new(given.len())?;
        values.iter_mut().zip(&**given).for_each(|(wide, score)| *wide = score.as_f64());
        *wide = Elements::Copied(values);
    }
    let mut wide = scores.with_inputs(inputs, scores.is_own)?;
    wide.lengths
        .iter_mut()
        .zip(found)
        .filter(|(_, row)| !row.log_z.is_nan())
        .for_each(|(len, _)| *len = 0);
    Ok(wide)
}

/// Sweeps the rows that are not yet `found`, in `T`.
fn attempt<T: Real, I: Real>(
    (scores, other): Pair<'_, T>,
    swept: Swept<'_, T>,
    cost: Cost,
    weights: Option<&[f64]>,
    found: &mut [RowMoments],
    gradients: &mut [InputGradient<'_, I>],
) -> Result<()> {
    // A group has one matrix of scores and one of costs.
    if other.is_some_and(|other| other.is_own[TRANSITIONS] && !scores.is_own[TRANSITIONS]) {
        return Ok(());
    }
    let (costs, is_bounded) = costs(scores, other, cost)?;
    let (q, mut totals_of_q) =
        (other.filter(|_| cost != Cost::Given), memory::zeroed(scores.rows)?);
    if let Some(q) = q {
        sums::log_partitions(q, &mut totals_of_q, &mut [])?;
    }

    // Those of the covariances, and of `p`'s marginals.
    let (of_p, of_other) = gradients.split_at_mut(END + 1);
    let held = |inputs: &[InputGradient<'_, I>]| {
        [EMISSIONS, TRANSITIONS]
            .map(|input| inputs.get(input).is_some_and(InputGradient::is_wanted))
    };
    let mut covariances = GradientBuffers::new(scores, held(of_p))?;
    let mut marginals = GradientBuffers::new(scores, held(of_other))?;
    let (size, mut accepted) = (group_size(scores), memory::zeroed::<f64>(scores.rows)?);
    let moves_of = |row: usize| CostedMoves::new(scores, &costs, row, cost, weights.is_some());
    let common = (!scores.has_own_matrices()).then(|| moves_of(0)).transpose()?;
    covariances.all().by_group(scores, size, |covariances| {
        marginals.all().by_group(scores, size, |marginals| {
            let rows = found.chunks_mut(size).zip(accepted.chunks_mut(size));
            for_groups(
                scores,
                rows.zip(covariances.into_iter().zip(marginals)),
                |group, ((found, accepted), out)| {
                    let own = common.is_none().then(|| moves_of(group.rows.start)).transpose()?;
                    let moves = common.as_ref().or(own.as_ref()).expect("one of them was made");
                    let swept = swept.map(|(totals, planes)| {
                        let first = sums::kept_before(scores, group.rows.start);
                        (&totals[group.rows.clone()], &planes[first..][..2 * group.len()])
                    });
                    let (sweep, results) = CostSweep::forward(group, moves, &costs, swept)?;
                    for (at, (row, [log_z, mean])) in group.rows.clone().zip(results).enumerate() {
                        let own = RowMoments { log_z, mean, log_zq: totals_of_q[row] };
                        let (weight, steps) =
                            (weights.map_or(0.0, |all| all[row]), scores.lengths[row]);
                        let is_sound = is_bounded[row]
                            && weight.abs() < sweeps::largest::<T>(Cost::Given).as_f64();
                        if found[at].log_z.is_nan()
                            && is_sound
                            && own.is_accurate::<T>(cost, steps, moves.scale)
                        {
                            (found[at], accepted[at]) = (own, weight);
                        }
                    }
                    if accepted.iter().any(|&weight| weight != 0.0) {
                        sweep.backward(accepted, [&mut out.0, &mut out.1])?;
                    }
                    Ok(())
                },
            )
        })
    })???;
    if weights.is_none() {
        return Ok(());
    }
    covariances.add_to(scores, of_p)?;
    let (Some(other), true) = (other, of_other.iter().any(InputGradient::is_wanted)) else {
        return Ok(());
    };
    let mut own = GradientBuffers::new(other, held(of_other))?;
    if let Some(q) = q {
        sums::gradients(q, (&mut totals_of_q, &[]), &accepted, own.all())?;
    }
    // The difference is taken before it is rounded to the outputs' precision.
    own.add(&marginals, if q.is_some() { -T::one() } else { T::one() });
    Ok(own.add_to(other, of_other)?)
}

impl RowMoments {
    /// Whether sweeps in `T` have given the quantity well enough. `scale` is the size of the transitions and
    /// their costs, at which each step is rounded.
    fn is_accurate<T: Real>(&self, cost: Cost, steps: usize, scale: f64) -> bool {
        let value = self.mean
            + match cost {
                Cost::Entropy => self.log_z,
                Cost::CrossEntropy => self.log_zq,
                Cost::Kl => self.log_zq - self.log_z,
                Cost::Given => 0.0,
            };
        let error = steps as f64 * T::epsilon().as_f64() * (4.0 + scale);
        let is_exact = cost == Cost::Given || size_of::<T>() == size_of::<f64>();
        (value + self.log_z).is_finite() && (is_exact || error <= TOLERANCE * value.abs().max(1.0))
    }
}

/// Each part's cost, which is 0 where `p` forbids the part, and for each row whether all its costs are finite.
fn costs<T: Real>(
    scores: &ChainScores<'_, T>,
    other: Option<&ChainScores<'_, T>>,
    cost: Cost,
) -> Result<(ChainScores<'static, T>, Vec<bool>)> {
    let [of_own, of_other] = match cost {
        Cost::Entropy | Cost::CrossEntropy => [0.0, -1.0],
        Cost::Kl => [1.0, -1.0],
        Cost::Given => [0.0, 1.0],
    }
    .map(T::of);
    let (other, tags, rows) = (other.unwrap_or(scores), scores.tags, scores.rows);
    let is_own: [bool; 4] =
        std::array::from_fn(|input| scores.is_own[input] || other.is_own[input]);
    let mut inputs: [Elements<'_, T>; 4] = Default::default();
    let mut is_bounded = memory::collected(rows, std::iter::repeat(true))?;
    for (input, costs) in inputs.iter_mut().enumerate() {
        let len = if input == TRANSITIONS { scores.layout.len() } else { tags };
        let places = |is_own: bool, row: usize| match input {
            EMISSIONS => scores.firsts[row] * len..(scores.firsts[row] + scores.lengths[row]) * len,
            _ if is_own => row * len..(row + 1) * len,
            _ => 0..len,
        };
        let mut all = Scratch::new(scores.inputs[input].len().max(other.inputs[input].len()))?;
        for row in 0..if is_own[input] { rows } else { 1 } {
            let [own, given] =
                [scores, other].map(|from| &from.inputs[input][places(from.is_own[input], row)]);
            let mut is_finite = true;
            for ((cost, &own), &given) in
                all[places(is_own[input], row)].iter_mut().zip(own).zip(given)
            {
                *cost = if own == T::neg_infinity() {
                    T::zero()
                } else {
                    of_own * own + of_other * given
                };
                is_finite &= cost.is_finite();
            }
            if !is_finite {
                is_bounded[if is_own[input] { row..row + 1 } else { 0..rows }].fill(false);
            }
        }
        *costs = Elements::Copied(all);
    }
    Ok((scores.with_inputs(inputs, is_own)?, is_bounded))
}
