//! A whole row, as one hypergraph for each of its [`Pieces`].

use std::ops::Range;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::chart::{Chart, ChartTotal};
use super::graph::Hypergraph;
use super::leaves::ReadLeaves;
use super::recurrence::{Recurrence, StepSize};
use crate::pieces::{PieceJob, Pieces};

/// What a step's heads and hyperedges take in the hypergraph, with the slack of growing lists.
const GRAPH_BYTES_A_STEP: usize = 512;

/// The hypergraph that a thread built last.
#[derive(Default)]
pub struct CachedGraph {
    graph: Hypergraph,
    /// The row's key, the steps and the lanes of a vector that it was built for.
    built_for: Option<(Vec<usize>, Range<usize>, usize)>,
}

impl CachedGraph {
    fn build(&mut self, row: &dyn Recurrence, steps: Range<usize>, lanes: usize) -> Result<()> {
        let wanted = row.key().map(|key| (key, steps.clone(), lanes));
        if self.built_for.take() != wanted || wanted.is_none() {
            self.graph.reset(lanes);
            row.build(steps, &mut self.graph)?;
        }
        self.built_for = wanted;
        Ok(())
    }
}

/// One row, on the thread that sweeps it.
pub struct RowContext<'a> {
    pub row: &'a dyn Recurrence,
    /// A budget here is this row's share.
    pub schedule: Kind,
    pub cache: &'a mut CachedGraph,
}

/// What a reverse sweep does with each piece. The total is that of the whole row.
pub type VisitPiece<'a, T, const P: usize> =
    dyn FnMut(&mut Chart<T, P>, &Hypergraph, ChartTotal) -> Result<()> + 'a;

/// One sweep of a row, in numbers of type `T` and the semiring that has `P` planes.
pub struct RowSweep<'a, T, const P: usize> {
    cx: RowContext<'a>,
    leaves: &'a dyn ReadLeaves<T>,
    chart: Chart<T, P>,
}

impl<'a, T: Real, const P: usize> RowSweep<'a, T, P> {
    pub fn new(cx: &'a mut RowContext<'_>, leaves: &'a dyn ReadLeaves<T>) -> Result<Self> {
        let cx = RowContext { row: cx.row, schedule: cx.schedule, cache: cx.cache };
        Ok(Self { cx, leaves, chart: Chart::new()? })
    }

    /// Evaluates the row as one piece, whatever its length.
    pub fn whole(mut self) -> Result<(ChartTotal, Chart<T, P>, &'a Hypergraph)> {
        self.evaluate(0..self.cx.row.items(), PieceJob::Reverse(&[]), false)?;
        Ok((self.last_total(), self.chart, &self.cx.cache.graph))
    }

    pub fn total(mut self) -> Result<ChartTotal> {
        self.pieces().forward(&mut |steps, job| self.evaluate(steps, job, false))?;
        Ok(self.last_total())
    }

    /// Visits the evaluated pieces, last to first, and gives the total. With `for_outside`, their charts have
    /// room for the outside pass.
    pub fn reverse(
        mut self,
        for_outside: bool,
        visit: &mut VisitPiece<'_, T, P>,
    ) -> Result<ChartTotal> {
        let mut total = None;
        self.pieces().reverse(&mut |steps, job| {
            let is_visited = matches!(job, PieceJob::Reverse(_));
            self.evaluate(steps, job, for_outside && is_visited)?;
            if !is_visited {
                return Ok(());
            }
            let total = *total.get_or_insert_with(|| self.last_total());
            visit(&mut self.chart, &self.cx.cache.graph, total)
        })?;
        Ok(total.unwrap_or_default())
    }

    /// The row's total, once its last piece is in the chart.
    fn last_total(&self) -> ChartTotal {
        self.chart.total(&self.cx.cache.graph, 2 * (self.cx.row.items() + 1))
    }

    fn pieces(&self) -> Pieces {
        let RowContext { row, schedule, .. } = self.cx;
        row.step_size().map_or(Pieces::whole(row.items()), |StepSize { state, cells }| {
            let chart_bytes = cells.saturating_mul((2 * P - 1) * size_of::<T>());
            let bytes = chart_bytes.saturating_add(GRAPH_BYTES_A_STEP);
            Pieces::new::<T>(schedule, row.items(), bytes, P * state)
        })
    }

    fn evaluate(
        &mut self,
        steps: Range<usize>,
        job: PieceJob<'_, T>,
        for_outside: bool,
    ) -> Result<()> {
        let Self { cx, leaves, chart } = self;
        cx.cache.build(cx.row, steps, chart.lanes())?;
        let graph = &cx.cache.graph;
        chart.inside(graph, *leaves, &job.state()[..P * graph.entry.len()], for_outside)?;
        if let PieceJob::Advance(state) = job {
            chart.save_exit(graph, &mut state[..P * graph.exit.len()]);
        }
        Ok(())
    }
}
