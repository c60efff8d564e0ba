//! The right operand, laid out in panels.
//!
//! A panel is `NR` columns wide, and its rows lie one behind the other, so the microkernel reads it as
//! a single stream.

use std::ops::Range;

use super::source::{Order, Source, read_rows};
use crate::matrix::{MatMut, MatRef};
use crate::memory::{Result, Scratch};
use crate::parallel::{ELEMENT_WORK, Threads};
use crate::simd::{Isa, Lane, Level};
use crate::tuning::{PACK_ROWS, panel_width, panel_width_of};

/// A block of the right operand as tiles read it. Row `p` of panel `q` starts at
/// `ptr + q * panel_stride + p * row_stride`, and can be read to the end of its last vector.
#[derive(Clone, Copy)]
pub struct Panels<'a, T> {
    /// The first panel, which also holds the borrow of the others.
    first: MatRef<'a, T>,
    panel_stride: usize,
    cols: usize,
    width: usize,
}

impl<'a, T: Lane> Panels<'a, T> {
    /// The matrix as it lies, if whole vectors can be read from its rows.
    #[inline]
    pub(super) fn in_place(level: Level, matrix: MatRef<'a, T>) -> Option<Self> {
        let (cols, width) = (matrix.cols(), panel_width::<T>(level));
        let is_readable = matrix.can_overread(cols.next_multiple_of(level.lanes::<T>()));
        is_readable.then_some(Self { first: matrix, panel_stride: width, cols, width })
    }

    /// `depth` rows of each panel in `buffer`, whose panels start `panel_stride` apart.
    #[inline]
    fn packed(
        level: Level,
        buffer: &'a [T],
        panel_stride: usize,
        depth: usize,
        cols: usize,
    ) -> Self {
        let width = panel_width::<T>(level);
        assert!(cols > 0 && (cols - 1) / width * panel_stride + depth * width <= buffer.len());
        Self { first: MatRef::new(buffer, depth, width), panel_stride, cols, width }
    }

    /// The rows and the columns of the block.
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        [self.first.rows(), self.cols]
    }

    /// The columns of a whole panel.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    /// One panel, to the end of its last vector.
    #[inline(always)]
    pub fn padded<S: Isa>(&self, isa: S, panel: usize) -> MatRef<'a, T> {
        assert!(
            self.width == panel_width_of::<T, S>(isa) && panel < self.cols.div_ceil(self.width)
        );
        let cols =
            self.width.min(self.cols - panel * self.width).next_multiple_of(isa.lanes::<T>());
        // SAFETY: the panel exists, and the constructors proved it readable in these vectors, which
        // the width tells.
        unsafe { self.first.moved(panel * self.panel_stride, cols) }
    }

    /// One row of a panel, without its padding.
    #[inline(always)]
    pub(super) fn row(&self, panel: usize, row: usize) -> &'a [T] {
        assert!(row < self.first.rows() && panel * self.width < self.cols);
        let len = self.width.min(self.cols - panel * self.width);
        // SAFETY: the row and the panel exist, and the constructors proved their columns readable.
        unsafe { std::slice::from_raw_parts(self.address(panel, row), len) }
    }

    /// The start of a row of a panel, neither of which need exist.
    #[inline(always)]
    pub(super) fn address(&self, panel: usize, row: usize) -> *const T {
        self.first.address(row, 0).wrapping_add(panel * self.panel_stride)
    }

    #[inline(always)]
    pub(super) fn row_stride(&self) -> isize {
        self.first.strides()[0]
    }

    #[inline(always)]
    pub(super) fn panel_stride(&self) -> usize {
        self.panel_stride
    }

    /// Whether a later address is still in the buffer that the panels are a part of.
    #[inline(always)]
    pub(super) fn buffer_holds(&self, address: *const T) -> bool {
        self.first.buffer_holds(address)
    }
}

/// The length of the buffer that [`pack`] needs.
#[inline]
pub(super) fn packed_len<T>(level: Level, rows: usize, cols: usize) -> usize {
    rows.saturating_mul(cols.next_multiple_of(panel_width::<T>(level)))
}

/// Packs a block of `source` into `buffer`.
#[inline(never)]
pub(super) fn pack<'a, T: Lane>(
    level: Level,
    source: &dyn Source<T>,
    rows: Range<usize>,
    cols: Range<usize>,
    buffer: &'a mut [T],
) -> Result<Panels<'a, T>> {
    let (depth, width) = (rows.len(), panel_width::<T>(level));
    let step = if source.order() == Order::Rows && cols.len() > width { PACK_ROWS } else { depth };
    let (ragged, padded) = (cols.len() % width, cols.len().next_multiple_of(level.lanes::<T>()));
    if padded > cols.len() {
        // These lanes are discarded, but stale subnormals in them would be slow.
        let last = &mut buffer[cols.len() / width * width * depth..][..width * depth];
        last.chunks_exact_mut(width).for_each(|row| row[ragged..].fill(T::default()));
    }
    for p in (0..depth).step_by(step) {
        for j in (0..cols.len()).step_by(width) {
            let (height, used) = (step.min(depth - p), width.min(cols.len() - j));
            let to = MatMut::strided(&mut buffer[j * depth + p * width..], height, used, width);
            read_rows(level, source, rows.start + p, cols.start + j, to)?;
        }
    }
    Ok(Panels::packed(level, buffer, depth * width, depth, cols.len()))
}

/// A right operand packed once, for many products.
pub struct Packed<T> {
    /// Whole panels, one after another.
    buffer: Scratch<T>,
    pub(super) shape: [usize; 2],
    pub(super) level: Level,
}

impl<T: Lane> Packed<T> {
    #[inline(never)]
    pub fn new(source: &dyn Source<T>) -> Result<Self> {
        let (level, [k, n]) = (Level::current(), source.shape());
        let width = panel_width::<T>(level);
        let mut buffer = Scratch::new(packed_len::<T>(level, k, n))?;
        if k > 0 && n > 0 {
            let panels = buffer.mat_mut(n.div_ceil(width), k * width);
            let work = k * width * ELEMENT_WORK;
            Threads::ALL.rows(panels.rows(), work, panels, |run, mut panels, _| {
                let to = panels.as_slice().expect("whole rows of a dense matrix");
                pack(level, source, 0..k, run.start * width..n.min(run.end * width), to).map(drop)
            })?;
        }
        Ok(Self { buffer, shape: [k, n], level })
    }

    /// A block that starts at a panel's first column.
    #[inline]
    pub(super) fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Panels<'_, T> {
        let (k, width) = (self.shape[0], panel_width::<T>(self.level));
        debug_assert!(cols.start.is_multiple_of(width));
        let start = cols.start * k + rows.start * width;
        Panels::packed(self.level, &self.buffer[start..], k * width, rows.len(), cols.len())
    }
}
