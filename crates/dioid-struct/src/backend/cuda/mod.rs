//! The backend on a CUDA device, for the models that have a [`KernelSet`].
//!
//! Nothing here waits for the device. A kernel marks what is faulty, the marks become an error of the next wait, and
//! meanwhile a faulty row has results of NaN and indices of -1.
//!
//! | File | Job |
//! | --- | --- |
//! | `rows` | the checks of lengths and symbols |
//! | `task` | the first argument of every model's kernels |
//! | `given` | the scores and the checks of given structures |
//! | `marks` | from a kernel's marks to errors |

mod given;
mod marks;
mod rows;
mod task;

use std::ops::Range;

use dioid_tensor::cuda::{self, Arguments, Context, Grid, Module, module};
use dioid_tensor::{DType, Result, Tensor};

pub use self::given::Given;
pub use self::marks::Marks;
pub use self::rows::{Rows, Sequence, Symbols};
pub use self::task::{Task, numbers};
use super::{Answer, Backend, BatchAxis, Cost, Goal, Member, Moments, Quantity, Query, product};
use crate::live;

/// The kernels that serve every model.
pub const STRUCTURED: Module = module!("structured");

/// The launches for one model. The terms are those of [`Backend`], and each launch writes the task's results.
pub trait KernelSet {
    /// What describes its rows along each axis.
    fn sequences(&self) -> &[Sequence; 2];

    /// From the strides of an input's axes after the rows', to the elements before the kernels' first and the strides
    /// of their three indices.
    fn layout(&self, input: usize, strides: &[isize]) -> (isize, [isize; 3]);

    /// What follows the value of a malformed index in a message, and of one that the model excludes.
    fn complaints(&self) -> [String; 2];

