//! Embedded PTX, and the kernels that a device has compiled from it.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr::without_provenance_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUfunction, CUjit_option};

use crate::Result;
use crate::api::{Driver, output};
use crate::card::{Card, lock};

/// Embedded PTX, which a device loads when it first needs a kernel of it.
pub struct Module {
    /// A name that no other module has.
    pub name: &'static str,
    pub ptx: &'static str,
}

/// The [`Module`] of the calling crate's `ptx/NAME.ptx`.
#[macro_export]
macro_rules! module {
    ($name:literal) => {
        $crate::Module {
            name: $name,
            ptx: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/ptx/", $name, ".ptx")),
        }
    };
}

pub struct Kernel {
    pub function: CUfunction,
    /// The bytes of each parameter.
    pub sizes: Vec<usize>,
}

// SAFETY: the handle may be used from any thread whose context is current.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

type Kernels = HashMap<&'static str, Kernel>;

/// Each module has a lock of its own, so that compiling one holds up only the launches that need it.
pub type Modules = Mutex<HashMap<&'static str, Arc<Mutex<Option<&'static Kernels>>>>>;

/// The kernels in PTX, each with the bytes of its parameters.
fn signatures(ptx: &str) -> impl Iterator<Item = (&str, Vec<usize>)> {
    let size = |parameter: &str| {
        let mut words = parameter.split_whitespace().rev();
        let (name, kind) = (words.next()?, words.next()?);
        let count = name.split(['[', ']']).nth(1).map_or(Some(1), |count| count.parse().ok())?;
        Some(kind.get(2..)?.parse::<usize>().ok()? / 8 * count)
    };
    ptx.split(".entry ").skip(1).filter_map(move |rest| {
        let (name, parameters) = rest.split_once(')')?.0.split_once('(')?;
        Some((name.trim(), parameters.split(',').filter_map(size).collect()))
    })
}

impl Card {
    /// The kernels of a module, which the first call compiles. The caller has bound the context.
    pub fn kernels(&self, module: &Module) -> Result<&'static Kernels> {
        let slot = Arc::clone(lock(&self.modules).entry(module.name).or_default());
        let mut slot = lock(&slot);
        match *slot {
            Some(kernels) => Ok(kernels),
            None => Ok(slot.insert(Box::leak(Box::new(module.load(self.driver)?)))),
        }
    }
}

impl Module {
    fn load(&self, driver: &Driver) -> Result<Kernels> {
        use CUjit_option::*;
        let text = |text: &str| CString::new(text).expect("PTX holds no NUL");
        let (ptx, mut log) = (text(self.ptx), vec![0u8; 4096]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        // SAFETY: the text is a C string, the log has its stated room, the call writes the handle, and modules
        // are never unloaded.
        let loaded = unsafe {
            let (image, options, values) =
                (ptx.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
            output(|module| driver.cuModuleLoadDataEx(module, image, 2, options, values))
        };
        let loaded = loaded.map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            error.map(|cause| {
                format!("cannot load the kernels `{}`: {cause}\n{log}", self.name).trim_end().into()
            })
        })?;
        let kernel = |(name, sizes)| {
            let symbol = text(name);
            // SAFETY: as above.
            let function = unsafe {
                output(|function| driver.cuModuleGetFunction(function, loaded, symbol.as_ptr()))
            }?;
            Ok((name, Kernel { function, sizes }))
        };
        signatures(self.ptx).map(kernel).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn signatures_count_arrays_and_skip_functions() {
        let ptx = ".func f(.param .b64 x)\n.visible .entry a(\n.param .align 8 .b8 a_0[56],\n.param .u32 a_1\n)\n{}\n.visible .entry b()";
        assert_eq!(super::signatures(ptx).collect::<Vec<_>>(), [("a", vec![56, 4]), ("b", vec![])]);
    }
}
