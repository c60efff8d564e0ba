//! Functions, arithmetic, comparisons, selection and casts.

use dioid_tensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I32, I64, U8};
use dioid_tensor::{Result, Tensor, bf16};
use testkit::{DTYPES, FLOATS, INTEGERS, Rng, bits, each_level, tensor, values, views};

use crate::reference::{INF, NAN, assert_is, spread, vector};

const SPECIALS: [f64; 9] = [INF, -INF, NAN, 0.0, -0.0, 0.5, -1.0, 2.5, 1e4];

type Unary = fn(&Tensor) -> Result<Tensor>;
type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// An operation, its scalar form, and the ulps by which they may differ.
pub type Function = (Unary, fn(f64) -> f64, f64);

pub const FUNCTIONS: [Function; 21] = [
    (Tensor::exp, f64::exp, 2.0),
    (Tensor::expm1, f64::exp_m1, 2.0),
    (Tensor::log, f64::ln, 2.0),
    (Tensor::log1p, f64::ln_1p, 2.0),
    (Tensor::sqrt, f64::sqrt, 0.0),
    (Tensor::square, |x| x * x, 0.0),
    (Tensor::recip, f64::recip, 0.0),
    (Tensor::sin, f64::sin, 1.0),
    (Tensor::cos, f64::cos, 1.0),
    (Tensor::tanh, f64::tanh, 2.0),
    (Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 2.0),
    (Tensor::relu, |x| if x.is_nan() { x } else { x.max(0.0) }, 0.0),
    (Tensor::sign, |x| if x == 0.0 { x } else { x.signum() }, 0.0),
    (Tensor::floor, f64::floor, 0.0),
    (Tensor::ceil, f64::ceil, 0.0),
    (Tensor::round, f64::round_ties_even, 0.0),
    (Tensor::neg, |x| -x, 0.0),
    (Tensor::abs, f64::abs, 0.0),
    (|x| x.powf(3.0), |x| x.powi(3), 2.0),
    (|x| x.powf(-0.5), |x| x.powf(-0.5), 2.0),
    (|x| x.powf(0.0), |_| 1.0, 0.0),
];

pub type Pairwise = (Binary, fn(f64, f64) -> f64);

pub const ARITHMETIC: [Pairwise; 6] = [
    (|a, b| a + b, |a, b| a + b),
    (|a, b| a - b, |a, b| a - b),
    (|a, b| a * b, |a, b| a * b),
    (|a, b| a / b, |a, b| a / b),
    (|a, b| a.maximum(b), |a, b| if a.is_nan() || b.is_nan() { NAN } else { a.max(b) }),
    (|a, b| a.minimum(b), |a, b| if a.is_nan() || b.is_nan() { NAN } else { a.min(b) }),
];

const COMPARISONS: [Pairwise; 6] = [
    (|a, b| a.eq(b), |a, b| (a == b).into()),
    (|a, b| a.ne(b), |a, b| (a != b).into()),
    (|a, b| a.lt(b), |a, b| (a < b).into()),
    (|a, b| a.le(b), |a, b| (a <= b).into()),
    (|a, b| a.gt(b), |a, b| (a > b).into()),
    (|a, b| a.ge(b), |a, b| (a >= b).into()),
];

/// Two shapes and what they broadcast to, with rows that fall in and out of step with the chunks.
const PAIRS: [[&[usize]; 3]; 12] = [
    [&[], &[], &[]],
    [&[0, 3], &[1], &[0, 3]],
    [&[2, 1], &[0], &[2, 0]],
    [&[511], &[511], &[511]],
    [&[], &[1025], &[1025]],
    [&[3, 512], &[512], &[3, 512]],
    [&[9, 128], &[128], &[9, 128]],
    [&[513], &[2, 513], &[2, 513]],
    [&[200, 7], &[7], &[200, 7]],
    [&[33, 1], &[1, 17], &[33, 17]],
    [&[5, 1, 9], &[13, 1], &[5, 13, 9]],
    [&[2, 1, 2, 1, 2, 1, 2], &[3, 1, 3, 1, 3, 1], &[2, 3, 2, 3, 2, 3, 2]],
];

#[test]
fn functions_match_their_scalar_forms() {
    each_level(|| {
        let mut rng = Rng::new(1);
        for dtype in FLOATS {
            for shape in [&[][..], &[0, 2], &[7], &[512], &[19, 27]] {
                let x = rng.normal(shape, 3.0, dtype);
                let x = rng.sprinkle(&x, &SPECIALS, 0.2);
                for (op, scalar, ulps) in FUNCTIONS {
                    let want: Vec<_> = values(&x).into_iter().map(scalar).collect();
                    views(&x)
                        .iter()
                        .for_each(|x| assert_is(&op(x).unwrap(), (shape, dtype), &want, ulps));
                }
            }
        }
    });
}

