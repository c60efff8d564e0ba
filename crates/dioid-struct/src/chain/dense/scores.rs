//! A chain's [centred](crate::centring) inputs, as slices for the whole batch.

use std::ops::Range;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;
use dioid_tensor::internal::{Elements, wide_values};
use dioid_tensor::op::Input;

use crate::backend::cpu::WideFloat;
use crate::backend::{Answer, Quantity, Query, Residuals};
use crate::centring::{is_ordinary, shift};
use crate::chain::row::{ChainRow, EMISSIONS, END, START, TRANSITIONS, TransitionForm};

#[derive(Default)]
pub struct ChainScores<'a, T> {
    pub rows: usize,
    pub steps: usize,
    pub tags: usize,
    pub schedule: Kind,
    /// Whether all steps share one matrix of transitions, and its gradient.
    pub is_shared: bool,
    pub lengths: Vec<usize>,
    /// What was taken out of the score of each row's paths.
    pub offsets: Vec<f64>,
    pub start: Elements<'a, T>,
    pub end: Elements<'a, T>,
    /// A zero for each tag.
    pub zeros: Vec<T>,
    /// `[B, T, C]`, or empty for zeros.
    emissions: Elements<'a, T>,
    /// `[B, T - 1, C, C]`, or one matrix for every step.
    transitions: Elements<'a, T>,
    is_one_matrix: bool,
}

impl<'a, T: WideFloat> ChainScores<'a, T> {
    /// Reads and centres the inputs that a query needs.
    pub fn read(
        query: &Query,
        inputs: &[Input<'a>],
        full: ChainRow,
        lengths: Vec<usize>,
    ) -> Result<Self> {
        let &Query { rows, schedule, .. } = query;
        let ChainRow { len: steps, tags, form, has_emissions } = full;
        let (is_shared, offsets) = (form == TransitionForm::Shared, memory::zeroed(rows)?);
        let mut scores =
            Self { rows, steps, tags, schedule, is_shared, lengths, offsets, ..Self::default() };
        // With nothing to score, sizes may be huge and tensors still empty. Counting uses reads no score.
        if query.quantity == Quantity::Score || scores.lengths.iter().all(|&length| length == 0) {
            return Ok(scores);
        }
        let repeated =
            if has_emissions && !is_shared { repeated(inputs[TRANSITIONS])? } else { None };
        scores.is_one_matrix = is_shared || repeated.is_some();
        scores.transitions = repeated.map_or_else(|| wide_values::<T>(inputs[TRANSITIONS]), Ok)?;
        (scores.start, scores.end) =
            (wide_values::<T>(inputs[START])?, wide_values::<T>(inputs[END])?);
        // In a backward sweep, the planes that were kept stand in for the emissions.
        if has_emissions && (query.answer == Answer::Results || query.residuals == Residuals::None)
        {
            scores.emissions = wide_values::<T>(inputs[EMISSIONS])?;
        }
        scores.zeros = memory::zeroed(tags)?;
        scores.centre()?;
        Ok(scores)
    }
}

/// The one matrix that edges `[B, T - 1, C, C]` repeat, if they are a broadcast view of one. That is how
/// `edge_marginals` gives each step a gradient of its own.
fn repeated<T: WideFloat>(edges: Input<'_>) -> Result<Option<Elements<'static, T>>> {
    let ((values, first, strides), shape) = (edges.strided::<T>()?, edges.shape());
    if !(0..2).all(|axis| shape[axis] == 1 || (shape[axis] > 1 && strides[axis] == 0)) {
        return Ok(None);
    }
    let (tags, mut copy) = (shape[2], Scratch::matrix(shape[2], shape[2])?);
    let matrix = MatRef::strided(values, first, [tags, tags], [strides[2], strides[3]]);
    copy.iter_mut().enumerate().for_each(|(at, score)| *score = matrix.get(at / tags, at % tags));
    Ok(Some(Elements::Copied(copy)))
}

impl<T: Real> ChainScores<'_, T> {
    /// Centres the same choices as the engine does, so that a row that is handed over keeps its offset.
    fn centre(&mut self) -> memory::Result<()> {
        let Self { steps, tags, .. } = *self;
        let matrix = tags.saturating_mul(tags);
        let boundaries = centre(&mut self.start, 0..tags)? + centre(&mut self.end, 0..tags)?;
        let of_matrix =
            if self.is_one_matrix { centre(&mut self.transitions, 0..matrix)? } else { 0.0 };
        for (row, &length) in self.lengths.iter().enumerate().filter(|&(_, &length)| length > 0) {
            let mut offset = boundaries + (length - 1) as f64 * of_matrix;
            if !self.emissions.is_empty() {
                offset += centre_steps(&mut self.emissions, row * steps, length, tags)?;
            }
            if !self.is_one_matrix {
                offset +=
                    centre_steps(&mut self.transitions, row * (steps - 1), length - 1, matrix)?;
            }
            self.offsets[row] = offset;
        }
        Ok(())
    }

    /// Whether there is nothing to sweep.
    pub fn is_empty(&self) -> bool {
        self.zeros.is_empty()
    }

    #[inline(always)]
    pub fn emissions(&self, row: usize, step: usize) -> &[T] {
        let (all, tags) = (&*self.emissions, self.tags);
        if all.is_empty() { &self.zeros } else { &all[(row * self.steps + step) * tags..][..tags] }
    }

    /// The emissions of a chain that has some, as `[B, T · C]`.
    pub fn all_emissions(&self) -> MatRef<'_, T> {
        MatRef::new(&self.emissions, self.rows, self.steps * self.tags)
    }

