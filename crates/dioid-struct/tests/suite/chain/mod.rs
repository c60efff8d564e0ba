//! Linear chains with dense transitions.

mod check;
mod limits;
mod long;
mod mask;
mod model;
mod range;
mod reference;
mod rows;
mod shapes;
mod special;
