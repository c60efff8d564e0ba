//! Every message.

use dioid_banded::{
    Banded, DType, ErrorKind, Semiring, Tensor, Tree, add, dense_matmul, matmul, matmul_dense, mul,
};
use testkit::assert_error;

const REAL: &Semiring = &Semiring::REAL;

fn dense(shape: &[usize]) -> Tensor {
    Tensor::zeros(shape, DType::F32).unwrap()
}

fn tridiagonal(batch: &[usize], n: usize) -> Banded {
    Banded::new(dense(&[batch, &[n, 3]].concat()), 1, 1).unwrap()
}

#[test]
fn construction() {
    let error =
        assert_error(Banded::new(dense(&[5, 7]), 1, 2), &["Banded::new", "7 slots", "4 diagonals"]);
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert_error(Banded::new(dense(&[5, 1]), 2, -3), &["lu = 2", "ld = -3", "no diagonal"]);
    assert_error(Banded::new(dense(&[3]), 1, 1), &["data [3]", "rank 1"]);
    assert_error(Banded::new(Tensor::zeros([2, 1], DType::I32).unwrap(), 0, 0), &["data is i32"]);
    assert_error(
        Banded::from_dense(&dense(&[4, 5]), 1, 1, REAL),
        &["from_dense", "4 rows", "5 columns"],
    );
    assert_error(Banded::from_dense(&dense(&[4]), 1, 1, REAL), &["x [4]", "rank 1"]);
    assert_error(Banded::from_dense(&dense(&[4, 4]), -1, 0, REAL), &["lu = -1", "ld = 0"]);
    assert_error(tridiagonal(&[], 4).reband(0, -1, REAL), &["banded_reband", "lu = 0", "ld = -1"]);
}

#[test]
fn two_banded_operands() {
    let m = tridiagonal(&[2], 4);
    let double = m.map_leaves(|data| data.to_dtype(DType::F64)).unwrap();
    for (name, op) in
        ["banded_add", "banded_mul", "banded_matmul"].into_iter().zip([add, mul, matmul])
    {
        assert_error(op(&m, &tridiagonal(&[2], 5), REAL), &[name, "size 4", "size 5"]);
        assert_error(op(&m, &tridiagonal(&[3], 4), REAL), &[name, "broadcast", "2 and 3"]);
        assert_error(op(&m, &double, REAL), &[name, "f32", "f64"]);
        assert_error(op(&m, &m, &Semiring::MAX_MIN), &[name, "max_min"]);
    }
}

#[test]
fn a_dense_operand() {
    let (m, bools) = (tridiagonal(&[2], 4), Tensor::zeros([4, 4], DType::Bool).unwrap());
    assert_error(matmul_dense(&m, &dense(&[5, 4]), REAL), &["matmul_dense", "4 columns", "5 rows"]);
    assert_error(dense_matmul(&dense(&[4, 1]), &m, REAL), &["dense_matmul", "1 columns", "4 rows"]);
    for (x, semiring, words) in [
        (dense(&[4]), REAL, ["[4]", "rank 1"]),
        (dense(&[3, 4, 4]), REAL, ["[3, 4, 4]", "broadcast"]),
        (bools, REAL, ["f32", "bool"]),
        (dense(&[4, 4]), &Semiring::MAX_TIMES, ["semiring", "max_times"]),
    ] {
        assert_error(matmul_dense(&m, &x, semiring), &words);
        assert_error(dense_matmul(&x, &m, semiring), &words);
    }
}

#[test]
fn moves_name_a_semiring_they_do_not_take() {
    let (m, s) = (tridiagonal(&[], 4), &Semiring::BOOLEAN);
    assert_error(Banded::from_dense(&dense(&[4, 4]), 1, 1, s), &["banded_from_dense", "boolean"]);
    assert_error(m.to_dense(s), &["banded_to_dense", "boolean"]);
    assert_error(m.transpose(s), &["banded_transpose", "boolean"]);
    assert_error(m.reband(0, 0, s), &["banded_reband", "boolean"]);
    assert_error(m.shift(0, 0, s), &["banded_shift", "boolean"]);
}

#[test]
fn a_leaf_that_does_not_fit_is_found_when_it_is_used() {
    let m = tridiagonal(&[], 4);
    for (leaf, word) in [(dense(&[]), "rank 0"), (dense(&[4, 2]), "2 slots")] {
        let odd = m.with_leaves(vec![leaf]).unwrap();
        assert_error(odd.transpose(REAL), &["data", word]);
        assert_error(matmul(&m, &odd, REAL), &["rhs", word]);
        assert_error(matmul_dense(&odd, &dense(&[4, 1]), REAL), &["lhs", word]);
        assert_error(dense_matmul(&dense(&[1, 4]), &odd, REAL), &["rhs", word]);
    }
}

#[test]
fn other_layouts() {
    let ab = dense(&[5, 3]);
    assert_error(
        Banded::from_scipy(&ab, 2, 1),
        &["from_scipy", "5 rows", "l = 2", "u = 1", "need 4"],
    );
    assert_error(Banded::from_gbmv(&ab, 2, 1), &["from_gbmv", "ldab = 3", "at least 4"]);
    assert_error(Banded::from_gbsv(&ab, 2, 1), &["from_gbsv", "ldab = 3", "at least 6"]);
    for from in [Banded::from_scipy, Banded::from_gbmv, Banded::from_gbsv] {
        assert_error(from(&dense(&[3]), 1, 1), &["ab [3]", "rank 1"]);
        assert_error(from(&ab, usize::MAX, usize::MAX), &["overflows"]);
    }
    let above = Banded::new(ab, 3, -1).unwrap();
    for to in [Banded::to_scipy, Banded::to_gbmv, Banded::to_gbsv] {
        assert_error(to(&above), &["ld = -1", "negative"]);
    }
}
