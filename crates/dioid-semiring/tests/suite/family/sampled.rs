//! The sampling semiring.

use dioid_semiring::DType::{BF16, F32, F64};
use dioid_semiring::{Key, Semiring, Tensor, add, grad, matmul, sum, vjp};
use testkit::{FLOATS, Rng, assert_close, assert_error, bits, each_level, tensor, values, views};

use super::check::{SHAPES, SHARED, check_threads};
use crate::common::{INF, Layout, NAN};

const DRAWS: usize = 4000;

fn sampled(seed: u64) -> Semiring {
    Semiring::sampled(&Key::new(seed)).unwrap()
}

/// The gradient of the sum of all results.
fn counts(y: &Tensor, x: &Tensor) -> Tensor {
    vjp(y, &Tensor::ones(y.shape(), y.dtype()).unwrap(), x).unwrap()
}

/// `DRAWS` copies of `x`, along a new first axis.
fn copies(x: &Tensor) -> Tensor {
    x.broadcast_to([&[DRAWS], x.shape()].concat()).unwrap().tracked()
}

/// Asserts that each count is within five deviations of `DRAWS` times its mean, where a count sums
/// independent draws, and that their chi-square is as small.
#[track_caller]
fn assert_frequencies(counts: &[f64], means: &[f64]) {
    assert_eq!(counts.len(), means.len());
    let mut chi_square = 0.0;
    for (&count, &mean) in counts.iter().zip(means) {
        let want = mean * DRAWS as f64;
        assert!(
            (count - want).abs() <= 5.0 * want.sqrt() + f64::from(want > 0.0),
            "{count} for {want}"
        );
        chi_square += (count - want).powi(2) / want.max(5.0);
    }
    let cells = counts.len() as f64;
    assert!(chi_square <= cells + 5.0 * (2.0 * cells).sqrt(), "{chi_square} in {cells} cells");
}

#[test]
fn the_forward_pass_is_log() {
    let mut rng = Rng::new(1);
    for (shapes, dtype) in SHAPES.into_iter().flat_map(|shapes| FLOATS.map(|dtype| (shapes, dtype)))
    {
        let [a, b] = shapes.map(|shape| {
            let x = rng.normal(shape, 30.0, dtype);
            rng.sprinkle(&x, &[-INF, -INF, -INF, -INF, INF, NAN], 0.02)
        });
        let [got, want] = [sampled(1), Semiring::LOG]
            .map(|s| (matmul(&a, &b, &s).unwrap(), sum(&a, -1, &s).unwrap()));
        assert_eq!((got.0.shape(), bits(&got.0)), (want.0.shape(), bits(&want.0)));
        assert_close(&got.1, &values(&want.1), if dtype == dtype.wide() { 2e-5 } else { 1e-2 });
    }
}

#[test]
fn each_output_sends_its_cotangent_to_one_whole_term() {
    let mut rng = Rng::new(2);
    for (shapes, dtype) in SHAPES.into_iter().zip(FLOATS.into_iter().cycle()) {
        let both = shapes.map(|shape| {
            let x = rng.normal(shape, 1.0, dtype);
            views(&rng.sprinkle(&x, &[-INF], 0.3)).swap_remove(rng.below(5)).tracked()
        });
        let (y, layout) =
            (matmul(&both[0], &both[1], &sampled(2)).unwrap(), Layout::new(shapes[0], shapes[1]));
        let ([a, b], results) = (both.each_ref().map(values), values(&y));
        for at in (0..y.len()).step_by(1 + y.len() / 20) {
            let g: Vec<_> = (0..y.len()).map(|i| if i == at { 3.0 } else { 0.0 }).collect();
            let reached = vjp(&y, &tensor(&g, y.shape(), dtype), &both).unwrap().map(|gradient| {
                values(&gradient)
                    .into_iter()
                    .enumerate()
                    .filter(|&(_, g)| g != 0.0)
                    .collect::<Vec<_>>()
            });
            let mut terms = (0..layout.depth)
                .map(|p| layout.places(at, p))
                .filter(|&[i, j]| a[i] + b[j] > -INF);
            let whole = terms.any(|places| reached == places.map(|place| vec![(place, 3.0)]));
            assert!(
                whole || (results[at] == -INF && reached == [[], []]),
                "{shapes:?}: {reached:?}"
            );
        }
    }
}

#[test]
fn a_sum_draws_from_the_softmax() {
    let mut rng = Rng::new(3);
    for (len, offset, dtype) in [(2, 0, F32), (5, -100_000, F64), (37, 1000, F32), (19, 0, BF16)] {
        let scores = (rng.normal(&[len], 1.5, dtype) + offset).unwrap();
        let scores = Tensor::concat(
            &[tensor(&[-INF], &[1], dtype), scores, tensor(&[-INF], &[1], dtype)],
            0,
        )
        .unwrap();
        let (x, want) =
            (copies(&scores), values(&scores.to_dtype(F64).unwrap().softmax(0).unwrap()));
        for (view, axis) in [(x.clone(), 1), (x.transpose(0, 1).unwrap(), 0)] {
            let drawn = counts(&sum(&view, axis, &sampled(3)).unwrap(), &x).to_dtype(F64).unwrap();
            assert_eq!(values(&drawn.sum(1).unwrap()), [1.0; DRAWS]);
            assert_frequencies(&values(&drawn.sum(0).unwrap()), &want);
        }
    }
}

