//! The operations that copy entries.

use dioid_banded::{Banded, DType, Result, Semiring, Tensor, vjp};
use proptest::prelude::*;
use testkit::{FLOATS, Rng, assert_close, bits, property, tensor, values, views, with_threads};

use crate::reference::{INF, SEMIRINGS, Stored, band, zero};

/// Asserts that `op` takes entry `source(r, c)` to `[r, c]`, and its cotangent back, on all views.
fn check(
    [from, to]: [Stored; 2],
    (semiring, dtype): (&Semiring, DType),
    source: impl Fn(isize, isize) -> (isize, isize),
    op: impl Fn(&Tensor) -> Result<Tensor>,
) {
    let mut rng = Rng::new(8);
    let [x, g] = [from, to].map(|stored| {
        let x = rng.integers(&stored.shape(&[2]), 1..100, dtype);
        stored.poisoned(&rng.sprinkle(&x, &[INF, -INF, f64::NAN], 0.1))
    });
    let (mut y, mut dx) = (vec![zero(semiring); g.len()], vec![0.0; x.len()]);
    let (entries, cotangents) = (values(&x), values(&g));
    for slot in 0..y.len() {
        let entry = to.entry(slot % to.len()).map(|(r, c)| source(r, c));
        if let Some(index) = entry.and_then(|(r, c)| from.index(r, c)) {
            let index = slot / to.len() * from.len() + index;
            (y[slot], dx[index]) = (entries[index], cotangents[slot]);
        }
    }
    for (x, g) in views(&x).iter().map(Tensor::tracked).zip(views(&g)) {
        let got = op(&x).unwrap();
        assert_eq!(got.shape(), g.shape());
        assert_close(&got, &y, 0.0);
        assert_close(&vjp(&got, &g, &x).unwrap(), &dx, 0.0);
    }
}

fn data(m: &Banded, band: (isize, isize)) -> Tensor {
    assert_eq!((m.lu(), m.ld()), band);
    m.data().clone()
}

fn check_every_copy(
    n: usize,
    [own, new]: [(isize, isize); 2],
    [rows, cols]: [isize; 2],
    kind @ (s, _): (&Semiring, DType),
) {
    let (m, dense, same) = (band(n, own), Stored::Dense { rows: n, cols: n }, |r, c| (r, c));
    let (swapped, shifted) = ((own.1, own.0), (own.0 + rows - cols, own.1 - rows + cols));
    check([dense, m], kind, same, |x| Ok(data(&Banded::from_dense(x, own.0, own.1, s)?, own)));
    check([m, dense], kind, same, |x| m.banded(x)?.to_dense(s));
    check([m, band(n, new)], kind, same, |x| Ok(data(&m.banded(x)?.reband(new.0, new.1, s)?, new)));
    check(
        [m, band(n, swapped)],
        kind,
        |r, c| (c, r),
        |x| Ok(data(&m.banded(x)?.transpose(s)?, swapped)),
    );
    check(
        [m, band(n, shifted)],
        kind,
        |r, c| (r + rows, c + cols),
        |x| Ok(data(&m.banded(x)?.shift(rows, cols, s)?, shifted)),
    );
}

#[test]
fn the_layout_has_one_column_in_each_row() {
    let data = [0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 0, 13, 14, 0, 0].map(f64::from);
    let dense = [2, 5, 0, 0, 3, 6, 9, 0, 4, 7, 10, 13, 0, 8, 11, 14].map(f64::from);
    let m = Banded::new(tensor(&data, &[4, 4], DType::F32), 1, 2).unwrap();
    assert_eq!(values(&m.to_dense(&Semiring::REAL).unwrap()), dense);
}

#[test]
fn random_copies_match_their_definitions() {
    let band = || (-12isize..16, 0isize..14).prop_map(|(lu, more)| (lu, more - lu));
    let cases = (0usize..14, [band(), band()], [-8isize..8, -8isize..8], 0usize..4, 0usize..4);
    property(200, cases, |(n, bands, shift, semiring, dtype)| {
        check_every_copy(n, bands, shift, (&SEMIRINGS[semiring], FLOATS[dtype]));
    });
}

#[test]
fn threads_may_cut_a_matrix_anywhere() {
    with_threads(3, || {
        check_every_copy(500, [(200, 250), (260, 190)], [3, -2], (&Semiring::LOG, DType::F32));
    });
}

#[test]
fn bits_survive() {
    let odd = [0x8000_0000, 0x7fa0_0001, 1, 0xffc1_2345].map(f32::from_bits);
    let (x, s) = (Tensor::from_slice(&odd, [2, 2]).unwrap(), &Semiring::LOG);
    let m = Banded::from_dense(&x, 1, 1, s).unwrap().transpose(s).unwrap().reband(3, 1, s).unwrap();
    assert_eq!(bits(&m.to_dense(s).unwrap()), bits(&x.transpose(0, 1).unwrap()));
}
