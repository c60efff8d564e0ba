//! Clipping by norm and by value.

use dioid_optim::DType::{BF16, F16, F32, F64};
use dioid_optim::{Tensor, Tree, clip_by_norm, clip_by_value};
use testkit::{
    FLOATS, Rng, assert_close, assert_error, each_level, tensor, values, views, with_threads,
};

use crate::tree_bits;

fn norm(tree: &impl Tree) -> f64 {
    clip_by_norm(tree, f64::INFINITY).unwrap().norm
}

/// The expected values are those of `torch.nn.utils.clip_grad_norm_` 2.16.
#[test]
fn clipping_by_norm_matches_pytorch() {
    let gradients =
        (tensor(&[3.0, -4.0], &[2], F64), Tensor::arange(3).unwrap(), Tensor::scalar(12.0));
    let clipped = clip_by_norm(&gradients.tracked(), 2.0).unwrap();
    assert!((clipped.norm - 13.0).abs() < 1e-14);
    assert_close(&clipped.gradients.0, &[0.46153842603550577, -0.615384568047341], 1e-15);
    assert_close(&clipped.gradients.1, &[0.0, 1.0, 2.0], 0.0);
    assert_close(&clipped.gradients.2, &[1.846153704142023], 1e-15);
    assert!(!clipped.gradients.0.is_tracked());
    assert_eq!(
        tree_bits(&clip_by_norm(&gradients, 14.0).unwrap().gradients),
        tree_bits(&gradients)
    );
}

#[test]
fn the_norm_matches_the_naive_one() {
    each_level(|| {
        for dtype in FLOATS {
            for len in [0, 1, 7, 16, 65, 2048, 2049, 5000] {
                let x = Rng::new(len as u64).normal(&[2, len], 3.0, dtype);
                let want = values(&x).iter().map(|x| x * x).sum::<f64>().sqrt();
                for view in views(&x) {
                    assert!((norm(&view) - want).abs() <= 1e-6 * want, "{len} of {dtype}");
                }
            }
        }
    });
    assert_eq!(norm(&()), 0.0);
}

#[test]
fn threads_do_not_change_the_norm() {
    let x = Rng::new(0).normal(&[700_001], 1.0, F32);
    assert_eq!(with_threads(1, || norm(&x)), with_threads(3, || norm(&x)));
}

#[test]
fn squares_neither_overflow_nor_underflow() {
    each_level(|| {
        for (dtype, exponent) in
            [(F16, 13), (BF16, 100), (F32, 125), (F32, -140), (F64, 900), (F64, -900)]
        {
            let unit = 2f64.powi(exponent);
            let x = tensor(&[3.0 * unit, 0.0, -4.0 * unit], &[3], dtype);
            assert_eq!(norm(&x), 5.0 * unit);
            if exponent > 0 {
                let clipped = clip_by_norm(&x, 5.0 / 4096.0).unwrap().gradients;
                assert_close(&clipped.mul(4096).unwrap(), &[3.0, 0.0, -4.0], 1e-6);
            }
        }
    });
}

#[test]
fn a_gradient_that_is_not_finite_shows_in_the_norm() {
    let one = |value: f32| Tensor::scalar(value);
    assert_eq!(norm(&(one(1.0), one(f32::NEG_INFINITY))), f64::INFINITY);
    assert!(norm(&(one(f32::INFINITY), one(f32::NAN), one(0.0))).is_nan());
}

#[test]
fn clipping_by_value_clamps_floats_only() {
    for dtype in FLOATS {
        let x = tensor(&[f64::NEG_INFINITY, -0.25, 2.0, f64::NAN], &[4], dtype).tracked();
        let (x, counts) = clip_by_value(&(x, Tensor::arange(3).unwrap()), 0.5).unwrap();
        assert_close(&x, &[-0.5, -0.25, 0.5, f64::NAN], 0.0);
        assert_close(&counts, &[0.0, 1.0, 2.0], 0.0);
        assert!(!x.is_tracked() && x.dtype() == dtype);
    }
}

#[test]
fn bad_arguments_are_named() {
    let x = Tensor::scalar(1f32);
    assert_error(clip_by_norm(&x, -1.0), &["clip_by_norm: max_norm is -1.0"]);
    assert_error(clip_by_value(&x, f64::NAN), &["clip_by_value: limit is NaN"]);
    assert_error(clip_by_norm(&(x.clone(), x.to_stand_in()), 1.0), &["at \"1\" is a stand-in"]);
}
