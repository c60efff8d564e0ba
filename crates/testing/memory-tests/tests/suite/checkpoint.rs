//! The bounds that budgets and schedules promise, counted over all the threads that share the work.

#[path = "../../../../dioid-checkpoint/tests/common/mod.rs"]
mod common;

use common::{BANDED, SEMIRINGS, operand, semiring};
use dioid_banded::Banded;
use dioid_checkpoint::DType::F32;
use dioid_checkpoint::{
    Result, Scan, Schedule, Semiring, Strategy, Tensor, Tree, chain, checkpoint, plan, vjp,
};
use dioid_semiring::{einsum, matmul, matmul_argmax};
use proptest::sample::select;
use testkit::{CountingAllocator, FLOATS, Rng, each_level, property, with_threads};

const SPARE: usize = 64 << 10;

fn bytes(tensors: &[Tensor]) -> usize {
    tensors.iter().map(|x| x.len() * x.dtype().size()).sum()
}

/// What a call holds at its peak and at its end, besides its results.
#[derive(Debug, Default)]
struct Overhead {
    peak: usize,
    kept: usize,
}

fn measure(f: impl FnOnce() -> Result<Vec<Tensor>>) -> (Vec<Tensor>, Overhead) {
    let (results, usage) = CountingAllocator::measure_pool(|| f().unwrap());
    let [peak, kept] = [usage.peak_with_copies, usage.held.max(0) as usize]
        .map(|held| held.saturating_sub(bytes(&results)));
    (results, Overhead { peak, kept })
}

/// Both passes, on fresh threads, which have no scratch memory to reuse.
fn passes(
    threads: usize,
    inputs: &[Tensor],
    f: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Sync,
) -> [Overhead; 2] {
    with_threads(threads, || {
        let inputs = inputs.to_vec().tracked();
        let (outputs, forward) = measure(|| f(&inputs));
        if !outputs[0].is_tracked() {
            return [forward, Overhead::default()];
        }
        let cotangent = Rng::new(1).normal(outputs[0].shape(), 1.0, outputs[0].dtype());
        let (_, mut backward) = measure(|| vjp(&outputs[0], &cotangent, &inputs));
        // 16-bit gradients may be built up in f32.
        let widened = if cotangent.dtype().size() == 2 { 2 * bytes(&inputs) } else { 0 };
        backward.peak = backward.peak.saturating_sub(widened);
        [forward, backward]
    })
}

#[test]
fn the_tensors_between_an_einsum_s_products_stay_within_the_budget() {
    let equations = [
        ("ij,jk,ki->", 100),
        ("ij,ik,il,jkl->i", 20),
        ("ij,jk,kl->li", 90),
        ("bij,bij,bjk->bk", 30),
        ("iij,jk->k", 40),
    ];
    let choices = (select(equations.to_vec()), select(vec![30_000, 100_000, 400_000]));
    property(
        24,
        (0..SEMIRINGS, 0..4usize, choices),
        |(index, dtype, ((equation, size), budget))| {
            let ((semiring, dtype), mut rng) =
                (semiring(if index == 10 { 1 } else { index }, FLOATS[dtype]), Rng::new(1));
            let size = if semiring.components().is_some() { size / 2 } else { size };
            let terms = equation.split("->").next().unwrap().split(',');
            let inputs = Vec::from_iter(
                terms.map(|term| operand(&mut rng, &semiring, &vec![size; term.len()], 0.5, dtype)),
            );
            let sharded = Strategy::shard(budget).unwrap().wrap(&semiring);
            for overhead in passes(2, &inputs, |x| Ok(vec![einsum(equation, x, &sharded)?])) {
                assert!(overhead.peak <= budget + SPARE, "{overhead:?} in {semiring}");
            }
        },
    );
}

#[test]
fn dense_products_stay_within_the_budget() {
    each_level(check_dense_products);
}

fn check_dense_products() {
    let size = || select(vec![1, 3, 20, 70, 300]);
    let shapes = (
        [size(), size()],
        select(vec![1, 5, 40, 300, 2000, 20_000]),
        select(vec![[1, 1], [1, 1], [3, 3], [5, 1], [1, 4], [70, 70]]),
    );
    let budgets = select(vec![1, 10_000, 100_000, 400_000, 2_000_000]);
    property(
        80,
        (0..SEMIRINGS, 0..4usize, shapes, budgets, select(vec![0.5, 40.0]), 1..5usize),
        |(index, dtype, ([m, n], k, batch), budget, scale, threads)| {
            let ((semiring, dtype), mut rng) = (semiring(index, FLOATS[dtype]), Rng::new(1));
            let batch = if m * n > 1500 { batch.map(|size: usize| size.min(2)) } else { batch };
            let k = k.min(1 + 600_000 / (m * n * batch[0].max(batch[1])).max(40));
            let operands = [[batch[0], m, k], [batch[1], k, n]]
                .map(|shape| operand(&mut rng, &semiring, &shape, scale, dtype));
            let operands =
                if threads == 2 { operands.map(|x| x.flip(-1).unwrap()) } else { operands };
            let sharded = Strategy::shard(budget).unwrap().wrap(&semiring);
            let [forward, backward] = passes(threads, &operands, |x| match index {
                2 | 5 => matmul_argmax(&x[0], &x[1], &sharded)
                    .map(|best| vec![best.values, best.indices]),
                _ => Ok(vec![matmul(&x[0], &x[1], &sharded)?]),
            });
            assert!(
                forward.peak.max(backward.peak) <= budget + SPARE && forward.kept < 16 << 10,
                "{forward:?} {backward:?}"
            );
            let plans = plan(&operands, |[a, b]| matmul(&a, &b, &sharded)).unwrap();
            assert!(backward.peak <= plans[0].peak_bytes.max(SPARE), "{backward:?} {plans:?}");
        },
    );
}

