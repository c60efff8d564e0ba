//! Dense products.

use dioid_checkpoint::DType::{BF16, F32, F64, I32};
use dioid_checkpoint::{Result, Semiring, Strategy, Tensor, grad, plan};
use dioid_semiring::{closure, matmul, matmul_argmax};
use proptest::sample::select;
use testkit::{
    FLOATS, Rng, assert_close, assert_error, bits, check_gradients, check_second_derivatives,
    each_level, property, tensor, views, with_threads,
};

use crate::common::{SEMIRINGS, operand, semiring};
use crate::{assert_same, with_gradients};

fn shard(budget: usize) -> Strategy {
    Strategy::shard(budget).unwrap()
}

fn product(x: &[Tensor], semiring: &Semiring) -> Result<Vec<Tensor>> {
    if !semiring.name().starts_with('m') {
        return Ok(vec![matmul(&x[0], &x[1], semiring)?]);
    }
    let best = matmul_argmax(&x[0], &x[1], semiring)?;
    Ok(vec![best.values, best.indices, matmul(&x[0].detach(), &x[1].detach(), semiring)?])
}

#[track_caller]
fn check(operands: &[Tensor], semiring: &Semiring, strategy: Strategy) {
    let want = with_gradients(operands, |x| product(x, semiring));
    assert_same(&with_gradients(operands, |x| product(x, &strategy.wrap(semiring))), &want);
}

fn pieces(operands: &[Tensor], semiring: &Semiring, strategy: Strategy) -> u64 {
    plan(&operands.to_vec(), |x| matmul(&x[0], &x[1], &strategy.wrap(semiring)))
        .unwrap()
        .first()
        .map_or(0, |plan| plan.pieces)
}

#[test]
fn every_semiring_under_every_strategy() {
    each_level(|| {
        for index in 0..SEMIRINGS {
            let (semiring, dtype) = semiring(index, FLOATS[index % 4]);
            for [a, b] in [[&[2, 1, 33, 20][..], &[3, 20, 37]], [&[2, 2500], &[2500, 3]]] {
                let operands = [a, b].map(|shape| {
                    operand(&mut Rng::new(shape.len() as u64), &semiring, shape, 0.5, dtype)
                });
                assert!(pieces(&operands, &semiring, shard(1)) > 1);
                [shard(1), Strategy::CHECKPOINT]
                    .into_iter()
                    .for_each(|strategy| check(&operands, &semiring, strategy));
            }
        }
    });
}

#[test]
fn random_shapes_and_budgets() {
    let size = || select(vec![1, 2, 5, 17, 40]);
    let shapes =
        ([size(), size()], select(vec![1, 7, 64, 300, 1500]), [1..4usize, 1..4], 0..16usize);
    property(
        100,
        (0..SEMIRINGS, 0..4usize, shapes, select(vec![1, 30_000, 300_000])),
        |(index, dtype, ([m, n], k, batch, ones), budget)| {
            let ((semiring, dtype), mut rng) = (semiring(index, FLOATS[dtype]), Rng::new(k as u64));
            let own = |bit: usize| if ones >> bit & 1 == 1 || k > 300 { 1 } else { batch[bit % 2] };
            let operands = [[own(0), own(1), m, k], [own(2), own(3), k, n]]
                .map(|shape| operand(&mut rng, &semiring, &shape, 0.25, dtype));
            check(&operands, &semiring, shard(budget));
        },
    );
}

