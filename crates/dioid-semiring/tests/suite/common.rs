//! What the suites' references share: where a product's terms lie, and bounds on a result.

use dioid_semiring::{DType, Tensor};
use testkit::{tensor, values};

pub const INF: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;

/// One element seen at every place of `shape`.
pub fn repeated(shape: &[usize], dtype: DType) -> Tensor {
    Tensor::ones([], dtype).unwrap().broadcast_to(shape).unwrap()
}

/// The terms of a product whose operands have no component axis.
pub struct Layout {
    /// For each output, where its row of `a` and its column of `b` start.
    starts: Vec<[usize; 2]>,
    cols: usize,
    pub depth: usize,
    pub shape: Vec<usize>,
}

impl Layout {
    pub fn new(a: &[usize], b: &[usize]) -> Self {
        let rank = a.len().max(b.len());
        let padded = |x: &[usize]| [&vec![1; rank - x.len()], x].concat();
        let (left, right) = (padded(a), padded(b));
        let [m, k, n] = [left[rank - 2], left[rank - 1], right[rank - 1]];
        let (mut shape, mut items) = (vec![], vec![[0, 0]]);
        for (&x, &y) in left[..rank - 2].iter().zip(&right) {
            let size = if x == 1 { y } else { x };
            let along = |[a, b]: [usize; 2]| (0..size).map(move |i| [a * x + i % x, b * y + i % y]);
            items = items.into_iter().flat_map(along).collect();
            shape.push(size);
        }
        shape.extend([m, n]);
        let outputs = |[a, b]: [usize; 2]| {
            (0..m * n).map(move |at| [(a * m + at / n) * k, b * k * n + at % n])
        };
        Self { starts: items.into_iter().flat_map(outputs).collect(), cols: n, depth: k, shape }
    }

    pub fn outputs(&self) -> usize {
        self.starts.len()
    }

    /// Where the factors of an output's term `p` lie.
    pub fn places(&self, output: usize, p: usize) -> [usize; 2] {
        let [a, b] = self.starts[output];
        [a + p, b + p * self.cols]
    }
}

/// A number, and how far a result may lie from it before its last rounding.
#[derive(Clone, Copy, Debug, Default)]
pub struct Near {
    pub value: f64,
    pub error: f64,
}

impl Near {
    pub fn add(&mut self, value: f64, error: f64) {
        self.value += value;
        self.error += error;
    }
}

/// The least and the greatest value of each element, after one rounding to the dtype.
pub struct Bounds {
    dtype: DType,
    shape: Vec<usize>,
    ends: [Vec<f64>; 2],
}

impl Bounds {
    pub fn new(near: &[Near], shape: &[usize], dtype: DType) -> Self {
        let ends = [-1.0, 1.0].map(|sign| {
            let end = |x: &Near| x.value + if x.value.is_finite() { sign * x.error } else { 0.0 };
            values(&tensor(&near.iter().map(end).collect::<Vec<_>>(), shape, dtype))
        });
        Self { dtype, shape: shape.to_vec(), ends }
    }

    pub fn hold(&self, got: &Tensor, what: &str, case: &str) {
        assert_eq!((got.dtype(), got.shape()), (self.dtype, &self.shape[..]), "{what} of {case}");
        for (at, got) in values(got).into_iter().enumerate() {
            let (least, most) = (self.ends[0][at], self.ends[1][at]);
            assert!(
                (least..=most).contains(&got) || (got.is_nan() && least.is_nan()),
                "element {at} of {what} of {case} is {got:e}, not in {least:e}..={most:e}"
            );
        }
    }
}
