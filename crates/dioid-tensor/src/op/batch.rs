//! What an operation sees when a loop's planner asks it to do many steps at once.

use std::sync::Arc;

use super::{Op, apply_shared};
use crate::layout::Dims;
use crate::{Result, Tensor};

/// An operation's outputs for all steps, stacked on a new first axis, and then its residuals if
/// it can give them. `None` leaves the operation to run step by step.
pub type Batched = Result<Option<Vec<Tensor>>>;

/// The argument of [`Planning::batch`](super::Planning::batch). At least one input varies.
pub struct BatchContext<'a> {
    /// The inputs. Each one that varies has the steps on a new first axis.
    pub inputs: &'a [Tensor],
    /// Which inputs differ from step to step.
    pub varies: &'a [bool],
    /// The number of steps.
    pub steps: usize,
}

impl BatchContext<'_> {
    /// An input's shape in one step.
    pub fn shape(&self, input: usize) -> &[usize] {
        &self.inputs[input].shape()[usize::from(self.varies[input])..]
    }

    /// `shape`, with the steps in front.
    pub fn with_steps(&self, shape: &[usize]) -> Dims {
        [self.steps].iter().chain(shape).copied().collect()
    }

    /// An input with the steps in front, whether or not it varies.
    pub fn stacked(&self, input: usize) -> Result<Tensor> {
        self.inputs[input].broadcast_to(self.with_steps(self.shape(input)))
    }

    /// An input that broadcasts against the steps followed by `rank` axes.
    pub fn aligned(&self, input: usize, rank: usize) -> Result<Tensor> {
        let mut shape = Dims::from_slice(self.inputs[input].shape());
        if self.varies[input] {
            shape.insert_many(1, std::iter::repeat_n(1, rank + 1 - shape.len()));
        }
        self.inputs[input].reshape(shape)
    }

    /// The result of `op` on `inputs`.
    pub fn apply(&self, op: impl Op, inputs: &[Tensor]) -> Batched {
        apply_shared(Arc::new(op), &inputs.iter().collect::<Vec<_>>(), true).map(Some)
    }

    /// The result of `op` on every input, [stacked](Self::stacked).
    pub fn apply_stacked(&self, op: impl Op) -> Batched {
        let inputs = (0..self.inputs.len()).map(|input| self.stacked(input));
        self.apply(op, &inputs.collect::<Result<Vec<_>>>()?)
    }

    /// The result of `op`, whose inputs broadcast.
    pub fn apply_broadcast(&self, op: impl Op) -> Batched {
        let all = 0..self.inputs.len();
        let rank = all.clone().map(|input| self.shape(input).len()).max().unwrap_or(0);
        self.apply(op, &all.map(|input| self.aligned(input, rank)).collect::<Result<Vec<_>>>()?)
    }
}

/// `x` with axis `from` moved to `to`.
pub fn move_axis(x: &Tensor, from: usize, to: usize) -> Result<Tensor> {
    let mut axes: Dims = (0..x.rank()).filter(|&axis| axis != from).collect();
    axes.insert(to, from);
    x.permute(axes)
}

/// `x` with its first axis merged, as the outer part, into what is then `axis`.
pub fn merge_steps(x: &Tensor, axis: usize) -> Result<Tensor> {
    let mut shape = Dims::from_slice(&x.shape()[1..]);
    shape[axis] *= x.shape()[0];
    move_axis(x, 0, axis)?.reshape(shape)
}
