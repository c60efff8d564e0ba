//! A chain's [centred](crate::centring) inputs, as slices for the whole batch.

use std::ops::Range;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;
use dioid_tensor::internal::{Elements, wide_values};
use dioid_tensor::op::Input;

use super::moves::MoveLayout;
use crate::backend::cpu::WideFloat;
use crate::backend::{Answer, BatchAxis, Quantity, Residuals};
use crate::centring::{is_ordinary, shift};
use crate::chain::row::{ChainRow, EMISSIONS, END, START, TRANSITIONS, TransitionForm};
use crate::hypergraph::Engine;

/// The most tags and the fewest steps of a [long row](ChainScores::long_rows).
pub const LONG_ROW_TAGS: usize = 8;
const LONG_ROW_STEPS: usize = 256;

pub struct ChainScores<'a, T> {
    pub rows: usize,
    pub tags: usize,
    pub schedule: Kind,
    pub layout: MoveLayout,
    /// The steps to sweep. A row that is done in another way has none.
    pub lengths: Vec<usize>,
    /// Each row's first step among all, padding included, and then the number of all steps.
    pub firsts: Vec<usize>,
    pub is_packed: bool,
    /// What was taken out of the score of each row's paths.
    pub offsets: Vec<f64>,
    /// A zero for each tag.
    pub zeros: Vec<T>,
    /// The values of the four inputs. The emissions are empty if they are zeros, and each matrix of transitions
    /// has the [`layout`](Self::layout).
    pub inputs: [Elements<'a, T>; 4],
    /// Whether each row has its own values of an input.
    pub is_own: [bool; 4],
}

impl<'a, T: WideFloat> ChainScores<'a, T> {
    /// Reads the four inputs from `first` on, as far as the engine's query needs them, and centres any scores.
    pub fn read(
        engine: &Engine<'a, T>,
        first: usize,
        full: &ChainRow,
        lengths: &[usize],
    ) -> Result<Self> {
        let (query, inputs, rows) = (engine.query, &engine.inputs[first..], engine.query.rows);
        let first_of = |row: usize| match &engine.starts {
            Some(starts) => starts[row],
            None => row.saturating_mul(full.len),
        };
        let mut scores = Self {
            rows,
            tags: full.tags,
            schedule: query.schedule,
            layout: MoveLayout(full.clone()),
            lengths: memory::collected(rows, lengths.iter().copied())?,
            firsts: memory::collected(rows + 1, (0..).map(first_of))?,
            is_packed: engine.starts.is_some(),
            offsets: memory::zeroed(rows)?,
            zeros: Vec::new(),
            inputs: Default::default(),
            is_own: std::array::from_fn(|input| query.axes[first + input] != BatchAxis::Absent),
        };
        // With nothing to score, sizes may be huge and tensors still empty. Counting uses reads no score.
        let has_results = query.answer == Answer::Results;
        if (query.quantity == Quantity::Score && !has_results)
            || lengths.iter().all(|&len| len == 0)
        {
            return Ok(scores);
        }
        let may_repeat = full.has_emissions && !scores.is_shared();
        let repeated = if may_repeat { repeated(inputs[TRANSITIONS])? } else { None };
        scores.is_own[TRANSITIONS] &= repeated.is_none();
        let given = repeated.map_or_else(|| wide_values::<T>(inputs[TRANSITIONS]), Ok)?;
        scores.inputs[TRANSITIONS] = laid_out(&scores.layout, given)?;
        for input in [START, END] {
            scores.inputs[input] = wide_values::<T>(inputs[input])?;
        }
        // In a backward sweep, the planes that were kept stand in for the emissions.
        let has_planes = matches!(query.answer, Answer::Gradients(_))
            && !matches!(query.quantity, Quantity::Expected(_))
            && query.residuals != Residuals::None;
        if full.has_emissions && (!has_planes || scores.long_rows().next().is_some()) {
            scores.inputs[EMISSIONS] = wide_values::<T>(inputs[EMISSIONS])?;
        }
        scores.zeros = memory::zeroed(full.tags)?;
        if first < query.distributed() {
            scores.centre()?;
        }
        Ok(scores)
    }
}

