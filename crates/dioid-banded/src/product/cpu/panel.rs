//! The packed form of a tile.

use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{MAX_LANES, Real};

/// Widths are multiples of this, so that kernels see only whole vectors, at any SIMD level.
pub const ALIGN: usize = MAX_LANES;

/// Some lines of equal width, each aligned to a cache line.
pub struct LinePanel<T> {
    /// The lines, and the gaps after them.
    pub values: Scratch<T>,
    pub lines: usize,
    pub width: usize,
    /// The distance between lines in `values`. Equal widths have equal pitches.
    pub pitch: usize,
}

impl<T: Real> LinePanel<T> {
    /// A panel with unspecified contents.
    pub fn new(lines: usize, width: usize) -> Result<Self> {
        debug_assert!(width.is_multiple_of(ALIGN));
        // An odd number of cache lines spreads a column over all the cache's sets.
        let pitch = width | (64 / size_of::<T>());
        Ok(Self { values: Scratch::matrix(lines, pitch)?, lines, width, pitch })
    }

    pub fn zeros(lines: usize, width: usize) -> Result<Self> {
        let mut panel = Self::new(lines, width)?;
        panel.values.fill(T::zero());
        Ok(panel)
    }

    #[inline(always)]
    pub fn line(&self, line: usize) -> &[T] {
        &self.values[line * self.pitch..][..self.width]
    }

    #[inline(always)]
    pub fn line_mut(&mut self, line: usize) -> &mut [T] {
        &mut self.values[line * self.pitch..][..self.width]
    }

    /// The matrix with one row for each line.
    pub fn view_mut(&mut self) -> MatMut<'_, T> {
        MatMut::strided(&mut self.values, self.lines, self.width, self.pitch)
    }
}