fn check_pairs(ops: &[Pairwise], result: DType, mut draw: impl FnMut(&[usize]) -> Tensor) {
    for [left, right, shape] in PAIRS {
        let (a, b) = (draw(left), draw(right));
        let (lefts, rights) = (spread(&a, shape), spread(&b, shape));
        let (a, b) = (views(&a), views(&b));
        for (turn, (op, scalar)) in ops.iter().enumerate() {
            let want: Vec<_> = lefts.iter().zip(&rights).map(|(&a, &b)| scalar(a, b)).collect();
            for (a, b) in a.iter().zip(b.iter().cycle().skip(turn)) {
                assert_is(&op(a, b).unwrap(), (shape, result), &want, 0.0);
            }
        }
    }
}

#[test]
fn float_arithmetic_is_correctly_rounded() {
    each_level(|| {
        let mut rng = Rng::new(2);
        for dtype in FLOATS {
            check_pairs(&ARITHMETIC, dtype, |shape| {
                let x = rng.normal(shape, 2.0, dtype);
                rng.sprinkle(&x, &SPECIALS, 0.3)
            });
        }
    });
}

#[test]
fn integer_arithmetic_is_exact() {
    let mut rng = Rng::new(3);
    for dtype in INTEGERS {
        // Unsigned differences wrap, which the next test covers.
        let ops = [0, 2, 3, 4, 5].map(|op| ARITHMETIC[op]);
        check_pairs(&ops, dtype, |shape| rng.integers(shape, 1..12, dtype));
    }
    check_pairs(&ARITHMETIC[..3], I32, |shape| rng.integers(shape, -99..99, I32));
}

#[test]
fn integers_wrap_around() -> Result<()> {
    let x = Tensor::from_vec(vec![i8::MIN, -7, i8::MAX], [3])?;
    assert_eq!((&x + 1)?.to_vec::<i8>()?, [-127, -6, -128]);
    assert_eq!((&x - 1)?.to_vec::<i8>()?, [127, -8, 126]);
    assert_eq!((&x * 2)?.to_vec::<i8>()?, [0, -14, -2]);
    assert_eq!((&x / -1)?.to_vec::<i8>()?, [-128, 7, -127]);
    assert_eq!((&x / 2)?.to_vec::<i8>()?, [-64, -3, 63]);
    assert_eq!(x.neg()?.to_vec::<i8>()?, [-128, 7, -127]);
    assert_eq!(x.abs()?.to_vec::<i8>()?, [-128, 7, 127]);
    assert_eq!(Tensor::scalar(3u8).neg()?.item::<u8>()?, 253);
    assert_eq!((Tensor::scalar(i64::MAX - 1) + 1i64)?.item::<i64>()?, i64::MAX);
    Ok(())
}

#[test]
fn comparisons_take_every_dtype() {
    let mut rng = Rng::new(4);
    for dtype in DTYPES {
        check_pairs(&COMPARISONS, Bool, |shape| {
            let x = rng.integers(shape, 0..3, dtype);
            rng.sprinkle(&x, &SPECIALS, 0.2)
        });
    }
    let logic: [Pairwise; 3] = [
        (|a, b| a.and(b), f64::min),
        (|a, b| a.or(b), f64::max),
        (|a, b| a.not()?.or(b), |a, b| (a <= b).into()),
    ];
    check_pairs(&logic, Bool, |shape| rng.integers(shape, 0..2, Bool));
}

#[test]
fn nan_and_infinity_are_found() -> Result<()> {
    for dtype in DTYPES {
        let (x, float) = (tensor(&[1.0, INF, -INF, NAN], &[4], dtype), dtype.is_float());
        assert_eq!(x.is_nan()?.to_vec::<bool>()?, [false, false, false, float]);
        assert_eq!(x.is_finite()?.to_vec::<bool>()?, [true, !float, !float, !float]);
    }
    Ok(())
}

