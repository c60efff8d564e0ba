//! Reading and adding at indices.

use dioid_cpu::scatter::RepeatedSums;
use dioid_cpu::simd::Real;

use super::integer_sums::IntegerSums;
use super::{same_dtype, unsuited};
use crate::cpu::strided::Reader;
use crate::cpu::wide::{elements, wide_values, write_wide};
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::layout::{Dims, around, resolve_axis};
use crate::op::batch::{BatchContext, Batched, merge_steps, move_axis};
use crate::op::{
    BackwardContext, ForwardContext, Input, Planning, SaveContext, ShapeContext, hooks,
};
use crate::{DType, Op, Result, Tensor, bail, with_element, with_float, with_integer};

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
    let place = Place {
        source: Dims::from_slice(shape),
        picked: Dims::from_slice(values.shape()),
        axis,
        slices: false,
        in_range: true,
    };
    Tensor::apply(Scatter(place), &[values, indices])
}

/// How indices pick from a tensor.
#[derive(Clone)]
struct Place {
    source: Dims,
    picked: Dims,
    axis: usize,
    /// Whether an index names a whole slice, or one element.
    slices: bool,
    /// Whether the indices are known to be in range, which saves a device the wait for a check.
    in_range: bool,
}

impl Place {
    fn check(&self, indices: &[i64]) -> Result<()> {
        let len = self.source[self.axis];
        if let Some(index) = indices.iter().find(|&&index| index as u64 >= len as u64) {
            bail!(Value, "", "index {index} is out of range for axis {} of size {len}", self.axis);
        }
        Ok(())
    }

    /// The indices come to the host only if one is out of range.
    #[cfg(feature = "cuda")]
    fn check_on_device(&self, indices: &Tensor) -> Result<()> {
        let outside = |indices: &Tensor| indices.lt(0)?.or(indices.ge(self.source[self.axis]));
        if !self.in_range && cuda::any(indices, outside)? {
            self.check(&indices.to_vec()?)?;
        }
        Ok(())
    }

    /// The place for a gradient. A forward pass on real indices has checked them.
    fn after(&self, indices: &Tensor) -> Self {
        Self { in_range: self.in_range || !indices.is_stand_in(), ..self.clone() }
    }

    /// Also gives the indices as i64, and broadcast if they name elements.
    fn new(
        op: &str,
        x: &Tensor,
        axis: isize,
        indices: &Tensor,
        slices: bool,
    ) -> Result<(Self, Tensor)> {
        let (axis, source) = (resolve_axis(op, axis, x.rank())?, Dims::from_slice(x.shape()));
        if !indices.dtype().is_integer() {
            bail!(DType, op, "indices are {}, not integers", indices.dtype());
        }
        let (mut indices, mut picked) = (indices.to_dtype(DType::I64)?, source.clone());
        if slices {
            picked.remove(axis);
            picked.insert_from_slice(axis, indices.shape());
        } else {
            let fits = |(i, (&size, &own)): (usize, (&usize, &usize))| {
                i == axis || size == own || size == 1
            };
            if indices.rank() != x.rank()
                || !indices.shape().iter().zip(&source).enumerate().all(fits)
            {
                bail!(
                    Shape,
                    op,
                    "indices {:?} do not fit shape {source:?} outside axis {axis}{}",
                    indices.shape(),
                    if indices.rank() < source.len() {
                        "; the ranks must match, so `unsqueeze` them"
                    } else {
                        ""
                    }
                );
            }
            picked[axis] = indices.shape()[axis];
            indices = indices.broadcast_to(&picked)?;
        }
        Ok((Self { source, picked, axis, slices, in_range: false }, indices))
    }

    /// The same place in each of many steps. Input 1 holds the indices, which are also given.
    fn batched(&self, cx: &BatchContext<'_>) -> Result<(Self, Tensor)> {
        let (source, picked) = (cx.with_steps(&self.source), cx.with_steps(&self.picked));
        let mut place = Self { source, picked, axis: self.axis + 1, ..*self };
        if !self.slices {
            return Ok((place, cx.stacked(1)?));
        }
        if !cx.varies[1] {
            return Ok((place, cx.inputs[1].clone()));
        }
        // Slices that differ from step to step are picked element by element.
        let mut sizes = Dims::from_elem(1, place.source.len());
        (sizes[0], sizes[place.axis]) = (cx.steps, cx.shape(1).iter().product());
        (place.picked, place.slices) = (place.source.clone(), false);
        place.picked[place.axis] = sizes[place.axis];
        let indices = cx.inputs[1].reshape(sizes)?.broadcast_to(&place.picked)?;
        Ok((place, indices))
    }

