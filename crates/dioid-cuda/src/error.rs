//! What can go wrong.

use cudarc::cublas::result::CublasError;
use cudarc::cublas::sys::cublasStatus_t;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

/// The result of a call to the backend.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with its message.
#[derive(Clone, Debug)]
pub enum Error {
    /// The device's memory is full.
    OutOfMemory(String),
    /// Anything else.
    Device(String),
}

impl From<DriverError> for Error {
    #[cold]
    fn from(error: DriverError) -> Self {
        let text = error.error_string().unwrap_or(c"no description").to_string_lossy();
        let message = format!("the CUDA driver reports {:?}: {text}", error.0);
        if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            Self::OutOfMemory(message)
        } else {
            Self::Device(message)
        }
    }
}

impl From<CublasError> for Error {
    #[cold]
    fn from(error: CublasError) -> Self {
        let message = format!("cuBLAS reports {:?}", error.0);
        if error.0 == cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED {
            Self::OutOfMemory(message)
        } else {
            Self::Device(message)
        }
    }
}
