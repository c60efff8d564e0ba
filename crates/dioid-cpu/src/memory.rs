//! Allocation that can fail, and reused scratch memory.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use crate::matrix::{MatMut, MatRef};
use crate::parallel::is_confined;
use crate::simd::Real;
use crate::tuning::{KEPT_BUFFERS, KEPT_BYTES, LINE_BYTES, UNCLEARED_BYTES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    /// The size asked for, or `usize::MAX` if that overflows.
    pub bytes: usize,
}

/// The result of anything that allocates.
pub type Result<T> = std::result::Result<T, OutOfMemory>;

/// `len` zeros.
#[inline(never)]
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let mut values = bytemuck::try_zeroed_vec(len)
        .map_err(|()| OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
    keep_freed_pages(size_of_val(&values[..]));
    prefer_huge_pages(&mut values);
    Ok(values)
}

/// Lets the results of one call reuse the pages of those before, once a block of so many `bytes` is in use.
///
/// glibc gives free memory back to the system when there is twice as much as the largest block that it has unmapped,
/// up to 32 MiB. A result, its residual and two gradients are more than that, and faulting their pages in again can
/// take a quarter of a call. So this shows it one large block, untouched. Limits that the user has set still hold.
fn keep_freed_pages(bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
    if bytes >= 128 << 10 && !is_confined() {
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: the block is freed at once, and `free` accepts the null of a failure.
        ONCE.call_once(|| unsafe { libc::free(std::hint::black_box(libc::malloc(31 << 20))) });
    }
    let _ = bytes;
}

/// Asks Linux to back a large allocation with huge pages. Touching fresh memory 4 KiB at a time takes
/// several times as long as a simple kernel needs to fill it.
#[inline]
pub fn prefer_huge_pages<T>(values: &mut [T]) {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        const HUGE: usize = 2 << 20;

        let bytes = size_of_val(values);
        if bytes >= 2 * HUGE {
            let start = values.as_mut_ptr().cast::<libc::c_void>();
            let skipped = start.addr().wrapping_neg() % HUGE;
            let len = (bytes - skipped) / HUGE * HUGE;
            // SAFETY: the range lies inside the allocation, and this advice changes no contents. A
            // kernel without huge pages refuses it, which is harmless.
            unsafe { libc::madvise(start.wrapping_byte_add(skipped), len, libc::MADV_HUGEPAGE) };
        }
    }
    let _ = values;
}

/// Whether [`unspecified`] leaves this many bytes as they are.
pub fn skips_zeroing(bytes: usize) -> bool {
    cfg!(all(not(miri), any(target_arch = "x86_64", target_arch = "aarch64")))
        && UNCLEARED_BYTES.contains(&bytes)
}

/// `len` values for the caller to overwrite. They are zeros unless [`skips_zeroing`] says otherwise.
#[inline(never)]
pub fn unspecified<T: Pod>(len: usize) -> Result<Vec<T>> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if skips_zeroing(len.saturating_mul(size_of::<T>())) {
        let mut values = with_capacity::<T>(len)?;
        // SAFETY: the capacity is `len`. The empty assembly may, for all that the compiler knows, write
        // every byte, so the values count as initialised; and any bytes are a valid `T`.
        unsafe {
            std::arch::asm!("/* {0} */", in(reg) values.as_mut_ptr(), options(nostack, preserves_flags));
            values.set_len(len);
        }
        return Ok(values);
    }
    zeroed(len)
}

/// Calls `f` with `N` values on the stack, for it to overwrite. Clearing them would take as long as a small kernel.
#[inline(always)]
pub fn with_unspecified<T: Pod, const N: usize, R>(f: impl FnOnce(&mut [T; N]) -> R) -> R {
    #[cfg(all(not(miri), any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let mut values = std::mem::MaybeUninit::<[T; N]>::uninit();
        // SAFETY: as in `unspecified`, the empty assembly may write every byte, and any bytes are a valid `T`.
        f(unsafe {
            std::arch::asm!("/* {0} */", in(reg) values.as_mut_ptr(), options(nostack, preserves_flags));
            values.assume_init_mut()
        })
    }
    #[cfg(not(all(not(miri), any(target_arch = "x86_64", target_arch = "aarch64"))))]
    f(&mut [T::zeroed(); N])
}

/// An empty vector with room for `len` values.
#[inline(never)]
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let bytes = len.saturating_mul(size_of::<T>());
    values.try_reserve_exact(len).map_err(|_| OutOfMemory { bytes })?;
    keep_freed_pages(bytes);
    prefer_huge_pages(values.spare_capacity_mut());
    Ok(values)
}

