//! Counting what a closure allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use crate::runners::with_threads;

/// The system's allocator, which counts only the threads under measurement, so that parallel tests do not
/// disturb each other.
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
    /// The same, if each reallocation holds both blocks while it copies.
    pub peak_with_copies: usize,
    /// The bytes held at the end, the result included, less those held at the start.
    pub held: isize,
}

/// A [`Usage`] that several threads add to.
#[derive(Default)]
struct Counters {
    count: AtomicUsize,
    total: AtomicUsize,
    peak: AtomicIsize,
    peak_with_copies: AtomicIsize,
    held: AtomicIsize,
}

impl Counters {
    /// Reads the counters, and sets them to zero.
    fn take(&self) -> Usage {
        let [count, total] = [&self.count, &self.total].map(|counter| counter.swap(0, Relaxed));
        let [peak, peak_with_copies] =
            [&self.peak, &self.peak_with_copies].map(|counter| counter.swap(0, Relaxed) as usize);
        Usage { count, total, peak, peak_with_copies, held: self.held.swap(0, Relaxed) }
    }
}

thread_local! {
    /// Where this thread's allocations are counted, if anywhere.
    static COUNTERS: Cell<Option<&'static Counters>> = const { Cell::new(None) };
}

impl CountingAllocator {
    /// Runs `f` in a pool of one thread, so that all of its work is counted. Calls do not nest.
    ///
    /// A fresh thread has no scratch memory yet. To leave that out, warm up and measure inside one
    /// `with_threads(1, ..)`, whose thread is then used.
    pub fn measure<R: Send>(f: impl FnOnce() -> R + Send) -> (R, Usage) {
        let alone = rayon::current_thread_index().is_some() && rayon::current_num_threads() == 1;
        if alone { Self::measure_pool(f) } else { with_threads(1, || Self::measure_pool(f)) }
    }

    /// Runs `f` and counts all threads of the pool that the caller is in, which must be the test's own.
    pub fn measure_pool<R>(f: impl FnOnce() -> R) -> (R, Usage) {
        let counters = start_counting();
        (f(), counters.take())
    }
}

fn start_counting() -> &'static Counters {
    assert!(rayon::current_thread_index().is_some(), "the global pool is shared with other tests");
    let counters: &Counters = Box::leak(Box::default());
    COUNTERS.set(Some(counters));
    drop(std::hint::black_box(Box::new(0u8)));
    assert_eq!(counters.take().count, 1, "the global allocator does not count");
    if rayon::current_num_threads() > 1 {
        rayon::broadcast(|_| COUNTERS.set(Some(counters)));
    }
    counters.take();
    counters
}

/// Counts a block of `new` bytes that replaces one of `old`, unless the allocation failed.
fn note(block: *mut u8, old: usize, new: usize) -> *mut u8 {
    if let Some(counters) = COUNTERS.get().filter(|_| !block.is_null()) {
        let growth = new as isize - old as isize;
        counters.count.fetch_add(usize::from(new > 0), Relaxed);
        counters.total.fetch_add(new, Relaxed);
        let before = counters.held.fetch_add(growth, Relaxed);
        counters.peak.fetch_max(before + growth, Relaxed);
        counters.peak_with_copies.fetch_max(before + new as isize, Relaxed);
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
