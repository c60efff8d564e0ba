//! The inner loops. They work on slices, and never allocate.

mod dots;
mod product;
mod stage;
mod weave;

use dioid_cpu::contract::{Order, Source};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::simd::{self, Level, Real, Vector};
pub use dots::add_dots;
pub use product::{Pass, Product, TILE_ROWS, multiply, panel_width};
pub use stage::{Copying, stage};
pub use weave::{Weaving, weave};

/// A matrix whose row `k` is the `len` values from `values[offsets[k]]` on: the patches of a tile,
/// one row for each channel and tap. Rows overlap, and can be read to the end of their last vector.
#[derive(Clone, Copy)]
pub struct Patches<'a, T> {
    pub values: &'a [T],
    pub offsets: &'a [u32],
    pub len: usize,
}

impl<T: Real> Source<T> for Patches<'_, T> {
    fn shape(&self) -> [usize; 2] {
        [self.offsets.len(), self.len]
    }

    fn order(&self) -> Order {
        Order::Rows
    }

    fn read(&self, level: Level, line: usize, start: usize, mut to: MatMut<'_, T>) {
        dispatch!(level, |isa| {
            for (i, &offset) in self.offsets[line..][..to.rows()].iter().enumerate() {
                simd::map(
                    isa,
                    [&self.values[offset as usize + start..]],
                    to.row(i),
                    #[inline(always)]
                    |[value]: [Vector<T, _>; 1]| value,
                );
            }
        });
    }
}
