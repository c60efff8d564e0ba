//! Wrong arguments, stand-ins, and sizes at the edge of what can be counted.

use dioid_semiring::DType::{self, BF16, Bool, F32, F64, I32, I64, U8};
use dioid_semiring::{
    ErrorKind, Result, Semiring, Tensor, add, closure, dot, matmul, matmul_argmax, mul, power, sum,
    sum_argmax, vjp,
};
use testkit::{assert_error, values};

use super::algebra::{semirings, shaped};
use crate::common::repeated;

type Binary = fn(&Tensor, &Tensor, &Semiring) -> Result<Tensor>;
type Shape = &'static [usize];

const BINARY: [Binary; 4] = [matmul, add, mul, dot];
const HUGE: usize = 1 << 40;

/// Each semiring in a dtype of each kind.
fn all() -> Vec<(Semiring, DType)> {
    semirings(&[F64, BF16, I32, Bool])
}

/// The one, at every place of `shape`.
fn ones(s: &Semiring, shape: &[usize], dtype: DType) -> Tensor {
    s.one(shape, dtype).unwrap().tracked()
}

#[test]
fn shapes_that_do_not_fit_are_named() {
    let faults: [(Binary, Shape, Shape, &[&str]); 11] = [
        (matmul, &[2, 13], &[17, 2], &["13", "17"]),
        (matmul, &[2, 1], &[17, 2], &["1 ", "17"]),
        (matmul, &[13, 2, 2], &[17, 2, 2], &["13", "17"]),
        (matmul, &[3], &[3, 2], &["rank"]),
        (matmul, &[2, 3], &[], &["rank"]),
        (add, &[2, 13], &[17], &["add", "13", "17"]),
        (mul, &[0], &[17], &["mul", "0", "17"]),
        (dot, &[1], &[17], &["dot", "1", "17"]),
        (dot, &[13, 2], &[17, 2], &["dot", "13", "17"]),
        (dot, &[], &[1], &["dot", "rank"]),
        (dot, &[1], &[], &["dot", "rank"]),
    ];
    for (s, dtype) in &all() {
        for (f, a, b, words) in faults {
            let error = assert_error(f(&ones(s, a, *dtype), &ones(s, b, *dtype), s), words);
            assert_eq!(error.kind(), ErrorKind::Shape);
        }
        for (shape, words) in
            [(&[13, 17][..], &["13", "17"][..]), (&[3], &["rank"]), (&[], &["rank"])]
        {
            assert_error(power(&ones(s, shape, *dtype), 2, s), words);
            assert_error(closure(&ones(s, shape, *dtype), s), words);
        }
    }
}

#[test]
fn dtypes_that_differ_or_do_not_suit_are_named() {
    for (s, dtype) in &all() {
        let (x, bytes) = (ones(s, &[2, 2], *dtype), repeated(&shaped(s, &[2, 2]), U8));
        for f in BINARY {
            assert_error(f(&x, &bytes, s), &[&dtype.to_string(), "u8"]);
        }
        let alone = [
            sum(&bytes, -1, s),
            power(&bytes, 0, s),
            closure(&bytes, s),
            s.lift(&bytes),
            s.read(&bytes),
            s.zero([], U8),
            s.one([], U8),
            s.identity(2, U8),
        ];
        for result in alone.into_iter().chain(BINARY.map(|f| f(&bytes, &bytes, s))) {
            assert_eq!(assert_error(result, &["u8", s.name()]).kind(), ErrorKind::DType);
        }
    }
    for s in [Semiring::MAX_TIMES, Semiring::MAX_MIN, Semiring::LOG, Semiring::kmax(2).unwrap()] {
        assert_error(s.zero([], I64), &["i64"]);
    }
}

#[test]
fn a_pair_of_scores_must_match() {
    let lift = |shape: &[usize], dtype| {
        Semiring::KL.lift_pair(&repeated(&[13], F32), &repeated(shape, dtype))
    };
    assert_eq!(assert_error(lift(&[17], F32), &["13", "17"]).kind(), ErrorKind::Shape);
    assert_eq!(assert_error(lift(&[13], F64), &["f32", "f64"]).kind(), ErrorKind::DType);
}

