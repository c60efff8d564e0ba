//! Calls through candle, against the same closures on dioid's own tensors.

mod graph;
mod memory;
mod operators;

use candle_core::{Device, Tensor as Candle, Var};
use dioid::{DType, Tensor};

#[global_allocator]
static ALLOCATOR: testkit::CountingAllocator = testkit::CountingAllocator;

const CPU: &Device = &Device::Cpu;

/// A copy that does not pass through the crate under test.
fn to_candle(x: &Tensor) -> Candle {
    let dtype = x.dtype().name().parse().unwrap();
    Candle::from_vec(testkit::values(x), x.shape(), CPU).unwrap().to_dtype(dtype).unwrap()
}

fn variable(seed: u64, shape: &[usize]) -> Var {
    Var::from_tensor(&to_candle(&testkit::Rng::new(seed).normal(shape, 1.0, DType::F64))).unwrap()
}

fn values(x: &Candle) -> Vec<f64> {
    x.to_dtype(candle_core::DType::F64).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

/// The gradient of the sum of `y`.
fn gradient(y: &Candle, x: &Candle) -> Vec<f64> {
    values(y.backward().unwrap().get(x).unwrap())
}

#[track_caller]
fn assert_refused<T>(result: candle_core::Result<T>, words: &[&str]) {
    let message = result.err().expect("it is refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}