    /// Calls `f` with the source position, the picked position and the length of each run.
    #[inline]
    fn runs(&self, indices: Input<'_>, mut f: impl FnMut(usize, usize, usize)) -> Result<()> {
        let (indices, [outer, len, inner]) =
            (elements::<i64>(indices)?, around(&self.source, self.axis));
        self.check(&indices)?;
        if self.picked.contains(&0) {
            return Ok(());
        }
        let count = if self.slices { indices.len() } else { self.picked[self.axis] };
        for o in 0..outer {
            for c in 0..count {
                let to = (o * count + c) * inner;
                if self.slices {
                    f((o * len + indices[c] as usize) * inner, to, inner);
                } else {
                    (0..inner).for_each(|i| {
                        f((o * len + indices[to + i] as usize) * inner + i, to + i, 1)
                    });
                }
            }
        }
        Ok(())
    }

    fn add_floats<T: Real>(&self, indices: Input<'_>, values: &[T], out: &mut [T]) -> Result<()> {
        let [outer, len, inner] = around(&self.source, self.axis);
        let width = if self.slices { inner } else { 1 };
        let terms = values.len().checked_div(outer * inner).unwrap_or(0);
        let mut sums = RepeatedSums::new(out, [len, inner], width, terms)?;
        self.runs(indices, |at, from, len| sums.add(at, &values[from..from + len]))
    }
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
        let [x, indices] = cx.inputs()?;
        with_element!(x.dtype(), T => {
            let out = cx.output::<T>(0)?;
            let Some(range) = x.layout().range() else {
                let reader = Reader::<T>::new(x)?;
                return self.0.runs(indices, |from, at, len| reader.copy(from, &mut out[at..at + len]));
            };
            let x = &x.data::<T>()?[range];
            self.0.runs(indices, |from, at, len| match len {
                1 => out[at] = x[from],
                _ => out[at..at + len].copy_from_slice(&x[from..from + len]),
            })
        })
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

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Gather {
    fn check(&self, cx: &cuda::Context<'_>) -> Result<()> {
        self.0.check_on_device(&cx.all_inputs()[1])
    }

    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let ([x, indices], out) = (cx.inputs()?, cx.output(0)?);
        cuda::index::gather(&out, x, self.0.axis, indices, self.0.slices)
    }
}

/// Takes the values, the indices and, unless it is zeros, the tensor to add to.
#[derive(Clone)]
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
        if values.shape() != &self.0.picked[..] {
            bail!(
                Shape,
                "",
                "values have shape {:?} but the indices pick {:?}",
                values.shape(),
                self.0.picked
            );
        }
        cx.output(&self.0.source, values.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (values, indices) = (cx.input(0)?, cx.input(1)?);
        let (dtype, base) =
            (values.dtype(), (cx.input_count() > 2).then(|| cx.input(2)).transpose()?);
        with_float!(dtype, F => write_wide(cx.zeroed_output::<F>(0)?, |out| {
            match base {
                Some(base) => out.copy_from_slice(&wide_values::<F>(base)?),
                None if dtype != dtype.wide() => out.fill(0.0),
                None => {}
            }
            self.0.add_floats(indices, &wide_values::<F>(values)?, out)
        }), else => with_integer!(dtype, T => {
            let out = cx.output::<T>(0)?;
            let (mut sums, values) = (IntegerSums::zeros(out.len())?, elements::<T>(values)?);
            if let Some(base) = base {
                sums.add(0, &elements::<T>(base)?);
            }
            self.0.runs(indices, |at, from, len| sums.add(at, &values[from..from + len]))?;
            sums.store(out)
        }, else => unsuited(dtype, "numbers")))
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

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Scatter {
    fn check(&self, cx: &cuda::Context<'_>) -> Result<()> {
        self.0.check_on_device(&cx.all_inputs()[1])
    }

    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let (Place { source, axis, slices, .. }, inputs) = (&self.0, cx.all_inputs());
        let (sizes, base) = (around(source, *axis), inputs.get(2));
        let sums = cuda::index::scatter(base, sizes, &inputs[1], &inputs[0], *slices)?;
        let sums = sums.to_dtype(cx.declared()[0].dtype())?.reshape(cx.shape(0))?;
        if sums.dtype().is_integer() {
            let (checked, inputs) = (Self(self.0.after(&inputs[1])), Vec::from_iter(inputs));
            super::integer_sums::check_on_device(&checked, &inputs, &sums, &[0, 2])?;
        }
        cx.set_output(0, &sums)
    }
}
