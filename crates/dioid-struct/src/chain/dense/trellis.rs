//! The forward and backward sweeps over a group of rows.
//!
//! ```text
//! forward:   state[t][to]          = emissions[t, to] + ln Σ_from exp(state[t - 1][from] + transitions[from, to])
//! backward:  marginal[t - 1][from] = Σ_to marginal[t][to] · P(from at t - 1 | to at t)
//!
//! for each step
//!   the stepper does the sums over tags, for all the rows that reach the step
//!   for each of those rows: add the emissions and take out the maximum, or normalise and weight the marginals
//! ```
//!
//! The rows of a group step together, so that one step is one small matrix product. They are sorted by
//! length, and step `t` holds only those that reach it, so no work is done on padding.
//!
//! The forward sweep keeps log-space *states* with their maximum taken out, and adds the maxima in f64. The
//! backward sweep is its adjoint. It carries the marginals themselves, which are between 0 and 1, and
//! normalises them every few steps. So nothing drifts, and what underflows does not matter.
//!
//! A state's rounding error grows with its size. That is harmless for one that trails [`far`] behind and
//! stays there. If such a state catches up, the row's total becomes NaN, and the engine takes the row.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{self, Isa, Level, Mask, Real, Vector, cover_vectors};

use super::scores::ChainScores;
use crate::chain::row::{END, START};

/// Rows that step together.
pub struct RowGroup<'a, T> {
    pub scores: &'a ChainScores<'a, T>,
    pub rows: Range<usize>,
    /// The rows, longest first. A row's place here is its *slot*.
    pub order: &'a [usize],
    /// The steps at hand. If some come before, the trellis starts with the states that those left.
    pub steps: Range<usize>,
    pub level: Level,
    pub threads: Threads,
}

/// One step of a sweep.
#[derive(Clone)]
pub struct TrellisStep {
    /// It is at least 1 for a stepper, since no transition enters step 0.
    pub index: usize,
    /// The number of rows that reach it.
    pub rows: usize,
    /// Where those rows lie in the trellis at the step before, and at this one.
    pub before: Range<usize>,
    pub here: Range<usize>,
}

/// How states pass from one step to the next.
pub trait ForwardStep<T> {
    /// Writes the states that follow `before`, without emissions and less [`ForwardStep::offsets`].
    fn advance(&mut self, step: &TrellisStep, before: &[T], out: &mut [T]) -> Result<()>;

    /// What is still to be added to each tag's state.
    fn offsets(&self) -> &[T];
}

/// How marginals pass back.
pub trait BackwardStep<T> {
    /// Writes the marginals at the step before, given its states and this step's `marginals`.
    fn step_back(
        &mut self,
        step: &TrellisStep,
        before: &[T],
        marginals: &[T],
        out: &mut [T],
    ) -> Result<()>;
}

/// The rows of each group. It depends on the sizes alone, as the order of every sum does.
pub fn group_size<T: Real>(scores: &ChainScores<'_, T>) -> usize {
    if scores.has_own_matrices() {
        return 1;
    }
    // Larger groups spread the cost of a step; smaller ones give long rows more threads.
    let most = if scores.usual_steps().saturating_mul(scores.tags) <= 4096 { 32 } else { 16 };
    scores.rows.div_ceil(scores.rows.div_ceil(most).max(1)).max(1)
}

/// Work that only guards against drift is done once in this many steps.
pub const RESCALE_PERIOD: usize = 8;

/// The largest size of a sum that is rounded finely enough. No transition and no `end` may be higher, so
/// a state that trails by more than twice this adds nothing to the sums that are smaller.
#[inline(always)]
pub fn far<T: Real>() -> T {
    T::of(if size_of::<T>() < size_of::<f64>() { 128.0 } else { 1e6 })
}

