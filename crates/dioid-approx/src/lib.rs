//! Layers that compute every product as an inexact hardware multiplier would, bit for bit, and add the
//! products normally.
//!
//! | Need | Items |
//! | --- | --- |
//! | describe a multiplier | [`Multiplier`], and [`Table8`] with [`Quantiser`] for an 8-bit circuit |
//! | compute with it | [`multiply`], [`linear`], [`conv2d`], [`matmul8`] |
//! | the same, with parameters | [`LinearLayer`], [`Conv2dLayer`] |
//! | measure its error | [`Metrics`] |
//!
//! The first operand is always the activation and the second the weight. Gradients are
//! *straight-through*: those of the exact operation, at the original operands.
//!
//! ```
//! use dioid_approx::{Multiplier, Tensor, grad, linear};
//!
//! // Significands of 4 bits, without the 3 lowest columns of partial products.
//! let multiplier = Multiplier::truncated(4, 3)?;
//! let x = Tensor::from_vec(vec![1.875f32, 2.0], [1, 2])?;
//! let weight = Tensor::from_vec(vec![1.875f32, 0.5], [1, 2])?.tracked();
//! let y = linear(&x, &weight, None, &multiplier)?;
//! assert_eq!(y.item::<f32>()?, 3.25 + 1.0);
//! assert_eq!(grad(&y, &weight)?.to_vec::<f32>()?, [1.875, 2.0]);
//! # Ok::<(), dioid_approx::Error>(())
//! ```

#![forbid(unsafe_code)]

#[cfg(feature = "cuda")]
mod copies;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod files;
mod layer;
mod linear;
mod matmul8;
mod metrics;
mod multiplier;
mod multiply;
mod operands;
mod quantiser;
mod table8;

#[doc(no_inline)]
pub use dioid_conv::{Conv2d, PerAxis};
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use layer::{Conv2dLayer, LinearLayer};
pub use linear::{conv2d, linear};
pub use matmul8::matmul8;
pub use metrics::Metrics;
pub use multiplier::Multiplier;
pub use multiply::multiply;
pub use quantiser::Quantiser;
pub use table8::Table8;
