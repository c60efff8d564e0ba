//! The handler through which XLA runs any function, on its own buffers and without Python.
//!
//! Its one attribute is a [`Job`]. Its results are the function's outputs and then the residuals, which end in a
//! byte that is 1. A backward pass may take residuals as its last argument, and ignores them unless they have that
//! byte, so that JAX's side can put zeros in their place. Reading that byte would wait for a GPU, so no
//! residuals are kept there, and a backward pass repeats what it needs of the forward one.

pub mod api;
mod subnormals;

use std::ffi::{CString, c_void};
use std::mem::offset_of;
use std::ptr::{self, NonNull};

use dioid::{DType, Device, Error, ErrorKind, Result, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use serde::Deserialize;

use self::api::{
    Buffer, ByteSpan, CallFrame, GetOrdinal, GetStream, MetadataExtension, NewError, Version,
};
use self::subnormals::Subnormals;
use crate::arrays::{self, Room};
use crate::error::caught;
use crate::function::Function;

#[derive(Deserialize)]
struct Job {
    /// A function's description, and the inputs for whose gradients it leaves residuals.
    call: String,
    wanted: Vec<usize>,
    /// The forward pass that left the last argument, if this is its backward pass.
    resumes: Option<Resumed>,
}

#[derive(Deserialize)]
struct Resumed {
    call: String,
    wanted: Vec<usize>,
    arity: usize,
}

impl Job {
    fn run(&self, mut arguments: Vec<Tensor>, mut results: Vec<Room<'_>>) -> Result<()> {
        let Some((len, all)) = results.pop().and_then(|all| Some((all.len().checked_sub(1)?, all)))
        else {
            return Err(malformed("there is no room for residuals"));
        };
        let (residuals, is_kept) = all.split_at(len);
        let Room::Host([is_kept]) = is_kept else {
            Tensor::scalar(0u8).write_to(is_kept.holding(DType::U8)?)?;
            arguments.truncate(arguments.len().saturating_sub(self.resumes.iter().len()));
            results.push(Room::Host(&mut []));
            let function = Function::shared(&self.call, None)?;
            return function.plan(&arguments, &[])?.forward(&function.op, &arguments, results);
        };
        *is_kept = 1;
        if let Some(Resumed { call, wanted, arity }) = &self.resumes
            && let Some(kept) = arguments.pop()
            && kept.as_slice::<u8>()?.last() == Some(&1)
            && *arity <= arguments.len()
        {
            let (function, cotangents) =
                (Function::shared(call, None)?, arguments.split_off(*arity));
            let (plan, kept) =
                (function.plan(&arguments, wanted)?, kept.slice(0, ..kept.len() - 1)?);
            return plan.backward(&function.op, (arguments, kept, cotangents), results);
        }
        let function = Function::shared(&self.call, None)?;
        results.push(residuals);
        function.plan(&arguments, &self.wanted)?.forward(&function.op, &arguments, results)
    }
}

/// The handler for the CPU or for CUDA, as JAX registers it.
#[pyfunction]
pub fn xla_handler(py: Python<'_>, is_cuda: bool) -> PyResult<Bound<'_, PyCapsule>> {
    let handle = if is_cuda { handle::<true> } else { handle::<false> };
    let address = NonNull::new(handle as *mut c_void).expect("a function has an address");
    // SAFETY: a function lives for ever. JAX reads only a capsule without a name, which PyO3's own constructors lack.
    unsafe {
        let capsule = pyo3::ffi::PyCapsule_New(address.as_ptr(), ptr::null(), None);
        Ok(Bound::from_owned_ptr_or_err(py, capsule)?.cast_into_unchecked())
    }
}

/// What the handler assumes of XLA's header, for a test to check.
#[pyfunction]
pub fn xla_assumptions() -> Vec<String> {
    api::assumptions()
}

/// Gives null, or an error that XLA made.
///
/// # Safety
/// `frame` is a call frame of XLA's for that platform.
unsafe extern "C" fn handle<const IS_CUDA: bool>(frame: *mut CallFrame) -> *mut c_void {
    // SAFETY: the caller's promise, which covers the extension that the frame points to.
    let (frame, extension) = unsafe { (&*frame, (*frame).extension_start.as_ref()) };
    if extension.is_some_and(|extension| extension.r#type == api::METADATA) {
        // SAFETY: an extension of this type is this struct, and its metadata is there to be filled in.
        let metadata =
            unsafe { &mut *(*frame.extension_start.cast::<MetadataExtension>()).metadata };
        metadata.traits = 0;
        metadata.api_version = Version {
            struct_size: size_of::<Version>(),
            extension_start: ptr::null_mut(),
            major_version: api::MAJOR_VERSION,
            minor_version: api::MINOR_VERSION,
        };
        return ptr::null_mut();
    }
    // SAFETY: the caller's promise. A frame without that extension is one to execute.
    let gpu = match IS_CUDA.then(|| unsafe { ordinal_and_stream(frame) }).transpose() {
        Ok(gpu) => gpu,
        Err(error) => return error,
    };
    let subnormals = Subnormals::new();
    // SAFETY: as above, and XLA's stream outlives the call.
    let outcome = caught(|| unsafe {
        execute(
            frame,
            &gpu.map_or(Ok(Device::CPU), |(ordinal, stream)| arrays::gpu(ordinal, stream))?,
        )
    });
    drop(subnormals);
    let (errc, message) = match outcome {
        Ok(Ok(())) => return ptr::null_mut(),
        Ok(Err(error)) if error.kind() == ErrorKind::OutOfMemory => {
            (api::RESOURCE_EXHAUSTED, error.to_string())
        }
        Ok(Err(error)) if error.kind() == ErrorKind::Unsupported => {
            (api::UNIMPLEMENTED, error.to_string())
        }
        Ok(Err(error)) => (api::INVALID_ARGUMENT, error.to_string()),
        Err(panic) => (api::INVALID_ARGUMENT, panic),
    };
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    let (struct_size, extension_start) =
        (offset_of!(NewError, errc) + size_of_val(&errc), ptr::null_mut());
    // SAFETY: the frame has XLA's table of functions, and this one copies the message.
    unsafe {
        ((*frame.api).XLA_FFI_Error_Create)(&mut NewError {
            struct_size,
            extension_start,
            message: message.as_ptr(),
            errc,
        })
    }
}

/// Gives those of the frame's GPU, or an error that XLA made.
///
/// # Safety
/// `frame` is one that XLA is executing on a GPU.
unsafe fn ordinal_and_stream(
    frame: &CallFrame,
) -> std::result::Result<(usize, usize), *mut c_void> {
    let (extension_start, ctx) = (ptr::null_mut(), frame.ctx);
    let struct_size = offset_of!(GetOrdinal, device_ordinal) + size_of::<i32>();
    let mut ordinal = GetOrdinal { struct_size, extension_start, ctx, device_ordinal: 0 };
    let mut stream = GetStream {
        struct_size: size_of::<GetStream>(),
        extension_start,
        ctx,
        stream: ptr::null_mut(),
    };
    let checked = |error: *mut c_void| if error.is_null() { Ok(()) } else { Err(error) };
    // SAFETY: the frame has XLA's table of functions, and these write their last field.
    unsafe {
        checked(((*frame.api).XLA_FFI_DeviceOrdinal_Get)(&mut ordinal))?;
        checked(((*frame.api).XLA_FFI_Stream_Get)(&mut stream))?;
    }
    Ok((ordinal.device_ordinal as usize, stream.stream.addr()))
}

/// # Safety
/// `frame` is one that XLA is executing on `device`.
unsafe fn execute(CallFrame { args, rets, attrs, .. }: &CallFrame, device: &Device) -> Result<()> {
    // SAFETY: each list has its size, a string is a span, and every argument and result is a buffer.
    let (job, arguments, results) = unsafe {
        if list(attrs.types, attrs.size) != [api::STRING] {
            return Err(malformed("there must be one attribute, a string"));
        }
        let text = &*(*attrs.attrs).cast::<ByteSpan>();
        let buffers =
            |first, count| list(first, count).iter().map(|&buffer: &*const Buffer| &*buffer);
        (
            list(text.ptr, text.len as i64),
            buffers(args.args, args.size),
            buffers(rets.rets, rets.size),
        )
    };
    let job: Job = serde_json::from_slice(job).map_err(|error| malformed(&error.to_string()))?;
    let borrowed = |buffer: &Buffer| {
        let like = stand_in(buffer)?;
        // SAFETY: a buffer is dense and row-major, and stays unchanged until the handler's work has ended. No tensor
        // outlives the job, whose plans hold only stand-ins.
        unsafe {
            arrays::view(device, buffer.data, like.dtype(), (like.shape(), like.strides()), ())
        }
    };
    let writable = |buffer: &Buffer| {
        let len = stand_in(buffer).map(|like| like.len() * like.dtype().size())?;
        // SAFETY: a result has these bytes, which it shares with no other buffer.
        Ok(unsafe { Room::new(device, buffer.data, len) })
    };
    job.run(
        arguments.map(borrowed).collect::<Result<_>>()?,
        results.map(writable).collect::<Result<_>>()?,
    )
}

fn stand_in(buffer: &Buffer) -> Result<Tensor> {
    let dtype = api::DTYPES.iter().find(|(_, _, number)| *number == buffer.dtype);
    let dtype =
        dtype.ok_or_else(|| malformed(&format!("a buffer has XLA's dtype {}", buffer.dtype)))?.0;
    // SAFETY: only XLA makes buffers, and each has a size for each axis.
    let sizes = unsafe { list(buffer.dims, buffer.rank) };
    Tensor::stand_in(Vec::from_iter(sizes.iter().map(|&size| size as usize)), dtype)
}

/// # Safety
/// Unless `len` is 0, `first` points to so many items, which live for `'a`.
unsafe fn list<'a, T>(first: *const T, len: i64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, len as usize) } }
}

fn malformed(fault: &str) -> Error {
    Error::new(ErrorKind::Value, "call", format!("XLA's call is malformed: {fault}"))
}
