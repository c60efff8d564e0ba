//! The CPU backend of [dioid](https://docs.rs/dioid): SIMD dispatch, vector maths and the
//! contraction driver.
//!
//! This crate serves dioid's operator crates and knows nothing of tensors. All of it is hidden from
//! the documentation and outside the compatibility promise; depend on `dioid` instead.
#![doc(hidden)]

pub mod contract;
pub mod float;
mod instances;
pub mod logspace;
pub mod matrix;
pub mod memory;
pub mod parallel;
pub mod pointwise;
pub mod pool;
pub mod reduce;
pub mod scatter;
pub mod simd;
pub mod transpose;
pub mod tuning;
