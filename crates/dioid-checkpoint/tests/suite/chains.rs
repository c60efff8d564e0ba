//! Chains of products.

use dioid_checkpoint::DType::{F32, F64};
use dioid_checkpoint::{Result, Schedule, Semiring, Strategy, Tensor, chain};
use dioid_semiring::{Key, matmul};
use testkit::{FLOATS, Rng, assert_error, each_level, values};

use crate::common::{SEMIRINGS, operand, semiring};
use crate::{assert_same, with_gradients};

fn schedules() -> [Schedule; 5] {
    [
        Ok(Schedule::DIRECT),
        Schedule::every(3),
        Schedule::every(99),
        Schedule::budget(1),
        Schedule::budget(400),
    ]
    .map(Result::unwrap)
}

/// The loop of products over `[xs]` or `[xs, init]`.
fn plain(x: &[Tensor], semiring: &Semiring) -> Result<Vec<Tensor>> {
    let mut steps = x[0].unbind(semiring.components().map_or(0, |_| 1))?.into_iter().enumerate();
    let first = x.get(1).cloned().unwrap_or_else(|| steps.next().unwrap().1);
    let own = |index| {
        if semiring.name() == "sampled" {
            Semiring::sampled(&Key::new(5).fold_in(index)?)
        } else {
            Ok(semiring.clone())
        }
    };
    Ok(vec![steps.try_fold(first, |state, (index, x)| matmul(&state, &x, &own(index)?))?])
}

#[test]
fn chains_equal_a_loop_of_products_in_every_semiring() {
    for index in 0..SEMIRINGS {
        for (steps, dtype, init) in [
            (1, F32, None),
            (8, FLOATS[index % 4], None),
            (7, F64, Some(&[2, 1, 1, 3][..])),
            (7, F32, Some(&[2, 3][..])),
        ] {
            let ((semiring, dtype), mut rng) = (semiring(index, dtype), Rng::new(3));
            let inputs: Vec<_> = [Some(&[steps, 2, 3, 3][..]), init]
                .into_iter()
                .flatten()
                .map(|shape| operand(&mut rng, &semiring, shape, 0.125, dtype))
                .collect();
            let want = with_gradients(&inputs, |x| plain(x, &semiring));
            for schedule in schedules() {
                assert_same(
                    &with_gradients(&inputs, |x| {
                        Ok(vec![chain(&x[0], x.get(1), &semiring, schedule)?])
                    }),
                    &want,
                );
            }
        }
    }
}

#[test]
fn large_states_and_sharded_steps() {
    let inputs = [Rng::new(1).normal(&[4, 48, 48], 1.0, F32)];
    for semiring in [Semiring::LOG, semiring(10, F32).0] {
        let want = with_gradients(&inputs, |x| plain(x, &semiring));
        for (schedule, strategy) in schedules().into_iter().zip([
            Strategy::DIRECT,
            Strategy::shard(1).unwrap(),
            Strategy::CHECKPOINT,
        ]) {
            assert_same(
                &with_gradients(&inputs, |x| {
                    Ok(vec![chain(&x[0], None, &strategy.wrap(&semiring), schedule)?])
                }),
                &want,
            );
        }
    }
}

#[test]
fn no_matrices_give_init_or_the_identity() {
    let (xs, init) =
        (Tensor::zeros([0, 2, 2, 2], F32).unwrap(), Tensor::ones([1, 2], F32).unwrap());
    for schedule in schedules() {
        let identity = chain(&xs, None, &Semiring::MIN_PLUS, schedule).unwrap();
        assert_eq!(values(&identity), [0.0, f64::INFINITY, f64::INFINITY, 0.0].repeat(2));
        assert_eq!(chain(&xs, Some(&init), &Semiring::LOG, schedule).unwrap().shape(), [2, 1, 2]);
    }
}

#[test]
fn errors() {
    let run = |xs: &[usize], init: &[usize], semiring| {
        chain(
            &Tensor::stand_in(xs, F32)?,
            (!init.is_empty()).then_some(&Tensor::stand_in(init, F32)?),
            &semiring,
            Schedule::DIRECT,
        )
    };
    assert_error(run(&[3, 3], &[], Semiring::LOG), &["chain", "xs", "rank 2"]);
    assert_error(run(&[2, 3, 3], &[], Semiring::ENTROPY), &["rank 3", "4"]);
    assert_error(run(&[5, 1, 3, 3], &[], Semiring::ENTROPY), &["5 components", "2"]);
    assert_error(run(&[0, 3, 4], &[], Semiring::LOG), &["3 rows", "4 columns"]);
    assert_error(run(&[2, 3, 3], &[1, 4], Semiring::LOG), &["init", "4", "3"]);
    assert_error(run(&[2, 3, 3], &[3], Semiring::LOG), &["init", "rank 1"]);
    assert_error(run(&[2, 5, 3, 3], &[4, 1, 3], Semiring::LOG), &["4", "5"]);
    assert_error(run(&[2, 3, 3], &[], Semiring::BOOLEAN), &["boolean", "f32"]);
}

/// A loop prepares such a product once. Wide and masked scores send some of its steps back to the general route.
#[test]
fn small_log_steps_equal_their_products() {
    each_level(|| {
        let mut rng = Rng::new(5);
        let sizes = [[1, 1], [1, 8], [3, 5], [4, 16], [2, 17], [1, 33], [8, 16], [9, 16]];
        for ([rows, states], dtype) in sizes.into_iter().flat_map(|size| [(size, F32), (size, F64)])
        {
            for (spread, masked) in [(1.0, 0.0), (400.0, 0.0), (1.0, 0.4)] {
                let inputs = [&[5, states, states][..], &[rows, states]].map(|shape| {
                    let scores = rng.normal(shape, spread, dtype);
                    rng.sprinkle(&scores, &[f64::NEG_INFINITY], masked)
                });
                let log = &Semiring::LOG;
                let shared = |x: &[Tensor]| {
                    let moves = x[0].index(0, 0)?;
                    let step = |state: Tensor, _| Ok((matmul(&state, &moves, log)?, ()));
                    Ok(vec![dioid_flow::scan(x[1].clone(), &x[0], step)?.0])
                };
                let repeated = |x: &[Tensor]| {
                    plain(&[x[0].slice(0, ..1)?.broadcast_to(x[0].shape())?, x[1].clone()], log)
                };
                let varying =
                    |x: &[Tensor]| Ok(vec![chain(&x[0], Some(&x[1]), log, Schedule::DIRECT)?]);
                for (found, expected) in [
                    (with_gradients(&inputs, shared), with_gradients(&inputs, repeated)),
                    (with_gradients(&inputs, varying), with_gradients(&inputs, |x| plain(x, log))),
                ] {
                    assert_eq!(values(&found[0]), values(&expected[0]));
                    assert_same(&found, &expected);
                }
            }
        }
    });
}
