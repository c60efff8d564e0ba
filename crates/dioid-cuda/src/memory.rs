//! Allocations, and copies between them and the host.

use std::any::Any;

use crate::api::output;
use crate::card::lock;
use crate::error::bail;
use crate::{Error, Gpu, Result, Stream};

/// Some of a device's memory. It is freed behind the work that is on the main stream by then.
pub struct Memory {
    pub(crate) gpu: &'static Gpu,
    address: u64,
    bytes: usize,
    origin: Origin,
}

enum Origin {
    Allocated,
    /// A node of the graph that was being captured allocates it.
    Captured,
    /// Its owner frees it, if anyone does.
    Borrowed {
        _owner: Box<dyn Any + Send + Sync>,
    },
}

impl Gpu {
    /// Memory with unspecified contents, from its pool if the device has those.
    pub fn allocate(&'static self, bytes: usize) -> Result<Memory> {
        let (driver, is_capturing) = (self.card.driver, self.is_capturing());
        if is_capturing && self.pool.is_none() {
            bail!("{} has no memory pools, so its work cannot be captured", self.name());
        }
        let attempt = || {
            let (_bound, stream) = self.main().bound()?;
            // SAFETY: the stream and the pool are live, and the memory is never read from the host
            // uninitialised as anything but bytes.
            unsafe {
                output(|address| match self.pool {
                    Some(pool) => driver.cuMemAllocFromPoolAsync(address, bytes, pool, stream),
                    None => driver.cuMemAlloc_v2(address, bytes),
                })
            }
        };
        let address = match bytes {
            0 => Ok(0),
            _ if isize::try_from(bytes).is_err() => Err(Error::OutOfMemory(String::new())),
            _ => match attempt() {
                Err(Error::OutOfMemory(_)) if !is_capturing => {
                    self.release().and_then(|()| attempt())
                }
                outcome => outcome,
            },
        };
        let origin = if is_capturing { Origin::Captured } else { Origin::Allocated };
        Ok(Memory { gpu: self, address: self.unless_full(address, bytes)?, bytes, origin })
    }

    fn unless_full(&self, address: Result<u64>, bytes: usize) -> Result<u64> {
        address.map_err(|error| match error {
            Error::OutOfMemory(_) => {
                error.map(|_| format!("cannot allocate {bytes} bytes on cuda:{}", self.ordinal()))
            }
            other => other,
        })
    }

    /// Memory that another library allocated.
    ///
    /// # Safety
    /// It is this device's, and stays valid for all work that is queued before `owner` is dropped.
    pub unsafe fn borrow(
        &'static self,
        address: u64,
        bytes: usize,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Memory {
        Memory { gpu: self, address, bytes, origin: Origin::Borrowed { _owner: owner } }
    }

    /// Memory that holds a copy of some bytes.
    ///
    /// While a caller captures the stream, they are a constant of that graph. They are then copied at once,
    /// and never freed, since nothing tells when the graph has run for the last time.
    pub fn uploaded(&'static self, from: &[u8]) -> Result<Memory> {
        if !self.is_capturing() || self.is_recording() || from.is_empty() {
            let memory = self.allocate(from.len())?;
            return memory.upload(from, self.main()).map(|()| memory);
        }
        let (_bound, side) = (self.card.bind()?, self.side());
        // SAFETY: the call writes the address, and nothing frees it.
        let memory = unsafe {
            let address = output(|address| self.card.driver.cuMemAlloc_v2(address, from.len()));
            self.borrow(self.unless_full(address, from.len())?, from.len(), Box::new(()))
        };
        memory.upload(from, side).and_then(|()| side.synchronize()).map(|()| memory)
    }

    /// Gives the workspace, and what the pool and finished graphs hold idle, back to the driver.
    pub fn release(&'static self) -> Result<()> {
        self.main().refuse_capture("release memory")?;
        lock(&self.spare).clear();
        self.main().synchronize()?;
        let (_bound, driver) = (self.card.bind()?, self.card.driver);
        // SAFETY: the pool is never destroyed.
        self.pool.map_or(Ok(()), |pool| unsafe {
            driver.cuDeviceGraphMemTrim(self.card.device)?;
            driver.cuMemPoolTrimTo(pool, 0)
        })
    }
}

impl Memory {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address of a range of bytes that lies inside it.
    pub(crate) fn locate(&self, start: usize, len: usize) -> Result<u64> {
        if start.checked_add(len).is_none_or(|end| end > self.bytes) {
            bail!("{len} bytes at {start} do not lie in a buffer of {}", self.bytes);
        }
        Ok(self.address + start as u64)
    }

    pub(crate) fn is_captured(&self) -> bool {
        matches!(self.origin, Origin::Captured)
    }

    /// Sets every byte to 0.
    pub fn clear(&self) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        let (_bound, stream) = self.gpu.main().bound()?;
        // SAFETY: the range is the allocation.
        unsafe { self.gpu.card.driver.cuMemsetD8Async(self.address, 0, self.bytes, stream) }
    }

    /// Queues a copy to its start.
    pub fn upload(&self, from: &[u8], stream: Stream) -> Result<()> {
        stream.refuse_capture("copy from the host")?;
        let to = self.locate(0, from.len())?;
        // SAFETY: the range is checked.
        unsafe { lock(&self.gpu.card.staging).upload(to, from, stream) }
    }

    /// Copies from `start` on, and waits.
    pub fn download(&self, start: usize, to: &mut [u8]) -> Result<()> {
        if to.is_empty() {
            return Ok(());
        }
        let (main, driver) = (self.gpu.main(), self.gpu.card.driver);
        main.refuse_capture("copy to the host")?;
        let (from, (_bound, raw)) = (self.locate(start, to.len())?, main.bound()?);
        // SAFETY: the range is checked, and `to` outlives the wait.
        unsafe { driver.cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), raw) }?;
        main.synchronize()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let is_freed = match self.origin {
            // A graph that is being captured may read it in every run.
            Origin::Allocated => !self.gpu.is_capturing(),
            Origin::Captured => true,
            Origin::Borrowed { .. } => false,
        };
        // A failure here is a fault of the device, which the next call reports.
        let driver = self.gpu.card.driver;
        if is_freed
            && self.bytes > 0
            && let Ok((_bound, stream)) = self.gpu.main().bound()
        {
            // SAFETY: this is the allocation's one owner, and the free follows all queued work.
            let _ = unsafe {
                match self.gpu.pool {
                    Some(_) => driver.cuMemFreeAsync(self.address, stream),
                    None => driver
                        .cuStreamSynchronize(stream)
                        .and_then(|()| driver.cuMemFree_v2(self.address)),
                }
            };
        }
    }
}
