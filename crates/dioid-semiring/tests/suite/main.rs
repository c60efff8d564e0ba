//! Every semiring, through the public API.

mod common;
mod family;
mod scalar;
