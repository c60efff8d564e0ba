//! The error bounds and special values of the vector functions, at every level.
//!
//! `cargo test --release -p dioid-cpu --test suite math:: -- --include-ignored --nocapture` tries every f32
//! and prints the worst errors.

use std::f64::consts::{LN_2, SQRT_2};
use std::ops::{Add, Div, Mul, Neg};

use dioid_cpu::dispatch;
use dioid_cpu::simd::{self, Level, Real, Vector};
use testkit::Rng;

#[derive(Clone, Copy, Debug)]
enum Function {
    Exp,
    Ln,
    Tanh,
    Sigmoid,
}

use Function::{Exp, Ln, Sigmoid, Tanh};

/// The bounds that `src/simd/math.rs` states.
const BOUNDS: [(Function, f64); 4] = [(Exp, 1.5), (Ln, 1.5), (Tanh, 3.0), (Sigmoid, 3.0)];

macro_rules! mapped {
    ($level:expr, $values:expr, |$x:ident| $body:expr) => {{
        let mut out = $values.to_vec();
        dispatch!($level, |isa| simd::map(
            isa,
            [&$values[..]],
            &mut out,
            #[inline(always)]
            |[$x]: [Vector<_, _>; 1]| $body,
        ));
        out
    }};
}

impl Function {
    fn run<T: Real>(self, level: Level, values: &[T]) -> Vec<T> {
        match self {
            Exp => mapped!(level, values, |x| x.exp()),
            Ln => mapped!(level, values, |x| x.ln()),
            Tanh => mapped!(level, values, |x| Vector::tanh_of([x])[0]),
            Sigmoid => mapped!(level, values, |x| Vector::sigmoid_of([x])[0]),
        }
    }

    /// Good enough to judge an f32.
    fn plain(self, x: f64) -> f64 {
        match self {
            Exp => x.exp(),
            Ln => x.ln(),
            Tanh => x.tanh(),
            Sigmoid => 1.0 / (1.0 + (-x).exp()),
        }
    }

    /// The true value as `mantissa · 2^exponent`, for a finite `x` in the domain.
    fn precise(self, x: f64) -> (Double, i32) {
        match self {
            Exp => {
                let (p, n) = exp_parts(x.clamp(-800.0, 800.0));
                (p + 1.0, n)
            }
            Ln => (ln(x), 0),
            Tanh if x.abs() < 1e-100 => (x.into(), 0),
            Tanh => {
                let (p, n) = exp_parts((2.0 * x).clamp(-100.0, 100.0));
                let t = if n == 0 { p } else { (p + 1.0) * scaled(1.0, n) + -1.0 };
                (t / (t + 2.0), 0)
            }
            Sigmoid => {
                let (e, n) = Exp.precise(-x.abs());
                let sum = e * scaled(1.0, n) + 1.0;
                if x < 0.0 { (e / sum, n) } else { (Double::from(1.0) / sum, 0) }
            }
        }
    }
}

/// The unevaluated sum of two f64, which carries about 104 bits.
#[derive(Clone, Copy, Debug)]
struct Double(f64, f64);

const LN_2_DOUBLE: Double = Double(LN_2, 2.3190468138462996e-17);

fn two_sum(a: f64, b: f64) -> Double {
    let sum = a + b;
    let from_b = sum - a;
    Double(sum, (a - (sum - from_b)) + (b - from_b))
}

impl From<f64> for Double {
    fn from(value: f64) -> Self {
        Self(value, 0.0)
    }
}

impl Neg for Double {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl<R: Into<Self>> Add<R> for Double {
    type Output = Self;

    fn add(self, other: R) -> Self {
        let other = other.into();
        let Self(high, low) = two_sum(self.0, other.0);
        two_sum(high, low + self.1 + other.1)
    }
}

impl<R: Into<Self>> Mul<R> for Double {
    type Output = Self;

    fn mul(self, other: R) -> Self {
        let other = other.into();
        let high = self.0 * other.0;
        two_sum(high, self.0.mul_add(other.0, -high) + self.0 * other.1 + self.1 * other.0)
    }
}

impl<R: Into<Self>> Div<R> for Double {
    type Output = Self;

