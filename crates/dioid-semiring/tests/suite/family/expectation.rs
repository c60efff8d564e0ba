//! Entropy, cross-entropy and KL.

use dioid_semiring::DType::{self, BF16, F32, F64};
use dioid_semiring::{Semiring, Tensor, matmul, sum, vjp};
use testkit::{FLOATS, Rng, assert_close, check_gradients, tensor, values};

use super::check::{
    Factors, Model, Outcome, SHARED, check_product, check_product_with, check_shapes, check_sums,
    check_threads, check_views, plus,
};
use crate::common::{INF, NAN, Near};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Entropy,
    CrossEntropy,
    Kl,
}
use Kind::*;

const KINDS: [Kind; 3] = [Entropy, CrossEntropy, Kl];

/// The log sum of one component's terms.
struct Softmax {
    terms: Vec<f64>,
    total: f64,
    logs: Vec<f64>,
    /// How far rounding the terms may move a weight's logarithm.
    moved: f64,
}

impl Softmax {
    fn new(factors: &Factors, component: usize, epsilon: f64) -> Self {
        let pairs = factors[0][component].iter().zip(&factors[1][component]);
        let terms: Vec<_> = pairs.map(|(&a, &b)| plus(a, b, true)).collect();
        let top = terms.iter().fold(-INF, |top, &t| if t > top || t.is_nan() { t } else { top });
        let rest = terms.iter().map(|term| (term - top).exp()).sum::<f64>().ln();
        let logs = terms.iter().map(|term| (term - top) - rest).collect();
        let moved = Some(2.0 * epsilon * top.abs()).filter(|&moved| moved < 0.1).unwrap_or(INF);
        Self { terms, total: if top.is_finite() { top + rest } else { top }, logs, moved }
    }

    fn live(&self) -> impl Iterator<Item = usize> {
        (0..self.terms.len()).filter(|&k| self.total.is_finite() && self.terms[k] > -INF)
    }

    fn weight(&self, k: usize, tolerance: f64) -> Near {
        let value = self.logs[k].exp();
        Near { value, error: tolerance + value.max(1e-300) * self.moved }
    }
}

/// Gives a term's derivative to both of its factors.
fn pass(outcome: &mut Outcome, component: usize, k: usize, derivative: Near) {
    outcome.derivatives.extend([0, 1].map(|side| ([side, component, k], derivative)));
}

impl Kind {
    /// The elements whose components are `x`, `u` unless this is entropy, and `h`.
    fn element(self, [x, u, h]: [Tensor; 3]) -> Tensor {
        let parts = if self == Entropy { vec![x, h] } else { vec![x, u, h] };
        Tensor::stack(&parts, 0).unwrap()
    }

    fn expectation(
        self,
        factors: &Factors,
        [p, q]: [&Softmax; 2],
        [epsilon, tolerance]: [f64; 2],
    ) -> Outcome {
        let last = factors[0].len() - 1;
        let h = |k: usize| factors[0][last][k] + factors[1][last][k];
        let dead =
            |value| Outcome { y: Near { value, error: 0.0 }, dead: true, derivatives: vec![] };
        if p.total.is_nan() || q.total.is_nan() || p.live().any(|k| h(k).is_nan()) {
            return dead(NAN);
        } else if p.total == -INF {
            return dead(0.0);
        } else if p.live().any(|k| h(k) == INF || q.terms[k] == -INF) {
            return dead(INF);
        }
        let cost = |k| h(k) - q.logs[k] + if self == Kl { p.logs[k] } else { 0.0 };
        let mean = |f: &dyn Fn(usize) -> f64| {
            p.live().map(|k| p.logs[k].exp().max(1e-300) * f(k)).sum::<f64>()
        };
        let value = mean(&cost);
        // What rounding a term's own scores does to its share of the result.
        let moved = |k: usize| {
            p.moved * ((cost(k) - value).abs() + 2.0) + q.moved + epsilon * q.terms[k].abs()
        };
        let error = tolerance * mean(&|k| cost(k).abs()).max(1.0) + mean(&moved);
        let mut outcome = Outcome { y: Near { value, error }, ..Outcome::default() };
        for k in p.live() {
            let weight = p.weight(k, tolerance);
            let error = tolerance
                + weight.value.max(1e-300) * (error + moved(k) + tolerance * cost(k).abs());
            pass(&mut outcome, 0, k, Near { value: weight.value * (cost(k) - value), error });
            pass(&mut outcome, last, k, weight);
            if self != Entropy {
                pass(&mut outcome, 1, k, Near { value: -weight.value, ..weight });
            }
        }
        for k in q.live().filter(|_| self != Entropy) {
            pass(&mut outcome, 1, k, q.weight(k, tolerance));
        }
        outcome
    }
}