/// The one matrix that edges `[.., C, C]` repeat, if they are a broadcast view of one. That is how
/// `edge_marginals` gives each step a gradient of its own.
fn repeated<T: WideFloat>(edges: Input<'_>) -> Result<Option<Elements<'static, T>>> {
    let ((values, first, strides), shape) = (edges.strided::<T>()?, edges.shape());
    let from = shape.len() - 2;
    if !(0..from).all(|axis| shape[axis] == 1 || (shape[axis] > 1 && strides[axis] == 0)) {
        return Ok(None);
    }
    let (tags, mut copy) = (shape[from], Scratch::matrix(shape[from], shape[from])?);
    let matrix = MatRef::strided(values, first, [tags, tags], [strides[from], strides[from + 1]]);
    copy.iter_mut().enumerate().for_each(|(at, score)| *score = matrix.get(at / tags, at % tags));
    Ok(Some(Elements::Copied(copy)))
}

/// The input's matrices of transitions in the sweeps' layout, with -inf for those that it lacks.
fn laid_out<'a, T: Real>(layout: &MoveLayout, given: Elements<'a, T>) -> Result<Elements<'a, T>> {
    let Some(given_len) = layout.given_len() else { return Ok(given) };
    let len = layout.len().saturating_mul(given.len() / given_len);
    let mut all = Scratch::filled(len, T::neg_infinity())?;
    for (own, given) in all.chunks_mut(layout.len().max(1)).zip(given.chunks(given_len)) {
        layout.for_given(|place, of_given| own[place] = given[of_given]);
    }
    Ok(Elements::Copied(all))
}

