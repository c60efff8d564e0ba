//! How lattices are cut into tiles, and where a tile's numbers lie.

use std::ops::Range;

use crate::lattice::row::LatticeRow;
use crate::lattice::rules::{Carried, MOST_TABLES, Rules};

/// A tile of a row of the pack, by its place in that row's grid of tiles. In this order, tiles that need no mask tend
/// to share a vector.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tile {
    pub at: [usize; 2],
    pub row: usize,
}

/// What a tile's record has after its edges: the value of the lattice's end, and the fields of its scores' extremes.
pub const TAIL: usize = 4;

/// The tiles of a batch, for values of so many `parts`. Lengths and places count a lane's numbers.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rules: &'static Rules,
    /// The points of a tile along each axis.
    pub sides: [usize; 2],
    pub parts: usize,
    /// The states on a tile's bottom edge, and on its right one.
    pub carried: [Carried; 2],
    /// Each table's first score, and then the number of all.
    pub places: [usize; MOST_TABLES],
    pub score_count: usize,
}

impl Tiling {
    /// It depends on the padded sizes and on whether the budget `is_tight`, so neither the threads nor the other rows change a row's bits.
    pub fn new(full: &LatticeRow, rows: usize, parts: usize, is_tight: bool) -> Self {
        // Large tiles spread the cost of their edges. Small ones keep the shares of many moves in cache, follow a
        // narrow band, fit a tight budget, and fill the lanes where there are few.
        let (rules, longest) = (full.rules(), full.longest());
        let is_narrow = longest < 48 && longest < full.grid()[0].min(full.grid()[1]);
        let is_small = (parts > 1 && rules.is_busy())
            || is_narrow
            || is_tight
            || rows.saturating_mul(longest) < 512;
        // A search does so little with a score that fetching it costs more, and longer lines are fetched faster.
        let most = if is_small {
            [16, 16]
        } else if parts > 1 {
            [32, 32]
        } else if rules.is_busy() {
            [32, 64]
        } else {
            [12, 64]
        };
        let side = |axis: usize| {
            full.grid()[axis].div_ceil(full.grid()[axis].div_ceil(most[axis]).max(1)).max(1)
        };
        let [down, across] = [0, 1].map(side);
        let (sides, carried) =
            ([down, across.next_multiple_of(4)], [0, 1].map(|axis| rules.carried(axis)));
        let mut tiling =
            Self { rules, sides, parts, carried, places: [0; MOST_TABLES], score_count: 0 };
        for table in 0..rules.tables.len() {
            let [rows, cols] = tiling.shape_of(table);
            (tiling.places[table], tiling.score_count) =
                (tiling.score_count, tiling.score_count + rows * cols);
        }
        tiling
    }

    /// The number of scores that come from inputs. The band's table follows them.
    pub fn given_count(&self) -> usize {
        let band = self.rules.tables.iter().position(|table| table.input.is_none());
        band.map_or(self.score_count, |table| self.places[table])
    }

    /// The rows and the columns that a table has in a tile.
    pub fn shape_of(&self, table: usize) -> [usize; 2] {
        [0, 1].map(|axis| if self.rules.tables[table].varies[axis] { self.sides[axis] } else { 1 })
    }

    /// The lengths of a line, which has the corner too, and of a side, for values of so many `parts`.
    pub fn edges(&self, parts: usize) -> [usize; 2] {
        let [down, across] = self.carried.map(|carried| carried.count * parts);
        [(self.sides[1] + 1) * down, self.sides[0] * across]
    }

    /// What the forward pass leaves of a tile: its bottom and right edges, and the [`TAIL`].
    pub fn record_len(&self) -> usize {
        self.edges(self.parts).iter().sum::<usize>() + TAIL
    }

    /// The place of a state that is carried along an `axis`, among the values of an edge's points.
    pub fn on_edge(&self, axis: usize, point: usize, state: usize) -> usize {
        let Carried { count, places } = self.carried[axis];
        point * count + places[state].expect("the state is carried")
    }

    /// A tile's first point.
    pub fn corner(&self, tile: Tile) -> [usize; 2] {
        [0, 1].map(|axis| tile.at[axis] * self.sides[axis])
    }

    /// The place of the tile that holds a point, and the point's place in it.
    pub fn locate(&self, point: [usize; 2]) -> ([usize; 2], [usize; 2]) {
        (
            [0, 1].map(|axis| point[axis] / self.sides[axis]),
            [0, 1].map(|axis| point[axis] % self.sides[axis]),
        )
    }

    /// A row's tiles along each axis.
    pub fn counts(&self, row: &LatticeRow) -> [usize; 2] {
        [0, 1].map(|axis| row.grid()[axis].div_ceil(self.sides[axis]))
    }

    pub fn waves(&self, row: &LatticeRow) -> usize {
        self.counts(row).iter().sum::<usize>() - 1
    }

    /// The first index of each tile of a row's *wave*, whose two indices add up to its number. The band counts as
    /// one wider here, since a diagonal move into a tile's corner passes through the tile above.
    pub fn wave(&self, row: &LatticeRow, wave: usize) -> Range<usize> {
        let ([down, across], [least, most]) = (self.counts(row), row.offsets());
        let ([rows, cols], pitch) = (self.sides, self.sides[0] + self.sides[1]);
        let first = (wave * cols).saturating_sub(rows + most as usize).div_ceil(pitch);
        let last = (wave * cols + cols - 1 + least.unsigned_abs()) / pitch;
        first.max((wave + 1).saturating_sub(across))..down.min(wave + 1).min(last + 1)
    }

    /// The most tiles of one of a row's waves.
    pub fn widest(&self, row: &LatticeRow) -> usize {
        let ([down, across], [least, most]) = (self.counts(row), row.offsets());
        down.min(across).min(most.abs_diff(least) / (self.sides[0] + self.sides[1]) + 2)
    }
}
