//! The solvers' backend, which writes the answers of rows to the operation's outputs.

use dioid_cpu::memory::{self, collected, zeroed};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor};

use super::batch::{Batch, Reading};
use super::{Row, Solver, Sums, Uses, Window, groups};
use crate::backend::cpu::{self, CpuCall, RowGradient, ScoreGradients, WideFloat};
use crate::backend::structures::Structures;
use crate::backend::{Backend, Cost, Goal, Member, Moments, product};

pub struct SolverBackend<'a, I, S> {
    batch: Batch<'a, I, S>,
    gradients: ScoreGradients<'a, I>,
    /// The indices that a search writes.
    found: &'a mut [i64],
    /// What centring has taken out of each row.
    offsets: Vec<f64>,
}

impl<'a, I: WideFloat, S: Solver> SolverBackend<'a, I, S> {
    pub fn new(call: &mut CpuCall<'a, '_>, solver: S, lengths: Vec<usize>) -> Result<Self> {
        let (query, batch) = (call.query, Batch::new(call, solver, lengths)?);
        let found = query.found_output().map(|output| call.cx.output(output)).transpose()?;
        let (found, mut gradients) = (found.unwrap_or_default(), ScoreGradients::take(call)?);
        gradients.clear();
        Ok(Self { batch, gradients, found, offsets: zeroed(query.rows)? })
    }

    /// Gives each row's `log Z` and mean cost, and adds its uses to the gradients.
    fn sweep(&mut self, reading: Reading<'_>) -> Result<Moments> {
        let Self { batch, gradients, offsets, .. } = self;
        let wanted = &gradients.inputs[reading.first..];
        let wants_uses = reading.weights.is_some() && wanted.iter().any(|input| input.is_wanted());
        let (batch, each) = (&*batch, batch.query.scores_each());
        let solve = |_: &[usize], rows: &mut [Row], threads| {
            Ok(match reading.cost {
                Some(cost) => groups::moments(&batch.solver, rows, cost, wants_uses, threads)?,
                None => groups::sums::<f64>(&batch.solver, rows, wants_uses, threads)?,
            })
        };
        let (mut totals, mut means) =
            (zeroed::<f64>(batch.query.rows)?, zeroed::<f64>(batch.query.rows)?);
        batch.for_rows(reading, &solve, &mut |index, offset, Sums { log_z, mean, uses }| {
            (totals[index], means[index], offsets[index]) = (log_z, mean, offset);
            if !wants_uses {
                return Ok(());
            }
            let (mut all, window) = (gradients.of_row(index)?, |input| {
                batch.solver.window(input % each, batch.lengths[index])
            });
            let own = &mut all[reading.first..];
            for (input, Uses { marginals, covariances }) in uses.iter().enumerate() {
                let (of_p, sign) = match reading.cost {
                    None => (marginals, 0.0),
                    Some(Cost::Given) => (covariances, 1.0),
                    Some(_) => (covariances, -1.0),
                };
                add(&mut own[input], window(input), of_p, 1.0);
                if let Some(of_q) = own.get_mut(each + input).filter(|_| sign != 0.0) {
                    add(of_q, window(input), marginals, sign);
                }
            }
            // A row of NaN must not poison what the other rows learn.
            let is_idle = reading.cost == Some(Cost::Given)
                && reading.weights.is_some_and(|all| all[index] == 0.0);
            if log_z.is_nan() || (mean.is_nan() && !is_idle) {
                let count = if reading.cost.is_some() { own.len() } else { each };
                (0..count).try_for_each(|input| poison(&mut own[input], window(input)))?;
            }
            if batch.query.gives_marginals() {
                own.iter_mut().for_each(RowGradient::cap);
            }
            Ok(())
        })?;
        let column = |values| Tensor::from_vec(values, [batch.query.rows, 1]);
        Ok(Moments { log_z: column(totals)?, mean: column(means)? })
    }

    fn first_input(&self, member: Member) -> usize {
        if member == Member::P { 0 } else { self.batch.query.scores_each() }
    }
}

fn add<I: WideFloat>(gradient: &mut RowGradient<'_, I>, window: Window, values: &[f64], sign: f64) {
    match gradient {
        RowGradient::Unwanted => {}
        RowGradient::Own(own) => window.update(own.row(0), values, |to, x| *to += I::of(sign * x)),
        RowGradient::Shared(tally) => window.update(tally, values, |to, x| *to += sign * x),
    }
}

