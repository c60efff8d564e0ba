//! Summing each output cell once, as a product of weights with the im2col matrix:
//!
//! ```text
//! sums[o, phase, position] = bias[o] + Σ weight[o, c, tap] · im2col[(c, tap), position]
//! ```
//!
//! The sum is over the input channels `c` and the taps of the phase. A convolution has one phase. A
//! transposed one has a phase for each residue of the output's cells modulo the stride, and a pixel
//! shuffle interleaves them, so no inserted zero is ever multiplied.
//!
//! ```text
//! for each tile of positions:
//!     for each chunk of output channels:
//!         for each block of input channels:       stage it
//!             for each phase:                     microkernel
//!         pixel shuffle into the output
//! ```

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Contraction, Plain};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads, pieces};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::tuning::{MR, conv_tile_bytes};

use super::im2col::Im2colIndex;
use super::images::{ImageSink, Images, OutputPlanes};
use super::kernel::{DirectProduct, PixelShuffle, pixel_shuffle};
use super::stage::{Frame, Stage, capacity, spread};
use super::tile::{ImageTile, Tiling, even};
use super::weights::PackedWeight;
use super::window::Windows;

/// The positions in a tile. The weights are read again for each tile, and a light one stays in L1.
const LEAST_POSITIONS: usize = 128;
const MOST_POSITIONS: usize = 2048;
/// The output channels whose sums are held at once. They are few if one block of input channels finishes
/// them, and otherwise many, since the input is staged again for each chunk.
const PASSING_CHANNELS: usize = 4 * MR;
const HELD_CHANNELS: usize = 48 * MR;

#[derive(Clone, Copy)]
pub enum GatherWeight<'a, T> {
    Packed(&'a PackedWeight<T>),
    /// A convolution's weight as it lies, for the driver.
    Plain(MatRef<'a, T>),
}

pub struct GatherJob<'a, T> {
    level: Level,
    windows: &'a Windows,
    source: &'a dyn Images<T>,
    weight: GatherWeight<'a, T>,
    bias: &'a [T],
    /// The input and the output channels of a group.
    inputs: usize,
    outputs: usize,
    /// The input channels of a block, the output channels of a chunk, and the channels staged together.
    depth: usize,
    chunk: usize,
    staged: usize,
    tiling: Tiling,
}

/// One task's memory.
struct GatherScratch<'a, T> {
    stage: Stage<'a, T>,
    index: Im2colIndex,
    /// `[channel][phase][position]`.
    sums: Scratch<T>,
    /// The cells of one plane, before they are rounded to 16 bits.
    unrounded: Scratch<T>,
}

impl<'a, T: Real> GatherJob<'a, T> {
    pub fn new(
        windows: &'a Windows,
        groups: usize,
        source: &'a dyn Images<T>,
        weight: GatherWeight<'a, T>,
        bias: &'a [T],
    ) -> Self {
        let layout = source.layout();
        let (inputs, outputs) = (layout.shape[1] / groups, bias.len() / groups);
        let (phases, planes) = (windows.phase_count(), windows.planes());
        let (depth, most) = match weight {
            GatherWeight::Packed(packed) if packed.depth == inputs => (inputs, PASSING_CHANNELS),
            GatherWeight::Packed(packed) => (packed.depth, HELD_CHANNELS),
            GatherWeight::Plain(_) => (inputs, 4 * HELD_CHANNELS),
        };
        let most = most.min((4 * HELD_CHANNELS / phases).max(MR));
        let chunk = even(outputs, most).next_multiple_of(MR).min(outputs);

        let bytes = (capacity(layout, depth, 0) * planes + chunk * phases) * size_of::<T>();
        let positions = (conv_tile_bytes() / bytes).clamp(LEAST_POSITIONS, MOST_POSITIONS);
        let tiling = Tiling::new(layout.shape[0], windows, positions);
        let staged =
            capacity(layout, depth, depth * (positions / tiling.size.iter().product::<usize>()));
        let level = Level::current();
        Self { level, windows, source, weight, bias, inputs, outputs, depth, chunk, staged, tiling }
    }

