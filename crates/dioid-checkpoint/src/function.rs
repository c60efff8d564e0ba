//! A function that keeps only its inputs.

use dioid_graph::internal::{Argument, Body};
use dioid_tensor::{Result, Tree};

/// `f(inputs)`, keeping nothing for the backward pass but `inputs` and the tensors that `f` captures.
/// The rest is computed again there, from a record of what `f` did: `f` itself runs once.
///
/// Captured tensors get their gradients. `f` may read values, and calls may nest. What `f` computes
/// from captured tensors alone counts as captured, so pass a weight in `inputs` if it is transformed.
///
/// ```
/// use dioid_checkpoint::{Tensor, checkpoint, grad};
///
/// let (x, w) = (Tensor::scalar(2.0f32), Tensor::scalar(3.0f32).tracked());
/// let y = checkpoint(&x, |x| (x * &w)?.square())?;
/// assert_eq!(grad(&y, &w)?.item::<f32>()?, 24.0);
/// # Ok::<(), dioid_checkpoint::Error>(())
/// ```
///
/// # Errors
/// Those of `f`.
pub fn checkpoint<X: Tree, Y: Tree>(inputs: &X, f: impl FnOnce(X) -> Result<Y>) -> Result<Y> {
    let leaves = inputs.leaves();
    // Untracked arguments let the forward pass free each value as `f` is done with it.
    let (body, outputs) =
        Body::record("checkpoint", leaves.iter().map(Argument::untracked), |leaves| {
            f(inputs.with_leaves(leaves)?).map(|outputs| (outputs.leaves(), outputs))
        })?;
    outputs.with_leaves(body.into_call("checkpoint", &leaves)?)
}
