//! The same answers in less memory, by recomputing and by working in pieces.
//!
//! | Need | Item |
//! | --- | --- |
//! | a dense or banded product within a budget | [`Strategy`] |
//! | a function that keeps only its inputs | [`checkpoint`] |
//! | a long [`scan`](dioid_flow::scan) or [`chain`] of products within a budget | [`Schedule`] |
//! | what any of these will take, before running it | [`plan`] |
//!
//! ```
//! use dioid_checkpoint::{DType, Semiring, Strategy, Tensor, grad, matmul};
//!
//! let log = Strategy::shard(100_000)?.wrap(&Semiring::LOG);
//! let a = Tensor::zeros([300, 300], DType::F32)?.tracked();
//! let da = grad(&matmul(&a, &a, &log)?.sum_all()?, &a)?;
//! assert!((da.mean_all()?.item::<f32>()? - 2.0).abs() < 1e-4);
//! # Ok::<(), dioid_checkpoint::Error>(())
//! ```

#![forbid(unsafe_code)]

mod chain;
mod function;
mod plan;
mod schedule;
mod shard;
mod strategy;

pub use chain::chain;
#[doc(no_inline)]
pub use dioid_flow::Scan;
#[doc(no_inline)]
pub use dioid_semiring::{Semiring, matmul};
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use function::checkpoint;
pub use plan::{Plan, plan};
pub use schedule::Schedule;
pub use strategy::Strategy;

/// What dioid's other crates need and users do not. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::schedule::binomial::{Move, revolve};
    pub use crate::schedule::{Kind, kind_of};
}
