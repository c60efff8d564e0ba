//! Summing each output cell once, from staged patches.
//!
//! This is the convolution, and the transposed one by sub-pixel phases. A kernel as large as its
//! stride has one tap a phase, so that only an interleave is left; a depthwise layer has one row of
//! weights a group, and takes the longest register tile.
//!
//! The loops, from the outside: tiles of positions; blocks of output channels; blocks of input
//! channels, which are staged; phases; register tiles.

use std::ops::Range;

use dioid_cpu::float::Float;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads};
use dioid_cpu::simd::{Level, MAX_LANES};

use super::images::{Images, Planes};
use super::kernel::{self, Patches, TILE_ROWS, Weaving};
use super::stage::{Frame, Stage, spread};
use super::tile::{Tile, Tiling, even, pieces};
use super::window::Windows;

/// The terms that a register tile sums in one go. Its panel of patches then fills half of L1.
const DEPTH: usize = 256;
/// The bytes of a tile's planes and sums: half of L2, or most of L1 if there is so little to
/// multiply that copying sets the pace.
const TILE_BYTES: usize = 256 << 10;
const LIGHT_TILE_BYTES: usize = 24 << 10;
/// The fewest positions in a tile, since the weights are read again for each.
const LEAST_POSITIONS: usize = 192;
/// The output channels whose sums are held at once: few if they are finished in one pass, and
/// otherwise many, since the input is staged again for each block.
const PASSING_CHANNELS: usize = 4 * TILE_ROWS;
const HELD_CHANNELS: usize = 48 * TILE_ROWS;

pub struct Gather<'a, F: Float> {
    level: Level,
    windows: &'a Windows,
    source: Images<'a, F>,
    /// A row for each output channel, in the order `[phase][input channel][tap]`.
    weights: MatRef<'a, F::Wide>,
    bias: &'a [F::Wide],
    /// The input and the output channels of a group.
    inputs: usize,
    outputs: usize,
    /// The input channels of a block, the output channels of one, and the groups staged together.
    depth: usize,
    chunk: usize,
    bundle: usize,
    tiling: Tiling,
}