/// Collects `count` items, unless there is no room for them.
pub fn collected<T>(count: usize, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = with_capacity(count)?;
    all.extend(items.take(count));
    Ok(all)
}

/// `&values[at..at + len]`, checked by one comparison where a loop changes only `at`. Indexing takes two or three.
///
/// # Panics
/// If that is out of range.
#[inline(always)]
pub fn stretch<T: Real>(values: &[T], at: usize, len: usize) -> &[T] {
    assert!(at < (values.len() + 1).saturating_sub(len));
    // SAFETY: `at + len` is at most the length, to which 1 can be added because a float has a size.
    unsafe { values.get_unchecked(at..at + len) }
}

/// As [`stretch`], for writing.
#[inline(always)]
pub fn stretch_mut<T: Real>(values: &mut [T], at: usize, len: usize) -> &mut [T] {
    assert!(at < (values.len() + 1).saturating_sub(len));
    // SAFETY: as in `stretch`.
    unsafe { values.get_unchecked_mut(at..at + len) }
}

thread_local! {
    /// The buffers that this thread keeps between calls, the oldest first.
    static KEPT: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// A temporary slice, aligned to a cache line, with unspecified contents.
///
/// Buffers are taken from the thread's store and put back on drop, so a task that starts while
/// another waits on the same thread gets its own.
pub struct Scratch<T> {
    words: Vec<u64>,
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    /// Room for `len` values.
    #[inline(never)]
    pub fn new(len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= align_of::<u64>()) };
        if len == 0 {
            return Ok(Self { words: Vec::new(), start: 0, len, element: PhantomData });
        }
        let words = take_words(len.saturating_mul(size_of::<T>()).div_ceil(8) + LINE_BYTES / 8)?;
        let start = words.as_ptr().addr().wrapping_neg() % LINE_BYTES / 8;
        Ok(Self { words, start, len, element: PhantomData })
    }

    /// Room for a `rows` by `cols` matrix.
    pub fn matrix(rows: usize, cols: usize) -> Result<Self> {
        Self::new(rows.saturating_mul(cols))
    }

    /// `len` copies of `value`.
    #[inline(never)]
    pub fn filled(len: usize, value: T) -> Result<Self> {
        let mut scratch = Self::new(len)?;
        scratch.fill(value);
        Ok(scratch)
    }

    /// The start of the slice, as a row-major matrix.
    #[inline]
    pub fn mat(&self, rows: usize, cols: usize) -> MatRef<'_, T> {
        MatRef::new(self, rows, cols)
    }

    /// The start of the slice, as a row-major matrix.
    #[inline]
    pub fn mat_mut(&mut self, rows: usize, cols: usize) -> MatMut<'_, T> {
        MatMut::new(self, rows, cols)
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `new` took enough words for `len` values from `start` on. They are initialised and
        // aligned for `T`, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().add(self.start).cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and a `T` has no padding that would leave a word uninitialised.
        unsafe {
            std::slice::from_raw_parts_mut(self.words.as_mut_ptr().add(self.start).cast(), self.len)
        }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        if !self.words.is_empty() {
            keep_words(std::mem::take(&mut self.words));
        }
    }
}

/// A buffer of at least `needed` words, from the thread's store if it has one.
fn take_words(needed: usize) -> Result<Vec<u64>> {
    let kept = KEPT.try_with(|kept| {
        let mut kept = (!is_confined()).then(|| kept.borrow_mut())?;
        // The tightest fit leaves the large buffers for those who need them.
        let fits = kept.iter().enumerate().filter(|(_, words)| words.len() >= needed);
        let (best, _) = fits.min_by_key(|(_, words)| words.len())?;
        Some(kept.remove(best))
    });
    kept.ok().flatten().map_or_else(|| unspecified(needed), Ok)
}

/// Puts a buffer in the thread's store, and frees the oldest ones if there are then too many.
fn keep_words(words: Vec<u64>) {
    if words.len() * 8 > KEPT_BYTES || is_confined() {
        return;
    }
    // While the thread exits its store may be gone, and the buffer is simply freed.
    let _ = KEPT.try_with(|kept| {
        let mut kept = kept.borrow_mut();
        kept.push(words);
        while kept.len() > KEPT_BUFFERS || kept.iter().map(Vec::len).sum::<usize>() * 8 > KEPT_BYTES
        {
            kept.remove(0);
        }
    });
}
