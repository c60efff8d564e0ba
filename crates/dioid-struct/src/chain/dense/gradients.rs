//! A batch's gradients as the sweeps write them, and how they reach the operation's outputs.

use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::Real;

use super::scores::ChainScores;
use crate::backend::cpu::{InputGradient, RowGradient};
use crate::chain::row::{EMISSIONS, END, START, TRANSITIONS};

/// Where some rows' gradients are written, over zeros.
pub struct ChainGradients<'a, T> {
    /// In the shape of the emissions, or empty if they are not wanted.
    pub emissions: &'a mut [T],
    /// A matrix in the scores' layout for each that the input has, or empty if they are not wanted.
    pub transitions: &'a mut [T],
    /// Those of the first and the last step of each row, `[B, 2, C]`.
    pub ends: &'a mut [T],
}

/// The memory of [`ChainGradients`] that are not written straight to the outputs.
pub struct GradientBuffers<T> {
    pub emissions: Scratch<T>,
    pub transitions: Scratch<T>,
    pub ends: Scratch<T>,
}

impl<T: Real> GradientBuffers<T> {
    /// Zeros for the ends, and for the emissions and the transitions if those are `held`. The steps of a row
    /// share the latter.
    pub fn new(scores: &ChainScores<'_, T>, held: [bool; 2]) -> Result<Self> {
        let zeros = |is_held: bool, count: usize, len: usize| {
            Scratch::filled(if is_held { count.saturating_mul(len) } else { 0 }, T::zero())
        };
        let matrices = if scores.has_own_matrices() { scores.rows } else { 1 };
        Ok(Self {
            emissions: zeros(held[EMISSIONS], scores.firsts[scores.rows], scores.tags)?,
            transitions: zeros(held[TRANSITIONS], matrices, scores.layout.len())?,
            ends: zeros(true, 2 * scores.rows, scores.tags)?,
        })
    }

    pub fn all(&mut self) -> ChainGradients<'_, T> {
        let Self { emissions, transitions, ends } = self;
        ChainGradients { emissions, transitions, ends }
    }

    /// Adds `sign` times some others. Matrices that each row has there are summed if the rows share one here.
    pub fn add(&mut self, others: &Self, sign: T) {
        let sums = [&mut self.emissions, &mut self.transitions, &mut self.ends];
        for (sums, terms) in
            sums.into_iter().zip([&others.emissions, &others.transitions, &others.ends])
        {
            for terms in terms.chunks(sums.len().max(1)) {
                sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += sign * term);
            }
        }
    }

    /// Adds them to the gradients of one distribution's `inputs`.
    pub fn add_to<I: Real>(
        &self,
        scores: &ChainScores<'_, T>,
        inputs: &mut [InputGradient<'_, I>],
    ) -> Result<()> {
        let add = |(sum, term): (&mut I, &T)| *sum += I::of(term.as_f64());
        inputs[EMISSIONS].values().iter_mut().zip(&*self.emissions).for_each(add);
        let (layout, given) = (&scores.layout, inputs[TRANSITIONS].values());
        match layout.given_len() {
            None => given.iter_mut().zip(&*self.transitions).for_each(add),
            Some(len) => {
                for (given, own) in
                    given.chunks_mut(len).zip(self.transitions.chunks(layout.len().max(1)))
                {
                    layout.for_given(|place, of_given| add((&mut given[of_given], &own[place])));
                }
            }
        }
        for (row, ends) in self.ends.chunks_exact(2 * scores.tags).enumerate() {
            for (input, own) in [START, END].into_iter().zip(ends.chunks_exact(scores.tags)) {
                match inputs[input].of_row(row)? {
                    RowGradient::Unwanted => {}
                    RowGradient::Own(mut line) => line.row(0).iter_mut().zip(own).for_each(add),
                    RowGradient::Shared(tallies) => {
                        tallies.iter_mut().zip(own).for_each(|(tally, own)| *tally += own.as_f64())
                    }
                }
            }
        }
        Ok(())
    }
}

impl<T: Real> ChainGradients<'_, T> {
    pub fn reborrow(&mut self) -> ChainGradients<'_, T> {
        ChainGradients { emissions: self.emissions, transitions: self.transitions, ends: self.ends }
    }

    /// Calls `f` with the gradients of each group of `size` rows. Each group sums its own share for transitions
    /// that all rows have, and the shares are then added in order.
    pub fn by_group<R>(
        &mut self,
        scores: &ChainScores<'_, T>,
        size: usize,
        f: impl FnOnce(Vec<ChainGradients<'_, T>>) -> R,
    ) -> Result<R> {
        let (rows, tags, matrix) = (scores.rows, scores.tags, scores.layout.len());
        let is_common =
            scores.is_shared() && !scores.has_own_matrices() && !self.transitions.is_empty();
        let later = if is_common { rows.div_ceil(size) - 1 } else { 0 };
        let mut shares = Scratch::filled(later.saturating_mul(matrix), T::zero())?;
        let (mut emissions, mut ends) = (&mut *self.emissions, &mut *self.ends);
        let (mut transitions, mut of_later) = (&mut *self.transitions, &mut *shares);
        let group = |first: usize| {
            let end = rows.min(first + size);
            let matrices = match scores.is_shared() {
                true => 1,
                false => scores.first_edge(end) - scores.first_edge(first),
            };
            let source = if is_common && first > 0 { &mut of_later } else { &mut transitions };
            ChainGradients {
                emissions: front(
                    &mut emissions,
                    (scores.firsts[end] - scores.firsts[first]) * tags,
                ),
                transitions: front(source, matrices.saturating_mul(matrix)),
                ends: front(&mut ends, 2 * (end - first) * tags),
            }
        };
        let result = f((0..rows).step_by(size).map(group).collect());
        for share in shares.chunks_exact(matrix.max(1)) {
            self.transitions.iter_mut().zip(share).for_each(|(sum, &term)| *sum += term);
        }
        Ok(result)
    }
}

/// Takes the first `len` values off `all`, unless that is empty.
pub fn front<'a, T>(all: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    all.split_off_mut(..len).unwrap_or_default()
}
