//! An operand, as an operation sees it.

use std::borrow::Cow;

use dioid_cpu::memory;

use crate::cpu::strided::Reader;
use crate::dtype::Buffer;
use crate::layout::Layout;
use crate::{DType, Element, Result, bail};

/// One input of an [`Op`](crate::Op).
#[derive(Clone, Copy)]
pub struct Input<'a> {
    buffer: Option<&'a Buffer>,
    layout: &'a Layout,
    dtype: DType,
}

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn new(buffer: Option<&'a Buffer>, layout: &'a Layout, dtype: DType) -> Self {
        Self { buffer, layout, dtype }
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.layout.shape()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The elements in row-major order, copied only if the input is a view that needs it.
    ///
    /// # Errors
    /// If `T` is not the input's dtype, or outside [`Op::forward`](crate::Op::forward).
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

    pub(crate) fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        let reader = Reader::new(self)?;
        let mut values = memory::zeroed(self.layout.len())?;
        reader.copy_all(&mut values);
        Ok(values)
    }

    #[inline]
    pub(crate) fn layout(&self) -> &'a Layout {
        self.layout
    }

    pub(crate) fn with_layout<'b>(&self, layout: &'b Layout) -> Input<'b>
    where
        'a: 'b,
    {
        Input { layout, ..*self }
    }

    /// The whole buffer.
    #[inline]
    pub(crate) fn data<T: Element>(&self) -> Result<&'a [T]> {
        let Some(buffer) = self.buffer else {
            bail!(NoData, "", "a stand-in of shape {:?} has no values to read", self.shape());
        };
        match T::values(buffer) {
            Some(values) => Ok(values),
            None => bail!(DType, "", "the tensor's dtype is {}, not {}", self.dtype, T::DTYPE),
        }
    }
}