#[test]
fn an_addition_draws_for_each_broadcast_element() {
    let a = tensor(&[0.0, 1.0, -2.0], &[3], F64).tracked();
    let y = add(&a, &Tensor::zeros([DRAWS, 1], F64).unwrap(), &sampled(4)).unwrap();
    let want: Vec<_> = values(&a).iter().map(|a| 1.0 / (1.0 + (-a).exp())).collect();
    assert_frequencies(&values(&counts(&y, &a)), &want);
}

#[test]
fn products_draw_from_the_softmax() {
    let mut rng = Rng::new(5);
    // The row and the column peak at different terms, far above the rest.
    let apart = tensor(&[200.0, 0.0, 0.0, 0.0, -200.0], &[5], F32);
    let a = (rng.normal(&[2, 5], 1.0, F32) + &apart).unwrap().tracked();
    let b = (rng.normal(&[5, 3], 1.0, F32) - apart.unsqueeze(1)).unwrap().tracked();
    let y = matmul(&a, &b, &Semiring::LOG).unwrap();
    let want = [&a, &b].map(|x| values(&counts(&y, x)));
    for both in [[copies(&a), copies(&b)], [copies(&a), b.clone()], [a.clone(), copies(&b)]] {
        let y = matmul(&both[0], &both[1], &sampled(5)).unwrap();
        for (side, shape) in [a.shape(), b.shape()].into_iter().enumerate() {
            assert_frequencies(
                &values(&counts(&y, &both[side]).sum_to(shape).unwrap()),
                &want[side],
            );
        }
    }
}

#[test]
fn a_path_through_products_is_an_exact_sample() {
    let (steps, keys) = (Rng::new(6).normal(&[3, 2, 2], 0.7, F64), Key::new(6).split(4).unwrap());
    let (x, semiring) =
        (copies(&steps), |step| Semiring::sampled(&keys.index(step).unwrap()).unwrap());
    let mut reach = Semiring::LOG.one([1, 2], F64).unwrap();
    for step in 0..3 {
        reach = matmul(&reach, &x.index(1, step).unwrap(), &semiring(step)).unwrap();
    }
    let edges = |path: usize| (0..3).map(move |step| 4 * step + (path >> (2 - step) & 3));
    let (scores, mut seen) = (values(&steps), [0.0; 16]);
    for sample in values(&counts(&sum(&reach, -1, &semiring(3)).unwrap(), &x)).chunks(12) {
        assert_eq!(sample.iter().sum::<f64>(), 3.0);
        seen[(0..16).find(|&path| edges(path).all(|edge| sample[edge] == 1.0)).expect("a path")] +=
            1.0;
    }
    let totals: Vec<f64> = (0..16).map(|path| edges(path).map(|edge| scores[edge]).sum()).collect();
    assert_frequencies(&seen, &values(&tensor(&totals, &[16], F64).softmax(0).unwrap()));
}

#[test]
fn draws_depend_on_the_key_and_the_index_alone() {
    let mut rng = Rng::new(7);
    let (a, b) = (rng.normal(&[3, 9, 37], 1.0, F32), rng.normal(&[37, 18], 1.0, F32));
    let draw = |a: &Tensor, b: &Tensor, seed| {
        let a = a.tracked();
        bits(&counts(&matmul(&a, b, &sampled(seed)).unwrap(), &a))
    };
    let want = draw(&a, &b, 1);
    each_level(|| {
        assert!(views(&a).iter().zip(views(&b)).all(|(a, b)| draw(a, &b, 1) == want));
        assert!(draw(&a, &b.broadcast_to([3, 37, 18]).unwrap(), 1) == want);
    });
    assert!(draw(&a, &b, 2) != want);
    for shapes in SHARED {
        let [a, b] = shapes.map(|shape| rng.normal(shape, 1.0, F32));
        check_threads(&sampled(7), &a, &b);
    }
}

#[test]
fn infinite_outputs_pass_nothing() {
    let x = tensor(&[-INF, -INF, INF, 0.0, -INF, 2.0], &[3, 2], F32).tracked();
    let y = sum(&x, 1, &sampled(8)).unwrap();
    assert_eq!(values(&y), [-INF, INF, 2.0]);
    let gradient = vjp(&y, &tensor(&[NAN, INF, 5.0], &[3], F32), &x).unwrap();
    assert_eq!(values(&gradient), [0.0, 0.0, 0.0, 0.0, 0.0, 5.0]);
    let last = y.index(0, 2).unwrap();
    assert_eq!(values(&grad(&last, &x).unwrap()), [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn a_batch_of_keys_is_refused() {
    assert_error(Semiring::sampled(&Key::new(1).split(3).unwrap()), &["key", "[3]"]);
}

#[test]
fn two_products_with_one_key_in_a_backward_pass_are_an_error() {
    let x = Rng::new(9).normal(&[3, 3], 1.0, F32).tracked();
    let (square, other) = (matmul(&x, &x, &sampled(1)).unwrap(), sum(&x, 0, &sampled(1)).unwrap());
    let total = |seed| sum(&square, 0, &sampled(seed)).unwrap().sum_all().unwrap();
    let words = ["grad", "2 sampled", "the key 1", "Key::split"];
    assert_error(grad(&total(1), &x), &words);
    assert_error(grad(&(&square + &other).unwrap().sum_all().unwrap(), &x), &words);

    // Only the products that the pass goes through count.
    assert_eq!(values(&counts(&other, &x)).iter().sum::<f64>(), 3.0);
    assert_eq!(values(&grad(&total(1), &square).unwrap()).iter().sum::<f64>(), 3.0);
    let distinct = total(2);
    assert_eq!(bits(&grad(&distinct, &x).unwrap()), bits(&grad(&distinct, &x).unwrap()));
}