    /// Threads take samples. If those are too few, they also take bands of the image, or channels.
    pub fn run<F: Float<Wide = T>>(&self, out: &mut [F]) -> Result<()> {
        let Windows { rows, cols } = self.windows;
        let ([batch, height, width], [together, ..]) = (self.tiling.whole, self.tiling.size);
        let shape @ [channels, cells] = [self.bias.len(), rows.target * cols.target];
        let terms = self.inputs * self.windows.taps() + ELEMENT_WORK * self.windows.phase_count();
        let work = terms.saturating_mul(channels).saturating_mul((height * width).max(8));
        // An image of a single row is cut along that row.
        let (axis, unit) = match rows.target {
            1 => (2, cols.phases.len()),
            _ => (1, rows.phases.len() * cols.target),
        };

        let out = MatMut::new(out, batch, channels * cells);
        Threads::ALL.runs(Cut::Rows, batch, together, work, out, |run, mut out, threads| {
            let out = out.as_slice().expect("whole samples are adjacent");
            let mut alone = None;
            for (samples, out) in
                pieces(run, together).zip(out.chunks_mut(together * channels * cells))
            {
                let (work, mut out) =
                    (work.saturating_mul(samples.len()), OutputPlanes::new(out, shape, unit));
                let all = ImageTile { samples, rows: 0..height, cols: 0..width };
                if threads.count(work) > 1 {
                    self.share(&all, axis, work, out, threads)?;
                    continue;
                }
                let workspace = match &mut alone {
                    Some(workspace) => workspace,
                    None => alone.insert(self.workspace(&out)?),
                };
                self.task(workspace, &all, 0..channels, &mut out)?;
            }
            Ok(())
        })
    }

    /// Shares whole samples among threads: by groups if there are many, else by bands along `axis`,
    /// and else by the channels of a group, for which each thread must stage the same input.
    fn share<F: Float<Wide = T>>(
        &self,
        all: &ImageTile,
        axis: usize,
        work: usize,
        out: OutputPlanes<'_, F>,
        threads: Threads,
    ) -> Result<()> {
        let (count, channels) = (threads.count(work), self.bias.len());
        let evenly = |pieces: usize| pieces >= 4 * count || pieces.is_multiple_of(count);
        let groups = channels / self.outputs;
        if !evenly(groups) && evenly(self.tiling.counts()[axis]) {
            let (len, step) = (self.tiling.whole[axis], self.tiling.size[axis]);
            return threads.runs(Cut::Cols, len, step, work / len, out, |band, mut out, _| {
                let part = match axis {
                    1 => ImageTile { rows: band, ..all.clone() },
                    _ => ImageTile { cols: band, ..all.clone() },
                };
                self.task(&mut self.workspace(&out)?, &part, 0..channels, &mut out)
            });
        }
        let step = match groups {
            1 => channels.div_ceil(count).next_multiple_of(MR),
            _ => self.outputs,
        };
        threads.runs(Cut::Rows, channels, step, work / channels, out, |part, mut out, _| {
            self.task(&mut self.workspace(&out)?, all, part, &mut out)
        })
    }

