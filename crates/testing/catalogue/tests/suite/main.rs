//! What holds for every operator, and for the rows of the porting tables.

mod golden;
mod hostile;
mod porting;
mod threads;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The system's allocator, which refuses to hold more than [`CAP`]. An allocation that does not
/// expect that aborts the tests.
struct Capped(AtomicUsize);

const CAP: usize = 1 << 30;

#[global_allocator]
static ALLOCATOR: Capped = Capped(AtomicUsize::new(0));

// SAFETY: each call goes to `System` unchanged, or fails with null.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let with_it = |held: usize| held.checked_add(layout.size()).filter(|&held| held <= CAP);
        if self.0.fetch_update(Relaxed, Relaxed, with_it).is_err() {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller keeps this method's contract, which is `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as in `alloc`; the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
