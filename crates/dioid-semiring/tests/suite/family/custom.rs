//! Users' own semirings.

use dioid_semiring::DType::{self, BF16, F16, F32, F64, I16, I32, I64};
use dioid_semiring::{
    Algebra, ErrorKind, Semiring, Tensor, Value, add, check_laws, closure, grad, matmul, mul,
    power, sum, vjp,
};
use testkit::{
    Rng, assert_close, assert_error, check_gradients, each_level, tensor, values, views,
};

use super::algebras::{MATRICES, MAX_PLUS, REAL, RELATIONS, SELECTIVE_MAX_PLUS, Table, Tempered};
use super::check::{
    Factors, Model, Outcome, SHAPES, SHARED, check_product, check_shapes, check_threads,
    check_views, plus,
};
use crate::common::{INF, Layout, Near};

enum Own {
    MaxPlus,
    Selective,
    Real,
    Tempered(f64),
}

impl Model for Own {
    fn semiring(&self) -> Semiring {
        match *self {
            Self::MaxPlus => Semiring::custom(MAX_PLUS),
            Self::Selective => Semiring::custom(SELECTIVE_MAX_PLUS),
            Self::Real => Semiring::custom(REAL),
            Self::Tempered(temperature) => Semiring::custom(Tempered(temperature)),
        }
    }

    fn operand(&self, rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
        rng.normal(shape, 2.0, dtype)
    }

    fn output(&self, [a, b]: &Factors, double: bool) -> Vec<Outcome> {
        let pairs = a[0].iter().zip(&b[0]).map(|(&a, &b)| [a, b]);
        let terms: Vec<_> = pairs.clone().map(|[a, b]| plus(a, b, double)).collect();
        let top = terms.iter().copied().fold(-INF, f64::max);
        let (value, derivatives): (f64, Vec<_>) = match self {
            Self::MaxPlus | Self::Selective => {
                let winner = terms.iter().position(|&term| term == top);
                (top, (0..terms.len()).map(|k| [f64::from(Some(k) == winner); 2]).collect())
            }
            Self::Real => {
                (pairs.clone().map(|[a, b]| a * b).sum(), pairs.map(|[a, b]| [b, a]).collect())
            }
            Self::Tempered(t) => {
                let y =
                    top + t * terms.iter().map(|term| ((term - top) / t).exp()).sum::<f64>().ln();
                (y, terms.iter().map(|term| [((term - y) / t).exp(); 2]).collect())
            }
        };
        let near = |value| Near { value, error: if double { 1e-10 } else { 2e-6 * value.abs() } };
        let derivatives = derivatives.into_iter().enumerate();
        let derivatives =
            derivatives.flat_map(|(k, both)| [0, 1].map(|side| ([side, 0, k], near(both[side]))));
        vec![Outcome { y: near(value), dead: false, derivatives: derivatives.collect() }]
    }
}

/// Shapes that take the blocked, thin, matrix-vector, batched and split routes.
const ROUTES: [[&[usize]; 2]; 8] = [
    [&[31, 270], &[270, 70]],
    [&[2, 70], &[70, 150]],
    [&[150, 70], &[70, 2]],
    [&[40, 300], &[300, 1]],
    [&[1, 300], &[300, 40]],
    [&[300, 2, 2], &[300, 2, 2]],
    [&[3, 8300], &[8300, 2]],
    [&[1, 13000], &[13000, 1]],
];

/// Checks products and sums of the values that `draw` makes from random bits, against plain loops.
fn check_exactly<T: Value + PartialEq + std::fmt::Debug>(algebra: Table<T>, draw: fn(u64) -> T) {
    let (semiring, mut rng) = (&Semiring::custom(algebra), Rng::new(1));
    for shapes in SHAPES.into_iter().chain(ROUTES) {
        let [a, b] = shapes.map(|shape| {
            (0..shape.iter().product()).map(|_: usize| draw(rng.word())).collect::<Vec<_>>()
        });
        let layout = Layout::new(shapes[0], shapes[1]);
        let output = |at| {
            let terms = (0..layout.depth)
                .map(|p| layout.places(at, p))
                .map(|[i, j]| algebra.mul(a[i], b[j]));
            terms.fold(algebra.zero, algebra.add)
        };
        let want: Vec<_> = (0..layout.outputs()).map(output).collect();
        let total = a.iter().copied().fold(algebra.zero, algebra.add);
        let [a, b] = [(&a, shapes[0]), (&b, shapes[1])]
            .map(|(x, shape)| views(&Tensor::from_slice(x, shape).unwrap()));
        each_level(|| {
            for (left, right) in [(0, 0), (0, 1), (1, 0), (1, 1), (4, 2)] {
                let y = matmul(&a[left], &b[right], semiring).unwrap();
                assert!(
                    y.to_vec::<T>().unwrap() == want,
                    "{shapes:?} in layouts {left} and {right}"
                );
            }
            let all = (0..a[0].rank()).try_fold(a[0].clone(), |x, _| sum(&x, 0, semiring));
            assert_eq!(all.unwrap().item::<T>().unwrap(), total, "{shapes:?}");
        });
    }
}