impl<T: Real> ChainScores<'_, T> {
    /// Centres the same choices as the engine does, so that a row that is handed over keeps its offset.
    fn centre(&mut self) -> memory::Result<()> {
        let (tags, matrix) = (self.tags, self.layout.len());
        let (lens, mut shared) = ([tags, matrix, tags, tags], [0.0; 4]);
        for input in (TRANSITIONS..=END).filter(|&input| !self.is_own[input]) {
            shared[input] = centre(&mut self.inputs[input], 0..lens[input])?;
        }
        for row in 0..self.rows {
            let Some(moves) = self.lengths[row].checked_sub(1) else { continue };
            let (is_shared, first_edge) = (self.is_shared(), self.first_edge(row));
            let mut of = |input: usize, first, count| match self.is_own[input] {
                true => centre_steps(&mut self.inputs[input], first, count, lens[input]),
                false => Ok(count as f64 * shared[input]),
            };
            let mut offset = of(START, row, 1)? + of(END, row, 1)?;
            offset += match is_shared {
                true => moves as f64 * of(TRANSITIONS, row, 1)?,
                false => of(TRANSITIONS, first_edge, moves)?,
            };
            if !self.inputs[EMISSIONS].is_empty() {
                offset +=
                    centre_steps(&mut self.inputs[EMISSIONS], self.firsts[row], moves + 1, tags)?;
            }
            self.offsets[row] = offset;
        }
        Ok(())
    }

    /// The same batch with other `inputs`.
    pub fn with_inputs<'b, U: Real>(
        &self,
        inputs: [Elements<'b, U>; 4],
        is_own: [bool; 4],
    ) -> memory::Result<ChainScores<'b, U>> {
        let copy = |values: &[usize]| memory::collected(values.len(), values.iter().copied());
        let Self { rows, tags, schedule, is_packed, .. } = *self;
        let (layout, lengths, firsts) =
            (self.layout.clone(), copy(&self.lengths)?, copy(&self.firsts)?);
        let (offsets, zeros) = (Vec::new(), memory::zeroed(tags)?);
        Ok(ChainScores {
            rows,
            tags,
            schedule,
            layout,
            lengths,
            firsts,
            is_packed,
            offsets,
            zeros,
            inputs,
            is_own,
        })
    }

    /// Whether there is nothing to sweep.
    pub fn is_empty(&self) -> bool {
        self.zeros.is_empty()
    }

    /// Whether a row's steps share one matrix of transitions, and its gradient.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.layout.0.form != TransitionForm::Stepwise
    }

    /// Whether that matrix is each row's own.
    pub fn has_own_matrices(&self) -> bool {
        self.is_shared() && self.is_own[TRANSITIONS]
    }

    /// The padded number of steps of a row, or the mean one if they are packed.
    pub fn usual_steps(&self) -> usize {
        self.firsts[self.rows] / self.rows.max(1)
    }

    /// The rows that are so long and have so few tags that stepping with the others would leave the lanes idle.
    pub fn long_rows(&self) -> impl Iterator<Item = usize> {
        let suits = self.is_shared() && self.tags <= LONG_ROW_TAGS && self.schedule == Kind::Direct;
        let steps: usize = self.lengths.iter().filter(|_| suits).sum();
        let least = (steps / (4 * LONG_ROW_TAGS) * self.tags).max(LONG_ROW_STEPS);
        (0..if suits { self.rows } else { 0 }).filter(move |&row| self.lengths[row] >= least)
    }

    #[inline(always)]
    pub fn emissions(&self, row: usize, step: usize) -> &[T] {
        let (all, tags) = (&*self.inputs[EMISSIONS], self.tags);
        if all.is_empty() { &self.zeros } else { &all[(self.firsts[row] + step) * tags..][..tags] }
    }

    /// A row's [`START`] or [`END`].
    #[inline(always)]
    pub fn boundary(&self, input: usize, row: usize) -> &[T] {
        &self.inputs[input][if self.is_own[input] { row * self.tags } else { 0 }..][..self.tags]
    }

    /// The place of a row's first matrix among those of all steps. A padded row has one fewer than steps.
    pub fn first_edge(&self, row: usize) -> usize {
        if self.is_packed { self.firsts[row] } else { self.firsts[row].saturating_sub(row) }
    }

    /// The matrix of the transitions into `step`, which is at least 1.
    #[inline(always)]
    pub fn transitions(&self, row: usize, step: usize) -> &[T] {
        let index = match self.is_own[TRANSITIONS] {
            true if self.is_shared() => row,
            true => self.first_edge(row) + step - 1,
            false => 0,
        };
        &self.inputs[TRANSITIONS][index * self.layout.len()..][..self.layout.len()]
    }

    /// The score of a row's path, which has no padding and whose tags are in range.
    pub fn of_path(&self, row: usize, path: &[i64]) -> f64 {
        let (Some(&first), Some(&last)) = (path.first(), path.last()) else { return 0.0 };
        let mut score = self.boundary(START, row)[first as usize].as_f64()
            + self.emissions(row, 0)[first as usize].as_f64();
        let (tags, pairs) =
            (self.tags, path.windows(2).map(|pair| (pair[0] as usize, pair[1] as usize)));
        if self.is_shared() && self.layout.blocks().is_none() {
            let emissions =
                self.inputs[EMISSIONS][(self.firsts[row] + 1) * tags..].chunks_exact(tags);
            let matrix = self.transitions(row, 1);
            for ((from, to), emissions) in pairs.zip(emissions) {
                score += matrix[from * tags + to].as_f64() + emissions[to].as_f64();
            }
        } else {
            for ((from, to), step) in pairs.zip(1..) {
                score += self.layout.score(self.transitions(row, step), from, to).as_f64()
                    + self.emissions(row, step)[to].as_f64();
            }
        }
        score + self.boundary(END, row)[last as usize].as_f64()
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
    let firsts = scores[first * len..][..count * len].chunks_exact(len.max(1)).map(|step| step[0]);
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
