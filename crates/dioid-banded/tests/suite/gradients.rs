//! Derivatives against finite differences, and matrices as trees.

use dioid_banded::{Banded, DType, ErrorKind, Semiring, Tensor, Tree, add, grad, matmul, mul};
use testkit::{Rng, assert_error, check_gradients, check_second_derivatives, values};

use crate::reference::{Product, SEMIRINGS, band};

fn smooth(product: Product, batches: [&[usize]; 2]) -> [Tensor; 2] {
    let mut rng = Rng::new(5);
    [(product.lhs, batches[0]), (product.rhs, batches[1])]
        .map(|(stored, batch)| rng.normal(&stored.shape(batch), 1.0, DType::F64))
}

#[test]
fn products() {
    for product in Product::all(6, (2, 1), (-1, 3), 2) {
        for semiring in &SEMIRINGS {
            for batches in [[&[2][..], &[2]], [&[2, 1], &[2]]] {
                check_gradients(&smooth(product, batches), |x| {
                    product.apply(&x[0], &x[1], semiring)
                });
            }
        }
    }
}

#[test]
fn real_products_have_second_derivatives() {
    for product in Product::all(4, (1, 1), (0, 1), 2) {
        let [a, b] = smooth(product, [&[2], &[]]);
        let apply = |a: &Tensor, b: &Tensor| product.apply(a, b, &Semiring::REAL);
        check_second_derivatives(&[a.clone(), b.clone()], |x| apply(&x[0], &x[1]));
        check_second_derivatives(std::slice::from_ref(&a), |x| apply(&x[0], &b)?.square());
        check_second_derivatives(std::slice::from_ref(&b), |x| apply(&a, &x[0])?.square());
    }
}

#[test]
fn other_products_refuse_second_derivatives() {
    let [_, product, _] = Product::all(4, (1, 1), (0, 1), 2);
    let [a, b] = smooth(product, [&[], &[]]).tracked();
    for semiring in &SEMIRINGS[1..] {
        let gradient =
            grad(&product.apply(&a, &b, semiring).unwrap().sum_all().unwrap(), &a).unwrap();
        let error =
            assert_error(grad(&gradient.sum_all().unwrap(), &a), &["banded_matmul", "second"]);
        assert_eq!(error.kind(), ErrorKind::Gradient);
    }
}

#[test]
fn entry_by_entry() {
    let pair = Product { lhs: band(5, (2, 0)), rhs: band(5, (1, 1)) };
    for semiring in &SEMIRINGS {
        for op in [add, mul] {
            check_gradients(&smooth(pair, [&[2], &[]]), |x| {
                Ok(op(&pair.lhs.banded(&x[0])?, &pair.rhs.banded(&x[1])?, semiring)?.data().clone())
            });
        }
    }
}

#[test]
fn moves_have_second_derivatives() {
    let (x, real) = (Rng::new(6).normal(&[2, 5, 5], 1.0, DType::F64), &Semiring::REAL);
    check_second_derivatives(&[x], |x| {
        let m = Banded::from_dense(&x[0], 2, 1, real)?.transpose(real)?.shift(1, -1, real)?;
        m.reband(2, 2, real)?.to_dense(real)?.square()
    });
}

#[test]
fn a_matrix_is_a_tree_with_one_leaf() {
    let m = Banded::new(Tensor::ones([3, 2], DType::F32).unwrap(), 2, -1).unwrap().tracked();
    assert_eq!(m.leaves().len(), 1);
    let loss = matmul(&m, &m, &Semiring::REAL).unwrap().data().sum_all().unwrap();
    let gradient: Banded = grad(&loss, &m).unwrap();
    assert_eq!((gradient.lu(), gradient.ld()), (2, -1));
    assert_eq!(values(gradient.data()), [0.0, 0.0, 0.0, 1.0, 0.0, 1.0]);
}
