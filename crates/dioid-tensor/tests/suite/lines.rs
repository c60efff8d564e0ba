//! Running sums, orders, padding and diagonals.

use dioid_tensor::DType::{self, F32, F64, I8, I64};
use dioid_tensor::{Result, Tensor};
use testkit::{
    Rng, assert_close, assert_error, check_gradients, check_second_derivatives, values, views,
};

const SHAPES: [[usize; 3]; 4] = [[2, 5, 3], [1, 1, 40], [3, 0, 2], [4, 4, 4]];

/// The lines of `x` along an axis.
fn lines(x: &Tensor, axis: isize) -> Vec<Vec<f64>> {
    let len = x.shape()[axis as usize].max(1);
    values(&x.transpose(axis, -1).unwrap()).chunks(len).map(<[_]>::to_vec).collect()
}

fn for_inputs(test: impl Fn(&Tensor, isize)) {
    let mut rng = Rng::new(1);
    for (shape, dtype) in
        SHAPES.into_iter().flat_map(|shape| [F32, F64, I64].map(|dtype| (shape, dtype)))
    {
        let x = rng.integers(&shape, -3..4, dtype);
        let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];
        let x = if dtype.is_float() { rng.sprinkle(&x, &specials, 0.1) } else { x };
        views(&x).iter().for_each(|x| (0..3).for_each(|axis| test(x, axis)));
    }
}

#[test]
fn cumsum_gives_the_sum_of_each_prefix() {
    for_inputs(|x, axis| {
        let sums =
            |line: Vec<f64>| Vec::from_iter((1..=line.len()).map(|end| line[..end].iter().sum()));
        let got = x.cumsum(axis - 3).unwrap();
        assert_eq!((got.dtype(), got.shape()), (x.dtype(), x.shape()));
        assert_close(
            &got.transpose(axis, -1).unwrap(),
            &Vec::from_iter(lines(x, axis).into_iter().flat_map(sums)),
            0.0,
        );
    });
}

#[test]
fn a_running_sum_neither_stalls_nor_wraps() -> Result<()> {
    let x = Tensor::ones([100], F32)?.pad(0, 1, 0, 1 << 24)?;
    assert_eq!(x.cumsum(0)?.to_vec::<f32>()?[100], ((1 << 24) + 100) as f32);
    assert_error(Tensor::ones([200], I8)?.cumsum(0), &["cumsum", "128", "i8"]);
    assert_error(Tensor::ones([2], DType::Bool)?.cumsum(0), &["cumsum", "bool"]);
    assert_error(x.cumsum(1), &["cumsum", "axis 1"]);
    Ok(())
}

#[test]
fn argsort_is_stable_and_puts_nan_last() -> Result<()> {
    for_inputs(|x, axis| {
        let order = |line: Vec<f64>| {
            let mut order = Vec::from_iter(0..line.len());
            order.sort_by(|&a, &b| {
                line[a].partial_cmp(&line[b]).unwrap_or(line[a].is_nan().cmp(&line[b].is_nan()))
            });
            Vec::from_iter(order.into_iter().map(|at| at as f64))
        };
        assert_eq!(
            lines(&x.argsort(axis).unwrap(), axis),
            Vec::from_iter(lines(x, axis).into_iter().map(order))
        );
    });
    let close = Tensor::from_vec(vec![i64::MAX, i64::MAX - 1, i64::MIN], [3])?;
    assert_eq!(close.argsort(0)?.to_vec::<i64>()?, [2, 1, 0]);
    assert_error(close.argsort(-2), &["argsort", "axis -2"]);
    Ok(())
}

#[test]
fn pad_puts_a_value_around_each_line() -> Result<()> {
    for_inputs(|x, axis| {
        let padded = x.pad(axis, 2, 1, 7).unwrap();
        let len = x.shape()[axis as usize];
        assert_eq!(padded.shape()[axis as usize], len + 3);
        assert_close(&padded.slice(axis, 2..2 + len).unwrap(), &values(x), 0.0);
        assert!(
            lines(&padded, axis).iter().all(|line| [line[0], line[1], line[len + 2]] == [7.0; 3])
        );
    });
    let x = Tensor::arange(3)?;
    assert_error(x.pad(0, 1, 1, 0.5), &["pad", "0.5", "i64"]);
    assert_error(x.pad(0, 1, 1, &x), &["pad", "[3]", "[1]"]);
    assert_error(x.pad(0, usize::MAX, 1, 0), &["pad", "overflows"]);
    Ok(())
}

#[test]
fn a_diagonal_has_the_elements_at_an_offset() -> Result<()> {
    for_inputs(|x, a| {
        for (b, offset) in [(1, 0), (2, 1), (1, -2), (2, isize::MAX), (1, isize::MIN)] {
            let b = (a + b) % 3;
            let matrices = x.permute([3 - a - b, a, b].map(|axis| axis as usize)).unwrap();
            let ([count, rows, cols], all) = (matrices.dims().unwrap(), values(&matrices));
            let on =
                |at: &usize| (at % cols) as i128 - (at / cols % rows) as i128 == offset as i128;
            let got = x.diagonal(offset, a, b).unwrap();
            assert_eq!((got.rank(), got.shape()[0]), (2, count));
            assert_close(&got, &Vec::from_iter((0..all.len()).filter(on).map(|at| all[at])), 0.0);
        }
    });
    assert_error(Tensor::zeros([2, 2], F32)?.diagonal(0, 1, -1), &["diagonal", "1 and -1"]);
    Ok(())
}

#[test]
fn gradients_match_differences() {
    let inputs = [&[3, 4, 2][..], &[]].map(|shape| Rng::new(2).normal(shape, 1.0, F64));
    let all = |x: &[Tensor]| x[0].pad(1, 1, 2, &x[1])?.cumsum(1)?.square()?.diagonal(-1, 1, 0);
    check_gradients(&inputs, all);
    check_second_derivatives(&inputs, all);
}
