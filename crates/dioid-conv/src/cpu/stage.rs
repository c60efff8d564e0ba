//! Staging what a tile reads, so that the cells of each channel and tap are one slice.
//!
//! A channel has one *plane* for each pair of [runs](super::window): widened, padded with zeros, and
//! in the order `[row][sample][column]`. A tap's shifts are then a mere offset into its plane, for the
//! whole tile at once, so the planes stand in for the im2col matrix. They hold each cell once, or in a
//! narrow image once for each column of the kernel.

use std::ops::Range;

use dioid_cpu::contract::{IndexedRows, read_rows};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{OutOfMemory, Result, Scratch, collected};
use dioid_cpu::simd::{Level, MAX_LANES, Real};

use super::images::{ImageLayout, ImageView, Images};
use super::kernel::{PlaneLayout, fill_planes};
use super::tile::ImageTile;
use super::window::{Span, Window, Windows};

/// Where the positions of a tile lie in a plane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// The steps from one sample to the next, and from one row to the next.
    pub pitch: usize,
    pub row: usize,
    /// The places from the first position to the last: as they are, and in whole vectors.
    pub used: usize,
    pub len: usize,
    /// The steps from one plane to the next, and from the sums of one phase to the next.
    pub plane: usize,
    pub sums: usize,
}

impl Frame {
    /// Rows are `gap` apart. Sizes that overflow saturate, and fail to allocate.
    fn new([samples, rows, cols]: [usize; 3], windows: &Windows, gap: usize, lanes: usize) -> Self {
        let pitch = cols + gap;
        let row = samples.saturating_mul(pitch);
        let used = rows.saturating_mul(row) - gap;
        let len = used.div_ceil(lanes).saturating_mul(lanes);
        // A vector past the end may be written and read.
        let slack = windows.cols.runs.halo.saturating_sub(gap) + lanes;
        let plane =
            spread((rows + windows.rows.runs.halo).saturating_mul(row).saturating_add(slack));
        Self { pitch, row, used, len, plane, sums: len.saturating_add(lanes) }
    }
}

/// A stride of at least `len` at which rows start on cache lines, and in different cache sets.
pub fn spread(len: usize) -> usize {
    (len.div_ceil(MAX_LANES) | 1).saturating_mul(MAX_LANES)
}

/// The interleaved channels that are read at once: whole cache lines, however they are aligned.
const INTERLEAVED: usize = 32;

/// The channels to stage at once, when they are needed `block` at a time and there is room for `spare`.
/// Small planes are staged many to a call.
pub fn capacity(source: ImageLayout, block: usize, spare: usize) -> usize {
    let line = if source.is_channels_last() { INTERLEAVED.next_multiple_of(block) } else { block };
    line.max(spare / block * block).min(source.shape[1])
}

/// The planes of some channels for one tile.
pub struct Stage<'a, T> {
    level: Level,
    source: &'a dyn Images<T>,
    pub windows: &'a Windows,
    gap: usize,
    capacity: usize,
    values: Scratch<T>,
    /// The frame of the tile that was staged last; before that, of a full tile.
    pub frame: Frame,
    /// The tile and the channels that `values` holds.
    held: Option<(ImageTile, Range<usize>)>,
    /// The part of each run that lies inside the image, for that tile: of the rows, and of the columns.
    spans: [Vec<Span>; 2],
}