#[test]
fn wrong_components_and_axes_are_named() {
    for (s, dtype) in all().iter().filter(|(s, _)| s.components().is_some()) {
        let (x, needed) = (ones(s, &[4, 4], *dtype), &format!("needs {}", s.components().unwrap()));
        for found in [0, 7] {
            let (wrong, words) =
                (repeated(&[found, 4, 4], *dtype), [&format!("{found} components"), &needed[..]]);
            let pairs = BINARY.iter().flat_map(|f| [f(&x, &wrong, s), f(&wrong, &x, s)]);
            for result in pairs.chain([sum(&wrong, 1, s), power(&wrong, 2, s), s.read(&wrong)]) {
                assert_error(result, &words);
            }
        }
        let scalar = repeated(&[], *dtype);
        for result in BINARY
            .map(|f| f(&scalar, &scalar, s))
            .into_iter()
            .chain([sum(&scalar, 0, s), s.read(&scalar)])
        {
            assert_error(result, &["rank"]);
        }
        for axis in [0, -3, 3, -4, isize::MIN] {
            assert_error(sum(&x, axis, s), &["axis", &axis.to_string()]);
        }
    }
}

#[test]
fn only_max_and_min_have_witnesses() {
    let all = semirings(&[F32, F64, BF16, I32, Bool]);
    for (s, dtype) in all.iter().filter(|(s, _)| !s.name().starts_with('m')) {
        let x = ones(s, &[2, 2], *dtype);
        assert_error(matmul_argmax(&x, &x, s), &["argmax", s.name()]);
        assert_error(sum_argmax(&x, -1, s), &["argmax", s.name()]);
    }
}

#[test]
fn the_number_of_best_scores_is_bounded() {
    for k in [0, 32769, usize::MAX] {
        assert_error(Semiring::kmax(k), &[&k.to_string()]);
    }
    let s = &Semiring::kmax(32768).unwrap();
    let x = s.lift(&repeated(&[], F32)).unwrap();
    assert_eq!(values(&mul(&x, &x, s).unwrap())[..2], [2.0, f64::NEG_INFINITY]);
}

#[test]
fn stand_ins_give_stand_ins() {
    const N: usize = 1 << 24;

    for (s, dtype) in &all() {
        let x = Tensor::stand_in(shaped(s, &[5, N, N]), *dtype).unwrap().tracked();
        let mut results = vec![(dot(&x, &x, s), &[5, N][..]), (sum(&x, -3, s), &[N, N])];
        results.extend(
            [matmul, add, mul].map(|f| (f(&x, &ones(s, &[N, N], *dtype), s), &[5, N, N][..])),
        );
        if s.name() != "sampled" {
            results.extend([0, 1, 5].map(|exponent| (power(&x, exponent, s), &[5, N, N][..])));
        }
        if closure(&ones(s, &[1, 1], *dtype), s).is_ok() {
            results.push((closure(&x, s), &[5, N, N]));
        }
        for (at, (y, shape)) in results.into_iter().enumerate() {
            let y = y.unwrap_or_else(|error| panic!("result {at} of {s} {dtype}: {error}"));
            assert_eq!(
                (y.is_stand_in(), y.shape(), y.dtype()),
                (true, &shaped(s, shape)[..], *dtype)
            );
            if dtype.is_float() {
                let gradient = vjp(&y, &y.detach(), &x).unwrap();
                assert_eq!((gradient.is_stand_in(), gradient.shape()), (true, x.shape()), "{s}");
            }
        }
        assert!(s.read(&x).unwrap().is_stand_in());
        assert!(s.lift(&x).or_else(|_| s.lift_pair(&x, &x)).unwrap().is_stand_in());
    }
}

