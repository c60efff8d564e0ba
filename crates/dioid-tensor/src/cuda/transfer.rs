//! Copies between the host and a device.

use std::sync::Arc;

use super::{Stream, fault, gpu, map, memory, unwritten};
use crate::buffer::Storage;
use crate::layout::Layout;
use crate::{DType, Device, Result, Tensor, bail, with_element};

/// `x` is bare. Between two devices, it goes by way of the host.
pub fn transfer(x: &Tensor, to: &Device) -> Result<Tensor> {
    if x.is_empty() && to.is_cpu() {
        return Tensor::zeros(x.shape(), x.dtype);
    } else if x.is_empty() {
        return unwritten(to, x.shape(), x.dtype);
    }
    // What lies between a view's first and last element is copied, unless it has gaps.
    let axes = x.shape().iter().zip(x.layout.strides());
    let span =
        1 + axes.clone().map(|(size, stride)| (size - 1) * stride.unsigned_abs()).sum::<usize>();
    if span > axes.filter(|(_, stride)| **stride != 0).map(|(size, _)| size).product() {
        return transfer(&x.contiguous()?, to);
    }
    let layout = x.layout.rebased();
    let start = x.layout.offset() - layout.offset();
    let flat = match x.buffer.as_deref().and_then(Storage::host) {
        Some(buffer) => {
            with_element!(x.dtype, T => uploaded(&buffer.typed::<T>()?[start..][..span], to)?)
        }
        None => download(x, start, span)?.to_device(to)?,
    };
    Ok(Tensor { layout, ..flat })
}

/// Copies `x`, from anywhere, to the flat view of a destination.
pub fn write(x: &Tensor, room: &Tensor) -> Result<()> {
    if x.is_stand_in() {
        bail!(NoData, "", "the tensor is a stand-in, which has no values");
    }
    map::copy(&room.reshape(x.shape())?, &x.bare().to_device(room.device())?)
}

/// Whether `x` is all of that view, in its order.
pub fn fills(x: &Tensor, room: &Tensor) -> bool {
    let shares =
        x.buffer.as_ref().zip(room.buffer.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
    shares && x.layout.range() == Some(0..room.len())
}

/// Queues the copy of a tensor on the host to a fresh one of its shape and dtype.
pub fn upload(from: &Tensor, to: &Tensor, stream: Stream) -> Result<()> {
    let (from, to) = (from.contiguous()?, memory(to)?);
    with_element!(from.dtype, T => Ok(to.upload(bytemuck::cast_slice(from.as_slice::<T>()?), stream)?))
}

fn uploaded<T: crate::Element>(values: &[T], to: &Device) -> Result<Tensor> {
    if let &[value] = values {
        return Ok(Tensor { device: to.clone(), ..Tensor::scalar(value) });
    }
    let storage = Storage::Device(gpu(to)?.uploaded(bytemuck::cast_slice(values))?);
    Ok(Tensor::new(
        Some(Arc::new(storage)),
        Layout::contiguous("", &[values.len()])?,
        T::DTYPE,
        to.clone(),
    ))
}

fn download(x: &Tensor, start: usize, len: usize) -> Result<Tensor> {
    from_bytes(x.dtype, len, |bytes| {
        memory(x)?.download(start * x.dtype.size(), bytes)?;
        fault::report(x.device())
    })
}

/// The tensor on the host whose bytes `fill` writes.
pub fn from_bytes(
    dtype: DType,
    len: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Tensor> {
    use crate::dtype::{Buffer, Stored};
    // Not every byte is a bool.
    let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
    let mut buffer = Buffer::unspecified(stored, len)?;
    fill(with_element!(stored, T => T::same_mut::<u8>(buffer.slice_mut().typed()?)))?;
    Tensor::new(buffer.shared(), Layout::contiguous("", &[len])?, stored, Device::CPU)
        .to_dtype(dtype)
}
