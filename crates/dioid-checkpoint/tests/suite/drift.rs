//! Long chains and scans in f32, f16 and bf16, against the same inputs in f64.

use dioid_checkpoint::DType::{self, BF16, F16, F32, F64};
use dioid_checkpoint::{Result, Scan, Schedule, Semiring, Strategy, Tensor, chain, plan};
use dioid_semiring::{Key, add, matmul, mul, power, sum};
use testkit::{Rng, assert_close, bits, values};

use crate::with_gradients;

const INF: f64 = f64::INFINITY;

fn semirings() -> [Semiring; 8] {
    [
        Semiring::LOG,
        Semiring::MAX_PLUS,
        Semiring::MIN_PLUS,
        Semiring::kmax(2).unwrap(),
        Semiring::sampled(&Key::new(2)).unwrap(),
        Semiring::ENTROPY,
        Semiring::CROSS_ENTROPY,
        Semiring::KL,
    ]
}

fn lift(s: &Semiring, scores: &Tensor) -> Result<Tensor> {
    if s.components() == Some(3) { s.lift_pair(scores, &(scores * 0.5)?) } else { s.lift(scores) }
}

/// Scores that add up fast, so that a few thousand steps drift as a million ordinary ones would. They are
/// multiples of 2⁻¹², so near ties fall alike in every dtype.
fn steep(rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
    let fine = (rng.integers(shape, -8192..8192, F64) / 4096).unwrap();
    (fine - if dtype == F16 { 8 } else { 100 }).unwrap().to_dtype(dtype).unwrap()
}

/// Compares the values and gradients of `f` with those that it has in f64.
#[track_caller]
fn assert_as_in_f64(inputs: &[Tensor], tolerance: f64, f: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let wide: Vec<_> = inputs.iter().map(|x| x.to_dtype(F64).unwrap()).collect();
    let [got, want] = [inputs, &wide].map(|x| with_gradients(x, |x| Ok(vec![f(x)?])));
    for (got, want) in got.iter().zip(&want) {
        assert_eq!(got.dtype(), inputs[0].dtype());
        assert_close(got, &values(want), tolerance);
    }
}

#[test]
fn long_chains_do_not_drift() {
    let schedules = [Ok(Schedule::DIRECT), Schedule::every(50), Schedule::budget(20_000)];
    for (index, s) in semirings().iter().enumerate() {
        for (round, schedule) in schedules.clone().into_iter().map(Result::unwrap).enumerate() {
            let (dtype, tolerance) = [(F32, 2e-4), (F16, 1e-3), (BF16, 8e-3)][(index + round) % 3];
            let mut rng = Rng::new(1);
            let xs = lift(s, &steep(&mut rng, &[2000, 2, 3, 3], dtype)).unwrap();
            let init = lift(s, &steep(&mut rng, &[2, 3], dtype)).unwrap();
            for inputs in [vec![xs.clone()], vec![xs, init]] {
                assert_as_in_f64(&inputs, tolerance, |x| chain(&x[0], x.get(1), s, schedule));
            }
        }
    }
}

#[test]
fn rows_that_grow_apart_or_die_keep_their_own_offsets() {
    for s in &semirings() {
        let zero = if *s == Semiring::MIN_PLUS { INF } else { -INF };
        // Two blocks that never meet, with opposite scores, and a state that leads nowhere.
        let blocks = testkit::tensor(&[1.0, 1.0, -1.0, -1.0, 0.0], &[5], F32);
        let inside = blocks.unsqueeze(1).unwrap().mul(&blocks).unwrap().gt(0).unwrap();
        let scores = (steep(&mut Rng::new(2), &[1000, 5, 5], F32) * &blocks).unwrap();
        let xs = lift(s, &inside.select(scores, zero).unwrap()).unwrap();
        assert_as_in_f64(&[xs], 2e-4, |x| chain(&x[0], None, s, Schedule::DIRECT));
    }
}

#[test]
fn an_entry_that_stays_behind_its_row_keeps_its_digits() {
    // Two states score about 0 a step, and lead to a third that scores 50 and never leads back.
    let means = [0.0, -1.0, 0.0, -1.0, 0.0, 0.0, -INF, -INF, 50.0];
    let xs = Rng::new(8).normal(&[2000, 3, 3], 0.5, F32) + testkit::tensor(&means, &[3, 3], F32);
    for s in [Semiring::LOG, Semiring::MAX_PLUS, Semiring::ENTROPY] {
        let xs = s.lift(xs.as_ref().unwrap()).unwrap();
        // In a map, the first chain has no such entry.
        let both = Tensor::stack(&[xs.zeros_like(), xs.clone()], 0).unwrap();
        assert_as_in_f64(&[xs], 1e-6, |x| chain(&x[0], None, &s, Schedule::budget(2000)?));
        assert_as_in_f64(&[both], 1e-6, |x| {
            dioid_flow::map(&x[0], |xs| chain(&xs, None, &s, Schedule::DIRECT))?.index(0, 1)
        });
    }
}

#[test]
fn a_masked_step_does_not_swallow_the_state() {
    let is_masked = Tensor::arange(300).unwrap().eq(170).unwrap().reshape([300, 1, 1]).unwrap();
    let xs = is_masked.select(-1e9, Rng::new(9).normal(&[300, 3, 3], 1.0, F32)).unwrap();
    for s in [Semiring::LOG, Semiring::MAX_PLUS] {
        assert_as_in_f64(std::slice::from_ref(&xs), 1e-5, |x| {
            chain(&x[0], None, &s, Schedule::DIRECT)
        });
    }
}