    fn div(self, other: R) -> Self {
        let other = other.into();
        let high = self.0 / other.0;
        two_sum(high, (self + -(other * high)).0 / other.0)
    }
}

/// `value · 2^exponent`, where the power alone may be out of range.
fn scaled(value: f64, exponent: i32) -> f64 {
    value * f64::power_of_two(exponent / 2) * f64::power_of_two(exponent - exponent / 2)
}

/// `p` and `n` with `e^x = 2^n (1 + p)`, by Taylor's series.
fn exp_parts(x: f64) -> (Double, i32) {
    let n = (x / LN_2).round();
    let r = LN_2_DOUBLE * -n + x;
    ((1..20).rev().fold(Double::from(0.0), |rest, i| (rest + 1.0) * r / f64::from(i)), n as i32)
}

/// By the series of `2 atanh((m - 1) / (m + 1))`.
fn ln(x: f64) -> Double {
    let exponent = (x.log2() + 0.5).floor();
    let m = Double::from(scaled(x, -exponent as i32));
    let s = (m + -1.0) / (m + 1.0);
    let term = |rest: Double, i: i32| rest * s * s + Double::from(2.0) / f64::from(2 * i + 1);
    (0..16).rev().fold(Double::from(0.0), term) * s + LN_2_DOUBLE * exponent
}

/// The distance from `got` to `want · 2^shift`, in units in the last place of the latter.
fn ulps<T: Real>(got: T, (want, shift): (Double, i32)) -> f64 {
    let exponent = (want.0.abs().to_bits() >> 52) as i32 - 1023 + shift;
    if want.0.is_nan() || got.is_nan() {
        return if want.0.is_nan() == got.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if exponent > T::MAX_EXPONENT {
        return if got.as_f64() == want.0 * f64::INFINITY { 0.0 } else { f64::INFINITY };
    }
    let unit = exponent.max(1 - T::MAX_EXPONENT) - T::FRACTION_BITS as i32;
    scaled((-want + scaled(got.as_f64(), -shift)).0.abs(), shift - unit)
}

/// Asserts the bound at every level, and gives the worst error.
fn worst<T: Real>(
    (function, bound): (Function, f64),
    inputs: &[T],
    reference: impl Fn(Function, f64) -> (Double, i32),
) -> f64 {
    let wanted: Vec<_> = inputs.iter().map(|x| reference(function, x.as_f64())).collect();
    let mut worst = 0f64;
    for level in Level::present() {
        for ((x, got), &want) in inputs.iter().zip(function.run(level, inputs)).zip(&wanted) {
            let (error, level) = (ulps(got, want), level.name());
            assert!(error <= bound, "{function:?}({x:?}) is {got:?} at {level}: {error} ulp off");
            worst = worst.max(error);
        }
    }
    worst
}

fn at_each_level(checks: [fn(Level); 2]) {
    Level::present().for_each(|level| checks.iter().for_each(|check| check(level)));
}

fn f32_in_steps(step: usize) {
    for case in BOUNDS {
        let errors = (0..1u32 << 12).map(|high| {
            let inputs: Vec<_> =
                (0..1 << 20).step_by(step).map(|low| f32::from_bits(high << 20 | low)).collect();
            worst(case, &inputs, |function, x| (function.plain(x).into(), 0))
        });
        println!("f32 {:?}: {:.3} ulp", case.0, errors.fold(0.0, f64::max));
    }
}

#[test]
fn f32_meets_its_bounds() {
    f32_in_steps(4099);
}

#[test]
#[ignore = "takes minutes"]
fn every_f32_meets_its_bounds() {
    f32_in_steps(1);
}

#[test]
fn f64_meets_its_bounds() {
    let (mut rng, mut inputs) = (Rng::new(1), Vec::new());
    for _ in 0..10_000 {
        inputs.extend([1e-3, 0.4, 1.0, 4.0, 40.0, 750.0].map(|size| size * rng.fraction()));
        // Any exponent, subnormals, and the seams of the range reductions.
        inputs.extend([1, 12].map(|shift| f64::from_bits(rng.word() >> shift)));
        let centres = [1.0, SQRT_2, SQRT_2 / 2.0, LN_2 / 4.0, LN_2 / 2.0, 708.4, 709.78, 745.1];
        let near = scaled(rng.fraction() - 0.5, -(rng.below(40) as i32));
        inputs.extend(centres.map(|centre| (centre + near).abs()));
    }
    inputs.extend([f64::MAX, f64::MIN_POSITIVE, 5e-324, 1.0, 1f64.next_up(), 1f64.next_down()]);
    inputs.retain(|x| x.is_finite() && *x > 0.0);
    let signed: Vec<_> = inputs.iter().flat_map(|&x| [x, -x]).collect();
    for case in BOUNDS {
        let inputs = if matches!(case.0, Ln) { &inputs } else { &signed };
        println!("f64 {:?}: {:.3} ulp", case.0, worst(case, inputs, Function::precise));
    }
}

/// The digits are from arbitrary-precision arithmetic.
#[test]
fn the_reference_is_precise() {
    for (function, x, want) in [
        (Exp, -300.25, Double(4.009422364622857e-131, -9.421845746665655e-148)),
        (Ln, 1.375, Double(0.3184537311185346, 2.7114779367326236e-17)),
        (Ln, 1e200, Double(460.51701859880916, -2.2129109272629473e-14)),
        (Tanh, 0.125, Double(0.12435300177159621, -2.1451880813141441e-19)),
        (Tanh, -3.0, Double(-0.9950547536867305, 1.2991892863562624e-17)),
        (Sigmoid, -7.5, Double(0.0005527786369235996, -3.7829189920827995e-20)),
    ] {
        let (got, shift) = function.precise(x);
        let error = (got * scaled(1.0, shift) + -want).0 / want.0;
        assert!(error.abs() < 1e-24, "{function:?}({x}) is off by {error:e}");
    }
}

#[test]
fn special_values_are_exact() {
    fn check<T: Real>(level: Level) {
        let (inf, nan, max) = (f64::INFINITY, f64::NAN, T::max_value().as_f64());
        let inputs = [0.0, -0.0, inf, -inf, nan, -nan, -max].map(T::of);
        for (function, wanted) in [
            (Exp, [1.0, 1.0, inf, 0.0, nan, nan, 0.0]),
            (Ln, [-inf, -inf, inf, nan, nan, nan, nan]),
            (Tanh, [0.0, -0.0, 1.0, -1.0, nan, nan, -1.0]),
            (Sigmoid, [0.5, 0.5, 1.0, 0.0, nan, nan, 0.0]),
        ] {
            // The text tells the two zeros apart, and no two NaN.
            let (got, wanted) = (function.run(level, &inputs), wanted.map(T::of));
            assert_eq!(format!("{got:?}"), format!("{wanted:?}"), "{function:?} at {level:?}");
        }
        assert_eq!(Ln.run(level, &[T::one()]), [T::zero()]);
        let dropped = [-inf, nan, -1e4, T::min_positive_value().as_f64().ln()].map(T::of);
        assert_eq!(mapped!(level, dropped, |x| x.exp_or_zero()), [T::zero(); 4]);
    }
    at_each_level([check::<f32>, check::<f64>]);
}

#[test]
fn the_forms_for_a_known_range_meet_their_bounds() {
    fn check<T: Real>(level: Level) {
        let (mut rng, reach) = (Rng::new(2), f64::from(T::MAX_EXPONENT - 12) * LN_2);
        let xs: Vec<_> = (0..4000).map(|_| T::of(reach * (2.0 * rng.fraction() - 1.0))).collect();
        let exps = mapped!(level, xs, |x| x.exp_in_range(8));
        let (weights, lns) =
            (mapped!(level, xs, |x| x.exp_or_zero()), mapped!(level, exps, |x| x.ln_in_range(8)));
        for (i, x) in xs.iter().map(|x| x.as_f64()).enumerate() {
            let (want, shift) = Exp.precise(x);
            assert!(ulps(exps[i], (want, shift + 8)) <= 1.5, "exp_in_range({x})");
            assert!(x >= 80.0 || ulps(weights[i], (want, shift)) <= 1.5, "exp_or_zero({x})");
            assert!(ulps(lns[i], (ln(exps[i].as_f64() / 256.0), 0)) <= 1.5, "ln_in_range(e^{x})");
        }
    }
    at_each_level([check::<f32>, check::<f64>]);
}

#[test]
fn a_split_exponential_meets_its_bound_and_never_overflows() {
    fn check<T: Real>(level: Level) {
        let mut rng = Rng::new(3);
        let draw = |i: usize| T::of([1.0, 1000.0, 1e6][i % 3] * (2.0 * rng.fraction() - 1.0));
        let extremes = [T::min_value(), T::max_value(), T::of(-1e30), T::neg_infinity()];
        let xs: Vec<_> = (0..6000).map(draw).chain(extremes).collect();
        let (powers, mantissas) =
            (mapped!(level, xs, |x| x.exp_split().0), mapped!(level, xs, |x| x.exp_split().1));
        for (i, x) in xs.iter().map(|x| x.as_f64()).enumerate() {
            let (power, mantissa) = (powers[i].as_f64(), mantissas[i]);
            assert!((2.0 / 3.0..=1.5).contains(&mantissa.as_f64()), "the mantissa of {x}");
            if x.abs() <= 1000.0 {
                let (p, n) = exp_parts(x);
                assert!(
                    ulps(mantissa, (p + 1.0, n - (2.0 * power) as i32)) <= 2.0,
                    "exp_split({x})"
                );
            } else {
                let quarter_ln = power * (LN_2 / 2.0) + mantissa.as_f64().ln() / 4.0;
                let error = (quarter_ln / (x / 4.0) - 1.0).abs();
                assert!(power == x || error <= 2.0 * T::epsilon().as_f64(), "exp_split({x})");
            }
        }
    }
    at_each_level([check::<f32>, check::<f64>]);
}

#[test]
fn the_quick_forms_meet_their_bounds() {
    fn check<T: Real>(level: Level) {
        let (mut rng, lowest) = (Rng::new(3), f64::from(3 - T::MAX_EXPONENT) * LN_2 + 0.01);
        let sizes = [1e-6, 0.5, 3.0, 25.0, -lowest].into_iter().cycle().take(50_000);
        let x: Vec<_> = sizes.map(|size| T::of(size * (2.0 * rng.fraction() - 1.0))).collect();
        let tanh = mapped!(level, x, |x| x.quick_tanh());
        let sigmoid = mapped!(level, x, |x| x.quick_sigmoid());
        for (i, x) in x.iter().map(|x| x.as_f64()).enumerate() {
            assert!(ulps(tanh[i], Tanh.precise(x)) <= 4.0, "tanh({x:?})");
            let bound = 3.0 + 1.5 * (-x).max(0.0);
            assert!(ulps(sigmoid[i], Sigmoid.precise(x)) <= bound, "sigmoid({x:?})");
        }
        let ends = [T::neg_infinity(), T::min_value(), T::max_value(), T::infinity(), T::nan()];
        let tanh = mapped!(level, ends, |x| x.quick_tanh());
        let sigmoid = mapped!(level, ends, |x| x.quick_sigmoid());
        assert_eq!(tanh[..4], [-1.0, -1.0, 1.0, 1.0].map(T::of));
        assert_eq!(sigmoid[..4], [0.0, 0.0, 1.0, 1.0].map(T::of));
        assert!(tanh[4].is_nan() && sigmoid[4].is_nan());
    }
    at_each_level([check::<f32>, check::<f64>]);
}

#[test]
fn max_and_min_drop_a_nan_on_the_right() {
    fn check<T: Real>(level: Level) {
        let (values, nan) = ([1.0, f64::NAN, 3.0, f64::NAN, -2.0].map(T::of), f64::NAN);
        let larger = mapped!(level, values, |x| Vector::of(x.isa(), 2.0).max(x));
        assert_eq!(larger, [2.0, 2.0, 3.0, 2.0, 2.0].map(T::of));
        let smaller = mapped!(level, values, |x| Vector::of(x.isa(), 2.0).min(x));
        assert_eq!(smaller, [1.0, 2.0, 2.0, 2.0, -2.0].map(T::of));
        assert!(
            mapped!(level, values, |x| Vector::of(x.isa(), nan).max(x)).iter().all(|x| x.is_nan())
        );
    }
    at_each_level([check::<f32>, check::<f64>]);
}
