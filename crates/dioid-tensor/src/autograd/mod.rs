//! Reverse-mode differentiation.

mod draws;
mod lineage;
mod node;
mod sum;
mod tie;
mod truncation;
mod walk;

pub use draws::{DrawKey, Moment, check_distinct_keys, draw_key};
pub use node::{Edge, Node, Slot};
pub use truncation::Truncation;
pub use walk::visited_nodes;

use self::tie::tie;
use self::walk::Pass;
use crate::dtype::Number;
use crate::record::Tag;
use crate::tree::describe;
use crate::{DynTree, Result, Tensor, Tree, bail};

/// The gradient of `loss` with respect to each leaf of `targets`, as a tree like `targets`.
///
/// `loss` has one element. Only what lies between it and the targets is visited. It must depend on
/// some target; any other gets zeros, as does an integer or bool leaf. The gradients are tracked,
/// so they can be differentiated in turn; [`grad_detached`] saves the memory that this takes.
///
/// ```
/// use dioid_tensor::{Tensor, grad};
///
/// let (x, y) = (Tensor::scalar(3.0f64).tracked(), Tensor::scalar(4.0f64).tracked());
/// let loss = (x.square()? * &y)?;
/// let (dx, dy) = grad(&loss, &(x.clone(), y))?;
/// assert_eq!((dx.item::<f64>()?, dy.item::<f64>()?), (24.0, 9.0));
/// assert_eq!(grad(&dx, &x)?.item::<f64>()?, 8.0);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
///
/// # Errors
/// If `loss` does not have exactly one element; if `loss` or a float target is not tracked; if
/// `loss` depends on none of the targets; if an operation between them has no gradient rule or its
/// rule fails; or if two sampled products between them have the same key.
pub fn grad<T: Tree>(loss: &Tensor, targets: &T) -> Result<T> {
    targets.with_leaves(of_loss(loss, targets.named_leaves(), true)?)
}

/// As [`grad`], but the gradients are untracked, and the backward pass keeps no history of its own.
/// This is the one for a training loop.
///
/// ```
/// # use dioid_tensor::{Tensor, grad_detached};
/// let x = Tensor::scalar(3.0f32).tracked();
/// let derivative = grad_detached(&x.square()?, &x)?;
/// assert!(derivative.item::<f32>()? == 6.0 && !derivative.is_tracked());
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
///
/// # Errors
/// As [`grad`].
pub fn grad_detached<T: Tree>(loss: &Tensor, targets: &T) -> Result<T> {
    targets.with_leaves(of_loss(loss, targets.named_leaves(), false)?)
}

/// Pulls `cotangents` back from `outputs` to `targets`: the gradient of `Σ output · cotangent`.
///
/// Each cotangent has the shape and dtype of its output. Untracked outputs contribute nothing.
/// Otherwise it is as [`grad`].
///
/// ```
/// use dioid_tensor::{Tensor, vjp};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [2])?.tracked();
/// let dx = vjp(&x.square()?, &Tensor::from_vec(vec![1.0f32, 10.0], [2])?, &x)?;
/// assert_eq!(dx.to_vec::<f32>()?, [2.0, 40.0]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
///
/// # Errors
/// If `cotangents` differs from `outputs` in structure, shapes or dtypes, no output is tracked, a
/// float target is not, or no output depends on any target; and those of [`grad`] on the way.
pub fn vjp<O: Tree, T: Tree>(outputs: &O, cotangents: &O, targets: &T) -> Result<T> {
    let named = targets.named_leaves();
    targets.with_leaves(of_outputs(&outputs.to_dyn(), &cotangents.to_dyn(), named, true)?)
}

/// As [`vjp`], but the gradients are untracked, and the backward pass keeps no history of its own.
///
/// ```
/// # use dioid_tensor::{Tensor, vjp_detached};
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [2])?.tracked();
/// let dx = vjp_detached(&x.square()?, &Tensor::from_vec(vec![1.0f32, 10.0], [2])?, &x)?;
/// assert!(dx.to_vec::<f32>()? == [2.0, 40.0] && !dx.is_tracked());
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
///
/// # Errors
/// As [`vjp`].
pub fn vjp_detached<O: Tree, T: Tree>(outputs: &O, cotangents: &O, targets: &T) -> Result<T> {
    let named = targets.named_leaves();
    targets.with_leaves(of_outputs(&outputs.to_dyn(), &cotangents.to_dyn(), named, false)?)
}

