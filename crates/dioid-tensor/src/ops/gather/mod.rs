//! Reading and adding at indices.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod place;

use self::place::Place;
use super::{same_dtype, unsuited};
use crate::layout::Dims;
use crate::op::batch::{BatchContext, Batched, merge_steps, move_axis};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, bail};

/// # Indexing
///
/// `indices` have any integer dtype. One that is negative or past the end of `axis` is an error, as
/// are shapes that do not fit. Repeated indices are added in their order, so results are repeatable.
/// The error of a float sum does not grow with the number of repeats, and a sum of integers is exact.
impl Tensor {
    /// Whole slices of `axis`, which the axes of `indices` replace: `x[indices]` for axis 0.
    ///
    /// Axis 1 of `[a, n, b]` and indices `[i, j]` give `[a, i, j, b]`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let table = Tensor::arange(6)?.reshape([3, 2])?;
    /// let rows = table.take(0, &Tensor::from_vec(vec![2i64, 0], [2])?)?;
    /// assert_eq!(rows.to_vec::<i64>()?, [4, 5, 0, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axis` is out of range, `indices` are not integers, or one is negative or past the end of
    /// the axis.
    pub fn take(&self, axis: isize, indices: &Self) -> Result<Self> {
        let (place, indices) = Place::new("take", self, axis, indices, true)?;
        Self::apply(Gather(place), &[self, &indices])
    }

    /// This tensor with `values` added where [`take`](Self::take) would read them:
    /// `y[indices[i], j] += values[i, j]` for axis 0.
    ///
    /// `values` has the shape and dtype of what `take` gives. It does not broadcast.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor};
    /// let indices = Tensor::from_vec(vec![2i64, 0, 2], [3])?;
    /// let values = Tensor::from_vec(vec![1i32, 2, 4], [3])?;
    /// let sums = Tensor::zeros([3], DType::I32)?.index_add(0, &indices, &values)?;
    /// assert_eq!(sums.to_vec::<i32>()?, [2, 0, 5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`take`](Self::take), and if `values` has another shape or dtype, the dtype is bool, or a
    /// sum of integers does not fit it.
    pub fn index_add(&self, axis: isize, indices: &Self, values: &Self) -> Result<Self> {
        let (place, indices) = Place::new("index_add", self, axis, indices, true)?;
        Self::apply(Scatter(place), &[values, &indices, self])
    }

    /// One element for each index: `y[i, j] = x[i, indices[i, j]]` for axis 1.
    ///
    /// `indices` has this tensor's rank, and broadcasts to its sizes on the other axes. The result
    /// has those sizes, and that of `indices` on `axis`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// let picked = x.gather(1, &Tensor::from_vec(vec![2i64, 0], [2, 1])?)?;
    /// assert_eq!(picked.to_vec::<i64>()?, [2, 3]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`take`](Self::take), and if `indices` has another rank or does not broadcast.
    pub fn gather(&self, axis: isize, indices: &Self) -> Result<Self> {
        let (place, indices) = Place::new("gather", self, axis, indices, false)?;
        Self::apply(Gather(place), &[self, &indices])
    }

    /// This tensor with `values` added where [`gather`](Self::gather) would read them:
    /// `y[i, indices[i, j]] += values[i, j]` for axis 1.
    ///
    /// `values` has the shape and dtype of what `gather` gives. It does not broadcast.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor};
    /// let labels = Tensor::from_vec(vec![2i64, 0], [2, 1])?;
    /// let ones = Tensor::ones([2, 1], DType::I32)?;
    /// let one_hot = Tensor::zeros([2, 3], DType::I32)?.scatter_add(1, &labels, &ones)?;
    /// assert_eq!(one_hot.to_vec::<i32>()?, [0, 0, 1, 1, 0, 0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`gather`](Self::gather), and if `values` has another shape or dtype, the dtype is bool,
    /// or a sum of integers does not fit it.
    pub fn scatter_add(&self, axis: isize, indices: &Self, values: &Self) -> Result<Self> {
        let (place, indices) = Place::new("scatter_add", self, axis, indices, false)?;
        Self::apply(Scatter(place), &[values, &indices, self])
    }
}

