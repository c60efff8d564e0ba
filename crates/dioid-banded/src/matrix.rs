//! The banded matrix, and the checks that its operations share.

use dioid_tensor::internal::same_dtype;
use dioid_tensor::{DynTree, Result, Tensor, Tree, bail};

use crate::band::Band;
use crate::batch::BroadcastBatch;

/// A batch of `n × n` matrices that store `lu` diagonals above the main one and `ld` below it.
///
/// The data has shape `[.., n, lu + ld + 1]` and holds one matrix column in each row, top to bottom:
/// `data[.., c, s] = M[c + s - lu, c]`. With `lu = 1` and `ld = 2`:
///
/// ```text
/// data =  *  2  3  4        M =  2  5  .  .
///         5  6  7  8             3  6  9  .
///         9 10 11  *             4  7 10 13
///        13 14  *  *             .  8 11 14
/// ```
///
/// - A slot outside the matrix (`*`) is ignored in inputs and cotangents, whatever it holds. It is
///   the semiring's zero in every result, and 0 in every gradient.
/// - An entry outside the band (`.`) reads as the semiring's zero but forms no terms, so a NaN or an
///   infinity spreads only where it meets a stored entry.
/// - `lu` or `ld` may be negative, and may reach past the matrix. Neither is ever clipped.
///
/// It is a [`Tree`] whose one leaf is the data, so it can be tracked, differentiated and optimised.
///
/// ```
/// use dioid_banded::{Banded, Semiring, Tensor};
///
/// let data = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, f32::NAN], [2, 2])?;
/// let lower = Banded::new(data, 0, 1)?;
/// assert_eq!((lower.lu(), lower.ld(), lower.data().shape()), (0, 1, &[2, 2][..]));
/// assert_eq!(lower.to_dense(&Semiring::REAL)?.to_vec::<f32>()?, [1.0, 0.0, 2.0, 3.0]);
/// # Ok::<(), dioid_banded::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Banded {
    pub(crate) data: Tensor,
    pub(crate) band: Band,
}

impl Banded {
    /// The matrices whose columns are the rows of `data [.., n, lu + ld + 1]`. Nothing is copied.
    ///
    /// # Errors
    /// If `lu + ld + 1` is below 1 or is not the last size, the rank is below 2, or the dtype is not
    /// a float.
    pub fn new(data: Tensor, lu: isize, ld: isize) -> Result<Self> {
        let op = "Banded::new";
        let matrix = Self { data, band: Band::new(op, lu as i128, ld as i128)? };
        matrix.checked_size(op, "data")?;
        Ok(matrix)
    }

    /// The stored entries, `[.., n, lu + ld + 1]`.
    pub fn data(&self) -> &Tensor {
        &self.data
    }

    /// The number of diagonals above the main one. It is negative if the band starts below that.
    pub fn lu(&self) -> isize {
        self.band.lu()
    }

    /// The number of diagonals below the main one. It is negative if the band ends above that.
    pub fn ld(&self) -> isize {
        self.band.ld()
    }

    /// The size `n`, if the data fits the band. Every operation asks, because [`Tree`] lets any
    /// tensor take the data's place.
    pub(crate) fn checked_size(&self, op: &str, name: &str) -> Result<usize> {
        let ([n, slots], width) = (matrix_shape(op, name, &self.data)?, self.band.width());
        if slots != width {
            let (shape, [lu, ld]) = (self.data.shape(), self.band.sides());
            bail!(
                Shape,
                op,
                "{name} {shape:?} has {slots} slots a row, but lu = {lu} and ld = {ld} make {width} diagonals"
            );
        }
        Ok(n)
    }

    /// Checks `self` and `rhs` as the operands of `op`, and gives their size and batch.
    pub(crate) fn checked_pair(&self, op: &str, rhs: &Self) -> Result<(usize, BroadcastBatch)> {
        let (m, n) = (self.checked_size(op, "lhs")?, rhs.checked_size(op, "rhs")?);
        if m != n {
            bail!(Shape, op, "lhs has matrices of size {m} but rhs has matrices of size {n}");
        }
        same_dtype(op, ("lhs", self.data.dtype()), ("rhs", rhs.data.dtype()))?;
        Ok((n, BroadcastBatch::new(op, self.data.shape(), rhs.data.shape())?))
    }
}

impl Tree for Banded {
    fn to_dyn(&self) -> DynTree {
        self.data.to_dyn()
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        Ok(Self { data: self.data.rebuild(tree)?, band: self.band })
    }

    fn same_settings(&self, other: &Self) -> bool {
        self.band == other.band
    }
}

/// The last two sizes of the argument `name`, which must be a batch of float matrices.
pub(crate) fn matrix_shape(op: &str, name: &str, x: &Tensor) -> Result<[usize; 2]> {
    let Some(&last) = x.shape().last_chunk() else {
        bail!(Shape, op, "{name} {:?} has rank {}, but needs at least 2", x.shape(), x.rank());
    };
    if !x.dtype().is_float() {
        bail!(DType, op, "{name} is {}, but must be a float", x.dtype());
    }
    Ok(last)
}
