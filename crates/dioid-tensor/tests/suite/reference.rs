//! Naive indexing, for the references of every subject.

use dioid_tensor::{DType, Tensor};
use testkit::{assert_close, tensor, values};

pub const INF: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;

/// Every index of `shape`, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut position: usize| {
        let mut index = vec![0; shape.len()];
        for (slot, size) in index.iter_mut().zip(shape).rev() {
            (*slot, position) = (position % size, position / size);
        }
        index
    })
}

/// The row-major position of `index`, broadcast to `shape`.
pub fn position(shape: &[usize], index: &[usize]) -> usize {
    let own = shape.iter().zip(&index[index.len() - shape.len()..]);
    own.fold(0, |at, (&size, &i)| at * size + if size == 1 { 0 } else { i })
}

/// `index` with another value on one axis.
pub fn with(index: &[usize], axis: usize, value: usize) -> Vec<usize> {
    let mut index = index.to_vec();
    index[axis] = value;
    index
}

/// The elements of `x`, broadcast to `shape`.
pub fn spread(x: &Tensor, shape: &[usize]) -> Vec<f64> {
    let all = values(x);
    indices(shape).map(|index| all[position(x.shape(), &index)]).collect()
}

/// The lines of `x` along `axis`, in row-major order of the other axes.
pub fn lines(x: &Tensor, axis: usize) -> Vec<Vec<f64>> {
    let (all, shape) = (values(x), x.shape());
    let stride: usize = shape[axis + 1..].iter().product();
    let line = |index: Vec<usize>| {
        let first = position(shape, &index);
        (0..shape[axis]).map(|i| all[first + i * stride]).collect()
    };
    indices(&with(shape, axis, 1)).map(line).collect()
}

/// Asserts the shape and the dtype, and that the values are `want` rounded to it, within `ulps`.
#[track_caller]
pub fn assert_is(got: &Tensor, (shape, dtype): (&[usize], DType), want: &[f64], ulps: f64) {
    assert_eq!((got.shape(), got.dtype()), (shape, dtype));
    let epsilon = match dtype {
        DType::F64 => f64::EPSILON,
        DType::F32 => f32::EPSILON.into(),
        // These are computed in f32, so at worst they fall on the other side of a tie.
        DType::F16 => 1.0 / 1024.0 / ulps.max(1.0),
        DType::BF16 => 1.0 / 128.0 / ulps.max(1.0),
        _ => 0.0,
    };
    assert_close(got, &values(&tensor(want, shape, dtype)), ulps * epsilon);
}

/// An f64 vector.
pub fn vector(values: &[f64]) -> Tensor {
    tensor(values, &[values.len()], DType::F64)
}

/// Zeros of f32.
pub fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(shape, DType::F32).unwrap()
}
