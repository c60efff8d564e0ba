//! The functions that this crate calls, as tables of addresses in one library each.
//!
//! cudarc's own wrappers cannot be given a library. They open the first of a fixed list of names, which
//! may be the toolkit's stub or a cuBLAS that is too new for the driver, and panic if it lacks anything.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cublasStatus_t, cudaDataType,
};
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUgraph,
    CUgraphExec, CUjit_option, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, CUmodule,
    CUresult, CUstream, CUstreamCaptureMode,
};
use libloading::Library;

use crate::{Error, Result};

/// Declares a table, and a method for each function that turns a status other than 0 into the table's
/// `error`. A status is a plain integer, because a newer library has codes that no enum here lists.
macro_rules! table {
    ($(#[$doc:meta])* $table:ident { $(fn $name:ident($($argument:ident: $type:ty),*);)+ }) => {
        $(#[$doc])*
        pub struct $table {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)+
            pub library: Library,
        }

        impl $table {
            /// The table, or the name of a function that the library lacks.
            ///
            /// # Safety
            /// Its functions of these names are NVIDIA's.
            pub unsafe fn new(library: Library) -> std::result::Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the caller's promise gives the type, and the table keeps the library open.
                    $($name: *unsafe { library.get(stringify!($name)) }.or(Err(stringify!($name)))?,)+
                    library,
                })
            }

            $(
                /// # Safety
                /// The arguments are as NVIDIA's reference asks.
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller's promise.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        status => Err(self.error(status)),
                    }
                }
            )+
        }
    };
}

table! {
    /// The driver. That of CUDA 12.0 has all of these.
    Driver {
        fn cuInit(flags: u32);
        fn cuDriverGetVersion(version: *mut i32);
        fn cuDeviceGetCount(count: *mut i32);
        fn cuDeviceGet(device: *mut CUdevice, ordinal: i32);
        fn cuDeviceGetName(name: *mut c_char, room: i32, device: CUdevice);
        fn cuDeviceGetAttribute(value: *mut i32, which: CUdevice_attribute, device: CUdevice);
        fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        fn cuCtxGetCurrent(context: *mut CUcontext);
        fn cuCtxSetCurrent(context: CUcontext);
        fn cuStreamCreate(stream: *mut CUstream, flags: u32);
        fn cuStreamDestroy_v2(stream: CUstream);
        fn cuStreamSynchronize(stream: CUstream);
        fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
        fn cuEventCreate(event: *mut CUevent, flags: u32);
        fn cuEventRecord(event: CUevent, stream: CUstream);
        fn cuEventSynchronize(event: CUevent);
        fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
        fn cuEventDestroy_v2(event: CUevent);
        fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
        fn cuStreamIsCapturing(stream: CUstream, status: *mut u32);
        fn cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
        fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
        fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
        fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
        fn cuGraphExecDestroy(executable: CUgraphExec);
        fn cuGraphDestroy(graph: CUgraph);
        fn cuDeviceGraphMemTrim(device: CUdevice);
        fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
        fn cuMemPoolSetAttribute(pool: CUmemoryPool, which: CUmemPool_attribute, value: *mut c_void);
        fn cuMemPoolTrimTo(pool: CUmemoryPool, kept: usize);
        fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
        fn cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
        fn cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: u32);
        fn cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, start: *mut c_void, flags: u32);
        fn cuMemFree_v2(address: CUdeviceptr);
        fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
        fn cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
        fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
        fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
        fn cuModuleLoadDataEx(
            module: *mut CUmodule, image: *const c_void, count: u32, options: *mut CUjit_option, values: *mut *mut c_void
        );
        fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        fn cuLaunchKernel(
            function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
            shared_bytes: u32, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
        );
    }
}

table! {
    /// cuBLAS.
    Cublas {
        fn cublasCreate_v2(handle: *mut cublasHandle_t);
        fn cublasSetStream_v2(handle: cublasHandle_t, stream: CUstream);
        fn cublasSetWorkspace_v2(handle: cublasHandle_t, workspace: *mut c_void, bytes: usize);
        fn cublasSetMathMode(handle: cublasHandle_t, mode: cublasMath_t);
        fn cublasGemmStridedBatchedEx(
            handle: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t, m: i32, n: i32, k: i32,
            alpha: *const c_void,
            a: *const c_void, type_a: cudaDataType, leading_a: i32, stride_a: i64,
            b: *const c_void, type_b: cudaDataType, leading_b: i32, stride_b: i64,
            beta: *const c_void,
            c: *mut c_void, type_c: cudaDataType, leading_c: i32, stride_c: i64,
            count: i32, compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t
        );
    }
}

impl Driver {
    #[cold]
    fn error(&self, status: u32) -> Error {
        let name = self.describe("cuGetErrorName", status).unwrap_or(format!("error {status}"));
        let text = self.describe("cuGetErrorString", status).unwrap_or("no description".into());
        let message = format!("the CUDA driver reports {name}: {text}");
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 {
            Error::OutOfMemory(message)
        } else {
            Error::Device(message)
        }
    }

    /// The text that one of two functions has for a status. They are not in the table, since their
    /// own failure must not be described in turn.
    fn describe(&self, function: &str, status: u32) -> Option<String> {
        type Describe = unsafe extern "C" fn(u32, &mut *const c_char) -> u32;
        let mut text = std::ptr::null();
        // SAFETY: both functions have that type, and give null or a C string that is never freed.
        unsafe {
            self.library.get::<Describe>(function).ok()?(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}

impl Cublas {
    #[cold]
    fn error(&self, status: u32) -> Error {
        use cublasStatus_t::*;
        let known = [
            CUBLAS_STATUS_NOT_INITIALIZED,
            CUBLAS_STATUS_ALLOC_FAILED,
            CUBLAS_STATUS_INVALID_VALUE,
            CUBLAS_STATUS_ARCH_MISMATCH,
            CUBLAS_STATUS_EXECUTION_FAILED,
            CUBLAS_STATUS_INTERNAL_ERROR,
            CUBLAS_STATUS_NOT_SUPPORTED,
        ];
        match known.into_iter().find(|&known| known as u32 == status) {
            Some(name @ CUBLAS_STATUS_ALLOC_FAILED) => {
                Error::OutOfMemory(format!("cuBLAS reports {name:?}"))
            }
            Some(name) => Error::Device(format!("cuBLAS reports {name:?}")),
            None => Error::Device(format!("cuBLAS reports status {status}")),
        }
    }

    /// The major version, which it tells without a driver.
    pub fn major_version(&self) -> Option<i32> {
        type Property = unsafe extern "C" fn(u32, &mut i32) -> u32;
        const MAJOR_VERSION: u32 = 0;
        let mut major = 0;
        // SAFETY: that is the function's type.
        let status = unsafe {
            self.library.get::<Property>("cublasGetProperty").ok()?(MAJOR_VERSION, &mut major)
        };
        (status == 0).then_some(major)
    }
}

/// What `call` writes through its argument.
///
/// # Safety
/// It writes a valid `T` whenever it succeeds.
pub unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}
