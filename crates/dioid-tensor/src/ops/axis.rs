//! The argument of every reduction.

use crate::layout::{Dims, resolve_axis};
use crate::{Result, Tensor};

/// The axis that a reduction runs along.
///
/// A plain integer converts to one, and the result then lacks that axis.
///
/// ```
/// use dioid_tensor::{Axis, DType, Tensor};
///
/// let x = Tensor::ones([2, 3], DType::F32)?;
/// assert_eq!(x.sum(-1)?.shape(), [2]);
/// assert_eq!(x.sum(Axis::keepdim(-1))?.shape(), [2, 1]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    index: isize,
    keepdim: bool,
}

impl Axis {
    /// An axis that the result keeps, with size 1.
    pub const fn keepdim(index: isize) -> Self {
        Self { index, keepdim: true }
    }

    /// The number that was given.
    #[doc(hidden)]
    pub fn index(self) -> isize {
        self.index
    }

    /// The axis's place in `shape`, and the shape of the result.
    #[doc(hidden)]
    pub fn resolve(self, op: &str, shape: &[usize]) -> Result<(usize, Dims)> {
        let (axis, mut reduced) =
            (resolve_axis(op, self.index, shape.len())?, Dims::from_slice(shape));
        reduced[axis] = 1;
        if !self.keepdim {
            reduced.remove(axis);
        }
        Ok((axis, reduced))
    }

    /// The same axis of `shape`, after a new first one.
    pub(super) fn after_steps(self, shape: &[usize]) -> Result<Self> {
        Ok(Self { index: resolve_axis("", self.index, shape.len())? as isize + 1, ..self })
    }

    /// A result of the reduction, with the axis in place.
    pub(super) fn restore(self, reduced: Tensor) -> Result<Tensor> {
        if self.keepdim { Ok(reduced) } else { reduced.unsqueeze(self.index) }
    }
}

macro_rules! axis_from {
    ($($t:ty),+) => {$(
        impl From<$t> for Axis {
            fn from(index: $t) -> Self {
                Self { index: index.try_into().unwrap_or(isize::MAX), keepdim: false }
            }
        }
    )+};
}

axis_from!(isize, usize, i32);