fn of_outputs(
    outputs: &DynTree,
    cotangents: &DynTree,
    targets: Vec<(String, Tensor)>,
    track: bool,
) -> Result<Vec<Tensor>> {
    outputs.check_like("vjp", "outputs", cotangents, "cotangents")?;
    let roots = outputs.leaves().into_iter().zip(cotangents.leaves()).collect();
    pull_back("vjp", roots, targets, track)
}

fn of_loss(loss: &Tensor, targets: Vec<(String, Tensor)>, track: bool) -> Result<Vec<Tensor>> {
    let shape = loss.shape();
    if loss.len() != 1 {
        bail!(Shape, "grad", "the loss has shape {shape:?}, not one element; sum it, or use `vjp`");
    }
    let one = Tensor::constant(shape, loss.dtype(), loss.device(), Number::Int(1));
    pull_back("grad", vec![(loss.clone(), one)], targets, track)
}

fn pull_back(
    op: &str,
    roots: Vec<(Tensor, Tensor)>,
    targets: Vec<(String, Tensor)>,
    track: bool,
) -> Result<Vec<Tensor>> {
    for (path, target) in &targets {
        if target.dtype().is_float() && !target.is_tracked() {
            let target = describe("the target", path);
            bail!(Gradient, op, "{target} is not tracked; call `tracked` on it before using it");
        }
    }
    truncation::refuse_truncated(&roots, &targets)?;
    let roots = tracked_roots(op, roots)?;
    if roots.is_empty() {
        bail!(
            Gradient,
            op,
            "the result to differentiate is not tracked; call `tracked` on the targets before computing it"
        );
    }
    let sources: Vec<_> =
        roots.iter().flat_map(|(output, cotangent)| [output, cotangent]).collect();
    Tag::innermost(op, &sources)?.map(|tag| tag.note_gradient(op)).transpose()?;

    let targets: Vec<_> = targets.into_iter().map(|(_, target)| target).collect();
    let mut pass = Pass::new(track, Some(Vec::new()));
    let gradients = pass.run(&roots, &targets)?;
    let expected =
        targets.iter().filter(|target| target.is_tracked() && !target.is_empty()).count();
    if expected > 0 && !pass.reached_target {
        bail!(
            Gradient,
            op,
            "the result to differentiate depends on none of its targets ({expected} tracked); each \
             call of `tracked` on an untracked tensor makes a new variable, so compute it from the very tensors that are \
             the targets, without `detach`"
        );
    }
    check_distinct_keys(op, &pass.keys.unwrap_or_default())?;
    if !track {
        return gradients.map_leaves(|gradient| Ok(gradient.detach().into_gradient()));
    }
    // One node stands for the whole loss, so that the ties do not grow with outputs times targets.
    let loss = tie(sources[0], &sources[1..]);
    gradients.map_leaves(|gradient| Ok(tie(gradient, &[&loss]).into_gradient()))
}

/// As [`vjp`], for the library's own rules. They differentiate a part of some pass, which need not
/// reach any of these targets, and whose keys the whole pass checks.
pub fn partial_vjp(roots: Vec<(Tensor, Tensor)>, targets: &[Tensor]) -> Result<Vec<Tensor>> {
    Pass::new(true, None).run(&tracked_roots("vjp", roots)?, targets)
}

/// The tracked outputs, each with its cotangent.
fn tracked_roots(op: &str, mut roots: Vec<(Tensor, Tensor)>) -> Result<Vec<(Tensor, Tensor)>> {
    for (output, cotangent) in &mut roots {
        Tag::innermost(op, &[output, cotangent])?;
        // Rules that save nothing never meet the stand-ins, and would compute at full size.
        if output.lacks_values() {
            cotangent.buffer = None;
        }
    }
    roots.retain(|(output, _)| output.is_tracked());
    Ok(roots)
}
