//! The transposed convolution as a matrix product and a scatter.
//!
//! Pixels by coarse channels, times the weight as it lies, gives each pixel's stamps, which are added
//! to the output. Nothing is spent on padding, and vectors run along the weight, so this suits small
//! images with many channels. It takes any stride and dilation at no cost.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Contraction, Packed, Plain};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch, collected};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads, pieces};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::transpose::transpose;

use super::images::{Images, Planes};
use super::stage::{Stage, spread};
use super::tile::{Tile, Tiling};
use super::weights::Chunks;
use super::window::Windows;
use crate::geometry::{Axis, Geometry};

/// The pixels of one product.
const POSITIONS: usize = 192;

#[derive(Clone, Copy)]
pub enum Weight<'a, T> {
    Plain(&'a [T]),
    Packed(&'a [Packed<T>]),
}

struct Scatter<'a, F: Float> {
    geometry: &'a Geometry,
    source: Images<'a, F>,
    weight: Weight<'a, F::Wide>,
    bias: &'a [F::Wide],
    chunks: Chunks<'a>,
    /// The pixels whose stamps can touch the output.
    windows: Windows,
    tiling: Tiling,
}

/// The planes of some chunks, from the chunk `first` on.
struct Share<'a, 'b, F> {
    planes: Planes<'a, F>,
    chunks: Chunks<'b>,
    first: usize,
}

impl<F: Float> Split for Share<'_, '_, F> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (Self { planes, chunks, first }, Cut::Rows(at) | Cut::Cols(at)) = (self, cut);
        let (planes, rest) =
            planes.split(Cut::Rows(chunks.start(first + at) - chunks.start(first)));
        (Self { planes, chunks, first }, Self { planes: rest, chunks, first: first + at })
    }
}

/// Threads take samples or fine channels, so that no two add to one cell.
pub fn scatter<F: Float>(
    geometry: &Geometry,
    source: Images<'_, F>,
    weight: Weight<'_, F::Wide>,
    bias: &[F::Wide],
    out: &mut [F],
) -> Result<()> {
    let [batch, channels, height, width] = geometry.fine_shape();
    // A pixel out of reach stands in for none at all.
    let reach =
        geometry.axes.map(|axis| Some(axis.cells_in_reach()).filter(|cells| !cells.is_empty()));
    let windows = Windows::pointwise(geometry, reach.map(|cells| cells.unwrap_or(0..1)));
    let (tiling, chunks) = (Tiling::new(batch, &windows, POSITIONS), Chunks::new(geometry));
    let job = Scatter { geometry, source, weight, bias, chunks, windows, tiling };

    let ([_, rows, cols], together) = (tiling.whole, tiling.size[0]);
    let terms = (geometry.coarse_channels + ELEMENT_WORK).saturating_mul(geometry.taps());
    let work = terms.saturating_mul((rows * cols).max(8)).saturating_mul(channels);
    let shape = [channels, height * width];
    let out = MatMut::new(out, batch, shape[0] * shape[1]);
    Threads::ALL.runs(Cut::Rows, batch, together, work, out, |run, mut out, threads| {
        let out = out.as_slice().expect("whole samples are adjacent");
        for (samples, out) in
            pieces(run, together).zip(out.chunks_mut(together * shape[0] * shape[1]))
        {
            let work = work.saturating_mul(samples.len());
            let share = Share { planes: Planes::new(out, shape, 1), chunks, first: 0 };
            // Each task stages its input, so there are no more tasks than threads.
            let (count, step) = (chunks.count(), chunks.count().div_ceil(threads.count(work)));
            threads.runs(Cut::Rows, count, step, work / count, share, |run, share, threads| {
                job.task(samples.clone(), run, share.planes, threads)
            })?;
        }
        Ok(())
    })
}

/// The pixels of a tile as the left operand: one row each, in the order `[row][sample][column]`.
struct Pixels<'a, F: Float> {
    stage: Stage<'a, F>,
    channels: usize,
    values: Scratch<F::Wide>,
    held: Option<(Tile, usize)>,
}

impl<F: Float> Pixels<'_, F> {
    fn get(&mut self, tile: &Tile, group: usize) -> Result<MatRef<'_, F::Wide>> {
        let (count, channels) = (tile.size().iter().product(), self.channels);
        if self.held.replace((tile.clone(), group)) != Some((tile.clone(), group)) {
            let end = (group + 1) * channels;
            self.stage.cover(tile, end - channels..end, end)?;
            let planes = MatRef::new(self.stage.values(0), channels, self.stage.frame().plane);
            let rows = MatMut::strided(&mut self.values, count, channels, spread(channels));
            transpose(Level::current(), planes.block(0..channels, 0..count), rows);
        }
        Ok(self.values.mat(count, spread(channels)).block(0..count, 0..channels))
    }
}

