//! Values that are no elements of a semiring.

use dioid_semiring::DType::F32;
use dioid_semiring::{
    ErrorKind, Semiring, Tensor, add, check_laws, closure, dot, matmul, matmul_argmax, mul, power,
    sum, sum_argmax,
};
use testkit::{FLOATS, assert_close, assert_error, tensor, views};

use crate::common::{INF, NAN};

#[test]
fn every_function_names_a_negative_value_of_max_times() {
    let s = &Semiring::MAX_TIMES;
    for dtype in FLOATS {
        let good = &tensor(&[0.5, -0.0, 0.25, 1.0], &[2, 2], dtype);
        for bad in &views(&tensor(&[NAN, 1.0, -0.5, -2.0], &[2, 2], dtype)) {
            let cases = [
                (matmul(bad, good, s), "matmul: lhs[1, 0]"),
                (matmul(good, bad, s), "matmul: rhs[1, 0]"),
                (matmul_argmax(good, bad, s).map(|y| y.values), "matmul_argmax: rhs[1, 0]"),
                (sum(bad, 0, s), "sum: x[1, 0]"),
                (sum_argmax(bad, 0, s).map(|y| y.values), "sum_argmax: x[1, 0]"),
                (add(good, bad, s), "add: rhs[1, 0]"),
                (mul(bad, good, s), "mul: lhs[1, 0]"),
                (dot(good, bad, s), "dot: rhs[1, 0]"),
                (power(bad, 1, s), "power: x[1, 0]"),
                (closure(bad, s), "closure: x[1, 0]"),
            ];
            for (result, place) in cases {
                let error = assert_error(result, &[place, "is -0.5", "at least 0"]);
                assert_eq!(error.kind(), ErrorKind::Value);
            }
        }
        assert_close(&matmul(good, good, s).unwrap(), &[0.25, 0.0, 0.25, 1.0], 0.0);
    }
    assert_error(check_laws(&tensor(&[1.0, -INF], &[2], F32), 0.0, s), &["samples[1] is -inf"]);
}

#[test]
fn components_out_of_order_are_named() {
    let s = &Semiring::kmax(3).unwrap();
    for dtype in FLOATS {
        let good = &tensor(&[2.0, NAN, 2.0, 1.0, -INF, 1.0], &[3, 1, 2], dtype);
        for bad in &views(&tensor(&[5.0, 4.0, 3.0, -INF, 3.0, 1.5], &[3, 2, 1], dtype)) {
            let cases = [
                (matmul(good, bad, s), "matmul: rhs"),
                (matmul(bad, good, s), "matmul: lhs"),
                (sum(bad, 1, s), "sum: x"),
                (add(good, bad, s), "add: rhs"),
                (mul(bad, good, s), "mul: lhs"),
            ];
            for (result, name) in cases {
                assert_error(result, &[&format!("{name}[1, 1, 0] is -inf"), "1.5", "descending"]);
            }
        }
        assert_close(&sum(good, 1, s).unwrap(), &[2.0, NAN, 2.0, NAN, -INF, NAN], 0.0);
    }
}

#[test]
fn a_fault_is_found_wherever_it_lies() {
    let len = 1100;
    for at in [0, 511, 512, 1023, 1024, len - 1] {
        let mut scores = vec![1.0; 2 * len];
        scores[at] = -1.0;
        let x = tensor(&scores, &[2, len], F32);
        for s in [Semiring::MAX_TIMES, Semiring::kmax(2).unwrap()] {
            assert_error(sum(&x, 1, &s), &[&format!("x[0, {at}] is -1.0")]);
        }
    }
}

#[test]
fn a_broadcast_operand_is_read_once() {
    let x = tensor(&[1.0, -3.0], &[2, 1], F32).broadcast_to([2, 1 << 40]).unwrap();
    assert_error(sum(&x, 1, &Semiring::MAX_TIMES), &["x[1, 0] is -3.0"]);
    let equal_ranks = Tensor::scalar(1.0f32).broadcast_to([2, 1]).unwrap();
    assert_close(&sum(&equal_ranks, 1, &Semiring::kmax(2).unwrap()).unwrap(), &[1.0; 2], 0.0);
}
