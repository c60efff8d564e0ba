//! The backward pass, a chunk at a time from the last.
//!
//! Threads first take the chunk's rounds in reverse, each for its own rows, and fill a *sheet* with
//! the slopes of each live step. The gradients of the input and the kernels are then large products
//! of that sheet. The sizes alone fix the chunks, and so the order of every sum.

use std::ops::Range;

use dioid_cpu::contract::{Accum, Packed, Widened};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::Result;
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::ForwardContext;

use super::forward::row_groups;
use super::gates::Stage;
use super::gradients::{Columns, Gradients, Sheet};
use super::products::{AWAKE, multiply, row_work};
use super::rows::{Rows, add_rows, copy_rows};
use super::schedule::{Chunk, Live, Walk};
use super::sequence::Sequence;
use super::slopes::Round;
use super::weights::kernel;
use super::{Form, padded};
use crate::cell::Kind;

/// The live steps in a sheet: one full pass of the products that sum over them.
const CHUNK: usize = 256;

/// The inputs are the forward pass's, its saved planes, and the cotangents of its outputs.
pub fn run<F: FloatElement>(
    form: &Form,
    wanted: &[bool],
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let (live, first) = (Live::read(form, cx)?, form.input_count());
    let mut gradients = Gradients::<F>::new(form, wanted, live.count(0..form.rows), cx)?;
    let (saved, width) = (cx.input(first)?.values::<F::Wide>()?, form.saved_width::<F::Wide>());
    let x = Sequence::<F>::new(cx.input(0)?, form.time_major)?;
    let cotangent = Sequence::<F>::new(cx.input(first + 1)?, form.time_major)?;
    let finals = (first + 2..cx.input_count()).map(|input| Sequence::of_states(cx.input(input)?));
    let finals = finals.collect::<Result<Vec<Sequence<'_, F::Wide>>>>()?;
    let most = CHUNK.min(live.count(0..form.rows));
    let mut sheet = Rows::new(most, Columns::new(form).m.end)?;

    for direction in 0..form.directions {
        let projection =
            form.projection(direction).map(|input| kernel::<F>(form, cx.input(input)?));
        let projection = projection.transpose()?.map(|matrix| Packed::new(&Widened(matrix.t())));
        let kernel = |index| kernel::<F>(form, cx.input(form.weights(direction) + index)?);
        let (recurrent, direct) = (kernel(1)?.t(), form.cell.direct_gates() * form.units);
        let pack = |rows: Range<usize>| Packed::new(&Widened(recurrent.row_block(rows)));
        let input = Widened(kernel(0)?.t());
        let input = gradients.wants_input().then(|| Packed::new(&input)).transpose()?;
        let mut sweep = Sweep {
            form,
            direction,
            level: Level::current(),

            cotangent: &cotangent,
            recurrent: pack(0..direct)?,
            candidate: pack(direct..recurrent.rows())?,
            projection: projection.transpose()?,
            saved: &[],

            needs_initial: gradients.wants_hidden(),
        };
        for rows in live.groups(1, CHUNK) {
            let start = direction * form.rows * form.steps + live.count(0..rows.start);
            sweep.saved = &saved[start * width..];
            let mut walk = Walk::new(form, &live, direction, rows.clone());
            let mut chunks = memory::with_capacity(2 * live.count(rows.clone()) / CHUNK + 1)?;
            let mut chunk = Chunk::default();
            while walk.next(CHUNK, &mut chunk) {
                chunks.push(std::mem::take(&mut chunk));
            }

            let state = || Rows::zeros(rows.len(), padded::<F::Wide>(form.units));
            let mut states = [state()?, state()?];
            for ((cotangent, state), width) in
                finals.iter().zip(&mut states).zip(form.state_widths())
            {
                cotangent.read_states(&walk.order, direction, width, state);
            }
            let threads = AWAKE.count(most.saturating_mul(form.step_work()));
            parallel::in_pool(threads, || {
                chunks.iter().enumerate().rev().try_for_each(|(index, chunk)| {
                    let mut sheet = sheet.top_mut(chunk.places.len());
                    sweep.chunk(chunk, index == 0, sheet.reborrow(), &mut states)?;
                    let (places, slopes) = (&chunk.places[..], sheet.as_ref());
                    let sheet = Sheet { places, slopes, x: &x, saved: sweep.saved };
                    gradients.add(direction, &sheet, input.as_ref())
                })
            })?;
            gradients.set_initial(direction, &walk.order, &states);
        }
    }
    gradients.round();
    Ok(())
}

/// What the rounds of one direction read.
struct Sweep<'a, F: FloatElement> {
    form: &'a Form,
    direction: usize,
    level: Level,

    cotangent: &'a Sequence<'a, F>,
    /// The transposed recurrent kernel: the gates that read `h`, and the one that reads `r * h`.
    recurrent: Packed<F::Wide>,
    candidate: Packed<F::Wide>,
    /// `[P, H]`, which takes the cotangent of `h` to that of `m`.
    projection: Option<Packed<F::Wide>>,
    saved: &'a [F::Wide],

    /// Whether the gradient of `h0` is wanted.
    needs_initial: bool,
}

