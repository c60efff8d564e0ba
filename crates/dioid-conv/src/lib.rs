//! Fast, differentiable transposed convolution, and the ordinary convolution that is its adjoint.
//!
//! | Need | Items |
//! | --- | --- |
//! | enlarge images or signals | [`ConvTranspose2d`], [`ConvTranspose1d`] |
//! | the same, with its own parameters | [`ConvTransposeLayer`] |
//! | the ordinary convolution | [`Conv2d`], [`Conv1d`] |
//!
//! All take any view, have derivatives of any order, and follow PyTorch's layouts.
//!
//! ```
//! use dioid_conv::{ConvTranspose2d, Tensor, grad};
//!
//! // Each pixel adds a scaled copy of the kernel to the output, two cells after the last.
//! let x = Tensor::from_vec(vec![1.0f32, 10.0], [1, 1, 2])?;
//! let weight = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 1, 1, 3])?.tracked();
//! let y = ConvTranspose2d::new().stride(2).apply(&x, &weight)?;
//! assert_eq!(y.to_vec::<f32>()?, [1.0, 2.0, 13.0, 20.0, 30.0]);
//! assert_eq!(grad(&y.sum_all()?, &weight)?.to_vec::<f32>()?, [11.0; 3]);
//! # Ok::<(), dioid_conv::Error>(())
//! ```

#![forbid(unsafe_code)]

mod check;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod geometry;
mod layer;
mod ops;
mod options;
mod ordinary;
mod transposed;

#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use layer::ConvTransposeLayer;
pub use options::PerAxis;
pub use ordinary::{Conv, Conv1d, Conv2d};
pub use transposed::{ConvTranspose, ConvTranspose1d, ConvTranspose2d};

/// What dioid's other crates need and users do not. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "cuda")]
    pub use crate::cuda::patches;
    pub use crate::geometry::{Axis, Geometry, Route};
    pub use crate::layer::kaiming;
    pub use crate::ops::bias_gradient;
}
