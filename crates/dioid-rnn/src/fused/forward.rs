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

use super::gates::Round;
use super::products::{multiply, row_work};
use super::rows::Rows;
use super::schedule::{Chunk, Live, Walk};
use super::sequence::Sequence;
use super::step::Step;
use super::weights::{Prepared, Weights};
use super::{Form, Optional, padded};

/// The live steps whose inputs are projected in one product. At this height it runs at full speed.
const CHUNK: usize = 192;
/// The most rows of a task. More would only push its states and sums out of L2.
const MOST_ROWS: usize = CHUNK / 2;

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
    /// An `h` for each row and slot, in the order of the tensor.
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
    let Form { rows, steps, directions, .. } = *form;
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
    let groups = live.groups(row_groups(form, threads.div_ceil(directions)), MOST_ROWS);
    let mut finals = [cx.output(1)?, if form.cell.is_lstm() { cx.output(2)? } else { &mut [] }];
    let mut saved = cx.extra(0)?.unwrap_or_default();
    let mut tasks = memory::with_capacity(directions * groups.len())?;
    for (direction, weights) in weights.into_iter().enumerate() {
        let mut saved = take(&mut saved, rows * steps * form.saved_width::<F::Wide>());
        for rows in &groups {
            let ([h, c], [h_width, c_width]) = (&mut finals, form.state_widths());
            tasks.push(Task {
                direction,
                rows: rows.clone(),
                weights,
                outputs: memory::with_capacity(rows.len() * form.slots())?,
                states: [take(h, rows.len() * h_width), take(c, rows.len() * c_width)],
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
    let shares_steps = Threads::ALL.count(row_work(1).saturating_mul(form.round_weights())) > 1;
    threads.min(if shares_steps { form.rows / row_work(1) } else { form.rows }).max(1)
}

/// Cuts `len` values off the front of `all`, or none if it is empty.
fn take<'a, T>(all: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    all.split_off_mut(..len).unwrap_or_default()
}

/// Hands each `h` of the outputs to the task that writes them.
fn deal<'a, F: FloatElement>(
    form: &Form,
    groups: &[Range<usize>],
    outputs: &'a mut [F],
    tasks: &mut [Task<'a, F>],
) {
    let mut pieces = outputs.chunks_exact_mut(form.outputs);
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

/// A chunk with its inputs' projections.
struct Projected<T> {
    chunk: Chunk,
    /// The most places that it has room for.
    most: usize,
    x: Rows<T>,
    p: Rows<T>,
}

impl<T: Real> Projected<T> {
    fn new(most: usize, inputs: usize, width: usize) -> memory::Result<Self> {
        Ok(Self {
            chunk: Chunk::default(),
            most,
            x: Rows::new(most, inputs)?,
            p: Rows::new(most, width)?,
        })
    }

    /// Takes the walk's next chunk, which is empty at its end, and projects it.
    fn fill<F: FloatElement<Wide = T>>(
        &mut self,
        walk: &mut Walk<'_>,
        x: &Sequence<'_, F>,
        kernel: &Packed<T>,
        threads: Threads,
    ) {
        walk.next(self.most, &mut self.chunk);
        let count = self.chunk.places.len();
        x.gather(&self.chunk.places, self.x.top_mut(count));
        multiply(self.x.top(count), (kernel, 0), self.p.top_mut(count), Accum::Replace, threads);
    }
}

/// The states of a task's rows, in the order of its walk.
struct State<T> {
    /// A round reads the first and writes the second, and then they change places.
    h: [Rows<T>; 2],
    inner: Rows<T>,
    rounds: usize,
    /// Whether `h` is known to be all zeros.
    is_zero: bool,
    /// One place's planes, if none are kept.
    room: Scratch<T>,
}

impl<F: FloatElement> Task<'_, F> {
    fn run(&mut self, shared: &Shared<'_, F>, threads: Threads) -> memory::Result<()> {
        let (Shared { form, live, x, initial }, weights) = (shared, self.weights);
        let (Form { cell, inputs, units, .. }, rows) = (**form, self.rows.len());
        let mut walk = Walk::new(form, live, self.direction, self.rows.clone());

        let zeros = || Rows::zeros(rows, padded::<F::Wide>(units));
        let room =
            Scratch::new(if self.saved.is_empty() { form.saved_width::<F::Wide>() } else { 0 })?;
        let (h, inner, is_zero) = ([zeros()?, zeros()?], zeros()?, initial[0].is_none());
        let mut state = State { h, inner, rounds: 0, is_zero, room };
        let widths = form.state_widths();
        for ((initial, to), width) in
            initial.iter().zip([&mut state.h[0], &mut state.inner]).zip(widths)
        {
            initial
                .iter()
                .for_each(|from| from.read_states(&walk.order, self.direction, width, to));
        }

        let mut step = Step::new(form, weights, rows, threads)?;
        let (count, width) = (live.count(self.rows.clone()), step.width(cell.gates()));
        // Threads that cannot share a step can still project the next chunk meanwhile.
        let spare = !step.is_shared() && threads.count((CHUNK * width).saturating_mul(inputs)) > 1;
        let projected = || Projected::new(CHUNK.min(count), inputs, width);
        let (mut current, mut ahead) =
            (projected()?, (spare && count > CHUNK).then(projected).transpose()?);
        current.fill(&mut walk, x, &weights.input, threads);
        while !current.chunk.places.is_empty() {
            if let Some(ahead) = &mut ahead {
                parallel::beside(
                    || self.rounds(form, &current, &mut step, &mut state),
                    || ahead.fill(&mut walk, x, &weights.input, threads),
                );
                std::mem::swap(&mut current, ahead);
            } else {
                self.rounds(form, &current, &mut step, &mut state);
                current.fill(&mut walk, x, &weights.input, threads);
            }
        }

        for (rank, &row) in walk.order.iter().enumerate() {
            let h = &state.h[(state.rounds - live.count(row..row + 1)) % 2];
            for ((from, out), width) in [h, &state.inner].iter().zip(&mut self.states).zip(widths) {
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
        form: &Form,
        Projected { chunk, p, .. }: &Projected<F::Wide>,
        step: &mut Step<'_, F::Wide>,
        state: &mut State<F::Wide>,
    ) {
        let (p, keeps) = (p.top(chunk.places.len()), !self.saved.is_empty());
        let strides = if form.time_major { [1, self.rows.len()] } else { [form.slots(), 1] };
        for range in &chunk.rounds {
            let (places, [old, new]) = (&chunk.places[range.clone()], &mut state.h);
            let mut round = Round {
                cell: form.cell,
                p: p.row_block(range.start..p.rows()),
                bias: &self.weights.bias,
                h: old.top(places.len()),
                next: new.top_mut(places.len()),
                inner: state.inner.top_mut(places.len()),
                saved: if keeps { self.saved } else { &mut state.room },
                keeps,
                places,
            };
            step.run(&mut round, state.is_zero);
            for (rank, place) in places.iter().enumerate() {
                for slot in place.slots.clone() {
                    let at = (place.row - self.rows.start) * strides[0] + slot * strides[1];
                    F::narrow_slice(&round.next.row(rank)[..form.outputs], self.outputs[at]);
                }
            }
            std::mem::swap(old, new);
            (state.rounds, state.is_zero) = (state.rounds + 1, false);
        }
    }
}
