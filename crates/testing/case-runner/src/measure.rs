//! Time and heap memory of a call.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::Instant;

use crate::case::Result;

/// The fastest of at least five runs that take at least half a second in all.
pub fn seconds<T>(run: impl Fn() -> Result<T>) -> Result<f64> {
    let (mut fastest, mut total, mut runs) = (f64::INFINITY, 0.0, 0);
    while runs < 5 || total < 0.5 {
        let start = Instant::now();
        drop(run()?);
        let seconds = start.elapsed().as_secs_f64();
        (fastest, total, runs) = (fastest.min(seconds), total + seconds, runs + 1);
    }
    Ok(fastest)
}

/// The most that one run adds to the heap. It runs on fresh threads, which have no scratch to reuse.
pub fn peak_bytes<T>(run: impl Fn() -> Result<T> + Sync) -> Result<usize> {
    let pool = rayon::ThreadPoolBuilder::new().build()?;
    pool.broadcast(|_| ());
    pool.install(|| {
        LIVE.store(0, Relaxed);
        PEAK.store(0, Relaxed);
        COUNTING.store(true, Relaxed);
        let answer = run();
        COUNTING.store(false, Relaxed);
        answer.map(|_| PEAK.load(Relaxed).unsigned_abs())
    })
}

static COUNTING: AtomicBool = AtomicBool::new(false);
static LIVE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

struct Counted;

#[global_allocator]
static ALLOCATOR: Counted = Counted;

/// Counts `bytes` more, unless the allocation behind `pointer` failed.
fn counted(pointer: *mut u8, bytes: isize) -> *mut u8 {
    if COUNTING.load(Relaxed) && !pointer.is_null() {
        PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
    pointer
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc(layout) }, layout.size() as isize)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc_zeroed(layout) }, layout.size() as isize)
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(
            unsafe { System.realloc(pointer, layout, size) },
            size as isize - layout.size() as isize,
        )
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(counted(pointer, -(layout.size() as isize)), layout) }
    }
}
