//! The best walks of any length.

use dioid_semiring::DType::{BF16, Bool, F32, F64, I32, I64};
use dioid_semiring::{ErrorKind, Semiring, Tensor, add, closure, grad, mul, vjp};
use testkit::{Rng, assert_close, assert_error, check_gradients, tensor, values};

use super::algebra::{elements, semirings};
use super::algebras::MAX_PLUS;
use crate::common::{INF, NAN};

fn floyd_warshall(x: &Tensor, s: &Semiring) -> Tensor {
    let n = x.shape()[x.rank() - 1];
    (0..n).fold(add(&s.identity(n, x.dtype()).unwrap(), x, s).unwrap(), |best, via| {
        let [to, from] = [-1, -2].map(|axis| best.slice(axis, via..=via).unwrap());
        add(&best, &mul(&to, &from, s).unwrap(), s).unwrap()
    })
}

/// Whole costs up to `most`, shifted by potentials: edges may be negative, but no cycle is.
fn costs(rng: &mut Rng, batch: usize, n: usize, most: i64, missing: f64) -> Tensor {
    let (edges, potentials) =
        (rng.integers(&[batch, n, n], 0..=most, F64), rng.integers(&[batch, n, 1], -5..=5, F64));
    let shifted = ((edges + &potentials).unwrap() - potentials.transpose(1, 2)).unwrap();
    rng.sprinkle(&shifted, &[INF], missing)
}

#[test]
fn closures_match_floyd_warshall() {
    let mut rng = Rng::new(1);
    for (n, most, missing) in
        [(1, 9, 0.5), (2, 9, 0.3), (3, 0, 0.3), (7, 1, 0.6), (16, 9, 0.8), (37, 20, 0.9)]
    {
        let x = costs(&mut rng, 3, n, most, missing);
        let gains = x.neg().unwrap();
        let powers: Vec<_> = values(&gains).iter().map(|gain| gain.exp2()).collect();
        let cases = [
            (Semiring::MIN_PLUS, x.clone(), &[F32, F64, BF16, I32, I64][..]),
            (Semiring::MAX_PLUS, gains.clone(), &[F32, I32, I64]),
            (Semiring::custom(MAX_PLUS), gains.clone(), &[F32]),
            (Semiring::MAX_MIN, gains.clone(), &[F32]),
            (Semiring::MAX_TIMES, tensor(&powers, x.shape(), F64), &[F64]),
            (Semiring::BOOLEAN, x.is_finite().unwrap(), &[Bool]),
        ];
        for (s, x, dtypes) in cases {
            for &dtype in dtypes {
                let x = x.to_dtype(dtype).unwrap();
                let got = closure(&x, &s).unwrap();
                assert_eq!((got.dtype(), got.shape()), (dtype, x.shape()));
                assert_eq!(
                    values(&got),
                    values(&floyd_warshall(&x, &s)),
                    "{s} {dtype} on {n} nodes"
                );
            }
        }
    }
}

#[test]
fn a_gradient_marks_one_best_walk() {
    let mut rng = Rng::new(2);
    for (n, most, missing) in [(6, 1000, 0.4), (9, 1, 0.6), (11, 0, 0.7), (8, 0, 0.0)] {
        // A toll on each edge leaves ties between paths, but no cycle of weight 0.
        for toll in [0, 1] {
            let x = (costs(&mut rng, 1, n, most, missing) + toll).unwrap().tracked();
            let (y, edges) = (closure(&x, &Semiring::MIN_PLUS).unwrap(), values(&x));
            for (at, distance) in values(&y).into_iter().enumerate() {
                let one = y.reshape([n * n]).unwrap().index(0, at).unwrap();
                let marks = values(&grad(&one, &x).unwrap());
                let used: Vec<_> = (0..n * n).filter(|&edge| marks[edge] != 0.0).collect();
                if distance == INF || at / n == at % n {
                    assert!(used.is_empty(), "the route {at} marks {used:?}");
                    continue;
                }
                assert_eq!(
                    used.iter().map(|&edge| marks[edge] * edges[edge]).sum::<f64>(),
                    distance
                );
                assert!(marks.iter().all(|&mark| mark >= 0.0 && mark.fract() == 0.0));
                for node in 0..n {
                    let leaving: f64 = marks[node * n..][..n].iter().sum();
                    let entering: f64 = marks[node..].iter().step_by(n).sum();
                    assert_eq!(
                        leaving - entering,
                        f64::from(node == at / n) - f64::from(node == at % n)
                    );
                    assert!(toll == 0 || leaving <= 1.0, "the route {at} visits {node} twice");
                }
            }
        }
    }
}

