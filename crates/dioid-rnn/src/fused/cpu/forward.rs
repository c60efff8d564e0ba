//! The forward pass.
//!
//! ```text
//! for each direction and each group of rows      a task, which never waits for another
//!     for each chunk of about RNN_PROJECTED_ROWS live steps
//!         p = x · kernel                          one product for the whole chunk
//!         for each round of the chunk
//!             for each block of units             `step.rs`
//!                 q = h · recurrent_kernel
//!                 c, h = cell(p + q + bias, c, h) `gates.rs`, while `q` is in cache
//!             round each `h` into the outputs
//! ```

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::contract::Accum;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::simd::Real;
use dioid_cpu::tuning::RNN_PROJECTED_ROWS;
use dioid_tensor::Result;
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::ForwardContext;

use super::gates::GateRound;
use super::products::{PaddedRows, group_count, multiply, row_work};
use super::schedule::{LiveMask, RoundChunk, Rounds};
use super::step::RoundProduct;
use super::stored::{Sequence, Writer};
use super::weights::PackedWeights;
use crate::fused::plan::{Optional, RnnPlan, padded};

/// The most rows of a task. More would only push its states and sums out of L2.
const MOST_ROWS: usize = RNN_PROJECTED_ROWS / 2;

/// One direction of some rows, with its parts of the outputs.
struct ForwardTask<'a, T> {
    plan: &'a RnnPlan,
    live: &'a LiveMask<'a>,
    x: &'a Sequence<'a, T>,
    /// `h0` and `c0`.
    initial: &'a [Option<Sequence<'a, T>>; 2],
    direction: usize,
    rows: Range<usize>,
    weights: &'a PackedWeights<T>,
    write: Writer<'a, T>,
    /// The final `h` and `c`. The second is empty for a GRU.
    finals: [&'a mut [T]; 2],
    /// The residual, which is empty unless a backward pass will read it.
    saved: &'a mut [T],
}

/// The multiply-adds of one direction.
fn work(plan: &RnnPlan, live: &LiveMask<'_>) -> usize {
    let rounds = live.count(0..plan.rows).div_ceil(plan.rows);
    rounds.saturating_mul(row_work(plan.rows)).saturating_mul(plan.step_work())
}

/// The rows of each task of a direction.
pub fn row_groups(plan: &RnnPlan, live: &LiveMask<'_>) -> Vec<Range<usize>> {
    let threads = Threads::ALL.count(work(plan, live).saturating_mul(plan.directions));
    live.groups(group_count(plan, plan.rows, threads.div_ceil(plan.directions)), MOST_ROWS)
}

/// Runs a task for each of the `writers`, which take the outputs.
pub fn run<T: Real + FloatElement<Wide = T>>(
    plan: &RnnPlan,
    live: &LiveMask<'_>,
    x: &Sequence<'_, T>,
    weights: &[Arc<PackedWeights<T>>],
    groups: &[Range<usize>],
    writers: Vec<Writer<'_, T>>,
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let inputs = cx.all_inputs();
    let state = |which| plan.input(which).map(|at| Sequence::new::<T>(inputs[at], true));
    let initial = &[state(Optional::Hidden).transpose()?, state(Optional::Memory).transpose()?];
    let (mut h, mut c) = (cx.output(1)?, if plan.cell.is_lstm() { cx.output(2)? } else { &mut [] });
    let (mut saved, saved_width) = (cx.extra(0)?.unwrap_or_default(), plan.saved_width::<T>());

    let (mut tasks, mut writers) = (memory::with_capacity(writers.len())?, writers.into_iter());
    for (direction, weights) in weights.iter().enumerate() {
        let mut saved = take(&mut saved, plan.rows * plan.steps * saved_width);
        for (rows, write) in groups.iter().cloned().zip(&mut writers) {
            let finals =
                [take(&mut h, rows.len() * plan.outputs), take(&mut c, rows.len() * plan.units)];
            let saved = take(&mut saved, live.count(rows.clone()) * saved_width);
            let task = ForwardTask {
                plan,
                live,
                x,
                initial,
                direction,
                rows,
                weights,
                write,
                finals,
                saved,
            };
            tasks.push(task);
        }
    }
    let work = work(plan, live).div_ceil(groups.len());
    Ok(Threads::ALL.rows(tasks.len(), work, &mut tasks[..], |_, tasks, threads| {
        let busy = threads.count(row_work(plan.rows).saturating_mul(plan.step_work()));
        parallel::in_pool(busy, || tasks.iter_mut().try_for_each(|task| task.run(threads)))
    })?)
}

/// Cuts `len` values off the front of `all`, or none if it is empty.
fn take<'a, T>(all: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    all.split_off_mut(..len).unwrap_or_default()
}

/// A chunk, with a row of `x` and of `p` for each of its live steps.
struct ProjectedChunk<T> {
    chunk: RoundChunk,
    x: PaddedRows<T>,
    p: PaddedRows<T>,
}

