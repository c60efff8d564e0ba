//! Cutting the positions of a batch into tiles.

use std::ops::Range;

use dioid_cpu::parallel::pieces;

use super::window::Windows;

/// Positions that are worked on together: several whole samples, whole rows of one, or part of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageTile {
    pub samples: Range<usize>,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

impl ImageTile {
    pub fn size(&self) -> [usize; 3] {
        [self.samples.len(), self.rows.len(), self.cols.len()]
    }
}

/// The tiles of a batch. Only shapes decide them, never the number of threads.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// The samples, the rows and the columns of the whole, and of a full tile.
    pub whole: [usize; 3],
    pub size: [usize; 3],
}

impl Tiling {
    /// Tiles of about `positions` each.
    pub fn new(batch: usize, windows: &Windows, positions: usize) -> Self {
        let (height, width) = (windows.rows.positions(), windows.cols.positions());
        let size = if width > positions + positions / 2 {
            [1, 1, even(width, positions).next_multiple_of(16)]
        } else {
            let rows = positions.div_ceil(width);
            if height > rows + rows / 2 {
                [1, even(height, rows), width]
            } else {
                [even(batch, (rows / height).max(1)), height, width]
            }
        };
        Self { whole: [batch, height, width], size }
    }

    /// The tiles along each axis.
    pub fn counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.whole[axis].div_ceil(self.size[axis]))
    }

    pub fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// The tiles of `part`, which has one tile's samples and starts where a tile does.
    pub fn within(&self, part: &ImageTile) -> impl Iterator<Item = ImageTile> {
        pieces(part.rows.clone(), self.size[1]).flat_map(move |rows| {
            let tile =
                move |cols| ImageTile { samples: part.samples.clone(), rows: rows.clone(), cols };
            pieces(part.cols.clone(), self.size[2]).map(tile)
        })
    }

    /// One tile, in row-major order.
    pub fn get(&self, index: usize) -> ImageTile {
        let [_, tile_rows, tile_cols] = self.counts();
        let range = |axis: usize, index: usize| {
            index * self.size[axis]..self.whole[axis].min((index + 1) * self.size[axis])
        };
        ImageTile {
            samples: range(0, index / tile_cols / tile_rows),
            rows: range(1, index / tile_cols % tile_rows),
            cols: range(2, index % tile_cols),
        }
    }
}

/// The size, at most `most`, that cuts `len` into the fewest and most equal pieces.
pub fn even(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most).max(1)).max(1)
}
