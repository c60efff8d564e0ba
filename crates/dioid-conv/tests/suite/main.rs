//! Convolutions against their definitions.

mod errors;
mod gradients;
mod layer;
mod limits;
mod options;
mod reference;
mod special;
mod sums;
