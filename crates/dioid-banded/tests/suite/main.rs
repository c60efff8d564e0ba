//! Banded matrices against a naive reference.

mod elementwise;
mod errors;
mod foreign;
mod gradients;
mod limits;
mod moves;
mod products;
mod reference;
mod special;
