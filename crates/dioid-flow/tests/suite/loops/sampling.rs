//! A sampled semiring that a body captures draws anew at each step.

use dioid_checkpoint::{Schedule, Strategy, checkpoint};
use dioid_flow::DType::{F64, I64};
use dioid_flow::{
    Key, Map, Recurrent, Result, Scan, Tensor, associative_scan, grad, map, scan, vjp,
};
use dioid_graph::trace;
use dioid_semiring::{Semiring, matmul, sum};
use testkit::{Rng, assert_close, assert_error, values, with_threads};

const REPEATED: &[&str] = &["sampled", "same numbers", "Key::split"];

fn sampled(key: Result<Key>) -> Semiring {
    Semiring::sampled(&key.unwrap()).unwrap()
}

fn key() -> Key {
    Key::new(11)
}

/// The terms that the results of `f` draw.
fn sample(x: &Tensor, f: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<f64>> {
    let x = x.tracked();
    Ok(values(&grad(&f(&x)?.sum_all()?, &x)?))
}

fn scores(shape: &[usize]) -> Tensor {
    Rng::new(4).normal(shape, 0.5, F64)
}

/// The product of `transitions` in a plain loop, with the semiring of each index.
fn by_hand(
    transitions: &Tensor,
    reverse: bool,
    semiring: impl Fn(usize) -> Semiring,
) -> Result<Tensor> {
    let mut indices: Vec<_> = (0..transitions.shape()[0]).collect();
    if reverse {
        indices.reverse();
    }
    let step = |state, index| matmul(&state, &transitions.index(0, index)?, &semiring(index));
    indices.into_iter().try_fold(start(), step)
}

fn start() -> Tensor {
    Tensor::zeros([2, 3], F64).unwrap()
}

fn scanned(transitions: &Tensor, scan: &Scan, semiring: &Semiring) -> Result<Tensor> {
    Ok(scan.run(start(), transitions, |state, x| Ok((matmul(&state, &x, semiring)?, ())))?.0)
}

fn routes() -> [Scan; 4] {
    let scheduled = |schedule: Result<Schedule>| Scan::new().schedule(schedule.unwrap());
    [
        Scan::new(),
        Scan::new().stepwise(true),
        scheduled(Schedule::every(4)),
        scheduled(Schedule::budget(1)),
    ]
}

#[test]
fn a_scan_folds_the_index_into_the_key_on_every_route() {
    let (transitions, direct) = (scores(&[13, 3, 3]), sampled(Ok(key())));
    let strategies = [Strategy::CHECKPOINT, Strategy::shard(1 << 10).unwrap()];
    for reverse in [false, true] {
        let want =
            sample(&transitions, |x| by_hand(x, reverse, |at| sampled(key().fold_in(at)))).unwrap();
        for scan in routes().map(|scan| scan.reverse(reverse)) {
            for semiring in strategies.iter().map(|own| own.wrap(&direct)).chain([direct.clone()]) {
                assert_eq!(sample(&transitions, |x| scanned(x, &scan, &semiring)).unwrap(), want);
            }
            let by_argument = |x: &Tensor| {
                let step = |state, x, key| {
                    let product = |(a, b)| matmul(&a, &b, &Semiring::sampled(&key)?);
                    Ok((checkpoint(&(state, x), product)?, ()))
                };
                Ok(scan.run_with(start(), x, &key(), step)?.0)
            };
            assert_eq!(sample(&transitions, by_argument).unwrap(), want);
        }
    }
}

#[test]
fn keys_that_differ_from_step_to_step_are_left_alone() {
    let (transitions, keys) = (scores(&[9, 3, 3]), key().split(9).unwrap());
    let want = sample(&transitions, |x| by_hand(x, false, |at| sampled(keys.index(at)))).unwrap();
    for scan in routes() {
        let step = |state, (x, key)| Ok((matmul(&state, &x, &Semiring::sampled(&key)?)?, ()));
        let got =
            sample(&transitions, |x| Ok(scan.run(start(), &(x.clone(), keys.clone()), step)?.0));
        assert_eq!(got.unwrap(), want);
    }
}

#[test]
fn nested_loops_fold_the_outer_index_first() {
    let (transitions, semiring) = (scores(&[5, 6, 3, 3]), sampled(Ok(key())));
    let want = sample(&transitions, |x| {
        let own = |row: usize, at: usize| sampled(key().fold_in(row).unwrap().fold_in(at));
        let rows = (0..5).map(|row| by_hand(&x.index(0, row)?, false, |at| own(row, at)));
        Tensor::stack(&rows.collect::<Result<Vec<_>>>()?, 0)
    });
    for (scan, stepwise) in
        routes().into_iter().flat_map(|scan| [(scan.clone(), false), (scan, true)])
    {
        let outer = Map::new().stepwise(stepwise);
        assert_eq!(sample(&transitions, |x| outer.run(x, |x| scanned(&x, &scan, &semiring))), want);
    }
}

#[test]
fn a_map_draws_fairly_on_any_number_of_threads() {
    const DRAWS: usize = 3000;
    let (row, semiring) = (scores(&[40]), sampled(Ok(key())));
    let rows = row.broadcast_to([DRAWS, 40]).unwrap();
    let draw = || sample(&rows, |x| map(x, |row| sum(&row, 0, &semiring))).unwrap();
    let drawn = with_threads(1, draw);
    assert_eq!(with_threads(3, draw), drawn);
    for (term, chance) in values(&row.softmax(0).unwrap()).into_iter().enumerate() {
        let (count, due) =
            (drawn.iter().skip(term).step_by(40).sum::<f64>(), chance * DRAWS as f64);
        assert!((count - due).abs() < 5.0 * due.sqrt(), "{count} draws of term {term}, for {due}");
    }
}

#[test]
fn a_body_may_take_the_sample_itself() {
    let (rows, semiring) = (scores(&[20, 6]).tracked(), sampled(Ok(key())));
    let want = sample(&rows, |x| map(x, |row| sum(&row, 0, &semiring))).unwrap();
    let draw = |row: Tensor| grad(&sum(&row, 0, &semiring)?, &row);
    for stepwise in [false, true] {
        assert_eq!(values(&Map::new().stepwise(stepwise).run(&rows, draw).unwrap()), want);
    }
    let reading = map(&rows, |row| Tensor::from_vec(draw(row)?.to_vec::<f64>()?, [6]));
    assert_error(reading, &["map", "key.split(n)"]);
}

#[test]
fn the_recurrent_loop_folds_the_step_in() {
    let (transitions, semiring) = (scores(&[7, 3, 3]), sampled(Ok(key())));
    let want =
        sample(&transitions, |x| by_hand(x, false, |at| sampled(key().fold_in(at)))).unwrap();
    let lengths = Tensor::full([2], 7i64).unwrap();
    for options in [Recurrent::new(), Recurrent::new().lengths(&lengths)] {
        for unroll in [false, true] {
            let run = |x: &Tensor| {
                let step = |x: Tensor, state: Tensor| {
                    Ok(((), matmul(&state.unsqueeze(1)?, &x, &semiring)?.squeeze(1)?))
                };
                let inputs = x.broadcast_to([2, 7, 3, 3])?;
                Ok(options.clone().unroll(unroll).run(&inputs, start(), step)?.states)
            };
            assert_eq!(sample(&transitions, run).unwrap(), want);
        }
    }
}

#[test]
fn an_associative_scan_draws_every_path_equally_often() {
    const DRAWS: usize = 3200;
    let (transitions, semiring) =
        (Tensor::zeros([6, DRAWS, 2, 2], F64).unwrap(), sampled(Ok(key())));
    let corner = |x: &Tensor| {
        let prefixes = associative_scan(x, |left, right| matmul(&left, &right, &semiring))?;
        prefixes.index(0, 5)?.index(1, 0)?.index(1, 0)
    };
    let drawn = sample(&transitions, corner).unwrap();
    let traced = trace(&transitions.to_stand_in(), |x| corner(&x)).unwrap();
    assert_eq!(sample(&transitions, |x| traced.run(x)).unwrap(), drawn);

    let mut seen = [0.0f64; 32];
    for draw in 0..DRAWS {
        let target = |step: usize| {
            drawn[4 * (step * DRAWS + draw)..][..4].iter().position(|&x| x == 1.0).unwrap() % 2
        };
        seen[(0..5).fold(0, |path, step| 2 * path + target(step))] += 1.0;
    }
    assert!(seen.iter().all(|count| (count - 100.0).abs() < 50.0), "{seen:?}");
}

#[test]
fn repeated_keys_in_loops_are_an_error() {
    let (transitions, semiring) = (scores(&[5, 3, 3]), sampled(Ok(key())));
    for scan in routes() {
        let twice =
            |state, x: Tensor| Ok((matmul(&matmul(&state, &x, &semiring)?, &x, &semiring)?, ()));
        assert_error(sample(&transitions, |x| Ok(scan.run(start(), x, twice)?.0)), REPEATED);

        let captured = |x: &Tensor| {
            Ok(scan
                .run(start(), x, |state, _| Ok(((state + sum(x, 0, &semiring)?.index(0, 0))?, ())))?
                .0)
        };
        assert_error(sample(&transitions, captured), &["would draw the same numbers"]);

        let two_loops = |x: &Tensor| scanned(x, &scan, &semiring)? + scanned(x, &scan, &semiring);
        assert_error(sample(&transitions, two_loops), REPEATED);

        let after = |x: &Tensor| sum(&scanned(x, &scan, &semiring)?, 1, &sampled(key().fold_in(3)));
        assert_error(sample(&transitions, after), REPEATED);

        let own = |state, (x, key)| Ok((matmul(&state, &x, &Semiring::sampled(&key)?)?, ()));
        let equal = key().fold_in(Tensor::zeros([5], I64)).unwrap();
        assert_error(
            sample(&transitions, |x| Ok(scan.run(start(), &(x.clone(), equal.clone()), own)?.0)),
            REPEATED,
        );

        let carried = |(state, key): (Tensor, Key), x| {
            Ok(((matmul(&state, &x, &Semiring::sampled(&key)?)?, key), ()))
        };
        assert_error(
            sample(&transitions, |x| Ok(scan.run((start(), key()), x, carried)?.0.0)),
            REPEATED,
        );
    }
    let by_loop = |x: Tensor| by_hand(&x, false, |_| semiring.clone());
    assert_error(trace(&transitions, by_loop).unwrap().vjp(), REPEATED);
}

#[test]
fn a_product_that_draws_nothing_or_is_only_recomputed_is_no_repeat() {
    let (transitions, semiring) = (scores(&[5, 3, 3]).tracked(), sampled(Ok(key())));
    let (last, _) = scan(start(), &transitions, |state, x| {
        Ok((matmul(&state, &x, &semiring)?, sum(&state, 1, &semiring)?))
    })
    .unwrap();
    // The sum after the loop has the key itself, which no step has.
    let loss = sum(&last, 1, &semiring).unwrap().square().unwrap().sum_all().unwrap();
    let first = grad(&loss, &transitions).unwrap();
    assert_eq!(values(&grad(&loss, &transitions).unwrap()), values(&first));

    // The gradient of `scale` repeats each product, and a second derivative passes through both.
    let scale = Tensor::scalar(2.0f64).tracked();
    let ys = map(&transitions, |x| sum(&x, 1, &semiring)? * &scale).unwrap();
    let first = grad(&ys.square().unwrap().sum_all().unwrap(), &scale).unwrap();
    let (second, drawn) =
        (grad(&first, &transitions).unwrap(), vjp(&ys, &ys, &transitions).unwrap());
    assert_close(&second, &values(&(drawn * 2).unwrap()), 1e-12);
}
