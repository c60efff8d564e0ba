//! Sums, extremes and the softmax family.

use dioid_tensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I64, U8};
use dioid_tensor::{Axis, Result, Tensor};
use testkit::{
    DTYPES, FLOATS, Rng, assert_close, assert_error, bits, each_level, tensor, values, views,
    with_threads,
};

use crate::reference::{INF, NAN, assert_is, indices, lines, position, with};

const SHAPES: [&[usize]; 10] = [
    &[1],
    &[0, 3],
    &[2, 0, 3],
    &[3, 5, 17],
    &[33, 2],
    &[2, 129, 3],
    &[70, 65],
    &[4096],
    &[2, 4097],
    &[1, 1, 31],
];

/// Calls `check` with each view of a tensor of each shape, each axis, and the lines along it.
fn each_case(
    dtypes: &[DType],
    draw: impl Fn(&mut Rng, &[usize], DType) -> Tensor + Sync,
    check: impl Fn(&Tensor, usize, &[Vec<f64>]) -> Result<()> + Sync,
) {
    each_level(|| {
        let mut rng = Rng::new(1);
        for (&dtype, shape) in dtypes.iter().flat_map(|dtype| SHAPES.map(|shape| (dtype, shape))) {
            let x = draw(&mut rng, shape, dtype);
            for axis in 0..shape.len() {
                let lines = lines(&x, axis);
                views(&x).iter().for_each(|x| check(x, axis, &lines).unwrap());
            }
        }
    });
}

fn without(shape: &[usize], axis: usize) -> Vec<usize> {
    [&shape[..axis], &shape[axis + 1..]].concat()
}

/// A few specials in some lines of a matrix, and none in others.
fn with_specials(rng: &mut Rng, x: Tensor) -> Tensor {
    let share = if x.rank() > 1 { 3.0 / x.len() as f64 } else { 0.0 };
    rng.sprinkle(&x, &[INF, -INF, NAN], share)
}

#[test]
fn float_sums_and_means() {
    let draw = |rng: &mut Rng, shape: &[usize], dtype| {
        let x = rng.integers(shape, -8..10, dtype);
        with_specials(rng, x)
    };
    each_case(&FLOATS, draw, |x, axis, lines| {
        let sums: Vec<f64> = lines.iter().map(|line| line.iter().sum()).collect();
        let means: Vec<_> = sums.iter().map(|sum| sum / x.shape()[axis] as f64).collect();
        assert_is(&x.sum(axis)?, (&without(x.shape(), axis), x.dtype()), &sums, 0.0);
        let keepdim = Axis::keepdim(axis as isize - x.rank() as isize);
        assert_is(&x.mean(keepdim)?, (&with(x.shape(), axis, 1), x.dtype()), &means, 1.0);
        let total: f64 = sums.iter().sum();
        assert_is(&x.sum_all()?, (&[], x.dtype()), &[total], 0.0);
        assert_is(&x.mean_all()?, (&[], x.dtype()), &[total / x.len() as f64], 1.0);
        Ok(())
    });
}

#[test]
fn integer_sums_are_exact_or_an_error() {
    each_case(
        &testkit::INTEGERS,
        |rng, shape, dtype| rng.integers(shape, 0..20, dtype),
        |x, axis, lines| {
            let sums: Vec<f64> = lines.iter().map(|line| line.iter().sum()).collect();
            let held = values(&tensor(&sums, &[sums.len()], I64).to_dtype(x.dtype())?);
            match sums.iter().zip(held).find(|(sum, held)| *sum != held) {
                Some((sum, _)) => {
                    let message = format!("sum: the sum {sum} does not fit {}", x.dtype());
                    assert_error(x.sum(axis), &[&message]);
                }
                None => {
                    assert_is(&x.sum(axis)?, (&without(x.shape(), axis), x.dtype()), &sums, 0.0)
                }
            }
            Ok(())
        },
    );
}

