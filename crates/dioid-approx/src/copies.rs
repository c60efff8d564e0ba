//! The copies of a table on CUDA devices.

use std::sync::{Mutex, PoisonError};

use dioid_tensor::{Device, Result, Tensor, cuda};

/// A table on each of dioid's own devices that has used it. So it is copied once, and freed with its owner.
#[derive(Default)]
pub struct Copies(Mutex<Vec<Tensor>>);

impl Copies {
    pub fn on(&self, device: &Device, make: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(copy) = lock().iter().find(|copy| copy.device() == device) {
            return Ok(copy.clone());
        }
        // The lock is not held here, because `make` may run on a pool that takes up another caller's work.
        let copy = cuda::dense(&make()?.to_device(device)?)?;
        // Another library may destroy its stream, or replay a graph, after the owner has gone.
        if cuda::gpu(device)?.callers_stream().is_some() {
            return Ok(copy);
        }
        let mut copies = lock();
        copies.retain(|other| other.device() != device);
        copies.push(copy.clone());
        Ok(copy)
    }
}

/// The copies are no part of a table's value.
impl PartialEq for Copies {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Copies {}
