//! The im2col matrix of a staged block: where its row for each channel and tap starts, and which of
//! those rows each position needs.

use std::ops::Range;

use dioid_cpu::memory::{Result, Scratch, with_capacity};
use dioid_cpu::parallel::pieces;
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::tuning::{MR, panel_width};

use super::kernel::PhaseStretch;
use super::stage::{Frame, Stage};
use super::tile::ImageTile;
use super::window::Windows;

/// The fewest terms in one row of a kernel for which skipping them repays a stretch of its own.
const WORTH_SKIPPING: usize = 16;

/// Tables that are made again only when the tile or the block changes shape.
pub struct Im2colIndex {
    offsets: Scratch<u32>,
    /// The frame and the number of channels that `offsets` are for.
    made_for: Option<(Frame, usize)>,
    stretches: Vec<PhaseStretch>,
    /// The rows that `stretches` are for, if they leave terms out.
    rows: Option<Range<usize>>,
}

impl Im2colIndex {
    pub fn new(windows: &Windows, channels: usize) -> Result<Self> {
        let offsets = Scratch::matrix(channels, windows.taps())?;
        let stretches = with_capacity(windows.phase_count())?;
        Ok(Self { offsets, made_for: None, stretches, rows: None })
    }

    /// The offsets of a convolution's terms, in its weight's order: `[channel][tap]`.
    pub fn by_channel<T: Real>(&mut self, stage: &Stage<'_, T>, channels: usize) -> &[u32] {
        let (windows, frame) = (stage.windows, stage.frame);
        let (offsets, width) =
            (&mut self.offsets[..channels * windows.taps()], windows.cols.runs.taps.len());
        if self.made_for.replace((frame, channels)) != Some((frame, channels)) {
            for (channel, kernel) in offsets.chunks_exact_mut(windows.taps()).enumerate() {
                for (p, row) in kernel.chunks_exact_mut(width).enumerate() {
                    for (q, slot) in row.iter_mut().enumerate() {
                        *slot = stage.offset(channel, p, q);
                    }
                }
            }
        }
        offsets
    }

    /// The offsets in the order of packed weights, `[phase][kernel row][channel][kernel column]`, and the
    /// stretches that cover the tile, for a group of `outputs` channels.
    pub fn by_row<T: Real>(
        &mut self,
        stage: &Stage<'_, T>,
        tile: &ImageTile,
        channels: usize,
        outputs: usize,
    ) -> (&[u32], &[PhaseStretch]) {
        let (windows @ Windows { rows, cols }, frame) = (stage.windows, stage.frame);
        let changed = self.made_for.replace((frame, channels)) != Some((frame, channels));
        if changed {
            // An output that is shorter than its stride leaves some taps in no phase.
            self.offsets.fill(0);
            for phase @ [tap_rows, tap_cols] in windows.phases() {
                let mut slots = self.offsets[windows.taps_of(phase).start * channels..].iter_mut();
                let kernel_cols = &cols.classes.order[tap_cols.clone()];
                for &p in &rows.classes.order[tap_rows.clone()] {
                    for channel in 0..channels {
                        for (&q, slot) in kernel_cols.iter().zip(&mut slots) {
                            *slot = stage.offset(channel, p, q);
                        }
                    }
                }
            }
        }
        let skipping = outputs >= MR && channels * cols.phases[0].len() >= WORTH_SKIPPING;
        let skipped = (skipping && stage.has_padding_rows()).then(|| tile.rows.clone());
        if changed || skipped != self.rows {
            self.rows = skipped;
            self.plan(stage, channels);
        }
        (&self.offsets[..channels * windows.taps()], &self.stretches)
    }

    /// Cuts the positions of each phase into stretches that need the same rows of the kernel.
    fn plan<T: Real>(&mut self, stage: &Stage<'_, T>, channels: usize) {
        let (windows, frame) = (stage.windows, stage.frame);
        let step = if self.rows.is_some() { panel_width::<T>(Level::current()) } else { frame.len };
        self.stretches.clear();
        for (index, phase @ [tap_rows, tap_cols]) in windows.phases().enumerate() {
            let (taps, order) =
                (windows.taps_of(phase), &windows.rows.classes.order[tap_rows.clone()]);
            let terms = taps.start * channels..taps.end * channels;
            for cols in pieces(0..frame.len, step) {
                let rows = cols.start / frame.row..cols.end.div_ceil(frame.row);
                let needs = |&tap: &usize| self.rows.is_none() || stage.reads_image(tap, &rows);
                let first = order.iter().position(needs).unwrap_or(0);
                let end = order.iter().rposition(needs).map_or(0, |last| last + 1);
                let tap_row = channels * tap_cols.len();
                let (needed, first_sum) = (first * tap_row..end * tap_row, index * frame.sums);
                match self.stretches.last_mut() {
                    Some(last) if last.first_sum == first_sum && last.needed == needed => {
                        last.cols.end = cols.end;
                    }
                    _ => {
                        let terms = terms.clone();
                        self.stretches.push(PhaseStretch { terms, needed, cols, first_sum });
                    }
                }
            }
        }
    }
}
