//! Constants, elementwise operations, inner products and powers, in every semiring.

use dioid_semiring::DType::{self, BF16, Bool, F16, F32, F64, I32, I64};
use dioid_semiring::{Key, Result, Semiring, Tensor, add, dot, matmul, mul, power, sum, vjp};
use testkit::{DTYPES, Rng, assert_close, assert_error, bits, check_gradients, tensor, values};

use super::algebras::{MAX_PLUS, RELATIONS, Tempered};
use super::kmax::sorted;
use crate::common::{INF, NAN};

/// Every kind of semiring, with each dtype among `dtypes` that it takes.
pub fn semirings(dtypes: &[DType]) -> Vec<(Semiring, DType)> {
    use Semiring as S;
    let all = [
        S::REAL,
        S::LOG,
        S::MAX_PLUS,
        S::MIN_PLUS,
        S::MAX_TIMES,
        S::MAX_MIN,
        S::BOOLEAN,
        S::ENTROPY,
        S::CROSS_ENTROPY,
        S::KL,
        S::kmax(1).unwrap(),
        S::kmax(3).unwrap(),
        S::sampled(&Key::new(1)).unwrap(),
        S::custom(MAX_PLUS),
        S::custom(Tempered(0.5)),
        S::custom(RELATIONS),
    ];
    let pairs =
        all.iter().flat_map(|semiring| dtypes.iter().map(|&dtype| (semiring.clone(), dtype)));
    pairs.filter(|(semiring, dtype)| semiring.zero([], *dtype).is_ok()).collect()
}

/// `shape` after the semiring's component axis.
pub fn shaped(semiring: &Semiring, shape: &[usize]) -> Vec<usize> {
    [semiring.components().as_slice(), shape].concat()
}

/// Ordinary elements, of which about `holes` are the zero.
pub fn elements(
    rng: &mut Rng,
    semiring: &Semiring,
    shape: &[usize],
    holes: f64,
    dtype: DType,
) -> Tensor {
    let whole = &shaped(semiring, shape);
    let x = match semiring.name() {
        _ if !dtype.is_float() => {
            rng.integers(whole, 0..if dtype == Bool { 2 } else { 1 << 16 }, dtype)
        }
        "max_times" => rng.normal(whole, 1.0, dtype).abs().unwrap(),
        "kmax" => sorted(&rng.normal(whole, 1.0, dtype)),
        _ => rng.normal(whole, 1.0, dtype),
    };
    let hidden = rng.sprinkle(&Tensor::zeros(shape, Bool).unwrap(), &[1.0], holes);
    hidden.select(semiring.zero(shape, dtype), x).unwrap()
}

#[track_caller]
fn assert_same(got: &Tensor, want: &Tensor, semiring: &Semiring) {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{semiring}");
    let tolerance = match got.dtype() {
        F64 => 1e-12,
        F32 => 2e-5,
        F16 | BF16 => 1e-2,
        _ => 0.0,
    };
    assert_close(got, &values(want), tolerance);
}

/// Asserts that two functions agree, gradients included, with NaN cotangents at infinite results.
fn assert_equivalent(both: &[Tensor; 2], semiring: &Semiring, [got, want]: [Result<Tensor>; 2]) {
    let (got, want) = (got.unwrap(), want.unwrap());
    assert_same(&got, &want, semiring);
    if got.is_tracked() && !values(&got).iter().any(|y| y.is_nan()) {
        let mut g = Rng::new(1).normal(got.shape(), 1.0, got.dtype());
        if !["custom", "tempered"].contains(&semiring.name()) {
            g = got.is_finite().unwrap().select(g, NAN).unwrap();
        }
        let [got, want] = [got, want].map(|y| vjp(&y, &g, both).unwrap());
        (0..2).for_each(|side| assert_same(&got[side], &want[side], semiring));
    }
}

/// Checks `add` against a sum of two terms, and `mul` against a product of one, for `[.., m, 1]` and `[.., 1, n]`.
fn check_elementwise(a: &Tensor, b: &Tensor, s: &Semiring) {
    let both @ [a, b] = &[a.tracked(), b.tracked()];
    assert_equivalent(both, s, [mul(a, b, s), matmul(a, b, s)]);
    if s.name() != "sampled" {
        let got = add(a, b, s).unwrap();
        let terms = [a, b]
            .map(|x| x.to_dtype(x.dtype().wide()).unwrap().broadcast_to(got.shape()).unwrap());
        let want = sum(&Tensor::stack(&terms, -1).unwrap(), -1, s).unwrap().to_dtype(a.dtype());
        assert_equivalent(both, s, [Ok(got), want]);
    }
}

