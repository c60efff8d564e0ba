//! The definitions, on integers, one partial product at a time.

use dioid_approx::{Multiplier, Tensor};
use testkit::{Rng, values};

/// A float multiplier.
#[derive(Clone, Debug)]
pub enum Model {
    Truncated(u32, u32),
    Mitchell(u32),
    /// Its width, and the seed of its entries.
    Table(u32, u64),
}

/// One of each kind of kernel: a single term, many, wide significands, and small and large tables.
pub const MODELS: [Model; 9] = [
    Model::Truncated(8, 6),
    Model::Truncated(24, 0),
    Model::Truncated(4, 5),
    Model::Truncated(20, 17),
    Model::Mitchell(24),
    Model::Mitchell(5),
    Model::Table(8, 1),
    Model::Table(3, 2),
    Model::Table(1, 3),
];

pub const SPECIALS: [f64; 12] = [
    0.0,
    -0.0,
    1e-40,
    -1e-45,
    f32::MIN_POSITIVE as f64,
    1e-20,
    -1e20,
    f32::MAX as f64,
    -2e38,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// A table's entry: from 0.5 to 8, and not symmetric.
fn entry(seed: u64, i: u64, j: u64) -> f32 {
    (0.5 + 7.5 * Rng::new(seed << 32 | i << 16 | j).fraction()) as f32
}

impl Model {
    pub fn multiplier(&self) -> Multiplier {
        match *self {
            Self::Truncated(f, t) => Multiplier::truncated(f, t),
            Self::Mitchell(f) => Multiplier::mitchell(f),
            Self::Table(f, seed) => {
                let h = 1u64 << (f - 1);
                let entries = (0..h * h).map(|at| entry(seed, at / h, at % h)).collect();
                Multiplier::table(&Tensor::from_vec(entries, [h as usize; 2]).unwrap())
            }
        }
        .unwrap()
    }

    /// The product of significands `a / h` and `b / h`.
    fn significand(&self, a: u64, b: u64, h: u64) -> f32 {
        match *self {
            Self::Truncated(f, t) => {
                let rows = (0..f).filter(|i| a >> i & 1 == 1);
                let kept = rows.map(|i| u128::from(b >> t.saturating_sub(i).min(63)) << t.max(i));
                kept.sum::<u128>() as f32 / (h as f32 * h as f32)
            }
            Self::Mitchell(_) => {
                let s = (a + b) as f64 / h as f64 - 2.0;
                (if s < 1.0 { 1.0 + s } else { 2.0 * s }) as f32
            }
            Self::Table(_, seed) => entry(seed, a - h, b - h),
        }
    }

    pub fn product(&self, x: f32, w: f32) -> f32 {
        let [x, w] = [x, w].map(|v| if v.is_subnormal() { 0f32.copysign(v) } else { v });
        if !x.is_normal() || !w.is_normal() {
            return x * w;
        }
        let (Self::Truncated(f, _) | Self::Mitchell(f) | Self::Table(f, _)) = *self;
        let h = 1u64 << (f - 1);
        let [(a, ex), (b, ew)] = [x, w].map(|v| {
            let exponent = (v.to_bits() >> 23 & 255) as i32 - 127;
            ((f64::from(v.abs()) / 2f64.powi(exponent) * h as f64) as u64, exponent)
        });
        let size = f64::from(self.significand(a, b, h)) * 2f64.powi(ex + ew);
        (if size < 2f64.powi(-126) { 0.0 } else { size as f32 }) * x.signum() * w.signum()
    }
}

/// A sum of products, and the sum of their sizes.
pub type ExactSum = (f64, f64);

pub fn sum(terms: impl Iterator<Item = f32>) -> ExactSum {
    terms.map(f64::from).fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()))
}

pub fn floats(x: &Tensor) -> Vec<f32> {
    x.to_vec().unwrap()
}

/// The sums of a linear layer on matrices.
pub fn linear(x: &Tensor, w: &Tensor, product: impl Fn(f32, f32) -> f32) -> Vec<ExactSum> {
    let ([m, k], [n, _]) = (x.dims().unwrap(), w.dims().unwrap());
    let (x, w) = (floats(x), floats(w));
    let dot = |at: usize| sum((0..k).map(|p| product(x[at / n * k + p], w[at % n * k + p])));
    (0..m * n).map(dot).collect()
}

/// A convolution's stride, padding and dilation on each axis, and its groups.
pub type Options = ([[usize; 2]; 3], usize);

/// The shape and the sums of a convolution.
pub fn conv2d(
    x: &Tensor,
    w: &Tensor,
    ([stride, padding, dilation], groups): Options,
    product: impl Fn(f32, f32) -> f32,
) -> ([usize; 4], Vec<ExactSum>) {
    let ([batch, channels, height, width], [features, own, rows, cols]) =
        (x.dims().unwrap(), w.dims().unwrap());
    let [down, across] = [(0, height, rows), (1, width, cols)].map(|(axis, n, k)| {
        (n + 2 * padding[axis] - dilation[axis] * (k - 1) - 1) / stride[axis] + 1
    });
    let (x, w, mut sums) = (floats(x), floats(w), Vec::new());
    for at in 0..batch * features * down * across {
        let (j, i) = (at % across, at / across % down);
        let (f, b) = (at / across / down % features, at / across / down / features);
        sums.push(sum((0..own * rows * cols).map(|tap| {
            let (q, p, c) = (tap % cols, tap / cols % rows, tap / cols / rows);
            let y = (i * stride[0] + p * dilation[0]).wrapping_sub(padding[0]);
            let z = (j * stride[1] + q * dilation[1]).wrapping_sub(padding[1]);
            let image = b * channels + f / (features / groups) * own + c;
            let value =
                if y < height && z < width { x[(image * height + y) * width + z] } else { 0.0 };
            product(value, w[f * own * rows * cols + tap])
        })));
    }
    ([batch, features, down, across], sums)
}

/// Asserts that each result is its sum, up to f32 rounding of the terms' sizes. Where finite terms
/// could overflow on the way, the order of the sum decides, and nothing is asserted.
#[track_caller]
pub fn assert_sums(got: &Tensor, want: &[ExactSum], context: &dyn std::fmt::Debug) {
    assert_eq!(got.len(), want.len());
    for (at, (got, &(sum, size))) in values(got).into_iter().zip(want).enumerate() {
        let close = match size {
            _ if sum.is_nan() => got.is_nan(),
            _ if sum.is_infinite() => got == sum,
            3.4e38.. => true,
            0.0 => got.abs() < 1e-36,
            _ => (got - sum).abs() <= 3e-6 * size + 1e-36,
        };
        assert!(close, "{context:?}: sum {at} is {got:e}, not {sum:e}, of terms of size {size:e}");
    }
}
