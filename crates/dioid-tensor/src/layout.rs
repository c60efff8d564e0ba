//! Shapes and strides.
//!
//! A layout starts out contiguous or with given strides, and is then checked against overflow and against
//! its buffer. Every other layout is derived here and reaches only elements that its parent does, so
//! offsets computed from one cannot overflow or leave the buffer.

use smallvec::{SmallVec, smallvec};

use crate::{DType, Result, bail};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 64;

/// A shape, held inline up to rank 6.
pub type Dims = SmallVec<[usize; 6]>;

/// Where each element of a tensor lies in its buffer.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Dims,
    strides: SmallVec<[isize; 6]>,
    offset: usize,
}

// A `SmallVec` clones element by element, which would be most of the cost of cloning a tensor.
impl Clone for Layout {
    fn clone(&self) -> Self {
        let Self { shape, strides, offset } = self;
        Self {
            shape: Dims::from_slice(shape),
            strides: SmallVec::from_slice(strides),
            offset: *offset,
        }
    }
}

/// Evenly spaced indices along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub axis: usize,
    pub start: usize,
    pub step: isize,
    pub len: usize,
}

impl Layout {
    /// The row-major layout of `shape`.
    pub fn contiguous(op: &str, shape: &[usize]) -> Result<Self> {
        if shape.len() > MAX_RANK {
            bail!(Shape, op, "rank {} is above the limit of {MAX_RANK}", shape.len());
        }
        let (mut strides, mut stride) = (smallvec![0; shape.len()], 1isize);
        for (slot, &size) in strides.iter_mut().zip(shape).rev() {
            *slot = stride;
            // Empty axes count as 1, so that every product of sizes is known to fit.
            let Some(next) =
                isize::try_from(size.max(1)).ok().and_then(|size| stride.checked_mul(size))
            else {
                bail!(OutOfMemory, op, "the number of elements of shape {shape:?} overflows");
            };
            stride = next;
        }
        Ok(Self { shape: Dims::from_slice(shape), strides, offset: 0 })
    }

    /// The view with these strides of a buffer that starts at its lowest element, and the number of elements
    /// from there to its highest. Their bytes are known to fit an `isize`.
    pub(crate) fn spanning(
        op: &str,
        shape: &[usize],
        strides: &[isize],
        dtype: DType,
    ) -> Result<(Self, usize)> {
        let contiguous = Self::contiguous(op, shape)?;
        if strides.len() != shape.len() {
            bail!(Shape, op, "shape {shape:?} and strides {strides:?} differ in length");
        }
        if contiguous.len() == 0 {
            return Ok((contiguous, 0));
        }
        let mut axes = shape.iter().zip(strides);
        let span = axes.try_fold(1usize, |span, (size, stride)| {
            span.checked_add((size - 1).checked_mul(stride.unsigned_abs())?)
        });
        let Some(span) = span.filter(|&span| span <= isize::MAX as usize / dtype.size()) else {
            bail!(Shape, op, "the extent of shape {shape:?} with strides {strides:?} overflows");
        };
        Ok((contiguous.strided(strides, 0).rebased(), span))
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The place of the first element.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The part of the buffer that holds the elements in row-major order, if one does.
    #[inline]
    pub fn range(&self) -> Option<std::ops::Range<usize>> {
        let (mut len, mut dense) = (1, true);
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            dense &= size == 1 || stride == len as isize;
            len *= size;
        }
        if len == 0 { Some(0..0) } else { dense.then_some(self.offset..self.offset + len) }
    }

    /// The same view, of a buffer that starts at its lowest element.
    pub fn rebased(&self) -> Self {
        let axes = self.shape.iter().zip(&self.strides).filter(|_| self.len() > 0);
        let offset = axes.map(|(&size, &stride)| (size - 1) * stride.min(0).unsigned_abs()).sum();
        Self { offset, ..self.clone() }
    }

    /// The first `rows` indices of the first axis, or with `None` the first one without that axis.
    pub fn leading(&self, rows: Option<usize>) -> Self {
        let mut leading = self.slice(Region { axis: 0, start: 0, step: 1, len: rows.unwrap_or(1) });
        if rows.is_none() {
            leading.shape.remove(0);
            leading.strides.remove(0);
        }
        leading
    }

