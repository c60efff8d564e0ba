//! The two streams of a device, and the events that order them.

use cudarc::driver::sys::{CUevent, CUevent_flags, CUevent_wait_flags, CUstream, CUstream_flags};

use crate::api::output;
use crate::card::{Bound, Card};
use crate::error::bail;
use crate::{Error, Gpu, Result};

/// Where launches queue.
#[derive(Clone, Copy)]
pub struct Stream {
    pub(crate) gpu: &'static Gpu,
    pub(crate) index: usize,
}

/// A place in a stream.
pub(crate) struct Event {
    raw: CUevent,
    card: &'static Card,
}

impl Event {
    /// Waits until the stream has come so far.
    pub fn synchronize(&self) -> Result<()> {
        let _bound = self.card.bind()?;
        // SAFETY: the event is live.
        unsafe { self.card.driver.cuEventSynchronize(self.raw) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _bound = self.card.bind();
        // SAFETY: this is its one owner. The driver keeps an event until its waiters have passed.
        let _ = unsafe { self.card.driver.cuEventDestroy_v2(self.raw) };
    }
}

impl Card {
    /// A stream that does not wait for the default one.
    pub fn new_stream(&self) -> Result<CUstream> {
        let (_bound, flags) = (self.bind()?, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the context is current, and the call writes the stream.
        unsafe { output(|stream| self.driver.cuStreamCreate(stream, flags)) }
    }
}

impl Stream {
    /// The handle, and what keeps its context current.
    pub(crate) fn bound(self) -> Result<(Bound, CUstream)> {
        let recorder = self.gpu.recorder().filter(|_| self.index == 0);
        Ok((self.gpu.card.bind()?, recorder.unwrap_or(self.gpu.streams[self.index])))
    }

    /// Refuses what a graph cannot hold. The driver would too, but would also spoil the capture.
    pub(crate) fn refuse_capture(self, action: &str) -> Result<()> {
        if self.index == 0 && self.gpu.is_capturing() {
            bail!("cannot {action} while the stream is captured as a graph");
        }
        Ok(())
    }

    /// Waits until everything on it has ended.
    pub fn synchronize(self) -> Result<()> {
        self.refuse_capture("wait")?;
        let (_bound, stream) = self.bound()?;
        // SAFETY: the stream is live.
        unsafe { self.gpu.card.driver.cuStreamSynchronize(stream) }
    }

    /// The place behind all that is now on it.
    pub(crate) fn mark(self) -> Result<Event> {
        self.record(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn record(self, flags: CUevent_flags) -> Result<Event> {
        let ((_bound, stream), card) = (self.bound()?, self.gpu.card);
        // SAFETY: the context is current, and the call writes the event.
        let raw = unsafe { output(|event| card.driver.cuEventCreate(event, flags as u32)) }?;
        let event = Event { raw, card };
        // SAFETY: both handles are live.
        unsafe { card.driver.cuEventRecord(event.raw, stream) }?;
        Ok(event)
    }

    /// Makes later work on this stream wait for all that is now on `other`.
    fn join(self, other: Self) -> Result<()> {
        let (event, (_bound, stream)) = (other.mark()?, self.bound()?);
        let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both handles are live.
        unsafe { self.gpu.card.driver.cuStreamWaitEvent(stream, event.raw, flags as u32) }
    }
}

impl Gpu {
    /// The stream on which memory is allocated and freed, and nearly all work runs.
    pub fn main(&'static self) -> Stream {
        Stream { gpu: self, index: 0 }
    }

    pub(crate) fn side(&'static self) -> Stream {
        Stream { gpu: self, index: 1 }
    }

    /// Queues `main` on the first stream and then `side` on the second, so `side` may block the host.
    /// The first then waits for the second, even after an error. `side` may use only memory that was
    /// allocated before this call and outlives it.
    ///
    /// A capture gets both on its own stream, since other threads may be using the second.
    pub fn side_by_side<T, E: From<Error>>(
        &'static self,
        main: impl FnOnce() -> std::result::Result<T, E>,
        side: impl FnOnce(Stream) -> std::result::Result<(), E>,
    ) -> std::result::Result<T, E> {
        let second = if self.is_capturing() { self.main() } else { self.side() };
        let join = |one: Stream, other| if second.index == 0 { Ok(()) } else { one.join(other) };
        join(second, self.main())?;
        let outcome = main().and_then(|value| side(second).map(|()| value));
        let joined = join(self.main(), second).or_else(|_| second.synchronize());
        outcome.and_then(|value| joined.map(|()| value).map_err(E::from))
    }

    /// For benchmarks: the seconds between device events before and after `work`.
    pub fn time<E: From<Error>>(
        &'static self,
        work: impl FnOnce() -> std::result::Result<(), E>,
    ) -> std::result::Result<f64, E> {
        let mark = || self.main().record(CUevent_flags::CU_EVENT_DEFAULT);
        let start = mark()?;
        work()?;
        let (end, mut milliseconds, _bound) = (mark()?, 0.0, self.card.bind()?);
        end.synchronize()?;
        // SAFETY: the events are live.
        unsafe { self.card.driver.cuEventElapsedTime(&mut milliseconds, start.raw, end.raw) }?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}
