//! What a product computes, and how it is cut into tiles.

use std::ops::Range;

use dioid_cpu::parallel::ELEMENT_WORK;

use super::pack::Strip;
use super::panel::ALIGN;
use crate::band::{Band, diagonals_of, overlap};
use crate::batch::Batch;
use crate::ring::Ring;

/// The index of the operand whose shape [`Form`] gives.
pub const OTHER: usize = 0;
/// The index of the banded operand that a sum steps through.
pub const BAND: usize = 1;

/// The most vectors of a dense operand in one tile. The band is packed again for each such chunk.
const CHUNK: usize = 128;

/// The values in the panels of a tile: in f32, a quarter of a second-level cache of 512 KiB.
const TILE_VALUES: usize = 32 << 10;
/// The columns of the kernel's widest block, and the bounds on those of a tile.
const BLOCK: usize = 4 * ALIGN;
const WIDEST: usize = 2048;
/// Tiles shrink until there are this many, whatever the number of threads.
const ENOUGH_TILES: usize = 8;

/// The other operand of a product with a band `M`.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// `A × M`, for a banded `A`.
    Banded(Band),
    /// `X × M`, for `X [p, n]`.
    DenseRows(usize),
    /// `M × X`, for `X [n, p]`. ⊗ commutes, so it is computed as `Xᵀ × Mᵀ`.
    DenseColumns(usize),
}

/// A checked product.
#[derive(Clone, Debug)]
pub struct Plan {
    pub ring: Ring,
    pub batch: Batch,
    pub n: usize,
    pub band: Band,
    pub form: Form,
    /// The bytes of scratch memory that a pass may hold.
    pub room: Option<usize>,
}

impl Plan {
    /// How one matrix of an operand is stored.
    pub fn operand_shape(&self, operand: usize) -> [usize; 2] {
        match (operand, self.form) {
            (BAND, _) => [self.n, self.band.width()],
            (_, Form::Banded(band)) => [self.n, band.width()],
            _ => self.result_shape(),
        }
    }

    /// How one matrix of the result is stored.
    pub fn result_shape(&self) -> [usize; 2] {
        match self.form {
            Form::Banded(band) => [self.n, band.width() + self.band.width() - 1],
            Form::DenseRows(p) => [p, self.n],
            Form::DenseColumns(p) => [self.n, p],
        }
    }
}

/// The diagonals of a product that meet the matrix. The rest cost nothing, however many they are.
///
/// The result's column `j` sums over `k = j + reach + t` for each step `t`, and column `k` of the
/// other operand is a factor. Here a *column* is an index along the lines.
pub struct Geometry {
    pub form: Form,
    pub n: usize,
    pub band: Strip,
    pub reach: isize,
    other: Strip,
    result: Strip,
    /// The most vectors of a dense operand in one tile, and the most columns.
    pub chunk: usize,
    widest: usize,
}

impl Geometry {
    /// `None` if the product has no terms.
    pub fn new(plan: &Plan) -> Option<Self> {
        let Plan { n, form, .. } = *plan;
        let clipped = |band: Band| {
            let inside = overlap(band.diagonals(), diagonals_of(n));
            let slot = |diagonal| (diagonal - band.diagonals().start) as usize;
            (!inside.is_empty())
                .then(|| (slot(inside.start)..slot(inside.end), inside.start as isize))
        };
        let (slots, top) = clipped(plan.band)?;
        let (other, result, reach) = match form {
            Form::Banded(other) => {
                let (own, own_top) = clipped(other)?;
                let sums = own.start + slots.start..own.end + slots.end - 1;
                (Strip::banded(own, own_top), Strip::banded(sums, own_top + top), top)
            }
            Form::DenseRows(p) => (Strip::rows(0..p), Strip::rows(0..p), top),
            Form::DenseColumns(p) => {
                (Strip::columns(0..p), Strip::columns(0..p), 1 - top - slots.len() as isize)
            }
        };
        Some(Self {
            form,
            n,
            band: Strip::banded(slots, top),
            reach,
            other,
            result,
            chunk: CHUNK,
            widest: usize::MAX,
        })
    }

