//! A chain's [centred](crate::centring) inputs as slices, and sums along a given path.

use std::ops::Range;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;
use dioid_tensor::internal::{Elements, FloatElement, wide_values};
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Result, bail};

use crate::arguments::read_lengths;
use crate::centring::{is_ordinary, shift};

/// The inputs of a chain's operations, in their order. All but the first may be absent.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// `transitions` if there are emissions, and otherwise `edges`.
    Moves,
    Emissions,
    Start,
    End,
    Lengths,
    Tags,
}

/// The parts that hold scores.
pub const SCORED: [Part; 4] = [Part::Moves, Part::Emissions, Part::Start, Part::End];

/// A chain's sizes, and which parts it has.
#[derive(Clone, Copy)]
pub struct Form {
    pub rows: usize,
    pub steps: usize,
    pub tags: usize,
    pub schedule: Kind,
    present: [bool; 6],
}

impl Form {
    pub fn new([rows, steps, tags]: [usize; 3], schedule: Kind, present: [bool; 6]) -> Self {
        Self { rows, steps, tags, schedule, present }
    }

    pub fn with_tags(mut self) -> Self {
        self.present[Part::Tags as usize] = true;
        self
    }

    /// The index of a part among the inputs.
    pub fn input(&self, part: Part) -> Option<usize> {
        let (before, rest) = self.present.split_at(part as usize);
        rest[0].then(|| before.iter().filter(|&&present| present).count())
    }

    pub fn input_count(&self) -> usize {
        self.present.iter().filter(|&&present| present).count()
    }

    /// Whether all steps share one matrix of moves.
    pub fn is_factored(&self) -> bool {
        self.present[Part::Emissions as usize]
    }
}

pub struct Scores<'a, T> {
    pub form: Form,
    /// In the order of [`SCORED`]; empty if absent.
    parts: [Elements<'a, T>; 4],
    /// One for each tag.
    zeros: Vec<T>,
    pub lengths: Vec<usize>,
    /// What was taken out of the score of each row's paths.
    pub offsets: Vec<f64>,
}

impl<'a, T: Real> Scores<'a, T> {
    /// Unless they are to be `swept`, the emissions or edges are left as they were given.
    pub fn read<F: FloatElement<Wide = T>>(
        form: Form,
        cx: &ForwardContext<'a>,
        swept: bool,
    ) -> Result<Self> {
        let input = |part| form.input(part).map(|index| cx.input(index)).transpose();
        let lengths = read_lengths("lengths", input(Part::Lengths)?, form.rows, form.steps)?;
        let mut parts: [Elements<'a, T>; 4] = Default::default();
        let mut zeros = Vec::new();
        // With nothing to score, sizes may be huge and tensors still empty.
        if lengths.iter().any(|&length| length > 0) {
            for (slot, part) in parts.iter_mut().zip(SCORED) {
                *slot = input(part)?.map(wide_values::<F>).transpose()?.unwrap_or_default();
            }
            zeros = memory::zeroed(form.tags)?;
        }
        let mut scores = Self { form, parts, zeros, lengths, offsets: memory::zeroed(form.rows)? };
        if !scores.is_empty() {
            scores.centre(swept)?;
        }
        Ok(scores)
    }

    /// Centres the same choices as the engine does.
    fn centre(&mut self, swept: bool) -> Result<()> {
        let (Form { steps, tags, .. }, is_factored) = (self.form, self.form.is_factored());
        let [moves, emissions, start, end] = &mut self.parts;
        let centre_all = |scores: &mut Elements<'a, T>| centre(scores, 0..scores.len());
        let boundaries = centre_all(start)? + centre_all(end)?;
        let (own, len, transition) = match is_factored {
            true => (emissions, tags, centre_all(moves)?),
            false => (moves, tags.saturating_mul(tags), 0.0),
        };
        if !swept {
            return Ok(());
        }
        // Edges have one step fewer than their rows.
        let fewer = usize::from(!is_factored);
        for (row, &length) in self.lengths.iter().enumerate().filter(|&(_, &length)| length > 0) {
            let mut offset = boundaries + (length - 1) as f64 * transition;
            let (first, count) = (row * (steps - fewer), length - fewer);
            // The first score of each step is nearly always enough to tell.
            let firsts = own[first * len..][..count * len].chunks_exact(len).map(|step| step[0]);
            if !firsts.fold(true, |all, score| all & is_ordinary(score)) {
                for step in first..first + count {
                    offset += centre(own, step * len..(step + 1) * len)?;
                }
            }
            self.offsets[row] = offset;
        }
        Ok(())
    }

    /// All that a row has of the emissions or the moves.
    pub fn of_row(&self, part: Part, row: usize) -> &[T] {
        let all = &self.parts[part as usize];
        if part == Part::Moves && self.form.is_factored() {
            return all;
        }
        let len = all.len() / self.form.rows;
        &all[row * len..][..len]
    }

    pub fn is_empty(&self) -> bool {
        self.zeros.is_empty()
    }

    pub fn zeros(&self) -> &[T] {
        &self.zeros
    }

    /// `start` or `end`.
    pub fn boundary(&self, part: Part) -> &[T] {
        if self.parts[part as usize].is_empty() { &self.zeros } else { &self.parts[part as usize] }
    }

    #[inline(always)]
    pub fn emissions(&self, row: usize, step: usize) -> &[T] {
        let Form { steps, tags, .. } = self.form;
        if self.form.is_factored() {
            &self.parts[Part::Emissions as usize][(row * steps + step) * tags..][..tags]
        } else {
            &self.zeros
        }
    }

    /// A factored chain's emissions, as `[B, T · C]`.
    pub fn all_emissions(&self) -> MatRef<'_, T> {
        let Form { rows, steps, tags, .. } = self.form;
        MatRef::new(&self.parts[Part::Emissions as usize], rows, steps * tags)
    }