#[test]
fn special_values_across_pieces() {
    for index in 0..SEMIRINGS - 2 {
        let ((semiring, dtype), mut rng) = (semiring(index, F32), Rng::new(index as u64));
        let [a, b] =
            [[5, 3000], [3000, 3]].map(|shape| operand(&mut rng, &semiring, &shape, 1.0, dtype));
        // A row of the zero, and one that is the zero over several pieces.
        let (zero, terms) = (semiring.zero([1, 1], dtype).unwrap(), Tensor::arange(3000).unwrap());
        let a = terms
            .lt(tensor(&[0.0, 3000.0, 2000.0, 0.0, 0.0], &[5, 1], dioid_checkpoint::DType::I64))
            .unwrap()
            .select(zero, a)
            .unwrap();
        check(&[a.clone(), b.clone()], &semiring, shard(1));
        if semiring.components().is_none() && index > 0 {
            check(&[rng.sprinkle(&a, &[f64::INFINITY], 1e-4), b.clone()], &semiring, shard(1));
        }
        let poisoned = [
            a,
            terms
                .eq(1234)
                .unwrap()
                .unsqueeze(1)
                .unwrap()
                .and(Tensor::arange(3).unwrap().eq(1))
                .unwrap()
                .select(f64::NAN, b)
                .unwrap(),
        ];
        assert_same(
            &product(&poisoned, &shard(1).wrap(&semiring)).unwrap(),
            &product(&poisoned, &semiring).unwrap(),
        );
    }
}

#[test]
fn log_weights_stay_exact_across_pieces() {
    let (log, k) = (shard(1).wrap(&Semiring::LOG), 10_007);
    for (score, weight) in [(-1e5, 1.0), (3e4, 1.0), (3e38, 0.0)] {
        let a = Tensor::full([1, k], score as f32).unwrap().tracked();
        let y = matmul(&a, &a.detach().transpose(0, 1).unwrap(), &log).unwrap();
        assert_close(&(grad(&y, &a).unwrap() * k).unwrap(), &vec![weight; k], 2e-5);
    }
}

#[test]
fn sixteen_bit_sums_are_rounded_once() {
    let (a, b) =
        (Tensor::ones([600, 1, 40], BF16).unwrap(), Tensor::ones([40, 1], BF16).unwrap().tracked());
    let real = shard(1).wrap(&Semiring::REAL);
    assert_close(
        &grad(&matmul(&a, &b, &real).unwrap().sum_all().unwrap(), &b).unwrap(),
        &[600.0; 40],
        0.0,
    );
    let long = a.reshape([1, 24_000]).unwrap().slice(1, ..20_480).unwrap();
    assert_close(&matmul(&long, &long.transpose(0, 1).unwrap(), &real).unwrap(), &[20_480.0], 0.0);
}

#[test]
fn views_integers_and_empty_axes() {
    let [a, b] = [[2, 30, 50], [2, 50, 30]].map(|shape| Rng::new(1).normal(&shape, 1.0, F32));
    for (index, (a, b)) in views(&a).into_iter().zip(views(&b).into_iter().rev()).enumerate() {
        check(&[a, b], &semiring([1, 10, 2, 0, 10][index], F32).0, shard(1));
    }
    check(
        &[[9, 4000], [4000, 9]].map(|shape| Rng::new(2).integers(&shape, -50..50, I32)),
        &Semiring::MIN_PLUS,
        shard(1),
    );
    for shapes in [[[1, 3, 0], [1, 0, 2]], [[0, 3, 2], [1, 2, 2]]] {
        check(&shapes.map(|shape| Tensor::zeros(shape, F64).unwrap()), &Semiring::LOG, shard(1));
    }
}

#[test]
fn one_tensor_as_both_operands_or_one_operand_tracked() {
    let x = Rng::new(3).normal(&[50, 50], 1.0, F64);
    for strategy in [shard(1), Strategy::CHECKPOINT] {
        for tracked in [[true, true], [true, false], [false, true]] {
            let f = |semiring: Semiring| {
                with_gradients(std::slice::from_ref(&x), |x| {
                    product(
                        &tracked.map(|on| if on { x[0].clone() } else { x[0].detach() }),
                        &semiring,
                    )
                })
            };
            assert_same(&f(strategy.wrap(&Semiring::LOG)), &f(Semiring::LOG));
        }
    }
}

