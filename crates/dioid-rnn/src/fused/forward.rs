//! The forward pass. Each direction of each group of rows is a task that runs from start to end
//! without waiting for another.

use std::ops::Range;

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::ForwardContext;

use super::gates::{Round, Stage};
use super::products::{multiply, row_work};
use super::schedule::{Chunk, Live, Walk};
use super::sequence::{Rows, Sequence};
use super::weights::{Prepared, Weights};
use super::{Form, Optional, padded};

/// The live steps whose inputs are projected in one product. At this height it runs at full speed.
const CHUNK: usize = 192;
/// The vectors of units in a block of a step's product are a multiple of this, so that its columns
/// are whole tiles, whatever the number of gates.
const BLOCK_STEP: usize = 8;
/// The weights of such a block take about this many bytes.
const BLOCK_BYTES: usize = 256 << 10;

/// What every task reads.
struct Shared<'a, F: FloatElement> {
    form: &'a Form,
    live: &'a Live<'a>,
    x: Sequence<'a, F>,
    /// `h0` and `c0`.
    initial: [Option<Sequence<'a, F::Wide>>; 2],
}

/// One direction of some rows, with its parts of the outputs.
struct Task<'a, F: FloatElement> {
    direction: usize,
    rows: Range<usize>,
    weights: &'a Weights<F::Wide>,
    /// `H` values for each row and slot, in the order of the tensor.
    outputs: Vec<&'a mut [F]>,
    /// The final `h` and `c`. The second is empty for a GRU.
    states: [&'a mut [F::Wide]; 2],
    saved: &'a mut [F::Wide],
}

pub fn run<F: FloatElement>(
    form: &Form,
    prepared: &[Option<Prepared>],
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let Form { rows, steps, units, directions, .. } = *form;
    if rows == 0 {
        return Ok(());
    }
    let live = Live::read(form, cx)?;
    let state = |which| form.input(which).map(|input| Sequence::of_states(cx.input(input)?));
    let initial = [state(Optional::Hidden).transpose()?, state(Optional::Memory).transpose()?];
    let x = Sequence::<F>::new(cx.input(0)?, form.time_major)?;
    let shared = Shared { form, live: &live, x, initial };

    let mut own = [None, None];
    let mut weights = Vec::with_capacity(directions);
    for (direction, (prepared, own)) in prepared.iter().zip(&mut own).enumerate() {
        weights.push(match prepared.as_ref().and_then(|prepared| prepared.downcast_ref()) {
            Some(weights) => weights,
            None => &*own.insert(Weights::read::<F>(form, cx, direction)?),
        });
    }

    let count = live.count(0..rows);
    let work = count.div_ceil(rows).saturating_mul(row_work(rows)).saturating_mul(form.step_work());
    let threads = Threads::ALL.count(work.saturating_mul(directions));
    let groups = live.groups(row_groups(form, threads.div_ceil(directions)));
    let mut finals = [cx.output(1)?, if form.cell.is_lstm() { cx.output(2)? } else { &mut [] }];
    let mut saved = cx.extra(0)?.unwrap_or_default();
    let mut tasks = memory::with_capacity(directions * groups.len())?;
    for (direction, weights) in weights.into_iter().enumerate() {
        let mut saved = take(&mut saved, rows * steps * form.saved_width::<F::Wide>());
        for rows in &groups {
            tasks.push(Task {
                direction,
                rows: rows.clone(),
                weights,
                outputs: memory::with_capacity(rows.len() * form.slots())?,
                states: finals.each_mut().map(|all| take(all, rows.len() * units)),
                saved: take(&mut saved, live.count(rows.clone()) * form.saved_width::<F::Wide>()),
            });
        }
    }
    let writes_all = count == rows * steps && steps > 0;
    let outputs = if writes_all { cx.output::<F>(0)? } else { cx.zeroed_output(0)? };
    deal(form, &groups, outputs, &mut tasks);

    let work = work.div_ceil(groups.len());
    Threads::ALL.rows(tasks.len(), work, &mut tasks[..], |_, tasks, threads| {
        let busy = threads.count(row_work(rows).saturating_mul(form.step_work()));
        parallel::in_pool(busy, || tasks.iter_mut().try_for_each(|task| task.run(&shared, threads)))
    })?;
    Ok(())
}

