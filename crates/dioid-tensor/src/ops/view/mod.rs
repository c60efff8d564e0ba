//! Operations that only change how a buffer is read.

#[cfg(feature = "cuda")]
mod cuda;

use std::ops::{Bound, RangeBounds};

use dioid_cpu::memory;

use crate::layout::{Dims, Layout, Region, broadcast_shapes, resolve_axis};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{
    BackwardContext, ForwardContext, Gradient, Planning, SaveContext, ShapeContext, hooks,
};
use crate::{Error, Op, Result, Tensor, bail};

/// # Views
///
/// These share the data, unless they say otherwise. An axis or an index out of range is an error.
impl Tensor {
    /// The same elements, in row-major order, in another shape. They are copied only if the strides
    /// cannot express it.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// assert_eq!(x.index(0, 1)?.to_vec::<i64>()?, [3, 4, 5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the number of elements differs.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.with_shape(shape.as_ref(), View::Reshape)
    }

    fn with_shape(&self, shape: &[usize], view: fn(Dims) -> View) -> Result<Self> {
        if shape == self.shape() && !self.is_tracked() {
            return Ok(self.clone());
        }
        Self::apply(view(Dims::from_slice(shape)), &[self])
    }

    /// The same tensor with its elements side by side in row-major order, copied if need be.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(3)?.flip(0)?.contiguous()?;
    /// assert_eq!(x.as_slice::<i64>()?, [2, 1, 0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the copy is too large to allocate.
    pub fn contiguous(&self) -> Result<Self> {
        Self::apply(View::Contiguous, &[self])
    }

    /// The tensor with a new axis of size 1, which is `axis` of the result.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.unsqueeze(-1)?.shape(), [3, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axis` is out of range for the result, or the rank is 64 already.
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        let mut shape = Dims::from_slice(self.shape());
        shape.insert(resolve_axis("unsqueeze", axis, self.rank() + 1)?, 1);
        Layout::contiguous("unsqueeze", &shape)?;
        self.reshape(shape)
    }

    /// The tensor without `axis`.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor};
    /// assert_eq!(Tensor::zeros([1, 3, 1], DType::F32)?.squeeze(0)?.shape(), [3, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axis` is out of range or does not have size 1.
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        let (shape, mut squeezed) = (self.shape(), Dims::from_slice(self.shape()));
        let size = squeezed.remove(resolve_axis("squeeze", axis, self.rank())?);
        if size != 1 {
            bail!(Shape, "squeeze", "axis {axis} of shape {shape:?} has size {size}, not 1");
        }
        self.reshape(squeezed)
    }

    /// The tensor whose axis `i` is this one's axis `axes[i]`.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor};
    /// let x = Tensor::zeros([2, 3, 4], DType::F32)?;
    /// assert_eq!(x.permute([2, 0, 1])?.shape(), [4, 2, 3]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axes` does not name each axis once.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Self> {
        self.permute_axes(axes.as_ref())
    }

    fn permute_axes(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.rank();
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            bail!(Shape, "permute", "axes {axes:?} do not name each axis of rank {rank} once");
        }
        if axes.is_sorted() && !self.is_tracked() {
            Ok(self.clone())
        } else {
            Self::apply(View::Permute(Dims::from_slice(axes)), &[self])
        }
    }

    /// The tensor with two axes exchanged.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(6)?.reshape([2, 3])?.transpose(0, 1)?;
    /// assert_eq!(x.shape(), [3, 2]);
    /// assert_eq!(x.to_vec::<i64>()?, [0, 3, 1, 4, 2, 5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an axis is out of range.
    pub fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        let mut axes: Dims = (0..self.rank()).collect();
        let resolve = |axis| resolve_axis("transpose", axis, self.rank());
        axes.swap(resolve(a)?, resolve(b)?);
        self.permute(axes)
    }

    /// The tensor repeated to `shape`, by NumPy's rules.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(2)?.broadcast_to([3, 2])?;
    /// assert_eq!(x.to_vec::<i64>()?, [0, 1, 0, 1, 0, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it does not broadcast to `shape`.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.with_shape(shape.as_ref(), View::Broadcast)
    }

    /// The indices `range` of `axis`. The backward pass of a slice costs only the slice's size.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// assert_eq!(x.slice(-1, 1..)?.to_vec::<i64>()?, [1, 2, 4, 5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axis` is out of range, or `range` ends before its start or past the end of the axis.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`-th index in `range` of `axis`, starting with the first.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(6)?.slice_step(0, 1.., 2)?.to_vec::<i64>()?, [1, 3, 5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`slice`](Self::slice), and if `step` is 0.
    pub fn slice_step(
        &self,
        axis: isize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Self> {
        self.slice_bounds(axis, range.start_bound().cloned(), range.end_bound().cloned(), step)
    }

    fn slice_bounds(
        &self,
        axis: isize,
        start: Bound<usize>,
        end: Bound<usize>,
        step: usize,
    ) -> Result<Self> {
        let axis = resolve_axis("slice", axis, self.rank())?;
        let size = self.shape()[axis];
        let start = match start {
            Bound::Included(start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match end {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => end,
            Bound::Unbounded => size,
        };
        if start > end || end > size {
            bail!(
                Value,
                "slice",
                "range {start}..{end} does not lie in axis {axis} of size {size}"
            );
        }
        if step == 0 {
            bail!(Value, "slice", "step is 0");
        }
        let len = (end - start).div_ceil(step);
        self.region(Region { axis, start, step: if len > 1 { step as isize } else { 1 }, len })
    }

    pub(super) fn region(&self, region: Region) -> Result<Self> {
        Self::apply(View::Slice(region), &[self])
    }

    /// One index of `axis`, which is dropped.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let column = Tensor::arange(6)?.reshape([2, 3])?.index(1, 2)?;
    /// assert_eq!(column.shape(), [2]);
    /// assert_eq!(column.to_vec::<i64>()?, [2, 5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axis` or `index` is out of range.
    pub fn index(&self, axis: isize, index: usize) -> Result<Self> {
        let axis = resolve_axis("index", axis, self.rank())?;
        let size = self.shape()[axis];
        if index >= size {
            bail!(Value, "index", "index {index} is out of range for axis {axis} of size {size}");
        }
        self.region(Region { axis, start: index, step: 1, len: 1 })?.squeeze(axis as isize)
    }

    /// Each [index](Self::index) of `axis`, in order: the inverse of [`stack`](Self::stack).
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let rows = Tensor::arange(6)?.reshape([2, 3])?.unbind(0)?;
    /// assert_eq!((rows.len(), rows[1].to_vec::<i64>()?), (2, vec![3, 4, 5]));
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axis` is out of range, or the list is too large to allocate.
    pub fn unbind(&self, axis: isize) -> Result<Vec<Self>> {
        let size = self.shape()[resolve_axis("unbind", axis, self.rank())?];
        let mut slices =
            memory::with_capacity(size).map_err(|error| Error::from(error).in_op("unbind"))?;
        for index in 0..size {
            slices.push(self.index(axis, index)?);
        }
        Ok(slices)
    }

    /// The tensor with `axis` reversed.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.flip(0)?.to_vec::<i64>()?, [2, 1, 0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `axis` is out of range.
    pub fn flip(&self, axis: isize) -> Result<Self> {
        let axis = resolve_axis("flip", axis, self.rank())?;
        let len = self.shape()[axis];
        self.region(Region { axis, start: len.saturating_sub(1), step: -1, len })
    }

    /// The elements whose index along axis `b` is `offset` more than that along axis `a`. Both axes are removed, and
    /// the diagonal is the last axis of the result. It is a view if the two are adjacent in memory.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// assert_eq!(x.diagonal(0, 0, 1)?.to_vec::<i64>()?, [0, 4]);
    /// assert_eq!(x.diagonal(-1, 0, 1)?.to_vec::<i64>()?, [3]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an axis is out of range, or both are the same.
    pub fn diagonal(&self, offset: isize, a: isize, b: isize) -> Result<Self> {
        let resolve = |axis| resolve_axis("diagonal", axis, self.rank());
        let mut axes = [
            (resolve(a)?, offset.min(0).unsigned_abs()),
            (resolve(b)?, offset.max(0).unsigned_abs()),
        ];
        axes.sort_unstable();
        let [(down, row), (across, col)] = axes;
        if down == across {
            bail!(Shape, "diagonal", "axes {a} and {b} of rank {} are the same", self.rank());
        }
        let (rows, cols) = (self.shape()[down], self.shape()[across]);
        let len = rows.saturating_sub(row).min(cols.saturating_sub(col));
        let others: Dims =
            (0..self.rank()).filter(|&axis| axis != down && axis != across).collect();
        let shape: Dims =
            others.iter().map(|&axis| self.shape()[axis]).chain([rows * cols]).collect();
        let flat = self.permute([&others[..], &[down, across]].concat())?.reshape(shape)?;
        let (start, step) = if len == 0 { (0, 1) } else { (row * cols + col, cols as isize + 1) };
        flat.region(Region { axis: others.len(), start, step, len })
    }

    /// The same values, untracked: no gradient passes through the result.
    ///
    /// ```
    /// # use dioid_tensor::{Tensor, grad};
    /// let x = Tensor::scalar(3.0f32).tracked();
    /// assert_eq!(grad(&(&x * x.detach())?, &x)?.item::<f32>()?, 3.0);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    #[must_use]
    pub fn detach(&self) -> Self {
        let detached = Self { is_gradient: self.is_gradient, ..self.without_edge() };
        // A record must hold this step too, or its replay would pass a gradient. If the record has
        // ended, the tag stays, and the next use reports it.
        if self.tag.is_some() {
            Self::apply(View::Detach, &[&detached]).unwrap_or(detached)
        } else {
            detached
        }
    }
}

enum View {
    Reshape(Dims),
    Contiguous,
    Permute(Dims),
    Broadcast(Dims),
    Slice(Region),
    Detach,
}

impl Op for View {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        match self {
            Self::Reshape(_) => "reshape",
            Self::Contiguous => "contiguous",
            Self::Permute(_) => "permute",
            Self::Broadcast(_) => "broadcast_to",
            Self::Slice(_) => "slice",
            Self::Detach => "detach",
        }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        match self {
            Self::Reshape(shape) => {
                cx.output(shape, x.dtype())?;
                let (from, to) = (x.layout().len(), shape.iter().product::<usize>());
                if from != to {
                    let given = x.shape();
                    bail!(Shape, "", "shape {given:?} has {from} elements but {shape:?} has {to}");
                }
                Ok(())
            }
            Self::Broadcast(shape) if broadcast_shapes(x.shape(), shape).as_ref() != Ok(shape) => {
                bail!(Shape, "", "shape {:?} does not broadcast to {shape:?}", x.shape())
            }
            Self::Broadcast(shape) => cx.output(shape, x.dtype()),
            Self::Permute(axes) => cx.output(x.layout().permute(axes).shape(), x.dtype()),
            Self::Slice(region) => cx.output(x.layout().slice(*region).shape(), x.dtype()),
            Self::Contiguous | Self::Detach => cx.output(x.shape(), x.dtype()),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let view = self.view(x.layout(), &Layout::contiguous("", cx.output_shape(0)?)?);
        let x = view.as_ref().map_or(x, |view| x.with_layout(view));
        cx.all_outputs().try_for_each(|out| x.copy_to(out))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (g, shape) = (cx.cotangent(0)?, cx.input_shape(0)?);
        let gradient = match self {
            Self::Reshape(_) | Self::Contiguous | Self::Detach => g.reshape(shape)?,
            Self::Broadcast(_) => g.sum_to(shape)?,
            Self::Permute(axes) => {
                let mut inverse = axes.clone();
                axes.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
                g.permute(inverse)?
            }
            Self::Slice(region) => {
                cx.gradients[0] = Some(Gradient::Part(*region, g));
                return Ok(());
            }
        };
        cx.set_gradient(0, gradient)
    }
}

impl Planning for View {
    fn view(&self, input: &Layout, output: &Layout) -> Option<Layout> {
        match self {
            Self::Reshape(_) => input.reshape(output),
            Self::Contiguous => input.range().map(|_| input.clone()),
            Self::Permute(axes) => Some(input.permute(axes)),
            Self::Broadcast(shape) => Some(input.broadcast(shape)),
            Self::Slice(region) => Some(input.slice(*region)),
            Self::Detach => Some(input.clone()),
        }
    }

    fn detaches(&self) -> bool {
        matches!(self, Self::Detach)
    }

    fn options(&self) -> String {
        match self {
            Self::Permute(axes) => format!("{axes:?}"),
            Self::Slice(Region { axis, start, step, .. }) => {
                format!("axis {axis}, from {start}, step {step}")
            }
            _ => String::new(),
        }
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let view = match self {
            Self::Reshape(shape) => Self::Reshape(cx.with_steps(shape)),
            Self::Contiguous => Self::Contiguous,
            Self::Permute(axes) => {
                Self::Permute([0].into_iter().chain(axes.iter().map(|axis| axis + 1)).collect())
            }
            Self::Broadcast(shape) => {
                return cx
                    .apply(Self::Broadcast(cx.with_steps(shape)), &[cx.aligned(0, shape.len())?]);
            }
            Self::Slice(region) => Self::Slice(Region { axis: region.axis + 1, ..*region }),
            Self::Detach => Self::Detach,
        };
        cx.apply_stacked(view)
    }

    fn is_linear(&self, _: &[bool]) -> bool {
        true
    }
}
