//! Sums and means.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use super::{Axis, unsuited};
use crate::layout::{Dims, broadcast_shapes};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, bail};

/// # Sums
///
/// Floats are summed in blocks and then block by block, so the error grows slowly; f16 and bf16 are
/// summed in f32. A sum of integers is exact, and an error if it does not fit their dtype. A bool tensor
/// or an axis out of range is an error too.
impl Tensor {
    /// `Σ x` along an [axis](Axis), in the tensor's own dtype. It is 0 for an empty axis.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// assert_eq!(x.sum(1)?.to_vec::<i64>()?, [3, 12]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is bool, the axis is out of range, or a sum of integers does not fit the dtype.
    pub fn sum(&self, axis: impl Into<Axis>) -> Result<Self> {
        self.total(axis.into(), false)
    }

    /// The sum of all elements, with rank 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(6)?.reshape([2, 3])?.sum_all()?.item::<i64>()?, 15);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is bool, or a sum of integers does not fit the dtype.
    pub fn sum_all(&self) -> Result<Self> {
        self.sum_to([])
    }

    /// `Σ x / n` along an [axis](Axis) of size `n`. It is NaN for an empty axis.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(x.mean(1)?.to_vec::<f32>()?, [1.5, 3.5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the dtype is not a float, or the axis is out of range.
    pub fn mean(&self, axis: impl Into<Axis>) -> Result<Self> {
        self.total(axis.into(), true)
    }

    /// The mean of all elements, with rank 0. It is NaN if there are none.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(x.mean_all()?.item::<f32>()?, 2.5);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the dtype is not a float.
    pub fn mean_all(&self) -> Result<Self> {
        self.reshape([self.len()])?.mean(0).map_err(|error| error.renamed("mean_all"))
    }

    /// The sum over the axes along which `shape` broadcasts to this tensor: the adjoint of
    /// [`broadcast_to`](Self::broadcast_to), and so the last step of many gradients.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// assert_eq!(x.sum_to([3])?.to_vec::<i64>()?, [3, 5, 7]);
    /// assert_eq!(x.sum_to([2, 1])?.to_vec::<i64>()?, [3, 12]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is bool, `shape` does not broadcast to this tensor's, or a sum of integers does
    /// not fit the dtype.
    pub fn sum_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.sum_to_shape(shape.as_ref())
    }

    fn sum_to_shape(&self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() && self.dtype() != DType::Bool {
            return self.reshape(shape);
        }
        if broadcast_shapes(shape, self.shape()).as_deref() != Ok(self.shape()) {
            bail!(Shape, "sum_to", "shape {shape:?} does not broadcast to {:?}", self.shape());
        }
        let mut kept = Dims::from_elem(1, self.rank() - shape.len());
        kept.extend_from_slice(shape);
        Self::apply(Total { kept, shape: Dims::from_slice(shape), mean: false }, &[self])
    }

    fn total(&self, axis: Axis, mean: bool) -> Result<Self> {
        let (axis, shape) = axis.resolve(if mean { "mean" } else { "sum" }, self.shape())?;
        let mut kept = Dims::from_slice(self.shape());
        kept[axis] = 1;
        Self::apply(Total { kept, shape, mean }, &[self])
    }
}

#[derive(Clone)]
struct Total {
    /// The input's shape, with 1 for each axis that is summed.
    kept: Dims,
    shape: Dims,
    mean: bool,
}

impl Total {
    /// The number of elements in each sum.
    fn count(&self, from: &[usize]) -> usize {
        from.iter().zip(&self.kept).filter(|(from, to)| from != to).map(|(from, _)| from).product()
    }
}

impl Op for Total {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        if self.mean { "mean" } else { "sum" }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        match cx.input(0)?.dtype() {
            dtype if self.mean && !dtype.is_float() => unsuited(dtype, "floats"),
            DType::Bool => unsuited(DType::Bool, "numbers"),
            dtype => cx.output(&self.shape, dtype),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let count = self.mean.then(|| cx.input(0).map(|x| self.count(x.shape()))).transpose()?;
        cpu::sum(&self.kept, count, cx)
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (mut g, shape) = (cx.cotangent(0)?, cx.input_shape(0)?);
        if self.mean {
            // The count need not fit a 16-bit type.
            g = (g.widened()? / self.count(shape))?.to_dtype(g.dtype())?;
        }
        cx.set_gradient(0, g.reshape(&self.kept)?.broadcast_to(shape)?)
    }
}

impl Planning for Total {
    fn options(&self) -> String {
        format!("to {:?}", self.kept)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let (kept, shape) = (cx.with_steps(&self.kept), cx.with_steps(&self.shape));
        cx.apply_stacked(Self { kept, shape, mean: self.mean })
    }

    fn is_linear(&self, _: &[bool]) -> bool {
        true
    }
}