/// Into how many groups `threads` threads should cut the rows. Each group reads all the weights at
/// every step, so if those are large enough to share a step, a group must be worth that.
pub fn row_groups(form: &Form, threads: usize) -> usize {
    let weights = (form.cell.gates() * form.units).saturating_mul(form.units);
    let shares_steps = Threads::ALL.count(row_work(1).saturating_mul(weights)) > 1;
    threads.min(if shares_steps { form.rows / row_work(1) } else { form.rows }).max(1)
}

/// Cuts `len` values off the front of `all`, or none if it is empty.
fn take<'a, T>(all: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    all.split_off_mut(..len).unwrap_or_default()
}

/// Hands each `H` values of the outputs to the task that writes them.
fn deal<'a, F: FloatElement>(
    form: &Form,
    groups: &[Range<usize>],
    outputs: &'a mut [F],
    tasks: &mut [Task<'a, F>],
) {
    let mut pieces = outputs.chunks_exact_mut(form.units);
    let (outer, inner) = if form.time_major { (form.slots(), 1) } else { (1, form.slots()) };
    for _ in 0..outer {
        for (group, rows) in groups.iter().enumerate() {
            for _ in 0..rows.len() * inner {
                for direction in 0..form.directions {
                    tasks[direction * groups.len() + group].outputs.extend(pieces.next());
                }
            }
        }
    }
}

impl<F: FloatElement> Task<'_, F> {
    fn run(&mut self, shared: &Shared<'_, F>, threads: Threads) -> memory::Result<()> {
        let (Shared { form, live, x, initial }, weights) = (shared, self.weights);
        let (Form { cell, inputs, units, .. }, rows) = (**form, self.rows.len());
        let mut walk = Walk::new(form, live, self.direction, self.rows.clone());

        // A round reads one of the two `h` and writes the other.
        let state = || Rows::zeros(rows, padded::<F::Wide>(units));
        let (mut h, mut inner) = ([state()?, state()?], state()?);
        for (initial, state) in initial.iter().zip([&mut h[0], &mut inner]) {
            let Some(initial) = initial else { continue };
            for (rank, &row) in walk.order.iter().enumerate() {
                initial.read(row, self.direction, 0, &mut state.all_mut().row(rank)[..units]);
            }
        }

        let keeps = !self.saved.is_empty();
        let mut room = Scratch::new(if keeps { 0 } else { form.saved_width::<F::Wide>() })?;
        let saved = if keeps { &mut *self.saved } else { &mut room };
        let mut step = Step::new(form, weights, rows, threads)?;
        let most = CHUNK.max(rows).min(live.count(self.rows.clone()));
        let (mut xs, mut p) =
            (Rows::new(most, inputs)?, Rows::new(most, step.width(cell.gates()))?);
        let (mut chunk, mut parity, mut from_zero) = (Chunk::default(), 0, initial[0].is_none());
        while walk.next(most, &mut chunk) {
            let count = chunk.places.len();
            let (mut gathered, mut p) = (xs.top_mut(count), p.top_mut(count));
            for (i, place) in chunk.places.iter().enumerate() {
                x.read(place.row, place.time, 0, gathered.row(i));
            }
            multiply(gathered.as_ref(), (&weights.input, 0), p.reborrow(), Accum::Replace, threads);

            for range in &chunk.rounds {
                let (places, [even, odd]) = (&chunk.places[range.clone()], &mut h);
                let (old, new) = if parity == 0 { (even, odd) } else { (odd, even) };
                let mut round = Round {
                    cell,
                    p: p.as_ref().row_block(range.start..count),
                    bias: &weights.bias,
                    h: old.top(places.len()),
                    next: new.top_mut(places.len()),
                    inner: inner.top_mut(places.len()),
                    saved,
                    keeps,
                    places,
                };
                step.run(&mut round, from_zero);
                for (rank, place) in places.iter().enumerate() {
                    let row = place.row - self.rows.start;
                    for slot in place.slots.clone() {
                        let at = if form.time_major {
                            slot * rows + row
                        } else {
                            row * form.slots() + slot
                        };
                        F::narrow_slice(&round.next.row(rank)[..units], self.outputs[at]);
                    }
                }
                (parity, from_zero) = (1 - parity, false);
            }
        }

        for (rank, &row) in walk.order.iter().enumerate() {
            let start = (row - self.rows.start) * units;
            for (state, out) in
                [&h[live.count(row..row + 1) % 2], &inner].iter().zip(&mut self.states)
            {
                if let Some(out) = out.get_mut(start..start + units) {
                    out.copy_from_slice(&state.top(rows).row(rank)[..units]);
                }
            }
        }
        Ok(())
    }
}

