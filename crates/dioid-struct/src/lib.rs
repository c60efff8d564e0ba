//! Exact, differentiable inference in structured models.
//!
//! A model gives each structure `y` a score `s(y)` in log space, and so the probability
//! `exp(s(y) - log Z)`. Every model is a [`Distribution`], which has the log-partition, marginals, the
//! best structures, log-probabilities, entropy, divergences and samples.
//!
//! | Model | Structures |
//! | --- | --- |
//! | [`LinearChain`] | a tag for each step: linear-chain CRFs and HMMs |
//! | [`SemiMarkov`] | labelled segments |
//! | [`BinaryTree`] | labelled binary trees, by CKY |
//! | [`DependencyTree`] | projective dependency trees |
//! | [`Ctc`] | a symbol for each frame, which together spell a target |
//! | [`Alignment`] | global alignments of two sequences |
//!
//! [`gaussian`] has the emission densities of an HMM, and their statistics.

// A quantity passes through these layers:
//
// - `distribution` and the models' own types check the arguments, and make a `problem`.
// - `inference` is the one operation. It writes each quantity and its gradient in terms of a `backend`.
// - The `model` opens that backend: `hypergraph`, `chain::dense`, or its kernels on a device.

#![forbid(unsafe_code)]

mod alignment;
mod arguments;
mod backend;
mod binary_tree;
mod centring;
mod chain;
mod ctc;
mod dependency_tree;
mod distribution;
pub mod gaussian;
mod hypergraph;
mod inference;
mod live;
mod model;
mod paired;
mod pieces;
mod problem;
mod semi_markov;

pub use alignment::Alignment;
pub use binary_tree::BinaryTree;
pub use chain::LinearChain;
pub use ctc::{Ctc, Reduction, Spans};
pub use dependency_tree::DependencyTree;
#[doc(no_inline)]
pub use dioid_banded::Banded;
#[doc(no_inline)]
pub use dioid_checkpoint::Schedule;
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use distribution::Distribution;
pub use problem::Best;
pub use semi_markov::SemiMarkov;
