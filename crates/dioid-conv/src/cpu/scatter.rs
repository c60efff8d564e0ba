//! The transposed convolution as a matrix product, followed by col2im:
//!
//! ```text
//! columns[pixel, (o, tap)] = Σ_c x[pixel, c] · weight[c, (o, tap)]
//! y[o, the cell where pixel meets tap] += columns[pixel, (o, tap)]
//! ```
//!
//! The weight is multiplied as it lies. Nothing is spent on padding, and vectors run along the weight, so
//! this suits small images with many channels. It takes any stride and dilation at no cost.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Contraction, Packed, Plain};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch, collected};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads, pieces};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::transpose::transpose;

use super::images::{ImageSink, Images, OutputPlanes};
use super::stage::{Stage, spread};
use super::tile::{ImageTile, Tiling};
use super::weights::ChannelChunks;
use super::window::Windows;
use crate::geometry::{Axis, Geometry};

/// The pixels of one product.
const POSITIONS: usize = 192;

#[derive(Clone, Copy)]
pub enum ScatterWeight<'a, T> {
    Plain(&'a [T]),
    Packed(&'a [Packed<T>]),
}

pub struct ScatterJob<'a, T> {
    geometry: &'a Geometry,
    source: &'a dyn Images<T>,
    weight: ScatterWeight<'a, T>,
    bias: &'a [T],
    chunks: ChannelChunks<'a>,
    /// The pixels whose taps can reach the output.
    windows: Windows,
    tiling: Tiling,
}

/// The planes of some chunks, from the chunk `first` on.
struct ChunkPlanes<'a, 'b, F> {
    planes: OutputPlanes<'a, F>,
    chunks: ChannelChunks<'b>,
    first: usize,
}

impl<F: Float> Split for ChunkPlanes<'_, '_, F> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (Self { planes, chunks, first }, Cut::Rows(at) | Cut::Cols(at)) = (self, cut);
        let (planes, rest) =
            planes.split(Cut::Rows(chunks.start(first + at) - chunks.start(first)));
        (Self { planes, chunks, first }, Self { planes: rest, chunks, first: first + at })
    }
}

/// The pixels of a tile as the left operand: one row each, in the order `[row][sample][column]`.
struct PixelMatrix<'a, T> {
    stage: Stage<'a, T>,
    channels: usize,
    values: Scratch<T>,
    held: Option<(ImageTile, usize)>,
}

impl<T: Real> PixelMatrix<'_, T> {
    fn get(&mut self, tile: &ImageTile, group: usize) -> Result<MatRef<'_, T>> {
        let (count, channels) = (tile.size().iter().product(), self.channels);
        if self.held.replace((tile.clone(), group)) != Some((tile.clone(), group)) {
            let end = (group + 1) * channels;
            self.stage.cover(tile, end - channels..end, end)?;
            let planes = MatRef::new(self.stage.values(0), channels, self.stage.frame.plane);
            let rows = MatMut::strided(&mut self.values, count, channels, spread(channels));
            transpose(Level::current(), planes.block(0..channels, 0..count), rows);
        }
        Ok(self.values.mat(count, spread(channels)).block(0..count, 0..channels))
    }
}

impl<'a, T: Real> ScatterJob<'a, T> {
    pub fn new(
        geometry: &'a Geometry,
        source: &'a dyn Images<T>,
        weight: ScatterWeight<'a, T>,
        bias: &'a [T],
    ) -> Self {
        // If no pixel can reach the output, one that cannot stands in, so that the bias is written.
        let cells = |axis: Axis| Some(axis.cells_in_reach()).filter(|cells| !cells.is_empty());
        let reach = geometry.axes.map(|axis| cells(axis).unwrap_or(0..1));
        let (windows, chunks) = (Windows::pointwise(geometry, reach), ChannelChunks::new(geometry));
        let tiling = Tiling::new(geometry.batch, &windows, POSITIONS);
        Self { geometry, source, weight, bias, chunks, windows, tiling }
    }

    /// Threads take samples or fine channels, so that no two add to one cell.
    pub fn run<F: Float<Wide = T>>(&self, out: &mut [F]) -> Result<()> {
        let Self { geometry, chunks, tiling, .. } = *self;
        let count = chunks.count();
        let [batch, channels, height, width] = geometry.fine_shape();
        let ([_, rows, cols], [together, ..], cells) = (tiling.whole, tiling.size, height * width);
        let terms = (geometry.coarse_channels + ELEMENT_WORK).saturating_mul(geometry.taps());
        let work = terms.saturating_mul((rows * cols).max(8)).saturating_mul(channels);
        let out = MatMut::new(out, batch, channels * cells);
        Threads::ALL.runs(Cut::Rows, batch, together, work, out, |run, mut out, threads| {
            let out = out.as_slice().expect("whole samples are adjacent");
            for (samples, out) in
                pieces(run, together).zip(out.chunks_mut(together * channels * cells))
            {
                let work = work.saturating_mul(samples.len());
                let planes = OutputPlanes::new(out, [channels, cells], 1);
                let out = ChunkPlanes { planes, chunks, first: 0 };
                // Each task stages its input, so there are no more tasks than threads.
                let (step, each) = (count.div_ceil(threads.count(work)), work / count);
                threads.runs(Cut::Rows, count, step, each, out, |run, mut out, threads| {
                    self.task(samples.clone(), run, &mut out.planes, threads)
                })?;
            }
            Ok(())
        })
    }