/// The products of a round, in blocks of units whose gates are finished while their sums are in cache.
struct Step<'a, T> {
    weights: &'a Weights<T>,
    units: usize,
    /// The vectors of units in a block.
    block: usize,
    q: Rows<T>,
    threads: Threads,
    /// Every other round takes the blocks in reverse, and so starts with weights that are in cache.
    reversed: bool,
}

impl<'a, T: Real> Step<'a, T> {
    fn new(
        form: &Form,
        weights: &'a Weights<T>,
        rows: usize,
        threads: Threads,
    ) -> memory::Result<Self> {
        let (units, lanes, gates) = (form.units, weights.level.lanes::<T>(), form.cell.gates());
        let alone = threads.count(row_work(rows) * gates * units * units) == 1;
        let block = (BLOCK_BYTES / size_of::<T>()).div_ceil(gates * lanes * units);
        let block = if alone { block.next_multiple_of(BLOCK_STEP) } else { usize::MAX };
        let (block, threads) =
            (block.min(units.div_ceil(lanes)), if alone { Threads::ONE } else { threads });
        let q = Rows::new(rows, block * lanes * gates)?;
        Ok(Self { weights, units, block, q, threads, reversed: false })
    }

    /// The interleaved columns of `gates` gates.
    fn width(&self, gates: usize) -> usize {
        self.units.next_multiple_of(self.weights.level.lanes::<T>()) * gates
    }

    /// With `from_zero`, every row of `h` is zero, and one row's product serves them all.
    fn run(&mut self, round: &mut Round<'_, T>, from_zero: bool) {
        let rows = round.places.len();
        self.stage(round, Stage::Direct, &self.weights.recurrent, if from_zero { 1 } else { rows });
        if let Some(candidate) = &self.weights.candidate {
            self.stage(round, Stage::Candidate, candidate, rows);
        }
        self.reversed = !self.reversed;
    }

    fn stage(&mut self, round: &mut Round<'_, T>, stage: Stage, weights: &Packed<T>, rows: usize) {
        let (level, lanes) = (self.weights.level, self.weights.level.lanes::<T>());
        let gates = if stage == Stage::Direct { round.cell.direct_gates() } else { 1 };
        let vectors = self.units.div_ceil(lanes);
        let blocks = vectors.div_ceil(self.block);
        for index in 0..blocks {
            let start = self.block * if self.reversed { blocks - 1 - index } else { index };
            let block = start..vectors.min(start + self.block);
            let lhs = if stage == Stage::Direct { round.h } else { round.inner.as_ref() };
            let mut q = self.q.top_mut(rows).into_block(0..rows, 0..block.len() * lanes * gates);
            let (lhs, rhs) = (lhs.block(0..rows, 0..self.units), (weights, start * lanes * gates));
            multiply(lhs, rhs, q.reborrow(), Accum::Replace, self.threads);
            round.finish(level, stage, block, q.as_ref());
        }
    }
}
