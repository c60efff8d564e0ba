//! What each operator allocates and keeps. A test counts only the threads of its own pool, so these
//! tests can run in parallel.

mod banded;
mod checkpoint;
mod conv;
mod flow;
mod rnn;
mod semiring;
mod structured;
mod tensor;

use testkit::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn the_allocator_counts_one_thread_or_a_whole_pool() {
    let (_, usage) = CountingAllocator::measure(|| vec![0u8; 100]);
    assert_eq!((usage.count, usage.peak), (1, 100));
    let on_each_thread =
        || CountingAllocator::measure_pool(|| rayon::broadcast(|_| vec![1u8; 1 << 20]));
    // Meanwhile the pool makes a few small blocks, and may free some that are older than the count.
    let peak = testkit::with_threads(3, on_each_thread).1.peak;
    assert!(peak.abs_diff(3 << 20) < 16 << 10, "{peak}");
}
