//! From a batch to groups of rows. Threads take whole groups, and their answers are handed on in the rows' order.

use std::rc::Rc;

use dioid_cpu::memory::{self, collected};
use dioid_cpu::parallel::Threads;
use dioid_tensor::Result;
use dioid_tensor::internal::{Elements, wide_values};
use dioid_tensor::op::Input;

use super::{Row, Scores, Solver};
use crate::backend::cpu::{CpuCall, WideFloat};
use crate::backend::{BatchAxis, Cost, Query, product};

/// The work of one term, in multiply-adds of a tuned product.
const TERM_WORK: usize = 8;
/// A stack takes rows until it has so many items.
const STACKED_ITEMS: usize = 128;
/// The answers that wait to be written out hold about so many numbers, or those of a group for each thread.
const WAITING: usize = 1 << 20;

/// The inputs, from which any thread makes rows.
pub struct Batch<'a, I, S> {
    pub solver: S,
    pub query: &'a Query,
    pub inputs: &'a [Input<'a>],
    pub lengths: Vec<usize>,
    /// The values of the inputs of scores, unless all rows are empty.
    scores: Vec<Elements<'a, I>>,
}

/// What rows are made of.
#[derive(Clone, Copy, Default)]
pub struct Reading<'a> {
    /// The first input of their distribution.
    pub first: usize,
    pub cost: Option<Cost>,
    pub weights: Option<&'a [f64]>,
    pub keys: &'a [i64],
}

/// Answers each row of a group, which has these numbers.
type Solve<'a, T> = dyn Fn(&[usize], &mut [Row], Threads) -> Result<Vec<T>> + Sync + 'a;

impl<'a, I: WideFloat, S: Solver> Batch<'a, I, S> {
    pub fn new(call: &CpuCall<'a, '_>, solver: S, lengths: Vec<usize>) -> Result<Self> {
        let (query, inputs) = (call.query, call.cx.all_inputs());
        // With nothing to score, a shared input may be a huge view.
        let count = if lengths.iter().any(|&len| len > 0) { query.axes.len() } else { 0 };
        let scores = inputs[..count].iter().map(|&input| wide_values::<I>(input));
        Ok(Self { solver, query, inputs, lengths, scores: scores.collect::<Result<_>>()? })
    }

    /// Calls `take` with the number, the offset and the answer of each row that is not empty.
    pub fn for_rows<T: Send>(
        &self,
        reading: Reading<'_>,
        solve: &Solve<'_, T>,
        take: &mut dyn FnMut(usize, f64, T) -> Result<()>,
    ) -> Result<()> {
        let groups = self.groups(reading)?;
        let Some(first) = groups.first() else { return Ok(()) };
        let work = product(&[self.query.terms, self.query.count(), first.len(), TERM_WORK]);
        let held = self.scores.iter().map(|scores| scores.len().div_ceil(groups.len()));
        let held = held.sum::<usize>().max(self.shared_scores());
        let wave = match Threads::ALL.count(work.saturating_mul(groups.len())) {
            1 => 1,
            threads => threads.max(WAITING / held.max(1)),
        };
        for groups in groups.chunks(wave) {
            let mut answers = collected(groups.len(), groups.iter().map(|_| Vec::new()))?;
            Threads::ALL.rows(groups.len(), work, &mut answers[..], |run, answers, threads| {
                groups[run].iter().zip(answers).try_for_each(|(group, answers)| -> Result<()> {
                    let mut rows = self.rows(group, reading)?;
                    let solved = solve(group, &mut rows, threads)?;
                    answers.extend(rows.iter().map(|row| row.offset(&self.solver)).zip(solved));
                    Ok(())
                })
            })?;
            let mut all = groups.iter().flatten().zip(answers.into_iter().flatten());
            all.try_for_each(|(&index, (offset, answer))| take(index, offset, answer))?;
        }
        Ok(())
    }

    fn shared_scores(&self) -> usize {
        let all = self.scores.iter().zip(&self.query.axes);
        all.filter(|(_, axis)| **axis == BatchAxis::Absent).map(|(scores, _)| scores.len()).sum()
    }

    /// Whether all rows have the same scores and costs in an input.
    fn is_shared(&self, input: usize, reading: Reading<'_>) -> bool {
        let all = self.query.axes[reading.first + input..].iter().step_by(self.query.scores_each());
        all.take(1 + usize::from(reading.cost.is_some())).all(|&axis| axis == BatchAxis::Absent)
    }

    /// The numbers of each group's rows. They do not depend on the threads.
    fn groups(&self, reading: Reading<'_>) -> memory::Result<Vec<Vec<usize>>> {
        let stacks = S::STACKED_BY.is_some_and(|input| self.is_shared(input, reading));
        let (mut groups, mut room) = (memory::with_capacity::<Vec<_>>(self.lengths.len())?, 0);
        for (index, &len) in self.lengths.iter().enumerate().filter(|&(_, &len)| len > 0) {
            match groups.last_mut().filter(|_| stacks && room > 0) {
                Some(group) => group.push(index),
                None => {
                    groups.push(vec![index]);
                    room = STACKED_ITEMS;
                }
            }
            room = room.saturating_sub(len);
        }
        Ok(groups)
    }

    fn rows(&self, group: &[usize], reading: Reading<'_>) -> memory::Result<Vec<Row>> {
        let (mut rows, count) = (Vec::<Row>::new(), reading.keys.len() / self.query.rows);
        for &index in group {
            let input = |input: usize| match rows.first().filter(|_| self.is_shared(input, reading))
            {
                Some(first) => Ok(Rc::clone(&first.inputs[input])),
                None => self.scores(index, input, reading).map(Rc::new),
            };
            let inputs = (0..self.query.scores_each()).map(input).collect::<memory::Result<_>>()?;
            let keys = collected(count, reading.keys[index * count..].iter().copied())?;
            let weight = reading.weights.map_or(0.0, |weights| weights[index]);
            rows.push(Row { len: self.lengths[index], inputs, weight, keys });
        }
        Ok(rows)
    }

    fn scores(&self, row: usize, input: usize, reading: Reading<'_>) -> memory::Result<Scores> {
        let (len, of_q) = (self.lengths[row], self.query.scores_each() + input);
        let read = |from: usize| {
            let all = &self.scores[from];
            let is_shared = self.query.axes[from] == BatchAxis::Absent;
            let start = if is_shared { 0 } else { row * (all.len() / self.query.rows) };
            self.solver.window(input, len).read(&all[start..])
        };
        let centred =
            |from| read(from).map(|values| Scores::centred(&self.solver, input, len, values));
        let own = centred(reading.first + input)?;
        match reading.cost {
            None => Ok(own),
            Some(cost @ Cost::Entropy) => own.costed(cost, Scores::default()),
            Some(cost @ Cost::Given) => {
                own.costed(cost, Scores { values: read(of_q)?, ..Scores::default() })
            }
            Some(cost) => own.costed(cost, centred(of_q)?),
        }
    }
}
