//! The tensors of any framework that speaks DLPack.

use dioid::{DType, Destination, Device, Result, Tensor};
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDeviceType};
use dlpark::python::{ImportedDlpack, from_dlpack};
use dlpark::{DlpackFlags, TensorRef};
use pyo3::exceptions::{PyNotImplementedError, PyValueError};
use pyo3::prelude::*;

use super::Room;
use crate::dtypes;
use crate::error::attached;

/// The tensor where it lies, or a copy if it is misaligned in main memory. One on a GPU must be on `device`. An error
/// calls it the argument `name` of `op`.
pub fn borrow(
    op: &str,
    name: &str,
    tensor: &Bound<'_, PyAny>,
    device: &Device,
) -> PyResult<Tensor> {
    let owner = from_dlpack(tensor.as_borrowed(), None, None)?;
    let view = on(device, op, name, &owner)?;
    let shape: Vec<_> = view.shape().iter().map(|&size| size as usize).collect();
    let strides = view.strides_or_compact().map_err(|error| malformed(op, error))?;
    let strides: Vec<_> = strides.iter().map(|&step| step as isize).collect();
    let (first, dtype) = (first(&view), view.dtype());
    attached(|| {
        let dtype = dtype_of(op, name, dtype)?;
        if first.addr().is_multiple_of(dtype.size()) || !device.is_cpu() {
            // SAFETY: DLPack keeps the memory alive until its managed tensor, which is `owner`, is deleted. On a GPU, a
            // framework orders its writes and its reuse of memory on the stream that it has named.
            return unsafe { super::view(device, first, dtype, (&shape, &strides), owner) };
        }
        let sizes = [&shape[..], &[dtype.size()]].concat();
        let steps = strides.iter().map(|step| step.wrapping_mul(dtype.size() as isize));
        let steps: Vec<_> = steps.chain([1]).collect();
        // SAFETY: as above; this is the same view, with an axis for each element's bytes.
        let bytes = unsafe { Tensor::from_raw_parts(first, DType::U8, &sizes, &steps, owner)? };
        aligned(&bytes, dtype, &shape)
    })
}

/// A copy of `bytes`, as the elements of a contiguous tensor.
fn aligned(bytes: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut words = Tensor::zeros([bytes.len().div_ceil(8)], DType::I64)?.into_vec::<i64>()?;
    bytes.write_to(Destination::new::<u8>(
        &mut bytemuck::cast_slice_mut(&mut words)[..bytes.len()],
    ))?;
    let (first, like) = (words.as_ptr().cast(), Tensor::stand_in(shape, dtype)?);
    // SAFETY: the words hold the whole contiguous tensor, which now owns them.
    unsafe { Tensor::from_raw_parts(first, dtype, shape, like.strides(), words) }
}

fn dtype_of(op: &str, name: &str, dtype: DLDataType) -> Result<DType> {
    match dtype {
        _ if dtype.matches(DLDataType::F32) => return Ok(DType::F32),
        _ if dtype.matches(DLDataType::I64) => return Ok(DType::I64),
        _ if dtype.matches(DLDataType::U8) => return Ok(DType::U8),
        _ if dtype.matches(DLDataType::BOOL) => return Ok(DType::Bool),
        _ => {}
    }
    let kind = match dtype.code {
        _ if dtype.lanes != 1 => "vector of ",
        DLDataTypeCode::INT => "int",
        DLDataTypeCode::UINT => "uint",
        DLDataTypeCode::FLOAT => "float",
        DLDataTypeCode::BFLOAT => "bfloat",
        DLDataTypeCode::COMPLEX => "complex",
        _ => "minifloat",
    };
    dtypes::parse(op, name, &format!("{kind}{}", dtype.bits))
}

/// A contiguous tensor that the bridge has just allocated, so that nothing else reads or writes it.
pub struct Writable {
    device: Device,
    start: *mut u8,
    len: usize,
    _owner: ImportedDlpack,
}

impl Writable {
    pub fn new(op: &str, tensor: &Bound<'_, PyAny>, device: &Device) -> PyResult<Self> {
        let owner = from_dlpack(tensor.as_borrowed(), None, None)?;
        let view = on(device, op, "an output", &owner)?;
        let (start, len) = (first(&view).cast_mut(), view.num_bytes());
        let is_dense = len == 0 || (!start.is_null() && view.is_compact().unwrap_or(false));
        if !is_dense || owner.flags().contains(DlpackFlags::READ_ONLY) {
            return Err(malformed(op, "an output is read-only or not contiguous"));
        }
        Ok(Self { device: device.clone(), start, len, _owner: owner })
    }

    pub fn room(&mut self) -> Room<'_> {
        // SAFETY: `new` found these bytes to be the whole of a writable tensor, which the owner keeps alive.
        unsafe { Room::new(&self.device, self.start, self.len) }
    }
}

/// The description of a tensor that must be on `device`.
fn on<'a>(
    device: &Device,
    op: &str,
    name: &str,
    tensor: &'a ImportedDlpack,
) -> PyResult<TensorRef<'a>> {
    let view = tensor.validate().map_err(|error| malformed(op, error))?;
    let ordinal = match view.device().device_type {
        DLDeviceType::CPU => None,
        DLDeviceType::CUDA => Some(view.device().device_id as usize),
        _ => {
            let message = format!("{op}: {name} is neither in main memory nor on a CUDA device");
            return Err(PyNotImplementedError::new_err(message));
        }
    };
    if ordinal != device.ordinal() {
        let [own, due] = [ordinal, device.ordinal()]
            .map(|gpu| gpu.map_or("cpu".into(), |n| format!("cuda:{n}")));
        return Err(PyValueError::new_err(format!(
            "{op}: {name} is on {own}, but the call is on {due}"
        )));
    }
    Ok(view)
}

fn first(view: &TensorRef<'_>) -> *const u8 {
    view.data_ptr().cast::<u8>().wrapping_add(view.byte_offset() as usize)
}

fn malformed(op: &str, fault: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!("{op}: a tensor cannot be exchanged: {fault}"))
}
