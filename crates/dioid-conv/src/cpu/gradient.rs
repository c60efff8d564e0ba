//! The gradients of the weight and the bias.
//!
//! The weight's is a product of the coarse images with the transposed im2col matrix of the fine ones:
//!
//! ```text
//! out[c, (o, tap)] = Σ_position coarse[c, position] · im2col[(o, tap), position]
//!
//! for each part of the batch:                 parts are summed separately, and then added in order
//!     for each tile of positions:             stage the coarse channels
//!         for each block of fine channels:    stage it, and add the dot products
//! ```

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Contraction, IndexedRows, Plain, Source, Transposed};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads, pieces};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{Level, MAX_LANES, Real};
use dioid_cpu::tuning::{CONV_GRADIENT_NC, CONV_GRADIENT_THIN_NC, MR};

use super::im2col::Im2colIndex;
use super::images::{ImageLayout, Images};
use super::kernel::add_dots;
use super::route;
use super::stage::{Stage, capacity};
use super::tile::{Tiling, even};
use super::window::Windows;
use crate::geometry::{Geometry, Route};

/// The positions of a tile. Each dot product ends in a sum across lanes, which this many terms dwarf.
const POSITIONS: usize = 1024;
/// A small weight is summed in parts, for threads to share. These limit their number and their total size.
const MOST_PARTS: usize = 16;
const PART_VALUES: usize = 128 << 10;

struct WeightGradientJob<'a, T> {
    geometry: &'a Geometry,
    coarse: &'a dyn Images<T>,
    fine: &'a dyn Images<T>,
    pixels: Windows,
    windows: Windows,
    tiling: Tiling,
    /// The fine channels of a block.
    depth: usize,
    /// The channels that are staged together.
    staged_coarse: usize,
    staged_fine: usize,
    route: Route,
}

/// `out[c, o, p, q] = Σ coarse[b, c, i, j] · fine[b, o, where (i, j) meets (p, q)]`.
pub fn weight_gradient<T: Real>(
    geometry: &Geometry,
    coarse: &dyn Images<T>,
    fine: &dyn Images<T>,
    out: &mut [T],
) -> Result<()> {
    if geometry.batch == 0 {
        out.fill(Default::default());
        return Ok(());
    }
    let (Geometry { groups, coarse_channels, fine_channels, .. }, taps) =
        (*geometry, geometry.taps());
    let windows = Windows::of_fine(geometry)?;
    let pixels = Windows::pointwise(geometry, geometry.axes.map(|axis| 0..axis.coarse));
    let tiling = Tiling::new(geometry.batch, &windows, POSITIONS);
    let rows = if coarse_channels <= MR { CONV_GRADIENT_THIN_NC } else { CONV_GRADIENT_NC };
    let depth = even(fine_channels, (rows / taps).max(1));
    let spare = POSITIONS / tiling.size.iter().product::<usize>();
    let job = WeightGradientJob {
        geometry,
        coarse,
        fine,
        pixels,
        windows,
        tiling,
        depth,
        staged_coarse: capacity(coarse.layout(), coarse_channels, coarse_channels * spare),
        staged_fine: capacity(fine.layout(), depth, depth * spare),
        // The driver writes its sums, and cannot add those of a second tile.
        route: if tiling.count() == 1 { route::weight_gradient(geometry) } else { Route::Direct },
    };

    let (tiles, len) = (tiling.count(), out.len());
    let share = even(tiles, tiles.div_ceil((PART_VALUES / len).clamp(1, MOST_PARTS)));
    let parts = tiles.div_ceil(share);
    if parts == 1 {
        return job.part(0..tiles, out, Threads::ALL);
    }
    let mut partial = Scratch::matrix(parts, len)?;
    let work = job.work(share).saturating_mul(groups);
    Threads::ALL.rows(parts, work, partial.mat_mut(parts, len), |run, mut partial, threads| {
        run.enumerate().try_for_each(|(row, part)| {
            job.part(part * share..tiles.min((part + 1) * share), partial.row(row), threads)
        })
    })?;
    out.fill(Default::default());
    reduce::fold_columns(Level::current(), &Sum, partial.mat(parts, len), out);
    Ok(())
}

