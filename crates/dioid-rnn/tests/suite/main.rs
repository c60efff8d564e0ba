//! The layers against a naive reference.

mod case;
mod errors;
mod paths;
mod projections;
mod reference;
mod shapes;
mod special;
mod stacks;
mod streams;
mod weights;
