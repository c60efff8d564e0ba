//! An operand, as an operation sees it.

use std::borrow::Cow;

use dioid_cpu::memory;

use crate::cpu::strided::Reader;
use crate::dtype::{Slice, SliceMut};
use crate::layout::Layout;
use crate::{DType, Element, Result, bail, with_element};

/// One input of an [`Op`](crate::Op).
#[derive(Clone, Copy)]
pub struct Input<'a> {
    data: Option<Slice<'a>>,
    layout: &'a Layout,
    dtype: DType,
}

impl<'a> Input<'a> {
    /// The view `layout` of `data`, which it fits.
    #[doc(hidden)]
    #[inline]
    pub fn new(data: Option<Slice<'a>>, layout: &'a Layout, dtype: DType) -> Self {
        Self { data, layout, dtype }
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

    #[doc(hidden)]
    #[inline]
    pub fn layout(&self) -> &'a Layout {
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
        match self.data {
            Some(data) => data.typed(),
            None => {
                bail!(NoData, "", "a stand-in of shape {:?} has no values to read", self.shape())
            }
        }
    }
}
