//! The backward pass: backpropagation through time.
//!
//! `dh` and `dc` are the cotangents of the states, and `δp` and `δq` are the gate deltas. Only the
//! product that carries `dh` to the step before is sequential. The gradients of the input and the
//! weights wait until a whole chunk has its deltas, and are then large products.
//!
//! ```text
//! for each direction, and each group of up to CHUNK rows
//!     dh, dc = the cotangents of the final states
//!     for each chunk of live steps, from the last
//!         for each run of rows, on threads
//!             for each round of the chunk, from the last
//!                 dh += the cotangents of the outputs that show this step
//!                 dh = dh · weight_hr                    if an LSTM projects
//!                 δp, δq, dc = cell'(planes, dh, dc)     `deltas.rs`
//!                 dh = δq · recurrent_kernelᵀ            a GRU adds this to dh * z
//!         add the chunk's products of δp and δq          `gradients.rs`
//!     dh0, dc0 = dh, dc
//! ```
//!
//! The sizes alone fix the groups and the chunks, and so the order of every sum. Threads only divide
//! the rows of a chunk, which share no sum until it is done.

use std::ops::Range;

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::Result;
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::ForwardContext;

use super::deltas::DeltaRound;
use super::gradients::{ChunkDeltas, DeltaColumns, LayerGradients};
use super::products::{AWAKE, PaddedRows, add_rows, copy_rows, group_count, multiply, row_work};
use super::schedule::{LiveMask, RoundChunk, Rounds};
use super::stored::Sequence;
use crate::cell::CellKind;
use crate::fused::plan::{GateStage, RnnPlan, padded};

/// The most live steps of a chunk. They are the terms of the weights' gradients, and this many are one
/// packed block (`KC`) of those products.
const CHUNK: usize = dioid_cpu::tuning::KC;

/// The inputs of `cx` are the forward pass's, its residual, and the cotangents of its outputs.
/// `pack(input, rows)` packs some rows of the transposed kernel that is input number `input`.
pub fn run<T: Real + FloatElement<Wide = T>>(
    plan: &RnnPlan,
    wanted: &[bool],
    live: &LiveMask<'_>,
    x: &Sequence<'_, T>,
    cotangent: &Sequence<'_, T>,
    pack: &dyn Fn(usize, Range<usize>) -> Result<Packed<T>>,
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let (rest, count) = (&cx.all_inputs()[plan.input_count()..], live.count(0..plan.rows));
    let (saved, mut finals) = (rest[0].values::<T>()?, Vec::new());
    for &state in &rest[2..] {
        finals.push(Sequence::new::<T>(state, true)?);
    }
    let mut gradients = LayerGradients::new(plan, wanted, count, cx)?;
    let mut deltas = PaddedRows::new(CHUNK.min(count), DeltaColumns::new(plan).m.end)?;
    let threads = AWAKE.count(CHUNK.min(count).saturating_mul(plan.step_work()));
    let (direct, width) = (plan.cell.direct_gates() * plan.units, plan.cell.gates() * plan.units);

    for direction in 0..plan.directions {
        let first = plan.weights(direction);
        let projection = plan.projection(direction).map(|input| pack(input, 0..plan.outputs));
        let input = gradients.x.as_ref().map(|_| pack(first, 0..width)).transpose()?;
        let mut sweep = DeltaSweep {
            plan,
            direction,
            level: Level::current(),
            cotangent,
            recurrent: pack(first + 1, 0..direct)?,
            candidate: pack(first + 1, direct..width)?,
            projection: projection.transpose()?,
            saved: &[],
            wants_h0: gradients.initial[0].is_some(),
        };
        // A round must fit in a chunk, which limits the rows of a group.
        for rows in live.groups(1, CHUNK) {
            let start = direction * plan.rows * plan.steps + live.count(0..rows.start);
            sweep.saved = &saved[start * plan.saved_width::<T>()..];
            // The schedule can only be walked forwards, so all its chunks are listed first.
            let mut schedule = Rounds::new(plan, live, direction, rows.clone());
            let mut chunks = memory::with_capacity(2 * live.count(rows.clone()) / CHUNK + 1)?;
            let mut chunk = RoundChunk::default();
            while schedule.next(CHUNK, &mut chunk) {
                chunks.push(std::mem::take(&mut chunk));
            }

            let zeros = || PaddedRows::zeros(rows.len(), padded::<T>(plan.units));
            let mut states = [zeros()?, zeros()?];
            for ((from, to), width) in finals.iter().zip(&mut states).zip(plan.state_widths()) {
                let to = to.all_mut().into_block(0..rows.len(), 0..width);
                from.gather_states(&schedule.order, direction, to);
            }
            parallel::in_pool(threads, || {
                chunks.iter().enumerate().rev().try_for_each(|(index, chunk)| {
                    let mut deltas = deltas.top_mut(chunk.live_steps.len());
                    sweep.chunk(chunk, index == 0, deltas.reborrow(), &mut states)?;
                    let (live_steps, deltas) = (&chunk.live_steps[..], deltas.as_ref());
                    let chunk = ChunkDeltas { plan, live_steps, deltas, x, saved: sweep.saved };
                    gradients.add(direction, &chunk, input.as_ref())
                })
            })?;
            gradients.set_initial(direction, &schedule.order, &states);
        }
    }
    Ok(())
}

