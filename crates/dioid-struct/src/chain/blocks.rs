//! Which transitions are allowed, where most are not.
//!
//! The tags are cut into *panels*. Each lists its *sources*, the tags from which a move into some tag of the panel
//! is allowed. Values are then stored as one *line* for each panel and source, so the work of a step follows the
//! number of lines, and a line is a few whole vectors.

use std::ops::Range;

use dioid_cpu::memory::{self, Result};
use dioid_cpu::simd::{MAX_LANES, Real};

/// The tags of a panel, and so the values of a line.
pub const PANEL: usize = MAX_LANES;

/// With fewer tags, or a larger share of all lines, a dense product is as fast.
const LEAST_TAGS: usize = 3 * PANEL;
const MOST_SHARE: f64 = 0.6;

pub struct Blocks {
    tags: usize,
    /// The sources of one panel after another, each rising.
    sources: Vec<usize>,
    /// Where each panel's end among those.
    ends: Vec<usize>,
}

pub struct Panel<'a> {
    pub tags: Range<usize>,
    pub sources: &'a [usize],
    /// The places of its lines' values.
    pub values: Range<usize>,
}

impl Blocks {
    /// Those of a band whose values of `from - to` are `diagonals`, if it is narrow enough to have any.
    pub fn of_band(tags: usize, diagonals: Range<isize>) -> Result<Option<Self>> {
        let sources = |panel: usize| {
            let (first, last) = (panel * PANEL, tags.min((panel + 1) * PANEL) - 1);
            first.saturating_add_signed(diagonals.start)
                ..last.saturating_add_signed(diagonals.end).min(tags)
        };
        // This bound counts the panels at both ends in full.
        let lines = tags.div_ceil(PANEL).saturating_mul(tags.min(diagonals.len() + PANEL - 1));
        (tags >= LEAST_TAGS && lines <= most_lines(tags))
            .then(|| Self::new(tags, lines, sources))
            .transpose()
    }

    /// Those that cover what is not -inf in some runs of `[C, C]` matrices, if that is little enough.
    pub fn of_dense<T: Real>(tags: usize, matrices: &[&[T]]) -> Result<Option<Self>> {
        let (panels, most, mut lines) = (tags.div_ceil(PANEL), most_lines(tags), 0);
        if tags < LEAST_TAGS {
            return Ok(None);
        }
        let mut is_source = memory::zeroed::<bool>(tags * panels)?;
        let rows = matrices.iter().flat_map(|matrices| matrices.chunks_exact(tags));
        for (from, row) in (0..tags).cycle().zip(rows) {
            for (is_source, line) in is_source[from * panels..].iter_mut().zip(row.chunks(PANEL)) {
                let allows = |any, &score: &T| any | (score != T::neg_infinity());
                if !*is_source && (allows(false, &line[0]) || line.iter().fold(false, allows)) {
                    (*is_source, lines) = (true, lines + 1);
                }
            }
            if lines > most {
                return Ok(None);
            }
        }
        let is_source = &is_source;
        Self::new(tags, lines, |panel| {
            (0..tags).filter(move |from| is_source[from * panels + panel])
        })
        .map(Some)
    }

    fn new<I: Iterator<Item = usize>>(
        tags: usize,
        lines: usize,
        sources_of: impl Fn(usize) -> I,
    ) -> Result<Self> {
        let (mut sources, panels) = (memory::with_capacity(lines)?, tags.div_ceil(PANEL));
        let mut ends = memory::with_capacity(panels)?;
        for panel in 0..panels {
            sources.extend(sources_of(panel));
            ends.push(sources.len());
        }
        Ok(Self { tags, sources, ends })
    }

    /// Blocks that cover the transpose.
    pub fn transposed(&self) -> Result<Self> {
        let mut entered = vec![Vec::new(); self.ends.len()];
        for Panel { tags, sources, .. } in self.panels() {
            for run in sources.chunk_by(|a, b| a / PANEL == b / PANEL) {
                entered[run[0] / PANEL].push(tags.clone());
            }
        }
        let lines = entered.iter().flatten().map(Range::len).sum();
        Self::new(self.tags, lines, |panel| entered[panel].iter().cloned().flatten())
    }

    /// The number of values in all lines.
    pub fn len(&self) -> usize {
        self.sources.len() * PANEL
    }

    /// The panel that holds a tag.
    pub fn panel_of(&self, tag: usize) -> Panel<'_> {
        let index = tag / PANEL;
        let lines = index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index];
        Panel {
            tags: index * PANEL..self.tags.min((index + 1) * PANEL),
            values: lines.start * PANEL..lines.end * PANEL,
            sources: &self.sources[lines],
        }
    }

    pub fn panels(&self) -> impl Iterator<Item = Panel<'_>> {
        (0..self.tags).step_by(PANEL).map(|tag| self.panel_of(tag))
    }

    /// The place of a transition's value, if it has one.
    pub fn place(&self, from: usize, to: usize) -> Option<usize> {
        let panel = self.panel_of(to);
        Some(panel.values.start + panel.sources.binary_search(&from).ok()? * PANEL + to % PANEL)
    }

    /// Calls `f` with the tags that each value leads from and to, and its place.
    #[inline(always)]
    pub fn for_values(&self, mut f: impl FnMut(usize, usize, usize)) {
        for Panel { tags, sources, values } in self.panels() {
            for (&from, line) in sources.iter().zip(values.step_by(PANEL)) {
                tags.clone().zip(line..).for_each(|(to, place)| f(from, to, place));
            }
        }
    }
}

fn most_lines(tags: usize) -> usize {
    (MOST_SHARE * tags as f64 * tags.div_ceil(PANEL) as f64) as usize
}

/// The most diagonals of a *narrow* band of so many tags. Its states drift far apart, which the engine takes in its
/// stride and products do not. And the engine has a term for each diagonal, where a panel has 15 more.
pub fn most_narrow(tags: usize) -> usize {
    (tags / 8).min(8)
}

/// The values of `from - to` of all that is not -inf in some runs of `[C, C]` matrices, if they are a narrow band.
pub fn narrow_band<T: Real>(tags: usize, matrices: &[&[T]]) -> Option<Range<isize>> {
    let (mut lowest, mut highest) = (isize::MAX, isize::MIN);
    let rows = matrices.iter().flat_map(|matrices| matrices.chunks_exact(tags));
    for (from, row) in (0..tags as isize).cycle().zip(rows) {
        let allows = |&score: &T| score != T::neg_infinity();
        let (Some(first), Some(last)) = (row.iter().position(allows), row.iter().rposition(allows))
        else {
            continue;
        };
        (lowest, highest) = (lowest.min(from - last as isize), highest.max(from - first as isize));
        if highest.abs_diff(lowest) >= most_narrow(tags) {
            return None;
        }
    }
    (lowest <= highest).then(|| lowest..highest + 1)
}
