//! Embedded PTX, and the kernels that a device has compiled from it.
//!
//! The driver compiles all the PTX that it is given, and a module has each kernel for every dtype, semiring and
//! tile. So it is given one kernel at a time, which is cut from the module's text at its first launch.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr::without_provenance_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{CUfunction, CUjit_option};

use crate::Result;
use crate::api::{Driver, output};
use crate::card::{Card, lock};
use crate::error::bail;

/// Embedded PTX.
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

/// Each kernel has a lock of its own, so that compiling one holds up only the launches that need it.
type Slot = Arc<Mutex<Option<&'static Kernel>>>;

/// The kernels of each module, by name.
pub type Modules = Mutex<HashMap<&'static str, HashMap<String, Slot>>>;

impl Card {
    /// A kernel, which the first call compiles. The caller has bound the context.
    pub fn kernel(&self, module: &Module, name: &str) -> Result<&'static Kernel> {
        let slot = {
            let mut modules = lock(&self.modules);
            let slots = modules.entry(module.name).or_default();
            slots
                .get(name)
                .cloned()
                .unwrap_or_else(|| slots.entry(name.into()).or_default().clone())
        };
        let mut slot = lock(&slot);
        match *slot {
            Some(kernel) => Ok(kernel),
            None => Ok(slot.insert(Box::leak(Box::new(module.load(name, self.driver)?)))),
        }
    }
}

impl Module {
    fn load(&self, name: &str, driver: &Driver) -> Result<Kernel> {
        use CUjit_option::*;
        let ptx = alone(self.ptx, name);
        let Some(sizes) = parameter_sizes(&ptx) else {
            bail!("the module {} has no kernel {name}", self.name);
        };
        let [ptx, symbol] = [&*ptx, name].map(|text| CString::new(text).expect("PTX holds no NUL"));
        let mut log = vec![0u8; 4096];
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
            let kernel = format!("the kernel {name} of {}", self.name);
            error.map(|cause| format!("cannot load {kernel}: {cause}\n{log}").trim_end().into())
        })?;
        // SAFETY: as above.
        let function = unsafe {
            output(|function| driver.cuModuleGetFunction(function, loaded, symbol.as_ptr()))
        }?;
        Ok(Kernel { function, sizes })
    }
}

const ENTRY: &str = ".visible .entry ";

/// The text without the other kernels, and without the variables that nothing then names.
fn alone(ptx: &str, kernel: &str) -> String {
    let mut pieces = ptx.split(ENTRY);
    let (head, mut code) = (pieces.next().unwrap_or_default(), String::new());
    for piece in pieces {
        if piece.strip_prefix(kernel).is_some_and(|rest| rest.starts_with('(')) {
            code.extend([ENTRY, piece]);
        } else {
            // Functions may follow a kernel.
            code.push_str(after_body(piece));
        }
    }
    let is_needed = |line: &&str| {
        let is_variable = line.starts_with(".global ") || line.starts_with(".shared ");
        let name = line.split([' ', '[', ';']).find(|word| word.starts_with("_Z"));
        name.filter(|_| is_variable).is_none_or(|name| code.contains(name))
    };
    head.split_inclusive('\n').filter(is_needed).chain([&*code]).collect()
}

/// What follows the brace that closes the first one.
fn after_body(text: &str) -> &str {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        byte == b'}' && depth == 0
    });
    end.map_or("", |end| &text[end + 1..])
}

/// The bytes of each parameter of the first kernel.
fn parameter_sizes(ptx: &str) -> Option<Vec<usize>> {
    let size = |parameter: &str| {
        let mut words = parameter.split_whitespace().rev();
        let (name, kind) = (words.next()?, words.next()?);
        let count = name.split(['[', ']']).nth(1).map_or(Some(1), |count| count.parse().ok())?;
        Some(kind.get(2..)?.parse::<usize>().ok()? / 8 * count)
    };
    let parameters = ptx.split_once(ENTRY)?.1.split(['(', ')']).nth(1)?;
    Some(parameters.split(',').filter_map(size).collect())
}

#[cfg(test)]
mod tests {
    use super::{alone, parameter_sizes};

    const HEAD: &str = ".version 8.0\n";
    const TABLE: &str = ".shared .b8 _Ztable[8];\n";
    const A: &str =
        ".visible .entry a(\n.param .align 8 .b8 a_0[56],\n.param .u32 a_1\n)\n{ { _Ztable } }";
    const FUNCTION: &str = "\n.func f(.param .b64 x) {}\n";
    const AB: &str = ".visible .entry ab() {}";

    #[test]
    fn a_kernel_keeps_the_functions_and_its_own_variables() {
        let ptx = [HEAD, TABLE, A, FUNCTION, AB].concat();
        assert_eq!(alone(&ptx, "a"), [HEAD, TABLE, A, FUNCTION].concat());
        assert_eq!(alone(&ptx, "ab"), [HEAD, FUNCTION, AB].concat());
    }

    #[test]
    fn sizes_count_arrays_and_skip_functions() {
        assert_eq!(parameter_sizes(&[FUNCTION, A].concat()), Some(vec![56, 4]));
        assert_eq!(parameter_sizes(AB), Some(vec![]));
        assert_eq!(parameter_sizes(FUNCTION), None);
    }
}
