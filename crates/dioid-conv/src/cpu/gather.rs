//! Summing each output cell once, from staged patches.
//!
//! This is the convolution, and the transposed one by sub-pixel phases. A kernel as large as its
//! stride has one tap a phase, so that only an interleave is left; a depthwise layer has one row of
//! weights a group, and takes the longest register tile.
//!
//! The loops, from the outside: tiles of positions; chunks of output channels; blocks of input
//! channels, which are staged; phases; register tiles.

use std::ops::Range;

use dioid_cpu::contract::{Arithmetic, Contraction, Plain};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads, pieces};
use dioid_cpu::simd::Level;

use super::images::{Images, Planes};
use super::kernel::{self, Product, TILE_ROWS, Weaving};
use super::stage::{Frame, Stage, capacity, spread};
use super::terms::Terms;
use super::tile::{Tile, Tiling, even};
use super::weights::Panels;
use super::window::Windows;

/// The bytes of a tile's planes and sums: a part of L2, through which the weights pass too.
const TILE_BYTES: usize = 160 << 10;
/// The positions in a tile. The weights are read again for each tile, and a light one stays in L1.
const LEAST_POSITIONS: usize = 128;
const MOST_POSITIONS: usize = 2048;
/// The output channels whose sums are held at once: few if they are finished in one pass, and
/// otherwise many, since the input is staged again for each chunk.
const PASSING_CHANNELS: usize = 4 * TILE_ROWS;
const HELD_CHANNELS: usize = 48 * TILE_ROWS;

#[derive(Clone, Copy)]
pub enum Weight<'a, T> {
    Packed(&'a Panels<T>),
    /// A convolution's weight as it lies, for the shared product.
    Plain(MatRef<'a, T>),
}

pub struct Gather<'a, F: Float> {
    level: Level,
    windows: &'a Windows,
    source: Images<'a, F>,
    weight: Weight<'a, F::Wide>,
    bias: &'a [F::Wide],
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
struct Workspace<'a, F: Float> {
    stage: Stage<'a, F>,
    terms: Terms,
    /// `[channel][phase][position]`.
    sums: Scratch<F::Wide>,
    /// The cells of one plane, before they are rounded to 16 bits.
    unrounded: Scratch<F::Wide>,
}

impl<'a, F: Float> Gather<'a, F> {
    pub fn new(
        windows: &'a Windows,
        groups: usize,
        source: Images<'a, F>,
        weight: Weight<'a, F::Wide>,
        bias: &'a [F::Wide],
    ) -> Self {
        let (inputs, outputs) = (source.shape[1] / groups, bias.len() / groups);
        let (phases, planes) = (windows.phase_count(), windows.planes());
        let (depth, most) = match weight {
            Weight::Packed(panels) if panels.depth == inputs => (inputs, PASSING_CHANNELS),
            Weight::Packed(panels) => (panels.depth, HELD_CHANNELS),
            Weight::Plain(_) => (inputs, 4 * HELD_CHANNELS),
        };
        let most = most.min((4 * HELD_CHANNELS / phases).max(TILE_ROWS));
        let chunk = even(outputs, most).next_multiple_of(TILE_ROWS).min(outputs);

        let bytes = (capacity(&source, depth, 0) * planes + chunk * phases) * size_of::<F::Wide>();
        let positions = (TILE_BYTES / bytes).clamp(LEAST_POSITIONS, MOST_POSITIONS);
        let tiling = Tiling::new(source.shape[0], windows, positions);
        let staged =
            capacity(&source, depth, depth * (positions / tiling.size.iter().product::<usize>()));
        let level = Level::current();
        Self { level, windows, source, weight, bias, inputs, outputs, depth, chunk, staged, tiling }
    }

