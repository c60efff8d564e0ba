//! The backend on a CUDA device, for the models that have a [`KernelSet`].

use dioid_tensor::cuda::{self, Arguments, Context, Grid, address, arguments};
use dioid_tensor::{DType, Error, Result, Tensor};

use super::structures::Verdict;
use super::{Answer, Backend, BatchAxis, Cost, Goal, Member, Moments, Quantity, Query, product};

/// What a kernel adds to, and with which weights.
pub struct Addition<'a> {
    /// For each input of scores, its gradient if that is wanted. That of a shared input is f64, and has a
    /// separate gradient for each row.
    pub gradients: &'a [Option<Tensor>],
    /// One for each row or structure.
    pub weights: &'a Tensor,
}

/// The launches for one model, with its checked inputs. Every tensor here is contiguous, and the terms are
/// those of [`Backend`].
pub trait KernelSet {
    /// Launches a kernel whose first arguments describe the model. The families `offsets` and `scores` have the same
    /// further arguments in every model, so [`OnDevice`] launches those itself.
    fn launch(&self, family: &str, grid: Grid, rest: Arguments) -> Result<()>;

    /// Writes each row's `log Z`, and gives the chart. Unless it `keeps` that, memory does not grow with the steps.
    fn sweep(&self, totals: &Tensor, keeps: bool) -> Result<Tensor>;

