//! Running one test body under many conditions.
//!
//! Each runner is a thin generic shell around a body that takes `dyn`. Otherwise rayon's and proptest's
//! machinery would be compiled again for each of the hundreds of closures that the suites pass.

use std::fmt::{self, Debug};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use dioid_cpu::simd::Level;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::{Config, Reason, RngAlgorithm, TestCaseError, TestRng, TestRunner};

/// Runs `f` on two threads at each SIMD level that this CPU has.
pub fn each_level(f: impl Fn() + Sync) {
    fn body(f: &(dyn Fn() + Sync)) {
        for level in Level::present() {
            let pool = level.pool(2).expect("a pool of two threads");
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| pool.install(f))) {
                eprintln!("the failure above is at SIMD level {}", level.name());
                resume_unwind(panic);
            }
        }
    }
    body(&f);
}

/// Runs `f` in a pool of `threads` threads, at the caller's SIMD level.
pub fn with_threads<R: Send>(threads: usize, f: impl FnOnce() -> R + Send) -> R {
    fn body(threads: usize, f: &mut (dyn FnMut() + Send)) {
        Level::current().pool(threads).expect("a pool").install(f);
    }
    let (mut f, mut result) = (Some(f), None);
    body(threads, &mut || result = f.take().map(|f| f()));
    result.expect("the pool ran the closure")
}

/// Runs `test`, which fails by panicking, on `cases` values of `strategy`: the same ones each time.
#[track_caller]
pub fn property<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let trials = strategy.prop_map(|value| Box::new(Applied(value, &test)) as Box<dyn Trial>);
    run_trials(cases, Trials(&|runner| Ok(Box::new(trials.new_tree(runner)?))));
}

#[track_caller]
fn run_trials(cases: u32, trials: Trials<'_, '_>) {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let outcome = TestRunner::new_with_rng(config, rng).run(&trials, |trial| {
        // The panic has printed its own message by the time that it is caught.
        catch_unwind(AssertUnwindSafe(|| trial.run()))
            .map_err(|_| TestCaseError::fail("it panicked"))
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// A generated value with its test. It prints as the value.
trait Trial: Debug {
    fn run(self: Box<Self>);
}

struct Applied<'a, V>(V, &'a dyn Fn(V));

impl<V: Debug> Trial for Applied<'_, V> {
    fn run(self: Box<Self>) {
        self.1(self.0);
    }
}

impl<V: Debug> Debug for Applied<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

type TrialTree<'a> = Box<dyn ValueTree<Value = Box<dyn Trial + 'a>> + 'a>;

/// A strategy of trials. Unlike proptest's `BoxedStrategy`, it may borrow.
struct Trials<'a, 'f>(&'f dyn Fn(&mut TestRunner) -> Result<TrialTree<'a>, Reason>);

impl<'a> Strategy for Trials<'a, '_> {
    type Tree = TrialTree<'a>;
    type Value = Box<dyn Trial + 'a>;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        self.0(runner)
    }
}

impl Debug for Trials<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("trials")
    }
}
