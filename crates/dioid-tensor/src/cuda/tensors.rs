//! Device memory as tensors, and tensors as kernels' arguments.

use std::sync::Arc;

use dioid_cuda::{Arguments, Gpu, Grid, Memory, Module};

use crate::buffer::Storage;
use crate::layout::Layout;
use crate::{DType, Device, Error, ErrorKind, Result, Tensor, bail};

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

/// The allocation of a [resident](super::resident) tensor.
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

/// The address and the strides of a [resident](super::resident) tensor of rank 4, as kernels take them.
pub fn view(x: &Tensor) -> Result<[i64; 5]> {
    let [a, b, c, d] = std::array::from_fn(|axis| strides(x)[axis] as i64);
    Ok([address(x)? as i64, a, b, c, d])
}

/// Launches the form of a kernel for the dtype of `like`, on its device.
pub fn launch(
    module: &Module,
    family: &str,
    like: &Tensor,
    grid: Grid,
    arguments: Arguments,
) -> Result<()> {
    launch_named(module, &format!("{family}_{}", like.dtype), like.device(), grid, arguments)
}

/// Launches the kernel of this name.
pub fn launch_named(
    module: &Module,
    name: &str,
    device: &Device,
    grid: Grid,
    arguments: Arguments,
) -> Result<()> {
    Ok(gpu(device)?.launch(module, name, grid, arguments)?)
}

/// The dtype in which kernels sum and compare.
pub(crate) fn computed(dtype: DType) -> DType {
    if dtype.is_float() { dtype.wide() } else { DType::I64 }
}

/// The suffix of a kernel that has one form for all integers and bool.
pub(crate) fn class(dtype: DType) -> &'static str {
    if dtype.is_float() { dtype.name() } else { "integer" }
}