impl Model for Kind {
    fn semiring(&self) -> Semiring {
        [Semiring::ENTROPY, Semiring::CROSS_ENTROPY, Semiring::KL][*self as usize].clone()
    }

    fn operand(&self, rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
        self.element([2.0, 2.0, 1.0].map(|scale| rng.normal(shape, scale, dtype)))
    }

    fn output(&self, factors: &Factors, double: bool) -> Vec<Outcome> {
        let precision @ [epsilon, tolerance] =
            if double { [f64::EPSILON, 2e-13] } else { [f32::EPSILON.into(), 2e-5] };
        let sums: Vec<_> =
            (0..factors[0].len() - 1).map(|c| Softmax::new(factors, c, epsilon)).collect();
        let log = |(component, sum): (usize, &Softmax)| {
            let y = Near { value: sum.total, error: tolerance * sum.total.abs().max(1.0) };
            let mut outcome = Outcome { y, dead: !y.value.is_finite(), derivatives: vec![] };
            sum.live().for_each(|k| pass(&mut outcome, component, k, sum.weight(k, tolerance)));
            outcome
        };
        let last = self.expectation(factors, [&sums[0], &sums[sums.len() - 1]], precision);
        sums.iter().enumerate().map(log).chain([last]).collect()
    }
}

type MakeComponents<'a> = dyn Fn(&mut Rng, &[usize], DType) -> [Tensor; 3] + 'a;

/// Checks products and sums of the components that `make` gives for a shape.
fn check_made(dtypes: &[DType], make: &MakeComponents<'_>) {
    let mut rng = Rng::new(7);
    for (kind, &dtype) in KINDS.into_iter().flat_map(|kind| dtypes.iter().map(move |d| (kind, d))) {
        for shapes in [[&[2, 9, 3][..], &[3, 18]], [&[7, 37], &[37, 9]]] {
            let [a, b] = shapes.map(|shape| kind.element(make(&mut rng, shape, dtype)));
            check_product(&kind, &a, &b);
            check_sums(&kind, &b);
        }
    }
}

fn normals(rng: &mut Rng, shape: &[usize], dtype: DType) -> [Tensor; 3] {
    [(); 3].map(|()| rng.normal(shape, 2.0, dtype))
}

#[test]
fn every_shape_and_dtype_follows_the_definition() {
    KINDS.iter().for_each(|kind| FLOATS.into_iter().for_each(|dtype| check_shapes(kind, dtype)));
}

#[test]
fn views_follow_the_definition() {
    [(Entropy, F32), (CrossEntropy, BF16), (Kl, F64)]
        .iter()
        .for_each(|(kind, dtype)| check_views(kind, *dtype));
}

#[test]
fn large_products_follow_the_definition() {
    let mut rng = Rng::new(1);
    for (kind, scale, shapes) in [
        (Entropy, 1, [[70, 40], [40, 67]]),
        (Kl, 20, [[20, 270], [270, 35]]),
        (Kl, 1, [[2, 8300], [8300, 3]]),
    ] {
        let [a, b] = shapes.map(|shape| (kind.operand(&mut rng, &shape, F32) * scale).unwrap());
        check_product(&kind, &a, &b);
    }
}

#[test]
fn a_term_that_is_left_out_may_hold_anything() {
    for share in [0.1, 0.6, 1.0] {
        check_made(&[F32, F64, BF16], &|rng, shape, dtype| {
            let [x, u, h] = normals(rng, shape, dtype);
            let x = rng.sprinkle(&x, &[-INF], share);
            let (holes, garbage) =
                (x.eq(-INF).unwrap(), rng.sprinkle(&h, &[NAN, INF, -INF, 1e30], 0.8));
            let u = holes.select(rng.sprinkle(&u, &[-INF], 0.5), u).unwrap();
            [x, u, holes.select(garbage, h).unwrap()]
        });
    }
}

