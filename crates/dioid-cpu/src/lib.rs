//! The CPU backend of [dioid](https://docs.rs/dioid): SIMD dispatch, vector maths and the
//! contraction driver.
//!
//! This crate serves dioid's operator crates and knows nothing of tensors. All of it is hidden from
//! the documentation and outside the compatibility promise; depend on `dioid` instead.

#[doc(hidden)]
pub mod contract;
#[doc(hidden)]
pub mod float;
mod instances;
#[doc(hidden)]
pub mod logspace;
#[doc(hidden)]
pub mod matrix;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod parallel;
#[doc(hidden)]
pub mod pointwise;
#[doc(hidden)]
pub mod pool;
#[doc(hidden)]
pub mod reduce;
#[doc(hidden)]
pub mod scatter;
#[doc(hidden)]
pub mod simd;
#[doc(hidden)]
pub mod transpose;
#[doc(hidden)]
pub mod tuning;