    /// The matrix of the transitions into `step`, which is at least 1.
    #[inline(always)]
    pub fn transitions(&self, row: usize, step: usize) -> &[T] {
        let index = if self.is_one_matrix { 0 } else { row * (self.steps - 1) + step - 1 };
        &self.transitions[index * self.tags * self.tags..][..self.tags * self.tags]
    }

    /// The score of a row's path, whose tags are in range.
    pub fn of_path(&self, row: usize, path: &[i64]) -> f64 {
        let (tags, path) = (self.tags, &path[..self.lengths[row]]);
        let (Some(&first), Some(&last)) = (path.first(), path.last()) else { return 0.0 };
        let mut score =
            self.start[first as usize].as_f64() + self.emissions(row, 0)[first as usize].as_f64();
        let pairs = path.windows(2).map(|pair| (pair[0] as usize * tags, pair[1] as usize));
        if self.is_shared {
            let (matrix, emissions) = (&*self.transitions, self.all_emissions().row(row));
            for ((from, to), emissions) in pairs.zip(emissions[tags..].chunks_exact(tags)) {
                score += matrix[from + to].as_f64() + emissions[to].as_f64();
            }
        } else {
            for ((from, to), step) in pairs.zip(1..) {
                score += self.transitions(row, step)[from + to].as_f64()
                    + self.emissions(row, step)[to].as_f64();
            }
        }
        score + self.end[last as usize].as_f64()
    }
}

/// Centres `count` steps of `len` scores, from step `first` on, and gives all that it takes out of them.
fn centre_steps<T: Real>(
    scores: &mut Elements<'_, T>,
    first: usize,
    count: usize,
    len: usize,
) -> memory::Result<f64> {
    // The first score of each step is nearly always enough to tell that there is nothing to do.
    let firsts = scores[first * len..][..count * len].chunks_exact(len).map(|step| step[0]);
    if firsts.fold(true, |all, score| all & is_ordinary(score)) {
        return Ok(0.0);
    }
    (first..first + count).map(|step| centre(scores, step * len..(step + 1) * len)).sum()
}

/// Centres the scores of one choice, and gives what it takes out of them. Borrowed scores are copied
/// before the first change.
fn centre<T: Real>(scores: &mut Elements<'_, T>, choice: Range<usize>) -> memory::Result<f64> {
    let shift = shift(scores[choice.clone()].iter().copied());
    if shift == T::zero() {
        return Ok(0.0);
    }
    if let Elements::Borrowed(given) = *scores {
        let mut copy = Scratch::new(given.len())?;
        copy.copy_from_slice(given);
        *scores = Elements::Copied(copy);
    }
    if let Elements::Copied(copy) = scores {
        copy[choice].iter_mut().for_each(|score| *score -= shift);
    }
    Ok(shift.as_f64())
}
