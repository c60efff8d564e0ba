//! Allocations, copies and the workspace.

use std::ops::Deref;

use crate::api::output;
use crate::error::bail;
use crate::gpu::lock;
use crate::{Error, Gpu, Result, Stream};

/// An allocation. Freeing it waits for the work that is on the main stream by then.
pub struct Memory {
    gpu: &'static Gpu,
    address: u64,
    bytes: usize,
}

/// The buffers that are kept: one that both streams read, and one that the main stream writes.
const KEPT: usize = 2;

/// The workspace between its uses.
pub(crate) struct Spare {
    /// The smallest first.
    buffers: Vec<Memory>,
    cap: usize,
    reused: bool,
}

impl Default for Spare {
    fn default() -> Self {
        Self { buffers: Vec::new(), cap: 256 << 20, reused: true }
    }
}

/// Scratch memory, which goes back to its device for the next operation.
pub struct Workspace(Option<Memory>);

impl Gpu {
    /// Memory with unspecified contents, from the driver's pool if the device has one.
    pub fn allocate(&'static self, bytes: usize) -> Result<Memory> {
        let attempt = || {
            let stream = self.main().bound()?;
            // SAFETY: the stream is live, and the memory is never read from the host uninitialised as
            // anything but bytes.
            unsafe {
                output(|address| match self.pool {
                    Some(_) => self.driver.cuMemAllocAsync(address, bytes, stream),
                    None => self.driver.cuMemAlloc_v2(address, bytes),
                })
            }
        };
        let full = || {
            Error::OutOfMemory(format!("cannot allocate {bytes} bytes on cuda:{}", self.ordinal()))
        };
        let address = match bytes {
            0 => Ok(0),
            _ if isize::try_from(bytes).is_err() => Err(full()),
            _ => match attempt() {
                Err(Error::OutOfMemory(_)) => self.release().and_then(|()| attempt()),
                outcome => outcome,
            },
        };
        match address {
            Err(Error::OutOfMemory(_)) => Err(full()),
            address => Ok(Memory { gpu: self, address: address?, bytes }),
        }
    }

    /// Gives the workspace, and what the pool holds idle, back to the driver.
    pub fn release(&'static self) -> Result<()> {
        lock(&self.spare).buffers.clear();
        self.main().synchronize()?;
        // SAFETY: the device's pool is never destroyed.
        self.pool.map_or(Ok(()), |pool| unsafe { self.driver.cuMemPoolTrimTo(pool, 0) })
    }

    /// The most workspace that an operation should ask for, if it can work in parts.
    pub fn workspace_cap(&self) -> usize {
        lock(&self.spare).cap
    }

    /// For tests: sets that cap, and whether the workspace is kept. A fresh one shows reads of unwritten memory.
    pub fn set_workspace(&self, cap: usize, reused: bool) {
        *lock(&self.spare) = Spare { buffers: Vec::new(), cap, reused };
    }

    /// A buffer of at least this many bytes, which is the caller's until it is dropped.
    pub fn workspace(&'static self, bytes: usize) -> Result<Workspace> {
        let kept = {
            let buffers = &mut lock(&self.spare).buffers;
            let fit = buffers.iter().position(|memory| memory.bytes >= bytes);
            fit.filter(|_| bytes > 0).map(|at| buffers.remove(at))
        };
        Ok(Workspace(Some(kept.map_or_else(|| self.allocate(bytes), Ok)?)))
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

    /// Sets every byte to 0.
    pub fn clear(&self) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        let stream = self.gpu.main().bound()?;
        // SAFETY: the range is the allocation.
        unsafe { self.gpu.driver.cuMemsetD8Async(self.address, 0, self.bytes, stream) }
    }

    /// Copies to its start on a stream, and waits for that stream.
    pub fn upload(&self, from: &[u8], stream: Stream) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        let (to, raw) = (self.locate(0, from.len())?, stream.bound()?);
        // SAFETY: the range is checked, and `from` outlives the wait.
        unsafe { self.gpu.driver.cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), raw) }?;
        stream.synchronize()
    }

    /// Copies from `start` on, and waits.
    pub fn download(&self, start: usize, to: &mut [u8]) -> Result<()> {
        if to.is_empty() {
            return Ok(());
        }
        let (from, raw) = (self.locate(start, to.len())?, self.gpu.main().bound()?);
        // SAFETY: the range is checked, and `to` outlives the wait.
        unsafe {
            self.gpu.driver.cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), raw)
        }?;
        self.gpu.main().synchronize()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // A failure here is a fault of the device, which the next call reports.
        let (main, driver) = (self.gpu.main(), self.gpu.driver);
        if self.bytes > 0
            && let Ok(stream) = main.bound()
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

impl Deref for Workspace {
    type Target = Memory;

    fn deref(&self) -> &Memory {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let Some(memory) = self.0.take() else { return };
        let spare = &mut *lock(&memory.gpu.spare);
        if !spare.reused || !(1..=spare.cap).contains(&memory.bytes) {
            return;
        }
        spare.buffers.push(memory);
        spare.buffers.sort_by_key(Memory::bytes);
        while spare.buffers.len() > KEPT
            || spare.buffers.iter().map(Memory::bytes).sum::<usize>() > spare.cap
        {
            spare.buffers.remove(0);
        }
    }
}