    /// The matrix of the moves into `step`, which is at least 1.
    #[inline(always)]
    pub fn moves(&self, row: usize, step: usize) -> &[T] {
        &self.parts[Part::Moves as usize][self.moves_start(row, step)..]
            [..self.form.tags * self.form.tags]
    }

    #[inline(always)]
    fn moves_start(&self, row: usize, step: usize) -> usize {
        let Form { steps, tags, .. } = self.form;
        if self.form.is_factored() { 0 } else { (row * (steps - 1) + step - 1) * tags * tags }
    }

    /// Checks every tag outside the padding. A row without a finite total may have the path of -1s.
    pub fn check_tags(&self, paths: &[i64], totals: &[f64]) -> Result<()> {
        let Form { steps, tags, .. } = self.form;
        for (row, &length) in self.lengths.iter().enumerate() {
            let path = &paths[row * steps..][..length];
            if !totals[row].is_finite() && path.iter().all(|&tag| tag == -1) {
                continue;
            }
            if let Some(step) = path.iter().position(|&tag| tag as u64 >= tags as u64) {
                bail!(
                    Value,
                    "",
                    "tags[{row}, {step}] is {}, but must be at least 0 and below C = {tags}",
                    path[step]
                );
            }
        }
        Ok(())
    }

    /// Calls `f` with each part that a row's path uses, and its index in that part's tensor.
    pub fn along(&self, row: usize, paths: &[i64], mut f: impl FnMut(Part, usize)) {
        let Form { steps, tags, .. } = self.form;
        let path = &paths[row * steps..][..self.lengths[row]];
        for (step, &tag) in path.iter().enumerate() {
            f(Part::Emissions, (row * steps + step) * tags + tag as usize);
            if step > 0 {
                f(
                    Part::Moves,
                    self.moves_start(row, step) + path[step - 1] as usize * tags + tag as usize,
                );
            }
        }
        if let (Some(&first), Some(&last)) = (path.first(), path.last()) {
            f(Part::Start, first as usize);
            f(Part::End, last as usize);
        }
    }

    /// The score of a row's path, whose tags are in range.
    pub fn of_path(&self, row: usize, path: &[i64]) -> f64 {
        let (tags, path) = (self.form.tags, &path[..self.lengths[row]]);
        let (Some(&first), Some(&last)) = (path.first(), path.last()) else { return 0.0 };
        let (moves, emissions) = (self.of_row(Part::Moves, row), self.of_row(Part::Emissions, row));
        let mut score = self.boundary(Part::Start)[first as usize].as_f64();
        let pairs = path.windows(2).map(|pair| (pair[0] as usize * tags, pair[1] as usize));
        if self.form.is_factored() {
            score += emissions[first as usize].as_f64();
            for ((from, to), emissions) in pairs.zip(emissions[tags..].chunks_exact(tags)) {
                score += moves[from + to].as_f64() + emissions[to].as_f64();
            }
        } else {
            for (step, (from, to)) in pairs.enumerate() {
                score += moves[step * tags * tags + from + to].as_f64();
            }
        }
        score + self.boundary(Part::End)[last as usize].as_f64()
    }
}

/// Centres the scores of one choice, and gives what it takes out of them.
/// The first scores to change make a copy of all.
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
