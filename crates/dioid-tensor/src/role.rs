//! What a tensor is to a training loop. Parameters and their gradients have one type and one shape,
//! so nothing else lets an optimiser tell them apart.

use crate::Tensor;

#[doc(hidden)]
impl Tensor {
    /// A number that identifies the variable while it lives, if the tensor is one: a result of
    /// [`tracked`](Self::tracked) that has no history.
    pub fn variable(&self) -> Option<usize> {
        let edge = self.edge.as_ref().filter(|edge| edge.node.op.is_none() && !self.is_gradient)?;
        Some(edge.identity().0)
    }

    /// Whether the tensor was given out as a gradient. What is computed from one is not.
    pub fn is_gradient(&self) -> bool {
        self.is_gradient
    }

    /// The same tensor, to be given out as a gradient.
    #[must_use]
    pub fn into_gradient(self) -> Self {
        Self { is_gradient: true, ..self }
    }
}
