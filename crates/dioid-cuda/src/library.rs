//! Finding the driver and cuBLAS before cudarc does: it panics if a library or a function is missing.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::sync::LazyLock;

use cudarc::driver::sys::CUDA_VERSION;
use libloading::Library;

use crate::{Error, Result};

/// Every function that this crate calls. CUDA 12.0 has them all.
const DRIVER_FUNCTIONS: &str = "cuInit cuGetErrorString cuDeviceGetCount cuDeviceGet cuDeviceGetName \
    cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuCtxSetCurrent cuStreamCreate cuStreamSynchronize \
    cuStreamWaitEvent cuEventCreate cuEventRecord cuEventElapsedTime cuEventDestroy_v2 \
    cuDeviceGetDefaultMemPool cuMemPoolSetAttribute cuMemPoolTrimTo cuMemAlloc_v2 cuMemAllocAsync \
    cuMemFree_v2 cuMemFreeAsync cuMemsetD8Async cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 \
    cuModuleLoadData cuModuleGetFunction cuLaunchKernel";
const CUBLAS_FUNCTIONS: &str =
    "cublasCreate_v2 cublasSetStream_v2 cublasSetMathMode cublasGemmStridedBatchedEx";

pub fn driver() -> Result<&'static Library> {
    static DRIVER: LazyLock<Result<Library>> = LazyLock::new(|| {
        let names =
            if cfg!(windows) { &["nvcuda.dll"][..] } else { &["libcuda.so", "libcuda.so.1"] };
        open("NVIDIA's driver, 525 or later", names, DRIVER_FUNCTIONS)
    });
    DRIVER.as_ref().map_err(Clone::clone)
}

pub fn cublas() -> Result<&'static Library> {
    static CUBLAS: LazyLock<Result<Library>> = LazyLock::new(|| {
        // cudarc tries these too, in this order.
        let versioned = |major| match cfg!(windows) {
            true => format!("cublas64_{major}.dll"),
            false => format!("libcublas.so.{major}"),
        };
        let mut names = vec![
            format!("{DLL_PREFIX}cublas{DLL_SUFFIX}"),
            versioned(CUDA_VERSION / 1000),
            versioned(12),
        ];
        names.dedup();
        open(
            "cuBLAS, from CUDA 12 or later",
            &names.iter().map(String::as_str).collect::<Vec<_>>(),
            CUBLAS_FUNCTIONS,
        )
    });
    CUBLAS.as_ref().map_err(Clone::clone)
}

fn open(what: &str, names: &[&str], functions: &str) -> Result<Library> {
    let mut reason = None;
    for &name in names {
        // SAFETY: NVIDIA's libraries ask nothing of the process that loads them.
        let library = match unsafe { Library::new(name) } {
            Ok(library) => library,
            Err(error) => {
                reason = std::error::Error::source(&error).map(ToString::to_string);
                continue;
            }
        };
        // SAFETY: the address is only looked up, never used.
        let lacks = |function: &&str| unsafe { library.get::<*const u8>(*function) }.is_err();
        return match functions.split_whitespace().find(lacks) {
            Some(function) => {
                Err(Error::Device(format!("{name} lacks {function}; install {what}")))
            }
            None => Ok(library),
        };
    }
    let (names, reason) = (names.join(" or "), reason.unwrap_or_default());
    Err(Error::Device(format!("cannot load {names} ({reason}); install {what}")))
}
