//! A tensor as a batch of matrices.

use std::ops::Range;

use dioid_cpu::contract::{Interleaved, Order, Widened};
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use smallvec::SmallVec;

use crate::dtype::FloatElement;
use crate::op::Input;
use crate::{Element, Result, bail};

/// The matrices in the last two axes of a view, in row-major order of the others.
pub struct Matrices<'a, T> {
    data: &'a [T],
    offset: usize,
    batch: SmallVec<[(usize, isize); 6]>,
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<'a, T: Element> Matrices<'a, T> {
    /// The matrices of `input`, whose rank is at least 2.
    #[inline(never)]
    pub fn new(input: Input<'a>) -> Result<Self> {
        let layout = input.layout();
        let (Some((batch, &shape)), Some(&strides)) =
            (layout.shape().split_last_chunk(), layout.strides().last_chunk())
        else {
            bail!(Shape, "", "shape {:?} has rank below 2", layout.shape());
        };
        input.check_readable()?;
        let axes = batch.iter().copied().zip(layout.strides().iter().copied());
        let batch = axes.filter(|(size, _)| *size != 1).collect();
        Ok(Self { data: input.data()?, offset: layout.offset(), batch, shape, strides })
    }

    /// The number of matrices.
    pub fn count(&self) -> usize {
        self.batch.iter().map(|(size, _)| size).product()
    }

    /// The rows and the columns of each.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// One matrix.
    #[inline]
    pub fn get(&self, index: usize) -> MatRef<'a, T> {
        MatRef::strided(self.data, self.start(index), self.shape, self.strides)
    }

    #[inline]
    fn start(&self, mut index: usize) -> usize {
        let mut at = self.offset;
        for &(size, stride) in self.batch.iter().rev() {
            let step;
            (step, index) = if index < size { (index, 0) } else { (index % size, index / size) };
            at = at.wrapping_add_signed(step as isize * stride);
        }
        at
    }
}

impl<F: FloatElement> Matrices<'_, F> {
    /// Widens up to one vector's worth of matrices into the lanes of `to`.
    #[inline(never)]
    pub fn interleave(
        &self,
        items: Range<usize>,
        to: &mut Interleaved<F::Wide>,
    ) -> memory::Result<()> {
        let (first, [rows, cols]) = (self.get(items.start), self.shape);
        let (size, step) = self.batch.last().copied().unwrap_or((1, 0));
        let order = [(first, Order::Rows), (first.t(), Order::Cols)]
            .into_iter()
            .find(|(matrix, _)| matrix.as_slice().is_some());
        if let Some((_, order)) = order.filter(|_| items.start % size + items.len() <= size) {
            let start = self.start(items.start);
            let flat = MatRef::strided(self.data, start, [items.len(), rows * cols], [step, 1]);
            return to.load(&Widened(flat), order);
        }
        let mut flat = Scratch::matrix(items.len(), rows * cols)?;
        for (item, flat) in items.clone().zip(flat.chunks_exact_mut(rows * cols)) {
            let matrix = self.get(item);
            for (i, row) in flat.chunks_exact_mut(cols).enumerate() {
                row.iter_mut().enumerate().for_each(|(j, slot)| *slot = matrix.get(i, j).widen());
            }
        }
        to.load(&flat.mat(items.len(), rows * cols), Order::Rows)
    }
}