impl<F: Float> Scatter<'_, F> {
    /// Writes `out`, which holds the channels of `chunks` for one tile's samples.
    fn task(
        &self,
        samples: Range<usize>,
        chunks: Range<usize>,
        mut out: Planes<'_, F>,
        threads: Threads,
    ) -> Result<()> {
        let (Geometry { coarse_channels: inputs, axes, .. }, size) =
            (*self.geometry, self.tiling.size);
        let (most, cells, taps) =
            (size.iter().product(), axes[0].fine * axes[1].fine, self.geometry.taps());
        let stage = Stage::new(self.source, &self.windows, size, inputs, 0)?;
        let values = Scratch::matrix(most, spread(inputs))?;
        let mut pixels = Pixels { stage, channels: inputs, values, held: None };
        let mut stamps = Scratch::matrix(most, spread(self.chunks.size * taps))?;
        // 16-bit planes are summed here, and rounded when their last stamp is in.
        let narrow = if size_of::<F>() < size_of::<F::Wide>() { samples.len() } else { 0 };
        let mut unrounded = Scratch::matrix(narrow, self.chunks.size * cells)?;
        let ([_, height, width], skipped) = (self.tiling.whole, self.chunks.start(chunks.start));
        let all = Tile { samples, rows: 0..height, cols: 0..width };

        for chunk in chunks {
            let channels = self.chunks.channels(chunk);
            let (cols, len) = (channels.len() * taps, channels.len() * cells);
            let (bias, rows) =
                (&self.bias[channels.clone()], channels.start - skipped..channels.end - skipped);
            for (index, tile) in self.tiling.within(&all).enumerate() {
                let pixels = pixels.get(&tile, chunk / self.chunks.per_group)?;
                let mut stamps = MatMut::strided(&mut stamps, pixels.rows(), cols, spread(cols));
                self.multiply(pixels, chunk, threads, stamps.reborrow())?;
                let landings = self.landings(&tile)?;
                for sample in 0..tile.samples.len() {
                    let planes = F::as_wide_slice_mut(out.whole(sample, rows.clone()));
                    let planes = planes.unwrap_or_else(|| &mut unrounded[sample * len..][..len]);
                    if index == 0 {
                        planes
                            .chunks_exact_mut(cells)
                            .zip(bias)
                            .for_each(|(plane, &b)| plane.fill(b));
                    }
                    for (i, down) in landings[0].iter().enumerate() {
                        let first = (i * tile.samples.len() + sample) * tile.cols.len();
                        for (j, across) in landings[1].iter().enumerate() {
                            stamp(self.geometry, stamps.row(first + j), [down, across], planes);
                        }
                    }
                }
            }
            for (sample, unrounded) in unrounded.chunks_exact(len).take(narrow).enumerate() {
                F::narrow_slice(unrounded, out.whole(sample, rows.clone()));
            }
        }
        Ok(())
    }

    fn multiply(
        &self,
        pixels: MatRef<'_, F::Wide>,
        chunk: usize,
        threads: Threads,
        stamps: MatMut<'_, F::Wide>,
    ) -> Result<()> {
        let (kernel, weight) = (&Plain(Arithmetic), self.weight);
        match weight {
            Weight::Plain(weight) => {
                Contraction::new(kernel, &pixels, &self.chunks.matrix(weight, chunk))
                    .threads(threads)
                    .write(stamps)
            }
            Weight::Packed(packed) => Contraction::prepacked(kernel, &pixels, &packed[chunk])
                .threads(threads)
                .write(stamps),
        }
    }

    /// Where the stamps of a tile's rows and columns land.
    fn landings(&self, tile: &Tile) -> Result<[Vec<Landing>; 2]> {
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

/// Adds one pixel's stamps, one for each plane, to `planes`.
fn stamp<T: Real>(
    geometry: &Geometry,
    stamps: &[T],
    [down, across]: [&Landing; 2],
    planes: &mut [T],
) {
    let ([height, width], len) = (&geometry.axes, across.taps.len());
    let steps = [geometry.taps(), height.fine * width.fine];
    if len == 0 {
        return;
    }
    for (index, tap) in down.taps.clone().enumerate() {
        let from = &stamps[tap * width.kernel + across.taps.start..];
        let to = &mut planes[(down.first + index * height.dilation) * width.fine + across.first..];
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
