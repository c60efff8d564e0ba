//! Staging what a tile reads, so that the cells of each channel and tap are one slice.
//!
//! A channel has one *plane* for each pair of [runs](super::window): widened, padded with zeros, and
//! in the order `[row][sample][column]`. A tap's shifts are then a mere offset into its plane, for the
//! whole tile at once. This stands in for the matrix of patches, and is never much larger than the
//! part of the image that it holds.

use std::ops::Range;

use dioid_cpu::contract::{Widened, read_rows};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{OutOfMemory, Result, Scratch};
use dioid_cpu::simd::{Level, MAX_LANES};

use super::collect;
use super::images::Images;
use super::kernel::{self, Copying};
use super::tile::Tile;
use super::window::{Span, Windows};

/// Where the positions of a tile lie in a plane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// From one sample to the next, and from one row to the next.
    pub pitch: usize,
    pub row: usize,
    /// The places from the first position to the last, in whole vectors.
    pub len: usize,
    /// From one plane to the next.
    pub plane: usize,
}

impl Frame {
    /// `halos` are the spare rows and columns. Sizes that overflow saturate, and fail to allocate.
    fn new([samples, rows, cols]: [usize; 3], halos: [usize; 2], lanes: usize) -> Self {
        let pitch = cols + halos[1];
        let row = samples.saturating_mul(pitch);
        let len = (rows.saturating_mul(row) - halos[1]).div_ceil(lanes).saturating_mul(lanes);
        // A vector past the end may be written and read.
        let plane = spread((rows + halos[0]).saturating_mul(row).saturating_add(lanes));
        Self { pitch, row, len, plane }
    }
}

/// A stride of at least `len` at which rows start on cache lines, and in different cache sets.
pub fn spread(len: usize) -> usize {
    (len.div_ceil(MAX_LANES) | 1).saturating_mul(MAX_LANES)
}

/// The planes of some channels for one tile.
pub struct Stage<'a, F: Float> {
    level: Level,
    source: Images<'a, F>,
    windows: &'a Windows,
    halos: [usize; 2],
    values: Scratch<F::Wide>,
    frame: Frame,
    /// What `values` holds, and the spans of its row runs and column runs.
    held: Option<(Tile, Range<usize>)>,
    spans: [Vec<Span>; 2],
}

impl<'a, F: Float> Stage<'a, F> {
    /// Room for `channels` channels of a tile of `size`. Rows are `spare` zeros longer than the
    /// windows need, to line up with those of another stage.
    pub fn new(
        source: Images<'a, F>,
        windows: &'a Windows,
        size: [usize; 3],
        channels: usize,
        spare: usize,
    ) -> Result<Self> {
        let level = Level::current();
        let halos = [windows.rows.runs.halo, windows.cols.runs.halo + spare];
        let frame = Frame::new(size, halos, level.lanes::<F::Wide>());
        let len = frame.plane.saturating_mul(windows.planes()).saturating_mul(channels);
        // Offsets into the planes have 32 bits, which spares the kernels a check for overflow.
        if u32::try_from(len).is_err() {
            return Err(OutOfMemory { bytes: len.saturating_mul(size_of::<F::Wide>()) });
        }
        let (values, spans) = (Scratch::new(len)?, Default::default());
        Ok(Self { level, source, windows, halos, values, frame, held: None, spans })
    }

    /// The frame of the tile that was loaded last; before that, of a full tile.
    pub fn frame(&self) -> Frame {
        self.frame
    }

    /// The planes, from those of the `skipped`-th staged channel on.
    pub fn values(&self, skipped: usize) -> &[F::Wide] {
        &self.values[skipped * self.windows.planes() * self.frame.plane..]
    }

    /// Where each tap of `channels` channels starts, in the order `[phase][channel][tap]`.
    pub fn offsets(&self, channels: usize, offsets: &mut [u32]) {
        let (Windows { rows, cols }, Frame { row, plane, .. }) = (self.windows, self.frame);
        let channel = (self.windows.planes() * plane) as u32;
        for phase @ [down, across] in self.windows.phases() {
            let taps = self.windows.taps_of(phase);
            let block = &mut offsets[taps.start * channels..taps.end * channels];
            let mut slots = block.iter_mut();
            for p in rows.order[down.clone()].iter().map(|&tap| rows.runs.taps[tap]) {
                let first = p.run * cols.runs.starts.len() * plane + p.shift * row;
                for (&tap, slot) in cols.order[across.clone()].iter().zip(&mut slots) {
                    let q = cols.runs.taps[tap];
                    *slot = (first + q.run * plane + q.shift) as u32;
                }
            }
            for index in taps.len()..block.len() {
                block[index] = block[index - taps.len()] + channel;
            }
        }
    }

