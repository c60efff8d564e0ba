//! The tests of the public interface, a module a subject.

#[cfg(feature = "ndarray-0_17")]
mod arrays;
mod custom_ops;
mod display;
mod elementwise;
mod errors;
mod files;
mod foreign;
mod gradients;
mod indexing;
mod limits;
mod lines;
mod matmul;
#[cfg(feature = "npy")]
mod npy;
mod numbers;
mod pruning;
mod random;
mod records;
mod reductions;
mod reference;
mod trees;
mod views;