#[test]
fn a_forbidden_term_makes_the_result_infinite_however_unlikely() {
    for (component, special) in [(1, -INF), (2, INF)] {
        check_made(&[F32, F64], &|rng, shape, dtype| {
            let mut parts = normals(rng, shape, dtype);
            parts[0] = rng.sprinkle(&parts[0], &[-INF, -100.0, -1e4], 0.4);
            parts[component] = rng.sprinkle(&parts[component], &[special], 0.03);
            parts
        });
    }
    check_made(&[F32], &|rng, shape, dtype| {
        let [x, u, h] = normals(rng, shape, dtype);
        [rng.sprinkle(&x, &[-INF], 0.6), rng.sprinkle(&u, &[-INF], 0.6), h]
    });
}

#[test]
fn nan_spreads_along_its_row_or_column() {
    for component in 0..3 {
        check_made(&[F32, F64], &|rng, shape, dtype| {
            let mut parts = normals(rng, shape, dtype);
            parts[0] = rng.sprinkle(&parts[0], &[-INF], 0.5);
            parts[component] = rng.sprinkle(&parts[component], &[NAN], 0.02);
            parts
        });
    }
}

#[test]
fn wide_ranges_lose_no_accuracy() {
    for scales in [
        [10.0; 2],
        [30.0; 2],
        [100.0; 2],
        [300.0; 2],
        [1e4; 2],
        [1.0, 100.0],
        [30.0, 1.0],
        [30.0, 1e4],
    ] {
        check_made(&[F32, F64], &|rng, shape, dtype| {
            [scales[0], scales[1], 1.0].map(|scale| rng.normal(shape, scale, dtype))
        });
    }
}

#[test]
fn masks_are_ordinary_numbers() {
    for (mask, masked) in
        [-1e4, -1e5, -1e30].into_iter().flat_map(|mask| [0..1, 1..2, 0..2].map(|m| (mask, m)))
    {
        check_made(&[F32, F64], &|rng, shape, dtype| {
            let mut parts = normals(rng, shape, dtype);
            let hidden = rng.normal(shape, 1.0, dtype).gt(0.9).unwrap();
            parts[masked.clone()].iter_mut().for_each(|x| *x = hidden.select(mask, &*x).unwrap());
            parts
        });
    }
}

#[test]
fn a_distribution_has_no_divergence_from_itself() {
    for scale in [1.0, 10.0, 30.0, 1e3] {
        check_made(&[F32], &|rng, shape, dtype| {
            let x = rng.normal(shape, scale, dtype);
            [x.clone(), x.clone(), x.zeros_like()]
        });
    }
}

#[test]
fn large_costs_lose_no_accuracy() {
    for scale in [100.0, 1e4, 1e30] {
        check_made(&[F32, F64], &|rng, shape, dtype| {
            [3.0, 3.0, scale].map(|scale| rng.normal(shape, scale, dtype))
        });
    }
}

#[test]
fn costs_may_cancel_between_the_factors() {
    let mut rng = Rng::new(4);
    for (kind, size) in
        KINDS.into_iter().flat_map(|kind| [50, 1000, 30_000, 1_000_000].map(|size| (kind, size)))
    {
        for signs in [[1.0; 6], [1.0, -1.0, 1.0, -1.0, 1.0, -1.0]] {
            let offsets = (tensor(&signs, &[6], F32) * size).unwrap();
            let shifts = [
                ([30, 6], offsets.clone()),
                ([6, 30], offsets.neg().unwrap().unsqueeze(1).unwrap()),
            ];
            let [a, b] = shifts.map(|(shape, shift)| {
                let [x, u, h] = [0.1, 1.0, 1.0].map(|scale| rng.normal(&shape, scale, F32));
                kind.element([x, u, (h + shift).unwrap()])
            });
            check_product(&kind, &a, &b);
        }
    }
}

