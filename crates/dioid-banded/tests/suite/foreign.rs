//! SciPy's and LAPACK's layouts.

use dioid_banded::{Banded, DType, Semiring, Tensor, grad};
use testkit::{tensor, values};

/// Two diagonals below the main one, and one above it.
const DENSE: [i8; 16] = [2, 5, 0, 0, 3, 6, 9, 0, 4, 7, 10, 13, 0, 8, 11, 14];

// SciPy's `solve_banded`, `blas.dgbmv` and `lapack.dgbsv` read these three as `DENSE`.
const SCIPY: [i8; 16] = [0, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 0, 4, 8, 0, 0];
const GBMV: [i8; 16] = [0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 0, 13, 14, 0, 0];
const GBSV: [i8; 24] = [0, 0, 0, 2, 3, 4, 0, 0, 5, 6, 7, 8, 0, 0, 9, 10, 11, 0, 0, 0, 13, 14, 0, 0];

/// Four rows, with `blank` for each 0.
fn matrix(entries: &[i8], blank: f64) -> Tensor {
    let entries: Vec<_> = entries.iter().map(|&x| if x == 0 { blank } else { x.into() }).collect();
    tensor(&entries, &[4, entries.len() / 4], DType::F64)
}

#[test]
fn layouts_are_given_with_zeros_in_unused_slots() {
    let m = Banded::from_dense(&matrix(&DENSE, 0.0), 1, 2, &Semiring::LOG).unwrap();
    for (got, want) in [(m.to_scipy(), &SCIPY[..]), (m.to_gbmv(), &GBMV), (m.to_gbsv(), &GBSV)] {
        let (got, want) = (got.unwrap(), matrix(want, 0.0));
        assert_eq!((got.shape(), values(&got)), (want.shape(), values(&want)));
    }
    assert!(m.to_gbmv().unwrap().is_contiguous() && m.to_gbsv().unwrap().is_contiguous());
}

#[test]
fn layouts_are_taken_whatever_unused_slots_hold() {
    let padded = |ab: Tensor| Tensor::concat(&[ab, matrix(&[0; 8], f64::NAN)], 1).unwrap();
    let [scipy, gbmv, gbsv] = [&SCIPY[..], &GBMV, &GBSV].map(|ab| matrix(ab, f64::NAN));
    let taken = [
        Banded::from_scipy(&scipy, 2, 1),
        Banded::from_gbmv(&gbmv, 2, 1),
        Banded::from_gbmv(&padded(gbmv), 2, 1),
        Banded::from_gbsv(&gbsv, 2, 1),
        Banded::from_gbsv(&padded(gbsv), 2, 1),
    ];
    for m in taken.map(Result::unwrap) {
        assert_eq!((m.lu(), m.ld()), (1, 2));
        assert_eq!(values(&m.to_dense(&Semiring::REAL).unwrap()), DENSE.map(f64::from));
    }
}

#[test]
fn gradients_pass_through_batches_of_them() {
    let ab = matrix(&GBSV, f64::NAN).broadcast_to([2, 4, 6]).unwrap().tracked();
    let scipy = Banded::from_gbsv(&ab, 2, 1).unwrap().to_scipy().unwrap();
    let gradient = grad(&scipy.square().unwrap().sum_all().unwrap(), &ab).unwrap();
    assert_eq!(values(&gradient), GBSV.map(|x| 2.0 * f64::from(x)).repeat(2));
}
