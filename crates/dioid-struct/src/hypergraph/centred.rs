//! One row's scores, after [`centring`](crate::centring) by the choices that its model lists.
//!
//! Masking the last positions of a tree or an alignment also masks parts that are in no whole choice, and
//! the likely structures are then those that use the fewest. With masks of -1e30, no sum keeps the other
//! scores. But any mask that outweighs those gives the same probabilities, so such masks are *shrunk*.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::graph::push;
use super::kernel::MAX;
use super::leaves::LeafScores;
use super::recurrence::{Choices, PartRun, Recurrence};
use super::sweep::{RowContext, RowSweep};
use crate::backend::Query;
use crate::backend::derived::MAIN;
use crate::backend::structures::{Decoded, Part};
use crate::centring::{is_ordinary, shift};

/// Beyond this best score, sums in f64 round the other scores too coarsely. A mask of f64 may hold a score
/// in its last bits, which shrinking would scale, so it is left alone until those are gone.
fn swallowing<I>() -> f64 {
    (1u64 << if size_of::<I>() < size_of::<f64>() { 38 } else { 50 }) as f64
}

/// What shrinking makes of that score, at most.
const SHRUNK_BEST: f64 = (1u64 << 32) as f64;
/// No score is shrunk below this size, at which it still outweighs the ordinary ones.
const LEAST_SHRUNK: f64 = (1 << 16) as f64;

pub struct Centred<'a, I> {
    /// A matrix of lines for each input.
    given: &'a [MatRef<'a, I>],
    /// A copy of each input that had something to take out, or whose lines were scattered.
    copies: Vec<Option<Scratch<I>>>,
    /// What every structure's score has lost.
    pub offset: f64,
    /// The best score after shrinking, if masks were shrunk.
    shrunk_best: Option<f64>,
    /// The first input of the distribution whose choices are being listed, and room for one of them.
    first_input: usize,
    choice: Vec<PartRun>,
}

