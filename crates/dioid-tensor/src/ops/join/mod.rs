//! Putting tensors together.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use std::borrow::Borrow;

use super::{Operand, same_dtype};
use crate::layout::{Dims, Region, around, resolve_axis};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, bail};

impl Tensor {
    /// The tensors end to end along `axis`, whose size in the result is the sum of theirs.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::concat(&[Tensor::arange(2)?, Tensor::arange(3)?], 0)?;
    /// assert_eq!(x.to_vec::<i64>()?, [0, 1, 0, 1, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are none, `axis` is out of range, or they differ in dtype, in rank, or in size on
    /// another axis.
    pub fn concat(tensors: &[impl Borrow<Tensor>], axis: isize) -> Result<Self> {
        Join { axis, stack: false }.apply(tensors)
    }

    /// The tensors side by side along a new axis, which is `axis` of the result.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(2)?;
    /// assert_eq!(Tensor::stack(&[&x, &(&x + 10)?], 1)?.to_vec::<i64>()?, [0, 10, 1, 11]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are none, `axis` is out of range for the result, or they differ in dtype or shape.
    pub fn stack(tensors: &[impl Borrow<Tensor>], axis: isize) -> Result<Self> {
        Join { axis, stack: true }.apply(tensors)
    }

    /// The tensor with so many slices of `value` `before` and `after` it along an axis. `value` is a number, or a
    /// tensor that broadcasts to such a slice.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(2)?.pad(0, 1, 2, -1)?.to_vec::<i64>()?, [-1, 0, 1, -1, -1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis is out of range, or `value` does not fit the dtype or does not broadcast.
    pub fn pad(
        &self,
        axis: isize,
        before: usize,
        after: usize,
        value: impl Operand,
    ) -> Result<Self> {
        let value = value.value()?.tensor("pad", self.dtype(), self.device())?;
        self.pad_with(axis, [before, after], &value).map_err(|error| error.renamed("pad"))
    }

    fn pad_with(&self, axis: isize, sizes: [usize; 2], value: &Self) -> Result<Self> {
        same_dtype("", ("the tensor", self.dtype()), ("value", value.dtype()))?;
        let (at, mut shape) =
            (resolve_axis("", axis, self.rank())?, Dims::from_slice(self.shape()));
        shape[at] = 1;
        let slice = value.broadcast_to(&shape)?;
        let [before, after] = sizes.map(|size| {
            shape[at] = size;
            slice.broadcast_to(&shape)
        });
        Self::concat(&[&before?, self, &after?], axis)
    }
}

struct Join {
    axis: isize,
    stack: bool,
}

impl Join {
    fn apply(self, tensors: &[impl Borrow<Tensor>]) -> Result<Tensor> {
        Tensor::apply(self, &tensors.iter().map(Borrow::borrow).collect::<Vec<_>>())
    }
}

impl Op for Join {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        if self.stack { "stack" } else { "concat" }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        if cx.input_count() == 0 {
            bail!(Value, "", "needs at least 1 tensor, not 0");
        }
        let first = cx.input(0)?;
        let mut shape = Dims::from_slice(first.shape());
        let axis = resolve_axis("", self.axis, shape.len() + usize::from(self.stack))?;
        let mut total = 0usize;
        for index in 0..cx.input_count() {
            let (other, free) = (cx.input(index)?, (!self.stack).then_some(axis));
            if other.dtype() != first.dtype() {
                let name = format!("tensor {index}");
                same_dtype("", ("tensor 0", first.dtype()), (&name, other.dtype()))?;
            }
            let other = other.shape();
            let differs = |i: usize| shape[i] != other[i] && Some(i) != free;
            if other.len() != shape.len() || (0..shape.len()).any(differs) {
                bail!(
                    Shape,
                    "",
                    "tensor 0 has shape {shape:?} but tensor {index} has shape {other:?}"
                );
            }
            total = total.saturating_add(free.map_or(1, |axis| other[axis]));
        }
        if self.stack {
            shape.insert(axis, total);
        }
        shape[axis] = total;
        cx.output(&shape, first.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let shape = cx.output_shape(0)?;
        cpu::join(around(shape, resolve_axis("", self.axis, shape.len())?), cx)
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = cx.cotangent(0)?;
        let (axis, mut start) = (resolve_axis("", self.axis, g.rank())?, 0);
        for index in 0..cx.input_count() {
            let shape = cx.input_shape(index)?;
            let len = if self.stack { 1 } else { shape[axis] };
            cx.set_gradient_with(index, |_| {
                g.region(Region { axis, start, step: 1, len })?.reshape(shape)
            })?;
            start += len;
        }
        Ok(())
    }
}

impl Planning for Join {
    fn options(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self { axis: self.axis + isize::from(self.axis >= 0), ..*self })
    }

    fn is_linear(&self, varies: &[bool]) -> bool {
        !varies.contains(&false)
    }
}

/// Zeros of `shape` and the wide `dtype`, with each part added to its region: the adjoint of slicing.
pub fn assemble(shape: &[usize], dtype: DType, parts: Vec<(Region, Tensor)>) -> Result<Tensor> {
    let (regions, inputs): (_, Vec<_>) = parts.iter().map(|(region, part)| (*region, part)).unzip();
    Tensor::apply(Assemble { shape: Dims::from_slice(shape), dtype, regions }, &inputs)
}

struct Assemble {
    shape: Dims,
    dtype: DType,
    regions: Vec<Region>,
}

impl Op for Assemble {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "slice_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.shape, self.dtype)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::assemble(&self.regions, cx)
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = cx.cotangent(0)?;
        for (index, &region) in self.regions.iter().enumerate() {
            cx.set_gradient_with(index, |cx| g.region(region)?.to_dtype(cx.input_dtype(index)?))?;
        }
        Ok(())
    }
}

impl Planning for Assemble {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let regions =
            self.regions.iter().map(|&region| Region { axis: region.axis + 1, ..region }).collect();
        cx.apply_stacked(Self { shape: cx.with_steps(&self.shape), dtype: self.dtype, regions })
    }

    fn is_linear(&self, varies: &[bool]) -> bool {
        !varies.contains(&false)
    }
}