/// Calls `f` with each group and its item of `parts`.
pub fn for_groups<T: Real, P: Send>(
    scores: &ChainScores<'_, T>,
    parts: impl Iterator<Item = P>,
    f: impl Fn(&RowGroup<'_, T>, &mut P) -> dioid_tensor::Result<()> + Sync,
) -> dioid_tensor::Result<()> {
    let (&ChainScores { rows, tags, .. }, level) = (scores, Level::current());
    let (size, mut parts) = (group_size(scores), parts.collect::<Vec<_>>());
    let step_work = size.saturating_mul(scores.layout.len().saturating_add(128 * tags));
    let (count, work) = (parts.len(), step_work.saturating_mul(scores.usual_steps()));
    Threads::ALL.rows(count, work, &mut parts[..], |groups, parts, threads| {
        let (mut groups, threads) = (groups.zip(parts), threads.awake());
        parallel::in_pool(threads.count(step_work), || {
            groups.try_for_each(|(index, part)| {
                let rows = index * size..rows.min((index + 1) * size);
                let order = longest_first(rows.clone(), &scores.lengths);
                let steps = 0..scores.lengths[order[0]];
                f(&RowGroup { scores, rows, order: &order, steps, level, threads }, part)
            })
        })
    })
}

fn longest_first(rows: Range<usize>, lengths: &[usize]) -> Vec<usize> {
    let mut order: Vec<_> = rows.collect();
    order.sort_unstable_by_key(|&row| (std::cmp::Reverse(lengths[row]), row));
    order
}

impl<T: Real> RowGroup<'_, T> {
    pub fn tags(&self) -> usize {
        self.scores.tags
    }

    /// The steps of the rows before one of its own, padding included.
    #[inline(always)]
    pub fn steps_before(&self, row: usize) -> usize {
        self.scores.firsts[row] - self.scores.firsts[self.rows.start]
    }

    /// Gives each row's `start` to its slot of `incoming`.
    pub fn start(&self, incoming: &mut [T]) {
        for (incoming, &row) in incoming.chunks_exact_mut(self.tags()).zip(self.order) {
            incoming.copy_from_slice(self.scores.boundary(START, row));
        }
    }

    /// The number of rows that reach a step.
    #[inline]
    pub fn reaching(&self, step: usize) -> usize {
        self.order.partition_point(|&row| self.scores.lengths[row] > step)
    }

    /// The same rows, at other steps.
    pub fn piece(&self, steps: Range<usize>) -> Self {
        Self { steps, rows: self.rows.clone(), ..*self }
    }

    /// The states that the steps before have left.
    pub fn entry_len(&self) -> usize {
        if self.steps.start > 0 { self.reaching(self.steps.start) * self.tags() } else { 0 }
    }

    /// The length of the trellis, which holds the steps one after another.
    pub fn len(&self) -> usize {
        let Range { start, end } = self.steps;
        let within = |&length: &usize| length.min(end).saturating_sub(start);
        let steps: usize = self.scores.lengths[self.rows.clone()].iter().map(within).sum();
        steps.saturating_mul(self.tags()).saturating_add(self.entry_len())
    }

    /// The states that the steps after start from, in the trellis.
    pub fn exit(&self) -> Range<usize> {
        let start = self.len() - self.reaching(self.steps.end - 1) * self.tags();
        start..start + self.reaching(self.steps.end) * self.tags()
    }

    /// Calls `f` for each step, last to first.
    #[inline(always)]
    pub fn backwards(&self, mut f: impl FnMut(TrellisStep) -> Result<()>) -> Result<()> {
        let (tags, mut end) = (self.tags(), self.len());
        let mut rows = self.reaching(self.steps.end.saturating_sub(1));
        for index in self.steps.clone().rev() {
            let (len, start) = (rows * tags, end - rows * tags);
            let earlier = if index > self.steps.start { self.reaching(index - 1) } else { rows };
            let before = start.saturating_sub(earlier * tags);
            f(TrellisStep { index, rows, before: before..before + len, here: start..end })?;
            (rows, end) = (earlier, start);
        }
        Ok(())
    }

    /// Fills `states`, and adds the maxima to each row's total. That of a row that ends becomes its `log Z`.
    pub fn forward(
        &self,
        stepper: &mut dyn ForwardStep<T>,
        states: &mut [T],
        totals: &mut [f64],
    ) -> Result<()> {
        let tags = self.tags();
        let (mut rows, mut before, mut start) =
            (self.reaching(self.steps.start), 0, self.entry_len());
        let mut incoming = Scratch::matrix(rows, tags)?;
        for index in self.steps.clone() {
            let (len, (earlier, here)) = (rows * tags, states.split_at_mut(start));
            let incoming = &mut incoming[..len];
            let step =
                TrellisStep { index, rows, before: before..before + len, here: start..start + len };
            let offsets = if index == 0 {
                self.start(incoming);
                &self.scores.zeros
            } else {
                stepper.advance(&step, &earlier[step.before.clone()], incoming)?;
                stepper.offsets()
            };
            // The rows that end here are the last in the order, and get their `end` scores.
            let going_on = self.reaching(index + 1);
            let endings = incoming[going_on * tags..].chunks_exact_mut(tags);
            for (ending, &row) in endings.zip(&self.order[going_on..]) {
                // The offsets come first, so that it changes no bit whether a stepper has added them.
                let ends = self.scores.boundary(END, row);
                for ((state, &offset), &end) in ending.iter_mut().zip(offsets).zip(ends) {
                    *state = if end > far() { T::nan() } else { (*state + offset) + end };
                }
            }
            dispatch!(self.level, |isa| {
                simd::specialised::<T, _, _>(
                    isa,
                    tags,
                    #[inline(always)]
                    |tags| {
                        self.enter(isa, &step, incoming, &offsets[..tags], &mut here[..len], totals)
                    },
                );
                for slot in going_on..rows {
                    let sum = reduce::fold_with(
                        isa,
                        &Sum,
                        &here[slot * tags..][..tags],
                        #[inline(always)]
                        |state| state.exp_or_zero(),
                    );
                    totals[self.order[slot] - self.rows.start] += sum.as_f64().ln();
                }
            });
            (rows, before, start) = (going_on, start, start + len);
        }
        Ok(())
    }

    /// Adds the emissions to `incoming`, and `offsets` to the rows that go on. Moves each row's
    /// maximum to its total.
    #[inline(always)]
    fn enter<S: Isa>(
        &self,
        isa: S,
        &TrellisStep { index: step, rows, .. }: &TrellisStep,
        incoming: &[T],
        offsets: &[T],
        states: &mut [T],
        totals: &mut [f64],
    ) {
        let (tags, lowest) = (offsets.len(), Vector::splat(isa, T::neg_infinity()));
        for (slot, &row) in self.order[..rows].iter().enumerate() {
            let (incoming, states) =
                (&incoming[slot * tags..][..tags], &mut states[slot * tags..][..tags]);
            let emissions = &self.scores.emissions(row, step)[..tags];
            let goes_on = self.scores.lengths[row] > step + 1;
            let offsets = &(if goes_on { offsets } else { &self.scores.zeros })[..tags];
            // Adding twice is cheaper than reading back a partly stored vector.
            let mut top = lowest;
            cover_vectors::<T, S>(
                isa,
                tags,
                #[inline(always)]
                |at, n| {
                    let score = sum_of(isa, incoming, offsets, at, n)
                        + Vector::load(isa, &emissions[at..][..n]);
                    let is_whole = n == isa.lanes::<T>();
                    let score =
                        if is_whole { score } else { Mask::first(isa, n).select(score, lowest) };
                    top = top.max(score);
                },
            );
            let top = top.reduce_max();
            // The maximum comes off the emission first. Where both are large that is exact, and the smaller
            // terms keep their last bits.
            let (shift, mut needs_care) = (Vector::splat(isa, top), Mask::none(isa));
            cover_vectors::<T, S>(
                isa,
                tags,
                #[inline(always)]
                |at, n| {
                    let arrived = sum_of(isa, incoming, offsets, at, n);
                    let state = arrived + (Vector::load(isa, &emissions[at..][..n]) - shift);
                    let is_far = arrived.abs().gt(Vector::splat(isa, far()));
                    let most =
                        is_far.select(Vector::splat(isa, negligible()), Vector::splat(isa, far()));
                    needs_care = needs_care | !state.le(most);
                    state.store(&mut states[at..][..n]);
                },
            );
            let total = &mut totals[row - self.rows.start];
            *total += top.as_f64();
            if needs_care.any() || top.abs() > far::<T>() * T::of(8.0) {
                *total += centre_again(top, [incoming, offsets, emissions], states);
            }
        }
    }

    /// The backward sweep. It writes each row's marginals times its weight to the gradients of the `emissions`,
    /// unless those are empty, and of the `ends`. A row of weight 0 or NaN has no marginals to pass back, and gets
    /// that weight everywhere.
    ///
    /// `raw` holds a step's marginals before they are normalised, from one piece to the next too.
    pub fn backward(
        &self,
        stepper: &mut dyn BackwardStep<T>,
        states: &[T],
        weights: &[T],
        raw: &mut [T],
        [emissions, ends]: [&mut [T]; 2],
    ) -> Result<()> {
        let (tags, mut marginals) = (self.tags(), Scratch::new(raw.len())?);
        let (mut spare, mut going_on) = (Scratch::new(tags)?, self.reaching(self.steps.end) * tags);
        self.backwards(|step| {
            let (index, rows, len) = (step.index, step.rows, step.here.len());
            dispatch!(self.level, |isa| {
                // A row that ends here starts from its last states, which hold the `end` scores.
                simd::map(
                    isa,
                    [&states[step.here.clone()][going_on..]],
                    &mut raw[going_on..len],
                    #[inline(always)]
                    |[state]| state.exp_or_zero(),
                );
                simd::specialised::<T, _, _>(
                    isa,
                    tags,
                    #[inline(always)]
                    |tags| {
                        for (slot, &row) in self.order[..rows].iter().enumerate() {
                            let out = match emissions.is_empty() {
                                true => &mut spare[..tags],
                                false => {
                                    &mut emissions[(self.steps_before(row) + index) * tags..]
                                        [..tags]
                                }
                            };
                            let (row, at) = (row - self.rows.start, slot * tags);
                            normalise(
                                isa,
                                &raw[at..][..tags],
                                at >= going_on || index % RESCALE_PERIOD == 0,
                                weights[row],
                                &mut marginals[at..][..tags],
                                out,
                            );
                            if index == 0 || at >= going_on {
                                keep_ends(ends, row, [index == 0, at >= going_on], out);
                            }
                        }
                    },
                );
            });
            going_on = len;
            if index == 0 {
                return Ok(());
            }
            let before = &states[step.before.clone()];
            stepper.step_back(&step, before, &marginals[..len], &mut raw[..len])
        })
    }
}

