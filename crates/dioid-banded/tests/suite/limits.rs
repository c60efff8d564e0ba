//! Extreme bands, shifts and sizes.

use dioid_banded::{
    Banded, DType, ErrorKind, Result, Semiring, Tensor, Tree, add, dense_matmul, grad, matmul,
    matmul_dense, mul,
};
use testkit::{assert_error, values};

const REAL: &Semiring = &Semiring::REAL;
const EXTREMES: [isize; 6] = [isize::MIN, isize::MIN + 1, -1, 0, isize::MAX - 1, isize::MAX];

/// Ones in a view that takes no memory.
fn ones(shape: &[usize]) -> Tensor {
    Tensor::scalar(1.0f32).broadcast_to(shape).unwrap()
}

fn total(m: Result<Banded>) -> f64 {
    values(m.unwrap().data()).iter().sum()
}

#[test]
fn a_band_far_from_the_matrix_holds_nothing() {
    let near = Banded::new(ones(&[3, 1]), 0, 0).unwrap();
    for lu in [isize::MAX, -isize::MAX + 1] {
        let far = Banded::new(ones(&[3, 2]), lu, 1 - lu).unwrap().tracked();
        assert_eq!(values(&far.to_dense(REAL).unwrap()), [0.0; 9]);
        assert_eq!(values(&matmul_dense(&far, &ones(&[3, 1]), REAL).unwrap()), [0.0; 3]);
        assert_eq!(total(matmul(&far, &far.transpose(REAL).unwrap(), REAL)), 0.0);
        assert_eq!(total(mul(&far, &near, REAL)), 0.0);
        assert_eq!(total(add(&far, &far, REAL)), 0.0);
        assert_eq!(total(far.reband(1, 1, REAL)), 0.0);
        let loss = matmul(&near, &far, REAL).unwrap().data().sum_all().unwrap();
        assert_eq!(total(grad(&loss, &far)), 0.0);
        assert_error(matmul(&far, &far, REAL), &["banded_matmul", "overflows isize"]);
        assert_error(add(&far, &near, REAL), &["banded_add"]);
    }
}

#[test]
fn extreme_shifts_give_zeros_or_overflow() {
    let m = Banded::new(ones(&[3, 3]), 1, 1).unwrap();
    for (rows, cols) in EXTREMES.iter().flat_map(|&rows| EXTREMES.map(|cols| (rows, cols))) {
        let (moved, distance) = (m.shift(rows, cols, REAL), rows as i128 - cols as i128);
        if distance.abs() >= isize::MAX as i128 {
            assert_error(moved, &["banded_shift", "overflows isize"]);
        } else {
            assert_eq!(total(moved) > 0.0, rows.unsigned_abs().max(cols.unsigned_abs()) < 3);
        }
    }
}

#[test]
fn extreme_bands_give_zeros_or_an_error() {
    let m = Banded::new(ones(&[3, 3]), 1, 1).unwrap();
    for (lu, ld) in EXTREMES.iter().flat_map(|&lu| EXTREMES.map(|ld| (lu, ld))) {
        let (moved, width) = (m.reband(lu, ld, REAL), lu as i128 + ld as i128 + 1);
        if (1..=2).contains(&width) {
            assert_eq!(total(moved), if lu == 0 { 3.0 } else { 0.0 });
        } else {
            assert_error(moved, &["banded_reband"]);
        }
    }
}

#[test]
fn diagonals_past_the_matrix_cost_no_terms() {
    // A product of all 200,001 diagonals with each other would have 10¹¹ terms.
    let wide = Banded::new(ones(&[3, 200_001]), 100_000, 100_000).unwrap().tracked();
    let square = matmul(&wide, &wide, REAL).unwrap();
    assert_eq!(values(&square.to_dense(REAL).unwrap()), [3.0; 9]);
    assert_eq!(total(grad(&square.data().sum_all().unwrap(), &wide)), 54.0);

    let wider = Banded::new(ones(&[3, (2 << 40) + 1]), 1 << 40, 1 << 40).unwrap();
    assert_eq!(values(&dense_matmul(&ones(&[1, 3]), &wider, REAL).unwrap()), [3.0; 3]);
}

#[test]
fn empty_results_cost_nothing_however_large_their_other_axes() {
    let none = Banded::new(ones(&[1 << 30, 0, (2 << 20) + 1]), 1 << 20, 1 << 20).unwrap();
    assert_eq!(matmul(&none, &none, REAL).unwrap().data().shape(), [1 << 30, 0, (4 << 20) + 1]);
    assert_eq!(none.to_dense(REAL).unwrap().shape(), [1 << 30, 0, 0]);
    let long = Banded::new(ones(&[1 << 50, 3]), 1, 1).unwrap();
    assert_eq!(matmul_dense(&long, &ones(&[1 << 50, 0]), REAL).unwrap().shape(), [1 << 50, 0]);
}

#[test]
fn results_beyond_memory_are_errors() {
    let long = Banded::new(ones(&[1 << 56, 3]), 1, 1).unwrap();
    let error = assert_error(matmul(&long, &long, REAL), &["banded_matmul"]);
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_error(long.to_dense(REAL), &["banded_to_dense"]);
}

#[test]
fn stand_ins_give_shapes() {
    let m = Banded::new(Tensor::stand_in([5, 1 << 40, 4], DType::F32).unwrap(), 1, 2).unwrap();
    let y = matmul(&m, &m.transpose(REAL).unwrap(), &Semiring::LOG).unwrap();
    assert!(y.data().is_stand_in());
    assert_eq!((y.data().shape(), y.lu(), y.ld()), (&[5, 1 << 40, 7][..], 3, 3));
}
