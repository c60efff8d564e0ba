//! Exact, differentiable inference in structured models.
//!
//! A model gives each structure `y` a score `s(y)` in log space, and so the probability
//! `exp(s(y) - log Z)`. [`LinearChain`] covers linear-chain CRFs and HMMs.

#![forbid(unsafe_code)]

mod chain;
mod lengths;

pub use chain::{BestPath, LinearChain};
#[doc(no_inline)]
pub use dioid_tensor::{DType, Error, ErrorKind, Result, Tensor, Tree, grad, grad_detached, vjp};
