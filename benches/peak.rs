//! Prints one core's limits in f32 as JSON: how many terms a second it can sum from registers alone.

use std::hint::black_box;
use std::time::{Duration, Instant};

use dioid_cpu::contract::{Algebra, Arithmetic, MaxPlus};
use dioid_cpu::dispatch;
use dioid_cpu::simd::{Isa, Level, Vector};

/// Enough independent sums to hide an instruction's latency, and few enough for 16 registers.
const SUMS: usize = 12;
const ROUNDS: usize = 1 << 18;

/// Gives the number of terms. Each sum is its own next factor, so that no product is a constant.
#[inline(always)]
fn sum_terms<S: Isa>(isa: S, algebra: &impl Algebra<f32>) -> usize {
    let factor = Vector::splat(isa, black_box(0.0));
    let mut sums = [factor; SUMS];
    for sum in &mut sums {
        *sum = Vector::splat(isa, black_box(1.0));
    }
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = algebra.mul_add(*sum, *sum, factor);
        }
    }
    for sum in sums {
        black_box(algebra.total(sum));
    }
    ROUNDS * SUMS * isa.lanes::<f32>()
}

fn rate(algebra: &impl Algebra<f32>) -> f64 {
    let (begin, mut fastest) = (Instant::now(), 0.0f64);
    while begin.elapsed() < Duration::from_secs(1) {
        let start = Instant::now();
        let terms = dispatch!(Level::current(), |isa| sum_terms(isa, algebra));
        fastest = fastest.max(terms as f64 / start.elapsed().as_secs_f64());
    }
    fastest
}

fn main() {
    let (level, real, max_plus) = (Level::current().name(), rate(&Arithmetic), rate(&MaxPlus));
    println!(r#"{{"simd": "{level}", "real": {real:.0}, "max_plus": {max_plus:.0}}}"#);
}
