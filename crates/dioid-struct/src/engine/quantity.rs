//! What each quantity is, for one row, and what its slopes are.
//!
//! With `μ` the marginals and `cov(c)` each part's covariance with a cost `c`:
//!
//! | Quantity | Value | Slopes | Slopes for `q` |
//! | --- | --- | --- | --- |
//! | log-partition | `log Z` | `μ` | |
//! | log-probability | `s(y) - log Z` | uses `- μ` | |
//! | entropy | `log Z - E[s]` | `-cov(s)` | |
//! | cross-entropy | `log Z_q - E[s_q]` | `-cov(s_q)` | `μ_q - μ` |
//! | KL | `log Z_q - log Z + E[s - s_q]` | `cov(s - s_q)` | `μ_q - μ` |
//!
//! The last three are differences of large numbers, so they are computed in f64. So are the first two,
//! for a row whose likely structures have scores that are too large for f32.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory;
use dioid_cpu::simd::Real;
use dioid_tensor::{Error, ErrorKind, Result};

use super::Fault;
use super::batch::Scores;
use super::centred::LEAST_SHRUNK;
use super::chart::{Flow, Source, Total};
use super::circuit::Circuit;
use super::kernel::{MAX, MEAN, SUM};
use super::slopes::Slopes;
use super::sweep::{Subject, Sweep};
use crate::centring::{log_probability, restored};

#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    LogPartition,
    /// `s(y)`, which is -inf for indices that are all -1.
    Score,
    LogProb,
    Entropy,
    CrossEntropy,
    Kl,
}

impl Quantity {
    pub fn takes_indices(self) -> bool {
        matches!(self, Self::Score | Self::LogProb)
    }
}

/// One quantity of one row.
pub struct Task<'a, I> {
    pub quantity: Quantity,
    pub subject: Subject<'a>,
    pub scores: Scores<'a, I>,
    /// The row's number.
    pub row: usize,
    /// The number of structures, if the indices have an axis of them.
    pub count: Option<usize>,
    pub indices: &'a [i64],
    /// The cotangent of each result; 1 if absent.
    pub weights: Option<&'a [I]>,
}

