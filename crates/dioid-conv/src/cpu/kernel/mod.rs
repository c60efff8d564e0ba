//! The inner loops. They work on slices, and never allocate.

mod dots;
mod padding;
mod pixel_shuffle;
mod product;

pub use dots::add_dots;
pub use padding::{PlaneLayout, fill_planes};
pub use pixel_shuffle::{PixelShuffle, pixel_shuffle};
pub use product::{DirectProduct, PhaseStretch};
