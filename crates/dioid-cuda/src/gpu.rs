//! A device with a main stream, which is either dioid's own or a caller's.

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

use cudarc::driver::sys::{CUmemoryPool, CUstream};

use crate::Result;
use crate::blas::Handle;
use crate::card::{Card, lock};
use crate::fault::FaultRecord;
use crate::workspace::Spare;

/// Where work queues and memory is ordered. Each lives as long as the process.
pub struct Gpu {
    pub(crate) card: &'static Card,
    /// Whether the main stream is a caller's.
    pub(crate) is_guest: bool,
    pub(crate) pool: Option<CUmemoryPool>,
    /// The main stream and the side one, and the cuBLAS handle of each, once it has needed one.
    pub(crate) streams: [CUstream; 2],
    pub(crate) handles: [Mutex<Option<Handle>>; 2],
    pub(crate) spare: Mutex<Spare>,
    pub(crate) fault: OnceLock<FaultRecord>,
}

// SAFETY: the driver's handles may be used from any thread whose context is current, which `bind`
// sees to before each call. A cuBLAS handle is used under its lock.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

impl Gpu {
    /// The device with this ordinal, on a stream of dioid's own.
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal() == ordinal && !gpu.is_guest) {
            return Ok(gpu);
        }
        let card = Box::leak(Box::new(Card::new(ordinal)?));
        let pool = card.has_pools.then(|| card.new_pool(u64::MAX)).transpose()?;
        let gpu = Self::new(card, card.new_stream()?, pool, false)?;
        open.push(gpu);
        Ok(gpu)
    }

    /// The same device, on a caller's stream. It keeps no memory that the caller could use.
    ///
    /// # Safety
    /// The stream is one of the device's primary context, and lives for as long as the result is used.
    pub unsafe fn on_stream(&self, stream: *mut c_void) -> Result<&'static Self> {
        let (mut open, card) = (lock(&OPEN), self.card);
        let mut guests = open.iter().filter(|gpu| gpu.is_guest && gpu.ordinal() == card.ordinal);
        if let Some(gpu) = guests.clone().find(|gpu| gpu.streams[0] == stream.cast()) {
            return Ok(gpu);
        }
        let pool = match guests.next() {
            Some(other) => other.pool,
            None => card.has_pools.then(|| card.new_pool(0)).transpose()?,
        };
        let gpu = Self::new(card, stream.cast(), pool, true)?;
        open.push(gpu);
        Ok(gpu)
    }

    fn new(
        card: &'static Card,
        main: CUstream,
        pool: Option<CUmemoryPool>,
        is_guest: bool,
    ) -> Result<&'static Self> {
        let (streams, spare) = ([main, card.new_stream()?], Mutex::new(Spare::new(!is_guest)));
        let (handles, fault) = Default::default();
        Ok(Box::leak(Box::new(Self { card, is_guest, pool, streams, handles, spare, fault })))
    }

    /// Its number among the driver's devices.
    pub fn ordinal(&self) -> usize {
        self.card.ordinal
    }

    /// Its model.
    pub fn name(&self) -> &str {
        &self.card.name
    }

    /// The handle of its main stream, if that is a caller's.
    pub fn callers_stream(&self) -> Option<usize> {
        self.is_guest.then(|| self.streams[0].addr())
    }
}
