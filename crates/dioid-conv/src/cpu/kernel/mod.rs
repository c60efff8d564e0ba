//! The inner loops. They work on slices, and never allocate.

mod dots;
mod product;
mod stage;
mod weave;

pub use dots::add_dots;
pub use product::{TILE_ROWS, multiply};
pub use stage::{Copying, stage};
pub use weave::{Weaving, weave};

/// A matrix whose row `k` starts at `values[offsets[k]]`: the patches of a tile, one row for each
/// channel and tap. Rows may overlap.
#[derive(Clone, Copy)]
pub struct Patches<'a, T> {
    pub values: &'a [T],
    pub offsets: &'a [u32],
}
