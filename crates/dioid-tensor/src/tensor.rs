//! The tensor itself: what it is, and how its values are read.

use std::borrow::Cow;
use std::sync::Arc;

use crate::autograd::{Edge, Node};
use crate::buffer::Storage;
use crate::dtype::Buffer;
use crate::layout::Layout;
use crate::op::Input;
use crate::record::Tag;
use crate::{DType, Device, Element, Result, bail};

/// An immutable array of any [`DType`] and rank, cheap to clone and safe to share among threads.
///
/// Operations never promote a dtype, and broadcast as NumPy's do. A negative axis counts from the
/// end. Permuting, slicing, flipping and broadcasting give views, which share the data.
///
/// A tensor may be *tracked*, so that results made from it can be differentiated ([`Tensor::tracked`]),
/// or a *stand-in*, which has no data ([`Tensor::stand_in`]).
///
/// Besides the errors that it lists, an operation fails if its operands are on different devices,
/// or if its result is too large to allocate or has more than 64 axes.
///
/// ```
/// use dioid_tensor::Tensor;
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
/// let centred = (&x - x.mean(0))?;
/// assert_eq!(centred.to_string(), "[[-1.5 -1.5 -1.5]\n [ 1.5  1.5  1.5]]");
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    /// Absent in a stand-in.
    pub(crate) buffer: Option<Arc<Storage>>,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    /// Where gradients go, if the tensor is tracked.
    pub(crate) edge: Option<Edge>,
    /// The record that operations on the tensor enter, inside a loop's body.
    pub(crate) tag: Option<Tag>,
    /// Whether it was given out as a gradient.
    pub(crate) is_gradient: bool,
}

impl Tensor {
    pub(crate) fn new(
        buffer: Option<Arc<Storage>>,
        layout: Layout,
        dtype: DType,
        device: Device,
    ) -> Self {
        Self { buffer, layout, dtype, device, edge: None, tag: None, is_gradient: false }
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The sizes of a tensor of rank `N`.
    ///
    /// # Errors
    /// If the rank is not `N`.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        let (shape, rank) = (self.shape(), self.rank());
        let Ok(dims) = shape.try_into() else {
            bail!(Shape, "dims", "shape {shape:?} has rank {rank}, not {N}");
        };
        Ok(dims)
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements: the product of the sizes, which is 1 for rank 0.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether some axis has size 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the data lives.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.layout.range().is_some()
    }

    /// Whether the tensor is a [stand-in](Self::stand_in), which has no data.
    pub fn is_stand_in(&self) -> bool {
        self.buffer.is_none()
    }

    /// Whether results made from the tensor can be differentiated.
    #[inline]
    pub fn is_tracked(&self) -> bool {
        self.edge.is_some()
    }

    /// The same values, tracked, so that [`grad`](crate::grad) can take them as a target.
    ///
    /// A tensor that is tracked already keeps its history; [detach](Self::detach) it first for a
    /// fresh start. Integers and bools have no gradients and stay untracked.
    ///
    /// ```
    /// # use dioid_tensor::{Tensor, grad};
    /// let x = Tensor::scalar(3.0f32).tracked();
    /// assert_eq!(grad(&x.square()?, &x)?.item::<f32>()?, 6.0);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    #[must_use]
    pub fn tracked(&self) -> Self {
        let mut tracked = Self { is_gradient: false, ..self.clone() };
        if self.edge.is_none() && self.dtype.is_float() {
            tracked.edge = Some(Edge { node: Arc::new(Node::leaf(self)), output: 0 });
        }
        tracked
    }

    pub(crate) fn without_edge(&self) -> Self {
        Self { tag: self.tag.clone(), ..self.bare() }
    }

    /// The same values, outside any history and any record.
    #[doc(hidden)]
    #[must_use]
    pub fn bare(&self) -> Self {
        Self::new(self.buffer.clone(), self.layout.clone(), self.dtype, self.device.clone())
    }

    /// The row-major tensor of `shape` that `buffer` holds.
    #[doc(hidden)]
    pub fn from_buffer(buffer: Buffer, shape: &[usize]) -> Result<Self> {
        let dtype = buffer.slice().dtype();
        Ok(Self::new(buffer.shared(), Layout::contiguous("", shape)?, dtype, Device::CPU))
    }

