//! An operand, as an operation sees it.

use std::sync::Arc;

use crate::buffer::Storage;
use crate::dtype::Slice;
use crate::layout::Layout;
use crate::{DType, Element, Result, bail};

/// One input of an [`Op`](crate::Op).
#[derive(Clone, Copy)]
pub struct Input<'a> {
    data: Option<Slice<'a>>,
    layout: &'a Layout,
    dtype: DType,
    /// The buffer of `data`, unless that is a loop's memory.
    pub(crate) owner: Option<&'a Arc<Storage>>,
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
        let data = owner.and_then(|storage| storage.host());
        Self { data, layout, dtype, owner }
    }

    /// Whether [`to_tensor`](Self::to_tensor) needs no copy.
    #[doc(hidden)]
    pub fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The whole buffer, unless there are no values.
    #[doc(hidden)]
    #[inline]
    pub fn memory(&self) -> Option<Slice<'a>> {
        self.data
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
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.layout.shape()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The view as it lies: its whole buffer, the place of its first element, and each axis's step.
    #[doc(hidden)]
    #[inline]
    pub fn strided<T: Element>(&self) -> Result<(&'a [T], usize, &'a [isize])> {
        Ok((self.data()?, self.layout.offset(), self.layout.strides()))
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
    #[inline(always)]
    pub(crate) fn data<T: Element>(&self) -> Result<&'a [T]> {
        match self.data {
            Some(data) => data.typed(),
            None => {
                bail!(NoData, "", "a stand-in of shape {:?} has no values to read", self.shape())
            }
        }
    }
}
