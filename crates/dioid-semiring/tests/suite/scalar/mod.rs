//! The seven scalar semirings, through the public API.

mod accuracy;
mod check;
mod derivatives;
mod limits;
mod reference;
mod shapes;
mod special;
