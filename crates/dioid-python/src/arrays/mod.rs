//! Other libraries' arrays as tensors, without copies.
//!
//! Python cannot promise that an array stays unchanged while the interpreter's lock is released. As with
//! NumPy's own functions, a program that writes to an input from another thread meanwhile is at fault.

pub mod dlpack;
pub mod numpy;
