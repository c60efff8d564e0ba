//! Memory on a CUDA device, from candle to dioid and back.

use std::ptr;

use candle_core::cuda::cudarc::driver::{DevicePtr, DeviceRepr};
use candle_core::cuda::{CudaDType, CudaStorageSlice};
use candle_core::{CudaDevice, CudaStorage, Error, Result, Tensor as Candle, bail};
use dioid_tensor::{DType, Destination, Device, Tensor, bf16, f16};

use crate::values::OP;

/// `CU_STREAM_PER_THREAD`, which candle uses by default.
const PER_THREAD: usize = 2;

/// candle's device as one of dioid's.
fn shared(device: &CudaDevice) -> Result<Device> {
    let stream = device.cuda_stream();
    // The legacy default stream keeps its order with every thread's own.
    let handle = Some(stream.cu_stream()).filter(|raw| raw.addr() != PER_THREAD);
    let own = Device::cuda(stream.context().ordinal()).map_err(Error::wrap)?;
    std::mem::forget(stream);
    // SAFETY: candle uses the primary context, and its stream is now never destroyed.
    unsafe { own.on_stream(handle.unwrap_or(ptr::null_mut()).cast()) }.map_err(Error::wrap)
}

/// The first element's address, and the dtype.
fn start(storage: &CudaStorage) -> Result<(u64, DType)> {
    let stream = storage.device.cuda_stream();
    macro_rules! each {
        ($($dtype:ident)+) => {
            match &storage.slice {
                $(CudaStorageSlice::$dtype(all) => Ok((all.device_ptr(&stream).0, DType::$dtype)),)+
                _ => bail!("{OP}: cannot read a dtype that dioid lacks"),
            }
        };
    }
    each!(U8 I16 I32 I64 F16 BF16 F32 F64)
}

/// The same view as `tensor`, whose storage this is. A fault that an earlier call has found is its error.
pub fn lend(tensor: &Candle, storage: &CudaStorage) -> Result<Tensor> {
    let (device, (start, dtype)) = (shared(&storage.device)?, start(storage)?);
    device.poll().map_err(Error::wrap)?;
    let first = start + (tensor.layout().start_offset() * dtype.size()) as u64;
    let strides: Vec<_> = tensor.stride().iter().map(|&stride| stride as isize).collect();
    // SAFETY: the view lies in the storage, which the clone keeps alive. candle writes and frees it in the stream's order.
    unsafe {
        Tensor::from_device_parts(&device, first, dtype, tensor.dims(), &strides, tensor.clone())
    }
    .map_err(Error::wrap)
}

/// A copy of a tensor, from any device, in candle's memory. There is none if candle lacks its dtype.
pub fn export(x: &Tensor, device: &CudaDevice) -> Option<Result<CudaStorage>> {
    Some(match x.dtype() {
        DType::U8 => copied::<u8>(x, device),
        DType::I16 => copied::<i16>(x, device),
        DType::I32 => copied::<i32>(x, device),
        DType::I64 => copied::<i64>(x, device),
        DType::F16 => copied::<f16>(x, device),
        DType::BF16 => copied::<bf16>(x, device),
        DType::F32 => copied::<f32>(x, device),
        DType::F64 => copied::<f64>(x, device),
        _ => return None,
    })
}

fn copied<T: CudaDType + DeviceRepr>(x: &Tensor, device: &CudaDevice) -> Result<CudaStorage> {
    // SAFETY: every element is written below.
    let storage =
        CudaStorage::wrap_cuda_slice(unsafe { device.alloc::<T>(x.len()) }?, device.clone());
    let (guest, (first, dtype)) = (shared(device)?, start(&storage)?);
    // SAFETY: the elements are fresh, and candle reads them later in the stream's order.
    let room = unsafe { Destination::on_device(&guest, first, dtype, x.len()) };
    room.and_then(|room| x.write_to(room)).map_err(Error::wrap).map(|()| storage)
}
