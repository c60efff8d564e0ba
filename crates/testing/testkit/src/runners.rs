//! Running one test body under many conditions.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use dioid_cpu::simd::Level;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Runs `f` on two threads at each SIMD level that this CPU has.
pub fn each_level(f: impl Fn() + Sync) {
    for level in Level::present() {
        let pool = level.pool(2).expect("a pool of two threads");
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| pool.install(&f))) {
            eprintln!("the failure above is at SIMD level {}", level.name());
            resume_unwind(panic);
        }
    }
}

/// Runs `f` in a pool of `threads` threads, at the caller's SIMD level.
pub fn with_threads<R: Send>(threads: usize, f: impl FnOnce() -> R + Send) -> R {
    Level::current().pool(threads).expect("a pool").install(f)
}

/// Runs `test`, which fails by panicking, on `cases` values of `strategy`: the same ones each time.
#[track_caller]
pub fn property<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let outcome = TestRunner::new_with_rng(config, rng).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}
