//! A matrix of transitions that a row's steps share, with its exponentials.

use std::sync::OnceLock;

use dioid_cpu::contract::{Order, Packed, Transposed};
use dioid_cpu::logspace::{Exponentials, Scale};
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{self, Level, Real};
use dioid_cpu::{dispatch, reduce};

use super::moves::{Columns, MoveLayout, Operand};
use super::scores::ChainScores;
use super::trellis::far;
use crate::chain::blocks::PANEL;

pub struct Transitions<'a, T> {
    pub layout: &'a MoveLayout,
    pub scores: &'a [T],
    /// Each column's maximum, and 0 up to a whole panel. It is NaN if the column has a NaN, or a score that is too
    /// high for the sweeps.
    pub maxima: Scratch<T>,
    columns: OnceLock<Result<Columns<T>>>,
}

impl<'a, T: Real> Transitions<'a, T> {
    pub fn new(scores: &'a ChainScores<'_, T>, row: usize) -> Result<Self> {
        let (layout, values) = (&scores.layout, scores.transitions(row, 1));
        let mut maxima = Scratch::filled(scores.tags.next_multiple_of(PANEL), T::zero())?;
        for (tags, strip) in layout.strips() {
            let lines = MatRef::new(&values[strip.clone()], strip.len() / tags.len(), tags.len());
            reduce::rows_of(Level::current(), &reduce::MAX, &lines.t(), 0, &mut maxima[tags])?;
        }
        maxima.iter_mut().filter(|top| **top > far()).for_each(|top| *top = T::nan());
        Ok(Self { layout, scores: values, maxima, columns: OnceLock::new() })
    }

    /// They are made on their first use.
    pub fn columns(&self) -> Result<&Columns<T>> {
        let columns = self.columns.get_or_init(|| Columns::new(self.layout, self.scores));
        columns.as_ref().map_err(|error| *error)
    }

    /// `exp(scores - maxima)`.
    pub fn exponentials(&self, scale: Scale) -> Result<Scratch<T>> {
        let mut all = Scratch::new(self.scores.len())?;
        for (tags, strip) in self.layout.strips() {
            let lines = self.scores[strip.clone()].chunks_exact(tags.len());
            dispatch!(Level::current(), |isa| {
                for (scores, out) in lines.zip(all[strip].chunks_exact_mut(tags.len())) {
                    simd::map(
                        isa,
                        [scores, &self.maxima[tags.clone()]],
                        out,
                        #[inline(always)]
                        |[score, top]| scale.exponential(score, top),
                    );
                }
            });
        }
        Ok(all)
    }

    /// The operand of a forward sweep's products, or with [`Scale::Weights`] that of a backward one's.
    pub fn operand(&self, scale: Scale) -> Result<Operand<T>> {
        let (tags, is_forward) = (self.layout.0.tags, scale == Scale::Factors);
        if self.layout.blocks().is_some() {
            let make = if is_forward { Operand::new } else { Operand::transposed };
            return make(self.layout, &self.exponentials(scale)?);
        }
        let (scores, shifts) = (&MatRef::new(self.scores, tags, tags), &self.maxima[..tags]);
        let source = Exponentials { scores, shifts, shifts_of: Order::Cols, scale };
        let packed =
            if is_forward { Packed::new(&source) } else { Packed::new(&Transposed(&source)) };
        packed.map(Operand::Dense)
    }
}
