//! A stand-in for the CUDA driver and cuBLAS. It interprets PTX, and checks every access.
//!
//! As a shared library it exports the C functions. As a Rust library it gives tests a [`Rig`], which
//! starts a process that finds the shared library in place of the real ones. `docs/cuda.md` says what
//! it checks and what it cannot show.

mod blas;
mod driver;
mod graphs;
mod host;
mod machine;
mod memory;
mod ptx;
#[cfg(unix)]
mod rig;
mod state;
mod streams;
mod warp;

#[cfg(unix)]
pub use rig::{
    Mock, Rig, cap_memory, counts, fail_allocations_after, is_simulated, pool_thresholds,
    take_fault,
};
pub use state::Counts;