impl<'a, I: Real> Centred<'a, I> {
    /// Centres the `given` inputs of a query. Unless they are `for_sweeps`, only a few of the scores will be read.
    pub fn new(
        cx: &mut RowContext<'_>,
        given: &'a [MatRef<'a, I>],
        query: &Query,
        for_sweeps: bool,
    ) -> Result<Self> {
        let (copies, choice) = (Vec::new(), Vec::new());
        let mut centred =
            Self { given, copies, offset: 0.0, shrunk_best: None, first_input: 0, choice };
        // Short lines that lie far apart miss the cache one by one. A copy fetches them all at once.
        for (input, lines) in given.iter().enumerate().filter(|_| for_sweeps) {
            let is_small = lines.cols() <= 128 && lines.rows() <= 2048;
            if is_small && lines.rows() > 1 && lines.as_slice().is_none() {
                centred.line_mut(Part::new(input, 0))?;
            }
        }
        // The offsets of `p` and `q` add up here, but no divergence depends on either.
        for first_input in (0..query.distributed()).step_by(query.scores_each()) {
            centred.first_input = first_input;
            cx.row.choices(&mut centred)?;
        }
        if !cx.row.is_masked_by_choices() && centred.offset.abs() >= SHRUNK_BEST {
            centred.shrink(cx, query.distributed())?;
        }
        Ok(centred)
    }

    /// The row's matrix of lines for each input.
    pub fn inputs(&self) -> Vec<MatRef<'_, I>> {
        (0..self.given.len()).map(|input| self.input(input)).collect()
    }

    /// The centred score of the structure with these indices, from the row's [`inputs`](Self::inputs).
    pub fn score(
        &self,
        row: &dyn Recurrence,
        inputs: &[MatRef<'_, I>],
        indices: &[i64],
    ) -> Decoded<f64> {
        let sum_of = |inputs: &[MatRef<'_, I>]| {
            let mut sum = 0.0;
            let add = &mut |part: Part| {
                sum += match row.derived().filter(|_| part.input == MAIN) {
                    Some(derived) => derived.score(inputs, None, part.offset),
                    None => inputs[part.input].get(part.line, part.offset).as_f64(),
                }
            };
            row.decode(indices, add).map(|()| sum)
        };
        let score = sum_of(inputs)?;
        // A structure that uses more masks than the best one does pays for those in full.
        if self.shrunk_best.is_some_and(|best| score < best - LEAST_SHRUNK / 2.0) {
            return Ok(score.min(sum_of(self.given)? - self.offset));
        }
        Ok(score)
    }

    /// Shrinks the masks in the first `inputs` of a row that had some taken out, if every structure still
    /// uses others.
    fn shrink(&mut self, cx: &mut RowContext<'_>, inputs: usize) -> Result<()> {
        let before = self.best_score(cx)?;
        if !before.is_finite() || before.abs() < swallowing::<I>() {
            return Ok(());
        }
        // A power of two keeps equal sums of masks equal.
        let scale = I::of((SHRUNK_BEST / before.abs()).log2().floor().exp2());
        let least = I::of(LEAST_SHRUNK);
        for input in 0..inputs {
            for line in 0..self.given[input].rows() {
                let scores = self.line_mut(Part { input, line, offset: 0 })?;
                for score in scores.iter_mut().filter(|score| score.abs() > least) {
                    *score = (score.abs() * scale).max(least).copysign(*score);
                }
            }
        }
        let after = self.best_score(cx)?;
        (self.offset, self.shrunk_best) = (self.offset + (before - after), Some(after));
        Ok(())
    }

    fn best_score(&self, cx: &mut RowContext<'_>) -> Result<f64> {
        Ok(RowSweep::<f64, MAX>::new(cx, &LeafScores::Own(&self.inputs()))?.total()?.score)
    }

    fn input(&self, input: usize) -> MatRef<'_, I> {
        let given = self.given[input];
        match self.copies.get(input) {
            Some(Some(copy)) => copy.mat(given.rows(), given.cols()),
            _ => given,
        }
    }

    /// Centres the choice that is in hand.
    #[inline(never)]
    fn centre(&mut self, uses: usize) -> memory::Result<()> {
        let shift = shift(self.choice.iter().flat_map(|run| {
            let scores = self.input(run.first.input);
            run.offsets().map(move |offset| scores.get(run.first.line, offset))
        }));
        if shift == I::zero() {
            return Ok(());
        }
        self.offset += uses as f64 * shift.as_f64();
        self.choice.sort_unstable_by_key(|run| run.first);
        self.choice.dedup_by_key(|run| (run.first, run.len));
        while let Some(run) = self.choice.pop() {
            let line = self.line_mut(run.first)?;
            run.offsets().for_each(|offset| line[offset] -= shift);
        }
        Ok(())
    }

    fn line_mut(&mut self, Part { input, line, .. }: Part) -> memory::Result<&mut [I]> {
        let (given, len) = (self.given[input], self.given[input].cols());
        self.copies.resize_with(self.given.len(), || None);
        let copy = match &mut self.copies[input] {
            Some(copy) => copy,
            absent => {
                let copy = absent.insert(Scratch::matrix(given.rows(), len)?);
                for (line, copy) in copy.chunks_exact_mut(len.max(1)).enumerate() {
                    copy.copy_from_slice(given.row(line));
                }
                copy
            }
        };
        Ok(&mut copy[line * len..][..len])
    }
}

impl<I: Real> Choices for Centred<'_, I> {
    fn add(&mut self, uses: usize, runs: &mut dyn Iterator<Item = PartRun>) -> memory::Result<()> {
        self.choice.clear();
        for mut run in runs {
            run.first.input += self.first_input;
            // Centring leaves a choice with an ordinary score alone, so one that was given is still there.
            let Part { input, line, offset } = run.first;
            if run.len > 0 && is_ordinary(self.given[input].get(line, offset)) {
                return Ok(());
            }
            push(&mut self.choice, run)?;
        }
        self.centre(uses)
    }
}
