//! The semirings with components, sampling, integers, users' own semirings, and the algebra of all of
//! them, through the public API.

mod algebra;
mod algebras;
mod check;
mod closure;
mod custom;
mod domain;
mod expectation;
mod integers;
mod kmax;
mod laws;
mod limits;
mod sampled;
