//! Leaving Python for Rust's work, and coming back with its errors as exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dioid::{Error, ErrorKind};
use pyo3::exceptions::{
    PyMemoryError, PyNotImplementedError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::DType => PyTypeError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Unsupported => PyNotImplementedError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Runs `work`, and gives its error as an exception.
///
/// No input makes dioid panic, but another thread that overwrites an input meanwhile could. PyO3 would raise
/// that as an exception which `except Exception` lets through.
pub fn attached<T>(work: impl FnOnce() -> dioid::Result<T>) -> PyResult<T> {
    caught(work).map_err(PyRuntimeError::new_err)?.map_err(exception)
}

/// What `work` gives, or the message for its panic.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        format!("an internal error in dioid: {text}")
    })
}

/// As [`attached`], without the interpreter's lock.
pub fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> dioid::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| attached(work))
}

/// An argument that counts something.
pub fn natural<T: TryFrom<u64>>(op: &str, name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    let count = value.extract::<u64>().ok().and_then(|count| T::try_from(count).ok());
    count.ok_or_else(|| {
        let limit = format!("a whole number from 0 to below 2^{}", 8 * size_of::<T>());
        PyValueError::new_err(format!("{op}: {name} is {value:?}, but must be {limit}"))
    })
}
