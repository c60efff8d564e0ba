//! Visiting the tiles of a batch of products.
//!
//! ```text
//! forward                                   backward
//! for each matrix of the result             for each matrix of the operands
//!   for each tile of columns                  for each tile of columns
//!     for each chunk of dense vectors           for each chunk of dense vectors
//!       pack the operands                         for each result that reads the matrix
//!       multiply the panels                         pack the operands and the cotangent
//!       round and store the result                  add to the gradients' panels
//!                                                 store the other operand's gradient
//!                                               store the band's gradient
//! ```
//!
//! Threads share the outer loops. Every element of a result or a gradient belongs to one tile, which
//! finishes its sum and rounds it once. Tiles follow from shapes alone, so threads change no bit.

use std::ops::Range;

use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Threads, pieces};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::internal::{FloatElement, Matrices};

use super::pack::{Sink, StoredLines};
use super::panel::{ALIGN, LinePanel};
use super::semirings;
use super::tile::{BandTile, PanelPair};
use super::tiling::BandTiling;
use crate::product::plan::{BAND, BandedPlan, OTHER};

/// What the tiles of one call share.
pub struct TiledPass<'a, F> {
    pub plan: &'a BandedPlan,
    pub operands: &'a [Matrices<'a, F>; 2],
    pub tiling: &'a BandTiling,
    pub level: Level,
}

/// One tile of the backward pass.
struct GradientTile {
    /// An operand whose gradient is wanted, and the index of one of its matrices.
    owner: usize,
    matrix: usize,
    /// The number of results before `columns` that are needed too.
    halo: usize,
    columns: Range<usize>,
    threads: Threads,
}

