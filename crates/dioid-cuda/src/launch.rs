//! The one way to launch a kernel.

use crate::error::bail;
use crate::module::Kernel;
use crate::{Gpu, Module, Result};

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
        let (_bound, stream) = self.main().bound()?;
        let Kernel { function, sizes } = self.card.kernel(module, name)?;
        if *sizes != arguments.sizes {
            bail!("kernel {name} takes {sizes:?} bytes, not {:?}", arguments.sizes);
        }
        let mut rest = &arguments.words[..];
        let mut next =
            |size: &usize| rest.split_off(..size.div_ceil(8)).unwrap_or_default().as_ptr();
        let mut pointers: Vec<_> =
            arguments.sizes.iter().map(|size| next(size).cast_mut().cast()).collect();
        let (blocks, threads) = (grid.blocks.min(MOST_BLOCKS) as u32, grid.threads);
        let (parameters, extra) = (pointers.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: each pointer has its parameter's bytes, which the driver copies before it returns.
        unsafe {
            self.card.driver.cuLaunchKernel(
                *function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, extra,
            )
        }
    }
}
