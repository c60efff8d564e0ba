//! Exchanging memory with other libraries, without copies.
//!
//! | To | Use |
//! | --- | --- |
//! | read memory that an owner keeps alive | [`Tensor::from_raw_parts`] |
//! | read a slice or a view for the length of a closure | [`borrowing`] |
//! | let others read a tensor | [`Tensor::as_ptr`] and [`Tensor::strides`] |
//! | write into others' memory | [`Destination`] |
//!
//! `cuda` has the same for a device's memory.

#![allow(unsafe_code)]

#[cfg(feature = "cuda")]
mod cuda;
mod destination;
mod scope;

use std::any::Any;
use std::sync::Arc;

pub use self::destination::Destination;
pub(crate) use self::destination::Room;
pub use self::scope::{Hold, Loan, Scope, borrowing};
use crate::buffer::Storage;
use crate::dtype::{Slice, Stored};
use crate::layout::Layout;
use crate::{DType, Device, Result, Tensor, bail, with_element};

/// A slice without its lifetime.
#[derive(Clone, Copy)]
struct RawSlice {
    start: *const u8,
    len: usize,
    dtype: DType,
}

// SAFETY: it is only ever read, as a shared slice of numbers is.
unsafe impl Send for RawSlice {}
// SAFETY: as above.
unsafe impl Sync for RawSlice {}

impl RawSlice {
    /// # Safety
    /// The memory must hold aligned, valid elements, and stay as it is for `'a`.
    #[inline]
    unsafe fn get<'a>(self) -> Slice<'a> {
        // SAFETY: the caller promises all that `from_raw_parts` asks.
        with_element!(self.dtype, T => T::wrap_slice(unsafe {
            std::slice::from_raw_parts(self.start.cast(), self.len)
        }))
    }
}

/// Memory that another library allocated, with what keeps it alive.
pub struct Foreign {
    values: RawSlice,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Foreign {
    #[inline]
    pub fn slice(&self) -> Slice<'_> {
        // SAFETY: the caller of `from_raw_parts` vouches for the memory while the owner lives, and that
        // function checked the alignment and the bools.
        unsafe { self.values.get() }
    }
}

impl Tensor {
    /// A view of main memory that `owner` keeps alive. The owner is dropped with the last tensor that
    /// shares the memory.
    ///
    /// `first` points to the element whose indices are all 0, and `strides` count elements. They may be
    /// negative or 0. Bools whose memory holds bytes other than 0 and 1 are copied.
    ///
    /// ```
    /// use dioid_tensor::{DType, Tensor};
    ///
    /// let values = vec![1.0f32, 2.0, 3.0];
    /// let last = values.as_ptr().wrapping_add(2).cast();
    /// // SAFETY: the view stays inside the vector, which the tensor now owns.
    /// let x = unsafe { Tensor::from_raw_parts(last, DType::F32, &[3], &[-1], values)? };
    /// assert_eq!(x.to_vec::<f32>()?, [3.0, 2.0, 1.0]);
    /// assert_eq!((x.as_ptr()?, x.strides()), (last, &[-1][..]));
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the strides are not one for each axis, or a size or the extent overflows; or if there are
    /// elements and `first` is null or misaligned.
    ///
    /// # Safety
    /// All bytes from the view's lowest element to its highest must lie in one allocation, and be readable
    /// and unchanged until `owner` is dropped.
    pub unsafe fn from_raw_parts(
        first: *const u8,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        // SAFETY: the contract is the same.
        unsafe { Self::foreign(first, dtype, shape, strides, Box::new(owner)) }
    }

    /// # Safety
    /// As [`Tensor::from_raw_parts`].
    unsafe fn foreign(
        first: *const u8,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        const OP: &str = "from_raw_parts";

        let (layout, len) = Layout::spanning(OP, shape, strides, dtype)?;
        if len == 0 {
            return Self::zeros(shape, dtype);
        }
        if first.is_null() || !first.addr().is_multiple_of(dtype.size()) {
            bail!(Value, OP, "the pointer {first:p} is null, or is not aligned for {dtype}");
        }
        let start = first.wrapping_sub(layout.offset() * dtype.size());
        let has_other_bytes = dtype == DType::Bool && {
            // SAFETY: the caller promises that these bytes are readable.
            let bytes = unsafe { std::slice::from_raw_parts(start, len) };
            bytes.iter().fold(0, |bits, byte| bits | byte) > 1
        };
        let dtype = if has_other_bytes { DType::U8 } else { dtype };
        let foreign = Foreign { values: RawSlice { start, len, dtype }, _owner: owner };
        let storage = Arc::new(Storage::Foreign(Box::new(foreign)));
        let view = Self::new(Some(storage), layout, dtype, Device::CPU);
        if has_other_bytes { view.ne(0) } else { Ok(view) }
    }

    /// The step along each axis, in elements. It means nothing on an axis of size 0 or 1.
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// The address of the element whose indices are all 0. With the [strides](Self::strides) it describes the
    /// view, which stays valid while the tensor or a clone lives. Nothing may write through it.
    ///
    /// # Errors
    /// If the tensor is a stand-in, or is not on the CPU.
    pub fn as_ptr(&self) -> Result<*const u8> {
        if !self.device.is_cpu() {
            bail!(Device, "as_ptr", "the tensor is on {}; move it with `to_device`", self.device);
        }
        let input = self.read("as_ptr")?;
        let start =
            with_element!(self.dtype, T => input.data::<T>().map(|all| all.as_ptr().cast::<u8>()));
        let offset = if self.is_empty() { 0 } else { self.layout.offset() * self.dtype.size() };
        Ok(start.map_err(|error| error.in_op("as_ptr"))?.wrapping_add(offset))
    }
}
