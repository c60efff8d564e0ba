//! Batch axes that broadcast, as arithmetic on the indices of matrices.

use dioid_tensor::internal::Dims;
use dioid_tensor::{Result, bail};

/// The batch axes of two operands, aligned. An *item* is one matrix of the result.
///
/// The counts and indices may be asked for only when the result has elements, which bounds them.
#[derive(Clone, Debug)]
pub struct BroadcastBatch {
    shape: Dims,
    operands: [Dims; 2],
}

impl BroadcastBatch {
    /// Aligns all but the last two axes of two shapes.
    pub fn new(op: &str, lhs: &[usize], rhs: &[usize]) -> Result<Self> {
        let rank = lhs.len().max(rhs.len());
        let operands: [Dims; 2] = [lhs, rhs].map(|shape| {
            let missing = std::iter::repeat_n(1, rank - shape.len());
            missing.chain(shape.iter().copied()).take(rank - 2).collect()
        });
        let mut shape = Dims::new();
        for (&x, &y) in operands[0].iter().zip(&operands[1]) {
            if x != y && x != 1 && y != 1 {
                bail!(
                    Shape,
                    op,
                    "the batch axes of lhs {lhs:?} and rhs {rhs:?} do not broadcast: sizes {x} and {y} differ"
                );
            }
            shape.push(if x == 1 { y } else { x });
        }
        Ok(Self { shape, operands })
    }

    /// The same batch with the operands exchanged.
    pub fn swapped(mut self) -> Self {
        self.operands.reverse();
        self
    }

    /// The shape of a result whose matrices are stored as `last`.
    pub fn shape_with(&self, last: [usize; 2]) -> Dims {
        self.shape.iter().copied().chain(last).collect()
    }

    pub fn items(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of matrices in one operand.
    pub fn matrices(&self, operand: usize) -> usize {
        self.operands[operand].iter().product()
    }

    /// Whether some matrix of an operand serves several items.
    pub fn broadcasts(&self) -> bool {
        self.operands[0] != self.operands[1]
    }

    /// The matrix of an operand that `item` reads.
    pub fn matrix_of(&self, operand: usize, mut item: usize) -> usize {
        if !self.broadcasts() {
            return item;
        }
        let (mut matrix, mut stride) = (0, 1);
        for (&size, &own) in self.shape.iter().zip(&self.operands[operand]).rev() {
            matrix += item % size % own * stride;
            (item, stride) = (item / size, stride * own);
        }
        matrix
    }

    /// The items that read one matrix of an operand, in order.
    pub fn readers(&self, operand: usize, matrix: usize) -> impl Iterator<Item = usize> {
        (0..self.items() / self.matrices(operand)).map(move |reader| {
            // Each axis takes its digit from the matrix's index, or from the reader's if it broadcasts.
            let (mut digits, mut item, mut stride) = ([matrix, reader], 0, 1);
            for (&size, &own) in self.shape.iter().zip(&self.operands[operand]).rev() {
                let digits = &mut digits[usize::from(own != size)];
                item += *digits % size * stride;
                (*digits, stride) = (*digits / size, stride * size);
            }
            item
        })
    }
}
