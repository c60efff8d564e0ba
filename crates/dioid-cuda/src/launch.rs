//! Modules, and the one way to launch a kernel.

use std::collections::hash_map::Entry;
use std::ffi::CString;

use crate::api::{Driver, output};
use crate::error::bail;
use crate::gpu::{Kernels, lock};
use crate::{Gpu, Result};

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

/// A kernel's arguments.
#[derive(Clone, Default)]
pub struct Arguments {
    /// Each argument starts a word.
    words: Vec<u64>,
    sizes: Vec<usize>,
}

/// [`Arguments`] of these plain values.
#[macro_export]
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => {
        $crate::Arguments::default()$(.with($argument))*
    };
}

impl Arguments {
    /// Appends one argument.
    #[must_use]
    pub fn with<T: bytemuck::NoUninit>(mut self, argument: T) -> Self {
        let start = self.words.len();
        self.words.resize(start + size_of::<T>().div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.words[start..])[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&argument));
        self.sizes.push(size_of::<T>());
        self
    }

    /// Appends several arguments.
    #[must_use]
    pub fn then(mut self, others: Self) -> Self {
        self.words.extend(others.words);
        self.sizes.extend(others.sizes);
        self
    }

    /// All of them as one: a struct whose every field starts a word.
    #[must_use]
    pub fn into_struct(self) -> Self {
        Self { sizes: vec![size_of_val(&self.words[..])], ..self }
    }
}

/// The size of a launch. Every kernel loops over its blocks, so their number has no limit.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: usize,
    /// The threads of each block.
    pub threads: u32,
}

impl Grid {
    /// A thread for each of `count` things.
    pub fn over(count: usize) -> Self {
        let threads = count.clamp(1, 256).next_multiple_of(32);
        Self { blocks: count.div_ceil(threads), threads: threads as u32 }
    }
}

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

impl Module {
    /// The caller has bound the context.
    fn load(&self, driver: &Driver) -> Result<Kernels> {
        let text = |text: &str| CString::new(text).expect("PTX holds no NUL");
        let ptx = text(self.ptx);
        // SAFETY: the text is a C string, the call writes the handle, and modules are never unloaded.
        let loaded =
            unsafe { output(|module| driver.cuModuleLoadData(module, ptx.as_ptr().cast())) }?;
        let kernel = |(name, sizes)| {
            let symbol = text(name);
            // SAFETY: as above.
            let function = unsafe {
                output(|function| driver.cuModuleGetFunction(function, loaded, symbol.as_ptr()))
            }?;
            Ok((name, (function, sizes)))
        };
        signatures(self.ptx).map(kernel).collect()
    }
}

impl Gpu {
    /// Queues a kernel on the main stream, if its arguments have its parameters' sizes. An empty
    /// grid does nothing.
    pub fn launch(
        &'static self,
        module: &Module,
        name: &str,
        grid: Grid,
        arguments: Arguments,
    ) -> Result<()> {
        /// Many times what any device runs at once.
        const MOST_BLOCKS: usize = 1 << 20;
        if grid.blocks == 0 {
            return Ok(());
        }
        let stream = self.main().bound()?;
        let function = {
            let mut modules = lock(&self.modules);
            let kernels = match modules.entry(module.name) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(module.load(self.driver)?),
            };
            match kernels.get(name) {
                Some((function, sizes)) if *sizes == arguments.sizes => *function,
                found => {
                    let (due, given) = (found.map(|(_, sizes)| sizes), arguments.sizes);
                    bail!("kernel {name} takes {due:?} bytes, not {given:?}");
                }
            }
        };
        let mut rest = &arguments.words[..];
        let mut next =
            |size: &usize| rest.split_off(..size.div_ceil(8)).unwrap_or_default().as_ptr();
        let mut pointers: Vec<_> =
            arguments.sizes.iter().map(|size| next(size).cast_mut().cast()).collect();
        let (blocks, threads) = (grid.blocks.min(MOST_BLOCKS) as u32, grid.threads);
        let (parameters, extra) = (pointers.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: each pointer has its parameter's bytes, which the driver copies before it returns.
        unsafe {
            self.driver
                .cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, extra)
        }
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
