//! Conversions to and from the arrays of ndarray 0.17.

use std::cmp::Reverse;

use ndarray::{Array, ArrayView, Dimension, ShapeBuilder, ShapeError, StrideShape};

use crate::dtype::{Stored, Values};
use crate::layout::Layout;
use crate::{Device, Element, Error, ErrorKind, Result, Scope, Tensor, bail};

const OP: &str = "try_from";

/// Takes over the array's memory, whatever its strides. It needs the `ndarray-0_17` feature.
///
/// ```
/// use dioid_tensor::Tensor;
/// use ndarray::{Array2, ArrayView2, array};
///
/// let x = Tensor::try_from(array![[1.0f32, 2.0], [3.0, 4.0]].reversed_axes())?;
/// assert_eq!(ArrayView2::<f32>::try_from(&x.flip(0)?)?, array![[2.0, 4.0], [1.0, 3.0]]);
/// assert_eq!(Array2::<f32>::try_from(x.matmul(&x)?)?, array![[7.0, 15.0], [10.0, 22.0]]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
///
/// # Errors
/// If the rank is above 64.
impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for Tensor {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Self> {
        let (layout, strides) = (Layout::contiguous(OP, array.shape())?, array.strides().to_vec());
        let (values, first) = array.into_raw_vec_and_offset();
        let layout = first.map_or(layout.clone(), |first| layout.strided(&strides, first));
        let buffer = Stored::wrap(Values::from_vec(values)).shared();
        Ok(Self::new(buffer, layout, T::DTYPE, Device::CPU))
    }
}

impl<'env> Scope<'env> {
    /// A view of ndarray as a tensor. It needs the `ndarray-0_17` feature.
    ///
    /// The elements are borrowed if they lie side by side, in any order of axes and directions. A view with
    /// gaps is copied, because another view may be writing in those.
    ///
    /// ```
    /// let matrix = ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
    /// let sums = dioid_tensor::borrowing(|scope| scope.array(matrix.t())?.sum(1))?;
    /// assert_eq!(sums.to_vec::<f32>()?, [4.0, 6.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the rank is above 64, or a copy is too large to allocate.
    pub fn array<T: Element, D: Dimension>(&self, view: ArrayView<'env, T, D>) -> Result<Tensor> {
        let mut stored = view.clone();
        for axis in (0..view.ndim()).filter(|&axis| view.strides()[axis] == 0 && !view.is_empty()) {
            stored.collapse_axis(ndarray::Axis(axis), 0);
        }
        match stored.to_slice_memory_order() {
            Some(values) => self.strided(values, view.shape(), view.strides()),
            None => Tensor::try_from(view),
        }
    }
}

/// Copies the view's elements. [`Scope::array`] borrows them.
///
/// # Errors
/// If the rank is above 64, or the copy is too large to allocate.
impl<T: Element, D: Dimension> TryFrom<ArrayView<'_, T, D>> for Tensor {
    type Error = Error;

    fn try_from(view: ArrayView<'_, T, D>) -> Result<Self> {
        let mut values = dioid_cpu::memory::with_capacity(view.len())
            .map_err(|error| Error::from(error).in_op(OP))?;
        match view.as_slice() {
            Some(all) => values.extend_from_slice(all),
            None => view.iter().for_each(|&value| values.push(value)),
        }
        Self::from_values(OP, Values::from_vec(values), view.shape())
    }
}

/// Borrows the elements of any view, without a copy.
///
/// # Errors
/// If the dtype or the rank is another, or the tensor is a stand-in or is not on the CPU.
impl<'a, T: Element, D: Dimension> TryFrom<&'a Tensor> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(x: &'a Tensor) -> Result<Self> {
        if !x.device.is_cpu() {
            bail!(Device, OP, "the tensor is on {}; move it with `to_device`", x.device);
        }
        let values = x.read(OP)?.data::<T>().map_err(|error| error.in_op(OP))?;
        let lowest = if x.is_empty() { 0 } else { x.layout.offset() - x.layout.rebased().offset() };
        Self::from_shape(shape_of(&x.layout)?, &values[lowest..]).map_err(misfit)
    }
}

/// Takes over the tensor's memory if it has no other owner and the tensor covers it, in any order of axes
/// and directions. Otherwise the elements are copied, from any device.
///
/// # Errors
/// If the dtype or the rank is another, the tensor is a stand-in, or a copy is too large to allocate.
impl<T: Element, D: Dimension> TryFrom<Tensor> for Array<T, D> {
    type Error = Error;

    fn try_from(mut x: Tensor) -> Result<Self> {
        let (mut shape, strides) =
            (shape_of(&Layout::contiguous(OP, x.shape())?)?, x.layout.strides());
        let mut axes: Vec<_> = (0..x.rank()).collect();
        axes.sort_by_key(|&axis| Reverse(strides[axis].unsigned_abs()));
        let forwards: Vec<_> = strides.iter().map(|stride| stride.abs()).collect();
        let lowest = x.layout.offset().saturating_sub(x.layout.rebased().offset());
        let as_stored = x.layout.strided(&forwards, lowest).permute(&axes);
        if as_stored.range().is_some() {
            shape = shape_of(&std::mem::replace(&mut x.layout, as_stored))?;
        }
        Self::from_shape_vec(shape, x.into_vec()?).map_err(misfit)
    }
}

fn shape_of<D: Dimension>(layout: &Layout) -> Result<StrideShape<D>> {
    let (shape, rank) = (layout.shape(), layout.shape().len());
    if let Some(due) = D::NDIM.filter(|&due| due != rank) {
        bail!(Shape, OP, "the tensor {shape:?} has rank {rank}, but the array has {due}");
    }
    let (mut sizes, mut strides) = (D::zeros(rank), D::zeros(rank));
    for (axis, (&size, &stride)) in shape.iter().zip(layout.strides()).enumerate() {
        (sizes[axis], strides[axis]) =
            (size, if layout.len() > 0 && size > 1 { stride as usize } else { 0 });
    }
    Ok(if layout.len() == 0 { sizes.into() } else { sizes.strides(strides) })
}

fn misfit(error: ShapeError) -> Error {
    Error::new(ErrorKind::Shape, OP, error.to_string())
}