impl<'a, T: Real> Stage<'a, T> {
    /// Room for `capacity` channels of a tile of `size`. Rows are `gap` apart: the window's own
    /// [gap](super::window::Window::gap), or more to line up with those of another stage.
    pub fn new(
        source: &'a dyn Images<T>,
        windows: &'a Windows,
        size: [usize; 3],
        capacity: usize,
        gap: usize,
    ) -> Result<Self> {
        let level = Level::current();
        let frame = Frame::new(size, windows, gap, level.lanes::<T>());
        let len = frame.plane.saturating_mul(windows.planes()).saturating_mul(capacity);
        // Offsets into the planes have 32 bits, which keeps their table small.
        if u32::try_from(len).is_err() {
            return Err(OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) });
        }
        let (values, spans) = (Scratch::new(len)?, Default::default());
        Ok(Self { level, source, windows, gap, capacity, values, frame, held: None, spans })
    }

    /// The planes, from those of the `skipped`-th staged channel on.
    pub fn values(&self, skipped: usize) -> &[T] {
        &self.values[skipped * self.windows.planes() * self.frame.plane..]
    }

    /// Where the im2col row of a staged channel and the tap `(p, q)` starts.
    #[inline]
    pub fn offset(&self, channel: usize, p: usize, q: usize) -> u32 {
        let (rows, cols) = (&self.windows.rows.runs, &self.windows.cols.runs);
        let (p, q) = (rows.taps[p], cols.taps[q]);
        let plane = (channel * rows.starts.len() + p.run) * cols.starts.len() + q.run;
        (plane * self.frame.plane + p.shift * self.frame.row + q.shift) as u32
    }

    /// The im2col matrix whose rows are at `offsets`, counted from the `skipped`-th staged channel.
    pub fn im2col<'b>(&'b self, skipped: usize, offsets: &'b [u32]) -> IndexedRows<'b, T> {
        IndexedRows::new(self.values(skipped), offsets, self.frame.used)
    }

    pub fn has_padding_rows(&self) -> bool {
        let rows =
            self.held.as_ref().map_or(0, |(tile, _)| tile.rows.len()) + self.windows.rows.runs.halo;
        self.spans[0].iter().any(|span| span.len < rows)
    }

    /// Whether the kernel's row `p` reads anything but padding at some `rows` of the tile.
    pub fn reads_image(&self, p: usize, rows: &Range<usize>) -> bool {
        let tap = self.windows.rows.runs.taps[p];
        let Span { before, len, .. } = self.spans[0][tap.run];
        before.max(rows.start + tap.shift) < (before + len).min(rows.end + tap.shift)
    }

    /// Makes sure that `needed` is staged for `tile`, and tells how many staged channels lie before it.
    /// As many later ones as fit, up to `end`, are staged along with it.
    pub fn cover(&mut self, tile: &ImageTile, needed: Range<usize>, end: usize) -> Result<usize> {
        match &self.held {
            Some((held, channels)) if held == tile => {
                if channels.start <= needed.start && needed.end <= channels.end {
                    return Ok(needed.start - channels.start);
                }
            }
            _ => self.move_to(tile)?,
        }
        let channels = needed.start..end.min(needed.start + self.capacity);
        self.fill(tile, channels.clone())?;
        self.held = Some((tile.clone(), channels));
        Ok(0)
    }

    fn move_to(&mut self, tile: &ImageTile) -> Result<()> {
        self.frame = Frame::new(tile.size(), self.windows, self.gap, self.level.lanes::<T>());
        let spans = |window: &Window, positions| {
            let runs = window.runs.starts.len();
            collected(runs, (0..runs).map(|run| window.span(run, positions)))
        };
        let Windows { rows, cols } = self.windows;
        self.spans = [spans(rows, &tile.rows)?, spans(cols, &tile.cols)?];
        Ok(())
    }

    fn fill(&mut self, tile: &ImageTile, channels: Range<usize>) -> Result<()> {
        let (source, [rows, cols]) = (self.source.layout(), &self.spans);
        let steps = [self.windows.rows.step, self.windows.cols.step];
        let (samples, Frame { pitch, plane, .. }) = (tile.samples.len(), self.frame);
        let channel = self.windows.planes() * plane;
        let planes = PlaneLayout { channels: channels.len(), samples, pitch, plane, channel, cols };
        let first = [tile.samples.start, channels.start, 0, 0];

        if let Some(data) = self.source.wide()
            && (channels.len() == 1 || !source.is_channels_last())
        {
            let from =
                ImageView { data, layout: ImageLayout { offset: source.place(first), ..source } };
            fill_planes(self.level, from, steps, rows, &planes, &mut self.values);
            return Ok(());
        }

        // Other types and layouts are first widened and transposed, many rows at a time.
        let Range { start: left, end: right } = Span::hull(cols, steps[1]);
        let moved = cols.iter().map(|span| Span { first: span.first.wrapping_sub(left), ..*span });
        let planes = PlaneLayout { cols: &collected(cols.len(), moved)?, ..planes };
        for (run, span) in rows.iter().enumerate() {
            let shape = [samples, channels.len(), span.len, right - left];
            let cells = shape[2].saturating_mul(shape[3]);
            let stride = spread(cells.saturating_mul(samples));
            let mut dense = Scratch::matrix(channels.len(), stride)?;
            if cells > 0 {
                let to = MatMut::new(&mut dense, channels.len(), stride);
                let first = [first[0], first[1], span.first, left];
                widen(self.level, self.source, first, shape, steps[0], to)?;
            }
            let strides = [cells, stride, shape[3], 1].map(|stride| stride as isize);
            let from =
                ImageView { data: &dense[..], layout: ImageLayout { offset: 0, shape, strides } };
            let to = &mut self.values[run * cols.len() * plane..];
            let rows = [Span { first: 0, ..*span }];
            fill_planes(self.level, from, [1, steps[1]], &rows, &planes, to);
        }
        Ok(())
    }
}

/// Reads the block of `shape` at `first`, its rows `step` apart, as one row of `to` a channel.
fn widen<T: Real>(
    level: Level,
    source: &dyn Images<T>,
    first: [usize; 4],
    [samples, channels, rows, cols]: [usize; 4],
    step: usize,
    mut to: MatMut<'_, T>,
) -> Result<()> {
    let [by_sample, _, by_row, by_col] = source.layout().strides.map(|stride| stride as i128);
    let rows_adjoin = rows == 1 || by_row * step as i128 == by_col * cols as i128;
    let samples_adjoin = rows_adjoin && by_sample == by_col * (rows * cols) as i128;
    let of_a_sample = if rows_adjoin { rows } else { 1 };
    let at_once = if samples_adjoin { samples * rows } else { of_a_sample };
    for line in (0..samples * rows).step_by(at_once) {
        let first = [first[0] + line / rows, first[1], first[2] + line % rows * step, first[3]];
        source.with_matrix(first, [channels, at_once * cols], &mut |from| {
            let to = to.block(0..channels, line * cols..(line + at_once) * cols);
            read_rows(level, from, 0, 0, to)
        })?;
    }
    Ok(())
}