/// The states of a task's rows, longest row first.
struct RowStates<T> {
    /// A round reads the first and writes the second, and then they change places.
    h: [PaddedRows<T>; 2],
    /// An LSTM's `c`, or room for a GRU's `r * h`.
    inner: PaddedRows<T>,
    /// The rounds so far.
    rounds: usize,
    /// Room for one step's planes, if no residual is kept.
    planes: Scratch<T>,
}

impl<T: Real> ForwardTask<'_, T> {
    fn run(&mut self, threads: Threads) -> memory::Result<()> {
        let Self { plan, live, x, direction, weights, .. } = *self;
        let (rows, widths) = (self.rows.len(), plan.state_widths());
        let mut schedule = Rounds::new(plan, live, direction, self.rows.clone());

        let zeros = || PaddedRows::zeros(rows, padded::<T>(plan.units));
        let planes = Scratch::new(if self.saved.is_empty() { plan.saved_width::<T>() } else { 0 })?;
        let mut state = RowStates { h: [zeros()?, zeros()?], inner: zeros()?, rounds: 0, planes };
        for (which, to) in [&mut state.h[0], &mut state.inner].into_iter().enumerate() {
            if let Some(initial) = &self.initial[which] {
                let to = to.all_mut().into_block(0..rows, 0..widths[which]);
                initial.gather_states(&schedule.order, direction, to);
            }
        }

        let mut product = RoundProduct::new(plan, weights, rows, threads)?;
        let (count, width) = (live.count(self.rows.clone()), weights.width(plan));
        let most = RNN_PROJECTED_ROWS.min(count);
        let empty = || -> memory::Result<_> {
            let (x, p) = (PaddedRows::new(most, plan.inputs)?, PaddedRows::new(most, width)?);
            Ok(ProjectedChunk { chunk: RoundChunk::default(), x, p })
        };
        // After the last chunk, this gives an empty one.
        let mut project_next = |to: &mut ProjectedChunk<T>| {
            schedule.next(most, &mut to.chunk);
            let len = to.chunk.live_steps.len();
            x.gather(&to.chunk.live_steps, to.x.top_mut(len));
            multiply(to.x.top(len), &weights.input, 0, to.p.top_mut(len), Accum::Replace, threads);
        };
        // Threads that cannot share a round can still project the next chunk meanwhile.
        let has_spare_thread = !product.is_shared()
            && count > RNN_PROJECTED_ROWS
            && threads.count((RNN_PROJECTED_ROWS * width).saturating_mul(plan.inputs)) > 1;
        let (mut current, mut ahead) = (empty()?, has_spare_thread.then(empty).transpose()?);
        project_next(&mut current);
        while !current.chunk.live_steps.is_empty() {
            let mut rounds = || self.rounds(&current, &mut product, &mut state);
            if let Some(ahead) = &mut ahead {
                parallel::beside(rounds, || project_next(ahead));
                std::mem::swap(&mut current, ahead);
            } else {
                rounds();
                project_next(&mut current);
            }
        }

        for (rank, &row) in schedule.order.iter().enumerate() {
            // A row's `h` stays where its last round put it, while the two buffers go on swapping.
            let h = &state.h[(state.rounds - live.count(row..row + 1)) % 2];
            for ((from, out), width) in [h, &state.inner].iter().zip(&mut self.finals).zip(widths) {
                let start = (row - self.rows.start) * width;
                if let Some(out) = out.get_mut(start..start + width) {
                    out.copy_from_slice(&from.top(rows).row(rank)[..width]);
                }
            }
        }
        Ok(())
    }

    /// Runs the rounds of a chunk, and writes their outputs.
    fn rounds(
        &mut self,
        ProjectedChunk { chunk, p, .. }: &ProjectedChunk<T>,
        product: &mut RoundProduct<'_, T>,
        state: &mut RowStates<T>,
    ) {
        let (plan, p, keeps) = (self.plan, p.top(chunk.live_steps.len()), !self.saved.is_empty());
        let (row_stride, slot_stride) =
            if plan.time_major { (1, self.rows.len()) } else { (plan.slots(), 1) };
        for range in &chunk.rounds {
            let (live_steps, [old, new]) = (&chunk.live_steps[range.clone()], &mut state.h);
            let mut round = GateRound {
                cell: plan.cell,
                p: p.row_block(range.start..p.rows()),
                bias: &self.weights.bias,
                h: old.top(live_steps.len()),
                next: new.top_mut(live_steps.len()),
                inner: state.inner.top_mut(live_steps.len()),
                saved: if keeps { self.saved } else { &mut state.planes },
                keeps,
                live_steps,
            };
            product.run(&mut round, state.rounds == 0 && self.initial[0].is_none());
            for (rank, step) in live_steps.iter().enumerate() {
                for slot in step.slots.clone() {
                    let at = (step.row - self.rows.start) * row_stride + slot * slot_stride;
                    (self.write)(at, &round.next.row(rank)[..plan.outputs]);
                }
            }
            std::mem::swap(old, new);
            state.rounds += 1;
        }
    }
}
