//! The hypergraph backend. Threads take whole rows, and centre, sweep and search each on its own.

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, collected, zeroed};
use dioid_cpu::parallel::Threads;
use dioid_tensor::internal::{Elements, wide_values};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor};

use super::centred::Centred;
use super::recurrence::Recurrence;
use super::sweep::{CachedGraph, RowContext};
use super::task::RowTask;
use crate::backend::cpu::{
    self, CpuCall, RowGradient, RowShape, ScoreGradients, Starts, WideFloat, chunks,
};
use crate::backend::derived::MAIN;
use crate::backend::structures::{Part, Structures};
use crate::backend::{Backend, BatchAxis, Cost, Goal, Member, Moments, Query, product};
use crate::model::{Lengths, Model, Outline};
use crate::pieces::sharing;

/// The work of one term, and of reading one index of a structure, in multiply-adds of a tuned product.
const TERM_WORK: usize = 24;
const INDEX_WORK: usize = 400;

/// A batch's rows, of any model.
pub trait ModelRows: Sync {
    fn row(&self, index: usize) -> &dyn Recurrence;
}

impl<R: Recurrence> ModelRows for Vec<R> {
    fn row(&self, index: usize) -> &dyn Recurrence {
        &self[index]
    }
}

/// Opens the engine for the `rows` of a model.
pub fn open<'a, R: Recurrence + 'static>(
    mut call: CpuCall<'a, '_>,
    rows: impl Iterator<Item = R>,
) -> Result<Box<dyn Backend + 'a>> {
    let rows = Box::new(collected(call.query.rows, rows)?);
    Ok(match call.is_f32() {
        true => Box::new(Engine::<f32>::new(&mut call, rows)?),
        false => Box::new(Engine::<f64>::new(&mut call, rows)?),
    })
}

/// A model that has only this backend, and whose rows differ only in their length.
pub struct ByLength<F> {
    pub lengths: Lengths,
    pub form: &'static str,
    /// Makes the row that has a length.
    pub row: F,
}

impl<R: Recurrence + 'static, F: Fn(usize) -> R + Send + Sync> Model for ByLength<F> {
    fn form(&self) -> String {
        self.form.to_owned()
    }

    fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Vec<Outline>> {
        Ok(vec![self.lengths.outline(call)?])
    }

    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let lengths = self.lengths.read(&call)?;
        open(call, lengths.into_iter().map(&self.row))
    }
}

/// The hypergraph backend for scores of type `I`.
///
/// Another backend may hold one, and hand it the rows that it could not do itself. It marks those with a
/// result of NaN.
pub struct Engine<'a, I> {
    pub query: &'a Query,
    pub inputs: &'a [Input<'a>],
    pub starts: Starts,
    pub schedule: Kind,
    pub gradients: ScoreGradients<'a, I>,
    /// The indices that a search writes. Their contents start unspecified.
    pub found: &'a mut [i64],
    rows: Box<dyn ModelRows>,
    /// The values of the inputs of scores, once a row has needed them.
    scores: Vec<Elements<'a, I>>,
    /// What centring has taken out of each row that was swept.
    offsets: Vec<f64>,
}

/// One row's scores, as they were given, and its part of each output.
pub struct RowParts<'a, 'g, I> {
    pub index: usize,
    pub inputs: Vec<MatRef<'a, I>>,
    pub gradients: &'a mut [RowGradient<'g, I>],
    /// Whether the gradients have unspecified contents.
    pub needs_clearing: bool,
    pub found: MatMut<'a, i64>,
}

/// What is done with each row.
#[derive(Clone, Copy)]
enum Effort<'a> {
    /// Reading the given structures.
    Decode,
    /// The inside pass, and with a weight for each row the outside pass too.
    Sweep(Option<&'a [f64]>),
}

/// Does one row's task, given its centred scores.
type RunTask<'a, I> = dyn Fn(&mut RowTask<'_, '_, I>, &Centred<'_, I>) -> Result<()> + Sync + 'a;