fn poison<I: WideFloat>(gradient: &mut RowGradient<'_, I>, window: Window) -> memory::Result<()> {
    if let RowGradient::Own(_) = gradient {
        let len = window.lines * window.len;
        add(gradient, window, &collected(len, std::iter::repeat(f64::NAN))?, 1.0);
    }
    Ok(())
}

impl<I: WideFloat, S: Solver> Backend for SolverBackend<'_, I, S> {
    fn wants_gradients(&self) -> bool {
        self.gradients.is_wanted()
    }

    fn forward(&mut self, member: Member) -> Result<Tensor> {
        Ok(self.sweep(Reading { first: self.first_input(member), ..Reading::default() })?.log_z)
    }

    fn backward(&mut self, member: Member, weights: &Tensor) -> Result<Tensor> {
        let (first, weights) = (self.first_input(member), weights.to_vec()?);
        Ok(self.sweep(Reading { first, weights: Some(&weights), ..Reading::default() })?.log_z)
    }

    fn covariance(&mut self, cost: Cost, weights: Option<&Tensor>) -> Result<Moments> {
        let weights = weights.map(Tensor::to_vec).transpose()?;
        self.sweep(Reading { cost: Some(cost), weights: weights.as_deref(), ..Reading::default() })
    }

    fn search(&mut self, goal: Goal) -> Result<Tensor> {
        let Self { batch, found, offsets, .. } = self;
        let (query, solver) = (batch.query, &batch.solver);
        let keys = batch.inputs.get(query.given_input()).map(Input::values).transpose()?;
        let keys = keys.unwrap_or_default();
        let solve = |_: &[usize], rows: &mut [Row], threads| {
            Ok(match goal {
                Goal::Best => groups::best(solver, rows, threads)?,
                Goal::Samples => groups::samples(solver, rows, threads)?
                    .into_iter()
                    .map(|all| (0.0, all))
                    .collect(),
                Goal::Top => unreachable!("these models refuse `topk`"),
            })
        };
        found.fill(-1);
        let (count, padded, mut scores) =
            (query.count(), product(&query.indices.shape), zeroed::<f64>(query.rows)?);
        let reading = Reading { keys: &keys, ..Reading::default() };
        batch.for_rows(reading, &solve, &mut |index, offset, (score, indices)| {
            (scores[index], offsets[index]) = (score, offset);
            if I::of(score).is_finite() && !indices.is_empty() {
                let lines = found[index * count * padded..].chunks_mut(padded);
                for (line, indices) in lines.zip(indices.chunks(indices.len() / count)) {
                    line[..indices.len()].copy_from_slice(indices);
                }
            }
            Ok(())
        })?;
        Tensor::from_vec(scores, [query.rows, 1])
    }

    fn offsets(&mut self) -> Result<Option<Tensor>> {
        cpu::unless_zero(&self.offsets)
    }

    fn score(&mut self, log_z: &Tensor) -> Result<Tensor> {
        let Self { batch, offsets, .. } = self;
        let (query, count, log_z) = (batch.query, batch.query.count(), log_z.to_vec::<f64>()?);
        let (structures, solver) = (Structures::read(query, batch.inputs, None)?, &batch.solver);
        let solve = |group: &[usize], rows: &mut [Row], _| {
            let scores = |(&index, row): (&usize, &Row)| {
                let mut scores = zeroed(count)?;
                structures.score::<I>(index, log_z[index], &mut scores, &|indices| {
                    row.score(solver, indices)
                })?;
                Ok(scores)
            };
            group.iter().zip(&*rows).map(scores).collect()
        };
        let mut all = zeroed::<f64>(query.rows.saturating_mul(count))?;
        batch.for_rows(Reading::default(), &solve, &mut |index, offset, scores| {
            all[index * count..][..count].copy_from_slice(&scores);
            offsets[index] = offset;
            Ok(())
        })?;
        Tensor::from_vec(all, [query.rows, count])
    }

    fn add_uses(&mut self, weights: &Tensor) -> Result<()> {
        let Batch { solver, query, inputs, lengths, .. } = &self.batch;
        let (structures, weights) = (Structures::read(query, inputs, None)?, weights.to_vec()?);
        lengths.iter().enumerate().filter(|&(_, &len)| len > 0).try_for_each(|(index, &len)| {
            let mut gradients = self.gradients.of_row(index)?;
            structures.add_uses(index, &weights, &mut |indices, weight| {
                solver.decode(len, indices, &mut |part| gradients[part.input].add(part, weight))
            })
        })
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.gradients.finish()?)
    }
}
