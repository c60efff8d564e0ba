//! Elementwise functions: one at a time, or many as straight-line [`Code`] that runs in L1.

mod code;
mod function;
mod linear;
mod rounding;

pub use code::{Code, MAX_PLACES, Place, Rows};
pub use function::Function;
pub use rounding::Rounding;
