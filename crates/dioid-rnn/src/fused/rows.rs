//! Scratch matrices, and sums of their rows.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::{self, Level, Real, Vector};
use dioid_cpu::{dispatch, float::Float};

use super::pitch;

/// A scratch matrix whose rows start on cache lines, in different cache sets.
pub struct Rows<T> {
    values: Scratch<T>,
    rows: usize,
    cols: usize,
}

impl<T: Real> Rows<T> {
    /// Room whose contents are unspecified.
    pub fn new(rows: usize, cols: usize) -> memory::Result<Self> {
        let values = Scratch::matrix(if cols == 0 { 0 } else { rows }, pitch::<T>(cols))?;
        Ok(Self { values, rows, cols })
    }

    pub fn zeros(rows: usize, cols: usize) -> memory::Result<Self> {
        let mut zeros = Self::new(rows, cols)?;
        zeros.values.fill(T::zero());
        Ok(zeros)
    }

    fn stride(&self) -> usize {
        if self.cols == 0 { 0 } else { pitch::<T>(self.cols) }
    }

    /// The first `rows` rows.
    #[inline]
    pub fn top(&self, rows: usize) -> MatRef<'_, T> {
        MatRef::strided(&self.values, 0, [rows, self.cols], [self.stride() as isize, 1])
    }

    /// The first `rows` rows.
    #[inline]
    pub fn top_mut(&mut self, rows: usize) -> MatMut<'_, T> {
        let stride = self.stride();
        MatMut::strided(&mut self.values, rows, self.cols, stride)
    }

    #[inline]
    pub fn all_mut(&mut self) -> MatMut<'_, T> {
        self.top_mut(self.rows)
    }
}

/// An output that is summed in the wide type, and rounded once.
pub struct Total<'a, F: Float> {
    out: &'a mut [F],
    wide: Option<Scratch<F::Wide>>,
}

impl<'a, F: Float> Total<'a, F> {
    /// The sums start as `out` is if they lie in it, and otherwise at zero.
    pub fn new(out: &'a mut [F]) -> memory::Result<Self> {
        let narrow = F::as_wide_slice(out).is_none();
        let wide = narrow.then(|| Scratch::filled(out.len(), F::Wide::default())).transpose()?;
        Ok(Self { out, wide })
    }

    pub fn sums(&mut self) -> &mut [F::Wide] {
        match &mut self.wide {
            Some(wide) => wide,
            None => F::as_wide_slice_mut(self.out).unwrap_or_default(),
        }
    }

    pub fn round(self) {
        if let Some(wide) = &self.wide {
            F::narrow_slice(wide, self.out);
        }
    }
}

/// Copies each row of `from` to the start of that of `to`.
pub fn copy_rows<T: Real>(from: MatRef<'_, T>, to: &mut MatMut<'_, T>) {
    for i in 0..from.rows() {
        to.row(i)[..from.cols()].copy_from_slice(from.row(i));
    }
}

/// `sums += row` for each row of `terms`.
pub fn add_rows<T: Real>(level: Level, terms: MatRef<'_, T>, sums: &mut [T]) {
    dispatch!(level, |isa| {
        for i in 0..terms.rows() {
            simd::update(
                isa,
                [terms.row(i)],
                sums,
                #[inline(always)]
                |sum: Vector<T, _>, [term]| sum + term,
            );
        }
    });
}
