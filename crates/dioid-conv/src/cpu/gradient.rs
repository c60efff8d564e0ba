//! The gradients of the weight and the bias.

use std::ops::Range;

use dioid_cpu::contract::Widened;
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{Level, MAX_LANES, Real};

use super::images::Images;
use super::kernel::{self, Patches};
use super::stage::Stage;
use super::tile::{Tiling, even, pieces};
use super::window::Windows;
use crate::geometry::Geometry;

/// The positions of a tile. Each inner product ends in a sum across lanes, which this many dwarf.
const POSITIONS: usize = 768;
/// The coarse channels, and the patches, that are multiplied at once.
const ROWS: usize = 48;
const PATCHES: usize = 256;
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
    /// The fine channels of a block, and the groups staged together.
    depth: usize,
    bundle: usize,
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
    let depth = even(fine_channels, (PATCHES / taps).max(1));
    let interleaved = coarse.is_channels_last() || fine.is_channels_last();
    let wanted =
        if interleaved { MAX_LANES.div_ceil(coarse_channels.min(fine_channels)) } else { 1 };
    let spare = POSITIONS / tiling.size.iter().product::<usize>();
    let bundle = if depth == fine_channels { wanted.max(spare).min(groups) } else { 1 };
    let job = WeightGradient { geometry, coarse, fine, pixels, windows, tiling, depth, bundle };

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

    /// Sums `tiles` into `out`. Threads take groups, or the fine channels of one.
    fn part(&self, tiles: Range<usize>, out: &mut [F::Wide], threads: Threads) -> Result<()> {
        let (Geometry { groups, coarse_channels, fine_channels, .. }, taps) =
            (*self.geometry, self.geometry.taps());
        let (work, cols) = (self.work(tiles.len()), fine_channels * taps);
        let out = MatMut::new(out, groups * coarse_channels, cols);
        let step = self.bundle * coarse_channels;
        threads.runs(
            Cut::Rows,
            out.rows(),
            step,
            work / coarse_channels,
            out,
            |rows, out, threads| {
                let groups = rows.start / coarse_channels..rows.end / coarse_channels;
                let work = work.saturating_mul(groups.len());
                // Each task stages the coarse images, so there are no more tasks than threads.
                let step =
                    fine_channels.div_ceil(threads.count(work)).next_multiple_of(self.depth) * taps;
                threads.runs(Cut::Cols, cols, step, work / cols, out, |cols, out, _| {
                    self.task(
                        tiles.clone(),
                        groups.clone(),
                        cols.start / taps..cols.end / taps,
                        out,
                    )
                })
            },
        )
    }

    /// Writes the sums over `tiles` of the fine channels `channels` of each of `groups`.
    fn task(
        &self,
        tiles: Range<usize>,
        groups: Range<usize>,
        channels: Range<usize>,
        mut out: MatMut<'_, F::Wide>,
    ) -> Result<()> {
        let (Geometry { coarse_channels: inputs, fine_channels: outputs, .. }, taps) =
            (*self.geometry, self.geometry.taps());
        let (level, size, halo) = (Level::current(), self.tiling.size, self.windows.cols.runs.halo);
        let mut coarse = Stage::new(self.coarse, &self.pixels, size, self.bundle * inputs, halo)?;
        let mut fine = Stage::new(self.fine, &self.windows, size, self.bundle * self.depth, 0)?;
        let (mut offsets, mut framed) = (Scratch::matrix(self.depth, taps)?, None);
        out.fill(Default::default());

        for bundle in pieces(groups.clone(), self.bundle) {
            for tile in tiles.clone().map(|index| self.tiling.get(index)) {
                coarse.load(&tile, bundle.start * inputs..bundle.end * inputs)?;
                for block in pieces(channels.clone(), self.depth) {
                    let last = (bundle.end - 1) * outputs;
                    fine.load(&tile, bundle.start * outputs + block.start..last + block.end)?;
                    let frame = fine.frame();
                    if framed.replace(frame) != Some(frame) {
                        fine.offsets(self.depth, &mut offsets);
                    }
                    let cols =
                        (block.start - channels.start) * taps..(block.end - channels.start) * taps;
                    for (index, group) in bundle.clone().enumerate() {
                        let pixels = MatRef::new(
                            coarse.values(index * inputs),
                            inputs,
                            coarse.frame().plane,
                        );
                        let patches = Patches {
                            values: fine.values(index * outputs),
                            offsets: &offsets[..cols.len()],
                        };
                        let first = (group - groups.start) * inputs;
                        for rows in pieces(0..inputs, ROWS) {
                            let sums =
                                out.block(first + rows.start..first + rows.end, cols.clone());
                            kernel::add_dots(
                                level,
                                pixels.block(rows, 0..frame.len),
                                patches,
                                sums,
                            );
                        }
                    }
                }
            }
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
