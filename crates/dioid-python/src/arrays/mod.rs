//! Other libraries' arrays as tensors, without copies.
//!
//! Python cannot promise that an array stays unchanged while the interpreter's lock is released. As with
//! NumPy's own functions, a program that writes to an input from another thread meanwhile is at fault.

pub mod dlpack;
pub mod numpy;
mod room;

use std::any::Any;

use dioid::{DType, Device, Result, Tensor};

pub use self::room::Room;

/// A GPU, on the stream that a framework is using. A fault that an earlier call has found there is its error.
///
/// # Safety
/// The stream must be one of that GPU's primary context, and live until the call that this serves has ended.
pub unsafe fn gpu(ordinal: usize, stream: usize) -> Result<Device> {
    // SAFETY: the caller's promise suffices, since no plan that holds a device's memory outlives its call.
    let device =
        unsafe { Device::cuda(ordinal)?.on_stream(std::ptr::without_provenance_mut(stream))? };
    device.poll().map(|()| device)
}

/// A view of the memory of any device.
///
/// # Safety
/// As [`Tensor::from_raw_parts`] on the CPU, and as [`Tensor::from_device_parts`] elsewhere.
pub unsafe fn view(
    device: &Device,
    first: *const u8,
    dtype: DType,
    (shape, strides): (&[usize], &[isize]),
    owner: impl Any + Send + Sync,
) -> Result<Tensor> {
    // SAFETY: the contracts are the same.
    unsafe {
        match device.is_cpu() {
            true => Tensor::from_raw_parts(first, dtype, shape, strides, owner),
            false => {
                Tensor::from_device_parts(device, first.addr() as u64, dtype, shape, strides, owner)
            }
        }
    }
}
