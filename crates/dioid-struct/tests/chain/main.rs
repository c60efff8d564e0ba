//! Linear chains, through the public API.

mod check;
mod limits;
mod model;
mod range;
mod reference;
mod shapes;
mod special;
