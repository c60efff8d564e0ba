//! The CUDA backend of [dioid](https://docs.rs/dioid). It knows nothing of tensors, and is outside the
//! compatibility promise: use `dioid` with its `cuda` feature.
//!
//! It takes CUDA's types from cudarc, and calls the libraries that it has found and checked itself.
//! Memory is allocated and freed on a device's main stream, and no host memory is mapped. Some systems
//! let kernels reach it all the same, so safety rests on dioid's kernels staying in bounds.
#![doc(hidden)]

mod api;
mod blas;
mod error;
mod gpu;
mod launch;
mod library;
mod memory;
mod pip;
mod stream;

pub use blas::{Kind, Matrix, Product};
pub use error::{Error, Result};
pub use gpu::Gpu;
pub use launch::{Arguments, Grid, Module};
pub use memory::{Memory, Workspace};
pub use stream::Stream;
