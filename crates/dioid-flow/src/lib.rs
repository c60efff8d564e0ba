//! Differentiable loops whose bodies are plain closures.
//!
//! | Function | The loop that it equals |
//! | --- | --- |
//! | [`map`] | `ys[i] = f(xs[i])` |
//! | [`scan`] | `(carry, ys[i]) = f(carry, xs[i])` |
//! | [`associative_scan`] | `ys[i] = op(ys[i - 1], xs[i])`, in `O(log n)` calls |
//! | [`Recurrent`] | `(ys[:, t], states) = step(xs[:, t], states)`, where a mask or lengths leave `t` live |
//!
//! Arguments and results are [`Tree`]s. A body may capture tensors, which get their gradients.
//! It must be pure: unless it reads a tensor's values, it is not called for each step, and what it did is
//! planned and run for every step.
//!
//! ```
//! use dioid_flow::{Tensor, grad, scan};
//!
//! let decay = Tensor::scalar(0.5f32).tracked();
//! let xs = Tensor::from_vec(vec![8.0f32, 0.0, 1.0], [3])?;
//! let (last, ys) = scan(Tensor::scalar(0.0f32), &xs, |h, x| {
//!     let h = ((h * &decay)? + x)?;
//!     Ok((h.clone(), h))
//! })?;
//! assert_eq!(ys.to_vec::<f32>()?, [8.0, 4.0, 3.0]);
//! assert_eq!(grad(&last, &decay)?.item::<f32>()?, 8.0);
//! # Ok::<(), dioid_flow::Error>(())
//! ```

#![forbid(unsafe_code)]

mod associative;
mod driver;
mod map;
mod recurrent;
mod scan;

pub use associative::{AssociativeScan, associative_scan};
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use map::{Map, map};
pub use recurrent::{Recurrent, RecurrentOutput, StepMask};
pub use scan::{Scan, scan};