impl<'a, I: WideFloat> Engine<'a, I> {
    pub fn new(call: &mut CpuCall<'a, '_>, rows: Box<dyn ModelRows>) -> Result<Self> {
        let (query, inputs) = (call.query, call.cx.all_inputs());
        let found = query.found_output().map(|output| call.cx.output(output)).transpose()?;
        let (found, gradients) = (found.unwrap_or_default(), ScoreGradients::take(call)?);
        let (schedule, scores, offsets) = (query.schedule, Vec::new(), zeroed(query.rows)?);
        let starts = call.starts.clone();
        Ok(Self { query, inputs, starts, schedule, gradients, found, rows, scores, offsets })
    }

    /// Fills in each of the `pairs` of `log Z` and a mean that is NaN, as [`Backend::covariance`] has them.
    pub fn covariance_rows(
        &mut self,
        pairs: Vec<f64>,
        cost: Cost,
        weights: Option<&[f64]>,
    ) -> Result<Moments> {
        let effort = Effort::Sweep(weights);
        let pairs = self.for_rows(pairs, 2, effort, &|task, _| task.covariance(cost))?;
        Ok(Moments { log_z: pairs.slice(1, ..1)?, mean: pairs.slice(1, 1..)? })
    }

    /// Replaces each of the `totals` that is NaN with its row's `log Z`. With `weights`, it adds those rows'
    /// marginals to the gradients.
    pub fn sweep_rows(
        &mut self,
        totals: Vec<f64>,
        member: Member,
        weights: Option<&[f64]>,
    ) -> Result<Tensor> {
        let (query, each) = (self.query, self.query.scores_each());
        let own = if member == Member::P { 0..each } else { each..2 * each };
        self.for_rows(totals, 1, Effort::Sweep(weights), &|task, _| {
            task.log_partition(own.clone())?;
            if query.gives_marginals() {
                task.gradients.iter_mut().for_each(RowGradient::cap);
            }
            Ok(())
        })
    }

    /// Searches the rows whose `scores` are NaN, and replaces those, unless it draws samples.
    pub fn search_rows(&mut self, scores: Vec<f64>, goal: Goal) -> Result<Tensor> {
        let count = self.query.count();
        let keys = self.inputs.get(self.query.given_input()).map(Input::values).transpose()?;
        let keys = keys.unwrap_or_default();
        self.for_rows(scores, count, Effort::Sweep(None), &|task, _| match goal {
            Goal::Best => task.best(),
            Goal::Top => task.rank(),
            Goal::Samples => task.sample(&keys[task.index * count..][..count]),
        })
    }

    /// `count` results for each row, all of which are still to be found.
    pub fn unknown(&self, count: usize) -> Result<Vec<f64>> {
        Ok(collected(self.query.rows.saturating_mul(count), std::iter::repeat(f64::NAN))?)
    }

