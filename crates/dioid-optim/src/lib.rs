//! The optimisers of [dioid](https://docs.rs/dioid), over any [`Tree`] of parameters.
//!
//! | Item | What it is |
//! | --- | --- |
//! | [`Sgd`], [`AdamW`] | an algorithm and its options, with PyTorch's formulas and defaults |
//! | [`Optimiser`] | what their `init` returns: it takes the steps and holds the state |
//! | [`clip_by_norm`], [`clip_by_norm_queued`], [`clip_by_value`] | gradient clipping |
//!
//! ```
//! use dioid_optim::{AdamW, Tensor, clip_by_norm, grad_detached};
//!
//! let mut x = Tensor::scalar(0.0f32).tracked();
//! let mut optimiser = AdamW::new().learning_rate(0.1).weight_decay(0.0).init(&x)?;
//! for _ in 0..200 {
//!     let loss = (&x - 3.0)?.square()?;
//!     let clipped = clip_by_norm(&grad_detached(&loss, &x)?, 1.0)?;
//!     x = optimiser.step(&x, &clipped.gradients)?;
//! }
//! assert!((x.item::<f32>()? - 3.0).abs() < 0.01);
//! # Ok::<(), dioid_optim::Error>(())
//! ```

#![forbid(unsafe_code)]

mod adamw;
mod check;
mod clip;
#[cfg(feature = "cuda")]
mod cuda;
mod norm;
mod optimiser;
mod sgd;
mod shrink;
mod update;

pub use adamw::AdamW;
pub use clip::{Clipped, clip_by_norm, clip_by_norm_queued, clip_by_value};
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use optimiser::Optimiser;
pub use sgd::Sgd;
