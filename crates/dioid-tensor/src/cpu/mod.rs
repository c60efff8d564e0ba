//! Between tensors and the CPU backend's slices and matrices.

pub mod matrices;
pub mod products;
pub mod strided;
pub mod wide;
