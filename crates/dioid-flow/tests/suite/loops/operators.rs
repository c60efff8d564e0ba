//! Other crates' operators inside a body.

use dioid_flow::DType::{F32, F64};
use dioid_flow::Tensor;
use dioid_semiring::{Semiring, matmul, matmul_argmax, sum};

use super::plain::{check, normals};

#[test]
fn products_and_sums_in_every_semiring() {
    let scalar = [
        Semiring::REAL,
        Semiring::LOG,
        Semiring::MAX_PLUS,
        Semiring::MIN_PLUS,
        Semiring::MAX_TIMES,
        Semiring::MAX_MIN,
    ];
    let others = [Semiring::ENTROPY, Semiring::kmax(2).unwrap()];
    for semiring in scalar.iter().chain(&others) {
        for batch in [&[][..], &[2]] {
            let shapes = [&[2, 4][..], &[6, 4, 4], &[4, 4]].map(|shape| {
                [&shape[..shape.len() - 2], batch, &shape[shape.len() - 2..]].concat()
            });
            check(&normals(1, [&[&shapes[0]], &[&shapes[1]], &[&shapes[2]]], F64), &|h, x, w| {
                let [h, x, w] =
                    [h, x, w].map(|leaves| semiring.lift(&leaves[0].abs().unwrap()).unwrap());
                let transitions =
                    matmul(&matmul(&w, &x, semiring)?, &matmul(&x, &w, semiring)?, semiring)?;
                let new = matmul(&h, &transitions, semiring)?;
                let carry =
                    if semiring.components().is_some() { new.index(0, 0)? } else { new.clone() };
                Ok((vec![(carry * 0.1)?.tanh()?], vec![sum(&new, -1, semiring)?]))
            });
        }
    }
}

#[test]
fn witnesses_and_booleans() {
    check(&normals(2, [&[], &[&[40, 3, 5]], &[&[5, 4]]], F32), &|_, x, w| {
        let best = matmul_argmax(&x[0], &w[0], &Semiring::MAX_PLUS)?;
        Ok((
            vec![],
            vec![
                best.values,
                best.indices,
                matmul(&x[0].gt(0.3)?, &w[0].gt(0.3)?, &Semiring::BOOLEAN)?,
            ],
        ))
    });
}

#[test]
fn banded_products() {
    use dioid_banded::Banded;
    check(&normals(3, [&[&[7, 2]], &[&[5, 7, 3]], &[&[7, 3]]], F64), &|h, x, w| {
        let band = |data: &Tensor| Banded::new(data.clone(), 1, 1);
        let transitions = dioid_banded::matmul(&band(&x[0])?, &band(&w[0])?, &Semiring::LOG)?;
        Ok((
            vec![dioid_banded::matmul_dense(&transitions, &h[0], &Semiring::MAX_PLUS)?],
            vec![transitions.transpose(&Semiring::REAL)?.to_dense(&Semiring::REAL)?],
        ))
    });
}

#[test]
fn linear_chains() {
    use dioid_struct::{Distribution, LinearChain};
    let mut inputs = normals(4, [&[], &[&[4, 2, 5, 3]], &[&[3, 3]]], F64);
    inputs[1].push(testkit::Rng::new(1).integers(&[4, 2], 1..=5, dioid_flow::DType::I64));
    check(&inputs, &|_, x, w| {
        let chain = LinearChain::new(&x[0], &w[0])?.lengths(&x[1])?;
        Ok((vec![], vec![chain.log_partition()?, chain.best()?.indices]))
    });
}
