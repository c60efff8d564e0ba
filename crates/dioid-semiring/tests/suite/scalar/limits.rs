//! Wrong arguments, stand-ins, and sizes at the edge of what can be counted.

use dioid_semiring::DType::{BF16, Bool, F16, F32, F64, I16, I64, U8};
use dioid_semiring::{
    Axis, ErrorKind, Semiring, Tensor, matmul, matmul_argmax, sum, sum_argmax, vjp,
};
use testkit::{assert_error, values};

use super::check::{all_rings, rings};
use super::reference::{ALL, ON_FLOATS, Ring, SELECTIVE};
use crate::common::repeated;

#[test]
fn shapes_that_do_not_fit_are_named() {
    let faults: [(&[usize], &[usize], &[&str]); 9] = [
        (&[2, 13], &[17, 2], &["13", "17"]),
        (&[2, 1], &[17, 2], &["1 ", "17"]),
        (&[0, 13], &[0, 2], &["13", "0"]),
        (&[13, 2, 2], &[17, 2, 2], &["13", "17", "broadcast"]),
        (&[5, 0, 2, 2], &[17, 2, 2], &["0", "17", "broadcast"]),
        (&[3], &[3, 2], &["rank", "lhs"]),
        (&[2, 3], &[3], &["rank", "rhs"]),
        (&[3], &[3], &["rank"]),
        (&[], &[1, 1], &["rank"]),
    ];
    for (ring, dtype) in rings(&[F32]) {
        for (a, b, words) in faults {
            let (a, b) = (repeated(a, dtype), repeated(b, dtype));
            let error = assert_error(matmul(&a, &b, &ring.semiring()), words);
            assert_eq!(error.kind(), ErrorKind::Shape);
            assert_error(matmul_argmax(&a, &b, &ring.semiring()), words);
        }
    }
}

#[test]
fn dtypes_that_differ_are_named() {
    for ring in ALL {
        for (a, b) in [(F32, F64), (F16, BF16), (Bool, F32), (F64, I64)] {
            let result = matmul(&repeated(&[2, 2], a), &repeated(&[2, 2], b), &ring.semiring());
            assert_error(result, &[&a.to_string(), &b.to_string()]);
        }
    }
}

#[test]
fn dtypes_that_do_not_suit_are_named() {
    for ring in ALL {
        let semiring = &ring.semiring();
        for dtype in [I16, U8, if ring == Ring::Boolean { F32 } else { Bool }] {
            let (x, words) = (repeated(&[2, 2], dtype), [&dtype.to_string(), semiring.name()]);
            assert_eq!(assert_error(matmul(&x, &x, semiring), &words).kind(), ErrorKind::DType);
            assert_error(sum(&x, 0, semiring), &words);
            assert_error(matmul_argmax(&x, &x, semiring), &words);
            assert_error(sum_argmax(&x, 0, semiring), &words);
        }
    }
}

#[test]
fn an_axis_out_of_range_is_named() {
    let faults: [(&[usize], isize); 6] =
        [(&[4, 4], 2), (&[4, 4], -3), (&[], 0), (&[], -1), (&[0], 7), (&[4], isize::MIN)];
    for (ring, dtype) in rings(&[F32]) {
        for (shape, axis) in faults {
            let (x, words) = (repeated(shape, dtype), ["axis", &axis.to_string()]);
            assert_error(sum(&x, axis, &ring.semiring()), &words);
            assert_error(sum_argmax(&x, Axis::keepdim(axis), &ring.semiring()), &words);
        }
    }
}

#[test]
fn semirings_have_names_and_compare() {
    let names = ["real", "log", "max_plus", "min_plus", "max_times", "max_min", "boolean"];
    assert_eq!(ALL.map(|ring| ring.semiring().to_string()), names);
    assert_eq!(ALL.iter().filter(|ring| ring.semiring() == Semiring::LOG).count(), 1);
}

#[test]
fn stand_ins_give_stand_ins() {
    let describe = |x: &Tensor| (x.is_stand_in(), x.shape().to_vec(), x.dtype());
    for (ring, dtype) in all_rings() {
        let a = Tensor::stand_in([1 << 30, 1, 3, 4], dtype).unwrap().tracked();
        let (b, semiring) = (repeated(&[2, 4, 5], dtype).tracked(), &ring.semiring());
        let (y, total) = (matmul(&a, &b, semiring).unwrap(), sum(&a, 0, semiring).unwrap());
        assert_eq!(describe(&y), (true, vec![1 << 30, 2, 3, 5], dtype));
        assert_eq!(describe(&total), (true, vec![1, 3, 4], dtype));
        if SELECTIVE.contains(&ring) {
            let witnesses = matmul_argmax(&a, &b, semiring).unwrap().indices;
            assert_eq!(describe(&witnesses), (true, y.shape().to_vec(), I64));
            let witnesses = sum_argmax(&a, -1, semiring).unwrap().indices;
            assert_eq!(describe(&witnesses), (true, vec![1 << 30, 1, 3], I64));
        }
        if dtype.is_float() {
            for (y, x) in [(&y, &a), (&y, &b), (&total, &a)] {
                let gradient = vjp(y, &y.detach(), x).unwrap();
                assert_eq!(describe(&gradient), (true, x.shape().to_vec(), dtype));
            }
        }
    }
}