    /// Adds the weighted marginals of a kept chart, which this uses up. A row without a finite total has a weight of 0.
    fn add_marginals(&self, chart: &Tensor, totals: &Tensor, to: Addition<'_>) -> Result<()>;

    /// Writes the best scores, and over -1s the indices of those that are finite.
    fn best(&self, scores: &Tensor, indices: &Tensor) -> Result<()>;

    /// Adds each structure's weight to the parts that it uses. What is no structure has a weight of 0.
    fn add_uses(&self, indices: &Tensor, to: Addition<'_>) -> Result<()>;
}

/// What a model makes of its inputs on a device.
pub enum Opened {
    NoPath,
    /// A length or another integer is out of range.
    Faulty,
    Ready(Box<dyn KernelSet>),
}

/// The kernels' `Structures`.
pub fn structures(indices: &Tensor) -> Result<[u64; 3]> {
    let [_, count, steps] = indices.dims()?;
    Ok([address(indices)?, count as u64, steps as u64])
}

/// A set of kernels as a backend.
pub struct OnDevice<'a, 'cx> {
    kernels: Box<dyn KernelSet>,
    query: &'a Query,
    cx: &'a mut Context<'cx>,
    /// Gives the error for indices that the kernels have found faulty.
    refusal: &'a dyn Fn() -> Error,
    gradients: Vec<Option<Tensor>>,
}

impl<'a, 'cx> OnDevice<'a, 'cx> {
    pub fn new(
        kernels: Box<dyn KernelSet>,
        query: &'a Query,
        cx: &'a mut Context<'cx>,
        refusal: &'a dyn Fn() -> Error,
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
        Ok(Self { kernels, query, cx, refusal, gradients })
    }

    /// Memory for `count` numbers a row.
    fn per_row(&self, count: usize, dtype: DType) -> Result<Tensor> {
        cuda::unwritten(self.cx.all_inputs()[0].device(), &[self.query.rows, count], dtype)
    }

    /// The given structures, as `[B, k, T]`.
    fn given(&self) -> Result<Tensor> {
        let shape = [self.query.rows, self.query.count(), product(&self.query.indices.shape)];
        cuda::dense(&self.cx.all_inputs()[self.query.given_input()].reshape(shape)?)
    }

    /// The scores and the u8 [`Verdict`]s of the given structures. What is no structure scores -inf. It is an
    /// error if `is_refused` holds for any verdict.
    fn checked_scores(
        &self,
        is_refused: &dyn Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<[Tensor; 2]> {
        let count = self.query.count();
        let (scores, verdicts) =
            (self.per_row(count, DType::F64)?, self.per_row(count, DType::U8)?);
        let given = self.given()?;
        let arguments = arguments![structures(&given)?, address(&scores)?, address(&verdicts)?];
        self.kernels.launch("scores", Grid::over(scores.len()), arguments)?;
        let refused = is_refused(&verdicts)?.or(verdicts.eq(Verdict::Malformed as i64))?;
        if cuda::any(&refused, |flags| Ok(flags.clone()))? {
            return Err((self.refusal)());
        }
        Ok([scores, verdicts])
    }
}

impl Backend for OnDevice<'_, '_> {
    fn wants_gradients(&self) -> bool {
        self.gradients.iter().any(Option::is_some)
    }

    fn forward(&mut self, _: Member) -> Result<Tensor> {
        let totals = self.per_row(1, DType::F64)?;
        self.kernels.sweep(&totals, false)?;
        Ok(totals)
    }

    fn backward(&mut self, _: Member, weights: &Tensor) -> Result<Tensor> {
        let totals = self.per_row(1, DType::F64)?;
        let chart = self.kernels.sweep(&totals, true)?;
        let weights = cuda::dense(&totals.is_finite()?.select(weights, 0)?)?;
        let to = Addition { gradients: &self.gradients, weights: &weights };
        self.kernels.add_marginals(&chart, &totals, to)?;
        Ok(totals)
    }

    fn covariance(&mut self, _: Cost, _: Option<&Tensor>) -> Result<Moments> {
        Err(self.cx.no_path())
    }

    fn search(&mut self, goal: Goal) -> Result<Tensor> {
        let Some(output) = self.query.found_output().filter(|_| goal == Goal::Best) else {
            return Err(self.cx.no_path());
        };
        let (scores, indices) = (self.per_row(1, DType::F64)?, self.cx.output(output)?);
        cuda::fill(&indices, -1.0)?;
        self.kernels.best(&scores, &indices)?;
        Ok(scores)
    }

    fn offsets(&mut self) -> Result<Option<Tensor>> {
        let offsets = self.per_row(1, DType::F64)?;
        let arguments = arguments![address(&offsets)?];
        self.kernels.launch("offsets", Grid::over(offsets.len()), arguments)?;
        Ok(Some(offsets))
    }

    fn score(&mut self, log_z: &Tensor) -> Result<Tensor> {
        let is_feasible = log_z.to_dtype(self.cx.all_inputs()[0].dtype())?.is_finite()?;
        let [scores, _] =
            self.checked_scores(&|verdicts| verdicts.eq(Verdict::Blank as i64)?.and(&is_feasible))?;
        Ok(scores)
    }

    fn add_uses(&mut self, weights: &Tensor) -> Result<()> {
        let mut weights = weights.clone();
        // The weights of a `log_prob` come from checked scores, so they are 0 for all but structures.
        if self.query.quantity == Quantity::Score {
            let [_, verdicts] =
                self.checked_scores(&|verdicts| verdicts.eq(Verdict::Impossible as i64))?;
            weights = verdicts.eq(0)?.select(weights, 0)?;
        }
        let to = Addition { gradients: &self.gradients, weights: &cuda::dense(&weights)? };
        self.kernels.add_uses(&self.given()?, to)
    }

    fn finish(&mut self) -> Result<()> {
        let (Answer::Counts(wanted) | Answer::Gradients(wanted)) = &self.query.answer else {
            return Ok(());
        };
        for (output, &input) in wanted.iter().enumerate() {
            match self.gradients[input].take() {
                Some(by_row) if self.query.axes[input] == BatchAxis::Absent => {
                    self.cx.set_output(output, &by_row.sum(0)?)?
                }
                Some(marginals) if self.query.gives_marginals() => {
                    self.cx.set_output(output, &marginals.minimum(1)?)?
                }
                _ => {}
            }
        }
        Ok(())
    }
}
