//! Buffers that start on a cache line, so that a loop's kernels split none of their vectors across two.

use dioid_cpu::tuning::LINE_BYTES;
use dioid_tensor::internal::{Buffer, Slice, SliceMut};
use dioid_tensor::{DType, Result};

/// Elements of one dtype, with unspecified values.
pub struct AlignedBuffer {
    room: Buffer,
    start: usize,
    len: usize,
}

impl AlignedBuffer {
    pub fn new(dtype: DType, len: usize) -> Result<Self> {
        if len.saturating_mul(dtype.size()) < LINE_BYTES {
            return Ok(Self { room: Buffer::unspecified(dtype, len)?, start: 0, len });
        }
        let room = Buffer::unspecified(dtype, len.saturating_add(LINE_BYTES / dtype.size()))?;
        let start = room.slice().address().wrapping_neg() % LINE_BYTES / dtype.size();
        Ok(Self { room, start, len })
    }

    /// The elements, and perhaps a few more.
    pub fn slice(&self) -> Slice<'_> {
        self.room.slice().skip(self.start)
    }

    pub fn slice_mut(&mut self) -> SliceMut<'_> {
        self.room.slice_mut().part(self.start..self.start + self.len)
    }
}
