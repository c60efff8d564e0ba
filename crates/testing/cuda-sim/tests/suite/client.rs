//! A client of the simulator that owes nothing to `dioid-cuda`.
//!
//! Each function's type comes from cudarc's bindings, which are generated from NVIDIA's headers. cudarc's own
//! loader is of no use here, because it insists on every function of the real libraries.

use std::ffi::{CStr, CString, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{CUmodule, CUresult, CUstream};
use libloading::Library;

pub type Result<T> = std::result::Result<T, String>;

/// The simulator's function of this name, with the type of the field that the closure picks.
pub fn function<Table, F: Copy>(name: &str, _: fn(&Table) -> F) -> F {
    // SAFETY: the rig links the simulator, which does nothing as it loads and is never unloaded. `F` is the
    // type that NVIDIA's header gives the function.
    unsafe { *ManuallyDrop::new(Library::new("libcuda.so.1").unwrap()).get(name).unwrap() }
}

/// Calls a function of cudarc's `driver` or `cublas` module, and returns its status.
macro_rules! call {
    ($module:ident::$name:ident($($argument:expr),*)) => {{
        let function = $crate::client::function(stringify!($name), |table: &cudarc::$module::sys::Lib| table.$name);
        // SAFETY: the simulator checks every handle and device address, and copies at once. The tests' host
        // pointers are to live values of the right sizes.
        unsafe { function($($argument),*) }
    }};
}
pub(crate) use call;

/// The simulator's message, if a call failed.
pub fn check(status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = null();
    assert_eq!(call!(driver::cuGetErrorString(status, &mut text)), CUresult::CUDA_SUCCESS);
    // SAFETY: the simulator gives a C string that is never freed.
    Err(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// The handle or address that a call writes through its first argument.
pub fn created<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: a call that succeeds has written the value.
    check(call(value.as_mut_ptr())).map(|()| unsafe { value.assume_init() })
}

pub fn use_device(ordinal: i32) {
    let context = created(|out| call!(driver::cuDevicePrimaryCtxRetain(out, ordinal))).unwrap();
    check(call!(driver::cuCtxSetCurrent(context))).unwrap();
}

pub fn stream() -> CUstream {
    const NON_BLOCKING: u32 = 1;
    created(|out| call!(driver::cuStreamCreate(out, NON_BLOCKING))).unwrap()
}

pub fn load(ptx: &str) -> Result<CUmodule> {
    let text = CString::new(ptx).unwrap();
    created(|out| call!(driver::cuModuleLoadData(out, text.as_ptr().cast())))
}

/// A context with one module and one stream.
pub struct Fixture {
    pub module: CUmodule,
    pub stream: CUstream,
}

impl Fixture {
    pub fn new(ptx: &str) -> Self {
        check(call!(driver::cuInit(0))).unwrap();
        use_device(0);
        Self { module: load(ptx).unwrap(), stream: stream() }
    }

    pub fn allocate(&self, bytes: usize) -> u64 {
        created(|out| call!(driver::cuMemAllocAsync(out, bytes, self.stream))).unwrap()
    }

    pub fn upload<T>(&self, values: &[T]) -> u64 {
        let (from, bytes) = (values.as_ptr().cast(), size_of_val(values));
        let address = self.allocate(bytes);
        check(call!(driver::cuMemcpyHtoDAsync_v2(address, from, bytes, self.stream))).unwrap();
        address
    }

    pub fn download<T: Copy + Default>(&self, address: u64, len: usize) -> Vec<T> {
        let mut values = vec![T::default(); len];
        let (to, bytes) = (values.as_mut_ptr().cast(), len * size_of::<T>());
        check(call!(driver::cuMemcpyDtoHAsync_v2(to, address, bytes, self.stream))).unwrap();
        values
    }

    pub fn synchronize(&self) -> Result<()> {
        check(call!(driver::cuStreamSynchronize(self.stream)))
    }

    /// Each argument is the little-endian start of its list of words.
    pub fn launch(
        &self,
        name: &str,
        [grid, block]: [[u32; 3]; 2],
        shared: u32,
        arguments: &[&[u64]],
    ) -> Result<()> {
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|words| words.as_ptr().cast_mut().cast()).collect();
        let name = CString::new(name).unwrap();
        let kernel =
            created(|out| call!(driver::cuModuleGetFunction(out, self.module, name.as_ptr())))?;
        check(call! { driver::cuLaunchKernel(
            kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared, self.stream,
            pointers.as_mut_ptr(), null_mut()
        ) })
    }

    pub fn run(&self, name: &str, blocks: u32, threads: u32, arguments: &[u64]) {
        let arguments: Vec<_> = arguments.chunks(1).collect();
        self.launch(name, [[blocks, 1, 1], [threads, 1, 1]], 1024, &arguments).unwrap();
    }
}