#[test]
fn every_shape_matches_plain_loops() {
    [F32, F16, BF16].into_iter().for_each(|dtype| check_shapes(&Own::MaxPlus, dtype));
    check_shapes(&Own::Real, F64);
    check_shapes(&Own::Tempered(0.3), F64);
    check_views(&Own::Real, F64);
    check_views(&Own::MaxPlus, F16);
}

#[test]
fn gradients_are_right_on_every_route() {
    let mut rng = Rng::new(2);
    for shapes in ROUTES {
        let [a, b] = shapes.map(|shape| rng.normal(shape, 1.0, F64));
        check_product(&Own::Real, &a, &b);
    }
}

#[test]
fn gradients_are_right_around_every_block_and_panel() {
    let mut rng = Rng::new(8);
    for (k, n) in (1..=9).chain([16, 21]).flat_map(|k| [1, 7, 8, 31, 32, 41].map(|n| (k, n))) {
        let [a, b] = [[3, k], [k, n]].map(|shape| rng.normal(&shape, 1.0, F64));
        check_product(&Own::Tempered(0.5), &a, &b);
        // Ties within a block and between blocks go to the first term.
        let [a, b] = [a, b].map(|x| rng.sprinkle(&x.to_dtype(F32).unwrap(), &[2.0], 0.5));
        check_product(&Own::MaxPlus, &a, &b);
    }
}

#[test]
fn a_selective_gradient_goes_to_the_first_winner_around_every_tile_and_run() {
    [F32, BF16].into_iter().for_each(|dtype| check_shapes(&Own::Selective, dtype));
    check_views(&Own::Selective, F32);
    let mut rng = Rng::new(9);
    for (k, n) in [1, 15, 16, 17, 41].into_iter().flat_map(|k| [1, 3, 4, 7, 16, 37].map(|n| (k, n)))
    {
        let operands = [[5, k], [k, n]].map(|shape| rng.normal(&shape, 1.0, F32));
        let [a, b] = operands.map(|x| rng.sprinkle(&x, &[2.0], 0.3));
        check_product(&Own::Selective, &a, &b);
    }
    for shapes in SHARED {
        let [a, b] = shapes.map(|shape| rng.normal(shape, 1.0, F32));
        check_threads(&Own::Selective.semiring(), &a, &b);
    }
}

#[test]
fn a_selective_sum_that_is_the_zero_or_nan_passes_no_gradient() {
    /// It has the default derivatives of ⊕.
    struct Largest;

    impl Algebra for Largest {
        type Value = f32;

        fn name(&self) -> &str {
            "largest"
        }

        fn zero(&self) -> f32 {
            f32::NEG_INFINITY
        }

        fn one(&self) -> f32 {
            0.0
        }

        fn add(&self, a: f32, b: f32) -> f32 {
            if a >= b || a.is_nan() { a } else { b }
        }

        fn mul(&self, a: f32, b: f32) -> f32 {
            a + b
        }

        fn mul_derivatives(&self, _: f32, _: f32) -> Option<[f32; 2]> {
            Some([1.0; 2])
        }

        fn is_selective(&self) -> bool {
            true
        }
    }

    let semiring = &Semiring::custom(Largest);
    let x = tensor(&[-INF, -INF, 1.0, f64::NAN, 1.0, 2.0, 3.0, 3.0], &[4, 2], F32).tracked();
    let [a, b] = [0, 1].map(|column| x.index(1, column).unwrap());
    for y in [sum(&x, 1, semiring), add(&a, &b, semiring)] {
        let gradient = grad(&y.unwrap().sum_all().unwrap(), &x).unwrap();
        assert_eq!(values(&gradient), [0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 0.0]);
    }
}

#[test]
fn a_false_claim_to_be_selective_is_an_error() {
    let semiring = &Semiring::custom(Table { selective: true, ..REAL });
    let x = tensor(&[1.0, 2.0], &[2], F64).tracked();
    assert_error(check_laws(&x, 0.0, semiring), &["a ⊕ b = a or b"]);
    assert_error(sum(&x, 0, semiring), &["is_selective", "3.0"]);
}

#[test]
fn factors_are_never_exchanged() {
    check_exactly(MATRICES, |word| (word & 0x7fff_7fff_7fff_7fff) as i64);
    check_exactly(RELATIONS, |word| (word & word >> 16 & word >> 32 & 0xffff) as i32);
}

#[test]
fn an_algebra_never_sees_padding() {
    let add =
        |a: i32, b: i32| a.checked_add(b).filter(|_| a >= 0 && b >= 0).expect("a sum of terms");
    // A sum's factors are the one and a partial sum, which may be of any size.
    let bounded = |a: i32, b: i32| {
        assert!(a == 1 || [a, b].iter().all(|x| (2..32).contains(x)), "{a} ⊗ {b} is not a term");
        a * b
    };
    check_exactly(Table::new(0, 1, add, bounded), |word| 2 + (word % 30) as i32);
}

