//! The operation that gives a number for each row, or its slopes.

use dioid_checkpoint::internal::Kind;
use dioid_cpu::memory::collected;
use dioid_cpu::simd::Real;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor, bail};

use super::batch::{Batch, Inputs, Setup, parts, product};
use super::quantity::{Quantity, Task};
use super::slopes::{self, Slopes};

#[derive(Clone)]
pub enum Mode {
    /// The results. If `eager`, their slopes are extra outputs.
    Values { eager: bool },
    /// The slopes for these inputs. If `weighted`, the last input is the results' cotangent.
    Slopes { inputs: Vec<usize>, weighted: bool },
}

/// Takes the inputs of its setup, and then indices if the quantity does.
#[derive(Clone)]
pub struct Inference {
    pub name: &'static str,
    pub setup: Setup,
    pub quantity: Quantity,
    pub mode: Mode,
}

impl Inference {
    /// The operation that gives a quantity, for `inputs`.
    ///
    /// Slopes that are found along with the results save a pass over the circuit, but cost one over
    /// the scores and have to be kept. So small circuits and scheduled ones are evaluated again.
    pub fn values(name: &'static str, setup: Setup, quantity: Quantity, inputs: &[Tensor]) -> Self {
        let scores: usize =
            inputs[..setup.batches.len()].iter().map(Tensor::len).fold(0, usize::saturating_add);
        let several = quantity.takes_indices()
            && inputs[setup.input_count()].rank() > 1 + setup.model.indices().shape.len();
        let is_large = setup.model.terms().saturating_mul(setup.rows) >= scores / 2;
        let eager = is_large && !several && setup.schedule == Kind::Direct;
        Self { name, setup, quantity, mode: Mode::Values { eager } }
    }

    /// The inputs that have slopes among the outputs or the extra outputs.
    pub fn sloped(&self) -> Vec<usize> {
        match &self.mode {
            Mode::Values { eager } => (0..self.setup.batches.len()).filter(|_| *eager).collect(),
            Mode::Slopes { inputs, .. } => inputs.clone(),
        }
    }

    /// Whether the outputs are probabilities, and not gradients.
    pub fn gives_marginals(&self) -> bool {
        self.quantity == Quantity::LogPartition
            && matches!(self.mode, Mode::Slopes { weighted: false, .. })
    }

    /// The shape of the results, given that of the indices.
    fn result_shape(
        &self,
        indices: impl FnOnce(usize) -> Result<Vec<usize>>,
    ) -> Result<Vec<usize>> {
        if !self.quantity.takes_indices() {
            return Ok(vec![self.setup.rows]);
        }
        let mut shape = indices(self.setup.input_count())?;
        shape.truncate(shape.len() - self.setup.model.indices().shape.len());
        Ok(shape)
    }

    fn run<I: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (Self { setup, quantity, .. }, first) = (self, self.setup.input_count());
        let (inputs, rows) = (Inputs::<I>::read(setup, cx)?, setup.rows);
        let shape = self.result_shape(|input| Ok(cx.input(input)?.shape().to_vec()))?;
        let indices =
            quantity.takes_indices().then(|| cx.input(first)?.values::<i64>()).transpose()?;
        let (results, weights) = match self.mode {
            Mode::Values { .. } => (cx.output::<I>(0)?, None),
            Mode::Slopes { weighted, .. } => (
                Default::default(),
                weighted.then(|| cx.input(cx.input_count() - 1)?.values::<I>()).transpose()?,
            ),
        };

        let is_extra = matches!(self.mode, Mode::Values { .. });
        let mut all: Vec<_> = setup.batches.iter().map(|_| Slopes::Unwanted).collect();
        for (output, input) in self.sloped().into_iter().enumerate() {
            let (batch, shape) = (setup.batches[input], cx.input(input)?.shape());
            let slopes = match batch {
                Batch::Absent => buffer(cx, output, is_extra)?.map(Slopes::Shared),
                _ => {
                    buffer(cx, output, is_extra)?.map(|all| Slopes::own(all, batch.lines(shape)[0]))
                }
            };
            all[input] = slopes.unwrap_or(Slopes::Unwanted);
        }
        let passes = if all.iter().any(Slopes::is_wanted) { 3 } else { 1 };
        let mut slopes = collected(
            rows.saturating_mul(all.len()),
            (0..rows.saturating_mul(all.len())).map(|at| {
                let count = all.len();
                all[at % count].next_of(rows - at / count)
            }),
        )?;
        let mut tasks = collected(rows, parts(results, rows).zip(parts(&mut slopes, rows)))?;