    fn read_scores(&mut self) -> Result<()> {
        // With nothing to score, a shared input may be a huge view.
        if self.scores.is_empty() && (0..self.query.rows).any(|row| self.rows.row(row).items() > 0)
        {
            let scores =
                self.inputs[..self.query.axes.len()].iter().map(|&input| wide_values::<I>(input));
            self.scores = scores.collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// Every row's scores and outputs, for another backend. With `has_weights`, they include its gradients.
    pub fn with_rows(
        &mut self,
        has_weights: bool,
        f: impl FnOnce(&mut [RowParts<'_, '_, I>]) -> Result<()>,
    ) -> Result<()> {
        self.read_scores()?;
        let (query, all) = (self.query, collected(self.query.rows, std::iter::repeat(true))?);
        let clears = has_weights && std::mem::take(&mut self.gradients.needs_clearing);
        let mut gradients = if has_weights { self.gradients.split(&all)? } else { vec![] };
        let outputs =
            chunks(&mut gradients, query.axes.len()).zip(by_row(self.found, query, &self.starts)?);
        let parts = outputs.enumerate().map(|(index, (gradients, found))| {
            let inputs = scores_of(query, self.inputs, &self.starts, &self.scores, index);
            RowParts { index, inputs, gradients, needs_clearing: clears, found }
        });
        f(&mut collected(query.rows, parts)?)
    }

    /// What centring has taken out of each row that was swept or scored.
    pub fn offsets_mut(&mut self) -> &mut [f64] {
        &mut self.offsets
    }

    /// Calls `f` for each row whose `count` results are NaN, on as many threads as the work and the schedule
    /// allow. Gives all rows' results.
    fn for_rows(
        &mut self,
        mut results: Vec<f64>,
        count: usize,
        effort: Effort<'_>,
        f: &RunTask<'_, I>,
    ) -> Result<Tensor> {
        let shape = [self.query.rows, count];
        if !results.iter().any(|result| result.is_nan()) {
            return Tensor::from_vec(results, shape);
        }
        self.read_scores()?;
        let (query, inputs, rows) = (self.query, self.inputs, &*self.rows);
        let sharers = if self.starts.is_some() { query.rows } else { 1 };
        let indices = query.count().saturating_mul(product(&query.indices.shape)) / sharers;
        let (work, for_sweeps, weights) = match effort {
            Effort::Decode => (indices.saturating_mul(INDEX_WORK), false, None),
            Effort::Sweep(None) => (query.terms.saturating_mul(TERM_WORK), true, None),
            Effort::Sweep(weights) => (query.terms.saturating_mul(3 * TERM_WORK), true, weights),
        };

        let swept = collected(query.rows, results.chunks(count).map(|own| own[0].is_nan()))?;
        let clears = weights.is_some() && std::mem::take(&mut self.gradients.needs_clearing);
        let mut gradients = if weights.is_some() { self.gradients.split(&swept)? } else { vec![] };
        let found = by_row(self.found, query, &self.starts)?;
        let large = chunks(&mut gradients, query.axes.len()).zip(found);
        let outputs = results.chunks_mut(count).zip(&mut self.offsets).zip(large).enumerate();
        let len = swept.iter().filter(|&&is_swept| is_swept).count();
        let mut outputs = collected(len, outputs.filter(|&(row, _)| swept[row]))?;

        let step = (0..query.rows).find_map(|row| rows.row(row).step_size());
        let step_bytes = step.map_or(0, |step| step.cells.saturating_mul(3 * size_of::<I>()));
        let (scores, starts) = (&self.scores, &self.starts);
        sharing(self.schedule, len, step_bytes, |schedule| -> Result<()> {
            Threads::ALL.rows(len, work, &mut outputs[..], |_, outputs, threads| {
                let cache = &mut CachedGraph::default();
                for (index, ((results, offset), (gradients, found))) in outputs {
                    let (index, weight) = (*index, weights.map_or(0.0, |all| all[*index]));
                    let mut cx = RowContext { row: rows.row(index), schedule, cache };
                    let given = scores_of(query, inputs, starts, scores, index);
                    let centred = Centred::new(&mut cx, &given, query, for_sweeps)?;
                    **offset = centred.offset;
                    if clears {
                        gradients.iter_mut().for_each(RowGradient::clear);
                    }
                    let (inputs, found) = (&centred.inputs(), found.reborrow());
                    let mut task =
                        RowTask { index, cx, inputs, gradients, weight, found, results, threads };
                    f(&mut task, &centred)?;
                }
                Ok(())
            })
        })?;
        Tensor::from_vec(results, shape)
    }
}

/// Each row's part of the indices that a search writes, with a line for each structure.
fn by_row<'a>(
    found: &'a mut [i64],
    query: &Query,
    starts: &Starts,
) -> memory::Result<Vec<MatMut<'a, i64>>> {
    let lines = if query.found_output().is_some() { query.count() } else { 0 };
    let len = if lines > 0 { product(&query.indices.shape) } else { 0 };
    let Some(starts) = starts.as_ref().filter(|_| lines > 0) else {
        let rows = chunks(found, lines * len).map(|own| MatMut::new(own, lines, len));
        return collected(query.rows, rows);
    };
    let (mut rest, mut rows) = (MatMut::new(found, lines, len), memory::with_capacity(query.rows)?);
    for bounds in starts.windows(2) {
        let own;
        (own, rest) = rest.split_cols(bounds[1] - bounds[0]);
        rows.push(own);
    }
    Ok(rows)
}