    /// These ranges of the first axes, each of which lies inside its axis.
    pub fn block(&self, ranges: &[std::ops::Range<usize>]) -> Self {
        ranges.iter().enumerate().fold(self.clone(), |layout, (axis, range)| {
            layout.slice(Region { axis, start: range.start, step: 1, len: range.len() })
        })
    }

    /// This shape, at other places, all of which the caller knows to lie in the buffer. Other libraries allow
    /// any stride where no step is taken, so those stay as they are.
    pub(crate) fn strided(&self, strides: &[isize], offset: usize) -> Self {
        let axes = self.shape.iter().zip(strides).zip(&self.strides);
        let strides = axes.map(|((&size, &given), &own)| if size > 1 { given } else { own });
        Self { shape: self.shape.clone(), strides: strides.collect(), offset }
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// `region` lies inside its axis.
    pub(crate) fn slice(&self, region: Region) -> Self {
        let (mut sliced, stride) = (self.clone(), self.strides[region.axis]);
        sliced.shape[region.axis] = region.len;
        if region.len > 0 && self.len() > 0 {
            sliced.offset = self.offset.wrapping_add_signed(region.start as isize * stride);
            if region.len > 1 {
                sliced.strides[region.axis] *= region.step;
            }
        }
        sliced
    }

    /// `shape` is a checked shape that this one broadcasts to.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides: SmallVec<_> = smallvec![0; shape.len()];
        let own = self.shape.iter().zip(&self.strides).rev();
        for (slot, (&size, &stride)) in strides.iter_mut().rev().zip(own) {
            *slot = if size == 1 { 0 } else { stride };
        }
        Self { shape: Dims::from_slice(shape), strides, offset: self.offset }
    }

    /// The same elements in the same order as `target`, which is contiguous and as large, if no
    /// copy is needed for that.
    pub(crate) fn reshape(&self, target: &Self) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..target.clone() };
        if self.range().is_some() {
            return Some(reshaped);
        }
        // Each new axis must fall within one run of the old ones.
        let mut runs = self.runs().into_iter().rev();
        let (mut left, mut stride) = (1, 0isize);
        for (slot, &size) in reshaped.strides.iter_mut().zip(target.shape()).rev() {
            if size > 1 && left == 1 {
                (left, stride) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            *slot = stride;
            (left, stride) = (left / size, stride.wrapping_mul(size as isize));
        }
        Some(reshaped)
    }

    /// Sizes and strides with axes of size 1 dropped, and neighbours that step evenly merged.
    pub(crate) fn runs(&self) -> SmallVec<[(usize, isize); 6]> {
        let mut runs = SmallVec::<[(usize, isize); 6]>::new();
        for (&size, &stride) in self.shape.iter().zip(&self.strides).filter(|(size, _)| **size != 1)
        {
            match runs.last_mut() {
                Some(outer) if stride.checked_mul(size as isize) == Some(outer.1) => {
                    *outer = (outer.0 * size, stride)
                }
                _ => runs.push((size, stride)),
            }
        }
        runs
    }
}

/// The shape that `a` and `b` broadcast to, as in NumPy, or the two sizes that clash.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Dims, (usize, usize)> {
    let mut shape = Dims::from_slice(if a.len() >= b.len() { a } else { b });
    for (slot, (&x, &y)) in shape.iter_mut().rev().zip(a.iter().rev().zip(b.iter().rev())) {
        *slot = match (x, y) {
            _ if x == y || y == 1 => x,
            (1, _) => y,
            _ => return Err((x, y)),
        };
    }
    Ok(shape)
}

/// The index of `axis`, which counts from the end if it is negative.
pub fn resolve_axis(op: &str, axis: isize, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as isize } else { axis };
    if index < 0 || index >= rank as isize {
        bail!(Shape, op, "axis {axis} is out of range for rank {rank}");
    }
    Ok(index as usize)
}

/// The products of the sizes before `axis`, of `axis` itself, and of those after it.
pub fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}