#[test]
fn only_an_integer_sums_total_must_fit() -> Result<()> {
    let (most, least) = (i64::MAX, i64::MIN);
    let sum = |terms: &[i64]| Tensor::from_slice(terms, [terms.len()])?.sum_all()?.item::<i64>();
    assert_eq!((sum(&[most, most, least, 1])?, sum(&[least, -1, 1])?), (most, least));
    assert_error(sum(&[most, 1]), &["9223372036854775808 does not fit i64"]);
    assert_error(sum(&[least; 4]), &["-36893488147419103232 does not fit i64"]);

    // The sums over the first axis alone do not fit.
    let x = tensor(&[100.0, -90.0, 0.0, 1.0, 100.0, -90.0, 2.0, 3.0], &[2, 2, 2], I8);
    assert_is(&x.sum_to([2, 1])?, (&[2, 1], I8), &[20.0, 6.0], 0.0);
    assert_eq!(values(&Tensor::ones([255], U8)?.sum_all()?), [255.0]);
    assert_error(Tensor::ones([2, 3, 128], U8)?.sum_to([3, 1]), &["256 does not fit u8"]);
    Ok(())
}

#[test]
fn sum_to_takes_any_set_of_axes() -> Result<()> {
    for (from, dtype) in [([2, 3, 1, 4, 5], F32), ([2, 3, 4, 2, 3], I64), ([2, 0, 1, 3, 2], F16)] {
        let x = Rng::new(2).integers(&from, -9..9, dtype);
        for kept in indices(&[2; 5]) {
            let shape: Vec<_> = (0..5).map(|i| if kept[i] == 1 { from[i] } else { 1 }).collect();
            let shape = &shape[kept.iter().take_while(|&&kept| kept == 0).count()..];
            let mut want = vec![0.0; shape.iter().product()];
            indices(&from)
                .zip(values(&x))
                .for_each(|(i, value)| want[position(shape, &i)] += value);
            assert_is(&x.sum_to(shape)?, (shape, dtype), &want, 0.0);
        }
    }
    assert_eq!(Tensor::scalar(2f32).sum_all()?.mean_all()?.max_all()?.item::<f32>()?, 2.0);
    Ok(())
}

#[test]
fn sixteen_bit_sums_do_not_stall_or_overflow() -> Result<()> {
    assert_eq!(values(&Tensor::ones([4096], BF16)?.sum(0)?), [4096.0]);
    assert_eq!(values(&Tensor::ones([100_000], F16)?.mean(0)?), [1.0]);
    Ok(())
}

#[test]
fn extremes_pick_the_first_winner() {
    let draw = |rng: &mut Rng, shape: &[usize], dtype| {
        let x = rng.integers(shape, if dtype == Bool { 0..2 } else { -20..60 }, dtype);
        with_specials(rng, x)
    };
    each_case(&DTYPES, draw, |x, axis, lines| {
        if x.shape()[axis] == 0 {
            assert!(x.max(axis).is_err() && x.argmin(axis).is_err());
            return Ok(());
        }
        let shape = without(x.shape(), axis);
        for (sign, best, winners) in
            [(1.0, x.max(axis)?, x.argmax(axis)?), (-1.0, x.min(axis)?, x.argmin(axis)?)]
        {
            let winner = |line: &Vec<f64>| {
                let better = |best: usize, i: usize| {
                    if sign * line[i] > sign * line[best] { i } else { best }
                };
                let at =
                    line.iter().position(|x| x.is_nan()).unwrap_or((0..line.len()).fold(0, better));
                (line[at], at as f64)
            };
            let (want, places): (Vec<_>, Vec<_>) = lines.iter().map(winner).unzip();
            assert_is(&best, (&shape, x.dtype()), &want, 0.0);
            assert_is(&winners, (&shape, I64), &places, 0.0);
        }
        Ok(())
    });
    let x = tensor(&[3.0, -1.0, 7.0, 2.0], &[2, 2], F32);
    assert_eq!([x.max_all(), x.min_all()].map(|best| values(&best.unwrap())), [[7.0], [-1.0]]);
}

