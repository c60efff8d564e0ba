//! A whole row, as one circuit for each of its [`Pieces`].

use std::ops::Range;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::chart::{Chart, Source, Total};
use super::circuit::Circuit;
use super::{Model, Row, Steps};
use crate::pieces::{Job, Pieces};

/// What a step's rules take in the circuit, with the slack of growing lists.
const RULE_BYTES: usize = 512;

/// One row of a model.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub model: &'a dyn Model,
    pub row: &'a Row,
    /// A budget is this row's share.
    pub schedule: Kind,
}

/// What the way back does with each piece. The total is the row's.
pub type Visit<'a, T, const P: usize> =
    dyn FnMut(&mut Chart<T, P>, &Circuit, Total) -> Result<()> + 'a;

pub struct Sweep<'a, I, T, const P: usize> {
    subject: Subject<'a>,
    source: Source<'a, I>,
    circuit: &'a mut Circuit,
    chart: Chart<T, P>,
}

impl<'a, I: Real, T: Real, const P: usize> Sweep<'a, I, T, P> {
    pub fn new(
        subject: Subject<'a>,
        source: Source<'a, I>,
        circuit: &'a mut Circuit,
    ) -> Result<Self> {
        Ok(Self { subject, source, circuit, chart: Chart::new()? })
    }

    /// Evaluates the row as one piece, whatever its length.
    pub fn whole(mut self) -> Result<(Total, Chart<T, P>, &'a Circuit)> {
        self.evaluate(0..self.subject.row.len, Job::Reverse(&[]), false)?;
        Ok((self.last_total(), self.chart, self.circuit))
    }

    pub fn total(mut self) -> Result<Total> {
        self.pieces().forward(|steps, job| self.evaluate(steps, job, false))?;
        Ok(self.last_total())
    }

    /// Visits the evaluated pieces, last to first, and gives the total. With `for_flows` their charts can retreat.
    pub fn reverse(mut self, for_flows: bool, visit: &mut Visit<'_, T, P>) -> Result<Total> {
        let mut total = None;
        self.pieces().reverse(|steps, job| {
            let is_visited = matches!(job, Job::Reverse(_));
            self.evaluate(steps, job, for_flows && is_visited)?;
            if !is_visited {
                return Ok(());
            }
            let total = *total.get_or_insert_with(|| self.last_total());
            visit(&mut self.chart, self.circuit, total)
        })?;
        Ok(total.unwrap_or_default())
    }

    /// The row's total, once its last piece is in the chart.
    fn last_total(&self) -> Total {
        // No model has more than two parts for each item, besides a start and an end.
        let Row { len, second_len, .. } = self.subject.row;
        self.chart.total(self.circuit, 2 * (len + second_len + 1))
    }

    fn pieces(&self) -> Pieces {
        let Subject { model, row, schedule } = self.subject;
        model.steps(row).map_or(Pieces::whole(row.len), |Steps { state, cells }| {
            let bytes = cells.saturating_mul((2 * P - 1) * size_of::<T>());
            Pieces::new::<T>(schedule, row.len, bytes.saturating_add(RULE_BYTES), P * state)
        })
    }

    fn evaluate(&mut self, steps: Range<usize>, job: Job<'_, T>, for_flows: bool) -> Result<()> {
        let Self { subject: Subject { model, row, .. }, source, circuit, chart } = self;
        let sizes = [row.len, row.second_len, steps.start, steps.end, chart.lanes()];
        let sizes = row.target.is_empty().then_some(sizes);
        if circuit.built_for.take().is_none_or(|built| Some(built) != sizes) {
            circuit.reset(chart.lanes());
            model.circuit(row, steps, circuit)?;
        }
        circuit.built_for = sizes;
        let entry = ..P * circuit.entry.len();
        match job {
            Job::Reverse(state) => chart.evaluate(circuit, *source, &state[entry], for_flows)?,
            Job::Advance(state) => {
                chart.evaluate(circuit, *source, &state[entry], for_flows)?;
                chart.save_exit(circuit, &mut state[..P * circuit.exit.len()]);
            }
        }
        Ok(())
    }
}