/// A row's matrix of lines for each input of scores. They are empty if no `values` have been read.
fn scores_of<'a, I: WideFloat>(
    query: &Query,
    inputs: &[Input<'_>],
    starts: &Starts,
    values: &'a [Elements<'_, I>],
    row: usize,
) -> Vec<MatRef<'a, I>> {
    let of_input = |(input, &axis): (usize, &BatchAxis)| {
        let Some(values) = values.get(input) else { return MatRef::new(&[], 0, 0) };
        let shape = RowShape::new(axis, inputs[input].shape(), starts);
        let columns = shape.columns(if axis == BatchAxis::Absent { 0 } else { row });
        let all = MatRef::new(values, shape.lines, values.len() / shape.lines.max(1));
        all.block(0..shape.lines, columns)
    };
    query.axes.iter().enumerate().map(of_input).collect()
}

impl<I: WideFloat> Backend for Engine<'_, I> {
    fn wants_gradients(&self) -> bool {
        self.gradients.is_wanted()
    }

    fn forward(&mut self, member: Member) -> Result<Tensor> {
        self.sweep_rows(self.unknown(1)?, member, None)
    }

    fn backward(&mut self, member: Member, weights: &Tensor) -> Result<Tensor> {
        self.sweep_rows(self.unknown(1)?, member, Some(&weights.to_vec()?))
    }

    fn covariance(&mut self, cost: Cost, weights: Option<&Tensor>) -> Result<Moments> {
        let weights = weights.map(Tensor::to_vec).transpose()?;
        self.covariance_rows(self.unknown(2)?, cost, weights.as_deref())
    }

    fn search(&mut self, goal: Goal) -> Result<Tensor> {
        self.search_rows(self.unknown(self.query.count())?, goal)
    }

    fn offsets(&mut self) -> Result<Option<Tensor>> {
        cpu::unless_zero(&self.offsets)
    }

    fn score(&mut self, log_z: &Tensor) -> Result<Tensor> {
        let (count, log_z) = (self.query.count(), log_z.to_vec()?);
        let starts = self.starts.clone();
        let structures = Structures::read(self.query, self.inputs, starts.as_deref())?;
        self.for_rows(self.unknown(count)?, count, Effort::Decode, &|task, centred| {
            let decode = |indices: &[i64]| centred.score(task.cx.row, task.inputs, indices);
            structures.score::<I>(task.index, log_z[task.index], task.results, &decode)
        })
    }

    fn add_uses(&mut self, weights: &Tensor) -> Result<()> {
        if self.query.rows > 0 && self.rows.row(0).derived().is_some() {
            self.read_scores()?;
        }
        let structures = Structures::read(self.query, self.inputs, self.starts.as_deref())?;
        let weights = weights.to_vec()?;
        (0..self.query.rows).try_for_each(|index| {
            let (row, mut gradients) = (self.rows.row(index), self.gradients.of_row(index)?);
            let inputs = scores_of(self.query, self.inputs, &self.starts, &self.scores, index);
            // An input's first score may be one that the whole row uses, too often for a sum in f32.
            let mut firsts = vec![0.0; gradients.len()];
            structures.add_uses(index, &weights, &mut |indices, weight| {
                row.decode(
                    indices,
                    &mut |part| match row.derived().filter(|_| part.input == MAIN) {
                        Some(derived) => derived.add(&inputs, part.offset, weight, &mut gradients),
                        None if part == Part::new(part.input, 0) => firsts[part.input] += weight,
                        None => gradients[part.input].add(part, weight),
                    },
                )
            })?;
            for (input, uses) in firsts.into_iter().enumerate().filter(|&(_, uses)| uses != 0.0) {
                gradients[input].add(Part::new(input, 0), uses);
            }
            Ok(())
        })
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.gradients.finish()?)
    }
}
