//! Scratch memory that is kept from one operation to the next.

use std::ops::Deref;

use crate::card::lock;
use crate::{Gpu, Memory, Result};

/// The buffers that are kept: one that both streams read, and one that the main stream writes.
const KEPT: usize = 2;

/// The workspace between its uses.
pub(crate) struct Spare {
    /// The smallest first.
    buffers: Vec<Memory>,
    cap: usize,
    reused: bool,
}

impl Spare {
    pub fn new(reused: bool) -> Self {
        Self { buffers: Vec::new(), cap: 256 << 20, reused }
    }

    pub fn clear(&mut self) {
        self.buffers.clear();
    }
}

/// Scratch memory, which goes back to its device for the next operation.
pub struct Workspace(Option<Memory>);

impl Gpu {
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
            let fit = buffers.iter().position(|memory| memory.bytes() >= bytes);
            // A graph owns all the scratch memory that it uses.
            fit.filter(|_| bytes > 0 && !self.is_capturing()).map(|at| buffers.remove(at))
        };
        Ok(Workspace(Some(kept.map_or_else(|| self.allocate(bytes), Ok)?)))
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
        if !spare.reused || memory.is_captured() || !(1..=spare.cap).contains(&memory.bytes()) {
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
