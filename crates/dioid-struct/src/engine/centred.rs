//! One row's scores, after [`centring`](crate::centring) by the choices that its model lists.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;

use super::circuit::Part;
use super::{Model, Row};
use crate::centring::{is_ordinary, shift};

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
    /// A copy of each input that had something to take out. Most rows need none.
    copies: Vec<Option<Scratch<I>>>,
    /// What every structure's score has lost.
    pub offset: f64,
}

impl<'a, I: Real> Centred<'a, I> {
    pub fn new(model: &dyn Model, row: &Row, given: &'a [MatRef<'a, I>]) -> memory::Result<Self> {
        let mut centred = Self { given, copies: Vec::new(), offset: 0.0 };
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
