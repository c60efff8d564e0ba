//! The checks of shapes and dtypes that the models share.

use dioid_tensor::internal::broadcast_shapes;
use dioid_tensor::{DType, Device, Result, Tensor, bail};

/// A tensor, with the names that an error gives to its operation and to itself.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    op: &'a str,
    name: &'a str,
    tensor: &'a Tensor,
}

impl<'a> Named<'a> {
    pub fn new(op: &'a str, name: &'a str, tensor: &'a Tensor) -> Self {
        Self { op, name, tensor }
    }

    /// Its sizes, if it has the axes in `layout`.
    pub fn dims<const N: usize>(self, layout: &str) -> Result<[usize; N]> {
        let (Self { op, name, tensor }, shape) = (self, self.tensor.shape());
        let Ok(sizes) = tensor.dims() else {
            bail!(
                Shape,
                op,
                "{name} has shape {shape:?}, of rank {}, but must be {layout}",
                shape.len()
            );
        };
        Ok(sizes)
    }

    /// The sizes of a model's main scores, which must be floats with the axes in `layout`.
    pub fn sizes<const N: usize>(self, layout: &str) -> Result<[usize; N]> {
        let (Self { op, name, .. }, sizes, dtype) = (self, self.dims(layout)?, self.tensor.dtype());
        if !dtype.is_float() {
            bail!(DType, op, "{name} has dtype {dtype}, but must be a float");
        }
        Ok(sizes)
    }

    /// Checks that its axis called `axis`, of `size`, is not empty.
    pub fn check_not_empty(self, axis: &str, size: usize) -> Result<()> {
        let (Self { op, name, .. }, shape) = (self, self.tensor.shape());
        if size == 0 {
            bail!(
                Shape,
                op,
                "{name} has shape {shape:?}, so {axis} is 0, but it must be at least 1"
            );
        }
        Ok(())
    }

    /// Checks that it has the `shape` that its `layout`, such as `[B, T]`, comes to.
    pub fn check_shape(self, layout: &str, shape: &[usize]) -> Result<()> {
        let (Self { op, name, .. }, found, rank) = (self, self.tensor.shape(), self.tensor.rank());
        if found != shape {
            let rank =
                if rank == shape.len() { String::new() } else { format!(", of rank {rank}") };
            bail!(Shape, op, "{name} has shape {found:?}{rank}, but must be {layout} = {shape:?}");
        }
        Ok(())
    }

    /// The tensor, if it has this shape and the dtype of the `main` scores.
    pub fn scores(self, layout: &str, shape: &[usize], main: &Tensor) -> Result<Tensor> {
        self.check_shape(layout, shape)?;
        self.with_dtype_of(main)
    }

    /// The tensor, if it has the dtype of the `main` scores, and this shape with or without its batch. `axes`
    /// names the others.
    pub fn shared_or_own(self, axes: &str, shape: &[usize], main: &Tensor) -> Result<Tensor> {
        let (Self { op, name, .. }, found) = (self, self.tensor.shape());
        if found != shape && found != &shape[1..] {
            let wanted = format!("[{axes}] = {:?} or [B, {axes}] = {shape:?}", &shape[1..]);
            bail!(
                Shape,
                op,
                "{name} has shape {found:?}, of rank {}, but must be {wanted}",
                found.len()
            );
        }
        self.with_dtype_of(main)
    }

    /// The tensor, if it broadcasts to this shape and has the dtype of the `main` scores.
    pub fn broadcast_scores(self, layout: &str, shape: &[usize], main: &Tensor) -> Result<Tensor> {
        let (Self { op, name, .. }, found) = (self, self.tensor.shape());
        if broadcast_shapes(found, shape).as_deref() != Ok(shape) {
            let wanted = format!("{layout} = {shape:?}");
            bail!(Shape, op, "{name} has shape {found:?}, but must broadcast to {wanted}");
        }
        self.with_dtype_of(main)
    }

    fn with_dtype_of(self, main: &Tensor) -> Result<Tensor> {
        let (Self { op, name, .. }, found, dtype) = (self, self.tensor.dtype(), main.dtype());
        if found != dtype {
            bail!(DType, op, "{name} has dtype {found}, but must be {dtype}");
        }
        Ok(self.tensor.clone())
    }

    /// The tensor as i64, if it has this shape and any integer dtype.
    pub fn integers(self, layout: &str, shape: &[usize]) -> Result<Tensor> {
        self.check_shape(layout, shape)?;
        let (Self { op, name, .. }, dtype) = (self, self.tensor.dtype());
        if !dtype.is_integer() {
            bail!(DType, op, "{name} has dtype {dtype}, but must be i64 or another integer");
        }
        self.tensor.to_dtype(DType::I64)
    }

    /// The tensor as i64, if it has an integer for each of `rows`.
    pub fn lengths(self, rows: usize) -> Result<Tensor> {
        self.integers("[B]", &[rows])
    }
}

/// The i64s from 0 to below `len`.
pub fn counting(len: usize, device: &Device) -> Result<Tensor> {
    Tensor::arange(len)?.to_device(device)
}

/// `scores`, or if they are absent zeros of `shape` with the dtype and the device of `like`.
pub fn or_zeros(scores: &Option<Tensor>, shape: &[usize], like: &Tensor) -> Result<Tensor> {
    let zeros = || Tensor::zeros([], like.dtype())?.to_device(like.device())?.broadcast_to(shape);
    scores.clone().map_or_else(zeros, Ok)
}