impl<T: Real> WeightGradientJob<'_, T> {
    /// The work of some tiles, for one group.
    fn work(&self, tiles: usize) -> usize {
        let Geometry { coarse_channels, fine_channels, .. } = *self.geometry;
        let terms = (coarse_channels + 4).saturating_mul(fine_channels * self.geometry.taps());
        self.tiling.size.into_iter().fold(terms.saturating_mul(tiles), usize::saturating_mul)
    }

    /// The groups that go through the tiles together, so that what is staged is also used.
    fn sweep(&self) -> usize {
        let Geometry { coarse_channels, fine_channels, .. } = *self.geometry;
        self.staged_coarse.div_ceil(coarse_channels).max(self.staged_fine.div_ceil(fine_channels))
    }

    /// Sums `tiles` into `out`. Threads take groups, or the fine channels of one.
    fn part(&self, tiles: Range<usize>, out: &mut [T], threads: Threads) -> Result<()> {
        let Geometry { groups, coarse_channels: height, fine_channels, .. } = *self.geometry;
        let (work, taps) = (self.work(tiles.len()), self.geometry.taps());
        let (rows, cols) = (groups * height, fine_channels * taps);
        let (out, step) = (MatMut::new(out, rows, cols), self.sweep() * height);
        threads.runs(Cut::Rows, rows, step, work / height, out, |rows, out, threads| {
            let groups = rows.start / height..rows.end / height;
            let work = work.saturating_mul(groups.len());
            // Each task stages the coarse images, so there are no more tasks than threads.
            let share = fine_channels.div_ceil(threads.count(work)).next_multiple_of(self.depth);
            threads.runs(Cut::Cols, cols, share * taps, work / cols, out, |cols, out, _| {
                self.task(tiles.clone(), groups.clone(), cols.start / taps..cols.end / taps, out)
            })
        })
    }

    /// Writes the sums over `tiles` of the fine channels `channels` of each of `groups`.
    fn task(
        &self,
        tiles: Range<usize>,
        groups: Range<usize>,
        channels: Range<usize>,
        mut out: MatMut<'_, T>,
    ) -> Result<()> {
        let Geometry { coarse_channels: height, fine_channels: width, .. } = *self.geometry;
        let (size, taps) = (self.tiling.size, self.geometry.taps());
        let gap = self.windows.cols.gap(size[2]);
        let mut coarse = Stage::new(self.coarse, &self.pixels, size, self.staged_coarse, gap)?;
        let mut fine = Stage::new(self.fine, &self.windows, size, self.staged_fine, gap)?;
        let mut index = Im2colIndex::new(&self.windows, self.depth)?;
        if self.route == Route::Direct {
            out.fill(Default::default());
        }

        for sweep in pieces(groups.clone(), self.sweep()) {
            let ends = [sweep.end * height, (sweep.end - 1) * width + channels.end];
            for tile in tiles.clone().map(|index| self.tiling.get(index)) {
                for group in sweep.clone() {
                    let skipped =
                        coarse.cover(&tile, group * height..(group + 1) * height, ends[0])?;
                    let pixels = MatRef::new(coarse.values(skipped), height, coarse.frame.plane);
                    let (top, first) =
                        ((group - groups.start) * height, group * width + channels.start);
                    for block in pieces(0..channels.len(), self.depth) {
                        let skipped =
                            fine.cover(&tile, first + block.start..first + block.end, ends[1])?;
                        let im2col = fine.im2col(skipped, index.by_channel(&fine, block.len()));
                        let sums =
                            out.block(top..top + height, block.start * taps..block.end * taps);
                        self.multiply(pixels, im2col, sums)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `pixels × im2colᵀ`, which the direct route adds to `sums` and the other writes.
    fn multiply(
        &self,
        pixels: MatRef<'_, T>,
        im2col: IndexedRows<'_, T>,
        sums: MatMut<'_, T>,
    ) -> Result<()> {
        let (level, [_, positions]) = (Level::current(), im2col.shape());
        if self.route == Route::Product {
            let pixels = pixels.block(0..pixels.rows(), 0..positions);
            return Contraction::new(&Plain(Arithmetic), &pixels, &Transposed(&im2col))
                .threads(Threads::ONE)
                .write(sums);
        }
        let len = positions.next_multiple_of(level.lanes::<T>());
        add_dots(level, pixels.block(0..pixels.rows(), 0..len), im2col, sums);
        Ok(())
    }
}

/// `out[c]` = the sum of channel `c`. Pieces are summed in the wide type, and their sums in f64.
pub fn channel_sums<T: Real>(images: &dyn Images<T>, out: &mut [T]) -> Result<()> {
    let layout @ ImageLayout { shape: [batch, channels, height, width], strides, .. } =
        images.layout();
    let adjoin = height == 1 || strides[2] as i128 == strides[3] as i128 * width as i128;
    let (lines, len) = if adjoin { (1, height * width) } else { (height, width) };
    // The terms of a plane are spread over many lanes, so its pieces can be longer for the same error.
    let piece = if layout.is_channels_last() { 256 } else { 16 << 10 };
    let work = (batch * height * width).saturating_mul(ELEMENT_WORK / 2);
    Threads::ALL.runs(Cut::Rows, channels, MAX_LANES, work, out, |run, out, _| {
        let mut totals = Scratch::filled(run.len(), 0f64)?;
        for line in 0..batch * lines {
            for cols in pieces(0..len, piece) {
                let first = [line / lines, 0, line % lines, cols.start];
                images.with_matrix(first, [channels, cols.len()], &mut |source| {
                    reduce::rows_of(Level::current(), &Sum, source, run.start, out)
                })?;
                totals.iter_mut().zip(&*out).for_each(|(total, sum)| *total += sum.as_f64());
            }
        }
        out.iter_mut().zip(totals.iter()).for_each(|(sum, &total)| *sum = Real::of(total));
        Ok(())
    })
}
