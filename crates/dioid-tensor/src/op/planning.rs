//! What the library's own operations tell graphs, loops and the backward pass about themselves.

use dioid_cpu::pointwise::Function;

use super::batch::{BatchContext, Batched};
use super::{ForwardContext, Input, KeyContext};
use crate::layout::Layout;
use crate::record::Record;
use crate::{Device, Result, Tensor};

/// The structure of an [`Op`](super::Op), and the shortcuts that it permits.
///
/// Every default is the cautious answer, so an operation that implements nothing here is still
/// right: it computes fresh outputs, and a loop runs it step by step.
pub trait Planning {
    // What the operation is.

    /// The options that a graph prints.
    fn options(&self) -> String {
        String::new()
    }

    /// The output as a view of the first input, given the output's contiguous layout.
    fn view(&self, _input: &Layout, _output: &Layout) -> Option<Layout> {
        None
    }

    /// The outputs, and the residuals if asked, made by other operations in place of `forward`.
    fn evaluate(&self, _inputs: &[&Tensor], _residuals: bool) -> Result<Option<Vec<Tensor>>> {
        Ok(None)
    }

    /// The outputs' device, if it is not the inputs'.
    fn destination(&self) -> Option<&Device> {
        None
    }

    /// The function that the operation runs in a loop, or once.
    fn body(&self) -> Option<&Record> {
        None
    }

    // How gradients pass through it.

    /// Whether the outputs are untracked whatever the inputs are.
    fn detaches(&self) -> bool {
        false
    }

    /// Whether `backward` passes on the cotangents of the residuals too.
    fn differentiates_residuals(&self) -> bool {
        false
    }

    /// Whether an input is a residual that only spares work, so that `backward` passes it no gradient.
    fn is_shortcut(&self, _input: usize) -> bool {
        false
    }

    /// Whether `backward` may draw random numbers. Such an operation keeps all its inputs.
    fn draws(&self) -> bool {
        self.body().is_some_and(Record::draws)
    }

    /// The keys that `backward` draws from, as i64 tensors of any shape. An operation that repeats
    /// another's work for its gradient has none of its own.
    fn keys(&self, _cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        Ok(Vec::new())
    }

    // How a loop may rewrite it.

    /// The operation as an elementwise function of inputs that broadcast, so that it can be fused.
    fn pointwise(&self) -> Option<Function> {
        None
    }

    /// The outputs of many steps at once.
    fn batch(&self, _cx: &BatchContext<'_>) -> Batched {
        Ok(None)
    }

    /// The sum of the output over many steps, in the wide dtype, if that can be had without the
    /// output of each.
    fn batch_sum(&self, _cx: &BatchContext<'_>) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// Whether the one output is linear in the inputs that vary, taken together.
    fn is_linear(&self, _varies: &[bool]) -> bool {
        false
    }

    /// A faster `forward` for inputs that always have these strides, and these values where they
    /// have any. `residuals` tells whether those will be read.
    fn prepare(&self, _inputs: &[Input<'_>], _residuals: bool) -> Result<Option<PreparedForward>> {
        Ok(None)
    }
}

/// What [`Planning::prepare`] gives in place of [`Op::forward`](super::Op::forward).
pub type PreparedForward = Box<dyn Fn(&mut ForwardContext<'_>) -> Result<()> + Send + Sync>;

/// Stands for an operation of which nothing is known, such as a user's.
pub(super) struct Opaque;

impl Planning for Opaque {}