    /// Stages `channels` for `tile`, unless they are there already.
    pub fn load(&mut self, tile: &Tile, channels: Range<usize>) -> Result<()> {
        match self.held.take() {
            Some(held) if held.0 == *tile && held.1 == channels => (),
            held => {
                if held.is_none_or(|held| held.0 != *tile) {
                    self.move_to(tile)?;
                }
                self.fill(tile, channels.clone())?;
            }
        }
        self.held = Some((tile.clone(), channels));
        Ok(())
    }

    fn move_to(&mut self, tile: &Tile) -> Result<()> {
        self.frame = Frame::new(tile.size(), self.halos, self.level.lanes::<F::Wide>());
        let axes = [(&self.windows.rows, &tile.rows), (&self.windows.cols, &tile.cols)];
        for (spans, (window, positions)) in self.spans.iter_mut().zip(axes) {
            let runs = window.runs.starts.len();
            *spans = collect(runs, (0..runs).map(|run| window.span(run, positions)))?;
        }
        Ok(())
    }

    fn fill(&mut self, tile: &Tile, channels: Range<usize>) -> Result<()> {
        let (source, [rows, cols]) = (self.source, &self.spans);
        let steps = [self.windows.rows.step, self.windows.cols.step];
        let (samples, Frame { pitch, plane, .. }) = (tile.samples.len(), self.frame);
        let channel = self.windows.planes() * plane;
        let copying = Copying { channels: channels.len(), samples, pitch, plane, channel, cols };
        let first = [tile.samples.start, channels.start, 0, 0];

        if let Some(data) = F::as_wide_slice(source.data)
            && (channels.len() == 1 || !source.is_channels_last())
        {
            let Images { shape, strides, .. } = source;
            let from = Images { data, offset: source.place(first), shape, strides };
            kernel::stage(self.level, from, steps, rows, &copying, &mut self.values);
            return Ok(());
        }

        // Other types and layouts are first widened and transposed, many rows at a time.
        let read = || cols.iter().filter(|span| span.len > 0);
        let left = read().map(|span| span.first).min().unwrap_or(0);
        let right =
            read().map(|span| span.first + (span.len - 1) * steps[1] + 1).max().unwrap_or(0);
        let moved = cols.iter().map(|span| Span { first: span.first.wrapping_sub(left), ..*span });
        let copying = Copying { cols: &collect(cols.len(), moved)?, ..copying };
        for (run, span) in rows.iter().enumerate() {
            let shape = [samples, channels.len(), span.len, right - left];
            let cells = shape[2].saturating_mul(shape[3]);
            let stride = spread(cells.saturating_mul(samples));
            let mut dense = Scratch::matrix(channels.len(), stride)?;
            if cells > 0 {
                let to = MatMut::new(&mut dense, channels.len(), stride);
                let first = [first[0], first[1], span.first, left];
                widen(self.level, &source, first, shape, steps[0], to)?;
            }
            let strides = [cells, stride, shape[3], 1].map(|stride| stride as isize);
            let from = Images { data: &dense[..], offset: 0, shape, strides };
            let to = &mut self.values[run * cols.len() * plane..];
            let rows = [Span { first: 0, ..*span }];
            kernel::stage(self.level, from, [1, steps[1]], &rows, &copying, to);
        }
        Ok(())
    }
}

/// Reads the block of `shape` at `first`, its rows `step` apart, as one row of `to` a channel.
fn widen<F: Float>(
    level: Level,
    source: &Images<'_, F>,
    first: [usize; 4],
    [samples, channels, rows, cols]: [usize; 4],
    step: usize,
    mut to: MatMut<'_, F::Wide>,
) -> Result<()> {
    let [by_sample, _, by_row, by_col] = source.strides.map(|stride| stride as i128);
    let rows_adjoin = rows == 1 || by_row * step as i128 == by_col * cols as i128;
    let samples_adjoin = rows_adjoin && by_sample == by_col * (rows * cols) as i128;
    let at_once = if samples_adjoin {
        samples * rows
    } else if rows_adjoin {
        rows
    } else {
        1
    };
    for line in (0..samples * rows).step_by(at_once) {
        let first = [first[0] + line / rows, first[1], first[2] + line % rows * step, first[3]];
        let from = Widened(source.matrix(first, channels, at_once * cols));
        read_rows(level, &from, 0, 0, to.block(0..channels, line * cols..(line + at_once) * cols))?;
    }
    Ok(())
}