/// One task's memory.
struct Workspace<'a, F: Float> {
    stage: Stage<'a, F>,
    offsets: Scratch<u32>,
    /// The frame that `offsets` were made for.
    frame: Option<Frame>,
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
        weights: MatRef<'a, F::Wide>,
        bias: &'a [F::Wide],
    ) -> Self {
        let (level, inputs, outputs) =
            (Level::current(), source.shape[1] / groups, bias.len() / groups);
        let (phases, planes) = (windows.phase_count(), windows.planes());
        let taps = windows.phases().map(|phase| windows.taps_of(phase).len()).fold(1, usize::max);
        let depth = even(inputs, (DEPTH / taps).max(1));
        let most = if depth == inputs { PASSING_CHANNELS } else { HELD_CHANNELS };
        let most = most.min((4 * HELD_CHANNELS / phases).max(TILE_ROWS));
        let chunk = even(outputs, most).next_multiple_of(TILE_ROWS).min(outputs);

        // The channels of several groups are transposed together.
        let wanted = if source.is_channels_last() { MAX_LANES.div_ceil(inputs) } else { 1 };
        let floats = |bundle: usize| bundle * depth * planes + chunk * phases;
        let light = floats(wanted.min(groups)) <= 16;
        let room = if light { LIGHT_TILE_BYTES } else { TILE_BYTES } / size_of::<F::Wide>();
        let positions = (room / floats(wanted.min(groups))).clamp(LEAST_POSITIONS, 4096);
        let tiling = Tiling::new(source.shape[0], windows, positions);
        // Small planes are staged many at a time, to spread the cost of a call.
        let spare = positions / tiling.size.iter().product::<usize>();
        let bundle = if depth == inputs { wanted.max(spare).min(groups) } else { 1 };
        Self {
            level,
            windows,
            source,
            weights,
            bias,
            inputs,
            outputs,
            depth,
            chunk,
            bundle,
            tiling,
        }
    }

    /// Threads take samples, and within a few samples bands of the image or channels.
    pub fn run(&self, out: &mut [F]) -> Result<()> {
        let Windows { rows, cols } = self.windows;
        let ([batch, height, width], size) = (self.tiling.whole, self.tiling.size);
        let shape @ [channels, cells] = [self.bias.len(), rows.target * cols.target];
        let work = self
            .inputs
            .saturating_mul(self.windows.taps())
            .saturating_add(ELEMENT_WORK * self.windows.phase_count());
        let sample_work = work.saturating_mul(channels * height * width);
        // A band of a single row is cut along that row.
        let (axis, unit) = match rows.target {
            1 => (2, cols.phases.len()),
            _ => (1, rows.phases.len() * cols.target),
        };
        let (len, bands) = (self.tiling.whole[axis], self.tiling.counts()[axis]);

        let out = dioid_cpu::matrix::MatMut::new(out, batch, channels * cells);
        Threads::ALL.runs(Cut::Rows, batch, size[0], sample_work, out, |run, mut out, threads| {
            let out = out.as_slice().expect("whole samples are adjacent");
            let count = threads.count(sample_work.saturating_mul(size[0]));
            let mut alone = None;
            for (samples, out) in
                pieces(run, size[0]).zip(out.chunks_mut(size[0] * channels * cells))
            {
                let work = sample_work.saturating_mul(samples.len());
                let (all, mut out) = (
                    Tile { samples, rows: 0..height, cols: 0..width },
                    Planes::new(out, shape, unit),
                );
                if count == 1 {
                    let workspace = match &mut alone {
                        Some(workspace) => workspace,
                        None => alone.insert(self.workspace()?),
                    };
                    self.task(workspace, &all, 0..channels, &mut out)?;
                } else if channels / self.outputs < 4 * count
                    && (bands >= 4 * count || bands % count == 0)
                {
                    threads.runs(
                        Cut::Cols,
                        len,
                        size[axis],
                        work / len,
                        out,
                        |band, mut out, _| {
                            let part = match axis {
                                1 => Tile { rows: band, ..all.clone() },
                                _ => Tile { cols: band, ..all.clone() },
                            };
                            self.task(&mut self.workspace()?, &part, 0..channels, &mut out)
                        },
                    )?;
                } else {
                    // Each task stages its input, so there are no more tasks than threads.
                    let share = channels.div_ceil(count);
                    let step =
                        if share >= self.outputs { self.outputs } else { TILE_ROWS.min(share) };
                    let step = share.next_multiple_of(step);
                    threads.runs(
                        Cut::Rows,
                        channels,
                        step,
                        work / channels,
                        out,
                        |part, mut out, _| self.task(&mut self.workspace()?, &all, part, &mut out),
                    )?;
                }
            }
            Ok(())
        })
    }

    fn workspace(&self) -> Result<Workspace<'a, F>> {
        let (windows, size) = (self.windows, self.tiling.size);
        let stage = Stage::new(self.source, windows, size, self.bundle * self.depth, 0)?;
        let sums = Scratch::matrix(self.chunk, self.steps(stage.frame())[1])?;
        let cells = if size_of::<F>() < size_of::<F::Wide>() { size[1] * size[2] } else { 0 };
        let unrounded = Scratch::matrix(cells, windows.phase_count())?;
        let offsets = Scratch::matrix(self.depth, windows.taps())?;
        Ok(Workspace { stage, offsets, frame: None, sums, unrounded })
    }

    /// The steps between the sums of two phases, and of two channels.
    fn steps(&self, frame: Frame) -> [usize; 2] {
        let phase = frame.len + self.level.lanes::<F::Wide>();
        [phase, spread(phase.saturating_mul(self.windows.phase_count()))]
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
        // channels are instead read once, tile by tile.
        let sweep = if self.source.is_channels_last() { 4 * self.bundle } else { self.bundle };
        for groups in pieces(groups, sweep) {
            for rows in pieces(part.rows.clone(), self.tiling.size[1]) {
                for cols in pieces(part.cols.clone(), self.tiling.size[2]) {
                    let tile = Tile { samples: part.samples.clone(), rows: rows.clone(), cols };
                    for bundle in pieces(groups.clone(), self.bundle) {
                        for group in bundle.clone() {
                            let start = channels.start.max(group * self.outputs);
                            let end = channels.end.min((group + 1) * self.outputs);
                            for chunk in pieces(start..end, self.chunk) {
                                self.sum(workspace, &tile, &bundle, group, chunk.clone())?;
                                let chunk =
                                    chunk.start - channels.start..chunk.end - channels.start;
                                self.write(workspace, &tile, part, chunk, out);
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Sums all phases of a tile, for output channels of one group of `bundle`.
    fn sum(
        &self,
        workspace: &mut Workspace<'_, F>,
        tile: &Tile,
        bundle: &Range<usize>,
        group: usize,
        chunk: Range<usize>,
    ) -> Result<()> {
        let Workspace { stage, offsets, sums, .. } = workspace;
        for block in pieces(0..self.inputs, self.depth) {
            let last = (bundle.end - 1) * self.inputs;
            stage.load(tile, bundle.start * self.inputs + block.start..last + block.end)?;
            let frame = stage.frame();
            if workspace.frame.replace(frame) != Some(frame) {
                stage.offsets(self.depth, offsets);
            }
            let values = stage.values((group - bundle.start) * self.inputs);
            let bias = (block.start == 0).then(|| &self.bias[chunk.clone()]);
            let [by_phase, by_channel] = self.steps(frame);
            let mut sums = sums.mat_mut(chunk.len(), by_channel);
            for (index, phase) in self.windows.phases().enumerate() {
                let taps = self.windows.taps_of(phase);
                let terms = block.len() * taps.len();
                let first = taps.start * self.inputs + block.start * taps.len();
                let weights = self.weights.block(chunk.clone(), first..first + terms);
                let patches =
                    Patches { values, offsets: &offsets[taps.start * self.depth..][..terms] };
                let sums =
                    sums.block(0..chunk.len(), index * by_phase..index * by_phase + frame.len);
                kernel::multiply(self.level, weights, patches, bias, sums);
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
        let phases = [rows.phases.len(), cols.phases.len()];
        let weaving = Weaving { phases, phase, row: frame.row, size, stride: cols.target };
        for (index, channel) in chunk.enumerate() {
            for sample in 0..tile.samples.len() {
                let sums = &sums[index * by_channel + sample * frame.pitch..];
                let cells = &mut out.plane(sample, channel)[start..];
                if let Some(cells) = F::as_wide_slice_mut(cells) {
                    kernel::weave(self.level, sums, &weaving, cells);
                    continue;
                }
                let unrounded = &mut unrounded[..size[0] * size[1]];
                kernel::weave(self.level, sums, &Weaving { stride: size[1], ..weaving }, unrounded);
                let at_once = if size[1] == cols.target { unrounded.len() } else { size[1] };
                for (row, unrounded) in unrounded.chunks_exact(at_once).enumerate() {
                    F::narrow_slice(unrounded, &mut cells[row * cols.target..][..at_once]);
                }
            }
        }
    }
}
