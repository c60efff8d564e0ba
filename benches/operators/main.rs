//! Criterion benchmarks. Run them with `cargo bench -p benches --bench operators -- [FILTER]`.
//!
//! They use one thread unless their name says otherwise. Throughput counts terms, or elements.

mod approx;
mod basic;
mod chain;
mod checkpoint;
mod conv;
mod flow;
mod rnn;
mod semiring;
mod structured;

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};
use dioid::{DType, Key, Result, Tensor, vjp};

fn main() -> Result<()> {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();
    semiring::run(&mut criterion)?;
    chain::run(&mut criterion)?;
    structured::run(&mut criterion)?;
    flow::run(&mut criterion)?;
    checkpoint::run(&mut criterion)?;
    conv::run(&mut criterion)?;
    approx::run(&mut criterion)?;
    rnn::run(&mut criterion)?;
    basic::run(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}

type Group<'a> = BenchmarkGroup<'a, WallTime>;

fn normal(seed: u64, shape: &[usize]) -> Result<Tensor> {
    Key::new(seed).normal(shape, DType::F32)
}

/// Times `f` on a pool of `threads`.
fn time_on<R>(
    threads: usize,
    group: &mut Group<'_>,
    name: &str,
    work: usize,
    f: impl Fn() -> Result<R> + Sync,
) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a thread pool");
    group.throughput(Throughput::Elements(work as u64)).bench_function(name, |bencher| {
        bencher.iter_custom(|runs| {
            pool.install(|| {
                let start = std::time::Instant::now();
                (0..runs)
                    .for_each(|_| drop(std::hint::black_box(f().expect("the benchmark's call"))));
                start.elapsed()
            })
        });
    });
}

/// Times `f` alone, and with the gradients of all its inputs.
fn time_passes(
    group: &mut Group<'_>,
    name: &str,
    work: usize,
    inputs: &[&Tensor],
    f: impl Fn(&[Tensor]) -> Result<Tensor> + Sync,
) -> Result<()> {
    let plain: Vec<_> = inputs.iter().map(|&input| input.clone()).collect();
    let tracked: Vec<_> = inputs.iter().map(|input| input.tracked()).collect();
    let output = f(&plain)?;
    let cotangent = normal(0, output.shape())?.to_dtype(output.dtype())?;
    time_on(1, group, name, work, || f(&plain));
    time_on(1, group, &format!("{name} with gradients"), work, || {
        vjp(&f(&tracked)?, &cotangent, &tracked)
    });
    Ok(())
}
