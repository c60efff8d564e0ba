//! What every kernel of a model is given: its rows, its scores, and where its results and gradients go.

use dioid_tensor::cuda::{self, Arguments, Grid, Module, address, address_or_null, arguments};
use dioid_tensor::{DType, Result, Tensor};

use super::{KernelSet, Rows};
use crate::backend::{BatchAxis, Cost, product};

/// The inputs of a distribution that the kernels have room for.
const MOST_INPUTS: usize = 4;
/// The words of shared memory that `room` in `kernels/structured.cuh` has.
const SHARED_WORDS: usize = 2048;

/// The kernels' `Task`.
#[derive(Clone)]
pub struct Task<'a> {
    pub kernels: &'a dyn KernelSet,
    pub rows: &'a Rows,
    /// Resident ones. With a cost other than the entropy's, the second half are `q`'s or given costs.
    pub scores: &'a [Tensor],
    pub axes: &'a [BatchAxis],
    /// One for each of the scores, or none.
    pub gradients: &'a [Option<Tensor>],
    /// One for each row or structure, if there are gradients.
    pub weights: Option<Tensor>,
    pub cost: Option<Cost>,
    /// Whether a sweep is in dual numbers of f64, and not in f32.
    pub is_dual: bool,
    /// Whether the gradients are probabilities, which rounding must not take above 1.
    pub is_capped: bool,
    /// Each row's total, mean cost and offset, as f64 `[B, 1]`.
    pub results: [Tensor; 3],
}

/// The kernels' `Numbers`, which start so many elements into `x`.
pub fn numbers(
    x: &Tensor,
    is_shared: bool,
    skipped: isize,
    strides: [isize; 4],
) -> Result<Arguments> {
    let first = address(x)?.wrapping_add((skipped as u64).wrapping_mul(x.dtype().size() as u64));
    Ok(arguments![first, [x.dtype() == DType::F64, is_shared].map(u64::from), strides])
}

impl<'a> Task<'a> {
    /// A task without gradients or a cost.
    pub fn new(
        kernels: &'a dyn KernelSet,
        rows: &'a Rows,
        scores: &'a [Tensor],
        axes: &'a [BatchAxis],
    ) -> Result<Self> {
        let all = cuda::unwritten(scores[0].device(), &[3, rows.count, 1], DType::F64)?;
        let results = [all.index(0, 0)?, all.index(0, 1)?, all.index(0, 2)?];
        let (gradients, weights, cost) = (&[], None, None);
        let (is_dual, is_capped) = (scores[0].dtype() == DType::F64, false);
        Ok(Self {
            kernels,
            rows,
            scores,
            axes,
            gradients,
            weights,
            cost,
            is_dual,
            is_capped,
            results,
        })
    }

    /// The number of inputs that one distribution has.
    pub fn each(&self) -> usize {
        self.scores.len() / (1 + usize::from(self.cost.is_some_and(|cost| cost != Cost::Entropy)))
    }

    /// The task of `q` alone, if this is one of a divergence.
    pub fn of_q(&self) -> Option<Self> {
        let (scores, axes) = (&self.scores[self.each()..], &self.axes[self.each()..]);
        let alone =
            || Self { scores, axes, gradients: &[], weights: None, cost: None, ..self.clone() };
        matches!(self.cost, Some(Cost::CrossEntropy | Cost::Kl)).then(alone)
    }

    /// Whether an input has a gradient, in either half.
    pub fn wants(&self, input: usize) -> bool {
        self.gradients.iter().skip(input).step_by(self.each()).any(Option::is_some)
    }

    /// Whether all rows share an input, in both halves.
    pub fn shares(&self, input: usize) -> bool {
        self.axes.iter().skip(input).step_by(self.each()).all(|&axis| axis == BatchAxis::Absent)
    }

    /// Memory for a product of `sizes` elements.
    pub fn scratch(&self, sizes: &[usize], dtype: DType) -> Result<Tensor> {
        cuda::unwritten(self.scores[0].device(), sizes, dtype)
    }

    /// The same for the weights of a sweep.
    pub fn scratch_of_weights(&self, sizes: &[usize]) -> Result<Tensor> {
        match self.is_dual {
            true => self.scratch(&[sizes, &[2]].concat(), DType::F64),
            false => self.scratch(sizes, DType::F32),
        }
    }

    /// The words of a sweep's log weight.
    pub fn log_words(&self) -> usize {
        1 + usize::from(self.is_dual)
    }

    /// Memory for the states of `all` rows, in words, unless the `largest` row's fit in shared memory.
    pub fn spare(&self, largest: &[usize], all: &[usize]) -> Result<Option<Tensor>> {
        (product(largest) > SHARED_WORDS).then(|| self.scratch(all, DType::F64)).transpose()
    }

    /// The name of a sweep's kernel.
    pub fn form_of(&self, family: &str) -> String {
        format!("{family}_{}", if self.is_dual { DType::F64 } else { DType::F32 })
    }

    /// Launches a kernel whose first argument is this.
    pub fn launch(&self, module: &Module, name: &str, grid: Grid, rest: Arguments) -> Result<()> {
        let cost: u64 = match self.cost {
            None => 0,
            Some(Cost::Entropy) => 1,
            Some(Cost::Given) => 2,
            Some(Cost::CrossEntropy) => 3,
            Some(Cost::Kl) => 4,
        };
        let most = if self.is_capped { 1.0 } else { f64::INFINITY };
        let weights = address_or_null(self.weights.as_ref())?;
        let mut fields = self.rows.fields()?.then(arguments![cost, most, weights]);
        for result in &self.results {
            fields = fields.with(address(result)?);
        }
        for (is_gradient, half) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
            for input in 0..MOST_INPUTS {
                let at = if input < self.each() { half * self.each() + input } else { usize::MAX };
                let x = match is_gradient {
                    true => self.gradients.get(at).and_then(Option::as_ref),
                    false => self.scores.get(at),
                };
                fields = match x {
                    Some(x) => fields.then(self.numbers(input, x, self.axes[at], is_gradient)?),
                    None => fields.with([0u64; 7]),
                };
            }
        }
        let arguments = fields.into_struct().then(rest);
        cuda::launch_named(module, name, self.scores[0].device(), grid, arguments)
    }

    fn numbers(
        &self,
        input: usize,
        x: &Tensor,
        axis: BatchAxis,
        is_gradient: bool,
    ) -> Result<Arguments> {
        let mut strides = cuda::strides(x).to_vec();
        let row = match axis {
            BatchAxis::Absent if is_gradient => strides.remove(0),
            BatchAxis::Absent | BatchAxis::Packed => 0,
            BatchAxis::First => strides.remove(0),
            BatchAxis::Second => strides.remove(1),
        };
        let (skipped, [a, b, c]) = self.kernels.layout(input, &strides);
        numbers(x, axis == BatchAxis::Absent, skipped, [row, a, b, c])
    }
}
