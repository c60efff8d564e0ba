//! Infinities, NaN, and the inputs on which a shifted log product underflows.

use dioid_banded::{DType, Semiring, Tensor, vjp};
use testkit::{Rng, assert_close, each_level, tensor, values};

use crate::reference::{INF, Product, SEMIRINGS, tolerance};

const WIDE: [DType; 2] = [DType::F32, DType::F64];

/// Runs `test` on each product, with operands from `draw`, at each level.
fn each_product(
    draw: impl Fn(&mut Rng, &[usize], DType) -> Tensor + Sync,
    test: impl Fn(Product, &[Tensor; 2]) + Sync,
) {
    each_level(|| {
        let mut rng = Rng::new(3);
        for dtype in WIDE {
            for product in
                [Product::all(70, (3, 2), (1, 5), 5), Product::all(2100, (1, 1), (0, 1), 1)]
                    .concat()
            {
                test(product, &product.operands([&[], &[]], |shape| draw(&mut rng, shape, dtype)));
            }
        }
    });
}

fn sprinkled(specials: &[f64], share: f64) -> impl Fn(&mut Rng, &[usize], DType) -> Tensor {
    move |rng, shape, dtype| {
        let x = rng.integers(shape, -3..=3, dtype);
        rng.sprinkle(&x, specials, share)
    }
}

fn check_log(product: Product, operands: &[Tensor; 2]) {
    product.check(operands, &Semiring::LOG);
}

#[test]
fn infinities_reach_only_the_terms_they_are_in() {
    for (specials, share) in [(&[INF, -INF][..], 0.03), (&[-INF], 0.6), (&[INF], 0.6)] {
        each_product(sprinkled(specials, share), |product, operands| {
            SEMIRINGS.iter().for_each(|semiring| product.check(operands, semiring));
        });
    }
}

#[test]
fn nan_reaches_only_the_terms_it_is_in() {
    each_product(sprinkled(&[f64::NAN, INF, -INF, -INF], 0.04), |product, operands| {
        for semiring in &SEMIRINGS {
            let [y, ..] = product.both_passes(operands, semiring);
            let [want, ..] = product.expected(operands, &y, semiring);
            assert!(want.iter().any(|y| y.is_nan()) && want.iter().any(|y| y.is_finite()));
            assert_close(&y, &want, tolerance(y.dtype()));
        }
    });
}

#[test]
fn an_infinite_result_ignores_its_cotangent() {
    each_product(sprinkled(&[INF, -INF, -INF], 0.2), |product, operands| {
        for semiring in &SEMIRINGS[1..] {
            let y = product.apply(&operands[0], &operands[1], semiring).unwrap();
            let g = y.is_finite().unwrap().select(product.cotangent(&y), f64::NAN).unwrap();
            product.check_with(operands, &g, semiring);
        }
    });
}

#[test]
fn log_is_exact_over_wide_ranges() {
    // Around 90 in f32 and 720 in f64 a plainly shifted sum is subnormal.
    for step in [10.0, 30.0, 45.5, 240.0, 1e4] {
        let draw = |rng: &mut Rng, shape: &[usize], dtype| {
            let coarse = (rng.integers(shape, -3..=3, dtype) * step).unwrap();
            (coarse + rng.integers(shape, -1..=1, dtype)).unwrap()
        };
        each_product(draw, check_log);
    }
}

#[test]
fn log_keeps_masks_apart_from_the_zero() {
    each_product(sprinkled(&[-1e5, -1e5, -INF], 0.7), check_log);
}

#[test]
fn log_shifts_may_cancel() {
    each_product(sprinkled(&[0.5], 0.2), |product, [a, b]| {
        check_log(product, &[(a + 3e4).unwrap(), (b - 3e4).unwrap()]);
    });
}

#[test]
fn log_terms_may_overflow() {
    for product in Product::all(40, (1, 1), (1, 0), 2) {
        let mut rng = Rng::new(4);
        let draw = |shape: &[usize]| {
            (rng.integers(shape, -1..=1, DType::F32) * f64::from(f32::MAX)).unwrap()
        };
        check_log(product, &product.operands([&[], &[]], draw));
    }
}

#[test]
fn log_gradients_scale_with_huge_and_tiny_cotangents() {
    let draw = |rng: &mut Rng, shape: &[usize], dtype| {
        (rng.integers(shape, -2..=2, dtype) * 12.0).unwrap()
    };
    each_product(draw, |product, operands| {
        let tracked = operands.each_ref().map(Tensor::tracked);
        let y = product.apply(&tracked[0], &tracked[1], &Semiring::LOG).unwrap();
        let g = product.cotangent(&y);
        let [_, want @ ..] = product.expected(operands, &g, &Semiring::LOG);
        for exponent in if y.dtype() == DType::F32 { [-90, 120] } else { [-900, 1000] } {
            let scale = 2f64.powi(exponent);
            let found = vjp(&y, &(&g * scale).unwrap(), &tracked).unwrap();
            for (found, want) in found.iter().zip(&want) {
                assert_close(&(found / scale).unwrap(), want, tolerance(y.dtype()));
            }
        }
    });
}

#[test]
fn a_masked_score_gets_exactly_no_gradient() {
    let [product, ..] = Product::all(2, (1, 1), (1, 1), 0);
    let a = tensor(&[0.0, 0.0, -1e5, -1e5, 0.0, 0.0], &[2, 3], DType::F32).tracked();
    let y = product.apply(&a, &a.zeros_like(), &Semiring::LOG).unwrap();
    let da = vjp(&y, &(y.zeros_like() + 1.0).unwrap(), &a).unwrap();
    assert_eq!(values(&da)[2..4], [0.0, 0.0]);
    assert_close(&da, &[0.0, 2.0, 0.0, 0.0, 2.0, 0.0], 1e-6);
}
