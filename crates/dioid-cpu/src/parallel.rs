//! Splitting work over the threads of the [pool](crate::pool).
//!
//! Only outputs are split here, never a sum, so the number of threads cannot change a result.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::matrix::{MatMut, MatRef};
use crate::pool::{self, Pool};

/// The least work worth waking a thread for: about 60 µs. The unit of work is one multiply-add of a
/// tuned f32 product.
pub const WORK_PER_THREAD: usize = 3 << 20;

/// The same for a thread that is still looking for work: about 15 µs.
const WORK_PER_AWAKE_THREAD: usize = WORK_PER_THREAD / 4;

/// The work of streaming one element through a simple kernel.
pub const ELEMENT_WORK: usize = 16;

/// What work under a memory budget may hold besides it. Users are promised 64 KiB.
pub const SPARE_BYTES: usize = 48 << 10;

thread_local! {
    /// The most threads for the work on this one, while that is [`confined`].
    static CONFINED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `f` under a memory budget: on at most `threads`, none of which keeps scratch memory.
///
/// A task that this thread steals meanwhile is confined too. That changes no result.
pub fn confined<R>(threads: usize, f: impl FnOnce() -> R) -> R {
    struct Restore(Option<usize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CONFINED.set(self.0);
        }
    }
    let _restore = Restore(CONFINED.replace(Some(threads)));
    f()
}

#[inline]
pub(crate) fn is_confined() -> bool {
    CONFINED.get().is_some()
}

/// Where to cut a matrix in two.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// Before this row.
    Rows(usize),
    /// Before this column.
    Cols(usize),
}

/// Output that can be cut into parts for separate threads.
pub trait Split: Send + Sized {
    /// The part before the cut, and the rest.
    fn split(self, cut: Cut) -> (Self, Self);
}

impl<T: Copy + Send> Split for MatMut<'_, T> {
    #[inline]
    fn split(self, cut: Cut) -> (Self, Self) {
        match cut {
            Cut::Rows(at) => self.split_rows(at),
            Cut::Cols(at) => self.split_cols(at),
        }
    }
}

impl<T: Copy + Sync> Split for MatRef<'_, T> {
    #[inline]
    fn split(self, cut: Cut) -> (Self, Self) {
        let (rows, cols) = (self.rows(), self.cols());
        match cut {
            Cut::Rows(at) => (self.row_block(0..at), self.row_block(at..rows)),
            Cut::Cols(at) => (self.block(0..rows, 0..at), self.block(0..rows, at..cols)),
        }
    }
}

/// A slice has one element for each row, or for each column.
impl<T: Send> Split for &mut [T] {
    #[inline]
    fn split(self, cut: Cut) -> (Self, Self) {
        let (Cut::Rows(at) | Cut::Cols(at)) = cut;
        self.split_at_mut(at)
    }
}

impl<A: Split> Split for Option<A> {
    #[inline]
    fn split(self, cut: Cut) -> (Self, Self) {
        self.map(|whole| whole.split(cut)).unzip()
    }
}

impl<A: Split, const N: usize> Split for [A; N] {
    fn split(self, cut: Cut) -> (Self, Self) {
        let mut rests = [const { None }; N];
        let mut slots = rests.iter_mut();
        let firsts = self.map(|whole| {
            let (first, rest) = whole.split(cut);
            *slots.next().expect("one slot for each") = Some(rest);
            first
        });
        (firsts, rests.map(|rest| rest.expect("each slot was filled")))
    }
}

impl Split for () {
    fn split(self, _: Cut) -> (Self, Self) {
        ((), ())
    }
}

macro_rules! split_tuple {
    ($($name:ident $index:tt),+) => {
        impl<$($name: Split),+> Split for ($($name,)+) {
            #[inline]
            fn split(self, cut: Cut) -> (Self, Self) {
                let halves = ($(self.$index.split(cut),)+);
                (($(halves.$index.0,)+), ($(halves.$index.1,)+))
            }
        }
    };
}

split_tuple!(A 0, B 1);
split_tuple!(A 0, B 1, C 2);
split_tuple!(A 0, B 1, C 2, D 3);

/// How many threads a piece of work may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads {
    most: usize,
    work_each: usize,
}

impl Threads {
    /// The calling thread alone.
    pub const ONE: Self = Self::ALL.at_most(1);

    /// Every thread of the pool, which small work never looks at.
    pub const ALL: Self = Self { most: usize::MAX, work_each: WORK_PER_THREAD };

    /// The same threads, for short steps in quick succession within [`in_pool`].
    #[inline]
    pub const fn awake(self) -> Self {
        if self.most == 1 { self } else { Self { work_each: WORK_PER_AWAKE_THREAD, ..self } }
    }

    #[inline]
    const fn at_most(self, most: usize) -> Self {
        Self { most, work_each: if most == 1 { WORK_PER_THREAD } else { self.work_each } }
    }

    /// How many of them `work` multiply-adds can keep busy.
    #[inline]
    pub fn count(self, work: usize) -> usize {
        match self.most.min(work / self.work_each) {
            0 | 1 => 1,
            wanted => wanted.min(pool::threads()).min(CONFINED.get().unwrap_or(wanted)),
        }
    }

    /// Calls `f` on runs of `0..rows`, each with its rows of `out` and the threads left for it.
    #[inline]
    pub fn rows<O: Split, E: Send>(
        self,
        rows: usize,
        work_per_row: usize,
        out: O,
        f: impl Fn(Range<usize>, O, Threads) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        self.runs(Cut::Rows, rows, 1, work_per_row, out, f)
    }

