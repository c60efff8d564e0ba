//! What a product holds while it runs.

use dioid_semiring::DType::{self, BF16, F32};
use dioid_semiring::{Algebra, Key, Semiring, Tensor, matmul, vjp};
use testkit::{CountingAllocator, Rng};

const ON_FLOATS: [Semiring; 6] = {
    use Semiring as S;
    [S::REAL, S::LOG, S::MAX_PLUS, S::MIN_PLUS, S::MAX_TIMES, S::MAX_MIN]
};

/// Ordinary arithmetic, as a user would write it.
struct CustomArithmetic;

impl Algebra for CustomArithmetic {
    type Value = f32;

    fn zero(&self) -> f32 {
        0.0
    }
    fn one(&self) -> f32 {
        1.0
    }
    fn add(&self, a: f32, b: f32) -> f32 {
        a + b
    }
    fn mul(&self, a: f32, b: f32) -> f32 {
        a * b
    }
    fn add_derivatives(&self, _: f32, _: f32) -> Option<[f32; 2]> {
        Some([1.0; 2])
    }
    fn mul_derivatives(&self, a: f32, b: f32) -> Option<[f32; 2]> {
        Some([b, a])
    }
}

/// Asserts that both passes together hold a small multiple of the operands and the result.
fn check_peak(a: &[usize], b: &[usize], scale: f64, dtype: DType) {
    let mut rng = Rng::new(1);
    let others = [
        Semiring::ENTROPY,
        Semiring::KL,
        Semiring::kmax(3).unwrap(),
        Semiring::sampled(&Key::new(1)).unwrap(),
        Semiring::custom(CustomArithmetic),
    ];
    for semiring in ON_FLOATS.iter().chain(&others) {
        let both = [a, b].map(|shape| {
            let [p, q] = [(); 2].map(|()| rng.normal(shape, scale, dtype).abs().unwrap());
            semiring.lift(&p).or_else(|_| semiring.lift_pair(&p, &q)).unwrap().tracked()
        });
        let (outputs, usage) = CountingAllocator::measure(|| {
            let y = matmul(&both[0], &both[1], semiring).unwrap();
            vjp(&y, &y.detach(), &both).unwrap();
            y.len()
        });
        let limit = 10 * size_of::<f32>() * (both[0].len() + both[1].len() + outputs);
        assert!(usage.peak <= limit, "{semiring} {a:?} by {b:?}: {usage:?} is over {limit}");
    }
}

#[test]
fn neither_pass_holds_all_terms() {
    for (scale, dtype) in [(1.0, F32), (1.0, BF16), (1000.0, F32)] {
        check_peak(&[200, 210], &[210, 220], scale, dtype);
    }
}

#[test]
fn an_operand_is_not_copied_once_per_broadcast() {
    for dtype in [F32, BF16] {
        check_peak(&[200, 1, 200], &[200, 200], 1.0, dtype);
        check_peak(&[1, 200, 200], &[200, 200, 1], 1.0, dtype);
        check_peak(&[60, 1, 2, 1, 500], &[60, 2, 500, 1], 1.0, dtype);
    }
}

#[test]
fn a_boolean_product_holds_little() {
    let ones = |shape: &[usize]| Tensor::ones(shape, DType::Bool).unwrap();
    let (a, b) = (ones(&[200, 2, 300]), ones(&[300, 300]));
    let (y, usage) = CountingAllocator::measure(|| matmul(&a, &b, &Semiring::BOOLEAN).unwrap());
    assert!(usage.peak <= 4 * (a.len() + b.len() + y.len()), "{usage:?}");
}

#[test]
fn an_integer_product_holds_little() {
    for most in [9, 1 << 30] {
        let x = Rng::new(3).integers(&[200, 200], 0..most, DType::I32);
        let (_, usage) =
            CountingAllocator::measure(|| matmul(&x, &x, &Semiring::MIN_PLUS).unwrap());
        assert!(usage.peak <= 10 * size_of::<i32>() * x.len(), "{usage:?}");
    }
}

#[test]
fn an_untracked_product_keeps_only_its_result() {
    let x = Rng::new(2).normal(&[200, 200], 1.0, F32).abs().unwrap();
    for semiring in &ON_FLOATS {
        testkit::with_threads(1, || {
            // The first call fills the thread's scratch.
            matmul(&x, &x, semiring).unwrap();
            let (y, usage) = CountingAllocator::measure(|| matmul(&x, &x, semiring).unwrap());
            assert!(usage.held as usize <= 4 * y.len() + 4096, "{semiring}: {usage:?}");
        });
    }
}