#[test]
fn gradients_match_differences() {
    let mut rng = Rng::new(3);
    let x = rng.normal(&[2, 5, 5], 1.0, F64).abs().unwrap();
    let chances = (x.neg().unwrap().exp()).unwrap();
    let sparse = rng.sprinkle(&x, &[INF], 0.5);
    for (s, x) in
        [(Semiring::MIN_PLUS, sparse), (Semiring::MAX_MIN, x), (Semiring::MAX_TIMES, chances)]
    {
        check_gradients(&[x], |x| closure(&x[0], &s));
    }
}

#[test]
fn unreachable_pairs_pass_nothing() {
    let x = tensor(&[INF, 2.0, INF, INF], &[2, 2], F32).tracked();
    let y = closure(&x, &Semiring::MIN_PLUS).unwrap();
    assert_close(
        &vjp(&y, &tensor(&[1.0, 3.0, NAN, 1.0], &[2, 2], F32), &x).unwrap(),
        &[0.0, 3.0, 0.0, 0.0],
        0.0,
    );
}

/// Whether `path`, which has cost `length` so far, can close into a negative simple cycle.
fn closes(edges: &[f64], n: usize, path: &[usize], length: f64) -> bool {
    let step = |next: usize| length + edges[path[path.len() - 1] * n + next];
    let mut onward = (0..n).filter(|next| !path.contains(next) && step(*next) < INF);
    step(path[0]) < 0.0
        || onward.any(|next| closes(edges, n, &[path, &[next]].concat(), step(next)))
}

#[test]
fn an_improving_cycle_is_an_error_that_names_a_node_on_it() {
    let (mut rng, mut refused) = (Rng::new(4), 0);
    for n in (1..=7).cycle().take(200) {
        let x = rng.integers(&[n, n], -3..=9, F64);
        let x = rng.sprinkle(&x, &[INF], 0.55);
        let guilty: Vec<_> = (0..n).filter(|&node| closes(&values(&x), n, &[node], 0.0)).collect();
        for (s, x) in
            [(Semiring::MIN_PLUS, x.to_dtype(I32).unwrap()), (Semiring::MAX_PLUS, x.neg().unwrap())]
        {
            let result = closure(&x, &s);
            assert_eq!(result.is_ok(), guilty.is_empty(), "{x}");
            if let Err(error) = result {
                let message = error.to_string();
                assert!(
                    guilty.iter().any(|node| message.contains(&format!("node {node} "))),
                    "{message} for {x}"
                );
                refused += 1;
            }
        }
    }
    assert!((100..300).contains(&refused), "{refused}");
}

#[test]
fn the_matrix_with_the_cycle_is_named() {
    let x = tensor(&[0.5, 0.5, 0.5, 0.5, 0.5, 4.0, 0.5, 0.5], &[2, 2, 2], F32);
    let error = assert_error(closure(&x, &Semiring::MAX_TIMES), &["closure", "node 1", "matrix 1"]);
    assert_eq!(error.kind(), ErrorKind::Value);
}

#[test]
fn nan_spreads_and_is_not_a_cycle() {
    let y = closure(&tensor(&[INF, NAN, 1.0, INF], &[2, 2], F32), &Semiring::MIN_PLUS).unwrap();
    assert_close(&y, &[NAN; 4], 0.0);
}

#[test]
fn only_idempotent_semirings_have_closures() {
    for (s, dtype) in &semirings(&[F32, I32, Bool]) {
        let x = elements(&mut Rng::new(5), s, &[3, 3], 1.0, *dtype);
        if ["max_plus", "min_plus", "max_times", "max_min", "boolean", "custom"].contains(&s.name())
        {
            assert_eq!(values(&closure(&x, s).unwrap()), values(&s.identity(3, *dtype).unwrap()));
        } else {
            assert_error(closure(&x, s), &["idempotent", s.name()]);
        }
    }
}
