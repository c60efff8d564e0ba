//! Making tensors.

use dioid_cpu::memory;

use crate::dtype::{Buffer, Number, Stored, Values};
use crate::layout::Layout;
use crate::{DType, Device, Element, Error, Result, Tensor, bail, with_element};

impl Tensor {
    /// The tensor that holds `values` in row-major order. The vector is moved, not copied.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(x.index(0, 1)?.to_vec::<f32>()?, [3.0, 4.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `shape` does not have as many elements as `values`.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::from_values("from_vec", Values::from_vec(values), shape.as_ref())
    }

    /// The tensor that holds a copy of `values` in row-major order.
    ///
    /// # Errors
    /// If `shape` does not have as many elements as `values`, or the copy is too large to allocate.
    pub fn from_slice<T: Element>(values: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        let mut copy =
            memory::with_capacity(values.len()).map_err(|e| Error::from(e).in_op("from_slice"))?;
        copy.extend_from_slice(values);
        Self::from_values("from_slice", Values::from_vec(copy), shape.as_ref())
    }

    #[inline(never)]
    pub(crate) fn from_values<T: Element>(
        op: &str,
        values: Values<T>,
        shape: &[usize],
    ) -> Result<Self> {
        let layout = Layout::contiguous(op, shape)?;
        let (needed, given) = (layout.len(), values.len());
        if needed != given {
            bail!(Shape, op, "shape {shape:?} has {needed} elements but there are {given} values");
        }
        Ok(Self::new(T::wrap(values).shared(), layout, T::DTYPE, Device::CPU))
    }

    /// The tensor of rank 0 that holds `value`.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_values("scalar", Values::from_buf([value]), &[]).expect("rank 0 has one element")
    }

    /// A tensor of zeros, or of `false`.
    ///
    /// # Errors
    /// If it is too large to allocate.
    pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        let layout = Layout::contiguous("zeros", shape.as_ref())?;
        let buffer = Buffer::zeroed(dtype, layout.len()).map_err(|error| error.in_op("zeros"))?;
        Ok(Self::new(buffer.shared(), layout, dtype, Device::CPU))
    }

    /// A tensor of ones, or of `true`.
    ///
    /// # Errors
    /// If it is too large to allocate.
    pub fn ones(shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        with_element!(dtype, T => filled("ones", shape.as_ref(), |_| T::from_number(Number::Int(1))))
    }

    /// A tensor with `value` everywhere. Its dtype is that of `value`.
    ///
    /// # Errors
    /// If it is too large to allocate.
    pub fn full<T: Element>(shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        filled("full", shape.as_ref(), |_| value)
    }

    /// The i64 vector `0, 1, ..., len - 1`.
    ///
    /// # Errors
    /// If it is too large to allocate.
    pub fn arange(len: usize) -> Result<Self> {
        filled("arange", &[len], |i| i as i64)
    }

    /// A tensor with a shape and a dtype but no data.
    ///
    /// An operation with a stand-in among its inputs checks its arguments and returns stand-ins,
    /// with no arithmetic. Reading a stand-in's values is an error.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor};
    /// let x = Tensor::stand_in([1 << 40, 8], DType::F32)?;
    /// let y = x.matmul(&Tensor::zeros([8, 2], DType::F32)?)?;
    /// assert!(y.is_stand_in() && y.shape() == [1 << 40, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the number of elements overflows `isize`, or the rank is above 64.
    pub fn stand_in(shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        Ok(Self::new(None, Layout::contiguous("stand_in", shape.as_ref())?, dtype, Device::CPU))
    }

    /// An untracked [stand-in](Self::stand_in) with this tensor's shape, dtype and device.
    #[must_use]
    pub fn to_stand_in(&self) -> Self {
        let layout = Layout::contiguous("", self.shape()).expect("the shape was checked before");
        Self::new(None, layout, self.dtype, self.device.clone())
    }

    /// A stand-in of another shape, with this tensor's dtype and device.
    #[doc(hidden)]
    pub fn stand_in_like(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self::new(None, Layout::contiguous("stand_in", shape)?, self.dtype, self.device.clone()))
    }

    /// Zeros with this tensor's shape, dtype and device, as a view of one element.
    ///
    /// They are untracked. A stand-in gives a stand-in.
    #[must_use]
    pub fn zeros_like(&self) -> Self {
        let zeros = Self::constant(self.shape(), self.dtype, &self.device, Number::Int(0));
        if self.lacks_values() { self.to_stand_in() } else { zeros }
    }

    /// Whether constants made for this tensor should be stand-ins too. Those for a stand-in inside a
    /// loop's body may not be: the record captures them, and is replayed on values.
    #[doc(hidden)]
    pub fn lacks_values(&self) -> bool {
        self.is_stand_in() && self.tag.is_none()
    }

    /// One number, broadcast to a shape that was checked before.
    pub(crate) fn constant(shape: &[usize], dtype: DType, device: &Device, value: Number) -> Self {
        let mut scalar = with_element!(dtype, T => Self::scalar(T::from_number(value)));
        (scalar.layout, scalar.device) = (scalar.layout.broadcast(shape), device.clone());
        scalar
    }
}

fn filled<T: Element>(op: &str, shape: &[usize], value: impl Fn(usize) -> T) -> Result<Tensor> {
    let len = Layout::contiguous(op, shape)?.len();
    let mut values = memory::with_capacity(len).map_err(|error| Error::from(error).in_op(op))?;
    values.extend((0..len).map(value));
    Tensor::from_values(op, Values::from_vec(values), shape)
}
