//! Elementwise operations. They share their kernels, which read any view of any shape.

mod arithmetic;
mod cast;
mod compare;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod operand;
mod unary;

pub use operand::Operand;