/// Zeros of `shape` with `values` added at `indices` of `axis`; `indices` is shaped like `values`.
pub fn scatter_into_zeros(
    shape: &[usize],
    axis: usize,
    indices: &Tensor,
    values: &Tensor,
) -> Result<Tensor> {
    let (source, picked) = (Dims::from_slice(shape), Dims::from_slice(values.shape()));
    let place = Place { source, picked, axis, slices: false, in_range: true };
    Tensor::apply(Scatter(place), &[values, indices])
}

/// Takes the tensor and the indices.
struct Gather(Place);

impl Op for Gather {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        if self.0.slices { "take" } else { "gather" }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.0.picked, cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::gather(&self.0, cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_input(1);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        cx.set_gradient_with(0, |cx| {
            let indices = cx.input(1)?;
            Tensor::apply(Scatter(self.0.after(&indices)), &[&cx.cotangent(0)?, &indices])
        })
    }
}

impl Planning for Gather {
    fn options(&self) -> String {
        format!("axis {}", self.0.axis)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let Place { axis, picked, slices, .. } = &self.0;
        let gathered = if *slices && !cx.varies[0] {
            move_axis(&cx.inputs[0].take(*axis as isize, &cx.inputs[1])?, *axis, 0)?
        } else {
            let (place, indices) = self.0.batched(cx)?;
            Tensor::apply(Self(place), &[&cx.stacked(0)?, &indices])?
                .reshape(cx.with_steps(picked))?
        };
        Ok(Some(vec![gathered]))
    }
}

/// Takes the values, the indices and, unless it is zeros, the tensor to add to.
struct Scatter(Place);

impl Op for Scatter {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        if self.0.slices { "index_add" } else { "scatter_add" }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let values = cx.input(0)?;
        if cx.input_count() > 2 {
            same_dtype("", ("the tensor", cx.input(2)?.dtype()), ("values", values.dtype()))?;
        }
        if values.dtype() == DType::Bool {
            return unsuited(DType::Bool, "numbers");
        }
        let (shape, picked) = (values.shape(), &self.0.picked[..]);
        if shape != picked {
            bail!(Shape, "", "values have shape {shape:?} but the indices pick {picked:?}");
        }
        cx.output(&self.0.source, values.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::scatter(&self.0, cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_input(1);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = cx.cotangent(0)?;
        cx.set_gradient_with(0, |cx| {
            let indices = cx.input(1)?;
            Tensor::apply(Gather(self.0.after(&indices)), &[&g, &indices])
        })?;
        cx.set_gradient_with(2, |_| Ok(g.clone()))
    }
}

impl Planning for Scatter {
    fn options(&self) -> String {
        format!("axis {}", self.0.axis)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let (place, indices) = self.0.batched(cx)?;
        let mut inputs = vec![cx.stacked(0)?.reshape(&place.picked)?, indices];
        inputs.extend((cx.inputs.len() > 2).then(|| cx.stacked(2)).transpose()?);
        cx.apply(Self(place), &inputs)
    }

    fn batch_sum(&self, cx: &BatchContext<'_>) -> Result<Option<Tensor>> {
        if cx.inputs.len() > 2 {
            return Ok(None);
        }
        // The steps become more indices along the same axis.
        let (axis, values, indices) = (self.0.axis, cx.stacked(0)?, cx.stacked(1)?);
        let (values, indices) = if self.0.slices {
            (move_axis(&values, 0, axis)?, indices)
        } else {
            (merge_steps(&values, axis)?, merge_steps(&indices, axis)?)
        };
        let place = Place { picked: Dims::from_slice(values.shape()), ..self.0.clone() };
        Tensor::apply(Self(place), &[&values.widened()?, &indices]).map(Some)
    }
}