    /// The number of vectors in a dense operand. A banded one is never cut, and counts as one.
    pub fn vectors(&self) -> usize {
        if matches!(self.form, Form::Banded(_)) { 1 } else { self.other.lines() }
    }

    /// The lines of the other operand and of the result, for some of the [`vectors`](Self::vectors).
    pub fn strips(&self, vectors: Range<usize>) -> [Strip; 2] {
        [&self.other, &self.result].map(|strip| match self.form {
            Form::Banded(_) => strip.clone(),
            _ => strip.with_slots(vectors.clone()),
        })
    }

    /// Whether the terms of a result take this operand from the columns `k`, and not from `j`.
    pub fn slides(&self, operand: usize) -> bool {
        operand == OTHER || matches!(self.form, Form::DenseColumns(_))
    }

    /// How many more columns `k` a tile reads than it has results.
    pub fn halo(&self) -> usize {
        (self.band.lines() - 1).next_multiple_of(ALIGN)
    }

    /// The first column and the width of the panel of an operand, for `width` results from `start`.
    pub fn window(&self, operand: usize, start: isize, width: usize) -> (isize, usize) {
        if self.slides(operand) {
            (start + self.reach, width + self.halo())
        } else {
            (start, width)
        }
    }

    /// The work of one column of the result.
    pub fn work(&self) -> usize {
        let moved = self.band.lines() + self.other.lines() + self.result.lines();
        let terms = self.band.lines().saturating_mul(self.other.lines());
        terms.saturating_mul(3).saturating_add(moved.saturating_mul(ELEMENT_WORK))
    }

    /// The columns of a tile, in a pass over `matrices` matrices that should not go below `least`.
    ///
    /// It depends on shapes alone. The log product's bits depend on it.
    pub fn tile_width(&self, matrices: usize, least: usize) -> usize {
        let [other, result] = self.strips(0..self.vectors().min(self.chunk));
        let cached = TILE_VALUES / (self.band.lines() + other.lines() + result.lines());
        let shared = self.n / ENOUGH_TILES.div_ceil(matrices);
        let worthwhile = (ELEMENT_WORK << 16) / self.work();
        cached
            .min(shared.max(worthwhile))
            .min(WIDEST)
            .max(least)
            .max(1)
            .next_multiple_of(BLOCK)
            .min(self.widest)
    }

    /// A bound on the values that one tile holds in either pass. The log product's gradient takes the
    /// most: the operands, their exponentials, their gradients, and a part of one of those.
    fn tile_values(&self) -> usize {
        let [other, result] = self.strips(0..self.vectors().min(self.chunk));
        let lines = (other.lines().saturating_add(self.band.lines()))
            .saturating_mul(5)
            .saturating_add(result.lines().saturating_mul(3));
        lines.saturating_mul(self.widest.saturating_add(2 * self.halo() + ALIGN))
    }

    /// Shrinks the tiles until one fits in `room` bytes, and then gives how many do. Values have `size`.
    ///
    /// Tiles stay as large as lets four threads work, or else two, or else one.
    pub fn fit(&mut self, room: usize, size: usize) -> Option<usize> {
        let natural = self
            .tile_width(ENOUGH_TILES, 4 * self.halo())
            .min(self.n.next_multiple_of(BLOCK) + self.halo());
        for (threads, narrowest, fewest) in [(4, 4 * BLOCK, 32), (2, BLOCK, 8), (1, ALIGN, 1)] {
            (self.widest, self.chunk) = (natural, CHUNK);
            loop {
                let tiles = room / self.tile_values().saturating_mul(size).saturating_add(1024);
                if tiles >= threads {
                    return Some(tiles);
                }
                if self.widest > narrowest && (self.widest > 2 * self.chunk || self.chunk <= fewest)
                {
                    self.widest = (self.widest / 2).next_multiple_of(ALIGN);
                } else if self.chunk > fewest {
                    self.chunk /= 2;
                } else {
                    break;
                }
            }
        }
        None
    }
}
