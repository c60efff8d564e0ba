//! A device. Once opened, it stays open for the life of the process.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::cublas::sys::cublasHandle_t;
use cudarc::driver::sys::{
    CUcontext, CUdevice_attribute, CUfunction, CUmemPool_attribute, CUmemoryPool, CUstream,
    CUstream_flags,
};

use crate::api::{Driver, output};
use crate::error::bail;
use crate::memory::Spare;
use crate::{Result, library};

/// What the embedded PTX needs.
const LEAST_CAPABILITY: [i32; 2] = [7, 5];

/// Each kernel of a module, with the sizes of its parameters.
pub(crate) type Kernels = HashMap<&'static str, (CUfunction, Vec<usize>)>;

/// A device, with its primary context.
pub struct Gpu {
    pub(crate) driver: &'static Driver,
    ordinal: usize,
    name: String,
    context: CUcontext,
    pub(crate) pool: Option<CUmemoryPool>,
    /// The main stream and the side one, and the cuBLAS handle of each, once it has needed one.
    pub(crate) streams: [CUstream; 2],
    pub(crate) handles: [Mutex<Option<cublasHandle_t>>; 2],
    pub(crate) modules: Mutex<HashMap<&'static str, Kernels>>,
    pub(crate) spare: Mutex<Spare>,
}

// SAFETY: the driver's handles may be used from any thread whose context is current, which `bind`
// sees to before each call. A cuBLAS handle is used under its lock.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    /// The device with this ordinal.
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::new(ordinal)?));
        open.push(gpu);
        Ok(gpu)
    }

    fn new(ordinal: usize) -> Result<Self> {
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
        // SAFETY: the context is never released, and the threshold is the u64 that the attribute takes.
        let (context, pool) = unsafe {
            let context = output(|context| driver.cuDevicePrimaryCtxRetain(context, device))?;
            driver.cuCtxSetCurrent(context)?;
            let default_pool = || output(|pool| driver.cuDeviceGetDefaultMemPool(pool, device));
            let pool = has_pools.then(default_pool).transpose()?;
            if let Some(pool) = pool {
                // Or the pool would give its memory back at every synchronisation.
                let (which, mut threshold) =
                    (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
                driver.cuMemPoolSetAttribute(pool, which, (&raw mut threshold).cast())?;
            }
            (context, pool)
        };
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current, and the call writes the stream.
        let stream = || unsafe { output(|stream| driver.cuStreamCreate(stream, flags)) };
        Ok(Self {
            driver,
            ordinal,
            name,
            context,
            pool,
            streams: [stream()?, stream()?],
            handles: Default::default(),
            modules: Mutex::default(),
            spare: Mutex::default(),
        })
    }

    /// Its number among the driver's devices.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Its model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes its context that of the calling thread.
    pub(crate) fn bind(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { self.driver.cuCtxSetCurrent(self.context) }
    }
}
