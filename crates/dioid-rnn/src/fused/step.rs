//! One round of the forward pass: the recurrent products, with the gates as their epilogue.

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::memory;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Real;

use super::Form;
use super::gates::{Round, Stage};
use super::products::{multiply, row_work};
use super::rows::{Rows, copy_rows};
use super::weights::Weights;

/// The vectors of units in a block of a step's product are a multiple of this, so that its columns
/// are whole tiles, whatever the number of gates.
const BLOCK_STEP: usize = 8;
/// The weights of such a block take about this many bytes.
const BLOCK_BYTES: usize = 256 << 10;

/// The products of a round, in blocks of units whose gates are finished while their sums are in cache.
pub struct Step<'a, T> {
    weights: &'a Weights<T>,
    units: usize,
    /// The width of `h`.
    outputs: usize,
    /// The vectors of units in a block.
    block: usize,
    q: Rows<T>,
    /// The projection, with room for its product.
    projection: Option<(&'a Packed<T>, Rows<T>)>,
    threads: Threads,
    /// Every other round takes the blocks in reverse, and so starts with weights that are in cache.
    reversed: bool,
}

impl<'a, T: Real> Step<'a, T> {
    pub fn new(
        form: &Form,
        weights: &'a Weights<T>,
        rows: usize,
        threads: Threads,
    ) -> memory::Result<Self> {
        let (units, lanes, gates) = (form.units, weights.level.lanes::<T>(), form.cell.gates());
        let alone = threads.count(row_work(rows).saturating_mul(form.round_weights())) == 1;
        let block = (BLOCK_BYTES / size_of::<T>()).div_ceil(gates * lanes * form.outputs);
        let block = if alone { block.next_multiple_of(BLOCK_STEP) } else { usize::MAX };
        let (block, threads) =
            (block.min(units.div_ceil(lanes)), if alone { Threads::ONE } else { threads });
        let q = Rows::new(rows, block * lanes * gates)?;
        let with_room = |projection| Rows::new(rows, form.outputs).map(|room| (projection, room));
        let projection = weights.projection.as_ref().map(with_room).transpose()?;
        Ok(Self {
            weights,
            units,
            outputs: form.outputs,
            block,
            q,
            projection,
            threads,
            reversed: false,
        })
    }

    /// Whether several threads share each product.
    pub fn is_shared(&self) -> bool {
        self.threads != Threads::ONE
    }

    /// The interleaved columns of `gates` gates.
    pub fn width(&self, gates: usize) -> usize {
        self.units.next_multiple_of(self.weights.level.lanes::<T>()) * gates
    }

    /// With `from_zero`, every row of `h` is zero, and one row's product serves them all.
    pub fn run(&mut self, round: &mut Round<'_, T>, from_zero: bool) {
        let rows = round.places.len();
        let direct = (&self.weights.recurrent, if from_zero { 1 } else { rows });
        self.stage(round, Stage::Direct, direct);
        if let Some(candidate) = &self.weights.candidate {
            self.stage(round, Stage::Candidate, (candidate, rows));
        }
        if let Some((projection, h)) = &mut self.projection {
            let m = round.next.as_ref().block(0..rows, 0..self.units);
            multiply(m, (projection, 0), h.top_mut(rows), Accum::Replace, self.threads);
            copy_rows(h.top(rows), &mut round.next);
        }
        self.reversed = !self.reversed;
    }

    fn stage(
        &mut self,
        round: &mut Round<'_, T>,
        stage: Stage,
        (weights, rows): (&Packed<T>, usize),
    ) {
        let (level, lanes) = (self.weights.level, self.weights.level.lanes::<T>());
        let gates = if stage == Stage::Direct { round.cell.direct_gates() } else { 1 };
        let vectors = self.units.div_ceil(lanes);
        let blocks = vectors.div_ceil(self.block);
        for index in 0..blocks {
            let start = self.block * if self.reversed { blocks - 1 - index } else { index };
            let block = start..vectors.min(start + self.block);
            let lhs = if stage == Stage::Direct { round.h } else { round.inner.as_ref() };
            let mut q = self.q.top_mut(rows).into_block(0..rows, 0..block.len() * lanes * gates);
            let (lhs, rhs) =
                (lhs.block(0..rows, 0..self.outputs), (weights, start * lanes * gates));
            multiply(lhs, rhs, q.reborrow(), Accum::Replace, self.threads);
            round.finish(level, stage, block, q.as_ref());
        }
    }
}
