//! The basic operations on a CUDA device, and what other crates' operations need there.
//!
//! Device memory is held as tensors, which kernels write before anyone else sees them.

pub mod map;
mod matrices;
mod op;
pub(crate) mod reduce;
mod transfer;

use std::ops::Range;
use std::sync::Arc;

pub use dioid_cuda::{
    Arguments, Gpu, Grid, Kind, Matrix, Memory, Module, Product, Stream, arguments, module,
};

pub(crate) use self::matrices::batched_product_into;
pub use self::matrices::{kind, matrix, product, product_into};
pub(crate) use self::op::run;
pub use self::op::{Context, CudaOp};
pub(crate) use self::transfer::transfer;
pub use self::transfer::upload;
use crate::buffer::Storage;
use crate::dtype::Number;
use crate::layout::Layout;
pub use crate::random::cuda::uniform_at;
use crate::{DType, Device, Error, ErrorKind, Op, Result, Tensor, bail};

#[doc(hidden)]
impl From<dioid_cuda::Error> for Error {
    #[cold]
    fn from(error: dioid_cuda::Error) -> Self {
        match error {
            dioid_cuda::Error::OutOfMemory(message) => {
                Self::new(ErrorKind::OutOfMemory, "", message)
            }
            dioid_cuda::Error::Device(message) => Self::new(ErrorKind::Device, "", message),
        }
    }
}

/// The backend's handle.
pub fn gpu(device: &Device) -> Result<&'static Gpu> {
    device.gpu.ok_or_else(|| Error::new(ErrorKind::Device, "", "the cpu is no CUDA device"))
}

/// A contiguous tensor with unspecified values.
pub fn unwritten(device: &Device, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let layout = Layout::contiguous("", shape)?;
    let memory = gpu(device)?.allocate(layout.len().saturating_mul(dtype.size()))?;
    Ok(Tensor::new(Some(Arc::new(Storage::Device(memory))), layout, dtype, device.clone()))
}

/// The same, of zeros.
pub fn zeroed(device: &Device, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let zeros = unwritten(device, shape, dtype)?;
    memory(&zeros)?.clear()?;
    Ok(zeros)
}

/// An [`unwritten`] tensor with the device and dtype of `like`.
pub fn unwritten_like(like: &Tensor, shape: &[usize]) -> Result<Tensor> {
    unwritten(like.device(), shape, like.dtype())
}

/// The same, of zeros.
pub fn zeroed_like(like: &Tensor, shape: &[usize]) -> Result<Tensor> {
    zeroed(like.device(), shape, like.dtype())
}

/// Writes one number all over a view.
pub fn fill(out: &Tensor, value: f64) -> Result<()> {
    map::copy(out, &Tensor::constant(&[], out.dtype, out.device(), Number::Float(value)))
}

/// The allocation of a [`resident`] tensor.
pub fn memory(x: &Tensor) -> Result<&Memory> {
    match x.buffer.as_deref() {
        Some(Storage::Device(memory)) => Ok(memory),
        _ => bail!(Op, "", "a tensor of shape {:?} is not in a device's memory", x.shape()),
    }
}

/// The address of its first element.
pub fn address(x: &Tensor) -> Result<u64> {
    Ok(memory(x)?.address() + (x.layout.offset() * x.dtype.size()) as u64)
}

/// The same, or null.
pub fn address_or_null(x: Option<&Tensor>) -> Result<u64> {
    x.map_or(Ok(0), address)
}

/// Its strides.
pub fn strides(x: &Tensor) -> &[isize] {
    x.layout.strides()
}

/// The address and the strides of a [`resident`] tensor of rank 4, as kernels take them.
pub fn view(x: &Tensor) -> Result<[i64; 5]> {
    let [a, b, c, d] = std::array::from_fn(|axis| strides(x)[axis] as i64);
    Ok([address(x)? as i64, a, b, c, d])
}

/// The tensor in the device's memory, where a number or a broadcast of one is not.
pub fn resident(x: &Tensor) -> Result<Tensor> {
    x.as_input().check_readable()?;
    if memory(x).is_ok() {
        return Ok(x.clone());
    }
    let element = unwritten_like(x, &[])?;
    map::copy(&element, &Tensor { layout: element.layout.clone(), ..x.bare() })?;
    Ok(Tensor { layout: element.layout.broadcast(x.shape()), ..element })
}

/// The view of some ranges on the first axes.
pub fn block(x: &Tensor, ranges: &[Range<usize>]) -> Result<Tensor> {
    ranges.iter().zip(0..).try_fold(x.clone(), |x, (range, axis)| x.slice(axis, range.clone()))
}

/// The tensor resident and contiguous.
pub fn dense(x: &Tensor) -> Result<Tensor> {
    resident(&x.contiguous()?)
}

/// Whether `test` holds anywhere. This waits for the device and reads one byte, unless `x` is a number.
pub fn any(x: &Tensor, test: impl Fn(&Tensor) -> Result<Tensor>) -> Result<bool> {
    if x.is_empty() {
        return Ok(false);
    }
    let mut distinct = if memory(x).is_ok() { x.clone() } else { x.to_device(&Device::CPU)? };
    for axis in (0..x.rank()).filter(|&axis| strides(x)[axis] == 0) {
        distinct = distinct.slice(axis as isize, ..1)?;
    }
    test(&distinct)?.max_all()?.item()
}

/// The error with which a checking operation refuses `x`, which is known to be faulty, on the host.
pub fn refusal(check: impl Op, x: &Tensor) -> Result<Tensor> {
    Tensor::apply(check, &[&x.to_device(&Device::CPU)?])?.to_device(x.device())
}

/// Launches the form of a kernel for the dtype of `like`, on its device.
pub fn launch(
    module: &Module,
    family: &str,
    like: &Tensor,
    grid: Grid,
    arguments: Arguments,
) -> Result<()> {
    Ok(gpu(like.device())?.launch(module, &format!("{family}_{}", like.dtype), grid, arguments)?)
}

/// The dtype in which kernels sum and compare.
pub(crate) fn computed(dtype: DType) -> DType {
    if dtype.is_float() { dtype.wide() } else { DType::I64 }
}

/// The suffix of a kernel that has one form for all integers and bool.
pub(crate) fn class(dtype: DType) -> &'static str {
    if dtype.is_float() { dtype.name() } else { "integer" }
}
