//! The inputs that the engine's operations share, and how rows are spread over threads.

use std::borrow::Cow;
use std::sync::Arc;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Real;
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Element, Result};

use super::centred::Centred;
use super::chart::Source;
use super::circuit::Circuit;
use super::kernel::MAX;
use super::sweep::{Subject, Sweep};
use super::{Model, Row};
use crate::pieces::sharing;

/// The work of one term, in multiply-adds of a tuned product.
const TERM_WORK: usize = 24;

/// Where an input has the batch.
#[derive(Clone, Copy, PartialEq)]
pub enum Batch {
    First,
    /// After an axis of lines.
    Second,
    /// All rows share the input.
    Absent,
}

impl Batch {
    /// The lines of a row of an input that has `shape`, and the scores of a line.
    pub fn lines(self, shape: &[usize]) -> [usize; 2] {
        match self {
            Self::First => [1, product(&shape[1..])],
            Self::Second => [shape[0], product(&shape[2..])],
            Self::Absent => [1, product(shape)],
        }
    }
}

/// A model, and what an operation takes for it: its scores, and then the integers that are present.
#[derive(Clone)]
pub struct Setup {
    pub model: Arc<dyn Model>,
    pub rows: usize,
    /// For each input of scores. With a second distribution, its inputs follow the first's.
    pub batches: Vec<Batch>,
    pub integers: [bool; 3],
    pub schedule: Kind,
}

impl Setup {
    pub fn input_count(&self) -> usize {
        self.batches.len() + self.integers.iter().filter(|&&present| present).count()
    }
}

/// One row's [centred](crate::centring) scores.
#[derive(Clone, Copy)]
pub struct Scores<'a, I> {
    /// A matrix of lines for each input of the model.
    pub inputs: &'a [MatRef<'a, I>],
    /// What was taken out of every structure's score.
    pub offset: f64,
    /// The scores as they were given, if masks have been shrunk since.
    pub unshrunk: Option<&'a [MatRef<'a, I>]>,
}

/// The values of a [`Setup`]'s inputs.
pub struct Inputs<'a, I: Clone> {
    setup: &'a Setup,
    rows: Vec<Row>,
    scores: Vec<(Cow<'a, [I]>, [usize; 2])>,
}

impl<'a, I: Real + Element> Inputs<'a, I> {
    pub fn read<'cx: 'a>(setup: &'a Setup, cx: &ForwardContext<'cx>) -> Result<Self> {
        let mut next = setup.batches.len()..;
        let [a, b, c] = setup.integers.map(|present| {
            present.then(|| next.next()).flatten().map(|at| cx.input(at)).transpose()
        });
        let rows = setup.model.rows(setup.rows, [a?, b?, c?])?;
        // With nothing to score, a shared input may be a huge view.
        let is_empty = rows.iter().all(|row| row.len == 0 && row.second_len == 0);
        let scores = setup.batches.iter().enumerate().map(|(index, batch)| {
            let input = cx.input(index)?;
            Ok(if is_empty {
                (Cow::default(), [0, 0])
            } else {
                (input.values()?, batch.lines(input.shape()))
            })
        });
        Ok(Self { setup, rows, scores: scores.collect::<Result<_>>()? })
    }

    /// Calls `f` with each row's number, the row, its centred scores and its task. A row takes about
    /// `passes` over its circuit.
    pub fn for_rows<Task: Send>(
        &self,
        tasks: &mut [Task],
        passes: usize,
        f: impl Fn(usize, Subject<'_>, Scores<'_, I>, &mut Task, &mut Circuit) -> Result<()> + Sync,
    ) -> Result<()> {
        let (model, schedule) = (&*self.setup.model, self.setup.schedule);
        share_rows::<I, _>(
            model,
            &self.rows,
            schedule,
            passes,
            tasks,
            |index, subject, task, circuit| {
                let given: Vec<_> =
                    (0..self.scores.len()).map(|input| self.scores_of(input, index)).collect();
                let mut centred = Centred::new(model, subject.row, &given)?;
                if !model.is_masked_by_choices() {
                    centred.shrink(|inputs| {
                        Ok(Sweep::<I, f64, MAX>::new(subject, Source::Own(inputs), circuit)?
                            .total()?
                            .score)
                    })?;
                }
                let unshrunk = centred.is_shrunk.then_some(&given[..]);
                let inputs: Vec<_> = centred.inputs().collect();
                f(
                    index,
                    subject,
                    Scores { inputs: &inputs, offset: centred.offset, unshrunk },
                    task,
                    circuit,
                )
            },
        )
    }

    fn scores_of(&self, input: usize, row: usize) -> MatRef<'_, I> {
        let (values, [lines, len]) = &self.scores[input];
        let first = if self.setup.batches[input] == Batch::Absent || values.is_empty() {
            0
        } else {
            row * len
        };
        MatRef::strided(values, first, [*lines, *len], [(values.len() / lines.max(&1)) as isize, 1])
    }
}

/// Calls `f` with the place of each of `rows`, the row and its task, on as many threads as the work and
/// the schedule allow. A row takes about `passes` over its circuit, whose scores are of type `I`.
pub fn share_rows<I, Task: Send>(
    model: &dyn Model,
    rows: &[Row],
    schedule: Kind,
    passes: usize,
    tasks: &mut [Task],
    f: impl Fn(usize, Subject<'_>, &mut Task, &mut Circuit) -> Result<()> + Sync,
) -> Result<()> {
    let work = model.terms().saturating_mul(passes).saturating_mul(TERM_WORK);
    let steps = rows.iter().find_map(|row| model.steps(row));
    let step_bytes = steps.map_or(0, |steps| steps.cells.saturating_mul(3 * size_of::<I>()));
    sharing(schedule, rows.len(), step_bytes, |schedule| {
        Threads::ALL.rows(rows.len(), work, tasks, |indices, tasks, _| {
            let mut circuit = Circuit::default();
            indices.zip(tasks).try_for_each(|(index, task)| {
                f(index, Subject { model, row: &rows[index], schedule }, task, &mut circuit)
            })
        })
    })
}

/// `values` in `count` equal parts.
pub fn parts<T>(values: &mut [T], count: usize) -> impl Iterator<Item = &mut [T]> {
    let len = values.len() / count.max(1);
    values.chunks_mut(len.max(1)).chain(std::iter::repeat_with(Default::default)).take(count)
}

/// The product of `sizes`, or `usize::MAX`.
pub fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}
