//! Convolutions against their definitions.

mod errors;
mod gradients;
mod layer;
mod limits;
mod loops;
mod options;
mod reference;
mod special;
mod sums;
