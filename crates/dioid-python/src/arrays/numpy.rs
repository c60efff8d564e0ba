//! NumPy's arrays.

use dioid::{DType, Error, ErrorKind, Result, Tensor, bf16, f16};
use numpy::ndarray::Array2;
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::intern;
use pyo3::prelude::*;

use crate::dtypes;
use crate::error::exception;

/// The array where it lies, or a copy if it is misaligned or has the other byte order. An error calls it the
/// argument `name` of `op`.
pub fn borrow(op: &str, name: &str, array: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let (py, array) = (array.py(), array.cast::<PyUntypedArray>()?);
    let descriptor = array.dtype();
    let dtype = dtype_of(op, name, &descriptor)?;
    // SAFETY: the pointer is that of a live array.
    let first = unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data };

    let size = dtype.size() as isize;
    let is_aligned = first.addr().is_multiple_of(dtype.size())
        && array
            .shape()
            .iter()
            .zip(array.strides())
            .all(|(&len, step)| len < 2 || step % size == 0);
    if !array.is_empty() && (!is_aligned || descriptor.is_native_byteorder() == Some(false)) {
        let native = descriptor.call_method1(intern!(py, "newbyteorder"), ("=",))?;
        return borrow(op, name, &array.call_method1(intern!(py, "astype"), (native,))?);
    }
    let strides: Vec<_> = array.strides().iter().map(|step| step / size).collect();
    let owner = array.clone().unbind();
    // SAFETY: an array's elements lie in one buffer, which NumPy neither frees nor moves while `owner` refers
    // to the array.
    unsafe { Tensor::from_raw_parts(first.cast(), dtype, array.shape(), &strides, owner) }
        .map_err(exception)
}

fn dtype_of(op: &str, name: &str, descriptor: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    // Asking for a dtype's name takes longer than a small product.
    Ok(match (descriptor.kind(), descriptor.itemsize()) {
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'i', 8) => DType::I64,
        (b'b', 1) => DType::Bool,
        _ => {
            let own = descriptor.getattr(intern!(descriptor.py(), "name"))?;
            dtypes::parse(op, name, own.extract()?).map_err(exception)?
        }
    })
}

type IntoArray = dyn for<'py> FnOnce(Python<'py>) -> PyResult<Bound<'py, PyAny>> + Send;

/// A result in contiguous memory that nothing else shares.
pub struct Fresh(Box<IntoArray>);

impl Fresh {
    /// Takes over the tensor's memory, or copies it if it is shared or in another order.
    pub fn new(tensor: Tensor) -> Result<Self> {
        match tensor.dtype() {
            DType::F32 => Self::of::<f32>(tensor),
            DType::F64 => Self::of::<f64>(tensor),
            DType::F16 => Self::of::<f16>(tensor),
            DType::BF16 => Self::of::<bf16>(tensor),
            DType::Bool => Self::of::<bool>(tensor),
            DType::I64 => Self::of::<i64>(tensor),
            DType::I32 => Self::of::<i32>(tensor),
            DType::I16 => Self::of::<i16>(tensor),
            DType::I8 => Self::of::<i8>(tensor),
            DType::U16 => Self::of::<u16>(tensor),
            DType::U8 => Self::of::<u8>(tensor),
            other => Err(Error::new(ErrorKind::DType, "", format!("NumPy lacks {other}"))),
        }
    }

    fn of<T: dioid::Element + numpy::Element>(tensor: Tensor) -> Result<Self> {
        let (shape, values) = (tensor.shape().to_vec(), tensor.into_vec::<T>()?);
        Ok(Self(Box::new(|py| match shape[..] {
            // Reshaping makes a second array, which is a tenth of the time of a small product.
            [rows, cols] if rows * cols > 0 => {
                let matrix =
                    Array2::from_shape_vec((rows, cols), values).expect("the shape's own values");
                Ok(matrix.into_pyarray(py).into_any())
            }
            _ => Ok(values.into_pyarray(py).reshape(shape)?.into_any()),
        })))
    }

    pub fn into_array(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        (self.0)(py)
    }
}
