//! What dioid's test suites share. Everything here reports a failure by panicking.
//!
//! | Need | Items |
//! | --- | --- |
//! | inputs | [`tensor`], [`Rng`], [`views`], [`FLOATS`], [`INTEGERS`], [`DTYPES`] |
//! | results | [`values`], [`bits`], [`assert_close`], [`assert_error`] |
//! | derivatives | [`check_gradients`], [`check_second_derivatives`] |
//! | runners | [`each_level`], [`with_threads`], [`property`], [`fuzz`], [`rounds`] |
//! | memory | [`CountingAllocator`] |

mod allocator;
mod fuzz;
mod gradients;
mod inputs;
mod results;
mod runners;

pub use allocator::{CountingAllocator, Usage};
pub use fuzz::{fuzz, rounds};
pub use gradients::{check_gradients, check_second_derivatives};
pub use inputs::{DTYPES, FLOATS, INTEGERS, Rng, tensor, views};
pub use results::{assert_close, assert_error, bits, values};
pub use runners::{each_level, property, with_threads};
