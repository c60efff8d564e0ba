//! How a kernel tells the host of a faulty value, without anyone waiting.
//!
//! The record lies in pinned memory that the device maps. A kernel touches it only once it has found a fault, and
//! then only if it is empty. It writes the check's number last, and the host clears that last.

use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys::CU_MEMHOSTALLOC_DEVICEMAP;

use crate::api::output;
use crate::{Gpu, Result};

/// The first fault since the last was taken. `kernels/fault.cu` has the same fields.
pub struct Fault {
    /// The number of the check that found it, which is not 0.
    pub check: u64,
    /// The value's place in its tensor, and its bytes.
    pub place: u64,
    pub value: u64,
}

pub(crate) struct FaultRecord {
    fields: &'static [AtomicU64; 3],
    address: u64,
}

impl Gpu {
    /// The address at which its kernels write a [`Fault`].
    pub fn fault_address(&self) -> Result<u64> {
        if let Some(record) = self.fault.get() {
            return Ok(record.address);
        }
        let (_bound, driver, bytes) = (self.card.bind()?, self.card.driver, size_of::<Fault>());
        // SAFETY: the calls write the pointer and the address. Pinned memory is aligned, and this is never freed.
        let record = unsafe {
            let start =
                output(|start| driver.cuMemHostAlloc(start, bytes, CU_MEMHOSTALLOC_DEVICEMAP))?;
            start.write_bytes(0, bytes);
            let address = output(|address| driver.cuMemHostGetDevicePointer_v2(address, start, 0))?;
            FaultRecord { fields: &*start.cast(), address }
        };
        Ok(self.fault.get_or_init(|| record).address)
    }

    /// The fault that a kernel has found by now, if any. Only one caller gets it.
    pub fn take_fault(&self) -> Option<Fault> {
        let [check, place, value] = self.fault.get()?.fields;
        let found = Some(check.load(Ordering::Acquire)).filter(|&found| found != 0)?;
        let [place, value] = [place, value].map(|field| field.load(Ordering::Relaxed));
        check.compare_exchange(found, 0, Ordering::AcqRel, Ordering::Relaxed).ok()?;
        Some(Fault { check: found, place, value })
    }
}
