//! Reading and writing tensors a row at a time, in the wide type.

use dioid_cpu::matrix::MatMut;
use dioid_tensor::Result;
use dioid_tensor::internal::{FloatElement, Matrices};
use dioid_tensor::op::Input;

use super::rows::Rows;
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
        width: usize,
        to: &mut Rows<F::Wide>,
    ) {
        for (rank, &row) in order.iter().enumerate() {
            self.read(row, direction, 0, &mut to.all_mut().row(rank)[..width]);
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
