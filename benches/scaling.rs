//! Runs operators at a usual size and at ten times that, and prints how their time and memory grow beside what
//! their formulas say, as a table for `docs/scaling.md`. Arguments keep only the operators whose names hold them.

use std::time::{Duration, Instant};

use catalogue::{Operator, Sizes, Usual};
use testkit::{CountingAllocator, with_threads};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Operators; the sizes of their letters, of which the first grows; and the formulas of their time and memory.
const ROWS: &[(&str, &str, [&str; 2])] = &[
    ("add, tanh, sum, max, softmax, concat, adamw", "m=8400 n=1000", ["mn", "mn"]),
    ("random normal", "m=1000 n=1000", ["mn", "mn"]),
    ("take, index_add", "n=17000 m=500 k=500", ["kn + mn", "kn + mn"]),
    (
        "matmul, log matmul, max_plus matmul, max_min matmul, boolean matmul",
        "m=256 b=1 k=256 n=256",
        ["mkn", "mk + kn + mn"],
    ),
    (
        "entropy matmul, kl matmul, kmax matmul, random matmul, custom matmul",
        "m=128 b=1 k=128 n=128",
        ["mkn", "mk + kn + mn"],
    ),
    ("checkpointed matmul, sharded matmul", "m=256 b=1 k=256 n=256", ["mkn", "mk + kn + mn"]),
    ("log einsum", "b=16 m=128 k=128 n=128 c=128", ["b", "b"]),
    ("closure", "n=200 b=1", ["nnn", "nn"]),
    ("chain", "t=100 b=1 m=16 n=32", ["tmnn", "tnn"]),
    (
        "real banded matmul, log banded matmul, max_plus banded matmul",
        "n=4096 b=4 w=17",
        ["nww", "nw"],
    ),
    ("log banded dense_matmul, log banded moves", "n=4096 b=4 w=17 m=16", ["n", "n"]),
    ("map, scan, recurrent, associative_scan", "t=2000 b=16 h=16 k=16 n=16", ["t", "t"]),
    ("stepwise scan, scheduled scan", "t=1000 b=16 h=16", ["t", "t"]),
    ("conv2d, conv_transpose2d", "m=32 n=32 b=4 c=32 h=32", ["mn", "mn"]),
    (
        "truncated linear, mitchell linear, table linear, quantised linear, matmul8",
        "m=256 k=256 n=128",
        ["mkn", "mk + kn + mn"],
    ),
    ("mitchell conv2d", "m=32 n=32 b=4 c=16 h=16", ["mn", "mn"]),
    ("lstm, gru, bidirectional lstm", "t=100 b=16 h=64 k=64", ["t", "t"]),
    (
        "chain log_partition, chain best, chain entropy, chain topk, random chain sample",
        "t=200 b=16 c=17",
        ["t", "t"],
    ),
    ("banded chain log_partition", "n=200 t=50 b=4 w=5", ["nw", "n"]),
    ("edges log_partition, segments log_partition", "t=200 b=8 c=17 s=8", ["t", "t"]),
    ("binary tree log_partition, dependency tree log_partition", "t=40 b=4 c=4", ["ttt", "tt"]),
    ("spanning tree log_partition", "t=40 b=4", ["ttt", "tt"]),
    ("spanning tree best", "t=100 b=4", ["tt", "tt"]),
    ("grammar log_partition, grammar best", "t=15 b=4 h=16 c=32", ["ttt", "tt"]),
    ("ctc loss", "t=2000 b=8 c=32 s=40", ["ts", "t"]),
    (
        "alignment log_partition, dtw log_partition, affine log_partition",
        "n=200 t=200 b=4",
        ["tn", "tn"],
    ),
    ("monotonic best", "n=800 t=100 b=8", ["tn", "tn"]),
    ("transducer log_partition", "t=200 s=50 b=4", ["ts", "ts"]),
    ("dtw of series log_partition", "t=400 n=400 w=4000 b=4 c=4", ["tn", "t + n"]),
    ("affine of sequences", "t=400 n=400 b=4 c=20", ["tn", "t + n"]),
    ("transducer of logits, additive transducer", "c=500 t=100 s=20 b=4", ["c", "c"]),
    ("dtw pairwise", "m=32 k=32 t=100 n=100 c=1", ["mk", "mk + m + k"]),
];

/// The fastest time of both passes, and the most that they allocate besides the arguments.
fn measure(operator: &Operator, sizes: &Sizes) -> (f64, f64) {
    let mut arguments = Usual::new(sizes.clone());
    let passes = |arguments: &mut Usual| {
        drop(operator.passes(arguments, |y| Ok(y.detach())).expect("the call is valid"))
    };
    passes(&mut arguments);
    let (_, usage) = CountingAllocator::measure(|| passes(&mut arguments.again()));
    let (start, mut times) = (Instant::now(), Vec::new());
    with_threads(1, || {
        while times.len() < 3 || start.elapsed() < Duration::from_millis(200) {
            let run = Instant::now();
            passes(&mut arguments.again());
            times.push(run.elapsed().as_secs_f64());
        }
    });
    (times.into_iter().fold(f64::INFINITY, f64::min), usage.peak as f64)
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let operators = catalogue::all();
    println!(
        "| Operator | Sizes | Time | Grows | By its formula | Memory | Grows | By its formula |"
    );
    println!("{}|", "| --- ".repeat(8));
    for (names, given, formulas) in ROWS {
        let (usual, mut large) = (Sizes::new(given), Sizes::new(given));
        large.0.entry(given.as_bytes()[0].into()).and_modify(|size| *size *= 10);
        let [time, memory] = formulas.map(|formula| {
            let value =
                |sizes: &Sizes| sizes.shape(&formula.replace('+', "")).iter().sum::<usize>() as f64;
            format!("`{formula}`: {:.0}", value(&large) / value(&usual))
        });
        for name in names
            .split(", ")
            .filter(|name| wanted.is_empty() || wanted.iter().any(|word| name.contains(word)))
        {
            let operator =
                operators.iter().find(|own| own.name == name).expect("the catalogue has it");
            let [(seconds, bytes), (more_seconds, more_bytes)] =
                [&usual, &large].map(|sizes| measure(operator, sizes));
            let (slower, larger) = (more_seconds / seconds, more_bytes / bytes);
            println!(
                "| {name} | `{given}` | {:.2} ms | {slower:.1} | {time} | {:.2} MB | {larger:.1} | {memory} |",
                1e3 * seconds,
                1e-6 * bytes
            );
        }
    }
}
