//! The largest and the smallest element along an axis.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use super::Axis;
use super::gather::scatter_into_zeros;
use crate::layout::around;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, bail};

/// # Extremes
///
/// They take any dtype. The *winner* is the first NaN if there is one, and otherwise the first element
/// that equals the extreme; it alone gets the gradient. An axis that is empty or out of range is an error.
impl Tensor {
    /// The largest element along an [axis](Axis). For bools, whether any is true.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.max(1)?.to_vec::<i32>()?, [5, 4]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis is empty or out of range.
    pub fn max(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: true, indices: false }, &[self])
    }

    /// The smallest element along an [axis](Axis). For bools, whether all are true.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.min(1)?.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`max`](Self::max).
    pub fn min(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: false, indices: false }, &[self])
    }

    /// The largest of all elements, with rank 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.max_all()?.item::<i32>()?, 5);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are no elements.
    pub fn max_all(&self) -> Result<Self> {
        self.flat_and_filled("max_all")?.max(0)
    }

    /// The smallest of all elements, with rank 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.min_all()?.item::<i32>()?, 1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are no elements.
    pub fn min_all(&self) -> Result<Self> {
        self.flat_and_filled("min_all")?.min(0)
    }

    fn flat_and_filled(&self, op: &str) -> Result<Self> {
        if self.is_empty() {
            bail!(Shape, op, "shape {:?} has no elements", self.shape());
        }
        self.reshape([self.len()])
    }

    /// The i64 index of the winner of [`max`](Self::max): the first NaN, or else the first of the
    /// largest elements.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0f32, 5.0, 5.0], [3])?;
    /// assert_eq!(x.argmax(0)?.item::<i64>()?, 1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`max`](Self::max).
    pub fn argmax(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: true, indices: true }, &[self])
    }

    /// The i64 index of the winner of [`min`](Self::min): the first NaN, or else the first of the
    /// smallest elements.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![5.0f32, 1.0, 1.0], [3])?;
    /// assert_eq!(x.argmin(0)?.item::<i64>()?, 1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`max`](Self::max).
    pub fn argmin(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: false, indices: true }, &[self])
    }
}

struct Extreme {
    axis: Axis,
    largest: bool,
    /// Whether the output is the winners' indices; otherwise those are a residual.
    indices: bool,
}

impl Op for Extreme {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        [["min", "argmin"], ["max", "argmax"]][usize::from(self.largest)][usize::from(self.indices)]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let (axis, shape) = self.axis.resolve("", x.shape())?;
        if x.shape()[axis] == 0 {
            bail!(Shape, "", "axis {axis} of shape {:?} has size 0", x.shape());
        }
        if self.indices {
            return cx.output(&shape, DType::I64);
        }
        cx.output(&shape, x.dtype())?;
        cx.extra(&shape, DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let sizes = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        cpu::extreme(sizes, self.largest, self.indices, cx)
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let shape = cx.input_shape(0)?;
        let (winners, g) = (self.axis.restore(cx.extra(0)?)?, self.axis.restore(cx.cotangent(0)?)?);
        let (axis, _) = self.axis.resolve("", shape)?;
        cx.set_gradient(0, scatter_into_zeros(shape, axis, &winners, &g)?)
    }
}

impl Planning for Extreme {
    fn options(&self) -> String {
        format!("axis {}", self.axis.index())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self { axis: self.axis.after_steps(cx.shape(0))?, ..*self })
    }
}