/// What the rounds of one direction read.
struct DeltaSweep<'a, T> {
    plan: &'a RnnPlan,
    direction: usize,
    level: Level,
    /// The cotangent of the outputs.
    cotangent: &'a Sequence<'a, T>,
    /// The transposed recurrent kernel: the gates that read `h`, and the one that reads `r * h`.
    recurrent: Packed<T>,
    candidate: Packed<T>,
    /// `[P, H]`, which takes the cotangent of `h` to that of `m`.
    projection: Option<Packed<T>>,
    /// The residual, from the group's first row on.
    saved: &'a [T],
    wants_h0: bool,
}

/// One thread's run of rows through a chunk.
struct DeltaTask<'a, T> {
    /// For each round that has any of the rows, their live steps in the chunk and their deltas.
    rounds: Vec<(Range<usize>, MatMut<'a, T>)>,
    dh: MatMut<'a, T>,
    /// The cotangent of an LSTM's `c`, or of a GRU's `r * h`.
    inner: MatMut<'a, T>,
}

impl<T: Real> DeltaSweep<'_, T> {
    /// Fills a chunk's `deltas`, and takes the states' cotangents from its end to its start.
    fn chunk(
        &self,
        chunk: &RoundChunk,
        is_first: bool,
        deltas: MatMut<'_, T>,
        [dh, inner]: &mut [PaddedRows<T>; 2],
    ) -> memory::Result<()> {
        let rows = chunk.rounds[0].len();
        let work = (chunk.rounds.len() * row_work(rows)).saturating_mul(self.plan.round_weights());
        let parts = group_count(self.plan, rows, AWAKE.count(work));
        let mut tasks = divide(chunk, parts, deltas, [dh.top_mut(rows), inner.top_mut(rows)]);
        AWAKE.rows(parts, work.div_ceil(parts), &mut tasks[..], |_, tasks, threads| {
            tasks.iter_mut().try_for_each(|task| self.rounds(chunk, is_first, task, threads))
        })
    }

    fn rounds(
        &self,
        chunk: &RoundChunk,
        is_first: bool,
        task: &mut DeltaTask<'_, T>,
        threads: Threads,
    ) -> memory::Result<()> {
        let (RnnPlan { cell, layout, units, outputs, .. }, level) = (*self.plan, self.level);
        let (columns, mut room) = (DeltaColumns::new(self.plan), Scratch::new(padded::<T>(units))?);
        for (index, (live_steps, deltas)) in task.rounds.iter_mut().enumerate().rev() {
            let (rows, live_steps) = (0..live_steps.len(), &chunk.live_steps[live_steps.clone()]);
            // A step shows in several slots if steps that are not live repeat its output.
            for (rank, step) in live_steps.iter().enumerate() {
                for slot in step.slots.clone() {
                    let term = &mut room[..outputs];
                    self.cotangent.read(step.row, slot, self.direction * outputs, term);
                    add_rows(level, room.mat(1, outputs), &mut task.dh.row(rank)[..outputs]);
                }
            }
            if let Some(projection) = &self.projection {
                // The cotangent of `h` is kept beside the deltas, and that of `m` takes its place.
                let mut dh = deltas.block(rows.clone(), columns.dh.clone());
                copy_rows(task.dh.as_ref().block(rows.clone(), 0..outputs), &mut dh);
                let dm = task.dh.block(rows.clone(), 0..units);
                multiply(dh.as_ref(), projection, 0, dm, Accum::Replace, threads);
            }
            let mut round = DeltaRound {
                cell,
                blocks: layout.blocks(cell),
                units,
                saved: self.saved,
                live_steps,
                dh: task.dh.row_block(rows.clone()),
                inner: task.inner.row_block(rows.clone()),
                deltas: deltas.reborrow(),
                m: self.projection.as_ref().map(|_| columns.m.start),
                room: &mut room,
            };
            if cell.kind == CellKind::ResetBefore {
                // The reset gate's delta needs the cotangent of `r * h`, which takes a product.
                round.reverse(level, GateStage::Candidate);
                let deltas = round.deltas.as_ref().block(rows.clone(), columns.candidate.clone());
                let sums = round.inner.block(rows.clone(), 0..units);
                multiply(deltas, &self.candidate, 0, sums, Accum::Replace, threads);
            }
            round.reverse(level, GateStage::Direct);

            // The product of the very first round serves only the gradient of `h0`.
            if self.wants_h0 || !is_first || index > 0 {
                let deltas = round.deltas.as_ref().block(rows.clone(), columns.direct.clone());
                let accum = if cell.is_lstm() { Accum::Replace } else { Accum::Add };
                let dh = round.dh.block(rows, 0..outputs);
                multiply(deltas, &self.recurrent, 0, dh, accum, threads);
            }
        }
        Ok(())
    }
}

