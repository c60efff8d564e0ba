//! How a product is cut into tiles.

use std::ops::Range;

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::tuning::banded_tile_values;

use super::pack::StoredLines;
use super::panel::ALIGN;
use crate::band::{Band, diagonals_of, overlap};
use crate::product::plan::{BandedPlan, OTHER, ProductForm};
use crate::ring::Ring;

/// The most vectors of a dense operand in one tile. The band is packed again for each such chunk.
pub const CHUNK: usize = 128;

/// The columns of the kernel's widest block. A tile has a multiple of them, up to `WIDEST`.
pub const BLOCK: usize = 4 * ALIGN;
const WIDEST: usize = 2048;
/// Tiles shrink until there are this many, whatever the number of threads.
pub const ENOUGH_TILES: usize = 8;

/// The diagonals of a product that meet the matrix. The rest cost nothing, however many they are.
///
/// The result's column `j` sums over `k = j + reach + t` for each step `t`, and column `k` of the
/// other operand is a factor. Here a *column* is an index along the lines.
pub struct BandTiling {
    pub form: ProductForm,
    pub n: usize,
    pub band: StoredLines,
    pub reach: isize,
    pub other: StoredLines,
    pub result: StoredLines,
    /// The most vectors of a dense operand in one tile, and the most columns.
    pub chunk: usize,
    pub widest: usize,
    tile_values: usize,
}

impl BandTiling {
    /// The tiling of a product, or `None` if it has no terms.
    pub fn new(plan: &BandedPlan) -> Option<Self> {
        let BandedPlan { n, form, .. } = *plan;
        // The slots of the diagonals that meet the matrix, and `row - column` on the first of them.
        let clipped = |band: Band| {
            let inside = overlap(band.diagonals(), diagonals_of(n));
            let slot = |diagonal| (diagonal - band.diagonals().start) as usize;
            (!inside.is_empty())
                .then(|| (slot(inside.start)..slot(inside.end), inside.start as isize))
        };
        let (slots, top) = clipped(plan.band)?;
        let dense = StoredLines::dense;
        let (other, result, reach) = match form {
            ProductForm::Banded(other) => {
                let (own, own_top) = clipped(other)?;
                let sums = own.start + slots.start..own.end + slots.end - 1;
                (StoredLines::banded(own, own_top), StoredLines::banded(sums, own_top + top), top)
            }
            ProductForm::DenseRows(p) => (dense(p, true), dense(p, true), top),
            // The band is read as its transpose, whose top diagonal is minus the bottom one.
            ProductForm::DenseColumns(p) => {
                (dense(p, false), dense(p, false), 1 - top - slots.len() as isize)
            }
        };
        let band = StoredLines::banded(slots, top);
        let tile_values = banded_tile_values(matches!(plan.ring, Ring::Log));
        Some(Self {
            tile_values,
            form,
            n,
            band,
            reach,
            other,
            result,
            chunk: CHUNK,
            widest: usize::MAX,
        })
    }

    /// The number of vectors in a dense operand. A banded one is never cut, and counts as one.
    pub fn vectors(&self) -> usize {
        if matches!(self.form, ProductForm::Banded(_)) { 1 } else { self.other.lines() }
    }

    /// The lines of the other operand and of the result, for some of the [`vectors`](Self::vectors).
    pub fn stored_lines(&self, vectors: Range<usize>) -> [StoredLines; 2] {
        [&self.other, &self.result].map(|stored| match self.form {
            ProductForm::Banded(_) => stored.clone(),
            _ => stored.with_slots(vectors.clone()),
        })
    }

    /// Whether the terms of a result take this operand from the columns `k`, and not from `j`.
    pub fn slides(&self, operand: usize) -> bool {
        operand == OTHER || matches!(self.form, ProductForm::DenseColumns(_))
    }

    /// How many more columns `k` a tile reads than it has results.
    pub fn halo(&self) -> usize {
        (self.band.lines() - 1).next_multiple_of(ALIGN)
    }

    /// The columns of an operand's panel, for some columns of the results.
    pub fn window(&self, operand: usize, Range { start, end }: Range<isize>) -> Range<isize> {
        let (shift, halo) = if self.slides(operand) { (self.reach, self.halo()) } else { (0, 0) };
        start + shift..end + shift + halo as isize
    }

    /// The work of one column of the result.
    pub fn work(&self) -> usize {
        let packed = self.band.lines() + self.other.lines() + self.result.lines();
        let terms = self.band.lines().saturating_mul(self.other.lines());
        terms.saturating_mul(3).saturating_add(packed.saturating_mul(ELEMENT_WORK))
    }

    /// The columns of a tile in a pass over so many `matrices`, and at least `least` unless a budget
    /// forbids it. The log product's bits depend on this width, so it depends on shapes alone.
    pub fn tile_width(&self, matrices: usize, least: usize) -> usize {
        let [other, result] = self.stored_lines(0..self.vectors().min(self.chunk));
        let cached = self.tile_values / (self.band.lines() + other.lines() + result.lines());
        let shared = self.n / ENOUGH_TILES.div_ceil(matrices);
        let worthwhile = (ELEMENT_WORK << 16) / self.work();
        // A tile should stay in cache and leave work for other threads, but be worth setting up.
        let width = cached.min(shared.max(worthwhile)).min(WIDEST).max(least).max(1);
        width.next_multiple_of(BLOCK).min(self.widest)
    }
}
