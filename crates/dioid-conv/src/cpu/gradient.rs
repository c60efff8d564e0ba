//! The gradients of the weight and the bias.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Contraction, Plain, Transposed, Widened};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads, pieces};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{Level, MAX_LANES, Real};

use super::images::Images;
use super::kernel::{self, Patches};
use super::route::{self, Route};
use super::stage::{Stage, capacity};
use super::terms::Terms;
use super::tile::{Tiling, even};
use super::window::Windows;
use crate::geometry::Geometry;

/// The positions of a tile. Each inner product ends in a sum across lanes, which this many dwarf.
const POSITIONS: usize = 768;
/// The coarse channels that are multiplied at once.
const ROWS: usize = 48;
/// The patches of a block. With few coarse channels they are hardly read again, and should stay in L1.
const PATCHES: usize = 256;
const THIN_PATCHES: usize = 48;
const THIN_ROWS: usize = 6;
/// A small weight is summed in parts, for threads to share: at most so many, of so many values in all.
const MOST_PARTS: usize = 16;
const PART_VALUES: usize = 128 << 10;

struct WeightGradient<'a, F> {
    geometry: &'a Geometry,
    coarse: Images<'a, F>,
    fine: Images<'a, F>,
    pixels: Windows,
    windows: Windows,
    tiling: Tiling,
    /// The fine channels of a block, and the coarse and the fine ones that are staged together.
    depth: usize,
    staged: [usize; 2],
    route: Route,
}

/// `out[c, o, p, q] = Σ coarse[b, c, i, j] · fine[b, o, where (i, j) meets (p, q)]`.
pub fn weight_gradient<F: Float>(
    geometry: &Geometry,
    coarse: Images<'_, F>,
    fine: Images<'_, F>,
    out: &mut [F::Wide],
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
    let patches = if coarse_channels <= THIN_ROWS { THIN_PATCHES } else { PATCHES };
    let depth = even(fine_channels, (patches / taps).max(1));
    let spare = POSITIONS / tiling.size.iter().product::<usize>();
    let staged = [(&coarse, coarse_channels), (&fine, depth)]
        .map(|(images, block)| capacity(images, block, block * spare));
    // The shared product writes its sums, and cannot add those of a second tile.
    let route = if tiling.count() == 1 { route::weight_gradient(geometry) } else { Route::Direct };
    let job =
        WeightGradient { geometry, coarse, fine, pixels, windows, tiling, depth, staged, route };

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
    reduce::down(Level::current(), &Sum, partial.mat(parts, len), out);
    Ok(())
}

impl<F: Float> WeightGradient<'_, F> {
    /// The work of some tiles, for one group.
    fn work(&self, tiles: usize) -> usize {
        let Geometry { coarse_channels, fine_channels, .. } = *self.geometry;
        let terms = (coarse_channels + 4).saturating_mul(fine_channels * self.geometry.taps());
        self.tiling
            .size
            .iter()
            .fold(terms.saturating_mul(tiles), |work, &size| work.saturating_mul(size))
    }

    /// The groups that go through the tiles together, so that what is staged is also used.
    fn sweep(&self) -> usize {
        let Geometry { coarse_channels, fine_channels, .. } = *self.geometry;
        self.staged[0].div_ceil(coarse_channels).max(self.staged[1].div_ceil(fine_channels))
    }

    /// Sums `tiles` into `out`. Threads take groups, or the fine channels of one.
    fn part(&self, tiles: Range<usize>, out: &mut [F::Wide], threads: Threads) -> Result<()> {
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
        mut out: MatMut<'_, F::Wide>,
    ) -> Result<()> {
        let Geometry { coarse_channels: height, fine_channels: width, .. } = *self.geometry;
        let (size, taps) = (self.tiling.size, self.geometry.taps());
        let gap = self.windows.cols.gap(size[2]);
        let mut coarse = Stage::new(self.coarse, &self.pixels, size, self.staged[0], gap)?;
        let mut fine = Stage::new(self.fine, &self.windows, size, self.staged[1], gap)?;
        let mut terms = Terms::new(&self.windows, self.depth)?;
        if self.route == Route::Direct {
            out.fill(Default::default());
        }

        for sweep in pieces(groups.clone(), self.sweep()) {
            let ends = [sweep.end * height, (sweep.end - 1) * width + channels.end];
            for tile in tiles.clone().map(|index| self.tiling.get(index)) {
                for group in sweep.clone() {
                    let skipped =
                        coarse.cover(&tile, group * height..(group + 1) * height, ends[0])?;
                    let pixels = MatRef::new(coarse.values(skipped), height, coarse.frame().plane);
                    let (top, first) =
                        ((group - groups.start) * height, group * width + channels.start);
                    for block in pieces(0..channels.len(), self.depth) {
                        let skipped =
                            fine.cover(&tile, first + block.start..first + block.end, ends[1])?;
                        let patches = fine.patches(skipped, terms.by_channel(&fine, block.len()));
                        let sums =
                            out.block(top..top + height, block.start * taps..block.end * taps);
                        self.multiply(pixels, patches, sums)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `pixels × patchesᵀ`, which the direct route adds to `sums` and the other writes.
    fn multiply(
        &self,
        pixels: MatRef<'_, F::Wide>,
        patches: Patches<'_, F::Wide>,
        mut sums: MatMut<'_, F::Wide>,
    ) -> Result<()> {
        let level = Level::current();
        if self.route == Route::Product {
            let pixels = pixels.block(0..pixels.rows(), 0..patches.len);
            return Contraction::new(&Plain(Arithmetic), &pixels, &Transposed(&patches))
                .threads(Threads::ONE)
                .write(sums);
        }
        let len = patches.len.next_multiple_of(level.lanes::<F::Wide>());
        for rows in pieces(0..pixels.rows(), ROWS) {
            kernel::add_dots(
                level,
                pixels.block(rows.clone(), 0..len),
                patches,
                sums.row_block(rows),
            );
        }
        Ok(())
    }
}

/// `out[c]` = the sum of channel `c`. Pieces are summed in the wide type, and their sums in f64.
pub fn channel_sums<F: Float>(images: Images<'_, F>, out: &mut [F::Wide]) -> Result<()> {
    let ([batch, channels, height, width], strides) = (images.shape, images.strides);
    let adjoin = height == 1 || strides[2] as i128 == strides[3] as i128 * width as i128;
    let (lines, len) = if adjoin { (1, height * width) } else { (height, width) };
    // A piece of a plane is dealt over many lanes, and one of interleaved channels is not.
    let piece = if images.is_channels_last() { 256 } else { 16 << 10 };
    let work = (batch * height * width).saturating_mul(ELEMENT_WORK / 2);
    Threads::ALL.runs(Cut::Rows, channels, MAX_LANES, work, out, |run, out, _| {
        let mut totals = Scratch::filled(run.len(), 0f64)?;
        for line in 0..batch * lines {
            let matrix = images.matrix([line / lines, 0, line % lines, 0], channels, len);
            for cols in pieces(0..len, piece) {
                let source = Widened(matrix.block(0..channels, cols));
                reduce::rows_of(Level::current(), &Sum, &source, run.start, out)?;
                totals.iter_mut().zip(&*out).for_each(|(total, sum)| *total += sum.as_f64());
            }
        }
        out.iter_mut().zip(totals.iter()).for_each(|(sum, &total)| *sum = Real::of(total));
        Ok(())
    })
}