/// The log-sum of a line, and each element's log-weight.
fn normalised(line: &[f64]) -> (f64, Vec<f64>) {
    let top = line.iter().copied().fold(-INF, f64::max);
    if line.iter().any(|x| x.is_nan()) {
        return (NAN, vec![NAN; line.len()]);
    } else if top.is_infinite() {
        return (top, vec![if top == INF { NAN } else { -INF }; line.len()]);
    }
    let mut weights: Vec<_> = line.iter().map(|x| (x - top).exp()).collect();
    weights.sort_by(f64::total_cmp);
    let log = weights.iter().sum::<f64>().ln();
    (top + log, line.iter().map(|x| x - top - log).collect())
}

#[test]
fn the_softmax_family_at_any_scale() {
    for scale in [2.0, 3000.0] {
        let draw = |rng: &mut Rng, shape: &[usize], dtype| {
            let x = rng.normal(shape, scale, dtype);
            let x = rng.sprinkle(&x, &[-INF], 0.3);
            with_specials(rng, x)
        };
        each_case(&FLOATS, draw, |x, axis, lines| {
            let (sums, logs): (Vec<_>, Vec<_>) = lines.iter().map(|line| normalised(line)).unzip();
            let (mut shape, logs) = (without(x.shape(), axis), logs.concat());
            assert_is(&x.logsumexp(axis)?, (&shape, x.dtype()), &sums, 8.0);
            // With the axis last, the elements come line by line.
            let axes: Vec<_> = (0..x.rank()).filter(|&i| i != axis).chain([axis]).collect();
            shape.push(x.shape()[axis]);
            let weights: Vec<_> = logs.iter().map(|log| log.exp()).collect();
            assert_is(
                &x.log_softmax(axis as isize)?.permute(&axes)?,
                (&shape, x.dtype()),
                &logs,
                8.0,
            );
            assert_is(
                &x.softmax(axis as isize)?.permute(&axes)?,
                (&shape, x.dtype()),
                &weights,
                8.0,
            );
            Ok(())
        });
    }
}

#[test]
fn softmax_survives_the_largest_numbers() -> Result<()> {
    let x = tensor(&[f64::MAX, f64::MAX, f64::MIN], &[3], F64);
    assert_close(&x.softmax(0)?, &[0.5, 0.5, 0.0], 0.0);
    assert_close(&x.logsumexp(0)?, &[f64::MAX], 0.0);
    Ok(())
}

#[test]
fn an_overflow_spoils_its_own_line_and_only_the_semirings_sum_hides_it() -> Result<()> {
    let x = tensor(&[0.0, 0.0, 2.0, INF, -INF, -INF], &[3, 2], F32).tracked();
    assert_close(&x.softmax(1)?, &[0.5, 0.5, NAN, NAN, 0.0, 0.0], 0.0);
    let ones = Tensor::ones([3], F32)?;
    for (sums, of_infinite) in [(x.logsumexp(1)?, NAN), (x.log_semiring_sum(1.into())?, 0.0)] {
        assert_close(&sums, &[2f64.ln(), INF, -INF], 1e-6);
        assert_close(
            &dioid_tensor::vjp(&sums, &ones, &x)?,
            &[0.5, 0.5, of_infinite, of_infinite, 0.0, 0.0],
            0.0,
        );
    }
    Ok(())
}

#[test]
fn threads_do_not_change_the_bits() {
    for shape in [[1, 500_000], [700, 700], [250_000, 2]] {
        let x = Rng::new(3).normal(&shape, 1.0, F32);
        let all = || {
            let results = [x.sum(0), x.sum(1), x.sum_all(), x.logsumexp(0), x.softmax(1), x.max(0)];
            results.map(|result| bits(&result.unwrap()))
        };
        let alone = with_threads(1, all);
        assert!(with_threads(2, all) == alone && with_threads(3, all) == alone, "{shape:?}");
    }
}