#[test]
fn a_repeated_matrix_does_not_build_up_its_rounding() {
    // Every step rounds the same way, so nothing averages out.
    let x = Rng::new(3).normal(&[3, 3], 1.0, F32);
    let xs = x.broadcast_to([50_000, 3, 3]).unwrap();
    assert_as_in_f64(&[xs], 1e-5, |x| chain(&x[0], None, &Semiring::LOG, Schedule::DIRECT));
}

#[test]
fn large_and_sharded_products_do_not_drift() {
    let mut rng = Rng::new(4);
    let inputs = [steep(&mut rng, &[200, 41, 41], F32), steep(&mut rng, &[40, 41], F32)];
    for strategy in [Strategy::DIRECT, Strategy::shard(1).unwrap()] {
        let s = &strategy.wrap(&Semiring::LOG);
        for inputs in [&inputs[..1], &inputs] {
            assert_as_in_f64(inputs, 2e-5, |x| chain(&x[0], x.get(1), s, Schedule::DIRECT));
        }
    }
}

#[test]
fn a_high_power_does_not_drift() {
    for s in semirings().iter().filter(|s| s.name() != "sampled") {
        let x = lift(s, &Rng::new(9).normal(&[4, 4], 1.0, F32)).unwrap();
        assert_as_in_f64(&[x], 1e-6, |x| power(&x[0], 1_000_000, s));
    }
}

#[test]
fn whole_scores_stay_exact() {
    let xs = Rng::new(5).integers(&[500, 4, 4], -3..4, F32);
    let inputs = [xs.clone(), xs.to_dtype(F64).unwrap()];
    let [got, want] = inputs.map(|xs| {
        with_gradients(&[xs], |x| {
            Ok(vec![chain(&x[0], None, &Semiring::MAX_PLUS, Schedule::DIRECT)?])
        })
    });
    for (got, want) in got.iter().zip(&want) {
        assert_eq!(bits(&got.to_dtype(F64).unwrap()), bits(want));
    }
}

#[test]
fn a_long_chain_plans_for_the_states_that_it_holds() {
    for dtype in [F32, BF16] {
        let inputs =
            [&[10_000, 8, 8][..], &[1, 8]].map(|shape| Tensor::stand_in(shape, dtype).unwrap());
        let peak = |schedule: Schedule| {
            plan(&inputs, |[xs, init]| chain(&xs, Some(&init), &Semiring::LOG, schedule)).unwrap()
                [0]
            .peak_bytes
        };
        // A state is 8 values of f32. Two working ones come on top of a budget.
        assert_eq!(peak(Schedule::DIRECT), 10_000 * 32);
        assert_eq!(peak(Schedule::budget(50 * 32).unwrap()), 52 * 32);
    }
}

/// The state that a long scan has reached is a large `h`, with small differences.
#[test]
fn expectation_gradients_survive_a_large_shared_cost() {
    for s in [Semiring::ENTROPY, Semiring::CROSS_ENTROPY, Semiring::KL] {
        // Wide scores take the term-by-term route, and a tiny budget cuts the sums.
        for (scale, strategy) in
            [(1.0, Strategy::DIRECT), (60.0, Strategy::DIRECT), (1.0, Strategy::shard(1).unwrap())]
        {
            let (s, mut rng) = (&strategy.wrap(&s), Rng::new(6));
            let inputs = [([3, 300], 4e4), ([300, 5], 3e5)].map(|(shape, cost)| {
                let mut scores = || (rng.integers(&shape, -32..32, F32) * (scale / 16.0)).unwrap();
                let mut parts: Vec<_> = (1..s.components().unwrap()).map(|_| scores()).collect();
                parts.push(((rng.integers(&shape, -32..32, F32) / 16).unwrap() + cost).unwrap());
                Tensor::stack(&parts, 0).unwrap()
            });
            assert_as_in_f64(&inputs, 1e-4, |x| matmul(&x[0], &x[1], s));
            assert_as_in_f64(&inputs[1..], 1e-4, |x| sum(&x[0], 1, s));
            assert_as_in_f64(&inputs[1..], 1e-4, |x| add(&x[0], &x[0].flip(1)?, s));
        }
    }
}

#[test]
fn expectation_gradients_survive_a_long_scan() {
    for s in &[Semiring::ENTROPY, Semiring::CROSS_ENTROPY, Semiring::KL] {
        let mut rng = Rng::new(7);
        let inputs = [&[5000, 1, 5][..], &[5, 5]].map(|shape| rng.normal(shape, 1.0, F32));
        assert_as_in_f64(&inputs[..1], 5e-3, |x| {
            let (dtype, emissions) = (x[0].dtype(), &x[0]);
            let transitions = lift(s, &inputs[1].to_dtype(dtype)?)?;
            let (last, ()) =
                Scan::new().run(s.one([1, 5], dtype)?, emissions, |state, scores| {
                    Ok((mul(&matmul(&state, &transitions, s)?, &lift(s, &scores)?, s)?, ()))
                })?;
            s.read(&sum(&last, -1, s)?)
        });
    }
}
