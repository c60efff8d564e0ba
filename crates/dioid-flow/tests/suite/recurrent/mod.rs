//! The recurrent loop against a loop over single numbers, and the mask utilities.

mod errors;
mod masks;
mod options;
mod padding;
mod trees;