        let (count, len) = (product(&shape[1..]), product(&setup.model.indices().shape));
        inputs.for_rows(
            &mut tasks,
            passes,
            |row, subject, mut scores, (results, slopes), circuit| {
                if self.gives_marginals() {
                    // They exist even if the offset makes `log Z` overflow.
                    scores.offset = 0.0;
                }
                if is_extra {
                    slopes.iter_mut().for_each(Slopes::clear);
                }
                let task = Task {
                    quantity: *quantity,
                    subject,
                    scores,
                    row,
                    count: shape.get(1).copied(),
                    indices: indices
                        .as_ref()
                        .map_or(&[], |all| &all[row * count * len..][..count * len]),
                    weights: weights.as_ref().map(|all| &all[row * count..][..count]),
                };
                let values = task.run(circuit, slopes)?;
                if self.gives_marginals() {
                    slopes.iter_mut().for_each(Slopes::cap);
                }
                results.iter_mut().zip(values).for_each(|(result, value)| *result = I::of(value));
                Ok(())
            },
        )
    }
}

/// An output of zeros, or an extra output if that will be read.
fn buffer<'a, T: Element>(
    cx: &mut ForwardContext<'a>,
    index: usize,
    is_extra: bool,
) -> Result<Option<&'a mut [T]>> {
    if is_extra { cx.extra(index) } else { cx.zeroed_output(index).map(Some) }
}

/// Sets the gradients of a quantity by evaluating it again, on `inputs` and then the cotangent.
pub fn recompute(
    cx: &mut BackwardContext<'_>,
    setup: &Setup,
    quantity: Quantity,
    inputs: &[Tensor],
) -> Result<()> {
    let wanted: Vec<_> = (0..setup.batches.len()).filter(|&input| cx.wants(input)).collect();
    let mode = Mode::Slopes { inputs: wanted.clone(), weighted: true };
    let op = Inference { name: "structured_backward", setup: setup.clone(), quantity, mode };
    let all = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
    wanted.into_iter().zip(all).try_for_each(|(input, slopes)| {
        cx.set_gradient(
            input,
            slopes::gradient(setup.batches[input], slopes, None, cx.input_dtype(input)?)?,
        )
    })
}

impl Op for Inference {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (dtype, is_extra) = (cx.input(0)?.dtype(), matches!(self.mode, Mode::Values { .. }));
        if is_extra {
            cx.output(&self.result_shape(|input| Ok(cx.input(input)?.shape().to_vec()))?, dtype)?;
        }
        self.sloped().into_iter().try_for_each(|input| {
            let (shape, dtype) = slopes::layout(
                self.setup.batches[input],
                self.setup.rows,
                cx.input(input)?.shape(),
                dtype,
            );
            if is_extra { cx.extra(&shape, dtype) } else { cx.output(&shape, dtype) }
        })
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if let Mode::Values { eager: false } = self.mode {
            cx.keep_inputs();
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let Mode::Values { eager } = self.mode else {
            bail!(Gradient, "", "has no gradient rule; detach it if none should pass");
        };
        let cotangent = cx.cotangent(0)?;
        if !eager {
            let inputs = [cx.all_inputs()?, vec![cotangent]].concat();
            return recompute(cx, &self.setup, self.quantity, &inputs);
        }
        for (input, &batch) in self.setup.batches.iter().enumerate() {
            if cx.wants(input) {
                let gradient = slopes::gradient(
                    batch,
                    cx.extra(input)?,
                    Some(&cotangent),
                    cx.input_dtype(input)?,
                )?;
                cx.set_gradient(input, gradient)?;
            }
        }
        Ok(())
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Inference {
    fn check(&self, cx: &dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::check(self, &self.setup, cx)
    }

    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::infer(self, cx)
    }
}