/// The rows of some ranks through a chunk.
struct Task<'a, T> {
    /// For each round that has any of the rows, their places and their lines of the sheet.
    rounds: Vec<(Range<usize>, MatMut<'a, T>)>,
    dh: MatMut<'a, T>,
    inner: MatMut<'a, T>,
}

impl<F: FloatElement> Sweep<'_, F> {
    fn chunk(
        &self,
        chunk: &Chunk,
        is_first: bool,
        sheet: MatMut<'_, F::Wide>,
        [dh, inner]: &mut [Rows<F::Wide>; 2],
    ) -> memory::Result<()> {
        let rows = chunk.rounds[0].len();
        let work = (chunk.rounds.len() * row_work(rows)).saturating_mul(self.form.round_weights());
        let parts = row_groups(&Form { rows, ..*self.form }, AWAKE.count(work));
        let mut tasks = divide(chunk, parts, sheet, [dh.top_mut(rows), inner.top_mut(rows)]);
        AWAKE.rows(parts, work.div_ceil(parts), &mut tasks[..], |_, tasks, threads| {
            tasks.iter_mut().try_for_each(|task| self.rounds(chunk, is_first, task, threads))
        })
    }

    fn rounds(
        &self,
        chunk: &Chunk,
        is_first: bool,
        task: &mut Task<'_, F::Wide>,
        threads: Threads,
    ) -> memory::Result<()> {
        let (Form { cell, layout, units, outputs, .. }, level) = (*self.form, self.level);
        let (columns, mut term) =
            (Columns::new(self.form), Scratch::new(padded::<F::Wide>(units))?);
        for (index, (places, lines)) in task.rounds.iter_mut().enumerate().rev() {
            let (rows, places) = (0..places.len(), &chunk.places[places.clone()]);
            for (rank, place) in places.iter().enumerate() {
                for slot in place.slots.clone() {
                    self.cotangent.read(
                        place.row,
                        slot,
                        self.direction * outputs,
                        &mut term[..outputs],
                    );
                    add_rows(level, term.mat(1, outputs), &mut task.dh.row(rank)[..outputs]);
                }
            }
            if let Some(projection) = &self.projection {
                // The sheet keeps the cotangent of `h`, and that of `m` takes its place.
                let mut dh = lines.block(rows.clone(), columns.dh.clone());
                copy_rows(task.dh.as_ref().block(rows.clone(), 0..outputs), &mut dh);
                let dm = task.dh.block(rows.clone(), 0..units);
                multiply(dh.as_ref(), (projection, 0), dm, Accum::Replace, threads);
            }
            let mut round = Round {
                cell,
                blocks: layout.blocks(cell),
                units,
                saved: self.saved,
                places,
                dh: task.dh.row_block(rows.clone()),
                inner: task.inner.row_block(rows.clone()),
                slopes: lines.reborrow(),
                m: self.projection.as_ref().map(|_| columns.m.start),
                room: &mut term,
            };
            if cell.kind == Kind::ResetBefore {
                round.reverse(level, Stage::Candidate);
                let slopes = round.slopes.as_ref().block(rows.clone(), columns.candidate.clone());
                let sums = round.inner.block(rows.clone(), 0..units);
                multiply(slopes, (&self.candidate, 0), sums, Accum::Replace, threads);
            }
            round.reverse(level, Stage::Direct);

            if self.needs_initial || !is_first || index > 0 {
                let slopes = round.slopes.as_ref().block(rows.clone(), columns.direct.clone());
                let accum = if cell.is_lstm() { Accum::Replace } else { Accum::Add };
                multiply(
                    slopes,
                    (&self.recurrent, 0),
                    round.dh.block(rows, 0..outputs),
                    accum,
                    threads,
                );
            }
        }
        Ok(())
    }
}

/// Cuts a chunk's rows into `parts` runs of ranks with about as many places each.
fn divide<'a, T: Real>(
    chunk: &Chunk,
    parts: usize,
    mut sheet: MatMut<'a, T>,
    [mut dh, mut inner]: [MatMut<'a, T>; 2],
) -> Vec<Task<'a, T>> {
    let places_before =
        |rank: usize| -> usize { chunk.rounds.iter().map(|round| round.len().min(rank)).sum() };
    let (mut tasks, mut start) = (Vec::with_capacity(parts), 0);
    for part in 1..=parts {
        let (goal, rows) = (chunk.places.len() * part / parts, chunk.rounds[0].len());
        let end = match part < parts {
            true => (start..rows).find(|&rank| places_before(rank) >= goal).unwrap_or(rows),
            false => rows,
        };
        let (own_dh, own_inner);
        ((own_dh, dh), (own_inner, inner)) =
            (dh.split_rows(end - start), inner.split_rows(end - start));
        let rounds = Vec::with_capacity(chunk.rounds.len());
        tasks.push(Task { rounds, dh: own_dh, inner: own_inner });
        start = end;
    }
    for round in &chunk.rounds {
        let mut start = round.start;
        for task in &mut tasks {
            let (len, lines);
            len = task.dh.rows().min(round.end - start);
            (lines, sheet) = sheet.split_rows(len);
            task.rounds.extend((len > 0).then_some((start..start + len, lines)));
            start += len;
        }
    }
    tasks
}
