//! Sums and means.

use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::Threads;
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::Real;

use super::integer_sums::IntegerSums;
use super::unsuited;
use crate::cpu::wide::{elements, wide_values, write_wide};
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::layout::{Dims, around, broadcast_shapes, resolve_axis};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, bail, with_float, with_integer};

/// The axis that a reduction runs along.
///
/// A plain integer converts to one, and the result then lacks that axis.
///
/// ```
/// use dioid_tensor::{Axis, DType, Tensor};
///
/// let x = Tensor::ones([2, 3], DType::F32)?;
/// assert_eq!(x.sum(-1)?.shape(), [2]);
/// assert_eq!(x.sum(Axis::keepdim(-1))?.shape(), [2, 1]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    index: isize,
    keepdim: bool,
}

impl Axis {
    /// An axis that the result keeps, with size 1.
    ///
    /// ```
    /// # use dioid_tensor::{Axis, Tensor};
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// assert_eq!(x.max(Axis::keepdim(1))?.shape(), [2, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    pub const fn keepdim(index: isize) -> Self {
        Self { index, keepdim: true }
    }

    /// The number that was given.
    #[doc(hidden)]
    pub fn index(self) -> isize {
        self.index
    }

    /// The axis's place in `shape`, and the shape of the result.
    #[doc(hidden)]
    pub fn resolve(self, op: &str, shape: &[usize]) -> Result<(usize, Dims)> {
        let (axis, mut reduced) =
            (resolve_axis(op, self.index, shape.len())?, Dims::from_slice(shape));
        reduced[axis] = 1;
        if !self.keepdim {
            reduced.remove(axis);
        }
        Ok((axis, reduced))
    }

    /// The same axis of `shape`, after a new first one.
    pub(super) fn after_steps(self, shape: &[usize]) -> Result<Self> {
        Ok(Self { index: resolve_axis("", self.index, shape.len())? as isize + 1, ..self })
    }

    /// A result of the reduction, with the axis in place.
    pub(super) fn restore(self, reduced: Tensor) -> Result<Tensor> {
        if self.keepdim { Ok(reduced) } else { reduced.unsqueeze(self.index) }
    }
}

macro_rules! axis_from {
    ($($t:ty),+) => {$(
        impl From<$t> for Axis {
            fn from(index: $t) -> Self {
                Self { index: index.try_into().unwrap_or(isize::MAX), keepdim: false }
            }
        }
    )+};
}

axis_from!(isize, usize, i32);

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
    /// Reduces the first run of axes that `shape` has yet to lose, and gives the sizes around them.
    fn next_axes(&self, shape: &mut Dims) -> Option<[usize; 3]> {
        let first = (0..shape.len()).find(|&axis| shape[axis] != self.kept[axis])?;
        for next in (first + 1..shape.len()).take_while(|&axis| self.kept[axis] == 1) {
            shape[first] *= std::mem::replace(&mut shape[next], 1);
        }
        let sizes = around(shape, first);
        shape[first] = 1;
        Some(sizes)
    }

    /// The number of elements in each sum.
    fn count(&self, from: &[usize]) -> usize {
        from.iter().zip(&self.kept).filter(|(from, to)| from != to).map(|(from, _)| from).product()
    }

    /// Reduces one run of neighbouring summed axes at a time.
    fn floats<T: Real>(&self, from: &[usize], values: &[T], out: &mut [T]) -> Result<()> {
        let (mut shape, mut partial) = (Dims::from_slice(from), None::<Scratch<T>>);
        loop {
            let Some(sizes) = self.next_axes(&mut shape) else {
                out.copy_from_slice(values);
                return Ok(());
            };
            let values = partial.as_deref().unwrap_or(values);
            if shape == self.kept {
                return Ok(reduce::axis(&Sum, values, sizes, out, Threads::ALL)?);
            }
            let mut sums = Scratch::filled(sizes[0] * sizes[2], T::zero())?;
            reduce::axis(&Sum, values, sizes, &mut sums, Threads::ALL)?;
            partial = Some(sums);
        }
    }

    /// The same for integers.
    fn integers(&self, from: &[usize], values: impl Iterator<Item = i128>) -> Result<IntegerSums> {
        let mut shape = Dims::from_slice(from);
        let first = self.next_axes(&mut shape).unwrap_or([from.iter().product(), 1, 1]);
        let mut sums = IntegerSums::along(values, first)?;
        while let Some(sizes) = self.next_axes(&mut shape) {
            sums = IntegerSums::along(sums.iter(), sizes)?;
        }
        Ok(sums)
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
        let [x] = cx.inputs()?;
        let (dtype, empty) = (x.dtype(), x.shape().contains(&0));
        with_float!(dtype, F => write_wide(cx.output::<F>(0)?, |out| {
            if empty {
                out.fill(0.0);
            } else {
                self.floats(x.shape(), &wide_values::<F>(x)?, out)?;
            }
            if self.mean {
                divide(out, self.count(x.shape()));
            }
            Ok(())
        }), else => with_integer!(dtype, T => {
            let out = cx.zeroed_output::<T>(0)?;
            if empty {
                return Ok(());
            }
            self.integers(x.shape(), elements::<T>(x)?.iter().map(|&value| value.into()))?.store(out)
        }, else => unsuited(dtype, "numbers")))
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

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Total {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let divisor = if self.mean { self.count(x.shape()) as f64 } else { 1.0 };
        if x.is_empty() {
            let out = cx.output(0)?;
            cuda::fill(&out, 0.0 / divisor)?;
            return Ok(());
        }
        let (mut shape, mut sums) = (Dims::from_slice(x.shape()), x.clone());
        while let Some(sizes) = self.next_axes(&mut shape) {
            sums = cuda::reduce::sum(&sums, sizes, if shape == self.kept { divisor } else { 1.0 })?;
        }
        let sums = sums.to_dtype(cx.declared()[0].dtype())?.reshape(cx.shape(0))?;
        if x.dtype().is_integer() && sums.len() < x.len() {
            super::integer_sums::check_on_device(self, &[x], &sums, &[0])?;
        }
        cx.set_output(0, &sums)
    }
}

fn divide<T: Real>(sums: &mut [T], count: usize) {
    let count = T::of(count as f64);
    sums.iter_mut().for_each(|sum| *sum /= count);
}