/// Values of 2²³ or more are computed in f64, which is twice as wide as an i32.
#[test]
fn integer_products_stay_within_the_budget() {
    each_level(check_integer_products);
}

fn check_integer_products() {
    let sizes = [[300, 300, 300], [300, 5, 300], [20, 20_000, 20], [1, 2000, 300], [300, 2000, 1]];
    for ([m, k, n], most) in sizes.into_iter().flat_map(|size| [(size, 50), (size, 1 << 28)]) {
        let both = [[m, k], [k, n]]
            .map(|shape| Rng::new(1).integers(&shape, -most..most, dioid_checkpoint::DType::I32));
        for (budget, threads) in [(100_000, 1), (400_000, 3), (2_000_000, 1), (2_000_000, 4)] {
            let sharded = Strategy::shard(budget).unwrap().wrap(&Semiring::MIN_PLUS);
            for argmax in [false, true] {
                let [usage, _] = passes(threads, &both, |x| match argmax {
                    true => {
                        matmul_argmax(&x[0], &x[1], &sharded).map(|y| vec![y.values, y.indices])
                    }
                    false => Ok(vec![matmul(&x[0], &x[1], &sharded)?]),
                });
                assert!(
                    usage.peak <= budget + SPARE,
                    "{m} {k} {n} up to {most}, {budget}: {usage:?}"
                );
            }
        }
    }
}

#[test]
fn banded_products_stay_within_the_budget() {
    let width = || select(vec![1, 5, 33, 200]);
    let budgets = select(vec![1, 50_000, 300_000, 2_000_000]);
    property(
        40,
        (0..4usize, 0..4usize, 0..3usize, [width(), width()], budgets, 1..5usize),
        |(ring, dtype, form, widths, budget, threads)| {
            let n = (1_000_000 / (widths[0] * widths[1])).clamp(60, 8000);
            let operands = widths.map(|width| {
                operand(&mut Rng::new(2), &BANDED[ring], &[n, width], 20.0, FLOATS[dtype])
            });
            let sharded = Strategy::shard(budget).unwrap().wrap(&BANDED[ring]);
            let [forward, backward] = passes(threads, &operands, |x| {
                let band = |i: usize| {
                    Banded::new(x[i].clone(), widths[i] as isize / 2, (widths[i] as isize - 1) / 2)
                };
                Ok(vec![match form {
                    0 => dioid_banded::matmul(&band(0)?, &band(1)?, &sharded)?.data().clone(),
                    1 => dioid_banded::matmul_dense(&band(0)?, &x[1], &sharded)?,
                    _ => dioid_banded::dense_matmul(&x[0].transpose(0, 1)?, &band(1)?, &sharded)?,
                }])
            });
            assert!(forward.peak.max(backward.peak) <= budget + SPARE, "{forward:?} {backward:?}");
        },
    );
}

#[test]
fn checkpoints_keep_only_their_inputs() {
    let x = [Rng::new(3).normal(&[400, 400], 1.0, F32)];
    for index in [1, 2, 10] {
        let checkpointed = Strategy::CHECKPOINT.wrap(&semiring(index, F32).0);
        let tall = [x[0].reshape([4000, 40]).unwrap(), x[0].slice(0, ..40).unwrap()];
        let [forward, _] = passes(1, &tall, |x| Ok(vec![matmul(&x[0], &x[1], &checkpointed)?]));
        // The thread keeps its packing buffers.
        assert!(forward.kept < 1 << 19, "{forward:?}");
    }
    let [forward, backward] = passes(1, &x, |x| {
        let block = |h: Tensor, _| checkpoint(&h, |h| (0..10).try_fold(h, |h, _| h.sin()));
        Ok(vec![(0..8).try_fold(x[0].clone(), block)?])
    });
    assert!(
        forward.kept < 8 * bytes(&x)
            && forward.peak < 10 * bytes(&x)
            && backward.peak < 22 * bytes(&x),
        "{forward:?} {backward:?}"
    );
}

#[test]
fn schedules_hold_their_states_and_little_more() {
    each_level(check_schedules);
}

fn check_schedules() {
    let (steps, state) = (400, 64 * 64 * 4);
    let xs = [Rng::new(4).normal(&[steps, 64, 64], 1.0, F32)];
    for (schedule, states) in [(Schedule::every(20), 40), (Schedule::budget(12 * state), 12)] {
        let schedule = schedule.unwrap();
        let [forward, backward] =
            passes(1, &xs, |x| Ok(vec![chain(&x[0], None, &Semiring::LOG, schedule)?]));
        // One product and its gradient take about 20 states.
        assert!(
            forward.peak.max(forward.kept + backward.peak) < (states + 32) * state,
            "{forward:?} {backward:?}"
        );
    }
    let scan = Scan::new().length(200_000).schedule(Schedule::budget(6400).unwrap());
    let [forward, backward] = passes(1, &[Rng::new(5).normal(&[16], 1.0, F32)], |x| {
        Ok(vec![scan.run(x[0].clone(), &(), |h, ()| Ok((h.tanh()?, ())))?.0])
    });
    assert!(forward.peak.max(backward.peak) < 6400 + 2 * SPARE, "{forward:?} {backward:?}");
}
