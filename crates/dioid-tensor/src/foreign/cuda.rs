//! Sharing a CUDA device with another library: its streams and its memory.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use super::destination::{Destination, Room};
use crate::buffer::Storage;
use crate::cuda::{self, gpu};
use crate::layout::Layout;
use crate::{DType, Device, Result, Tensor, bail};

impl Device {
    /// The same GPU, with all work queued on another library's `CUstream`.
    ///
    /// It counts as a device of its own, so its tensors do not mix with those of other streams. It keeps no freed
    /// memory, and the caller may capture its work in a CUDA graph.
    ///
    /// ```no_run
    /// # use dioid_tensor::Device;
    /// // SAFETY: null is the default stream, which always exists.
    /// let shared = unsafe { Device::cuda(0)?.on_stream(std::ptr::null_mut())? };
    /// assert_ne!(shared, Device::cuda(0)?);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If this is the CPU, or the driver fails.
    ///
    /// # Safety
    /// The stream must belong to the GPU's primary context, and must not be `CU_STREAM_PER_THREAD`. It must live
    /// for as long as the result or any of its tensors is used or dropped.
    pub unsafe fn on_stream(&self, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the contract is the same.
        let guest = gpu(self).and_then(|gpu| Ok(unsafe { gpu.on_stream(stream) }?));
        Ok(Self { gpu: Some(guest.map_err(|error| error.in_op("on_stream"))?), ..Self::CPU })
    }
}

impl Tensor {
    /// As [`from_raw_parts`](Self::from_raw_parts), for the memory of a CUDA device.
    ///
    /// ```no_run
    /// use dioid_tensor::{Device, Tensor};
    ///
    /// let x = Tensor::arange(3)?.to_device(&Device::cuda(0)?)?;
    /// let first = x.device_address()?;
    /// // SAFETY: the view repeats an element of `x`, which it keeps alive.
    /// let zeros = unsafe { Tensor::from_device_parts(x.device(), first, x.dtype(), &[5], &[0], x.clone())? };
    /// assert_eq!(zeros.to_vec::<i64>()?, [0; 5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As `from_raw_parts`, and if the device is the CPU.
    ///
    /// # Safety
    /// All bytes from the view's lowest element to its highest must lie in one allocation on that GPU, and bools
    /// must be 0 or 1. Whatever writes them must come before on the device's stream, and whatever changes or
    /// frees them must come after all that is queued there by the time `owner` is dropped.
    pub unsafe fn from_device_parts(
        device: &Device,
        first: u64,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        // SAFETY: the contract is the same.
        let view = unsafe { borrowed(device, first, dtype, (shape, strides), Box::new(owner)) };
        view.map_err(|error| error.in_op("from_device_parts"))
    }

    /// As [`as_ptr`](Self::as_ptr), on a CUDA device. The values are there for later work on its stream.
    ///
    /// ```no_run
    /// # use dioid_tensor::{Device, Tensor};
    /// let x = Tensor::arange(3)?.to_device(&Device::cuda(0)?)?;
    /// assert_eq!(x.flip(0)?.device_address()?, x.device_address()? + 16);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is a stand-in, is on the CPU, or is a single number, which stays on the host until an
    /// operation uses it.
    pub fn device_address(&self) -> Result<u64> {
        self.note_read("device_address")?;
        cuda::address(self).map_err(|error| error.in_op("device_address"))
    }
}

impl Destination<'_> {
    /// Room for `len` elements at an address on a CUDA device.
    ///
    /// ```no_run
    /// use dioid_tensor::{Destination, Device, Tensor};
    ///
    /// let x = Tensor::arange(3)?.to_device(&Device::cuda(0)?)?;
    /// let room = x.neg()?;
    /// // SAFETY: nothing else uses the memory of `room`.
    /// x.write_to(unsafe { Destination::on_device(x.device(), room.device_address()?, x.dtype(), 3)? })?;
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the device is the CPU, or there are elements and the address is 0 or misaligned.
    ///
    /// # Safety
    /// The elements must lie in one allocation on that GPU. Nothing else may use them until the work that is
    /// queued on the device's stream, by the call that takes this destination, has ended.
    pub unsafe fn on_device(device: &Device, first: u64, dtype: DType, len: usize) -> Result<Self> {
        // SAFETY: the caller's promise covers that of a view which does not outlive that call.
        let room = unsafe { borrowed(device, first, dtype, (&[len], &[1]), Box::new(())) };
        Ok(Self(Room::Device(room.map_err(|error| error.in_op("Destination"))?)))
    }
}

/// # Safety
/// As [`Tensor::from_device_parts`].
unsafe fn borrowed(
    device: &Device,
    first: u64,
    dtype: DType,
    (shape, strides): (&[usize], &[isize]),
    owner: Box<dyn Any + Send + Sync>,
) -> Result<Tensor> {
    let ((layout, len), size) = (Layout::spanning("", shape, strides, dtype)?, dtype.size());
    if len == 0 {
        return cuda::unwritten(device, shape, dtype);
    }
    let start = first.checked_sub((layout.offset() * size) as u64);
    let Some(start) = start.filter(|&start| start != 0 && start.is_multiple_of(size as u64)) else {
        bail!(Value, "", "the address {first:#x} is null, or is not aligned for {dtype}");
    };
    // SAFETY: the caller's promise.
    let memory = unsafe { gpu(device)?.borrow(start, len * size, owner) };
    Ok(Tensor::new(Some(Arc::new(Storage::Device(memory))), layout, dtype, device.clone()))
}
