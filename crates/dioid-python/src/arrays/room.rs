//! The bytes that a framework has allocated for a result.

use dioid::{DType, Destination, Device, Result};

pub enum Room<'a> {
    Host(&'a mut [u8]),
    Gpu(GpuBytes),
}

pub struct GpuBytes {
    device: Device,
    first: u64,
    len: usize,
}

impl<'a> Room<'a> {
    /// The `len` bytes from `first` on, in the memory of `device`.
    ///
    /// # Safety
    /// They must lie in one allocation. Nothing else may use them for `'a`, nor on a GPU before the work that is
    /// queued meanwhile on the device's stream.
    pub unsafe fn new(device: &Device, first: *mut u8, len: usize) -> Self {
        match len {
            0 => Self::Host(&mut []),
            _ if device.is_cpu() => {
                // SAFETY: the caller's promise.
                Self::Host(unsafe { std::slice::from_raw_parts_mut(first, len) })
            }
            _ => Self::Gpu(GpuBytes { device: device.clone(), first: first.addr() as u64, len }),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Gpu(bytes) => bytes.len,
        }
    }

    /// Its first `len` bytes, and the rest.
    pub fn split_at(self, len: usize) -> (Self, Self) {
        assert!(len <= self.len());
        match self {
            Self::Host(bytes) => {
                let (head, rest) = bytes.split_at_mut(len);
                (Self::Host(head), Self::Host(rest))
            }
            Self::Gpu(all) => {
                let (device, first) = (all.device.clone(), all.first + len as u64);
                let rest = GpuBytes { device, first, len: all.len - len };
                (Self::Gpu(GpuBytes { len, ..all }), Self::Gpu(rest))
            }
        }
    }

    pub fn holding(self, dtype: DType) -> Result<Destination<'a>> {
        match self {
            Self::Host(bytes) => Destination::from_bytes(bytes, dtype),
            // SAFETY: the promise that was made to `new`.
            Self::Gpu(GpuBytes { device, first, len }) => unsafe {
                Destination::on_device(&device, first, dtype, len / dtype.size())
            },
        }
    }
}
