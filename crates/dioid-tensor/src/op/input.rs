//! An operand, as an operation sees it.

use std::borrow::Cow;
use std::sync::Arc;

use dioid_cpu::memory;

use crate::buffer::Storage;
use crate::cpu::strided::Reader;
use crate::dtype::{Buffer, Slice, SliceMut};
use crate::layout::Layout;
use crate::{DType, Device, Element, Result, Tensor, bail, with_element};

/// One input of an [`Op`](crate::Op).
#[derive(Clone, Copy)]
pub struct Input<'a> {
    data: Option<Slice<'a>>,
    layout: &'a Layout,
    dtype: DType,
    /// The buffer of `data`, unless that is a loop's memory.
    owner: Option<&'a Arc<Storage>>,
}

impl<'a> Input<'a> {
    /// The view `layout` of `data`, which it fits.
    #[doc(hidden)]
    #[inline]
    pub fn new(data: Option<Slice<'a>>, layout: &'a Layout, dtype: DType) -> Self {
        Self { data, layout, dtype, owner: None }
    }

    #[inline]
    pub(crate) fn owned(owner: Option<&'a Arc<Storage>>, layout: &'a Layout, dtype: DType) -> Self {
        Self {
            data: owner.and_then(|storage| storage.host()).map(Buffer::slice),
            layout,
            dtype,
            owner,
        }
    }

    /// Whether [`to_tensor`](Self::to_tensor) needs no copy.
    #[doc(hidden)]
    pub fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The values, as a tensor without history.
    #[doc(hidden)]
    pub fn to_tensor(&self) -> Result<Tensor> {
        if let Some(owner) = self.owner {
            return Ok(Tensor::new(
                Some(Arc::clone(owner)),
                self.layout.clone(),
                self.dtype,
                Device::CPU,
            ));
        }
        let mut buffer = Buffer::unspecified(self.dtype, self.layout.len())?;
        self.copy_to(buffer.slice_mut())?;
        Tensor::from_buffer(buffer, self.shape())
    }

    /// The whole buffer, unless there are no values.
    #[doc(hidden)]
    #[inline]
    pub fn memory(&self) -> Option<Slice<'a>> {
        self.data
    }

    /// Copies the elements to `out`, in row-major order.
    #[doc(hidden)]
    pub fn copy_to(&self, out: SliceMut<'_>) -> Result<()> {
        with_element!(self.dtype, T => match self.layout.range() {
            Some(range) => out.typed::<T>()?.copy_from_slice(&self.data()?[range]),
            None => Reader::<T>::new(*self)?.copy_all(out.typed()?),
        });
        Ok(())
    }

    /// Refuses more elements than any memory holds. Only a broadcast view has so many, and an operation
    /// that reads it without a copy would run for days.
    #[doc(hidden)]
    #[inline]
    pub fn check_readable(&self) -> Result<()> {
        let (shape, len) = (self.shape(), self.layout.len());
        if len as u64 > 1 << 44 {
            bail!(OutOfMemory, "", "an operand {shape:?} has {len} elements; the limit is 2^44");
        }
        Ok(())
    }

    /// The size of each axis.
    ///
    /// ```
    /// # use dioid_tensor::op::ShapeContext;
    /// # use dioid_tensor::{DType, Result};
    /// // One number for each index of the first axis.
    /// fn shapes(cx: &mut ShapeContext<'_>) -> Result<()> {
    ///     let rows = cx.input(0)?.shape().first().copied().unwrap_or(1);
    ///     cx.output(&[rows], DType::F32)
    /// }
    /// ```
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.layout.shape()
    }

    /// The type of the elements.
    ///
    /// ```
    /// # use dioid_tensor::op::ShapeContext;
    /// # use dioid_tensor::{DType, Error, ErrorKind, Result};
    /// fn shapes(cx: &mut ShapeContext<'_>) -> Result<()> {
    ///     match cx.input(0)?.dtype() {
    ///         DType::F32 => cx.output(&[], DType::F32),
    ///         other => Err(Error::new(ErrorKind::DType, "", format!("takes f32, not {other}"))),
    ///     }
    /// }
    /// ```
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The elements in row-major order, copied only if the input is a view that needs it.
    ///
    /// ```
    /// # use dioid_tensor::op::ForwardContext;
    /// # use dioid_tensor::Result;
    /// fn forward(cx: &mut ForwardContext<'_>) -> Result<()> {
    ///     cx.output::<f32>(0)?[0] = cx.input(0)?.values::<f32>()?.iter().sum();
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If `T` is not the input's dtype, the copy is too large to allocate, or outside
    /// [`Op::forward`](crate::Op::forward).
    pub fn values<T: Element>(&self) -> Result<Cow<'a, [T]>> {
        match self.layout.range() {
            Some(range) => Ok(Cow::Borrowed(&self.data()?[range])),
            None => self.to_vec().map(Cow::Owned),
        }
    }

    /// The view as it lies: its whole buffer, the place of its first element, and each axis's step.
    #[doc(hidden)]
    pub fn strided<T: Element>(&self) -> Result<(&'a [T], usize, &'a [isize])> {
        Ok((self.data()?, self.layout.offset(), self.layout.strides()))
    }

    #[inline(never)]
    pub(crate) fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        let reader = Reader::new(self)?;
        let mut values = memory::zeroed(self.layout.len())?;
        reader.copy_all(&mut values);
        Ok(values)
    }

    #[doc(hidden)]
    #[inline]
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// Another view of the same buffer.
    #[doc(hidden)]
    pub fn with_layout<'b>(&self, layout: &'b Layout) -> Input<'b>
    where
        'a: 'b,
    {
        Input { layout, ..*self }
    }

    /// The whole buffer.
    #[inline]
    pub(crate) fn data<T: Element>(&self) -> Result<&'a [T]> {
        match self.data {
            Some(data) => data.typed(),
            None => {
                bail!(NoData, "", "a stand-in of shape {:?} has no values to read", self.shape())
            }
        }
    }
}