#[test]
fn huge_and_tiny_cotangents_pass() {
    let mut rng = Rng::new(5);
    for (dtype, scale) in [(F32, 1e20), (F32, 1e30), (F32, 1e-20), (F64, 1e290)] {
        for (kind, range) in KINDS.into_iter().flat_map(|kind| [(kind, 1), (kind, 12)]) {
            let [a, b] = [[9, 5], [5, 18]]
                .map(|shape| (kind.operand(&mut rng, &shape, dtype) * range).unwrap());
            check_product_with(&kind, &a, &b, scale);
        }
    }
}

#[test]
fn infinite_scores_behave_as_in_log() {
    let mut rng = Rng::new(6);
    for kind in KINDS {
        let both = [[9, 4], [4, 18]].map(|shape| {
            let [x, u, h] = normals(&mut rng, &shape, F64);
            kind.element([
                rng.sprinkle(&x, &[INF, -INF], 0.2),
                rng.sprinkle(&u, &[INF, -INF], 0.2),
                h,
            ])
            .tracked()
        });
        let y = matmul(&both[0], &both[1], &kind.semiring()).unwrap();
        for component in 0..y.shape()[0] - 1 {
            let [a, b, got] = [&both[0], &both[1], &y].map(|x| x.index(0, component).unwrap());
            let want = matmul(&a, &b, &Semiring::LOG).unwrap();
            assert_close(&got, &values(&want), 1e-13);
            let [got, want] = [got, want].map(|y| vjp(&y, &y.detach(), &both).unwrap());
            (0..2).for_each(|side| assert_close(&got[side], &values(&want[side]), 1e-12));
        }
    }
}

#[test]
fn gradients_match_differences() {
    let mut rng = Rng::new(8);
    for kind in KINDS {
        let semiring = &kind.semiring();
        let both = [&[2, 2, 3][..], &[3, 2]].map(|shape| kind.operand(&mut rng, shape, F64));
        check_gradients(&both, |x| matmul(&x[0], &x[1], semiring));
        check_gradients(&both[..1], |x| sum(&x[0], 2, semiring));
    }
}

#[test]
fn bits_do_not_depend_on_threads() {
    let mut rng = Rng::new(9);
    for (shapes, (kind, scale)) in
        SHARED.into_iter().flat_map(|s| [(s, (Entropy, 1)), (s, (Kl, 25))])
    {
        let [a, b] = shapes.map(|shape| (kind.operand(&mut rng, shape, F32) * scale).unwrap());
        check_threads(&kind.semiring(), &a, &b);
    }
}

#[test]
fn a_chain_of_products_matches_enumeration() {
    let mut rng = Rng::new(10);
    let [p, q] = [(); 2].map(|()| rng.normal(&[3, 3, 3], 1.5, F64));
    let p = rng.sprinkle(&p, &[-INF], 0.2);
    let [log_p, log_q] = [&p, &q].map(values).map(|steps| {
        let score =
            |path: usize| (0..3).map(|t| steps[9 * t + path / 3usize.pow(2 - t as u32) % 9]).sum();
        let scores: Vec<f64> = (0..81).map(score).collect();
        let total = scores.iter().map(|score| score.exp()).sum::<f64>().ln();
        scores.iter().map(|score| score - total).collect::<Vec<_>>()
    });
    for (kind, [of_p, of_q]) in
        [(Entropy, [-1.0, 0.0]), (CrossEntropy, [0.0, -1.0]), (Kl, [1.0, -1.0])]
    {
        let semiring = &kind.semiring();
        let steps = if kind == Entropy { semiring.lift(&p) } else { semiring.lift_pair(&p, &q) };
        let steps = steps.unwrap().unbind(1).unwrap();
        let all =
            steps.into_iter().reduce(|all, step| matmul(&all, &step, semiring).unwrap()).unwrap();
        let total = sum(&sum(&all, 1, semiring).unwrap(), 1, semiring).unwrap();
        let paths = log_p.iter().zip(&log_q).filter(|(p, _)| p.is_finite());
        let want = paths.map(|(p, q)| p.exp() * (of_p * p + of_q * q)).sum();
        assert_close(&semiring.read(&total).unwrap(), &[want], 1e-12);
    }
}
