//! The tests of the public interface, a module a subject.

mod custom_ops;
mod display;
mod elementwise;
mod errors;
mod files;
mod gradients;
mod indexing;
mod limits;
mod matmul;
mod random;
mod records;
mod reductions;
mod reference;
mod trees;
mod views;