#[test]
fn powers_and_closures_keep_the_factors_in_order() {
    let (semiring, mut rng) = (&Semiring::custom(RELATIONS), Rng::new(3));
    let bits: Vec<f64> =
        (0..16).map(|bit| f64::from(1 << bit | 1 << (bit * 7 % 16) | 1 << (15 - bit))).collect();
    let x = rng.sprinkle(&Tensor::zeros([7, 7], I32).unwrap(), &bits, 0.8);
    let mut walks = semiring.identity(7, I32).unwrap();
    for steps in 1..=9 {
        walks = matmul(&walks, &x, semiring).unwrap();
        assert_eq!(values(&power(&x, steps, semiring).unwrap()), values(&walks));
    }
    let upper = Tensor::arange(7).and_then(|nodes| nodes.unsqueeze(1)?.lt(&nodes)).unwrap();
    let acyclic = upper.select(&x, 0).unwrap();
    let walks = (0..7).map(|steps| power(&acyclic, steps, semiring).unwrap());
    let all = walks.reduce(|all, walks| add(&all, &walks, semiring).unwrap()).unwrap();
    assert_eq!(values(&closure(&acyclic, semiring).unwrap()), values(&all));
}

#[test]
fn gradients_match_differences() {
    let (semiring, mut rng) = (&Semiring::custom(Tempered(0.7)), Rng::new(4));
    let both = [&[2, 3, 3][..], &[3, 3]].map(|shape| rng.normal(shape, 1.0, F64));
    for f in [matmul, add, mul] {
        check_gradients(&both, |x| f(&x[0], &x[1], semiring));
    }
    check_gradients(&both[..1], |x| sum(&x[0], 1, semiring));
    check_gradients(&both[1..], |x| power(&x[0], 5, semiring));
}

#[test]
fn terms_that_are_the_zero_leave_gradients_finite() {
    let mut rng = Rng::new(5);
    let both = [[9, 14], [14, 41]].map(|shape| {
        let x = rng.normal(&shape, 1.0, F64);
        rng.sprinkle(&x, &[-INF], 0.6).tracked()
    });
    let [got, want] = [Semiring::custom(Tempered(1.0)), Semiring::LOG].map(|semiring| {
        let y = matmul(&both[0], &both[1], &semiring).unwrap();
        vjp(&y, &y.is_finite().unwrap().to_dtype(F64).unwrap(), &both).unwrap()
    });
    (0..2).for_each(|side| assert_close(&got[side], &values(&want[side]), 1e-12));
}

#[test]
fn a_missing_derivative_is_an_error() {
    let x = Rng::new(6).normal(&[3, 3], 1.0, F64).tracked();
    let derivative = |y: Tensor| grad(&y.sum_all().unwrap(), &x);
    for (algebra, f, method) in [
        (Table { add_derivatives: None, ..REAL }, add as fn(&_, &_, &_) -> _, "add_derivatives"),
        (Table { mul_derivatives: None, ..REAL }, mul, "mul_derivatives"),
    ] {
        let semiring = &Semiring::custom(algebra);
        for y in [f(&x, &x, semiring), matmul(&x, &x, semiring)] {
            assert_eq!(assert_error(derivative(y.unwrap()), &[method]).kind(), ErrorKind::Gradient);
        }
    }
}

#[test]
fn a_sum_of_16_bit_values_does_not_round_the_one() {
    // The product of values that are stored plus a tenth.
    let semiring =
        &Semiring::custom(Table::new(f32::NEG_INFINITY, 0.1, f32::max, |a, b| (a - 0.1) + b));
    for dtype in [F16, BF16] {
        let x = tensor(&[-1.0, 1.0 / 1024.0], &[2], dtype);
        assert_eq!(values(&sum(&x, 0, semiring).unwrap()), [1.0 / 1024.0]);
    }
}

#[test]
fn other_dtypes_are_refused() {
    let faults = [
        (Semiring::custom(Tempered(1.0)), [F32, F16, I64]),
        (Semiring::custom(MAX_PLUS), [F64, I32, DType::Bool]),
        (Semiring::custom(RELATIONS), [I64, I16, F32]),
    ];
    for (semiring, dtypes) in faults {
        for dtype in dtypes {
            let x = Tensor::zeros([2, 2], dtype).unwrap();
            assert_error(matmul(&x, &x, &semiring), &[&dtype.to_string(), semiring.name()]);
        }
    }
}

#[test]
fn bits_do_not_depend_on_threads() {
    let mut rng = Rng::new(7);
    for shapes in SHARED {
        let [a, b] = shapes.map(|shape| rng.normal(shape, 1.0, F64));
        check_threads(&Semiring::custom(REAL), &a, &b);
    }
}

#[test]
fn threads_share_the_columns_of_a_sums_gradient() {
    let x = Rng::new(1).normal(&[600, 700], 1.0, F64).tracked();
    let derivatives = |s: &Semiring| grad(&sum(&x, 0, s)?.square()?.sum_all()?, &x);
    let own = testkit::with_threads(3, || derivatives(&Semiring::custom(Tempered(1.0))).unwrap());
    assert_close(&own, &values(&derivatives(&Semiring::LOG).unwrap()), 1e-9);
}