impl<F: FloatElement> TiledPass<'_, F> {
    /// Packs what some `columns` of one item's results read.
    fn pack(
        &self,
        item: usize,
        other: &StoredLines,
        columns: &Range<isize>,
    ) -> Result<PanelPair<F::Wide>> {
        let pack = |operand: usize, stored: &StoredLines| {
            let matrix = self.operands[operand].get(self.plan.batch.matrix_of(operand, item));
            let window = self.tiling.window(operand, columns.clone());
            stored.pack(self.level, matrix, window, F::Wide::of(self.plan.ring.zero()))
        };
        Ok([pack(OTHER, other)?, pack(BAND, &self.tiling.band)?])
    }

    /// The tile that owns some columns and has a `halo` before them, and all its padded columns.
    fn tile(
        &self,
        threads: Threads,
        halo: usize,
        owned: &Range<usize>,
    ) -> (BandTile, Range<isize>) {
        let (level, form) = (self.level, self.tiling.form);
        let width = halo + owned.len().next_multiple_of(ALIGN);
        let start = owned.start as isize - halo as isize;
        (BandTile { level, threads, form, width, owned_from: halo }, start..start + width as isize)
    }

    pub fn product(&self, out: &mut [F]) -> Result<()> {
        let (tiling, [rows, cols]) = (self.tiling, self.plan.result_shape());
        let (n, items, work) = (tiling.n, self.plan.batch.items(), tiling.work());
        let width = tiling.tile_width(items, 2 * tiling.halo());
        let out = MatMut::new(out, items, rows * cols);
        Threads::ALL.rows(items, work.saturating_mul(n), out, |items, mut out, threads| {
            items.enumerate().try_for_each(|(slot, item)| {
                let sink = Sink::new(out.item(slot, rows, cols), &tiling.result, 0);
                threads.runs(Cut::Cols, n, width, work, sink, |columns, sink, threads| {
                    self.product_columns(item, columns, width, sink, threads)
                })
            })
        })
    }

    /// Writes some columns of one result, in tiles of `width`.
    fn product_columns(
        &self,
        item: usize,
        columns: Range<usize>,
        width: usize,
        sink: Sink<'_, F>,
        threads: Threads,
    ) -> Result<()> {
        let (ring, count, chunk) = (self.plan.ring, self.tiling.vectors(), self.tiling.chunk);
        let work = (self.tiling.work() / count).saturating_mul(columns.len());
        threads.runs(Cut::Rows, count, chunk, work, sink, |vectors, mut sink, threads| {
            for columns in pieces(columns.clone(), width) {
                let (tile, padded) = self.tile(threads, 0, &columns);
                for vectors in pieces(vectors.clone(), chunk) {
                    let [other, result] = self.tiling.stored_lines(vectors);
                    let out = semirings::product(&tile, ring, self.pack(item, &other, &padded)?)?;
                    let owned = padded.start..columns.end as isize;
                    sink.write(self.level, &result, out, padded.start, owned, ring.zero())?;
                }
            }
            Ok(())
        })
    }

    /// Writes the gradients in `out`, whose operands have equal batch axes.
    ///
    /// The tile of results `j0..j1` owns the same columns of an operand that does not slide, and
    /// columns `j0 + reach..j1 + reach` of one that does. Those also get gradient from the results
    /// just before `j0`, so the tile begins a halo earlier.
    pub fn gradients(&self, g: &Matrices<'_, F>, out: [Option<&mut [F]>; 2]) -> Result<()> {
        let Self { plan, tiling, .. } = *self;
        let Some(owner) = out.iter().position(Option::is_some) else { return Ok(()) };
        let slides = (0..2).any(|operand| out[operand].is_some() && tiling.slides(operand));
        let halo = if slides { tiling.halo() } else { 0 };
        // With a negative reach, the last columns of a sliding operand belong to tiles past the results.
        let span = tiling.n + (-tiling.reach).clamp(0, halo as isize) as usize;

        let count = plan.batch.matrices(owner);
        let work = tiling.work().saturating_mul(2 * (plan.batch.items() / count));
        let width = tiling.tile_width(count, (2 * tiling.halo()).max(4 * halo));
        let out = out.map(|out| out.map(|out| MatMut::new(out, count, out.len() / count)));
        Threads::ALL.rows(count, work.saturating_mul(span), out, |matrices, mut out, threads| {
            matrices.enumerate().try_for_each(|(slot, matrix)| {
                let [other, band] = &mut out;
                let sinks = [(OTHER, other, &tiling.other), (BAND, band, &tiling.band)];
                let sinks = sinks.map(|(operand, out, stored)| {
                    let [rows, cols] = plan.operand_shape(operand);
                    let lag = tiling.window(operand, 0..0).start;
                    Some(Sink::new(out.as_mut()?.item(slot, rows, cols), stored, lag))
                });
                threads.runs(Cut::Cols, span, width, work, sinks, |columns, mut sinks, threads| {
                    pieces(columns, width).try_for_each(|columns| {
                        let tile = GradientTile { owner, matrix, halo, columns, threads };
                        self.tile_gradients(g, tile, &mut sinks)
                    })
                })
            })
        })
    }

    /// Sums one tile of the gradients over all the results that read it, and writes it.
    fn tile_gradients(
        &self,
        g: &Matrices<'_, F>,
        GradientTile { owner, matrix, halo, columns, threads }: GradientTile,
        sinks: &mut [Option<Sink<'_, F>>; 2],
    ) -> Result<()> {
        let Self { plan, tiling, level, .. } = *self;
        let (tile, padded) = self.tile(threads, halo, &columns);
        let wanted = sinks.each_ref().map(Option::is_some);
        let zeros = |operand: usize, stored: &StoredLines| {
            let width = tiling.window(operand, padded.clone()).len();
            wanted[operand].then(|| LinePanel::zeros(stored.lines(), width)).transpose()
        };
        let mut store = |operand: usize, stored: &StoredLines, sum| {
            let (Some(sink), Some(sum)) = (&mut sinks[operand], sum) else { return Ok(()) };
            let first = tiling.window(operand, padded.clone()).start;
            let owned = first + halo as isize..first + (halo + columns.len()) as isize;
            sink.write(level, stored, sum, first, owned, 0.0)
        };

        let mut sums = [None, zeros(BAND, &tiling.band)?];
        for vectors in pieces(0..tiling.vectors(), tiling.chunk) {
            let [other, result] = tiling.stored_lines(vectors);
            sums[OTHER] = zeros(OTHER, &other)?;
            for item in plan.batch.readers(owner, matrix) {
                let g = result.pack(level, g.get(item), padded.clone(), F::Wide::of(0.0))?;
                let operands = self.pack(item, &other, &padded)?;
                semirings::add_gradients(&tile, plan.ring, operands, &g, &mut sums)?;
            }
            store(OTHER, &other, sums[OTHER].take())?;
        }
        store(BAND, &tiling.band, sums[BAND].take())
    }
}
