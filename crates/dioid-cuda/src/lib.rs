//! The CUDA backend of [dioid](https://docs.rs/dioid). It knows nothing of tensors, and is outside the
//! compatibility promise: use `dioid` with its `cuda` feature.
//!
//! It takes CUDA's types from cudarc, and calls the libraries that it has found and checked itself.
//! Memory is allocated and freed on a device's main stream. Kernels can reach some host memory, and on some
//! systems all of it, so safety rests on dioid's kernels staying in bounds.
#![doc(hidden)]

mod api;
mod blas;
mod card;
mod error;
mod fault;
mod gpu;
mod graph;
mod launch;
mod library;
mod memory;
mod module;
mod pip;
mod staging;
mod stream;
mod workspace;

pub use blas::{Kind, Matrix, Product};
pub use error::{Error, Result};
pub use fault::Fault;
pub use gpu::Gpu;
pub use graph::Graph;
pub use launch::{Arguments, Grid};
pub use memory::Memory;
pub use module::Module;
pub use stream::Stream;
pub use workspace::Workspace;
