//! Gradient clipping.

use dioid_tensor::{DType, Device, DynTree, Result, Tensor, Tree};

use crate::check;
use crate::norm::global_norm;
use crate::shrink::Shrink;

/// The result of [`clip_by_norm`], or with a tensor for `N` that of [`clip_by_norm_queued`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Clipped<T, N = f64> {
    /// The gradients after clipping, untracked.
    pub gradients: T,
    /// Their norm before clipping.
    pub norm: N,
}

/// Scales all gradients by `min(1, max_norm / (norm + 1e-6))`, as `torch.nn.utils.clip_grad_norm_`.
///
/// `norm` is the Euclidean norm of the float leaves taken together; other leaves pass through. Its
/// squares neither overflow nor underflow. If a gradient is NaN or infinite, so is the norm and the
/// result is of no use: test the norm and skip that step. An infinite `max_norm` only measures.
/// Reading the norm waits for a device, which [`clip_by_norm_queued`] does not.
///
/// ```
/// use dioid_optim::{Tensor, clip_by_norm};
///
/// let clipped = clip_by_norm(&(Tensor::scalar(3.0f32), Tensor::scalar(4.0f32)), 1.0)?;
/// assert_eq!(clipped.norm, 5.0);
/// assert!((clipped.gradients.0.item::<f32>()? - 0.6).abs() < 1e-6);
/// # Ok::<(), dioid_optim::Error>(())
/// ```
///
/// # Errors
/// If `max_norm` is negative or NaN, or a leaf is a stand-in.
#[doc(alias = "clip_grad_norm")]
pub fn clip_by_norm<T: Tree>(gradients: &T, max_norm: f64) -> Result<Clipped<T>> {
    let (tree, norm) = by_norm(&gradients.to_dyn(), max_norm)?;
    Ok(Clipped { gradients: gradients.rebuild(tree)?, norm })
}

fn by_norm(gradients: &DynTree, max_norm: f64) -> Result<(DynTree, f64)> {
    let (shrink, held) = (Shrink { max_norm }, checked_norm("clip_by_norm", gradients, max_norm)?);
    let norm = held.item()?;
    let factor = shrink.factor(norm);
    if factor == 1.0 || max_norm == f64::INFINITY {
        return Ok((map_floats(gradients, |leaf| Ok(leaf.clone()))?, norm));
    }
    let scale = |leaf: &Tensor| {
        if *leaf.device() != Device::CPU {
            return Tensor::apply(shrink, &[leaf, &held.to_device(leaf.device())?]);
        }
        // The factor is rounded to the dtype that it meets, which must have the digits for it.
        let dtype = if (factor as f32).is_normal() { leaf.dtype().wide() } else { DType::F64 };
        leaf.to_dtype(dtype)?.mul(factor)?.to_dtype(leaf.dtype())
    };
    Ok((map_floats(gradients, scale)?, norm))
}

/// As [`clip_by_norm`], but the norm comes as an f64 scalar on the gradients' device. So nothing waits
/// for that device, unless the gradients are spread over several.
///
/// ```
/// use dioid_optim::{Tensor, clip_by_norm_queued};
///
/// let gradient = Tensor::from_vec(vec![3.0f32, 4.0], [2])?;
/// let clipped = clip_by_norm_queued(&gradient, 1.0)?;
/// assert_eq!(clipped.norm.item::<f64>()?, 5.0);
/// assert!((clipped.gradients.to_vec::<f32>()?[0] - 0.6).abs() < 1e-6);
/// # Ok::<(), dioid_optim::Error>(())
/// ```
///
/// # Errors
/// As [`clip_by_norm`].
pub fn clip_by_norm_queued<T: Tree>(gradients: &T, max_norm: f64) -> Result<Clipped<T, Tensor>> {
    let (tree, norm) = by_norm_queued(&gradients.to_dyn(), max_norm)?;
    Ok(Clipped { gradients: gradients.rebuild(tree)?, norm })
}

fn by_norm_queued(gradients: &DynTree, max_norm: f64) -> Result<(DynTree, Tensor)> {
    let norm = checked_norm("clip_by_norm_queued", gradients, max_norm)?;
    let scale = |leaf: &Tensor| match max_norm {
        f64::INFINITY => Ok(leaf.clone()),
        _ => Tensor::apply(Shrink { max_norm }, &[leaf, &norm.to_device(leaf.device())?]),
    };
    Ok((map_floats(gradients, scale)?, norm))
}

fn checked_norm(op: &str, gradients: &DynTree, max_norm: f64) -> Result<Tensor> {
    check::limit(op, "max_norm", max_norm)?;
    check::has_data(op, "gradients", gradients)?;
    global_norm(&gradients.leaves().detach())
}

/// Clamps every gradient to `-limit..=limit`, as `torch.nn.utils.clip_grad_value_`.
///
/// The result is untracked. NaN stays NaN, and leaves that are not floats pass through.
///
/// ```
/// use dioid_optim::{Tensor, clip_by_value};
///
/// let gradient = Tensor::from_vec(vec![-3.0f32, 0.5, 2.0], [3])?;
/// assert_eq!(clip_by_value(&gradient, 1.0)?.to_vec::<f32>()?, [-1.0, 0.5, 1.0]);
/// # Ok::<(), dioid_optim::Error>(())
/// ```
///
/// # Errors
/// If `limit` is negative or NaN.
#[doc(alias = "clip_grad_value")]
pub fn clip_by_value<T: Tree>(gradients: &T, limit: f64) -> Result<T> {
    check::limit("clip_by_value", "limit", limit)?;
    map_floats(gradients, |leaf| leaf.clamp(-limit, limit))
}

/// Applies `f` to each float leaf, detached. A gradient stays one, which lets a step know it.
fn map_floats<T: Tree>(tree: &T, f: impl Fn(&Tensor) -> Result<Tensor>) -> Result<T> {
    tree.map_leaves(|leaf| {
        let clipped = if leaf.dtype().is_float() { f(&leaf.detach())? } else { leaf.clone() };
        Ok(if leaf.is_gradient() { clipped.into_gradient() } else { clipped })
    })
}
