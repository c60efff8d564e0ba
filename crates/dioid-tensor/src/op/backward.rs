//! What an operation sees while it saves tensors and passes gradients back.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::autograd::{Edge, Node, Slot};
use crate::dtype::Number;
use crate::layout::Region;
use crate::{DType, Result, Tensor, bail};

/// The argument of [`Op::save`](super::Op::save). Whatever is not kept can be freed.
///
/// ```
/// # use dioid_tensor::op::SaveContext;
/// // In `a * b`, only the gradient of `a` reads `b`, and the other way round.
/// fn save(cx: &mut SaveContext<'_>) {
///     for input in 0..2 {
///         if cx.is_tracked(input) {
///             cx.keep_input(1 - input);
///         }
///     }
/// }
/// ```
pub struct SaveContext<'a> {
    pub(crate) inputs: &'a [&'a Tensor],
    pub(crate) outputs: &'a [Tensor],
    pub(crate) node: &'a mut Node,
}

impl SaveContext<'_> {
    /// Whether an input is tracked, so that its gradient may be wanted. It is false if there is no
    /// such input.
    pub fn is_tracked(&self, input: usize) -> bool {
        self.inputs.get(input).is_some_and(|tensor| tensor.is_tracked())
    }

    /// Keeps one input for [`BackwardContext::input`]. An index out of range is ignored.
    pub fn keep_input(&mut self, index: usize) {
        if let Some(tensor) = self.inputs.get(index) {
            self.node.inputs[index].1.keep(tensor);
        }
    }

    /// Keeps one output for [`BackwardContext::output`]. An index out of range is ignored. Residuals
    /// are always kept.
    pub fn keep_output(&mut self, index: usize) {
        if let Some(tensor) = self.outputs.get(index) {
            self.node.outputs[index].keep(tensor);
        }
    }

    /// Keeps each of two factors if the other one is tracked.
    #[doc(hidden)]
    pub fn keep_factors(&mut self) {
        for input in 0..2 {
            if self.is_tracked(1 - input) {
                self.keep_input(input);
            }
        }
    }

    /// Keeps every input.
    pub fn keep_inputs(&mut self) {
        (0..self.inputs.len()).for_each(|index| self.keep_input(index));
    }

    /// Keeps every output.
    pub fn keep_outputs(&mut self) {
        (0..self.outputs.len()).for_each(|index| self.keep_output(index));
    }
}

/// The argument of [`Planning::keys`](super::Planning::keys).
pub struct KeyContext<'a> {
    /// The operation's inputs.
    pub inputs: &'a [Tensor],
    /// Which inputs' gradients are wanted.
    pub wanted: &'a [bool],
    /// Which outputs, and then which residuals, have cotangents.
    pub seeded: &'a [bool],
}

/// What an operation passes to one input.
pub enum Gradient {
    Whole(Tensor),
    /// The gradient of a slice; the rest is zero.
    Part(Region, Tensor),
    /// No result with a cotangent depends on the input.
    Nothing,
}

/// The argument of [`Op::backward`](super::Op::backward).
///
/// ```
/// # use dioid_tensor::op::BackwardContext;
/// # use dioid_tensor::Result;
/// // `a * b`, of one shape.
/// fn backward(cx: &mut BackwardContext<'_>) -> Result<()> {
///     cx.set_gradient_with(0, |cx| cx.cotangent(0)? * cx.input(1))?;
///     cx.set_gradient_with(1, |cx| cx.cotangent(0)? * cx.input(0))
/// }
/// ```
pub struct BackwardContext<'a> {
    pub(crate) node: &'a Arc<Node>,
    pub(crate) cotangents: &'a [Option<Tensor>],
    pub(crate) wanted: &'a [bool],
    /// Whether saved tensors come back tracked, so that the gradients can be differentiated.
    pub(crate) track: bool,
    pub(crate) gradients: SmallVec<[Option<Gradient>; 2]>,
}

impl<'a> BackwardContext<'a> {
    /// The number of inputs.
    pub fn input_count(&self) -> usize {
        self.wanted.len()
    }

    /// Whether an input's gradient must be set. It is false if there is no such input.
    pub fn wants(&self, input: usize) -> bool {
        self.wanted.get(input).is_some_and(|&wanted| wanted)
    }

