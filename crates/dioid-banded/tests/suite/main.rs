//! Banded matrices against a naive reference.

mod copies;
mod elementwise;
mod errors;
mod foreign;
mod gradients;
mod limits;
mod products;
mod reference;
mod special;
