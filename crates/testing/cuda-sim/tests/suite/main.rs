//! The simulator, through cudarc, on kernels that NVRTC compiled.
#![cfg(target_os = "linux")]

mod api;
mod arithmetic;
mod faults;
mod threads;

use std::ffi::{CString, c_void};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{CUmodule, CUstream};

/// A context with one module and one stream.
struct Fixture {
    module: CUmodule,
    stream: CUstream,
}

fn stream() -> CUstream {
    result::stream::create(result::stream::StreamKind::NonBlocking).unwrap()
}

fn load(ptx: &str) -> Result<CUmodule, DriverError> {
    // SAFETY: the text is a C string.
    unsafe { result::module::load_data(CString::new(ptx).unwrap().as_ptr().cast()) }
}

fn message(error: DriverError) -> String {
    error.error_string().unwrap().to_string_lossy().into_owned()
}

/// The simulator checks every handle and device address, so only host pointers need care here.
impl Fixture {
    fn new(ptx: &str) -> Self {
        result::init().unwrap();
        // SAFETY: the simulator checks the handles.
        unsafe { result::ctx::set_current(result::primary_ctx::retain(0).unwrap()) }.unwrap();
        Self { module: load(ptx).unwrap(), stream: stream() }
    }

    fn allocate(&self, bytes: usize) -> u64 {
        // SAFETY: as above.
        unsafe { result::malloc_async(self.stream, bytes) }.unwrap()
    }

    fn upload<T>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        // SAFETY: the simulator copies at once.
        unsafe { result::memcpy_htod_async(address, values, self.stream) }.unwrap();
        address
    }

    fn download<T: Copy + Default>(&self, address: u64, len: usize) -> Vec<T> {
        let mut values = vec![T::default(); len];
        // SAFETY: the simulator copies at once, and the tests read only numbers.
        unsafe { result::memcpy_dtoh_async(&mut values, address, self.stream) }
            .map_err(message)
            .unwrap();
        values
    }

    fn synchronize(&self) -> Result<(), String> {
        // SAFETY: the simulator checks the handle.
        unsafe { result::stream::synchronize(self.stream) }.map_err(message)
    }

    /// Each argument is the little-endian start of its list of words.
    fn launch(
        &self,
        name: &str,
        [grid, block]: [[u32; 3]; 2],
        shared: u32,
        arguments: &[&[u64]],
    ) -> Result<(), String> {
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|words| words.as_ptr().cast_mut().cast()).collect();
        // SAFETY: the tests give enough words for each parameter.
        unsafe {
            let kernel = result::module::get_function(self.module, CString::new(name).unwrap())
                .map_err(message)?;
            result::launch_kernel(
                kernel,
                grid.into(),
                block.into(),
                shared,
                self.stream,
                &mut pointers,
            )
        }
        .map_err(message)
    }

    fn run(&self, name: &str, blocks: u32, threads: u32, arguments: &[u64]) {
        let arguments: Vec<_> = arguments.chunks(1).collect();
        self.launch(name, [[blocks, 1, 1], [threads, 1, 1]], 1024, &arguments).unwrap();
    }
}