    /// Threads take samples, and within a few samples bands of the image or channels.
    pub fn run(&self, out: &mut [F]) -> Result<()> {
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
                    (work.saturating_mul(samples.len()), Planes::new(out, shape, unit));
                let all = Tile { samples, rows: 0..height, cols: 0..width };
                if threads.count(work) > 1 {
                    self.share(&all, axis, work, out, threads)?;
                    continue;
                }
                let workspace = match &mut alone {
                    Some(workspace) => workspace,
                    None => alone.insert(self.workspace()?),
                };
                self.task(workspace, &all, 0..channels, &mut out)?;
            }
            Ok(())
        })
    }

    /// Shares whole samples among threads: by groups if there are many, else by bands along `axis`,
    /// and else by the channels of a group, for which each thread must stage the same input.
    fn share(
        &self,
        all: &Tile,
        axis: usize,
        work: usize,
        out: Planes<'_, F>,
        threads: Threads,
    ) -> Result<()> {
        let (count, channels) = (threads.count(work), self.bias.len());
        let evenly = |pieces: usize| pieces >= 4 * count || pieces.is_multiple_of(count);
        let groups = channels / self.outputs;
        if !evenly(groups) && evenly(self.tiling.counts()[axis]) {
            let (len, step) = (self.tiling.whole[axis], self.tiling.size[axis]);
            return threads.runs(Cut::Cols, len, step, work / len, out, |band, mut out, _| {
                let part = match axis {
                    1 => Tile { rows: band, ..all.clone() },
                    _ => Tile { cols: band, ..all.clone() },
                };
                self.task(&mut self.workspace()?, &part, 0..channels, &mut out)
            });
        }
        let step = match groups {
            1 => channels.div_ceil(count).next_multiple_of(TILE_ROWS),
            _ => self.outputs,
        };
        threads.runs(Cut::Rows, channels, step, work / channels, out, |part, mut out, _| {
            self.task(&mut self.workspace()?, all, part, &mut out)
        })
    }

    fn workspace(&self) -> Result<Workspace<'a, F>> {
        let (windows, size) = (self.windows, self.tiling.size);
        let stage = Stage::new(self.source, windows, size, self.staged, windows.cols.gap(size[2]))?;
        let sums = Scratch::matrix(self.chunk, self.steps(stage.frame())[1])?;
        let cells = if size_of::<F>() < size_of::<F::Wide>() { size[1] * size[2] } else { 0 };
        let unrounded = Scratch::matrix(cells, windows.phase_count())?;
        Ok(Workspace { stage, terms: Terms::new(windows, self.depth)?, sums, unrounded })
    }

    /// The steps between the sums of two phases, and of two channels.
    fn steps(&self, frame: Frame) -> [usize; 2] {
        [frame.sums, spread(frame.sums.saturating_mul(self.windows.phase_count()))]
    }

    /// Writes `out`, which holds the positions of `part` and the output channels `channels`.
    fn task(
        &self,
        workspace: &mut Workspace<'_, F>,
        part: &Tile,
        channels: Range<usize>,
        out: &mut Planes<'_, F>,
    ) -> Result<()> {
        let groups = channels.start / self.outputs..channels.end.div_ceil(self.outputs);
        // Planes are finished one by one, so that the output is written in order. Interleaved
        // channels are instead read in long stretches.
        let sweep = if self.source.is_channels_last() { 4 } else { 1 } * self.staged;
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
        Workspace { stage, terms, sums, .. }: &mut Workspace<'_, F>,
        tile: &Tile,
        groups: Range<usize>,
        chunk: Range<usize>,
    ) -> Result<()> {
        let (bias, group) = (&self.bias[chunk.clone()], groups.start);
        for (index, block) in
            pieces(group * self.inputs..(group + 1) * self.inputs, self.depth).enumerate()
        {
            let skipped = stage.cover(tile, block.clone(), groups.end * self.inputs)?;
            let mut sums = sums.mat_mut(chunk.len(), self.steps(stage.frame())[1]);
            match self.weight {
                Weight::Packed(panels) => {
                    let (offsets, passes) = terms.by_row(stage, tile, block.len(), self.outputs);
                    let product = &mut Product {
                        weights: panels.block(group, index),
                        outputs: self.outputs,
                        first: chunk.start - group * self.outputs,
                        patches: stage.patches(skipped, offsets),
                        bias: (index == 0).then_some(bias),
                        sums,
                    };
                    kernel::multiply(self.level, product, passes);
                }
                Weight::Plain(weight) => {
                    let patches = stage.patches(skipped, terms.by_channel(stage, block.len()));
                    let mut sums = sums.block(0..chunk.len(), 0..patches.len);
                    Contraction::new(
                        &Plain(Arithmetic),
                        &weight.row_block(chunk.clone()),
                        &patches,
                    )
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
        Workspace { stage, sums, unrounded, .. }: &mut Workspace<'_, F>,
        tile: &Tile,
        part: &Tile,
        chunk: Range<usize>,
        out: &mut Planes<'_, F>,
    ) {
        let (Windows { rows, cols }, frame) = (self.windows, stage.frame());
        let (down, across) = (rows.cells(&tile.rows), cols.cells(&tile.cols));
        let start = (down.start - rows.cells(&part.rows).start) * cols.target
            + (across.start - cols.cells(&part.cols).start);
        let ([phase, by_channel], size) = (self.steps(frame), [down.len(), across.len()]);
        let ahead = rows.target * cols.target;
        let phases = [rows.phases.len(), cols.phases.len()];
        let weaving = Weaving { phases, phase, row: frame.row, size, stride: cols.target, ahead };
        for (index, channel) in chunk.enumerate() {
            for sample in 0..tile.samples.len() {
                let sums = &sums[index * by_channel + sample * frame.pitch..];
                let cells = &mut out.plane(sample, channel)[start..];
                if let Some(cells) = F::as_wide_slice_mut(cells) {
                    kernel::weave(self.level, sums, &weaving, cells);
                    continue;
                }
                let unrounded = &mut unrounded[..size[0] * size[1]];
                kernel::weave(
                    self.level,
                    sums,
                    &Weaving { stride: size[1], ahead: 0, ..weaving },
                    unrounded,
                );
                let at_once = if size[1] == cols.target { unrounded.len() } else { size[1] };
                for (row, unrounded) in unrounded.chunks_exact(at_once).enumerate() {
                    F::narrow_slice(unrounded, &mut cells[row * cols.target..][..at_once]);
                }
            }
        }
    }
}