/// One row's `log Z`, for scores that are centred already. Adds `weight` times its marginals to `slopes`.
pub fn log_partition<I: Real>(
    subject: Subject<'_>,
    inputs: &[MatRef<'_, I>],
    weight: I,
    circuit: &mut Circuit,
    slopes: &mut [Slopes<'_, I>],
) -> Result<f64> {
    let task = Task {
        quantity: Quantity::LogPartition,
        subject,
        scores: Scores { inputs, offset: 0.0, unshrunk: None },
        row: 0,
        count: None,
        indices: &[],
        weights: Some(&[weight]),
    };
    Ok(task.run(circuit, slopes)?[0])
}

/// A flow, its sign, and the first input whose slopes get it.
type Share = (Flow, f64, usize);

impl<I: Real> Task<'_, I> {
    /// Gives the results, and adds their weighted slopes.
    pub fn run(&self, circuit: &mut Circuit, slopes: &mut [Slopes<'_, I>]) -> Result<Vec<f64>> {
        let own = Source::Own(self.scores.inputs);
        let values = match self.quantity {
            Quantity::LogPartition => {
                let value = |log_z| restored(log_z, self.scores.offset);
                vec![value(self.log_sum(circuit, slopes, &|log_z| self.weight(0, value(log_z)))?)]
            }
            Quantity::Entropy => {
                let value = |total: Total| match total.score {
                    f64::NEG_INFINITY => 0.0,
                    score => at_least_zero(score - total.mean),
                };
                let weigh = |total| self.weight_if_feasible(total, value(total));
                vec![value(self.sweep::<f64, MEAN>(
                    own,
                    circuit,
                    slopes,
                    &weigh,
                    &[(Flow::Covariance, -1.0, 0)],
                )?)]
            }
            Quantity::Score | Quantity::LogProb => self.of_structures(circuit, slopes)?,
            Quantity::CrossEntropy | Quantity::Kl => vec![self.divergence(circuit, slopes)?],
        };
        // A row of NaN must not spoil what the other rows learn.
        if values.iter().any(|value| value.is_nan()) {
            slopes
                .iter_mut()
                .filter(|slopes| matches!(slopes, Slopes::Shared(_)))
                .for_each(Slopes::clear);
        }
        Ok(values)
    }

    /// What a result passes on of its cotangent: nothing if it is infinite in the scores' dtype.
    fn weight(&self, result: usize, value: f64) -> f64 {
        match I::of(value) {
            value if value.is_finite() => {
                self.weights.map_or(1.0, |weights| weights[result].as_f64())
            }
            value if value.is_nan() => f64::NAN,
            _ => 0.0,
        }
    }

    /// The same for a sum over the structures, which is a constant 0 if there are none.
    fn weight_if_feasible(&self, total: Total, value: f64) -> f64 {
        if total.score == f64::NEG_INFINITY { 0.0 } else { self.weight(0, value) }
    }

    /// Evaluates the row, and adds `shares` of its flows to the slopes, weighted by its total.
    fn sweep<T: Real, const P: usize>(
        &self,
        source: Source<'_, I>,
        circuit: &mut Circuit,
        slopes: &mut [Slopes<'_, I>],
        weigh: &dyn Fn(Total) -> f64,
        shares: &[Share],
    ) -> Result<Total> {
        let sweep = Sweep::<I, T, P>::new(self.subject, source, circuit)?;
        if !slopes.iter().any(Slopes::is_wanted) {
            return sweep.total();
        }
        let mut carried = Vec::new();
        sweep.reverse(true, &mut |chart, circuit, total| {
            let weight = weigh(total);
            if weight != 0.0 {
                chart.retreat(circuit, &mut carried);
                for &(flow, sign, first) in shares {
                    chart.scatter(circuit, flow, sign * weight, &mut slopes[first..]);
                }
            }
            Ok(())
        })
    }

    /// The centred `log Z`. Adds the marginals to the slopes, times `weigh` of it.
    fn log_sum(
        &self,
        circuit: &mut Circuit,
        slopes: &mut [Slopes<'_, I>],
        weigh: &dyn Fn(f64) -> f64,
    ) -> Result<f64> {
        let (own, shares) = (Source::Own(self.scores.inputs), [(Flow::Marginal, 1.0, 0)]);
        let weigh = |total: Total| if total.is_blurred { 0.0 } else { weigh(total.score) };
        let mut total = self.sweep::<I, SUM>(own, circuit, slopes, &weigh, &shares)?;
        if total.is_blurred {
            total = self.sweep::<f64, SUM>(own, circuit, slopes, &weigh, &shares)?;
        }
        Ok(total.score)
    }

    fn divergence(&self, circuit: &mut Circuit, slopes: &mut [Slopes<'_, I>]) -> Result<f64> {
        let (all, is_kl) = (self.scores.inputs, self.quantity == Quantity::Kl);
        let inputs = all.len() / 2;
        let both @ [_, q] = [&all[..inputs], &all[inputs..]];
        let log_zq =
            Sweep::<I, f64, SUM>::new(self.subject, Source::Own(q), circuit)?.total()?.score;
        let forbidden =
            Sweep::<I, f64, MAX>::new(self.subject, Source::Forbidden(both), circuit)?.total()?;
        let value = |total: Total| match total.score {
            f64::NEG_INFINITY => 0.0,
            score if score.is_nan() || log_zq.is_nan() => f64::NAN,
            _ if forbidden.score > 0.0 => f64::INFINITY,
            score => at_least_zero(if is_kl {
                (log_zq - score) + total.mean
            } else {
                log_zq - total.mean
            }),
        };
        let weigh = |total| self.weight_if_feasible(total, value(total));

        let (source, sign) =
            if is_kl { (Source::Compared(both), 1.0) } else { (Source::Costed(both), -1.0) };
        let shares = [(Flow::Covariance, sign, 0), (Flow::Marginal, -1.0, inputs)];
        let total = self.sweep::<f64, MEAN>(source, circuit, slopes, &weigh, &shares)?;
        if weigh(total) != 0.0 && slopes[inputs..].iter().any(Slopes::is_wanted) {
            let shares = [(Flow::Marginal, 1.0, inputs)];
            self.sweep::<f64, SUM>(Source::Own(q), circuit, slopes, &|_| weigh(total), &shares)?;
        }
        Ok(value(total))
    }

    fn of_structures(
        &self,
        circuit: &mut Circuit,
        slopes: &mut [Slopes<'_, I>],
    ) -> Result<Vec<f64>> {
        let (Subject { model, row, .. }, count) = (self.subject, self.count.unwrap_or(1));
        let (len, is_score) = (self.indices.len() / count.max(1), self.quantity == Quantity::Score);
        let structure = |index: usize| &self.indices[index * len..][..len];
        // `blank` is the error for indices that are all -1, which only an infeasible row may have.
        let (mut scores, mut blank) = (memory::with_capacity(count)?, None);
        for index in 0..count {
            let (mut score, mut unshrunk) = (0.0, 0.0);
            let decoded = model.decode(row, structure(index), &mut |part| {
                let of = |inputs: &[MatRef<'_, I>]| {
                    inputs[part.input].get(part.line, part.offset).as_f64()
                };
                score += of(self.scores.inputs);
                unshrunk += self.scores.unshrunk.map_or(0.0, of);
            });
            scores.push(match decoded {
                Ok(()) => Some((score, unshrunk)),
                Err(fault) if fault.is_impossible && !is_score => None,
                Err(fault) if structure(index).iter().all(|&index| index == -1) => {
                    blank.get_or_insert_with(|| self.error(index, fault));
                    None
                }
                Err(fault) => return Err(self.error(index, fault)),
            });
        }

        let value = |index: usize, log_z: f64| match scores[index] {
            _ if log_z == f64::NEG_INFINITY => log_z,
            None => f64::NEG_INFINITY - log_z,
            Some((score, _)) if is_score => restored(score, self.scores.offset),
            Some((score, unshrunk)) => match log_probability(score, log_z) {
                // The structure uses more masks than it must, and those count in full.
                shrunk if self.scores.unshrunk.is_some() && shrunk < -LEAST_SHRUNK / 2.0 => {
                    shrunk.min(unshrunk - restored(log_z, self.scores.offset))
                }
                value => value,
            },
        };
        let mut log_z = 0.0;
        if !is_score {
            let weigh =
                |log_z| (0..count).map(|index| -self.weight(index, value(index, log_z))).sum();
            log_z = self.log_sum(circuit, slopes, &weigh)?;
            blank.filter(|_| log_z.is_finite()).map_or(Ok(()), Err)?;
        }
        let is_wanted = slopes.iter().any(Slopes::is_wanted);
        for index in (0..count).filter(|&index| is_wanted && scores[index].is_some()) {
            // An indicator marks a structure's parts whatever their scores.
            let counts = is_score && self.weights.is_none();
            let weight = if counts { 1.0 } else { self.weight(index, value(index, log_z)) };
            let decoded = model
                .decode(row, structure(index), &mut |part| slopes[part.input].add(part, weight));
            debug_assert!(decoded.is_ok());
        }
        Ok(dioid_cpu::memory::collected(count, (0..count).map(|index| value(index, log_z)))?)
    }

    fn error(&self, structure: usize, Fault { at, text, .. }: Fault) -> Error {
        let (name, row) = (self.subject.model.indices().name, self.row);
        let place = if self.count.is_some() {
            format!("{row}, {structure}, {at}")
        } else {
            format!("{row}, {at}")
        };
        Error::new(ErrorKind::Value, "", format!("{name}[{place}] {text}"))
    }
}

/// Rounding must not make an entropy negative. NaN stays.
fn at_least_zero(value: f64) -> f64 {
    if value < 0.0 { 0.0 } else { value }
}
