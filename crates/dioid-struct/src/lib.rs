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
//! | [`SpanningTree`] | dependency trees whose arcs may cross |
//! | [`Pcfg`] | the parse trees of a grammar |
//! | [`Ctc`] | a symbol for each frame, which together spell a target |
//! | [`Alignment`] | global alignments of two sequences, with linear gaps |
//! | [`AffineAlignment`] | global and local alignments with affine gaps |
//! | [`Dtw`] | the warping paths of two series |
//! | [`MonotonicAlignment`] | a token for each frame, in order |
//! | [`Transducer`] | a frame for each symbol of a target, as in RNN-T |
//!
//! [`gaussian`] has the emission densities of an HMM, and their statistics.

// A quantity passes through these layers:
//
// - `distribution` and the models' own types check the arguments, and make a `problem`.
// - `inference` is the one operation. It writes each quantity and its gradient in terms of a `backend`.
// - The `model` opens that backend: `hypergraph`, `chain::dense`, `lattice::wavefront`, a `solver`, or its kernels on a
//   device.

#![forbid(unsafe_code)]

mod affine_alignment;
mod alignment;
mod arguments;
mod backend;
mod binary_tree;
mod centring;
mod chain;
mod ctc;
mod dependency_tree;
mod distribution;
mod dtw;
pub mod gaussian;
mod heads;
mod hypergraph;
mod inference;
mod lattice;
mod live;
mod model;
mod monotonic_alignment;
mod nodes;
mod paired;
mod pcfg;
mod pieces;
mod problem;
mod scaled;
mod semi_markov;
mod solver;
mod spanning_tree;
mod transducer;
mod weight;

pub use affine_alignment::{AffineAlignment, Mode};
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
pub use dtw::{Dtw, Pairwise};
pub use monotonic_alignment::MonotonicAlignment;
pub use pcfg::Pcfg;
pub use problem::Best;
pub use semi_markov::SemiMarkov;
pub use spanning_tree::SpanningTree;
pub use transducer::Transducer;