#[test]
fn constants_are_those_of_the_definitions() {
    let table: [(Semiring, &[f64], &[f64]); 12] = [
        (Semiring::REAL, &[0.0], &[1.0]),
        (Semiring::LOG, &[-INF], &[0.0]),
        (Semiring::MAX_PLUS, &[-INF], &[0.0]),
        (Semiring::MIN_PLUS, &[INF], &[0.0]),
        (Semiring::MAX_TIMES, &[0.0], &[1.0]),
        (Semiring::MAX_MIN, &[-INF], &[INF]),
        (Semiring::BOOLEAN, &[0.0], &[1.0]),
        (Semiring::ENTROPY, &[-INF, 0.0], &[0.0; 2]),
        (Semiring::CROSS_ENTROPY, &[-INF, -INF, 0.0], &[0.0; 3]),
        (Semiring::KL, &[-INF, -INF, 0.0], &[0.0; 3]),
        (Semiring::kmax(3).unwrap(), &[-INF; 3], &[0.0, -INF, -INF]),
        (Semiring::sampled(&Key::new(1)).unwrap(), &[-INF], &[0.0]),
    ];
    for (s, zero, one) in table {
        let dtype = if s == Semiring::BOOLEAN { Bool } else { BF16 };
        assert_eq!(values(&s.zero([], dtype).unwrap()), zero, "{s}");
        assert_eq!(values(&s.one([1, 1], dtype).unwrap()), one, "{s}");
        assert_eq!(s.zero([2, 0, 5], dtype).unwrap().shape(), shaped(&s, &[2, 0, 5]));
    }
}

#[test]
fn the_identity_changes_nothing() {
    let mut rng = Rng::new(1);
    for (s, dtype) in &semirings(&DTYPES) {
        for n in [0, 1, 3, 18] {
            let (identity, x) =
                (s.identity(n, *dtype).unwrap(), elements(&mut rng, s, &[2, n, n], 0.2, *dtype));
            assert_eq!(identity.shape(), shaped(s, &[n, n]));
            assert_same(&matmul(&identity, &x, s).unwrap(), &x, s);
            assert_same(&matmul(&x, &identity, s).unwrap(), &x, s);
        }
    }
}

#[test]
fn scores_lift_and_results_read() {
    let (x, u) = (tensor(&[1.0, 2.0], &[2], F32).tracked(), tensor(&[3.0, 4.0], &[2], F32));
    let lifts: [(_, _, &[f64], &[f64]); 5] = [
        (Semiring::LOG, 1, &[1.0, 2.0], &[1.0, 2.0]),
        (Semiring::ENTROPY, 1, &[1.0, 2.0, 0.0, 0.0], &[0.0; 2]),
        (Semiring::KL, 2, &[1.0, 2.0, 3.0, 4.0, 0.0, 0.0], &[0.0; 2]),
        (Semiring::kmax(1).unwrap(), 1, &[1.0, 2.0], &[1.0, 2.0]),
        (Semiring::kmax(2).unwrap(), 1, &[1.0, 2.0, -INF, -INF], &[1.0, -INF, 2.0, -INF]),
    ];
    for (s, scores, lifted, read) in lifts {
        let mut both = [s.lift(&x), s.lift_pair(&x, &u)];
        both.rotate_left(scores - 1);
        let [y, other] = both;
        assert_error(other, &[s.name(), "lift"]);
        let y = y.unwrap();
        assert_eq!((&values(&y)[..], &values(&s.read(&y).unwrap())[..]), (lifted, read), "{s}");
        assert_eq!(values(&vjp(&y, &y.detach(), &x).unwrap()), [1.0, 2.0]);
    }
}

#[test]
fn elementwise_operations_agree_with_products_and_sums() {
    let mut rng = Rng::new(2);
    for (s, dtype) in &semirings(&DTYPES) {
        // A product of the expectation semirings drops the `h` of a term that is left out, and `mul` adds it.
        let holes = if s.name().contains("entropy") || s.name() == "kl" { 0.0 } else { 0.3 };
        let [a, b] =
            [[2, 5, 1], [1, 1, 19]].map(|shape| elements(&mut rng, s, &shape, holes, *dtype));
        check_elementwise(&a, &b, s);
    }
}

#[test]
fn elementwise_operations_follow_the_rules_for_special_values() {
    for (s, dtype) in &semirings(&[F32, F64, BF16]) {
        if ["real", "custom", "tempered"].contains(&s.name())
            || s.components().is_some() && s.name() != "kmax"
        {
            continue;
        }
        for last in [2.0, NAN] {
            let mut all = vec![0.0, 1.0, INF, 3e38, last];
            all.extend([-INF, -1.0].iter().filter(|_| *s != Semiring::MAX_TIMES));
            let [a, b] = [[all.len(), 1], [1, all.len()]]
                .map(|shape| s.lift(&tensor(&all, &shape, *dtype)).unwrap());
            check_elementwise(&a, &b, s);
        }
    }
}