    /// Writes `out`, which holds the channels of `chunks` for one tile's samples.
    fn task(
        &self,
        samples: Range<usize>,
        chunks: Range<usize>,
        out: &mut dyn ImageSink<T>,
        threads: Threads,
    ) -> Result<()> {
        let (Geometry { coarse_channels: inputs, axes, .. }, size) =
            (*self.geometry, self.tiling.size);
        let (most, cells, taps) =
            (size.iter().product(), axes[0].fine * axes[1].fine, self.geometry.taps());
        let stage = Stage::new(self.source, &self.windows, size, inputs, 0)?;
        let values = Scratch::matrix(most, spread(inputs))?;
        let mut pixels = PixelMatrix { stage, channels: inputs, values, held: None };
        let mut columns = Scratch::matrix(most, spread(self.chunks.size * taps))?;
        // 16-bit planes are summed here, and rounded when their last column has been added.
        let narrow = if out.is_narrow() { samples.len() } else { 0 };
        let mut unrounded = Scratch::matrix(narrow, self.chunks.size * cells)?;
        let ([_, height, width], skipped) = (self.tiling.whole, self.chunks.start(chunks.start));
        let all = ImageTile { samples, rows: 0..height, cols: 0..width };

        for chunk in chunks {
            let channels = self.chunks.channels(chunk);
            let (cols, len) = (channels.len() * taps, channels.len() * cells);
            let (bias, rows) =
                (&self.bias[channels.clone()], channels.start - skipped..channels.end - skipped);
            for (index, tile) in self.tiling.within(&all).enumerate() {
                let pixels = pixels.get(&tile, chunk / self.chunks.per_group)?;
                let mut columns = MatMut::strided(&mut columns, pixels.rows(), cols, spread(cols));
                self.multiply(pixels, chunk, threads, columns.reborrow())?;
                let [row_landings, col_landings] = self.landings(&tile)?;
                for sample in 0..tile.samples.len() {
                    let planes = out.wide(sample, rows.clone());
                    let planes = planes.unwrap_or_else(|| &mut unrounded[sample * len..][..len]);
                    if index == 0 {
                        for (plane, &bias) in planes.chunks_exact_mut(cells).zip(bias) {
                            plane.fill(bias);
                        }
                    }
                    for (i, row) in row_landings.iter().enumerate() {
                        let first = (i * tile.samples.len() + sample) * tile.cols.len();
                        for (j, col) in col_landings.iter().enumerate() {
                            col2im(self.geometry, columns.row(first + j), [row, col], planes);
                        }
                    }
                }
            }
            for (sample, unrounded) in unrounded.chunks_exact(len).take(narrow).enumerate() {
                out.round(sample, rows.clone(), 0, unrounded);
            }
        }
        Ok(())
    }

    fn multiply(
        &self,
        pixels: MatRef<'_, T>,
        chunk: usize,
        threads: Threads,
        columns: MatMut<'_, T>,
    ) -> Result<()> {
        let (kernel, matrix) = (&Plain(Arithmetic), &mut None);
        let product = match self.weight {
            ScatterWeight::Plain(weight) => {
                Contraction::new(kernel, &pixels, matrix.insert(self.chunks.matrix(weight, chunk)))
            }
            ScatterWeight::Packed(packed) => {
                Contraction::prepacked(kernel, &pixels, &packed[chunk])
            }
        };
        product.threads(threads).write(columns)
    }

    /// Where the taps of a tile's rows and columns land.
    fn landings(&self, tile: &ImageTile) -> Result<[Vec<Landing>; 2]> {
        let along = |axis: &Axis, first: isize, positions: &Range<usize>| {
            let landing = |position| {
                let cell = first as usize + position;
                let taps = axis.taps_inside(cell);
                let first =
                    if taps.is_empty() { 0 } else { axis.meeting(cell, taps.start) as usize };
                Landing { taps, first }
            };
            collected(positions.len(), positions.clone().map(landing))
        };
        let ([height, width], Windows { rows, cols }) = (&self.geometry.axes, &self.windows);
        Ok([
            along(height, rows.runs.starts[0], &tile.rows)?,
            along(width, cols.runs.starts[0], &tile.cols)?,
        ])
    }
}

/// The taps of a coarse cell that land inside the output, and the cell of the first.
struct Landing {
    taps: Range<usize>,
    first: usize,
}

/// Adds one pixel's column, which holds a kernel's worth of values for each plane, to `planes`.
fn col2im<T: Real>(geometry: &Geometry, column: &[T], [row, col]: [&Landing; 2], planes: &mut [T]) {
    let ([height, width], len) = (&geometry.axes, col.taps.len());
    let steps = [geometry.taps(), height.fine * width.fine];
    if len == 0 {
        return;
    }
    for (index, tap) in row.taps.clone().enumerate() {
        let from = &column[tap * width.kernel + col.taps.start..];
        let to = &mut planes[(row.first + index * height.dilation) * width.fine + col.first..];
        // A constant length makes each row one short vector.
        match (width.dilation, len) {
            (1, 1) => add_rows(from, to, steps, 1, 1),
            (1, 2) => add_rows(from, to, steps, 2, 1),
            (1, 3) => add_rows(from, to, steps, 3, 1),
            (1, 4) => add_rows(from, to, steps, 4, 1),
            (1, 8) => add_rows(from, to, steps, 8, 1),
            (1, _) => add_rows(from, to, steps, len, 1),
            (dilation, _) => add_rows(from, to, steps, len, dilation),
        }
    }
}

/// Adds `len` values from each step of `from` to cells `dilation` apart at each step of `to`.
#[inline(always)]
fn add_rows<T: Real>(from: &[T], to: &mut [T], steps: [usize; 2], len: usize, dilation: usize) {
    for (from, to) in from.chunks(steps[0]).zip(to.chunks_mut(steps[1])) {
        let (from, to) = (&from[..len], &mut to[..(len - 1) * dilation + 1]);
        for q in 0..len {
            to[q * dilation] += from[q];
        }
    }
}