#[test]
fn select_broadcasts_all_three() -> Result<()> {
    let mut rng = Rng::new(5);
    for (dtype, [left, right, shape]) in DTYPES.into_iter().flat_map(|d| PAIRS.map(|p| (d, p))) {
        let mask = rng.integers(left, 0..2, Bool);
        let (yes, no) = (rng.integers(right, 0..99, dtype), rng.integers(left, 0..99, dtype));
        let no = rng.sprinkle(&no, &[NAN], 0.3);
        let [m, y, n] = [&mask, &yes, &no].map(|x| spread(x, shape));
        let want: Vec<_> = (0..m.len()).map(|i| if m[i] == 1.0 { y[i] } else { n[i] }).collect();
        for ((mask, yes), no) in views(&mask).iter().zip(views(&yes)).zip(views(&no).iter().rev()) {
            assert_is(&mask.select(yes, no)?, (shape, dtype), &want, 0.0);
        }
    }
    Ok(())
}

#[test]
fn operators_take_every_kind_of_operand() -> Result<()> {
    let x = vector(&[1.0, 4.0]);
    for doubled in [
        &x + &x,
        x.clone() + x.clone(),
        &x + x.abs(),
        &x * 2,
        &x * 2i64,
        &x * 2usize,
        &x * 2f32,
        &x / 0.5,
        2.0 * &x,
    ] {
        assert_eq!(values(&doubled?), [2.0, 8.0]);
    }
    assert_eq!(values(&(1.0 - &x)?), [0.0, -3.0]);
    assert_eq!(values(&(8.0 / x.clone())?), [8.0, 2.0]);
    assert_eq!(values(&(-&x)?), [-1.0, -4.0]);
    assert_eq!(values(&x.clamp(2, 3.5)?), [2.0, 3.5]);
    assert_eq!((&x + x.reshape([3])).unwrap_err(), x.reshape([3]).unwrap_err());
    assert_eq!((x.to_dtype(F16)? * 0.1)?.dtype(), F16);
    Ok(())
}

#[test]
fn casts_between_every_two_dtypes() {
    each_level(|| {
        let want = values(&Rng::new(6).integers(&[3, 171], 0..128, F64));
        for (from, to) in DTYPES.into_iter().flat_map(|from| DTYPES.map(|to| (from, to))) {
            let held = |x: &f64| if from == Bool || to == Bool { x.min(1.0) } else { *x };
            let want_held: Vec<_> = want.iter().map(held).collect();
            for x in views(&tensor(&want, &[3, 171], from)) {
                let cast = x.to_dtype(to).unwrap();
                assert_eq!((cast.dtype(), &values(&cast)), (to, &want_held), "from {from}");
            }
        }
    });
}

#[test]
fn casts_saturate_wrap_and_round_once() -> Result<()> {
    let x = vector(&[-1.9, 300.0, NAN, -INF, -0.0]);
    assert_eq!(x.to_dtype(I8)?.to_vec::<i8>()?, [-1, 127, 0, -128, 0]);
    assert_eq!(x.to_dtype(F32)?.to_dtype(U8)?.to_vec::<u8>()?, [0, 255, 0, 0, 0]);
    assert_eq!(x.to_dtype(Bool)?.to_vec::<bool>()?, [true, true, true, true, false]);
    assert_eq!(tensor(&[-1.0, 257.0], &[2], I64).to_dtype(U8)?.to_vec::<u8>()?, [255, 1]);

    // Each lies just above a tie, which a first rounding to f32 or f64 would turn into the tie.
    assert_eq!(bits(&vector(&[1.0 + 2f64.powi(-11) + 1e-12]).to_dtype(F16)?), [0x3c01]);
    assert_eq!(bits(&vector(&[1.0 + 2f64.powi(-8) + 1e-12]).to_dtype(BF16)?), [0x3f81]);
    for sign in [1, -1] {
        let above = Tensor::scalar(sign * ((1i64 << 60) + (1 << 52) + 1)).to_dtype(BF16)?;
        assert_eq!(above.item::<bf16>()?.to_f64(), (sign * ((1 << 60) + (1 << 53))) as f64);
    }
    assert_eq!(values(&vector(&[65519.9, 65520.0, 1e-300]).to_dtype(F16)?), [65504.0, INF, 0.0]);
    Ok(())
}

#[test]
fn large_tensors_are_shared_among_threads() {
    let mut rng = Rng::new(7);
    let (x, row) = (rng.integers(&[701, 601], -9..9, F32), rng.integers(&[601], -9..9, F32));
    let pairs = values(&x).into_iter().zip(values(&row).into_iter().cycle());
    let want: Vec<_> = pairs.map(|(x, row)| (x * row).abs()).collect();
    testkit::with_threads(3, || {
        for x in views(&x) {
            assert!(values(&(x * &row).unwrap().abs().unwrap()) == want);
        }
    });
}
