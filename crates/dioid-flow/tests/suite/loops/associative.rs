//! The associative scan.

use std::cell::Cell;

use dioid_flow::DType::{F32, F64};
use dioid_flow::{AssociativeScan, Tensor, Tree, associative_scan};
use testkit::{Rng, assert_error, check_gradients, check_second_derivatives};

use super::plain::assert_same;

#[test]
fn operands_keep_their_order_at_every_length() {
    for len in 0..20 {
        let xs = Rng::new(len as u64).normal(&[2, len, 2, 2], 0.7, F64);
        for (axis, reverse) in [(1, false), (-3, true)] {
            let mut want =
                if reverse { xs.flip(1).unwrap() } else { xs.clone() }.unbind(1).unwrap();
            for index in 1..len {
                want[index] = want[index - 1].matmul(&want[index]).unwrap();
            }
            let got = AssociativeScan::new()
                .axis(axis)
                .reverse(reverse)
                .run(&xs, |a, b| a.matmul(&b))
                .unwrap();
            assert_eq!(got.shape(), xs.shape());
            assert_same(
                &if reverse { got.flip(1).unwrap() } else { got }.unbind(1).unwrap(),
                &want,
            );
        }
    }
}

#[test]
fn calls_are_logarithmic_and_work_is_linear() {
    let (calls, positions) = (Cell::new(0), Cell::new(0));
    let count = |a: Tensor, b: Tensor| {
        calls.set(calls.get() + 1);
        positions.set(positions.get() + a.len());
        a + b
    };
    let sums = associative_scan(&Tensor::arange(1000).unwrap(), count).unwrap();
    assert_eq!(
        sums.to_vec::<i64>().unwrap(),
        (0..1000).map(|n| n * (n + 1) / 2).collect::<Vec<_>>()
    );
    assert!(calls.get() <= 20 && positions.get() <= 2000);
}

#[test]
fn derivatives_reach_leaves_and_captures() {
    let inputs = [&[7][..], &[7, 2], &[]].map(|shape| Rng::new(1).normal(shape, 0.5, F64));
    let f = |inputs: &[Tensor]| {
        let affine = |(a, b): (Tensor, Tensor), (c, d): (Tensor, Tensor)| {
            Ok((((a * &c)? * &inputs[2])?, (((c.unsqueeze(1)? * b)? * &inputs[2])? + d)?))
        };
        Ok(associative_scan(&(inputs[0].clone(), inputs[1].clone()), affine)?.1)
    };
    check_gradients(&inputs, f);
    check_second_derivatives(&inputs, f);
}

#[test]
fn errors_name_the_leaf() {
    let xs = [&[4, 3][..], &[4]].map(|shape| Tensor::zeros(shape, F32).unwrap());
    let along = |axis| AssociativeScan::new().axis(axis).run(&xs, |a, _| Ok(a));
    assert_error(along(-1), &["axis 1", "\"1\"", "rank 1"]);
    assert_error(along(isize::MIN), &["axis -9", "rank 2"]);
    assert_error(associative_scan(&(), |(), ()| Ok(())), &["xs", "no leaf"]);
    assert_error(
        associative_scan(&[xs[1].clone(), xs[0].transpose(0, 1).unwrap()], |a, _| Ok(a)),
        &["\"1\" has size 3", "4"],
    );
    assert_error(
        associative_scan(&xs, |a, _| a.map_leaves(|leaf| leaf.sum_all())),
        &["result at \"0\"", "[]", "[2, 3]"],
    );
}
