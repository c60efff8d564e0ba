//! Memory and dtypes, from candle to dioid and back.

use candle_core::{
    CpuStorage, Error, Layout, Result, Shape, Storage, StorageRef, Tensor as Candle, bail,
};
use dioid_tensor::{DType, Scope, Tensor};

const OP: &str = "dioid_candle::call";

/// The row-major elements of a result, of which candle has not yet made a tensor.
pub type Exported = (CpuStorage, Shape);

/// An input in a dtype that dioid has.
pub fn readable(index: usize, input: &Candle) -> Result<Candle> {
    use candle_core::DType::*;
    if !input.device().is_cpu() {
        let device = input.device().location();
        bail!("{OP}: input {index} is on {device:?}, but only the CPU's tensors can be taken");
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
    layout: &'a Layout,
    is_tracked: bool,
}

/// Evaluates `$then` with a source's slice, from its first element on.
macro_rules! with_values {
    ($source:expr, |$values:ident| $then:expr) => {
        with_values!($source, |$values| $then, U8 I16 I32 I64 F16 BF16 F32 F64)
    };
    ($source:expr, |$values:ident| $then:expr, $($dtype:ident)+) => {
        match &*$source.storage {
            $(Storage::Cpu(CpuStorage::$dtype(all)) => {
                let $values = all.get($source.layout.start_offset()..).unwrap_or_default();
                $then.map_err(Error::wrap)
            })+
            other => bail!("{OP}: cannot read {:?} on {:?}", other.dtype(), other.device()),
        }
    };
}

impl<'a> Source<'a> {
    pub fn new(tensor: &'a Candle) -> Self {
        let (storage, layout) = tensor.storage_and_layout();
        Self { storage, layout, is_tracked: tensor.track_op() && tensor.dtype().is_float() }
    }

    /// The same view as a dioid tensor, which is tracked if candle's is.
    pub fn lend<'env>(&'env self, scope: &Scope<'env>) -> Result<Tensor> {
        let strides: Vec<_> = self.layout.stride().iter().map(|&stride| stride as isize).collect();
        let lent =
            with_values!(self, |values| scope.strided(values, self.layout.dims(), &strides))?;
        Ok(if self.is_tracked { lent.tracked() } else { lent })
    }

    /// Lends the memory again, to the tensor that [`lend`](Self::lend) made in an earlier scope.
    pub fn resume<'env>(&'env self, scope: &Scope<'env>, lent: &Tensor) -> Result<()> {
        with_values!(self, |values| scope.resume(lent, values))
    }
}

/// Takes over a result's memory, or copies it if something else holds it too.
pub fn export(index: usize, result: Tensor) -> Result<Exported> {
    let shape = Shape::from_dims(result.shape());
    let storage = match result.dtype() {
        DType::Bool => result.to_dtype(DType::U8).and_then(Tensor::into_vec).map(CpuStorage::U8),
        DType::U8 => result.into_vec().map(CpuStorage::U8),
        DType::I16 => result.into_vec().map(CpuStorage::I16),
        DType::I32 => result.into_vec().map(CpuStorage::I32),
        DType::I64 => result.into_vec().map(CpuStorage::I64),
        DType::F16 => result.into_vec().map(CpuStorage::F16),
        DType::BF16 => result.into_vec().map(CpuStorage::BF16),
        DType::F32 => result.into_vec().map(CpuStorage::F32),
        DType::F64 => result.into_vec().map(CpuStorage::F64),
        dtype => bail!("{OP}: result {index} is {dtype}, which candle lacks; cast it to i32"),
    };
    Ok((storage.map_err(Error::wrap)?, shape))
}
