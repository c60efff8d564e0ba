//! The terms of a staged block: where the patch of each channel and tap starts, and which of them each
//! position needs.

use std::ops::Range;

use dioid_cpu::float::Float;
use dioid_cpu::memory::{Result, Scratch, collected};
use dioid_cpu::parallel::pieces;
use dioid_cpu::simd::Level;

use super::kernel::{Pass, TILE_ROWS, panel_width};
use super::stage::{Frame, Stage};
use super::tile::Tile;
use super::window::Windows;

/// The fewest terms in one row of a kernel that are worth a pass of their own to leave out.
const WORTH_SKIPPING: usize = 16;

/// Tables that are made again only when the tile or the block changes shape.
pub struct Terms {
    offsets: Scratch<u32>,
    /// The frame and the number of channels that `offsets` are for.
    made_for: Option<(Frame, usize)>,
    passes: Vec<Pass>,
    /// The rows that `passes` are for, if they leave terms out.
    rows: Option<Range<usize>>,
}

impl Terms {
    pub fn new(windows: &Windows, channels: usize) -> Result<Self> {
        let (offsets, phases) = (Scratch::matrix(channels, windows.taps())?, windows.phase_count());
        Ok(Self {
            offsets,
            made_for: None,
            passes: collected(phases, std::iter::empty())?,
            rows: None,
        })
    }

    /// The offsets of a convolution's terms, in its weight's order: `[channel][tap]`.
    pub fn by_channel<F: Float>(&mut self, stage: &Stage<'_, F>, channels: usize) -> &[u32] {
        let (windows, frame) = (stage.windows(), stage.frame());
        let (offsets, width) =
            (&mut self.offsets[..channels * windows.taps()], windows.cols.runs.taps.len());
        if self.made_for.replace((frame, channels)) != Some((frame, channels)) {
            for (channel, kernel) in offsets.chunks_exact_mut(windows.taps()).enumerate() {
                for (p, row) in kernel.chunks_exact_mut(width).enumerate() {
                    row.iter_mut()
                        .enumerate()
                        .for_each(|(q, slot)| *slot = stage.offset(channel, p, q));
                }
            }
        }
        offsets
    }

    /// The offsets in the order of packed weights, `[phase][tap down][channel][tap across]`, and the
    /// passes that cover the tile, for a group of `outputs` channels.
    pub fn by_row<F: Float>(
        &mut self,
        stage: &Stage<'_, F>,
        tile: &Tile,
        channels: usize,
        outputs: usize,
    ) -> (&[u32], &[Pass]) {
        let (windows @ Windows { rows, cols }, frame) = (stage.windows(), stage.frame());
        let changed = self.made_for.replace((frame, channels)) != Some((frame, channels));
        if changed {
            for phase @ [down, across] in windows.phases() {
                let mut slots = self.offsets[windows.taps_of(phase).start * channels..].iter_mut();
                for &p in &rows.classes.order[down.clone()] {
                    for channel in 0..channels {
                        for (&q, slot) in cols.classes.order[across.clone()].iter().zip(&mut slots)
                        {
                            *slot = stage.offset(channel, p, q);
                        }
                    }
                }
            }
        }
        let skipping = outputs >= TILE_ROWS && channels * cols.phases[0].len() >= WORTH_SKIPPING;
        let skipped = (skipping && stage.has_padding_rows()).then(|| tile.rows.clone());
        if changed || skipped != self.rows {
            self.rows = skipped;
            self.plan(stage, channels);
        }
        (&self.offsets, &self.passes)
    }

    /// One pass for each phase and each stretch of positions that needs the same rows of the kernel.
    fn plan<F: Float>(&mut self, stage: &Stage<'_, F>, channels: usize) {
        let (windows, frame) = (stage.windows(), stage.frame());
        let step =
            if self.rows.is_some() { panel_width::<F::Wide>(Level::current()) } else { frame.len };
        self.passes.clear();
        for (index, phase @ [down, across]) in windows.phases().enumerate() {
            let (taps, order) = (windows.taps_of(phase), &windows.rows.classes.order[down.clone()]);
            let terms = taps.start * channels..taps.end * channels;
            for cols in pieces(0..frame.len, step) {
                let rows = cols.start / frame.row..cols.end.div_ceil(frame.row);
                let needs = |&tap: &usize| self.rows.is_none() || stage.reads_image(tap, &rows);
                let first = order.iter().position(needs).unwrap_or(0);
                let end = order.iter().rposition(needs).map_or(0, |last| last + 1);
                let [first, end] =
                    [first, end].map(|tap| terms.start + tap * channels * across.len());
                let pass = Pass {
                    terms: terms.clone(),
                    needed: first..end,
                    cols,
                    sums: index * frame.sums,
                };
                match self.passes.last_mut() {
                    Some(last) if last.sums == pass.sums && last.needed == pass.needed => {
                        last.cols.end = pass.cols.end;
                    }
                    _ => self.passes.push(pass),
                }
            }
        }
    }
}
