//! Counting what a closure allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::with_threads;

/// The system's allocator, with counts kept a thread, so that parallel tests do not disturb them.
///
/// ```
/// use testkit::CountingAllocator;
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator;
///
/// let (_, usage) = CountingAllocator::measure(|| vec![0u8; 100]);
/// assert_eq!((usage.count, usage.peak), (1, 100));
/// ```
pub struct CountingAllocator;

/// What a closure allocated.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The number of allocations and reallocations.
    pub count: usize,
    /// The bytes of all of them together.
    pub total: usize,
    /// The most bytes held at once, above those held at the start.
    pub peak: usize,
    /// The bytes held at the end, the result included, less those held at the start.
    pub held: isize,
}

const NOTHING: Usage = Usage { count: 0, total: 0, peak: 0, held: 0 };

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(NOTHING) };
}

impl CountingAllocator {
    /// Runs `f` in a pool of one thread, so that all of its work is counted. Calls do not nest.
    ///
    /// A fresh thread has no scratch memory yet. To leave that out, warm up and measure inside one
    /// `with_threads(1, ..)`, whose thread is then used.
    pub fn measure<R: Send>(f: impl FnOnce() -> R + Send) -> (R, Usage) {
        let counted = || {
            USAGE.set(NOTHING);
            drop(std::hint::black_box(Box::new(0u8)));
            assert_eq!(USAGE.replace(NOTHING).count, 1, "the global allocator does not count");
            (f(), USAGE.get())
        };
        let alone = rayon::current_thread_index().is_some() && rayon::current_num_threads() == 1;
        if alone { counted() } else { with_threads(1, counted) }
    }
}

/// Enters a block of `new` bytes that replaces one of `old`, unless the allocation failed.
fn note(block: *mut u8, old: usize, new: usize) -> *mut u8 {
    if !block.is_null() {
        let Usage { count, total, peak, held } = USAGE.get();
        let held = held + new as isize - old as isize;
        let (count, peak) = (count + usize::from(new > 0), peak.max(held.max(0) as usize));
        USAGE.set(Usage { count, total: total + new, peak, held });
    }
    block
}

// SAFETY: each call goes to `System` unchanged, and `note` does not allocate.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is `System`'s.
        note(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        note(unsafe { System.alloc_zeroed(layout) }, 0, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`; the block came from `System`.
        note(unsafe { System.realloc(block, layout, size) }, layout.size(), size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(block, layout.size(), 0);
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(block, layout) }
    }
}
