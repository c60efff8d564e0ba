//! Every semiring, through the public API.

mod common;
mod einsum;
mod family;
mod scalar;
