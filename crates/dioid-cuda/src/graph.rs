//! Work that is captured once as a CUDA graph, and then launched as a whole.
//!
//! A caller may capture a stream of its own. For dioid's captures, one thread *records* on a fresh stream, which
//! stands in for the main one on that thread alone. Other threads go on as usual.

use std::cell::Cell;

use cudarc::driver::sys::{CUgraphExec, CUstream, CUstreamCaptureMode};

use crate::api::output;
use crate::{Gpu, Result};

thread_local! {
    /// The device for which this thread records, and the stream.
    static RECORDER: Cell<Option<(*const Gpu, CUstream)>> = const { Cell::new(None) };
}

/// Captured work, which runs on the main stream.
pub struct Graph {
    gpu: &'static Gpu,
    executable: CUgraphExec,
}

/// Ends a recording when it is dropped, however that comes about.
struct Recording {
    gpu: &'static Gpu,
    stream: CUstream,
    has_ended: bool,
}

impl Gpu {
    pub(crate) fn recorder(&self) -> Option<CUstream> {
        RECORDER.get().filter(|&(gpu, _)| std::ptr::eq(gpu, self)).map(|(_, stream)| stream)
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.recorder().is_some()
    }

    /// Whether what this thread queues on the main stream goes into a graph.
    pub fn is_capturing(&self) -> bool {
        let status = || {
            let _bound = self.card.bind()?;
            // SAFETY: the stream is live, and the call writes the status.
            unsafe {
                output(|status| self.card.driver.cuStreamIsCapturing(self.streams[0], status))
            }
        };
        self.is_recording() || (self.is_guest && status().is_ok_and(|status| status != 0))
    }

    /// The graph of what `work` queues, none of which runs meanwhile. There is none if the device has no memory
    /// pools, a capture is under way already, or `work` fails, as it does if it waits or copies from the host.
    ///
    /// `work` must drop all memory that it allocates, and no other. It must stay on this thread, and run nothing
    /// else there. The memory that it uses must outlive the graph's launches.
    pub fn capture<E>(
        &'static self,
        work: impl FnOnce() -> std::result::Result<(), E>,
    ) -> Result<Option<Graph>> {
        if self.pool.is_none() || self.is_capturing() || RECORDER.get().is_some() {
            return Ok(None);
        }
        let (_bound, driver) = (self.card.bind()?, self.card.driver);
        let (stream, mode) =
            (self.card.new_stream()?, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        let mut recording = Recording { gpu: self, stream, has_ended: false };
        // SAFETY: the stream is live and idle.
        unsafe { driver.cuStreamBeginCapture_v2(stream, mode) }?;
        RECORDER.set(Some((self, stream)));
        if work().is_err() {
            return Ok(None);
        }
        recording.has_ended = true;
        // SAFETY: the calls write their handles, and an executable does not need the graph that it came from.
        unsafe {
            let graph = output(|graph| driver.cuStreamEndCapture(stream, graph))?;
            let executable = output(|made| driver.cuGraphInstantiateWithFlags(made, graph, 0));
            let _ = driver.cuGraphDestroy(graph);
            Ok(Some(Graph { gpu: self, executable: executable? }))
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        RECORDER.set(None);
        let (driver, stream) = (self.gpu.card.driver, self.stream);
        // SAFETY: the context is still bound, and this owns the stream and any graph that it gives.
        unsafe {
            if !self.has_ended {
                let graph = output(|graph| driver.cuStreamEndCapture(stream, graph));
                let _ = graph.and_then(|graph| driver.cuGraphDestroy(graph));
            }
            let _ = driver.cuStreamDestroy_v2(stream);
        }
    }
}

impl Graph {
    /// Queues all of it.
    pub fn launch(&self) -> Result<()> {
        let (_bound, stream) = self.gpu.main().bound()?;
        // SAFETY: both handles are live.
        unsafe { self.gpu.card.driver.cuGraphLaunch(self.executable, stream) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let _bound = self.gpu.card.bind();
        // SAFETY: this is its one owner. The driver keeps it until its launches have ended.
        let _ = unsafe { self.gpu.card.driver.cuGraphExecDestroy(self.executable) };
    }
}