#[test]
fn the_zero_of_an_expectation_semiring_annihilates() {
    let (a, b) = (tensor(&[-INF, 1.0], &[2], F32).tracked(), tensor(&[INF, 2.0], &[2], F32));
    let y = mul(&a, &b, &Semiring::ENTROPY).unwrap();
    assert_eq!(values(&y), [-INF, 3.0]);
    assert_eq!(values(&vjp(&y, &tensor(&[NAN, 1.0], &[2], F32), &a).unwrap()), [0.0, 1.0]);
}

#[test]
fn batch_axes_align_after_the_component_axis() {
    let mut rng = Rng::new(3);
    for (s, dtype) in &semirings(&[F64, I32, Bool]) {
        for shapes in [[&[3, 3][..], &[3]], [&[], &[2, 3]], [&[], &[]], [&[0, 3], &[1]]] {
            let [a, b] = shapes.map(|shape| elements(&mut rng, s, shape, 0.2, *dtype));
            let rank = a.rank().max(b.rank());
            let [left, right] = [0, 1].map(|side| {
                let x = [&a, &b][side];
                x.reshape(shaped(s, &[&vec![1; rank - x.rank()], shapes[side]].concat())).unwrap()
            });
            for f in [add, mul] {
                assert_same(&f(&a, &b, s).unwrap(), &f(&left, &right, s).unwrap(), s);
            }
        }
    }
}

#[test]
fn an_inner_product_sums_elementwise_products() {
    let mut rng = Rng::new(4);
    for (s, dtype) in &semirings(&[F32, F64, I32, I64, Bool]) {
        for shapes in [[&[19][..], &[19]], [&[2, 1, 5], &[3, 5]], [&[4], &[2, 4]], [&[2, 0], &[0]]]
        {
            let both @ [a, b] =
                &shapes.map(|shape| elements(&mut rng, s, shape, 0.2, *dtype).tracked());
            assert_equivalent(both, s, [dot(a, b, s), sum(&mul(a, b, s).unwrap(), -1, s)]);
        }
    }
}

#[test]
fn a_power_is_a_repeated_product() {
    let mut rng = Rng::new(5);
    for (s, dtype) in
        semirings(&[F64, I32, I64, Bool]).iter().filter(|(s, _)| s.name() != "sampled")
    {
        for shape in [&[2, 4, 4][..], &[1, 1], &[0, 0], &[0, 2, 2]] {
            let x = elements(&mut rng, s, shape, 0.3, *dtype);
            let identity = s.identity(shape[shape.len() - 1], *dtype).unwrap();
            let aligned = [&vec![1; shape.len() - 2], &shape[shape.len() - 2..]].concat();
            let mut want =
                identity.reshape(shaped(s, &aligned)).unwrap().broadcast_to(x.shape()).unwrap();
            for exponent in 0..12 {
                assert_same(&power(&x, exponent, s).unwrap(), &want, s);
                want = matmul(&want, &x, s).unwrap();
            }
        }
    }
}

#[test]
fn powers_have_gradients() {
    let mut rng = Rng::new(6);
    for s in [Semiring::REAL, Semiring::LOG, Semiring::MIN_PLUS, Semiring::KL] {
        for exponent in [0, 1, 6] {
            check_gradients(&[elements(&mut rng, &s, &[2, 2, 2], 0.0, F64)], |x| {
                power(&x[0], exponent, &s)
            });
        }
    }
}

#[test]
fn a_16_bit_power_is_rounded_once() {
    let x = Rng::new(7).normal(&[5, 5], 1.0, BF16);
    let wide = power(&x.to_dtype(F32).unwrap(), 27, &Semiring::LOG).unwrap();
    assert_eq!(bits(&power(&x, 27, &Semiring::LOG).unwrap()), bits(&wide.to_dtype(BF16).unwrap()));
}

#[test]
fn the_largest_exponent_is_reached_by_squaring() {
    for (s, dtype) in &semirings(&[F32, I64, Bool]) {
        // A rotation of three nodes, and 3 divides the exponent.
        let identity = s.identity(3, *dtype).unwrap();
        let parts = [identity.slice(-1, 1..).unwrap(), identity.slice(-1, ..1).unwrap()];
        let result = power(&Tensor::concat(&parts, -1).unwrap(), u64::MAX, s);
        if s.name() == "sampled" {
            assert_error(result, &["power", "key"]);
        } else {
            assert_same(&result.unwrap(), &identity, s);
        }
    }
}
