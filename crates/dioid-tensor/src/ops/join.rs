//! Putting tensors together.

use std::borrow::Borrow;

use dioid_cpu::float::Float;

use super::{same_dtype, unsuited};
use crate::cpu::strided::Reader;
use crate::cpu::wide::wide_values;
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::layout::{Dims, Region, around, resolve_axis};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, bail, with_element, with_float};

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
        Self::apply(
            Join { axis, stack: false },
            &tensors.iter().map(Borrow::borrow).collect::<Vec<_>>(),
        )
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
        Self::apply(
            Join { axis, stack: true },
            &tensors.iter().map(Borrow::borrow).collect::<Vec<_>>(),
        )
    }
}

struct Join {
    axis: isize,
    stack: bool,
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
                same_dtype(
                    "",
                    ("tensor 0", first.dtype()),
                    (&format!("tensor {index}"), other.dtype()),
                )?;
            }
            let mut sizes = shape.iter().zip(other.shape()).enumerate();
            if other.shape().len() != shape.len()
                || sizes.any(|(i, (a, b))| a != b && Some(i) != free)
            {
                bail!(
                    Shape,
                    "",
                    "tensor 0 has shape {shape:?} but tensor {index} has shape {:?}",
                    other.shape()
                );
            }
            total = total.saturating_add(free.map_or(1, |axis| other.shape()[axis]));
        }
        if self.stack {
            shape.insert(axis, total);
        }
        shape[axis] = total;
        cx.output(&shape, first.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let shape = cx.output_shape(0)?;
        let [outer, len, inner] = around(shape, resolve_axis("", self.axis, shape.len())?);
        if outer * len * inner == 0 {
            return Ok(());
        }
        with_element!(cx.input(0)?.dtype(), T => {
            let (out, mut at) = (cx.output::<T>(0)?, 0);
            for index in 0..cx.input_count() {
                let input = cx.input(index)?;
                let (reader, width) = (Reader::<T>::new(input)?, input.layout().len() / outer);
                match input.layout().range() {
                    Some(range) if width > 0 => {
                        for (row, from) in out.chunks_exact_mut(len * inner).zip(input.data::<T>()?[range].chunks_exact(width)) {
                            row[at..at + width].copy_from_slice(from);
                        }
                    }
                    _ => {
                        for (i, row) in out.chunks_exact_mut(len * inner).enumerate() {
                            reader.copy(i * width, &mut row[at..at + width]);
                        }
                    }
                }
                at += width;
            }
        });
        Ok(())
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

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Join {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let (out, mut start) = (cx.output(0)?, 0);
        let axis = resolve_axis("", self.axis, out.rank())?;
        for input in cx.all_inputs() {
            let len = if self.stack { 1 } else { input.shape()[axis] };
            let place = out.region(Region { axis, start, step: 1, len })?;
            cuda::map::copy(&place, &input.reshape(place.shape())?)?;
            start += len;
        }
        Ok(())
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
        let dtype = cx.input(0)?.dtype();
        with_float!(dtype, F => {
            let out = cx.zeroed_output::<<F as Float>::Wide>(0)?;
            for (index, region) in self.regions.iter().enumerate() {
                let (part, [_, len, inner]) = (wide_values::<F>(cx.input(index)?)?, around(&self.shape, region.axis));
                // With a step of 1, the slice of each outer index is one run.
                let (runs, run) = if region.step == 1 { (1, region.len * inner) } else { (region.len, inner) };
                for (i, values) in part.chunks_exact(run.max(1)).enumerate() {
                    let along = region.start.wrapping_add_signed((i % runs) as isize * region.step);
                    for (sum, value) in out[(i / runs * len + along) * inner..].iter_mut().zip(values) {
                        *sum += value;
                    }
                }
            }
            Ok(())
        }, else => unsuited(dtype, "floats"))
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

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Assemble {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let out = cuda::zeroed_like(&cx.declared()[0], &self.shape)?;
        for (part, &region) in cx.all_inputs().iter().zip(&self.regions) {
            cuda::map::add(&out.region(region)?, &part.to_dtype(self.dtype)?)?;
        }
        cx.set_outputs(vec![out])
    }
}