const HUGE: usize = 1 << 40;

#[test]
fn empty_products_with_huge_axes_take_no_time() {
    let shapes: [[&[usize]; 3]; 8] = [
        [&[0, HUGE, 1 << 20], &[0, 1 << 20, 2], &[0, HUGE, 2]],
        [&[0, 2, HUGE], &[0, HUGE, 1 << 20], &[0, 2, 1 << 20]],
        [&[HUGE, 0, 0], &[HUGE, 0, 0], &[HUGE, 0, 0]],
        [&[HUGE, 0, 0], &[HUGE, 0, 3], &[HUGE, 0, 3]],
        [&[HUGE, 0, 3], &[3, 2], &[HUGE, 0, 2]],
        [&[HUGE, 0], &[0, 0], &[HUGE, 0]],
        [&[0, 0], &[0, HUGE], &[0, HUGE]],
        [&[0, HUGE], &[HUGE, 0], &[0, 0]],
    ];
    for (ring, dtype) in rings(&[F32, F16]) {
        for [a, b, shape] in shapes {
            let both = [a, b].map(|shape| repeated(shape, dtype).tracked());
            let y = matmul(&both[0], &both[1], &ring.semiring()).unwrap();
            assert_eq!(y.shape(), shape);
            if dtype.is_float() {
                let [da, db] = vjp(&y, &y.detach(), &both).unwrap();
                assert_eq!([da.shape(), db.shape()], [a, b]);
                assert!(values(&db).iter().all(|&x| x == 0.0));
            }
        }
    }
}

#[test]
fn an_empty_result_does_not_read_a_huge_operand() {
    let shapes: [[&[usize]; 2]; 3] =
        [[&[HUGE, 3], &[3, 0]], [&[0, HUGE], &[HUGE, 3]], [&[HUGE, 2, 2], &[HUGE, 2, 0]]];
    for (ring, dtype) in rings(&[F32, F16]) {
        for [a, b] in shapes {
            let y = matmul(&repeated(a, dtype), &repeated(b, dtype), &ring.semiring());
            assert!(y.unwrap().is_empty());
        }
    }
}

#[test]
fn empty_sums_with_huge_axes_take_no_time() {
    for (ring, dtype) in rings(&[F32, F16]) {
        let (x, semiring) = (repeated(&[0, HUGE, 1 << 20], dtype).tracked(), &ring.semiring());
        let y = sum(&x, 1, semiring).unwrap();
        assert_eq!(y.shape(), [0, 1 << 20]);
        if dtype.is_float() {
            assert_eq!(vjp(&y, &y.detach(), &x).unwrap().shape(), x.shape());
        }
        if SELECTIVE.contains(&ring) {
            assert_eq!(sum_argmax(&x, 2, semiring).unwrap().indices.shape(), [0, HUGE]);
        }
        assert_eq!(assert_error(sum(&x, 0, semiring), &[]).kind(), ErrorKind::OutOfMemory);
    }
}

#[test]
fn a_result_too_large_to_allocate_is_an_error() {
    let shapes: [[&[usize]; 2]; 6] = [
        [&[1 << 30, 1], &[1, 1 << 30]],
        [&[HUGE, 1], &[1, HUGE]],
        [&[1 << 30, 0], &[0, 1 << 30]],
        [&[1 << 30, 1, 2, 2], &[1 << 28, 2, 2]],
        [&[1 << 58, 2, 2], &[1 << 58, 2, 2]],
        [&[1 << 58, 2, 2], &[2, 2]],
    ];
    for (ring, dtype) in rings(&[F32, F16]) {
        for [a, b] in shapes {
            let y = matmul(&repeated(a, dtype), &repeated(b, dtype), &ring.semiring());
            assert_eq!(assert_error(y, &[]).kind(), ErrorKind::OutOfMemory, "{a:?} by {b:?}");
        }
    }
}

#[test]
fn an_absurd_inner_size_is_an_error() {
    for (ring, dtype) in rings(&[F32]) {
        let (a, b) = (repeated(&[1, 1 << 60], dtype), repeated(&[1 << 60, 1], dtype));
        assert_error(matmul(&a, &b, &ring.semiring()), &["matmul"]);
    }
}

#[test]
fn a_gradient_too_large_to_allocate_is_an_error_or_a_view() {
    for ring in ON_FLOATS {
        let a = repeated(&[1 << 40, 8], F32).tracked();
        let y = matmul(&a, &repeated(&[8, 0], F32), &ring.semiring()).unwrap();
        match vjp(&y, &y.detach(), &a) {
            Ok(gradient) => assert_eq!(values(&gradient.index(0, 9).unwrap()), [0.0; 8]),
            Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
        }
    }
}
