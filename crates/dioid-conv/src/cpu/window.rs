//! What each output position reads, axis by axis.
//!
//! A convolution reads, for position `m` and tap `p`, the cell `starts[p] + m * step`. So does a
//! transposed one, if its output is dealt into `stride` *phases*: cell `m * stride + r` is position `m`
//! of phase `r`, each tap serves one phase, and the step is 1.
//!
//! The cells that a tap reads form a *run*, which is staged side by side. Taps whose starts are whole
//! steps apart can share a run, each at its own *shift*; the run is then longer by a *halo*.

use std::ops::Range;

use dioid_cpu::memory::{Result, collected, with_capacity};

use crate::geometry::{Axis, Geometry, inside};

/// Staging one value, and starting a row, cost about this many multiply-adds.
const VALUE_COST: f64 = 5.0;
const ROW_COST: f64 = 120.0;

/// The positions in a tile, roughly, and in a row of one.
const TILE: usize = 256;
const TILE_ROW: usize = 1024;

/// The run that a tap reads, and its shift along that run.
#[derive(Clone, Copy, Default)]
pub struct TapPlace {
    pub run: usize,
    pub shift: usize,
}

/// The runs of one axis.
pub struct TapRuns {
    /// The cell of each at position 0.
    pub starts: Vec<isize>,
    pub halo: usize,
    pub taps: Vec<TapPlace>,
}

impl TapRuns {
    /// If `shared`, there are as few runs as there can be. Otherwise each tap has its own, with no halo.
    fn new(starts: &[isize], step: usize, shared: bool) -> Result<Self> {
        let key = |start: isize| if shared { start.rem_euclid(step as isize) } else { start };
        let mut sorted = collected(starts.len(), 0..starts.len())?;
        sorted.sort_unstable_by_key(|&tap| (key(starts[tap]), starts[tap]));
        let taps = collected(starts.len(), starts.iter().map(|_| TapPlace::default()))?;
        let mut runs = Self { starts: with_capacity(starts.len())?, halo: 0, taps };
        for members in sorted.chunk_by(|&a, &b| key(starts[a]) == key(starts[b])) {
            let first = starts[members[0]];
            for &tap in members {
                let shift = starts[tap].abs_diff(first) / step;
                runs.taps[tap] = TapPlace { run: runs.starts.len(), shift };
                runs.halo = runs.halo.max(shift);
            }
            runs.starts.push(first);
        }
        Ok(runs)
    }

    /// The cheaper of the two ways to form runs. `cost` takes their number and their halo.
    fn cheapest(starts: &[isize], step: usize, cost: impl Fn(f64, f64) -> f64) -> Result<Self> {
        let (shared, separate) = (Self::new(starts, step, true)?, Self::new(starts, step, false)?);
        let cost = |runs: &Self| cost(runs.starts.len() as f64, runs.halo as f64);
        Ok(if cost(&shared) < cost(&separate) { shared } else { separate })
    }
}

/// The taps of an axis, ordered so that those of one phase are together.
pub struct TapClasses {
    pub order: Vec<usize>,
    phases: usize,
    dilation: usize,
}

impl TapClasses {
    /// The order depends on nothing else, so a packed weight serves images of any size.
    fn new(kernel: usize, dilation: usize, phases: usize) -> Result<Self> {
        let mut order = collected(kernel, 0..kernel)?;
        order.sort_unstable_by_key(|&tap| (tap * dilation % phases, tap));
        Ok(Self { order, phases, dilation })
    }

    /// The places in `order` of the taps that land `cell` cells after the kernel's first, modulo the phases.
    fn landing_on(&self, cell: usize) -> Range<usize> {
        let class = |tap: &usize| tap * self.dilation % self.phases;
        let before = |bound| self.order.partition_point(|tap| class(tap) < bound);
        before(cell % self.phases)..before(cell % self.phases + 1)
    }

    /// The places of the taps that share a phase with `tap`, and how many of them come before it.
    pub fn find(&self, tap: usize) -> (Range<usize>, usize) {
        let class = self.landing_on(tap * self.dilation);
        (class.clone(), self.order[class].partition_point(|&other| other < tap))
    }
}

/// What the positions along one axis read.
pub struct Window {
    /// The cells of the image that is read, and of the one that is written.
    pub source: usize,
    pub target: usize,
    /// The cells from one position to the next, in the image that is read.
    pub step: usize,
    /// The taps, and each phase's places among them.
    pub classes: TapClasses,
    pub phases: Vec<Range<usize>>,
    pub runs: TapRuns,
}

impl Window {
    /// The positions of the longest phase.
    pub fn positions(&self) -> usize {
        self.target.div_ceil(self.phases.len())
    }

    /// The cells of the output that some positions stand for.
    pub fn cells(&self, positions: &Range<usize>) -> Range<usize> {
        positions.start * self.phases.len()..self.target.min(positions.end * self.phases.len())
    }

    /// The part of a run, over `positions` and the halo, that lies inside the image.
    pub fn span(&self, run: usize, positions: &Range<usize>) -> Span {
        let step = self.step as i128;
        let start = self.runs.starts[run] as i128 + positions.start as i128 * step;
        let Range { start: before, end } =
            inside(start, self.step, positions.len() + self.runs.halo, self.source);
        Span { before, len: end - before, first: (start + before as i128 * step) as usize }
    }

    /// The places by which staged rows of `positions` are longer than that. It is the halo, less the
    /// zeros that the end of a whole row can share with the start of the next.
    pub fn gap(&self, positions: usize) -> usize {
        let shared = |run| {
            let Span { before, len, .. } = self.span(run, &(0..positions));
            before.min(positions + self.runs.halo - before - len)
        };
        let runs = if positions == self.positions() { self.runs.starts.len() } else { 0 };
        self.runs.halo.saturating_sub((0..runs).map(shared).min().unwrap_or(0))
    }

