//! Copying entries between bands and dense matrices.

use std::ops::Range;

use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::Real;

use super::Items;
use crate::band::{Band, diagonals_of, overlap};

/// How a square matrix is laid out in `n` rows.
#[derive(Clone, Copy)]
pub enum Storage {
    Dense,
    Banded(Band),
}

impl Storage {
    /// The length of a row.
    pub fn width(self, n: usize) -> usize {
        match self {
            Self::Dense => n,
            Self::Banded(band) => band.width(),
        }
    }

    fn diagonals(self, n: usize) -> Range<i128> {
        match self {
            Self::Dense => diagonals_of(n),
            Self::Banded(band) => overlap(band.diagonals(), diagonals_of(n)),
        }
    }

    /// Where entry `[r, c]` is stored.
    #[inline]
    fn place(self, [r, c]: [isize; 2]) -> [isize; 2] {
        match self {
            Self::Dense => [r, c],
            Self::Banded(band) => [c, r - c + band.lu()],
        }
    }
}

/// The entry of the source that becomes `[r, c]`.
#[derive(Clone, Copy)]
pub enum Mapping {
    /// `[r + rows, c + cols]`.
    Shift { rows: i128, cols: i128 },
    /// `[c, r]`.
    Transpose,
}

impl Mapping {
    /// Every entry stays.
    pub const SAME: Self = Self::Shift { rows: 0, cols: 0 };

    /// Every entry leaves the matrix.
    pub const NOTHING: Self = Self::Shift { rows: usize::MAX as i128, cols: 0 };
}

/// A copy of the entries that both storages hold.
#[derive(Clone, Copy)]
pub struct Route {
    pub from: Storage,
    pub to: Storage,
    pub mapping: Mapping,
}

impl Route {
    /// The route that takes each copied entry back.
    pub fn inverse(self) -> Self {
        let mapping = match self.mapping {
            Mapping::Shift { rows, cols } => Mapping::Shift { rows: -rows, cols: -cols },
            Mapping::Transpose => Mapping::Transpose,
        };
        Self { from: self.to, to: self.from, mapping }
    }

    /// Where the source stores what becomes `[r, c]`.
    #[inline]
    fn source(&self, [r, c]: [isize; 2]) -> [isize; 2] {
        self.from.place(match self.mapping {
            Mapping::Shift { rows, cols } => [r + rows as isize, c + cols as isize],
            Mapping::Transpose => [c, r],
        })
    }
}

/// The entries of the result that are copied: those in all three ranges.
struct Region {
    rows: Range<isize>,
    cols: Range<isize>,
    diagonals: Range<isize>,
}

impl Region {
    /// `None` if a range is empty. Otherwise the shifts are below `n` and both bands meet the matrix,
    /// so all further arithmetic fits `isize`.
    fn new(route: &Route, n: usize) -> Option<Self> {
        let (size, stored) = (n as i128, route.from.diagonals(n));
        let ([down, right], arriving) = match route.mapping {
            Mapping::Shift { rows, cols } => {
                ([rows, cols], stored.start - rows + cols..stored.end - rows + cols)
            }
            Mapping::Transpose => ([0, 0], 1 - stored.end..1 - stored.start),
        };
        let narrow = |range: Range<i128>| {
            (!range.is_empty()).then_some(range.start as isize..range.end as isize)
        };
        Some(Self {
            rows: narrow(overlap(0..size, -down..size - down))?,
            cols: narrow(overlap(0..size, -right..size - right))?,
            diagonals: narrow(overlap(route.to.diagonals(n), arriving))?,
        })
    }

    /// The first copied entry of one stored row, and the number of them.
    #[inline]
    fn run(&self, storage: Storage, row: isize) -> ([isize; 2], usize) {
        let Range { start, end } = self.diagonals;
        match storage {
            Storage::Dense if self.rows.contains(&row) => {
                let cols = overlap(self.cols.clone(), row + 1 - end..row + 1 - start);
                ([row, cols.start], cols.len())
            }
            Storage::Banded(_) if self.cols.contains(&row) => {
                let rows = overlap(self.rows.clone(), row + start..row + end);
                ([rows.start, row], rows.len())
            }
            _ => ([0, 0], 0),
        }
    }
}

/// Writes all of `out`, which is not empty: the copied entries, and `fill` elsewhere.
pub fn copy<F: Float>(route: Route, from: Items<'_, F>, fill: f64, out: &mut [F]) -> Result<()> {
    let (n, fill) = (from(0).rows(), F::narrow(F::Wide::of(fill)));
    let Some(region) = Region::new(&route, n) else {
        out.fill(fill);
        return Ok(());
    };
    let width = route.to.width(n);
    let rows = out.len() / width;
    // Finding a row's run costs about as much as copying a few elements.
    let work = (width + 8).saturating_mul(ELEMENT_WORK);
    Threads::ALL.rows(rows, work, MatMut::new(out, rows, width), |run, mut out, _| {
        for item in run.start / n..run.end.div_ceil(n) {
            let rows = overlap(run.clone(), item * n..(item + 1) * n);
            let out = out.row_block(rows.start - run.start..rows.end - run.start);
            copy_rows(&route, &region, from(item), rows.start - item * n, fill, out);
        }
        Ok(())
    })
}

/// Writes the stored rows of one matrix from `first` on.
fn copy_rows<F: Copy>(
    route: &Route,
    region: &Region,
    from: MatRef<'_, F>,
    first: usize,
    fill: F,
    mut out: MatMut<'_, F>,
) {
    /// Rows are filled and then overwritten, so many at once that they stay in the first-level cache.
    const FILLED_AT_ONCE: usize = 2048;
    /// A shorter run is copied faster by a loop than by a call.
    const LONG_RUN: usize = 8;

    let next = if matches!(route.to, Storage::Dense) { [0, 1] } else { [1, 0] };
    let ([x0, y0], [x1, y1]) = (route.source([0, 0]), route.source(next));
    let step = [x1 - x0, y1 - y0];
    let (rows, at_once) = (out.rows(), FILLED_AT_ONCE.div_ceil(out.cols()));
    for start in (0..rows).step_by(at_once) {
        let block = start..rows.min(start + at_once);
        out.row_block(block.clone()).fill(fill);
        for row in block {
            let (entry, len) = region.run(route.to, (first + row) as isize);
            if len == 0 {
                continue;
            }
            let [x, y] = route.source(entry);
            let run = &mut out.row(row)[route.to.place(entry)[1] as usize..][..len];
            if len >= LONG_RUN && step == [0, 1] && from.has_rows() {
                run.copy_from_slice(&from.row(x as usize)[y as usize..][..len]);
            } else {
                for (i, slot) in (0..).zip(run) {
                    *slot = from.get((x + i * step[0]) as usize, (y + i * step[1]) as usize);
                }
            }
        }
    }
}
