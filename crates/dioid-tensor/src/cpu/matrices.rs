//! A tensor as a batch of matrices.

use dioid_cpu::matrix::MatRef;
use smallvec::SmallVec;

use crate::op::Input;
use crate::{Element, Result, bail};

/// More elements than any memory holds. Only a broadcast view has so many, and a product, which
/// reads its operands without copying them, would run for days.
const MOST_ELEMENTS: u64 = 1 << 44;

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
    pub fn new(input: Input<'a>) -> Result<Self> {
        let layout = input.layout();
        let (Some((batch, &shape)), Some(&strides)) =
            (layout.shape().split_last_chunk(), layout.strides().last_chunk())
        else {
            bail!(Shape, "", "shape {:?} has rank below 2", layout.shape());
        };
        if layout.len() as u64 > MOST_ELEMENTS {
            bail!(OutOfMemory, "", "an operand has {} elements; the limit is 2^44", layout.len());
        }
        let batch = batch
            .iter()
            .copied()
            .zip(layout.strides().iter().copied())
            .filter(|(size, _)| *size != 1)
            .collect();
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
    pub fn get(&self, mut index: usize) -> MatRef<'a, T> {
        let mut at = self.offset;
        for &(size, stride) in self.batch.iter().rev() {
            let step;
            (step, index) = if index < size { (index, 0) } else { (index % size, index / size) };
            at = at.wrapping_add_signed(step as isize * stride);
        }
        MatRef::strided(self.data, at, self.shape, self.strides)
    }
}