/// Cuts a chunk's rows into `parts` runs with about as many live steps each. Long rows come first, so
/// the first runs have fewer of them.
fn divide<'a, T: Real>(
    chunk: &RoundChunk,
    parts: usize,
    mut deltas: MatMut<'a, T>,
    [mut dh, mut inner]: [MatMut<'a, T>; 2],
) -> Vec<DeltaTask<'a, T>> {
    let steps_before =
        |rank: usize| -> usize { chunk.rounds.iter().map(|round| round.len().min(rank)).sum() };
    let (mut tasks, mut start) = (Vec::with_capacity(parts), 0);
    for part in 1..=parts {
        let (goal, rows) = (chunk.live_steps.len() * part / parts, chunk.rounds[0].len());
        let end = match part < parts {
            true => (start..rows).find(|&rank| steps_before(rank) >= goal).unwrap_or(rows),
            false => rows,
        };
        let (own_dh, own_inner);
        ((own_dh, dh), (own_inner, inner)) =
            (dh.split_rows(end - start), inner.split_rows(end - start));
        let rounds = Vec::with_capacity(chunk.rounds.len());
        tasks.push(DeltaTask { rounds, dh: own_dh, inner: own_inner });
        start = end;
    }
    for round in &chunk.rounds {
        let mut start = round.start;
        for task in &mut tasks {
            let (len, own);
            len = task.dh.rows().min(round.end - start);
            (own, deltas) = deltas.split_rows(len);
            task.rounds.extend((len > 0).then_some((start..start + len, own)));
            start += len;
        }
    }
    tasks
}
