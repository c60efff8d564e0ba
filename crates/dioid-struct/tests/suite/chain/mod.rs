//! Linear chains with dense transitions.

mod check;
mod limits;
mod mask;
mod model;
mod range;
mod reference;
mod shapes;
mod special;
