//! Memory and dtypes, from candle to dioid and back.

use candle_core::{
    CpuStorage, Device, Error, Result, Shape, Storage, StorageRef, Tensor as Candle, bail,
};
use dioid_tensor::{DType, Scope, Tensor};

pub const OP: &str = "dioid_candle::call";

/// The row-major elements of a result, of which candle has not yet made a tensor.
pub type Exported = (Storage, Shape);

/// An input in a dtype that dioid has. All must be on the device of the `first`.
pub fn readable(index: usize, input: &Candle, first: &Device) -> Result<Candle> {
    use candle_core::DType::*;
    let device = input.device().location();
    if input.device().is_metal() {
        bail!("{OP}: input {index} is on {device:?}, but must be on the CPU or a CUDA device");
    } else if input.device().is_cuda() && !cfg!(dioid_candle_cuda) {
        bail!(
            "{OP}: input {index} is on {device:?}, which needs `--cfg dioid_candle_cuda` in RUSTFLAGS"
        );
    } else if !input.device().same_device(first) {
        bail!(
            "{OP}: input {index} is on {device:?}, but input 0 is on another device, {:?}",
            first.location()
        );
    }
    match input.dtype() {
        U8 | I16 | I32 | I64 | F16 | BF16 | F32 | F64 => Ok(input.clone()),
        U32 => input.to_dtype(I64),
        dtype => bail!("{OP}: input {index} is {dtype:?}, which dioid lacks; cast it to F32"),
    }
}

/// A [`readable`] tensor whose memory is locked for reading.
pub struct Source<'a> {
    storage: StorageRef<'a>,
    tensor: &'a Candle,
}

/// Evaluates `$then` with a source's slice, from its first element on.
macro_rules! with_values {
    ($source:expr, |$values:ident| $then:expr) => {
        with_values!($source, |$values| $then, U8 I16 I32 I64 F16 BF16 F32 F64)
    };
    ($source:expr, |$values:ident| $then:expr, $($dtype:ident)+) => {
        match &*$source.storage {
            $(Storage::Cpu(CpuStorage::$dtype(all)) => {
                let $values = all.get($source.tensor.layout().start_offset()..).unwrap_or_default();
                $then.map_err(Error::wrap)
            })+
            other => bail!("{OP}: cannot read {:?} on {:?}", other.dtype(), other.device()),
        }
    };
}

impl<'a> Source<'a> {
    pub fn new(tensor: &'a Candle) -> Self {
        Self { storage: tensor.storage_and_layout().0, tensor }
    }

    /// The same view as a dioid tensor, which is tracked if candle's is.
    pub fn lend<'env>(&'env self, scope: &Scope<'env>) -> Result<Tensor> {
        let x = self.tensor;
        let strides: Vec<_> = x.stride().iter().map(|&stride| stride as isize).collect();
        let lent = match &*self.storage {
            #[cfg(dioid_candle_cuda)]
            Storage::Cuda(storage) => crate::cuda::lend(x, storage)?,
            _ => with_values!(self, |values| scope.strided(values, x.dims(), &strides))?,
        };
        Ok(if x.track_op() && x.dtype().is_float() { lent.tracked() } else { lent })
    }

    /// Lends the memory again, to the tensor that [`lend`](Self::lend) made in an earlier scope.
    pub fn resume<'env>(&'env self, scope: &Scope<'env>, lent: &Tensor) -> Result<()> {
        if self.tensor.device().is_cuda() {
            // It has held the memory all along.
            return Ok(());
        }
        with_values!(self, |values| scope.resume(lent, values))
    }
}

/// Result `index` in the memory of `device`.
pub fn export(index: usize, result: Tensor, device: &Device) -> Result<Exported> {
    let (shape, dtype) = (Shape::from_dims(result.shape()), result.dtype());
    let result = if dtype == DType::Bool {
        result.to_dtype(DType::U8).map_err(Error::wrap)?
    } else {
        result
    };
    let storage = match device {
        #[cfg(dioid_candle_cuda)]
        Device::Cuda(device) => {
            crate::cuda::export(&result, device).map(|copy| copy.map(Storage::Cuda))
        }
        _ => moved(result).map(|own| own.map(Storage::Cpu).map_err(Error::wrap)),
    };
    match storage {
        Some(storage) => Ok((storage?, shape)),
        None => bail!("{OP}: result {index} is {dtype}, which candle lacks; cast it to i32"),
    }
}

/// Takes over a tensor's memory, or copies it if something else holds it too. There is none if candle lacks its dtype.
fn moved(x: Tensor) -> Option<dioid_tensor::Result<CpuStorage>> {
    Some(match x.dtype() {
        DType::U8 => x.into_vec().map(CpuStorage::U8),
        DType::I16 => x.into_vec().map(CpuStorage::I16),
        DType::I32 => x.into_vec().map(CpuStorage::I32),
        DType::I64 => x.into_vec().map(CpuStorage::I64),
        DType::F16 => x.into_vec().map(CpuStorage::F16),
        DType::BF16 => x.into_vec().map(CpuStorage::BF16),
        DType::F32 => x.into_vec().map(CpuStorage::F32),
        DType::F64 => x.into_vec().map(CpuStorage::F64),
        _ => return None,
    })
}