    /// Finds `log Z` and the mean cost. If the task has weights, it adds the marginals or the covariances. Otherwise
    /// memory does not grow with the steps.
    fn sweep(&self, task: &Task<'_>) -> Result<()>;

    /// Finds the best scores, and writes over -1s the indices of those that are finite.
    fn best(&self, task: &Task<'_>, indices: &Tensor) -> Result<()>;

    /// Scores `count` structures in all. The arguments are the kernels' `Structures` and `Judgement`.
    fn scores(&self, task: &Task<'_>, count: usize, rest: Arguments) -> Result<()>;

    /// Adds the weight of each of the kernels' `Structures` to the parts that it uses.
    fn add_uses(&self, task: &Task<'_>, structures: Arguments) -> Result<()>;
}

/// A model's kernels for each of its distributions. There are none if it has no path on a device.
pub type KernelSets = Vec<Box<dyn KernelSet>>;

/// A block for each of `rows`, with a thread for each of `lanes` if it can have so many.
pub fn row_blocks(rows: usize, lanes: usize) -> Grid {
    Grid { blocks: rows, ..Grid::over(lanes) }
}

/// A set of kernels as a backend.
pub struct OnDevice<'a, 'cx> {
    kernels: &'a dyn KernelSet,
    rows: Rows,
    query: &'a Query,
    cx: &'a mut Context<'cx>,
    scores: Vec<Tensor>,
    /// For each input of scores, its gradient if that is wanted. That of a shared input is f64, and has a separate
    /// gradient for each row.
    gradients: Vec<Option<Tensor>>,
    /// Those of the last launch.
    offsets: Option<Tensor>,
}

impl<'a, 'cx> OnDevice<'a, 'cx> {
    pub fn new(
        kernels: &'a dyn KernelSet,
        rows: Rows,
        query: &'a Query,
        cx: &'a mut Context<'cx>,
    ) -> Result<Self> {
        let (mut gradients, inputs) = (vec![None; query.axes.len()], cx.all_inputs());
        match &query.answer {
            Answer::Results => {
                let residuals = 1 + query.found_output().unwrap_or(0)..cx.declared().len();
                for (gradient, output) in gradients.iter_mut().zip(residuals) {
                    *gradient = Some(cx.zeroed_output(output)?);
                }
            }
            Answer::Counts(wanted) | Answer::Gradients(wanted) => {
                for (output, &input) in wanted.iter().enumerate() {
                    gradients[input] = Some(if query.axes[input] == BatchAxis::Absent {
                        let by_row = [&[query.rows], inputs[input].shape()].concat();
                        cuda::zeroed(inputs[0].device(), &by_row, DType::F64)?
                    } else {
                        cx.zeroed_output(output)?
                    });
                }
            }
        }
        let scores = inputs[..gradients.len()].iter().map(cuda::resident).collect::<Result<_>>()?;
        Ok(Self { kernels, rows, query, cx, scores, gradients, offsets: None })
    }

    /// The task for some inputs. It drops the `weights` if none of those has a gradient.
    fn task(&self, inputs: Range<usize>, weights: Option<&Tensor>) -> Result<Task<'_>> {
        let (axes, gradients) = (&self.query.axes[inputs.clone()], &self.gradients[inputs.clone()]);
        let mut task = Task::new(self.kernels, &self.rows, &self.scores[inputs], axes)?;
        // Entropies and divergences are differences of large numbers.
        task.is_dual |= matches!(self.query.quantity, Quantity::Expected(_));
        task.is_capped = self.query.gives_marginals();
        if let Some(weights) = weights.filter(|_| gradients.iter().any(Option::is_some)) {
            (task.weights, task.gradients) = (Some(cuda::dense(weights)?), gradients);
        }
        Ok(task)
    }

    /// Gives the totals of a launch that has written these results, and keeps its offsets.
    fn totals(&mut self, [totals, _, offsets]: [Tensor; 3]) -> Tensor {
        self.offsets = Some(offsets);
        totals
    }

    fn sweep(&mut self, member: Member, weights: Option<&Tensor>) -> Result<Tensor> {
        let each = self.query.scores_each();
        let task =
            self.task(if member == Member::P { 0..each } else { each..2 * each }, weights)?;
        self.kernels.sweep(&task)?;
        Ok(self.totals(task.results))
    }

    fn given(&self) -> Result<Given> {
        let (query, inputs) = (self.query, self.cx.all_inputs());
        let indices = cuda::dense(&inputs[query.given_input()])?;
        let live = query.live.map(|live| cuda::dense(&inputs[live.index(query)])).transpose()?;
        let opened = live.as_ref().map(|live| live::open(&indices, indices.rank() - 1, live));
        Ok(Given {
            name: query.indices.name,
            count: query.count(),
            size: product(&query.indices.shape),
            is_packed: query.packed.is_some(),
            masked: live.zip(opened.transpose()?),
            indices,
        })
    }
}

impl Backend for OnDevice<'_, '_> {
    fn wants_gradients(&self) -> bool {
        self.gradients.iter().any(Option::is_some)
    }

    fn forward(&mut self, member: Member) -> Result<Tensor> {
        self.sweep(member, None)
    }

    fn backward(&mut self, member: Member, weights: &Tensor) -> Result<Tensor> {
        self.sweep(member, Some(weights))
    }

    fn covariance(&mut self, cost: Cost, weights: Option<&Tensor>) -> Result<Moments> {
        let task = Task { cost: Some(cost), ..self.task(0..self.scores.len(), weights)? };
        self.kernels.sweep(&task)?;
        let [log_z, mean, _] = task.results;
        Ok(Moments { log_z, mean })
    }

    fn search(&mut self, goal: Goal) -> Result<Tensor> {
        let Some(output) = self.query.found_output().filter(|_| goal == Goal::Best) else {
            return Err(self.cx.no_path());
        };
        let indices = self.cx.output(output)?;
        cuda::fill(&indices, -1.0)?;
        let task = self.task(0..self.scores.len(), None)?;
        self.kernels.best(&task, &indices)?;
        Ok(self.totals(task.results))
    }

    fn offsets(&mut self) -> Result<Option<Tensor>> {
        Ok(self.offsets.clone())
    }

    fn score(&mut self, log_z: &Tensor) -> Result<Tensor> {
        let task = self.task(0..self.scores.len(), None)?;
        let [scores, _] = self.given()?.judge(self.cx, &task, Some(log_z))?;
        self.totals(task.results);
        Ok(scores)
    }

    fn add_uses(&mut self, weights: &Tensor) -> Result<()> {
        let (task, given) = (self.task(0..self.scores.len(), Some(weights))?, self.given()?);
        // The weights of a `log_prob` come from checked scores, so they are 0 for all but structures.
        let judged = match self.query.quantity {
            Quantity::Score => Some(given.judge(self.cx, &task, None)?),
            _ => None,
        };
        let verdicts = judged.as_ref().map(|[_, verdicts]| verdicts);
        self.kernels.add_uses(&task, given.structures(verdicts)?)
    }

    fn finish(&mut self) -> Result<()> {
        let (Answer::Counts(wanted) | Answer::Gradients(wanted)) = &self.query.answer else {
            return Ok(());
        };
        for (output, &input) in wanted.iter().enumerate() {
            if let (Some(by_row), BatchAxis::Absent) =
                (&self.gradients[input], self.query.axes[input])
            {
                self.cx.set_output(output, &by_row.sum(0)?)?;
            }
        }
        Ok(())
    }
}
