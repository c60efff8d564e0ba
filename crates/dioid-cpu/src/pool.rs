//! Which threads run parallel work. `Pool::current` alone decides.
//!
//! Rayon's global pool is never used: it can be neither resized, nor rebuilt after a fork, which
//! copies a pool's state without its threads.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

/// The threads that a call may share its work with.
#[derive(Clone)]
pub(crate) enum Pool {
    /// The pool of which the calling thread is a worker.
    Callers,
    /// The library's own.
    Own(Arc<ThreadPool>),
    /// None: the calling thread does everything.
    Absent,
}

/// The size asked of the library's pool, or 0 for rayon's default. A forked child inherits it.
static SIZE: AtomicUsize = AtomicUsize::new(0);

/// The library's pool, once it has been needed.
type Slot = Mutex<Option<Pool>>;

/// Null, or a slot that is never freed. A forked child starts again from null, because a thread that
/// it lacks may hold the old slot's lock.
static SLOT: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// Whether this thread was a pool's worker when it forked. Waiting for any pool would make it run
    /// the parent's queued tasks, or take a lock that nothing will release.
    static ORPHANED: Cell<bool> = const { Cell::new(false) };
}

impl Pool {
    /// The pool for work that starts on this thread.
    pub fn current() -> Self {
        match rayon::current_thread_index() {
            Some(_) if ORPHANED.get() => Self::Absent,
            Some(_) => Self::Callers,
            None => slot().get_or_insert_with(Self::start).clone(),
        }
    }

    fn start() -> Self {
        let size = SIZE.load(Ordering::Relaxed);
        if size == 1 {
            return Self::Absent;
        }
        let builder = ThreadPoolBuilder::new().thread_name(|index| format!("dioid-{index}"));
        builder.num_threads(size).build().map_or(Self::Absent, |pool| Self::Own(pool.into()))
    }

    /// Runs `f` on the calling thread, and waits for what it spawns. Without a pool it gets no scope.
    pub fn in_place_scope<'a>(&self, f: impl FnOnce(Option<&Scope<'a>>)) {
        match self {
            Self::Callers => rayon::in_place_scope(|scope| f(Some(scope))),
            Self::Own(pool) => pool.in_place_scope(|scope| f(Some(scope))),
            Self::Absent => f(None),
        }
    }

    /// The same, but `f` runs on a worker.
    pub fn scope<'a, R: Send>(&self, f: impl FnOnce(Option<&Scope<'a>>) -> R + Send) -> R {
        match self {
            Self::Callers => rayon::scope(|scope| f(Some(scope))),
            Self::Own(pool) => pool.scope(|scope| f(Some(scope))),
            Self::Absent => f(None),
        }
    }
}

/// The number of threads for work that starts on this one.
pub fn threads() -> usize {
    match Pool::current() {
        Pool::Callers => rayon::current_num_threads(),
        Pool::Own(pool) => pool.current_num_threads(),
        Pool::Absent => 1,
    }
}

/// Sizes the library's pool; 0 gives rayon's default. Calls in progress finish on the old one.
pub fn resize(threads: usize) {
    let mut slot = slot();
    let is_resized = SIZE.swap(threads, Ordering::Relaxed) != threads;
    // A pool that could not start gets another try.
    if is_resized || matches!(*slot, Some(Pool::Absent)) {
        *slot = None;
    }
}

fn slot() -> MutexGuard<'static, Option<Pool>> {
    if SLOT.load(Ordering::Acquire).is_null() {
        // Of threads that race here, all but one leak an empty slot.
        let fresh = Box::into_raw(Box::default());
        let _ = SLOT.compare_exchange(ptr::null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire);
    }
    // SAFETY: it points to a leaked slot. It becomes null again only in a forked child, whose one
    // thread is then inside `fork` and not here.
    unsafe { &*SLOT.load(Ordering::Acquire) }.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers the handler of forks as the program loads. The first call into the library would be too
/// late for a worker of the user's own pool that has forked by then.
#[cfg(all(unix, not(miri)))]
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static WATCH_FORKS: extern "C" fn() = {
    extern "C" fn in_child() {
        SLOT.store(ptr::null_mut(), Ordering::Release);
        ORPHANED.set(rayon::current_thread_index().is_some());
    }

    extern "C" fn register() {
        // SAFETY: the handler takes no lock; it only stores to an atomic and a thread-local.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    register
};
