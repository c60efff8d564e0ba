//! Memory whose dtype is known only at run time.

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory;

use crate::dtype::{Buffer, Slice, SliceMut, Stored, Values};
use crate::foreign::{Foreign, Loan};
use crate::{DType, Element, Result, bail, with_element, with_float};

/// What a tensor's views share.
pub enum Storage {
    /// On a device, this is a single element, which kernels take as an argument. So a number needs no
    /// allocation there, and no copy.
    Host(Buffer),
    /// Main memory that another library owns.
    Foreign(Box<Foreign>),
    /// Main memory that a scope borrows.
    Lent(Box<Loan>),
    #[cfg(feature = "cuda")]
    Device(dioid_cuda::Memory),
}

impl Storage {
    /// The values, if they are in main memory. Borrowed ones are copied for this; a hold avoids that.
    #[inline]
    pub fn host(&self) -> Option<Slice<'_>> {
        match self {
            Self::Host(buffer) => Some(buffer.slice()),
            Self::Foreign(foreign) => Some(foreign.slice()),
            Self::Lent(loan) => loan.copy(),
            #[cfg(feature = "cuda")]
            Self::Device(_) => None,
        }
    }
}

impl Buffer {
    pub(crate) fn shared(self) -> Option<Arc<Storage>> {
        Some(Arc::new(Storage::Host(self)))
    }

    /// `len` values to be overwritten.
    pub fn unspecified(dtype: DType, len: usize) -> Result<Self> {
        if Self::starts_zeroed(dtype, len) {
            return Self::zeroed(dtype, len);
        }
        with_float!(dtype, F => Ok(F::wrap(Values::from_vec(memory::unspecified(len)?))), else => Self::zeroed(dtype, len))
    }

    /// Whether [`Buffer::unspecified`] gives zeros.
    pub(crate) fn starts_zeroed(dtype: DType, len: usize) -> bool {
        !dtype.is_float() || !memory::skips_zeroing(len.saturating_mul(dtype.size()))
    }

    /// `len` zeros.
    pub fn zeroed(dtype: DType, len: usize) -> Result<Self> {
        with_element!(dtype, T => Ok(T::wrap(match len {
            1 => Values::from_buf([T::default()]),
            _ => Values::from_vec(memory::zeroed(len)?),
        })))
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::U8(Values::new())
    }
}

impl<'a> Slice<'a> {
    /// The elements, if they are of type `T`.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<&'a [T]> {
        match T::of_slice(self) {
            Ok(values) => Ok(values),
            Err(dtype) => bail!(DType, "", "the tensor's dtype is {dtype}, not {}", T::DTYPE),
        }
    }
}

impl<'a> SliceMut<'a> {
    /// The elements, if they are of type `T`.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<&'a mut [T]> {
        match T::of_slice_mut(self) {
            Ok(values) => Ok(values),
            Err(dtype) => bail!(DType, "", "the output is {dtype}, not {}", T::DTYPE),
        }
    }

    /// The same memory, for reading only.
    pub(crate) fn into_shared(self) -> Result<Slice<'a>> {
        with_element!(self.shared().dtype(), T => Ok(T::wrap_slice(self.typed()?)))
    }

    /// Some of the elements.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        self.split_at(range.end).0.split_at(range.start).1
    }

    /// A shorter borrow of some of the elements.
    #[inline(always)]
    pub fn borrow(&mut self, range: Range<usize>) -> SliceMut<'_> {
        self.reborrow().part(range)
    }
}

impl Default for SliceMut<'_> {
    fn default() -> Self {
        Self::U8(&mut [])
    }
}