#[test]
fn empty_results_with_huge_axes_take_no_time() {
    let calls: [(Binary, [Shape; 3]); 14] = [
        (matmul, [&[0, HUGE, 1 << 10], &[0, 1 << 10, 2], &[0, HUGE, 2]]),
        (matmul, [&[HUGE, 0, 0], &[HUGE, 0, 0], &[HUGE, 0, 0]]),
        (matmul, [&[HUGE, 0, 3], &[3, 2], &[HUGE, 0, 2]]),
        (matmul, [&[HUGE, 0], &[0, 0], &[HUGE, 0]]),
        (matmul, [&[0, 0], &[0, HUGE], &[0, HUGE]]),
        (matmul, [&[0, HUGE], &[HUGE, 0], &[0, 0]]),
        (add, [&[HUGE, 0], &[1], &[HUGE, 0]]),
        (add, [&[1], &[0, HUGE], &[0, HUGE]]),
        (mul, [&[HUGE, 0], &[1], &[HUGE, 0]]),
        (mul, [&[1], &[0, HUGE], &[0, HUGE]]),
        (dot, [&[0, HUGE], &[0, HUGE], &[0]]),
        (|x, _, s| sum(x, -2, s), [&[0, HUGE, 1 << 10], &[], &[0, 1 << 10]]),
        (|x, _, s| sum(x, -2, s), [&[HUGE, 3, 0], &[], &[HUGE, 0]]),
        (|x, _, s| sum(x, -1, s), [&[0, HUGE], &[], &[0]]),
    ];
    for (s, dtype) in &all() {
        for (at, (f, [a, b, shape])) in calls.into_iter().enumerate() {
            let (a, b, case) =
                (ones(s, a, *dtype), ones(s, b, *dtype), &format!("call {at} of {s} {dtype}"));
            let y = f(&a, &b, s).expect(case);
            assert_eq!(y.shape(), shaped(s, shape), "{case}");
            if dtype.is_float() {
                let gradient = vjp(&y, &y.detach(), &a).expect(case);
                assert!(
                    gradient.shape() == a.shape() && values(&gradient).iter().all(|&g| g == 0.0)
                );
            }
        }
        for shape in [[HUGE, 0, 0], [0, 1 << 25, 1 << 25]] {
            let x = ones(s, &shape, *dtype);
            for y in [power(&x, 0, s), power(&x, u64::MAX, s), closure(&x, s)].into_iter().flatten()
            {
                assert_eq!(y.shape(), x.shape());
            }
        }
    }
}

#[test]
fn a_result_too_large_to_allocate_is_an_error() {
    for (s, dtype) in &all() {
        let x = |shape: &[usize]| ones(s, shape, *dtype);
        let (column, row, square) = (x(&[1 << 28, 1]), x(&[1, 1 << 28]), x(&[1 << 28, 1 << 28]));
        let results = [
            matmul(&x(&[1 << 28, 0]), &x(&[0, 1 << 28]), s),
            matmul(&x(&[1 << 56, 2, 2]), &x(&[2, 2]), s),
            matmul(&x(&[1, 1 << 58]), &x(&[1 << 58, 1]), s),
            matmul(&column, &row, s),
            add(&column, &row, s),
            mul(&column, &row, s),
            sum(&x(&[0, 1 << 58]), -2, s),
            power(&square, 0, s),
            power(&square, 2, s),
            closure(&square, s),
            s.identity(1 << 28, *dtype),
            s.identity(usize::MAX, *dtype),
            s.zero([HUGE, HUGE], *dtype),
        ];
        for (at, result) in results.into_iter().enumerate() {
            assert!(result.is_err(), "call {at} of {s} {dtype}");
        }
    }
}

#[test]
fn a_view_too_large_to_work_on_is_an_error() {
    for (s, dtype) in all().iter().filter(|(s, _)| s.components().is_some()) {
        let x = ones(s, &[HUGE], *dtype);
        assert_error(sum(&x, -1, s), &["matmul"]);
        assert_error(dot(&x, &x, s), &["matmul"]);
    }
}

#[test]
fn a_second_derivative_of_any_other_fused_product_is_an_error() {
    for (s, dtype) in
        semirings(&[F64]).iter().filter(|(s, _)| ![Semiring::REAL, Semiring::LOG].contains(s))
    {
        let x = ones(s, &[2, 2], *dtype);
        let y = matmul(&x, &x, s).unwrap();
        let derivative = vjp(&y, &y, &x).unwrap();
        assert_eq!(
            assert_error(vjp(&derivative, &x.detach(), &x), &[]).kind(),
            ErrorKind::Gradient
        );
    }
}
