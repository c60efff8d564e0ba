//! The pool is the whole process's, so each test runs in a process of its own.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{env, thread};

use dioid_cpu::parallel::{beside, for_each, in_pool};
use dioid_cpu::pool;
use testkit::with_threads;

/// Runs the calling test again with these variables, and there runs `body`.
fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    const MARK: &str = "DIOID_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return body();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--test-threads=1", "--nocapture"])
        .envs([(MARK, "1"), ("RAYON_NUM_THREADS", "3")].iter().chain(variables).copied())
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

/// Shares work in every way that there is.
fn share() {
    let done = AtomicUsize::new(0);
    let task = || _ = done.fetch_add(1, Relaxed);
    let tasks = || {
        for_each(vec![(); 8], 3, |()| {
            task();
            Ok::<_, Infallible>(())
        })
    };
    let Ok(()) = tasks().and_then(|()| in_pool(3, tasks));
    beside(task, task);
    assert_eq!(done.into_inner(), 18);
}

/// Returns only if `count` threads work at once.
fn meet(count: usize) {
    assert_eq!(pool::threads(), count);
    let barrier = Barrier::new(count);
    let Ok(()) = for_each(vec![(); count], count, |()| {
        barrier.wait();
        Ok::<_, Infallible>(())
    });
}

/// Asserts that `body` returns in a forked child.
fn forked(body: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the child only runs `body` and exits, and the parent waits for it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0, "{} means that the child hung", libc::SIGALRM);
}

#[test]
fn the_size_is_the_callers_pools_or_the_one_set_or_the_variables() {
    alone(&[], || {
        meet(3);
        for size in [5, 1, 2] {
            pool::resize(size);
            meet(size);
            with_threads(4, || meet(4));
            share();
        }
        pool::resize(0);
        meet(3);
        assert!(
            rayon::ThreadPoolBuilder::new().build_global().is_ok(),
            "the global pool was started"
        );
    });
}

#[test]
fn resizing_does_not_disturb_calls_in_progress() {
    alone(&[], || {
        thread::scope(|scope| {
            scope.spawn(|| (0..200).for_each(|_| share()));
            for size in (1..5).cycle().take(40) {
                pool::resize(size);
                share();
            }
        });
    });
}

#[test]
fn a_child_gets_a_pool_of_the_same_size_while_other_threads_compute() {
    alone(&[], || {
        pool::resize(4);
        meet(4);
        let (is_done, started) = (AtomicBool::new(false), Barrier::new(2));
        thread::scope(|scope| {
            scope.spawn(|| {
                started.wait();
                while !is_done.load(Relaxed) {
                    share();
                }
            });
            started.wait();
            let children = catch_unwind(|| (0..20).for_each(|_| forked(|| meet(4))));
            is_done.store(true, Relaxed);
            assert!(children.is_ok());
        });
    });
}

#[test]
fn a_worker_that_forks_computes_alone_and_new_threads_get_a_pool() {
    let child = || {
        meet(1);
        share();
        thread::spawn(|| meet(3)).join().unwrap();
    };
    alone(&[], || {
        // The first fork comes before any call into the library.
        with_threads(2, || {
            rayon::broadcast(|_| ());
            forked(child);
        });
        in_pool(3, || {
            rayon::broadcast(|_| ());
            forked(child);
        });
    });
}

#[test]
fn the_caller_computes_if_no_thread_can_start() {
    // No system has room for such a stack.
    alone(&[("RUST_MIN_STACK", "1152921504606846976")], || {
        assert!(thread::Builder::new().spawn(|| ()).is_err());
        meet(1);
        share();
    });
}
