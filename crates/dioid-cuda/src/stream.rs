//! The two streams of a device.

use cudarc::driver::sys::{CUevent, CUevent_flags, CUevent_wait_flags, CUstream};

use crate::api::{Driver, output};
use crate::{Error, Gpu, Result};

/// Where launches queue.
#[derive(Clone, Copy)]
pub struct Stream {
    pub(crate) gpu: &'static Gpu,
    pub(crate) index: usize,
}

struct Event {
    raw: CUevent,
    driver: &'static Driver,
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is its one owner. The driver keeps an event until its waiters have passed.
        let _ = unsafe { self.driver.cuEventDestroy_v2(self.raw) };
    }
}

impl Stream {
    /// The handle, with its context current.
    pub(crate) fn bound(self) -> Result<CUstream> {
        self.gpu.bind().map(|()| self.gpu.streams[self.index])
    }

    /// Waits until everything on it has ended.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: streams are never destroyed.
        unsafe { self.gpu.driver.cuStreamSynchronize(self.bound()?) }
    }

    fn mark(self, flags: CUevent_flags) -> Result<Event> {
        let (stream, driver) = (self.bound()?, self.gpu.driver);
        // SAFETY: the context is current, and the call writes the event.
        let raw = unsafe { output(|event| driver.cuEventCreate(event, flags as u32)) }?;
        let event = Event { raw, driver };
        // SAFETY: both handles are live.
        unsafe { driver.cuEventRecord(event.raw, stream) }?;
        Ok(event)
    }

    /// Makes later work on this stream wait for all that is now on `other`.
    fn join(self, other: Self) -> Result<()> {
        let event = other.mark(CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both handles are live.
        unsafe { self.gpu.driver.cuStreamWaitEvent(self.bound()?, event.raw, flags as u32) }
    }
}

impl Gpu {
    /// The stream on which memory is allocated and freed, and nearly all work runs.
    pub fn main(&'static self) -> Stream {
        Stream { gpu: self, index: 0 }
    }

    /// Queues `main` on the first stream and then `side` on the second, so `side` may block the host.
    /// The first then waits for the second, even after an error. `side` may use only memory that was
    /// allocated before this call and outlives it.
    pub fn side_by_side<T, E: From<Error>>(
        &'static self,
        main: impl FnOnce() -> std::result::Result<T, E>,
        side: impl FnOnce(Stream) -> std::result::Result<(), E>,
    ) -> std::result::Result<T, E> {
        let second = Stream { gpu: self, index: 1 };
        second.join(self.main())?;
        let outcome = main().and_then(|value| side(second).map(|()| value));
        let joined = self.main().join(second).or_else(|_| second.synchronize());
        outcome.and_then(|value| joined.map(|()| value).map_err(E::from))
    }

    /// For benchmarks: the seconds between device events before and after `work`.
    pub fn time<E: From<Error>>(
        &'static self,
        work: impl FnOnce() -> std::result::Result<(), E>,
    ) -> std::result::Result<f64, E> {
        let mark = || self.main().mark(CUevent_flags::CU_EVENT_DEFAULT);
        let start = mark()?;
        work()?;
        let (end, mut milliseconds) = (mark()?, 0.0);
        self.main().synchronize()?;
        // SAFETY: the events are live.
        unsafe { self.driver.cuEventElapsedTime(&mut milliseconds, start.raw, end.raw) }?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}
