//! The semiring laws, and the helper that checks them.

use dioid_semiring::DType::{Bool, F32, F64, I32, I64};
use dioid_semiring::{Semiring, Tensor, check_laws};
use proptest::prelude::any;
use testkit::{Rng, assert_error, property, tensor};

use super::algebra::{elements, semirings};
use super::algebras::{MATRICES, REAL, Table};
use crate::common::{INF, NAN, repeated};

#[test]
fn every_semiring_keeps_the_laws() {
    property(12, (any::<u64>(), 1..7usize), |(seed, count)| {
        for (s, dtype) in &semirings(&[F32, F64, I32, I64, Bool]) {
            let samples = elements(&mut Rng::new(seed), s, &[count], 0.2, *dtype);
            check_laws(&samples, if *dtype == F32 { 2e-5 } else { 1e-12 }, s).unwrap();
        }
    });
}

#[test]
fn infinities_keep_the_laws() {
    let samples = tensor(&[-INF, -1.0, 0.0, 2.0, INF], &[5], F64);
    for s in [
        Semiring::LOG,
        Semiring::MAX_PLUS,
        Semiring::MIN_PLUS,
        Semiring::MAX_MIN,
        Semiring::kmax(2).unwrap(),
    ] {
        check_laws(&s.lift(&samples).unwrap(), 1e-12, &s).unwrap();
    }
    check_laws(&samples.abs().unwrap(), 0.0, &Semiring::MAX_TIMES).unwrap();
    let (p, q) = (
        tensor(&[-INF, -INF, 1.0, 2.0, 0.5], &[5], F64),
        tensor(&[-INF, 1.0, -INF, 0.0, 3.0], &[5], F64),
    );
    for s in [Semiring::CROSS_ENTROPY, Semiring::KL] {
        check_laws(&s.lift_pair(&p, &q).unwrap(), 1e-12, &s).unwrap();
    }
}

#[test]
fn a_product_need_not_commute() {
    let samples =
        Tensor::from_vec(vec![0i64, 1, 5 << 16, 7 << 32 | 3, 9 << 48 | 2 << 16], [5]).unwrap();
    check_laws(&samples, 0.0, &Semiring::custom(MATRICES)).unwrap();
}

#[test]
fn each_broken_law_is_named() {
    /// `product`, except that 0 and 1 act as usual.
    fn unless_trivial(a: f64, b: f64, product: f64) -> f64 {
        if a.min(b) <= 1.0 { a * b } else { product }
    }
    /// Monotone in its right factor alone, so that it distributes over max from one side.
    fn lopsided(a: f64, b: f64) -> f64 {
        unless_trivial(a, b, if a == 2.0 { 7.0 } else { a })
    }
    let with_mul = |mul| Table { mul, ..REAL };
    let broken = [
        ("a ⊕ zero = a", Table { zero: 1.0, ..REAL }),
        ("a ⊕ b = b ⊕ a", Table { add: |a, _| a, ..REAL }),
        ("(a ⊕ b) ⊕ c = a ⊕ (b ⊕ c)", Table { add: |a, b| (a - b).abs(), ..REAL }),
        ("a ⊗ one = a", Table { one: 2.0, ..REAL }),
        ("one ⊗ a = a", with_mul(|a, _| a)),
        ("a ⊗ zero = zero", with_mul(|a, b| a + b - 1.0)),
        ("zero ⊗ a = zero", with_mul(|a, b| if a == 0.0 && b > 1.0 { b } else { a * b })),
        ("(a ⊗ b) ⊗ c = a ⊗ (b ⊗ c)", with_mul(|a, b| unless_trivial(a, b, a * b + 1.0))),
        ("a ⊗ (b ⊕ c) = a ⊗ b ⊕ a ⊗ c", with_mul(|a, b| unless_trivial(a, b, a + b))),
        ("(a ⊕ b) ⊗ c = a ⊗ c ⊕ b ⊗ c", Table { add: f64::max, ..with_mul(lopsided) }),
        ("a ⊕ a = a", Table { idempotent: true, ..REAL }),
    ];
    let samples = tensor(&[2.0, 3.0, 5.0], &[3], F64);
    for (law, algebra) in broken {
        assert_error(check_laws(&samples, 1e-9, &Semiring::custom(algebra)), &[law, "a = "]);
    }
}

#[test]
fn the_tolerance_bounds_rounding() {
    let samples = tensor(&[0.1, 0.2, 0.3], &[3], F64);
    check_laws(&samples, 1e-15, &Semiring::REAL).unwrap();
    assert_error(check_laws(&samples, 0.0, &Semiring::REAL), &["breaks"]);
    for tolerance in [-1.0, NAN] {
        assert_error(check_laws(&samples, tolerance, &Semiring::REAL), &["tolerance"]);
    }
}

#[test]
fn samples_must_be_a_short_vector() {
    for shape in [&[][..], &[0], &[129], &[1 << 40], &[2, 2]] {
        assert_error(check_laws(&repeated(shape, F32), 0.0, &Semiring::LOG), &["samples", "128"]);
    }
    assert_error(check_laws(&repeated(&[3, 4], F32), 0.0, &Semiring::ENTROPY), &["3", "2"]);
}

#[test]
fn the_zero_is_always_among_the_samples() {
    let careless = Table::new(-INF, 0.0, |a: f64, b| a + (b - a).exp().ln_1p(), |a, b| a + b);
    let samples = tensor(&[0.0, 1.0, 2.0], &[3], F64);
    assert_error(check_laws(&samples, 1e-12, &Semiring::custom(careless)), &["a = -inf"]);
}
