//! The CUDA backend of [dioid](https://docs.rs/dioid). It knows nothing of tensors, and is outside the
//! compatibility promise: use `dioid` with its `cuda` feature.
//!
//! It stands on cudarc's thin `result` layer, whose calls neither track events nor unwrap in a drop.
//! Memory is allocated and freed on a device's main stream, and no host memory is mapped. Some systems
//! let kernels reach it all the same, so safety rests on dioid's kernels staying in bounds.
#![doc(hidden)]

mod blas;
mod error;
mod gpu;
mod launch;
mod library;
mod memory;
mod stream;

pub use blas::{Kind, Matrix, Product};
pub use error::{Error, Result};
pub use gpu::Gpu;
pub use launch::{Arguments, Grid, Module};
pub use memory::{Memory, Workspace};
pub use stream::Stream;
