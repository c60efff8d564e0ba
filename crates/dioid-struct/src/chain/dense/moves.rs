//! A matrix with a value for each transition, as the sweeps hold it: dense `[from, to]`, or in [`Blocks`].

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::contract::{Arithmetic, Contraction, MaxPlus, Packed, Plain};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::transpose::transpose;

use super::panels;
use crate::chain::blocks::{Blocks, PANEL, Panel};
use crate::chain::row::{ChainRow, TransitionForm};

/// How such a matrix is laid out, for rows like this one.
#[derive(Clone)]
pub struct MoveLayout(pub ChainRow);

impl MoveLayout {
    #[inline(always)]
    pub fn blocks(&self) -> Option<&Arc<Blocks>> {
        self.0.blocks.as_ref()
    }

    /// The number of values.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.blocks().map_or(self.0.tags.saturating_mul(self.0.tags), |blocks| blocks.len())
    }

    /// The number of values in a matrix of the input, unless that has this layout itself.
    pub fn given_len(&self) -> Option<usize> {
        match self.0.form {
            TransitionForm::Banded { lu, ld } => Some(self.0.tags * (lu + ld + 1) as usize),
            _ => self.blocks().map(|_| self.0.tags * self.0.tags),
        }
    }

    /// Calls `f` with the tags that each value leads from and to, and its place.
    #[inline(always)]
    pub fn for_values(&self, mut f: impl FnMut(usize, usize, usize)) {
        let tags = self.0.tags;
        match self.blocks() {
            Some(blocks) => blocks.for_values(f),
            None => {
                (0..tags).for_each(|from| (0..tags).for_each(|to| f(from, to, from * tags + to)))
            }
        }
    }

    /// Calls `f` with the place of each transition here, and in a matrix of the input.
    pub fn for_given(&self, mut f: impl FnMut(usize, usize)) {
        self.for_values(|from, to, place| {
            self.0.transition(1, from, to).into_iter().for_each(|part| f(place, part.offset))
        });
    }

    /// The score of a transition.
    #[inline(always)]
    pub fn score<T: Real>(&self, scores: &[T], from: usize, to: usize) -> T {
        match self.blocks() {
            Some(blocks) => blocks.place(from, to).map_or(T::neg_infinity(), |place| scores[place]),
            None => scores[from * self.0.tags + to],
        }
    }

    /// The runs of values that are lines into the same tags: those tags, which may go past the last, and the run.
    pub fn strips(&self) -> Vec<(Range<usize>, Range<usize>)> {
        let strip = |Panel { tags, values, .. }| (tags.start..tags.start + PANEL, values);
        match self.blocks() {
            Some(blocks) => blocks.panels().map(strip).collect(),
            None => vec![(0..self.0.tags, 0..self.len())],
        }
    }

    /// Writes `lhsᵀ rhs`, whose operands have a column for each tag.
    pub fn outer<T: Real>(
        &self,
        [lhs, rhs]: [MatRef<'_, T>; 2],
        out: &mut [T],
        threads: Threads,
    ) -> Result<()> {
        let Some(blocks) = self.blocks() else {
            let out = MatMut::new(out, self.0.tags, self.0.tags);
            return Contraction::new(&Plain(Arithmetic), &lhs.t(), &rhs)
                .threads(threads)
                .write(out);
        };
        panels::outer(blocks, [lhs, rhs], out, threads)
    }
}

/// Such a matrix, as the right operand of many products.
pub enum Operand<T> {
    Dense(Packed<T>),
    Sparse(Arc<Blocks>, Scratch<T>),
}

impl<T: Real> Operand<T> {
    pub fn new(layout: &MoveLayout, values: &[T]) -> Result<Self> {
        let Some(blocks) = layout.blocks() else {
            return Packed::new(&MatRef::new(values, layout.0.tags, layout.0.tags))
                .map(Self::Dense);
        };
        let mut copy = Scratch::new(values.len())?;
        copy.copy_from_slice(values);
        Ok(Self::Sparse(Arc::clone(blocks), copy))
    }

    /// The transpose, for real products.
    pub fn transposed(layout: &MoveLayout, values: &[T]) -> Result<Self> {
        let Some(blocks) = layout.blocks() else {
            let matrix = MatRef::new(values, layout.0.tags, layout.0.tags);
            return Packed::new(&matrix.t()).map(Self::Dense);
        };
        let transposed = blocks.transposed()?;
        let mut copy = Scratch::filled(transposed.len(), T::zero())?;
        for Panel { tags, sources, values: own } in blocks.panels() {
            for (&from, line) in sources.iter().zip(values[own].chunks_exact(PANEL)) {
                let first =
                    transposed.place(tags.start, from).expect("the transpose covers each line");
                let places = copy[first..].iter_mut().step_by(PANEL).take(tags.len());
                places.zip(line).for_each(|(place, &value)| *place = value);
            }
        }
        Ok(Self::Sparse(Arc::new(transposed), copy))
    }

    /// Multiplies the states of some rows by it, in the real semiring or with `MAX` in max-plus.
    #[inline]
    pub fn multiply<const MAX: bool>(
        &self,
        lhs: MatRef<'_, T>,
        out: &mut [T],
        threads: Threads,
    ) -> Result<()> {
        let out = MatMut::new(out, lhs.rows(), lhs.cols());
        match self {
            Self::Dense(packed) if MAX => {
                Contraction::prepacked(&Plain(MaxPlus), &lhs, packed).threads(threads).write(out)
            }
            Self::Dense(packed) => {
                Contraction::prepacked(&Plain(Arithmetic), &lhs, packed).threads(threads).write(out)
            }
            Self::Sparse(blocks, values) => {
                panels::product::<T, MAX>(blocks, lhs, values, out, threads)
            }
        }
    }
}

/// The transitions into each tag, side by side, from its first source to its last.
pub struct Columns<T> {
    pub values: Scratch<T>,
    /// The tags whose columns have the same sources, and for each such run those sources and its first value.
    width: usize,
    runs: Vec<(Range<usize>, usize)>,
}

impl<T: Real> Columns<T> {
    pub fn new(layout: &MoveLayout, scores: &[T]) -> Result<Self> {
        let tags = layout.0.tags;
        let Some(blocks) = layout.blocks() else {
            let mut values = Scratch::matrix(tags, tags)?;
            transpose(
                Level::current(),
                MatRef::new(scores, tags, tags),
                values.mat_mut(tags, tags),
            );
            return Ok(Self { values, width: tags, runs: vec![(0..tags, 0)] });
        };
        let (mut runs, mut len) = (Vec::new(), 0);
        for Panel { sources, .. } in blocks.panels() {
            let hull = sources.first().zip(sources.last()).map_or(0..0, |(&a, &b)| a..b + 1);
            runs.push((hull.clone(), len));
            len += hull.len() * PANEL;
        }
        let mut columns =
            Self { values: Scratch::filled(len, T::neg_infinity())?, width: PANEL, runs };
        blocks.for_values(|from, to, place| {
            let at = columns.place(from, to);
            columns.values[at] = scores[place];
        });
        Ok(columns)
    }

    /// The sources of a tag's column, and the places of its values.
    #[inline(always)]
    pub fn of(&self, tag: usize) -> (Range<usize>, Range<usize>) {
        let (sources, first) = &self.runs[tag / self.width];
        let first = first + tag % self.width * sources.len();
        (sources.clone(), first..first + sources.len())
    }

    /// The place of a transition that lies in a column.
    pub fn place(&self, from: usize, to: usize) -> usize {
        let (sources, places) = self.of(to);
        places.start + from - sources.start
    }
}