#[test]
fn derivatives_are_those_of_the_direct_product() {
    let inputs = [&[2, 2, 3][..], &[3, 2]].map(|shape| Rng::new(4).normal(shape, 1.0, F64));
    for strategy in [shard(1), Strategy::CHECKPOINT] {
        check_gradients(&inputs, |x| matmul(&x[0], &x[1], &strategy.wrap(&Semiring::LOG)));
        check_second_derivatives(&inputs, |x| {
            matmul(&x[0], &x[1], &strategy.wrap(&Semiring::REAL))?.sin()
        });
        check_second_derivatives(&inputs, |x| matmul(&x[0], &x[1], &strategy.wrap(&Semiring::LOG)));
    }
}

#[test]
fn bits_do_not_depend_on_threads() {
    for (shapes, budget) in [
        ([[8, 90, 100], [1, 100, 90]], 1 << 20),
        ([[1, 300, 400], [1, 400, 300]], 3 << 20),
        ([[1, 4, 60_000], [1, 60_000, 4]], 400_000),
    ] {
        let operands = shapes.map(|shape| Rng::new(5).normal(&shape, 1.0, F32));
        let run = |threads| {
            with_threads(threads, || {
                with_gradients(&operands, |x| product(x, &shard(budget).wrap(&Semiring::LOG)))
            })
        };
        assert!(run(1).iter().zip(run(5)).all(|(a, b)| bits(a) == bits(&b)));
    }
}

#[test]
fn code_for_a_semiring_takes_a_strategy() {
    let inputs =
        [Rng::new(6).integers(&[3, 40, 40], 1..9, F32), Rng::new(7).integers(&[40, 40], 1..9, F32)];
    let f = |semiring: Semiring| {
        with_gradients(&inputs, |x| {
            Ok(vec![dioid_flow::map(&x[0], |roads| {
                closure(&matmul(&roads, &x[1], &semiring)?, &semiring)
            })?])
        })
    };
    for strategy in [shard(1), Strategy::CHECKPOINT] {
        assert_same(&f(strategy.wrap(&Semiring::MIN_PLUS)), &f(Semiring::MIN_PLUS));
    }
}

#[test]
fn the_threshold_counts_terms() {
    let operands =
        [&[2, 5, 3, 4][..], &[2, 4, 6]].map(|shape| Tensor::stand_in(shape, F32).unwrap());
    let applies = |strategy| pieces(&operands, &Semiring::ENTROPY, strategy) > 0;
    assert!(
        applies(shard(1).min_size(359))
            && !applies(shard(1).min_size(360))
            && !applies(Strategy::DIRECT)
    );
    assert_eq!(pieces(&operands, &Semiring::ENTROPY, shard(usize::MAX)), 1);
}

#[test]
fn errors_are_those_of_the_direct_product() {
    assert_error(Strategy::shard(0), &["budget", "0"]);
    let x = Tensor::zeros([2, 3], F32).unwrap();
    let (tall, long) = (
        x.slice(1, ..1).unwrap().broadcast_to([1 << 40, 2, 1]).unwrap(),
        Tensor::scalar(0f32).broadcast_to([1, 1 << 50]).unwrap(),
    );
    for strategy in [shard(1), Strategy::CHECKPOINT] {
        let log = strategy.wrap(&Semiring::LOG);
        assert_eq!(matmul(&x, &x, &log).unwrap_err(), matmul(&x, &x, &Semiring::LOG).unwrap_err());
        assert_error(matmul_argmax(&x, &x.transpose(0, 1).unwrap(), &log), &["argmax"]);
        assert_error(matmul(&tall, &x.slice(0, ..1).unwrap(), &log), &["allocate"]);
        assert_error(matmul(&long, &long.transpose(0, 1).unwrap(), &log), &["elements"]);
    }
}

#[test]
fn a_small_products_plan_is_not_its_budget() {
    let x = Tensor::stand_in([2, 2], dioid_checkpoint::DType::F32).unwrap();
    let log = Strategy::shard(1 << 30).unwrap().wrap(&Semiring::LOG);
    let plans = dioid_checkpoint::plan(&x, |x| matmul(&x, &x, &log)).unwrap();
    assert!(plans[0].pieces == 1 && plans[0].peak_bytes < 128 << 10, "{plans:?}");
}