    /// An input's shape, whether or not it was kept.
    ///
    /// # Errors
    /// If there is no such input.
    pub fn input_shape(&self, index: usize) -> Result<&'a [usize]> {
        Ok(&self.input_slot(index)?.1.shape)
    }

    /// An input's dtype, whether or not it was kept.
    ///
    /// # Errors
    /// If there is no such input.
    pub fn input_dtype(&self, index: usize) -> Result<DType> {
        Ok(self.input_slot(index)?.1.dtype)
    }

    /// An input that was kept.
    ///
    /// # Errors
    /// If there is no such input, or [`Op::save`](super::Op::save) did not keep it.
    pub fn input(&self, index: usize) -> Result<Tensor> {
        let (edge, slot) = self.input_slot(index)?;
        self.restore(slot, edge.clone(), "input", index)
    }

    /// An output that was kept.
    ///
    /// # Errors
    /// If there is no such output, or [`Op::save`](super::Op::save) did not keep it.
    pub fn output(&self, index: usize) -> Result<Tensor> {
        self.restore(self.output_slot(index)?, self.own_edge(index), "output", index)
    }

    /// A [residual](super::ShapeContext::extra). Residuals are numbered from 0, separately from the outputs.
    ///
    /// # Errors
    /// If there is no such residual.
    pub fn extra(&self, index: usize) -> Result<Tensor> {
        let output = self.node.visible.saturating_add(index);
        match self.node.outputs.get(output) {
            Some(slot) => self.restore(slot, self.own_edge(output), "residual", index),
            None => bail!(Op, "", "residual {index} was not declared"),
        }
    }

    /// The cotangent of an output: the gradient of the result with respect to it, in its shape and
    /// dtype. It is zeros if the result does not depend on that output.
    ///
    /// # Errors
    /// If there is no such output.
    pub fn cotangent(&self, output: usize) -> Result<Tensor> {
        let Slot { shape, dtype, device, .. } = self.output_slot(output)?;
        let given = self.cotangents[output].clone();
        Ok(given.unwrap_or_else(|| Tensor::constant(shape, *dtype, device, Number::Int(0))))
    }

    /// The cotangents of the outputs and then of the residuals, where any arrived.
    #[doc(hidden)]
    pub fn cotangents(&self) -> &'a [Option<Tensor>] {
        self.cotangents
    }

    /// Every input, all of which were kept.
    #[doc(hidden)]
    pub fn all_inputs(&self) -> Result<Vec<Tensor>> {
        (0..self.input_count()).map(|index| self.input(index)).collect()
    }

    /// Sets an input's gradient, which has that input's shape and dtype. An unwanted one is dropped.
    ///
    /// # Errors
    /// If there is no such input, or `gradient` has another shape or dtype.
    pub fn set_gradient(&mut self, input: usize, gradient: Tensor) -> Result<()> {
        let Slot { shape, dtype, .. } = &self.input_slot(input)?.1;
        let (found, found_shape) = (gradient.dtype(), gradient.shape());
        if found_shape != &shape[..] || found != *dtype {
            let gradient = format!("the gradient of input {input} is {found}{found_shape:?}");
            bail!(Op, "", "{gradient}, but the input is {dtype}{shape:?}");
        }
        self.gradients[input] = Some(Gradient::Whole(gradient));
        Ok(())
    }

    /// Says that no output with a cotangent depends on an input. Zeros would do, but for becoming NaN
    /// where they meet an infinite derivative further back.
    #[doc(hidden)]
    pub fn set_no_gradient(&mut self, input: usize) {
        self.gradients[input] = Some(Gradient::Nothing);
    }

    /// Computes and sets an input's gradient, if it is wanted. Otherwise, or if there is no such
    /// input, `gradient` is not called.
    ///
    /// # Errors
    /// Those of `gradient`, and if its result does not have the input's shape and dtype.
    pub fn set_gradient_with(
        &mut self,
        input: usize,
        gradient: impl FnOnce(&Self) -> Result<Tensor>,
    ) -> Result<()> {
        if self.wants(input) { self.set_gradient(input, gradient(self)?) } else { Ok(()) }
    }

    fn input_slot(&self, index: usize) -> Result<&'a (Option<Edge>, Slot)> {
        match self.node.inputs.get(index) {
            Some(slot) => Ok(slot),
            None => bail!(Op, "", "there is no input {index} among {}", self.input_count()),
        }
    }

    fn output_slot(&self, index: usize) -> Result<&'a Slot> {
        match self.node.outputs[..self.node.visible].get(index) {
            Some(slot) => Ok(slot),
            None => bail!(Op, "", "output {index} was not declared"),
        }
    }

    fn own_edge(&self, output: usize) -> Option<Edge> {
        Some(Edge { node: Arc::clone(self.node), output })
    }

    fn restore(&self, slot: &Slot, edge: Option<Edge>, role: &str, index: usize) -> Result<Tensor> {
        let Some(kept) = &slot.kept else {
            bail!(Op, "", "{role} {index} was not kept by `Op::save`");
        };
        let mut tensor = Tensor::clone(kept);
        // The history of a body's results outlives its record.
        tensor.tag.take_if(|tag| !tag.is_open());
        tensor.edge = edge.filter(|_| self.track && slot.dtype.is_float());
        Ok(tensor)
    }
}
