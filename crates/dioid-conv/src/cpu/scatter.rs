//! The transposed convolution as a matrix product and a scatter.
//!
//! Pixels by coarse channels, times the weight as it lies, gives each pixel's stamps, which are added
//! to the output. Nothing is spent on padding, and vectors run along the weight, so this suits small
//! images with many channels. It takes any stride and dilation at no cost.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Contraction, Packed, Plain};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::transpose::transpose;

use super::collect;
use super::images::{Images, Planes};
use super::stage::{Stage, spread};
use super::tile::{Tile, Tiling, pieces};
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

/// The planes of some chunks, which starts with the chunk `first`.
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

impl<F: Float> Scatter<'_, F> {
    fn task(
        &self,
        samples: Range<usize>,
        chunks: Range<usize>,
        mut out: Planes<'_, F>,
        threads: Threads,
    ) -> Result<()> {
        let (geometry, size) = (self.geometry, self.tiling.size);
        let (inputs, taps) = (geometry.coarse_channels, geometry.taps());
        let (most, cells) = (size.iter().product(), geometry.axes[0].fine * geometry.axes[1].fine);
        let mut stage = Stage::new(self.source, &self.windows, size, inputs, 0)?;
        let (mut pixels, mut held) = (Scratch::matrix(most, spread(inputs))?, None);
        let mut stamps = Scratch::matrix(most, spread(self.chunks.size * taps))?;
        let narrow = size_of::<F>() < size_of::<F::Wide>();
        let mut unrounded =
            Scratch::matrix(if narrow { samples.len() } else { 0 }, self.chunks.size * cells)?;
        let ([_, down, across], skipped) = (self.tiling.counts(), self.chunks.start(chunks.start));
        let first_tile = samples.start / size[0] * down * across;

        for chunk in chunks {
            let (channels, group) = (self.chunks.channels(chunk), chunk / self.chunks.per_group);
            let (rows, len) =
                (channels.start - skipped..channels.end - skipped, channels.len() * cells);
            for index in 0..down * across {
                let tile = self.tiling.get(first_tile + index);
                let count = tile.size().iter().product();
                if held.replace((group, index)) != Some((group, index)) {
                    stage.cover(
                        &tile,
                        group * inputs..(group + 1) * inputs,
                        (group + 1) * inputs,
                    )?;
                    let planes = MatRef::new(stage.values(0), inputs, stage.frame().plane);
                    let to = MatMut::strided(&mut pixels, count, inputs, spread(inputs));
                    transpose(Level::current(), planes.block(0..inputs, 0..count), to);
                }
                let lhs = pixels.mat(count, spread(inputs)).block(0..count, 0..inputs);
                let cols = channels.len() * taps;
                let mut stamps = MatMut::strided(&mut stamps, count, cols, spread(cols));
                self.multiply(lhs, chunk, threads, stamps.reborrow())?;

                let landings = self.landings(&tile)?;
                for sample in 0..samples.len() {
                    let planes = F::as_wide_slice_mut(out.whole(sample, rows.clone()));
                    let planes = planes.unwrap_or_else(|| &mut unrounded[sample * len..][..len]);
                    if index == 0 {
                        let planes = planes.chunks_exact_mut(cells);
                        planes
                            .zip(&self.bias[channels.clone()])
                            .for_each(|(plane, &bias)| plane.fill(bias));
                    }
                    for (i, down) in landings[0].iter().enumerate() {
                        let first = (i * samples.len() + sample) * tile.cols.len();
                        for (j, across) in landings[1].iter().enumerate() {
                            stamp(geometry, stamps.row(first + j), [down, across], planes);
                        }
                    }
                }
            }
            for (sample, unrounded) in unrounded.chunks_exact(len).take(samples.len()).enumerate() {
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
            collect(positions.len(), positions.clone().map(landing))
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
