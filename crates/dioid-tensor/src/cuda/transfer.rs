//! Copies between the host and a device.

use super::{Stream, gpu, memory, unwritten};
use crate::buffer::Storage;
use crate::layout::Layout;
use crate::{DType, Device, Result, Tensor, with_element};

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

/// Copies a tensor on the host to a fresh one of its shape and dtype, and waits for that stream alone.
pub fn upload(from: &Tensor, to: &Tensor, stream: Stream) -> Result<()> {
    let (from, to) = (from.contiguous()?, memory(to)?);
    with_element!(from.dtype, T => Ok(to.upload(bytemuck::cast_slice(from.as_slice::<T>()?), stream)?))
}

fn uploaded<T: crate::Element>(values: &[T], to: &Device) -> Result<Tensor> {
    if let &[value] = values {
        return Ok(Tensor { device: to.clone(), ..Tensor::scalar(value) });
    }
    let flat = unwritten(to, &[values.len()], T::DTYPE)?;
    memory(&flat)?.upload(bytemuck::cast_slice(values), gpu(to)?.main())?;
    Ok(flat)
}

fn download(x: &Tensor, start: usize, len: usize) -> Result<Tensor> {
    use crate::dtype::{Buffer, Stored};
    // Not every byte is a bool.
    let stored = if x.dtype == DType::Bool { DType::U8 } else { x.dtype };
    let mut buffer = Buffer::unspecified(stored, len)?;
    let bytes = with_element!(stored, T => T::same_mut::<u8>(buffer.slice_mut().typed()?));
    memory(x)?.download(start * stored.size(), bytes)?;
    Tensor::new(buffer.shared(), Layout::contiguous("", &[len])?, stored, Device::CPU)
        .to_dtype(x.dtype)
}