    fn workspace(&self, out: &dyn ImageSink<T>) -> Result<GatherScratch<'a, T>> {
        let (windows, size) = (self.windows, self.tiling.size);
        let stage = Stage::new(self.source, windows, size, self.staged, windows.cols.gap(size[2]))?;
        let sums = Scratch::matrix(self.chunk, self.channel_stride(stage.frame))?;
        let cells = if out.is_narrow() { size[1] * size[2] } else { 0 };
        let unrounded = Scratch::matrix(cells, windows.phase_count())?;
        Ok(GatherScratch { stage, index: Im2colIndex::new(windows, self.depth)?, sums, unrounded })
    }

    /// The step between the sums of two channels.
    fn channel_stride(&self, frame: Frame) -> usize {
        spread(frame.sums.saturating_mul(self.windows.phase_count()))
    }

    /// Writes `out`, which holds the positions of `part` and the output channels `channels`.
    fn task(
        &self,
        workspace: &mut GatherScratch<'_, T>,
        part: &ImageTile,
        channels: Range<usize>,
        out: &mut dyn ImageSink<T>,
    ) -> Result<()> {
        let groups = channels.start / self.outputs..channels.end.div_ceil(self.outputs);
        // Planes are finished one by one, so that the output is written in order. Interleaved
        // channels are instead read in long stretches.
        let sweep = if self.source.layout().is_channels_last() { 4 } else { 1 } * self.staged;
        for groups in pieces(groups, sweep.div_ceil(self.inputs)) {
            for tile in self.tiling.within(part) {
                for group in groups.clone() {
                    let start = channels.start.max(group * self.outputs);
                    let end = channels.end.min((group + 1) * self.outputs);
                    for chunk in pieces(start..end, self.chunk) {
                        let rows = chunk.start - channels.start..chunk.end - channels.start;
                        self.sum(workspace, &tile, group..groups.end, chunk)?;
                        self.write(workspace, &tile, part, rows, out);
                    }
                }
            }
        }
        Ok(())
    }

    /// Sums all phases of a tile, for output channels of the first of `groups`.
    fn sum(
        &self,
        GatherScratch { stage, index, sums, .. }: &mut GatherScratch<'_, T>,
        tile: &ImageTile,
        groups: Range<usize>,
        chunk: Range<usize>,
    ) -> Result<()> {
        let (bias, group) = (&self.bias[chunk.clone()], groups.start);
        let inputs = group * self.inputs..(group + 1) * self.inputs;
        for (number, block) in pieces(inputs, self.depth).enumerate() {
            let skipped = stage.cover(tile, block.clone(), groups.end * self.inputs)?;
            let mut sums = sums.mat_mut(chunk.len(), self.channel_stride(stage.frame));
            match self.weight {
                GatherWeight::Packed(packed) => {
                    let (offsets, stretches) = index.by_row(stage, tile, block.len(), self.outputs);
                    let product = DirectProduct {
                        weights: packed.block(group, number),
                        outputs: self.outputs,
                        first_output: chunk.start - group * self.outputs,
                        im2col: stage.im2col(skipped, offsets),
                        bias: (number == 0).then_some(bias),
                        sums,
                    };
                    product.run(self.level, stretches);
                }
                GatherWeight::Plain(weight) => {
                    let im2col = stage.im2col(skipped, index.by_channel(stage, block.len()));
                    let mut sums = sums.block(0..chunk.len(), 0..stage.frame.used);
                    Contraction::new(&Plain(Arithmetic), &weight.row_block(chunk.clone()), &im2col)
                        .threads(Threads::ONE)
                        .write(sums.reborrow())?;
                    for (row, &bias) in bias.iter().enumerate() {
                        sums.row(row).iter_mut().for_each(|sum| *sum += bias);
                    }
                }
            }
        }
        Ok(())
    }

    /// Moves a tile's sums to the rows `chunk` of `out`, which starts at the positions of `part`.
    fn write(
        &self,
        GatherScratch { stage, sums, unrounded, .. }: &mut GatherScratch<'_, T>,
        tile: &ImageTile,
        part: &ImageTile,
        chunk: Range<usize>,
        out: &mut dyn ImageSink<T>,
    ) {
        let (Windows { rows, cols }, frame) = (self.windows, stage.frame);
        let (cell_rows, cell_cols) = (rows.cells(&tile.rows), cols.cells(&tile.cols));
        let start = (cell_rows.start - rows.cells(&part.rows).start) * cols.target
            + (cell_cols.start - cols.cells(&part.cols).start);
        let (height, width, by_channel) =
            (cell_rows.len(), cell_cols.len(), self.channel_stride(frame));
        let shuffle = PixelShuffle {
            row_phases: rows.phases.len(),
            col_phases: cols.phases.len(),
            phase_stride: frame.sums,
            row_stride: frame.row,
            height,
            width,
            out_stride: cols.target,
            ahead: rows.target * cols.target,
        };
        for (index, channel) in chunk.enumerate() {
            for sample in 0..tile.samples.len() {
                let sums = &sums[index * by_channel + sample * frame.pitch..];
                if let Some(cells) = out.wide(sample, channel..channel + 1) {
                    pixel_shuffle(self.level, sums, &shuffle, &mut cells[start..]);
                    continue;
                }
                let unrounded = &mut unrounded[..height * width];
                let dense = PixelShuffle { out_stride: width, ahead: 0, ..shuffle };
                pixel_shuffle(self.level, sums, &dense, unrounded);
                let at_once = if width == cols.target { unrounded.len() } else { width };
                for (row, values) in unrounded.chunks_exact(at_once).enumerate() {
                    out.round(sample, channel..channel + 1, start + row * cols.target, values);
                }
            }
        }
    }
}