/// Copies the gradients of a `row`'s step to its `ends`, if that step is the first or the last.
#[inline(never)]
pub fn keep_ends<T: Copy>(ends: &mut [T], row: usize, is_end: [bool; 2], step: &[T]) {
    for side in (0..2).filter(|&side| is_end[side]) {
        ends[(2 * row + side) * step.len()..][..step.len()].copy_from_slice(step);
    }
}

#[inline(always)]
fn sum_of<T: Real, S: Isa>(isa: S, a: &[T], b: &[T], at: usize, n: usize) -> Vector<T, S> {
    Vector::load(isa, &a[at..][..n]) + Vector::load(isa, &b[at..][..n])
}

/// A state below this adds less than a rounding to any sum that is not [`far`].
#[inline(always)]
pub fn negligible<T: Real>() -> T {
    -(far::<T>() + far::<T>() + T::of(40.0))
}

/// Takes out of one row's states what the rounding of a large `top` left in them, and gives it. A row that
/// has no path, or that the sweep cannot follow, gets states of -inf. The latter gives NaN.
#[cold]
fn centre_again<T: Real>(
    top: T,
    [incoming, offsets, emissions]: [&[T]; 3],
    states: &mut [T],
) -> f64 {
    let arrived = |tag: usize| incoming[tag] + offsets[tag];
    let is_clean = (0..states.len()).all(|tag| arrived(tag) + emissions[tag] < T::infinity());
    if is_clean && top.is_finite() {
        let rest = states.iter().fold(T::neg_infinity(), |rest, &state| rest.max(state));
        states.iter_mut().for_each(|state| *state -= rest);
        if (0..states.len()).all(|tag| arrived(tag).abs() <= far() || states[tag] <= negligible()) {
            return rest.as_f64();
        }
    }
    states.fill(T::neg_infinity());
    if is_clean && !top.is_finite() { 0.0 } else { f64::NAN }
}

/// Copies `raw` to `marginals`, scaled to a sum of 1 if `rescale`, and writes them times `weight` to `weighted`.
#[inline(always)]
fn normalise<T: Real, S: Isa>(
    isa: S,
    raw: &[T],
    rescale: bool,
    weight: T,
    marginals: &mut [T],
    weighted: &mut [T],
) {
    let mut scale = if weight.abs() > T::zero() { T::one() } else { T::zero() };
    if rescale {
        let sum = reduce::fold(isa, &Sum, raw);
        scale = if sum > T::zero() { scale / sum } else { T::zero() };
    }
    let (scale, weight) = (Vector::splat(isa, scale), Vector::splat(isa, weight));
    cover_vectors::<T, S>(
        isa,
        raw.len(),
        #[inline(always)]
        |at, n| {
            let marginal = Vector::load(isa, &raw[at..][..n]) * scale;
            marginal.store(&mut marginals[at..][..n]);
            (marginal.min(Vector::of(isa, 1.0)) * weight).store(&mut weighted[at..][..n]);
        },
    );
}
