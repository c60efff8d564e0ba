//! Semirings and operands for both suites.

use dioid_checkpoint::{DType, Semiring, Tensor};
use dioid_semiring::{Algebra, Key};
use testkit::Rng;

/// Max-plus, as a user would write it.
struct Longest;

impl Algebra for Longest {
    type Value = f32;

    fn zero(&self) -> f32 {
        f32::NEG_INFINITY
    }
    fn one(&self) -> f32 {
        0.0
    }
    fn add(&self, a: f32, b: f32) -> f32 {
        if b > a { b } else { a }
    }
    fn mul(&self, a: f32, b: f32) -> f32 {
        a + b
    }
    fn add_derivatives(&self, a: f32, b: f32) -> Option<[f32; 2]> {
        Some(if b > a { [0.0, 1.0] } else { [1.0, 0.0] })
    }
    fn mul_derivatives(&self, _: f32, _: f32) -> Option<[f32; 2]> {
        Some([1.0; 2])
    }
    fn is_commutative(&self) -> bool {
        true
    }
}

pub const BANDED: [Semiring; 4] =
    [Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS, Semiring::MIN_PLUS];

pub const SEMIRINGS: usize = 13;

/// One of the semirings, and the nearest dtype to `dtype` that it takes.
pub fn semiring(index: usize, dtype: DType) -> (Semiring, DType) {
    let others = [
        Semiring::MAX_TIMES,
        Semiring::MAX_MIN,
        Semiring::ENTROPY,
        Semiring::CROSS_ENTROPY,
        Semiring::KL,
    ];
    match index {
        9 => (Semiring::kmax(3).unwrap(), dtype),
        10 => (Semiring::sampled(&Key::new(5)).unwrap(), dtype),
        11 => (Semiring::custom(Longest), if dtype == DType::F64 { DType::F32 } else { dtype }),
        12 => (Semiring::BOOLEAN, DType::Bool),
        _ => ([&BANDED[..], &others].concat().swap_remove(index), dtype),
    }
}

/// Elements of a semiring: small whole numbers, which tie, times `scale`.
pub fn operand(
    rng: &mut Rng,
    semiring: &Semiring,
    shape: &[usize],
    scale: f64,
    dtype: DType,
) -> Tensor {
    let full: Vec<_> = semiring.components().iter().chain(shape).copied().collect();
    let x = (rng.integers(&full, -6..=6, DType::F64) * scale).unwrap();
    let x = match semiring.name() {
        "boolean" => rng.sprinkle(&x.zeros_like(), &[1.0], 0.05),
        "max_times" => x.abs().unwrap(),
        "kmax" => Tensor::stack(&[0, 0, 1].map(|drop| (x.index(0, 0).unwrap() - drop).unwrap()), 0)
            .unwrap(),
        _ => x,
    };
    x.to_dtype(dtype).unwrap()
}
