//! Reading and writing tensors a row at a time, in the wide type.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::{self, Level, Real, Vector};
use dioid_cpu::{dispatch, float::Float};
use dioid_tensor::Result;
use dioid_tensor::internal::{FloatElement, Matrices};
use dioid_tensor::op::Input;

use super::pitch;
use super::schedule::Place;

/// A view of rank 3, whose first two axes are a row and a step.
pub struct Sequence<'a, F> {
    matrices: Matrices<'a, F>,
    time_major: bool,
}

impl<'a, F: FloatElement> Sequence<'a, F> {
    pub fn new(input: Input<'a>, time_major: bool) -> Result<Self> {
        Ok(Self { matrices: Matrices::new(input)?, time_major })
    }

    /// States `[D, B, H]`, with the direction in place of the step.
    pub fn of_states(input: Input<'a>) -> Result<Self> {
        Self::new(input, true)
    }

    /// Fills a row of `to` for each place.
    pub fn gather(&self, places: &[Place], mut to: MatMut<'_, F::Wide>) {
        for (i, place) in places.iter().enumerate() {
            self.read(place.row, place.time, 0, to.row(i));
        }
    }

    /// Puts one direction's states of the rows in `order` at the start of the rows of `to`.
    pub fn read_states(
        &self,
        order: &[usize],
        direction: usize,
        units: usize,
        to: &mut Rows<F::Wide>,
    ) {
        for (rank, &row) in order.iter().enumerate() {
            self.read(row, direction, 0, &mut to.all_mut().row(rank)[..units]);
        }
    }

    /// Fills `to` from the last axis, starting at `start`.
    #[inline]
    pub fn read(&self, row: usize, step: usize, start: usize, to: &mut [F::Wide]) {
        let (outer, inner) = if self.time_major { (step, row) } else { (row, step) };
        let from = self.matrices.get(outer).block(inner..inner + 1, start..start + to.len());
        match from.strides()[1] {
            _ if to.is_empty() => {}
            1 => F::widen_slice(from.row(0), to),
            0 => to.fill(from.get(0, 0).widen()),
            _ => to.iter_mut().enumerate().for_each(|(j, slot)| *slot = from.get(0, j).widen()),
        }
    }
}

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
