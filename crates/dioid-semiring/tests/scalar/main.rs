//! The seven scalar semirings, through the public API.

mod accuracy;
mod check;
#[path = "../common/mod.rs"]
mod common;
mod derivatives;
mod limits;
mod reference;
mod shapes;
mod special;