    /// Reads `cells` of an image that is `source` long, one a position.
    fn pointwise(source: usize, cells: Range<usize>) -> Self {
        let starts = vec![cells.start as isize];
        let runs = TapRuns { starts, halo: 0, taps: vec![TapPlace::default()] };
        let classes = TapClasses { order: vec![0], phases: 1, dilation: 1 };
        Self { source, target: cells.len(), step: 1, classes, phases: one_phase(1), runs }
    }
}

fn one_phase(taps: usize) -> Vec<Range<usize>> {
    std::iter::once(0..taps).collect()
}

/// `before` places of padding, and then `len` cells from the cell `first` on.
#[derive(Clone, Copy)]
pub struct Span {
    pub before: usize,
    pub len: usize,
    pub first: usize,
}

impl Span {
    /// The cells from the first to the last that `spans` read, `step` apart.
    pub fn hull(spans: &[Self], step: usize) -> Range<usize> {
        let read = || spans.iter().filter(|span| span.len > 0);
        let end = read().map(|span| span.first + (span.len - 1) * step + 1).max().unwrap_or(0);
        read().map(|span| span.first).min().unwrap_or(0)..end
    }
}

/// The windows of both axes.
pub struct Windows {
    pub rows: Window,
    pub cols: Window,
}

impl Windows {
    /// How a convolution reads the fine images.
    pub fn of_fine(geometry: &Geometry) -> Result<Self> {
        Self::new(geometry, geometry.coarse_channels, |axis, choose| {
            let Axis { coarse, fine, kernel, stride, .. } = *axis;
            let starts = collected(kernel, (0..kernel).map(|tap| axis.meeting(0, tap)))?;
            let (classes, phases) = (TapClasses::new(kernel, 1, 1)?, one_phase(kernel));
            let runs = choose(&starts, stride, coarse)?;
            Ok(Window { source: fine, target: coarse, step: stride, classes, phases, runs })
        })
    }

    /// How the phases of a transposed convolution read the coarse images.
    pub fn of_coarse(geometry: &Geometry) -> Result<Self> {
        Self::new(geometry, geometry.fine_channels, |axis, choose| {
            let Axis { coarse, fine, kernel, stride, dilation, begin } = *axis;
            let classes = TapClasses::new(kernel, dilation, stride)?;
            let start = |tap| -axis.meeting(0, tap).div_euclid(stride as isize);
            let count = stride.min(fine);
            let phases =
                collected(count, (0..count).map(|phase| classes.landing_on(phase + begin)))?;
            let runs =
                choose(&collected(kernel, (0..kernel).map(start))?, 1, fine.div_ceil(stride))?;
            Ok(Window { source: coarse, target: fine, step: 1, classes, phases, runs })
        })
    }

    /// Reads a block of the coarse images as it is.
    pub fn pointwise(geometry: &Geometry, [rows, cols]: [Range<usize>; 2]) -> Self {
        let [height, width] = geometry.axes;
        Self {
            rows: Window::pointwise(height.coarse, rows),
            cols: Window::pointwise(width.coarse, cols),
        }
    }

    /// Chooses the cheaper runs for each axis. A halo of rows is only staged, but a halo of columns is
    /// also multiplied, for `targets` channels, and then thrown away. That is cheap in a wide image,
    /// while a narrow one is better staged once for each tap.
    fn new(
        geometry: &Geometry,
        targets: usize,
        window: impl Fn(&Axis, &dyn Fn(&[isize], usize, usize) -> Result<TapRuns>) -> Result<Window>,
    ) -> Result<Self> {
        let [height, width] = &geometry.axes;
        let work = targets as f64 * geometry.taps() as f64;
        let cols = window(width, &|starts, step, positions| {
            let len = positions.min(TILE_ROW) as f64;
            let staged = height.kernel.min(if step > 1 { height.stride } else { 1 }) as f64;
            // A halo lies between rows, and a tile has only one of a signal or a very wide image.
            let alone = (geometry.batch == 1 && height.coarse == 1 && height.fine == 1)
                || positions > 3 * TILE_ROW;
            let work = if alone { 0.0 } else { work };
            TapRuns::cheapest(starts, step, |runs, halo| {
                halo * work + staged * runs * ((len + halo) * VALUE_COST + ROW_COST)
            })
        })?;
        let rows = window(height, &|starts, step, positions| {
            let len = TILE.div_ceil(cols.positions()).min(positions) as f64;
            TapRuns::cheapest(starts, step, |runs, halo| runs * (len + halo + 0.5))
        })?;
        Ok(Self { rows, cols })
    }

    /// The staged planes of one channel.
    pub fn planes(&self) -> usize {
        self.rows.runs.starts.len() * self.cols.runs.starts.len()
    }

    /// The taps of all phases together.
    pub fn taps(&self) -> usize {
        self.rows.runs.taps.len() * self.cols.runs.taps.len()
    }

    pub fn phase_count(&self) -> usize {
        self.rows.phases.len() * self.cols.phases.len()
    }

    /// Each phase's places in the two orders, row by row.
    pub fn phases(&self) -> impl Iterator<Item = [&Range<usize>; 2]> {
        let (rows, cols) = (&self.rows.phases, &self.cols.phases);
        rows.iter().flat_map(move |rows| cols.iter().map(move |cols| [rows, cols]))
    }

    /// The places of a phase's taps, when those of all phases are put in a line.
    pub fn taps_of(&self, [rows, cols]: [&Range<usize>; 2]) -> Range<usize> {
        let start = rows.start * self.cols.runs.taps.len() + rows.len() * cols.start;
        start..start + rows.len() * cols.len()
    }
}