    /// Calls `f` on runs of `0..len` that start at multiples of `step`, each with its part of `out`
    /// and the threads left for it. `work` is that of one index.
    #[inline]
    pub fn runs<O: Split, E: Send>(
        self,
        cut: fn(usize) -> Cut,
        len: usize,
        step: usize,
        work: usize,
        out: O,
        f: impl Fn(Range<usize>, O, Threads) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        self.dyn_runs(cut, len, step, work, out, &f)
    }

    /// Compiled once for each type of output, and not for each closure.
    fn dyn_runs<O: Split, E: Send>(
        self,
        cut: fn(usize) -> Cut,
        len: usize,
        step: usize,
        work: usize,
        out: O,
        f: &(dyn Fn(Range<usize>, O, Threads) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let (threads, steps) = (self.count(len.saturating_mul(work)), len.div_ceil(step));
        if threads == 1 || steps <= 1 {
            return f(0..len, out, self.at_most(threads));
        }
        // Several runs a thread even out a late start; a few uneven ones are split further within.
        let runs = steps.min(4 * threads);
        let within = if runs < 4 * threads && runs % threads != 0 { threads } else { 1 };
        let parts = divide(out, cut, len, step, runs);
        for_each(parts, threads, |(range, part)| f(range, part, self.at_most(within)))
    }
}

/// `range` in pieces of `size`, of which the last may be shorter.
#[inline(always)]
pub fn pieces(range: Range<usize>, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start.saturating_add(size)))
}

/// Cuts `out` into `parts` nearly equal runs of `0..len` that start at multiples of `step`.
pub(crate) fn divide<O: Split>(
    mut out: O,
    cut: fn(usize) -> Cut,
    len: usize,
    step: usize,
    parts: usize,
) -> Vec<(Range<usize>, O)> {
    let (mut pieces, mut start) = (Vec::with_capacity(parts), 0);
    for left in (2..=parts).rev() {
        let size = (len - start).div_ceil(step) / left * step;
        let piece;
        (piece, out) = out.split(cut(size));
        pieces.push((start..start + size, piece));
        start += size;
    }
    pieces.push((start..len, out));
    pieces
}

/// Runs every task on `threads` threads, the caller among them, and gives the first task's error.
pub fn for_each<T: Send, E: Send>(
    tasks: Vec<T>,
    threads: usize,
    f: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let tasks: Vec<_> = tasks.into_iter().map(|task| Mutex::new(Some(task))).collect();
    for_each_index(tasks.len(), threads, &|index| {
        let task = tasks[index].lock().unwrap_or_else(PoisonError::into_inner).take();
        f(task.expect("each index is given once"))
    })
}

/// Hands out `0..len` in order.
fn for_each_index<E: Send>(
    len: usize,
    threads: usize,
    f: &(dyn Fn(usize) -> Result<(), E> + Sync),
) -> Result<(), E> {
    let (next, failed) = (AtomicUsize::new(0), Mutex::new(None));
    with_helpers(threads.min(len).saturating_sub(1), &|| {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in indices.take_while(|&index| index < len) {
            if let Err(error) = f(index) {
                let mut first = failed.lock().unwrap_or_else(PoisonError::into_inner);
                if first.as_ref().is_none_or(|&(earlier, _)| index < earlier) {
                    *first = Some((index, error));
                }
            }
        }
    });
    let failed = failed.into_inner().unwrap_or_else(PoisonError::into_inner);
    failed.map_or(Ok(()), |(_, error)| Err(error))
}

/// The caller works too: it is awake, and the operands are in its cache.
fn with_helpers(helpers: usize, work: &(dyn Fn() + Sync)) {
    if helpers == 0 {
        return work();
    }
    let is_confined = is_confined();
    let work = || if is_confined { confined(1, work) } else { work() };
    Pool::current().in_place_scope(|scope| {
        if let Some(scope) = scope {
            (0..helpers).for_each(|_| scope.spawn(|_| work()));
        }
        work();
    });
}

/// Runs `own` on the calling thread while another thread of the pool, if there is one, runs `other`.
pub fn beside(own: impl FnOnce(), other: impl FnOnce() + Send) {
    Pool::current().in_place_scope(|scope| {
        match scope {
            Some(scope) => scope.spawn(|_| other()),
            None => other(),
        }
        own();
    });
}

/// Runs a loop of short parallel steps on a thread of the pool, and keeps the others awake between
/// them: rayon's threads sleep after a few microseconds, and take longer than a step to wake.
pub fn in_pool<R: Send>(threads: usize, steps: impl FnOnce() -> R + Send) -> R {
    if threads <= 1 {
        return steps();
    }
    let is_done = AtomicBool::new(false);
    Pool::current().scope(|scope| {
        let Some(scope) = scope else { return steps() };
        let (owner, is_done) = (rayon::current_thread_index(), &is_done);
        for _ in 1..threads {
            scope.spawn(move |_| {
                if rayon::current_thread_index() != owner {
                    linger(is_done);
                }
            });
        }
        let result = steps();
        is_done.store(true, Ordering::Relaxed);
        result
    })
}

/// Runs the pool's tasks until `is_done`, or until none has come for a while. That bounds the wait if
/// the steps panic, or if they need a task that this thread left to come here.
fn linger(is_done: &AtomicBool) {
    const PATIENCE: Duration = Duration::from_micros(500);

    let mut last = Instant::now();
    while !is_done.load(Ordering::Relaxed) && last.elapsed() < PATIENCE {
        match rayon::yield_now() {
            Some(rayon::Yield::Executed) => last = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
}
