//! Capturing a stream as a graph, and launching that.
//!
//! A graph is the list of its stream's operations. One that forks to other streams is not simulated.

#![allow(non_snake_case)]

use std::cell::Cell;

use crate::driver::{Out, call, give};
use crate::state::*;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub struct Capture {
    mode: u32,
    operations: Vec<Operation>,
    /// The addresses that the graph allocates.
    pub allocations: Vec<u64>,
    /// What has spoilt it.
    refused: Option<String>,
}

impl Capture {
    pub fn add(&mut self, operation: Operation) -> Result<()> {
        self.operations.push(operation);
        self.check()
    }

    fn check(&self) -> Result<()> {
        self.refused.clone().map_or(Ok(()), |message| Err(Failure(CAPTURE_INVALIDATED, message)))
    }

    fn refuse(&mut self, what: &str) -> Result<()> {
        let message = self.refused.insert(format!("{what} is not allowed during a capture"));
        Err(Failure(CAPTURE_UNSUPPORTED, message.clone()))
    }

    pub fn check_free(&mut self, address: u64) -> Result<()> {
        match self.allocations.contains(&address) {
            true => Ok(()),
            false => self.refuse("freeing memory from before it"),
        }
    }
}

impl State {
    /// A stream, for `what` a graph cannot hold.
    pub fn uncaptured(&mut self, handle: usize, what: &str) -> Result<&mut Stream> {
        let stream = self.stream(handle)?;
        stream.capture.as_mut().map_or(Ok(()), |capture| capture.refuse(what))?;
        Ok(stream)
    }

    /// For `what` no graph records, which spoils every global capture unless this thread has relaxed that.
    pub fn unsafe_in_captures(&mut self, what: &str) -> Result<()> {
        let captures = self.streams.iter_mut().filter_map(|stream| stream.capture.as_mut());
        let mut spoilt = captures.filter(|capture| capture.mode == GLOBAL && MODE.get() != RELAXED);
        spoilt.try_for_each(|capture| capture.refuse(what))
    }

    fn graph(&mut self, handle: usize) -> Result<Vec<Operation>> {
        let graph = entry(&mut self.graphs, handle, "graph")?.clone();
        graph.ok_or_else(|| Failure(INVALID_HANDLE, format!("graph {handle} was destroyed")))
    }

    fn new_graph(&mut self, operations: Vec<Operation>) -> usize {
        self.graphs.push(Some(operations));
        self.graphs.len()
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) -> u32 {
    *mode = MODE.replace(*mode);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: usize, status: Out<'_, u32>) -> u32 {
    let of = |capture: &Capture| 1 + u32::from(capture.refused.is_some());
    give(status, |state| Ok(state.stream(stream)?.capture.as_ref().map_or(0, of)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: usize, mode: u32) -> u32 {
    call(|state| {
        ensure(stream != 0, CAPTURE_UNSUPPORTED, || {
            "the default stream cannot be captured".into()
        })?;
        let capture =
            Capture { mode, operations: Vec::new(), allocations: Vec::new(), refused: None };
        state.uncaptured(stream, "another capture").map(|stream| stream.capture = Some(capture))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: usize, graph: Out<'_, usize>) -> u32 {
    give(graph, |state| {
        let capture = state.stream(stream)?.capture.take();
        let capture =
            capture.ok_or_else(|| Failure(INVALID_VALUE, "there is no capture".into()))?;
        capture.check().map(|()| state.new_graph(capture.operations))
    })
}

/// What a launch leaves allocated is always freed by the next.
#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(
    executable: Out<'_, usize>,
    graph: usize,
    _flags: u64,
) -> u32 {
    give(executable, |state| state.graph(graph).map(|operations| state.new_graph(operations)))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: usize, stream: usize) -> u32 {
    call(|state| {
        state.uncaptured(stream, "launching a graph")?;
        state.counts.graph_launches += 1;
        for operation in state.graph(executable)? {
            if state.fault.is_none() {
                state.enqueue(stream, move |state| operation(state))?;
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: usize) -> u32 {
    call(|state| state.graph(graph).map(|_| state.graphs[graph - 1] = None))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: usize) -> u32 {
    cuGraphDestroy(executable)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGraphMemTrim(_device: i32) -> u32 {
    call(|state| state.context().map(drop))
}
