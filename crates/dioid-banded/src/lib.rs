//! Fast, differentiable banded matrices over the real, log, max-plus and min-plus semirings.
//!
//! A [`Banded`] is a batch of square matrices of which only some adjacent diagonals are stored.
//! Time and memory are linear in the matrices' size `n`, in both passes.
//!
//! | Need | Items |
//! | --- | --- |
//! | products | [`matmul`], [`matmul_dense`], [`dense_matmul`] |
//! | entry by entry | [`add`], [`mul`] |
//! | rearranging entries | [`Banded::transpose`], [`Banded::reband`], [`Banded::shift`] |
//! | other layouts | [`Banded::from_dense`], [`Banded::from_scipy`], [`Banded::from_gbmv`], [`Banded::from_gbsv`], and their inverses |
//!
//! ```
//! use dioid_banded::{Banded, Semiring, Tensor, grad, matmul};
//!
//! // Along a line of four towns, the cost of going on by one town, and of staying.
//! let costs = vec![f32::NAN, 0.0, 2.0, 0.0, 3.0, 0.0, 4.0, 0.0];
//! let day = Banded::new(Tensor::from_vec(costs, [4, 2])?.tracked(), 1, 0)?;
//! let two_days = matmul(&day, &day, &Semiring::MIN_PLUS)?;
//! let cost = two_days.to_dense(&Semiring::MIN_PLUS)?.index(0, 1)?.index(0, 3)?;
//! assert_eq!(cost.item::<f32>()?, 7.0);
//! // Its gradient marks the two roads that it uses.
//! assert_eq!(grad(&cost, day.data())?.to_vec::<f32>()?, [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0]);
//! # Ok::<(), dioid_banded::Error>(())
//! ```

#![forbid(unsafe_code)]

mod band;
mod batch;
mod copy;
mod elementwise;
mod foreign;
mod matrix;
mod product;
mod ring;
mod storage;
#[cfg(feature = "cuda")]
mod view;

#[doc(no_inline)]
pub use dioid_semiring::Semiring;
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use elementwise::{add, mul};
pub use matrix::Banded;
pub use product::{dense_matmul, matmul, matmul_dense};

/// What dioid's other crates need and users do not. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::product::pieces_and_bytes;
}
