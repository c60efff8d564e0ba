//! One row's scores, after [`centring`](crate::centring) by the choices that its model lists.
//!
//! Masking the last positions of a tree or an alignment also masks parts that are in no whole choice, and
//! the likely structures are then those that use the fewest. With masks of -1e30, no sum keeps the other
//! scores. But any mask that outweighs those gives the same probabilities, so such masks are *shrunk*.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::circuit::Part;
use super::{Model, Row};
use crate::centring::{is_ordinary, shift};

/// Beyond this best score, sums in f64 round the other scores too coarsely. A mask of f64 may hold a score
/// in its last bits, which shrinking would scale, so it is left alone until those are gone.
fn swallowing<I>() -> f64 {
    (1u64 << if size_of::<I>() < size_of::<f64>() { 38 } else { 50 }) as f64
}

/// What shrinking makes of that score, at most.
const SHRUNK_BEST: f64 = (1u64 << 32) as f64;
/// No score is shrunk below this size, at which it still outweighs the ordinary ones.
pub const LEAST_SHRUNK: f64 = (1 << 16) as f64;

/// Evenly spaced parts of one line.
#[derive(Clone, Copy)]
pub struct Parts {
    pub first: Part,
    pub len: usize,
    pub stride: usize,
}

impl Parts {
    pub fn adjacent(first: Part, len: usize) -> Self {
        Self { first, len, stride: 1 }
    }

    fn offsets(self) -> impl Iterator<Item = usize> {
        (0..self.len).map(move |index| self.first.offset + index * self.stride)
    }
}

/// Takes a choice: how many of its parts every structure uses, and those parts.
pub type Choices<'a> = dyn FnMut(usize, &[Parts]) -> memory::Result<()> + 'a;

pub struct Centred<'a, I> {
    given: &'a [MatRef<'a, I>],
    /// A copy of each input that had something to take out, or whose lines were scattered.
    copies: Vec<Option<Scratch<I>>>,
    /// What every structure's score has lost.
    pub offset: f64,
    pub is_shrunk: bool,
}

impl<'a, I: Real> Centred<'a, I> {
    pub fn new(model: &dyn Model, row: &Row, given: &'a [MatRef<'a, I>]) -> memory::Result<Self> {
        let mut centred = Self { given, copies: Vec::new(), offset: 0.0, is_shrunk: false };
        // Short lines that lie far apart miss the cache one by one. A copy fetches them all at once.
        for (input, lines) in given.iter().enumerate() {
            let is_small = lines.cols() <= 128 && lines.rows() <= 2048;
            if is_small && lines.rows() > 1 && lines.as_slice().is_none() {
                centred.line_mut(Part::new(input, 0))?;
            }
        }
        model.choices(row, &mut |uses, choice| match choice {
            // Centring makes no score larger, so an ordinary one that was given is still there.
            [Parts { first, len: 1.., .. }, ..]
                if is_ordinary(given[first.input].get(first.line, first.offset)) =>
            {
                Ok(())
            }
            _ => centred.centre(uses, choice),
        })?;
        Ok(centred)
    }

    /// Shrinks the masks of a row that had some taken out, if every structure still uses others.
    /// `best` gives the best score of some inputs.
    pub fn shrink(&mut self, mut best: impl FnMut(&[MatRef<'_, I>]) -> Result<f64>) -> Result<()> {
        if self.offset.abs() < SHRUNK_BEST {
            return Ok(());
        }
        let before = best(&self.inputs().collect::<Vec<_>>())?;
        if !before.is_finite() || before.abs() < swallowing::<I>() {
            return Ok(());
        }
        // A power of two keeps equal sums of masks equal.
        let (scale, least) =
            (I::of((SHRUNK_BEST / before.abs()).log2().floor().exp2()), I::of(LEAST_SHRUNK));
        for input in 0..self.given.len() {
            for line in 0..self.given[input].rows() {
                let scores = self.line_mut(Part { input, line, offset: 0 })?;
                for score in scores.iter_mut().filter(|score| score.abs() > least) {
                    *score = (score.abs() * scale).max(least).copysign(*score);
                }
            }
        }
        self.offset += before - best(&self.inputs().collect::<Vec<_>>())?;
        self.is_shrunk = true;
        Ok(())
    }

    /// The row's matrix of lines for each input.
    pub fn inputs(&self) -> impl Iterator<Item = MatRef<'_, I>> {
        (0..self.given.len()).map(|input| self.input(input))
    }

    fn input(&self, input: usize) -> MatRef<'_, I> {
        let given = self.given[input];
        match self.copies.get(input) {
            Some(Some(copy)) => copy.mat(given.rows(), given.cols()),
            _ => given,
        }
    }

    #[inline(never)]
    fn centre(&mut self, uses: usize, choice: &[Parts]) -> memory::Result<()> {
        let shift = shift(choice.iter().flat_map(|parts| {
            let scores = self.input(parts.first.input);
            parts.offsets().map(move |offset| scores.get(parts.first.line, offset))
        }));
        if shift == I::zero() {
            return Ok(());
        }
        self.offset += uses as f64 * shift.as_f64();
        for parts in choice {
            let line = self.line_mut(parts.first)?;
            parts.offsets().for_each(|offset| line[offset] -= shift);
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