    /// The tensor as an operation sees it. This does not count as a body reading it.
    #[doc(hidden)]
    #[inline]
    pub fn as_input(&self) -> Input<'_> {
        Input::owned(self.buffer.as_ref(), &self.layout, self.dtype)
    }

    /// Inside a loop's body, tells the record that a caller reads the values.
    pub(crate) fn note_read(&self, op: &str) -> Result<()> {
        self.tag.as_ref().map_or(Ok(()), |tag| tag.note_read(op))
    }

    /// The data, for a caller who keeps a borrow of it.
    pub(crate) fn read(&self, op: &str) -> Result<Input<'_>> {
        self.note_read(op).map(|()| self.as_input())
    }

    /// A copy of the elements, in row-major order, from any device.
    ///
    /// # Errors
    /// If `T` is not the tensor's dtype, or the tensor is a stand-in.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.note_read("to_vec")?;
        self.on_host()
            .and_then(|host| host.hold().input().to_vec())
            .map_err(|error| error.in_op("to_vec"))
    }

    /// The elements in row-major order, without a copy if the tensor is contiguous, covers its whole
    /// buffer and is that buffer's only owner.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let values = vec![1.0f32, 2.0];
    /// let address = values.as_ptr();
    /// let back = Tensor::from_vec(values, [2])?.into_vec::<f32>()?;
    /// assert!(back == [1.0, 2.0] && back.as_ptr() == address);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Tensor::to_vec`].
    pub fn into_vec<T: Element>(mut self) -> Result<Vec<T>> {
        self.note_read("into_vec")?;
        // The tensor's own history may hold the buffer too.
        self.edge = None;
        if let Cow::Owned(host) = self.on_host().map_err(|error| error.in_op("into_vec"))? {
            self = host;
        }
        if let Some(Storage::Host(buffer)) = self.buffer.as_mut().and_then(Arc::get_mut)
            && let Some(values) = T::values_mut(buffer)
            && self.layout.range() == Some(0..values.len())
        {
            return Ok(std::mem::take(values).into_vec());
        }
        self.hold().input().to_vec().map_err(|error| error.in_op("into_vec"))
    }

    /// The elements of a contiguous tensor, borrowed.
    ///
    /// # Errors
    /// As [`Tensor::to_vec`], and if the tensor is not on the CPU or is not
    /// [contiguous](Self::contiguous).
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let device = &self.device;
        if !device.is_cpu() {
            bail!(Device, "as_slice", "the tensor is on {device}; call `to_vec` or `to_device`");
        }
        let data = self.read("as_slice")?.data().map_err(|error| error.in_op("as_slice"))?;
        match self.layout.range() {
            Some(range) => Ok(&data[range]),
            None => bail!(
                Shape,
                "as_slice",
                "the view of shape {:?} is not contiguous; call `contiguous` or `to_vec`",
                self.shape()
            ),
        }
    }

    /// The only element of a tensor of any rank.
    ///
    /// # Errors
    /// As [`Tensor::to_vec`], and if there is not exactly one element.
    pub fn item<T: Element>(&self) -> Result<T> {
        if self.len() != 1 {
            bail!(Shape, "item", "shape {:?} has {} elements, not 1", self.shape(), self.len());
        }
        self.note_read("item")?;
        let element = |host: Cow<'_, Self>| Ok(host.hold().input().data()?[host.layout.offset()]);
        self.on_host().and_then(element).map_err(|error| error.in_op("item"))
    }

    /// The tensor, or a bare copy of it in main memory.
    pub(crate) fn on_host(&self) -> Result<Cow<'_, Self>> {
        if self.device.is_cpu() {
            return Ok(Cow::Borrowed(self));
        }
        self.bare().to_device(&Device::CPU).map(Cow::Owned)
    }
}

impl Input<'_> {
    /// The values, as a tensor without history.
    #[doc(hidden)]
    pub fn to_tensor(&self) -> Result<Tensor> {
        if let Some(owner) = self.owner {
            let buffer = Some(Arc::clone(owner));
            return Ok(Tensor::new(buffer, self.layout().clone(), self.dtype(), Device::CPU));
        }
        let mut buffer = Buffer::unspecified(self.dtype(), self.layout().len())?;
        self.copy_to(buffer.slice_mut())?;
        Tensor::from_buffer(buffer, self.shape())
    }
}
