//! What all the streams of one device share. Once opened, it stays open for the life of the process.

use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUmemAllocationHandleType, CUmemAllocationType,
    CUmemLocation, CUmemLocationType, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool,
    CUstreamCaptureMode,
};

use crate::api::{Driver, output};
use crate::error::bail;
use crate::module::Modules;
use crate::staging::Staging;
use crate::{Result, library};

/// What the embedded PTX needs.
const LEAST_CAPABILITY: [i32; 2] = [7, 5];

/// A device, with its primary context.
pub struct Card {
    pub driver: &'static Driver,
    pub ordinal: usize,
    pub device: CUdevice,
    pub name: String,
    pub capability: [i32; 2],
    pub has_pools: bool,
    context: CUcontext,
    pub modules: Modules,
    pub staging: Mutex<Staging>,
}

// SAFETY: the driver's handles may be used from any thread whose context is current, which `bind`
// sees to before each call.
unsafe impl Send for Card {}
// SAFETY: as above.
unsafe impl Sync for Card {}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives the thread its own context and capture mode back when it is dropped.
#[must_use]
pub struct Bound {
    driver: &'static Driver,
    context: Option<CUcontext>,
    mode: CUstreamCaptureMode,
}

impl Card {
    pub fn new(ordinal: usize) -> Result<Self> {
        use CUdevice_attribute::*;
        let driver = library::driver()?;
        // SAFETY: the flags must be 0, and the second call writes the count.
        let count = unsafe {
            driver.cuInit(0)?;
            output(|count| driver.cuDeviceGetCount(count))?
        };
        let Some(index) = i32::try_from(ordinal).ok().filter(|&index| index < count) else {
            bail!("there is no device {ordinal} among the driver's {count}");
        };
        let mut name = [0u8; 256];
        // SAFETY: the first call writes the device, and the name has the room that is stated.
        let device = unsafe {
            let device = output(|device| driver.cuDeviceGet(device, index))?;
            driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)?;
            device
        };
        let name =
            CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        // SAFETY: the call writes the value.
        let attribute =
            |which| unsafe { output(|value| driver.cuDeviceGetAttribute(value, which, device)) };
        let capability @ [major, minor] = [
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ];
        if capability < LEAST_CAPABILITY {
            bail!("{name} has compute capability {major}.{minor}; 7.5 is the least");
        }
        let has_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
        // SAFETY: the call writes the context, which is never released.
        let context =
            unsafe { output(|context| driver.cuDevicePrimaryCtxRetain(context, device)) }?;
        let (modules, staging) = Default::default();
        Ok(Self { driver, ordinal, device, name, capability, has_pools, context, modules, staging })
    }

    /// Makes its context that of the calling thread, for a while.
    ///
    /// The thread may meanwhile load a module or allocate for good, which would otherwise end a capture that
    /// any other thread or library has begun.
    pub fn bind(&self) -> Result<Bound> {
        let (driver, mut mode) = (self.driver, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the first call writes the context, the second a mode, and our context is never released.
        unsafe {
            let current = output(|context| driver.cuCtxGetCurrent(context))?;
            driver.cuThreadExchangeStreamCaptureMode(&mut mode)?;
            let bound =
                Bound { driver, context: (current != self.context).then_some(current), mode };
            bound.context.map_or(Ok(()), |_| driver.cuCtxSetCurrent(self.context))?;
            Ok(bound)
        }
    }

    /// A pool that is never destroyed. Whenever the host waits, it gives all but `kept` idle bytes back.
    pub fn new_pool(&self, mut kept: u64) -> Result<CUmemoryPool> {
        let (_bound, driver) = (self.bind()?, self.driver);
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: CUmemLocation {
                type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: self.device,
            },
            win32SecurityAttributes: std::ptr::null_mut(),
            maxSize: 0,
            usage: 0,
            reserved: [0; _],
        };
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the first call writes the pool, and the attribute takes a u64.
        unsafe {
            let pool = output(|pool| driver.cuMemPoolCreate(pool, &properties))?;
            driver.cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast())?;
            Ok(pool)
        }
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        // SAFETY: both were the thread's a moment ago. A failure is a fault of the device, which the next
        // call reports.
        unsafe {
            let _ = self.driver.cuThreadExchangeStreamCaptureMode(&mut self.mode);
            let _ = self.context.map(|context| self.driver.cuCtxSetCurrent(context));
        }
    }
}
