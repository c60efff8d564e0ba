//! The backend for models that have an algorithm of their own, in matrix products, and no hypergraph.
//!
//! A [`Solver`] writes that algorithm once for any [`Weight`]. It runs in a bounded one first, and again in
//! [`Wide`](crate::weight::Wide) for the rows that it cannot vouch for there.
//!
//! | File | Job |
//! | --- | --- |
//! | `rows` | a row's scores and costs, centred and in f64 |
//! | `batch` | from the inputs to groups of rows, which threads share |
//! | `groups` | a group's answers, by the rules for special values |
//! | `backend` | from those answers to the outputs |

mod backend;
mod batch;
mod groups;
mod rows;

use dioid_cpu::memory::{Result, with_capacity};
use dioid_cpu::parallel::Threads;
use dioid_tensor::DType;

use self::backend::SolverBackend;
pub use self::rows::{Row, Scores, Window};
use crate::backend::cpu::CpuCall;
use crate::backend::structures::{Decoded, Part};
use crate::backend::{Backend, BatchAxis, Query, Residuals};
use crate::model::{Lengths, Model, Outline};
use crate::weight::Weight;

/// A model whose rows differ only in their length. It never sees a row of length 0, or a score of NaN or +inf.
pub trait Solver: Clone + Send + Sync + 'static {
    /// The input which, if all rows share it, lets several of them share products too.
    const STACKED_BY: Option<usize> = None;

    /// As [`Model::form`].
    fn form(&self) -> String;

    /// Which of an input's scores a row of `len` has.
    fn window(&self, input: usize, len: usize) -> Window;

    /// [Centres](crate::centring) the scores in that window, and gives what it took out.
    fn centre(&self, input: usize, len: usize, scores: &mut [f64]) -> f64;

    /// How often each structure of a row has lost that.
    fn uses(&self, _input: usize, _len: usize) -> usize {
        1
    }

    /// Each row's sums, unless `W` cannot vouch for them. With `wants_uses`, they include its uses.
    fn sum<W: Weight>(
        &self,
        rows: &[Row],
        wants_uses: bool,
        threads: Threads,
    ) -> Result<Vec<Option<Sums>>>;

    /// For each row, the indices of a draw for each of its keys, unless `W` cannot vouch for them. Indices here
    /// have no padding, and those of an infeasible row are empty.
    fn sample<W: Weight>(&self, rows: &[Row], threads: Threads) -> Result<Vec<Option<Vec<i64>>>>;

    /// The indices of each row's best structure.
    fn best(&self, rows: &[Row], threads: Threads) -> Result<Vec<Vec<i64>>>;

    /// Calls `visit` for each use of a part by the structure with these indices. Offsets count the padding.
    fn decode(&self, len: usize, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded;
}

/// What sums over a row's structures give.
pub struct Sums {
    pub log_z: f64,
    /// The mean cost.
    pub mean: f64,
    /// For each input, or for none. One row of a stack has the sum over all of them for the input that they share.
    pub uses: Vec<Uses>,
}

impl Sums {
    pub const INFEASIBLE: Self = Self { log_z: f64::NEG_INFINITY, mean: 0.0, uses: Vec::new() };
}

/// Numbers for the parts in an input's window, times the row's weight.
#[derive(Default)]
pub struct Uses {
    pub marginals: Vec<f64>,
    /// With the cost. There are none without costs.
    pub covariances: Vec<f64>,
}

impl Uses {
    /// Room for those of some `scores`.
    pub fn new(scores: &Scores) -> Result<Self> {
        Ok(Self {
            marginals: with_capacity(scores.values.len())?,
            covariances: with_capacity(scores.costs.len())?,
        })
    }

    /// Appends parts, each as its marginal and its covariance, which is that marginal's tangent.
    pub fn extend(&mut self, parts: impl Iterator<Item = [f64; 2]> + Clone) {
        if self.covariances.capacity() > 0 {
            self.covariances.extend(parts.clone().map(|part| part[1]));
        }
        self.marginals.extend(parts.map(|part| part[0]));
    }
}

/// A solver with the lengths of its rows.
pub struct Solved<S> {
    pub solver: S,
    pub lengths: Lengths,
}

impl<S: Solver> Model for Solved<S> {
    fn form(&self) -> String {
        self.solver.form()
    }

    fn outline(&self, call: &CpuCall<'_, '_>) -> dioid_tensor::Result<Vec<Outline>> {
        Ok(vec![self.lengths.outline(call)?])
    }

    /// An input that rows share products with is too large for each to keep a gradient of its own.
    fn residuals(&self, query: &Query, _: DType) -> Option<Residuals> {
        let mut axes = query.axes.iter().skip(S::STACKED_BY?).step_by(query.scores_each());
        axes.any(|&axis| axis == BatchAxis::Absent).then_some(Residuals::None)
    }

    fn on_cpu<'a>(&self, mut call: CpuCall<'a, '_>) -> dioid_tensor::Result<Box<dyn Backend + 'a>> {
        let (solver, lengths) = (self.solver.clone(), self.lengths.read(&call)?);
        Ok(match call.is_f32() {
            true => Box::new(SolverBackend::<f32, S>::new(&mut call, solver, lengths)?),
            false => Box::new(SolverBackend::<f64, S>::new(&mut call, solver, lengths)?),
        })
    }
}
