//! One round of the forward pass: the recurrent products, with the gates as their epilogue.

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::memory;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Real;
use dioid_cpu::tuning::rnn_block_bytes;

use super::gates::GateRound;
use super::products::{PaddedRows, copy_rows, multiply, row_work};
use super::weights::PackedWeights;
use crate::fused::plan::{GateStage, RnnPlan};

/// A block of units is a multiple of this many vectors, so that its columns are whole register tiles
/// whatever the number of gates.
const BLOCK_STEP: usize = 8;

/// The products of a round, in blocks of units whose gates are finished while their sums are in cache.
pub struct RoundProduct<'a, T> {
    plan: &'a RnnPlan,
    weights: &'a PackedWeights<T>,
    /// The vectors of units in a block.
    block: usize,
    q: PaddedRows<T>,
    /// The projection, with room for its product.
    projection: Option<(&'a Packed<T>, PaddedRows<T>)>,
    threads: Threads,
    /// Every other round takes the blocks in reverse, and so starts with weights that are in cache.
    reversed: bool,
}

impl<'a, T: Real> RoundProduct<'a, T> {
    pub fn new(
        plan: &'a RnnPlan,
        weights: &'a PackedWeights<T>,
        rows: usize,
        threads: Threads,
    ) -> memory::Result<Self> {
        let (lanes, gates) = (weights.level.lanes::<T>(), plan.cell.gates());
        let (mut block, mut threads) = (plan.units.div_ceil(lanes), threads);
        // Threads that share a round divide one block of all the units among themselves.
        if threads.count(row_work(rows).saturating_mul(plan.round_weights())) == 1 {
            let cached =
                (rnn_block_bytes() / size_of::<T>()).div_ceil(gates * lanes * plan.outputs);
            (block, threads) = (block.min(cached.next_multiple_of(BLOCK_STEP)), Threads::ONE);
        }
        let q = PaddedRows::new(rows, block * lanes * gates)?;
        let with_room =
            |projection| PaddedRows::new(rows, plan.outputs).map(|room| (projection, room));
        let projection = weights.projection.as_ref().map(with_room).transpose()?;
        Ok(Self { plan, weights, block, q, projection, threads, reversed: false })
    }

    /// Whether several threads share each product.
    pub fn is_shared(&self) -> bool {
        self.threads != Threads::ONE
    }

    /// With `from_zero`, every row of `h` is zero, and one row's product serves them all.
    pub fn run(&mut self, round: &mut GateRound<'_, T>, from_zero: bool) {
        let rows = round.live_steps.len();
        let distinct = if from_zero { 1 } else { rows };
        self.stage(round, GateStage::Direct, &self.weights.recurrent, distinct);
        if let Some(candidate) = &self.weights.candidate {
            self.stage(round, GateStage::Candidate, candidate, rows);
        }
        if let Some((projection, h)) = &mut self.projection {
            let m = round.next.as_ref().block(0..rows, 0..self.plan.units);
            multiply(m, projection, 0, h.top_mut(rows), Accum::Replace, self.threads);
            copy_rows(h.top(rows), &mut round.next);
        }
        self.reversed = !self.reversed;
    }

    fn stage(
        &mut self,
        round: &mut GateRound<'_, T>,
        stage: GateStage,
        rhs: &Packed<T>,
        rows: usize,
    ) {
        let (level, lanes) = (self.weights.level, self.weights.level.lanes::<T>());
        let gates = if stage == GateStage::Direct { round.cell.direct_gates() } else { 1 };
        let vectors = self.plan.units.div_ceil(lanes);
        let blocks = vectors.div_ceil(self.block);
        for index in 0..blocks {
            let start = self.block * if self.reversed { blocks - 1 - index } else { index };
            let block = start..vectors.min(start + self.block);
            let lhs = if stage == GateStage::Direct { round.h } else { round.inner.as_ref() };
            let lhs = lhs.block(0..rows, 0..self.plan.outputs);
            let mut q = self.q.top_mut(rows).into_block(0..rows, 0..block.len() * lanes * gates);
            multiply(lhs, rhs, start * lanes * gates, q.reborrow(), Accum::Replace, self.threads);
            round.finish(level, stage, block, q.as_ref());
        }
    }
}
