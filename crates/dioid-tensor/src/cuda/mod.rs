//! The basic operations on a CUDA device, and what other crates' operations need there.
//!
//! Device memory is held as tensors, which kernels write before anyone else sees them.

pub mod checks;
pub(crate) mod fault;
pub mod map;
mod matrices;
mod op;
pub mod reduce;
pub(crate) mod sort;
mod tensors;
mod transfer;

use std::ops::Range;

pub use dioid_cuda::{
    Arguments, Gpu, Graph, Grid, Kind, Matrix, Memory, Module, Product, Stream, arguments, module,
};

pub(crate) use self::matrices::batched_product_into;
pub use self::matrices::{kind, matrix, product, product_into};
pub(crate) use self::op::run;
pub use self::op::{Context, CudaOp};
pub use self::tensors::{
    address, address_or_null, gpu, launch, launch_named, memory, strides, unwritten,
    unwritten_like, view, zeroed, zeroed_like,
};
pub(crate) use self::tensors::{class, computed};
pub use self::transfer::upload;
pub(crate) use self::transfer::{fills, transfer, write};
use crate::dtype::Number;
pub use crate::random::cuda::uniform_at;
use crate::{Error, ErrorKind, Result, Tensor};

#[doc(hidden)]
impl From<dioid_cuda::Error> for Error {
    #[cold]
    fn from(error: dioid_cuda::Error) -> Self {
        use dioid_cuda::Error::{Device, OutOfMemory};
        match error {
            OutOfMemory(message) => Self::new(ErrorKind::OutOfMemory, "", message),
            Device(message) => Self::new(ErrorKind::Device, "", message),
        }
    }
}

/// Writes one number all over a view.
pub fn fill(out: &Tensor, value: f64) -> Result<()> {
    map::copy(out, &Tensor::constant(&[], out.dtype, out.device(), Number::Float(value)))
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
