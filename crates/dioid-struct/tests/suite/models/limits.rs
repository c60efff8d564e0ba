//! Wrong arguments, stand-ins and sizes beyond memory.

use dioid_struct::DType::{F32, F64, I64};
use dioid_struct::{
    Alignment, Banded, BinaryTree, DependencyTree, Distribution, ErrorKind, Key, LinearChain,
    Result, SemiMarkov, Tensor, vjp,
};
use testkit::{Rng, assert_error};

use super::case::{Case, Kind, integers, kinds};
use crate::blank;

fn quantities(model: &dyn Distribution, indices: &Tensor) -> [Result<Tensor>; 7] {
    [
        model.log_partition(),
        model.entropy(),
        model.best().map(|best| best.score),
        model.log_prob(indices),
        model.marginals(),
        model.indicator(indices),
        model.sample(&Key::new(0), 2),
    ]
}

fn blank_indices(case: &Case) -> Tensor {
    blank(&[&case.size[..1], &case.index_shape()].concat(), I64)
}

#[test]
fn wrong_scores_are_named() {
    let f = |shape: &[usize]| blank(shape, F32);
    assert_error(
        SemiMarkov::new(&f(&[1, 4, 3]), &f(&[3, 3])),
        &["SemiMarkov", "segments", "rank 3"],
    );
    assert_error(SemiMarkov::new(&f(&[1, 4, 0, 3]), &f(&[3, 3])), &["segments", "K is 0"]);
    assert_error(SemiMarkov::new(&f(&[1, 4, 2, 0]), &f(&[0, 0])), &["segments", "C is 0"]);
    assert_error(
        SemiMarkov::new(&f(&[1, 4, 2, 3]), &f(&[3, 2])),
        &["transitions", "[3, 2]", "[3, 3]"],
    );
    assert_error(
        SemiMarkov::new(&f(&[1, 4, 2, 3]), &blank(&[3, 3], F64)),
        &["transitions", "f64", "f32"],
    );
    assert_error(BinaryTree::new(&f(&[1, 4, 5, 2])), &["BinaryTree", "spans", "[1, 4, 5, 2]"]);
    assert_error(BinaryTree::new(&f(&[1, 4, 4, 0])), &["spans", "L is 0"]);
    assert_error(DependencyTree::new(&f(&[1, 4, 5])), &["DependencyTree", "arcs", "[1, 4, 5]"]);
    assert_error(DependencyTree::new(&blank(&[1, 4, 4], I64)), &["arcs", "i64"]);
    assert_error(
        Alignment::new(&f(&[2, 4, 5]), &f(&[5]), &f(&[])),
        &["Alignment", "gap_a", "[5]", "[2, 4]"],
    );
    assert_error(Alignment::new(&f(&[2, 4, 5]), &f(&[]), &f(&[1, 2, 5])), &["gap_b", "[1, 2, 5]"]);
    assert_error(Alignment::new(&f(&[2, 4, 5]), &f(&[]), &blank(&[], F64)), &["gap_b", "f64"]);
    let band = Banded::new(f(&[4, 2]), 1, 0).unwrap();
    assert_error(
        LinearChain::from_banded(&f(&[1, 2, 3]), &band),
        &["transitions", "[4, 2]", "[3, 2]"],
    );
    assert_error(
        BinaryTree::new(&f(&[2, 4, 4, 1])).unwrap().lengths(&blank(&[2], F32)),
        &["lengths", "f32"],
    );
}

#[test]
fn a_length_out_of_range_is_an_error_of_each_quantity() {
    for kind in kinds() {
        for length in [5, usize::MAX] {
            let mut case = Case::new(&mut Rng::new(1), kind, [2, 4, 3]);
            case.lengths[1] = length;
            for result in quantities(&*case.in_f64(), &blank_indices(&case)) {
                assert_error(result, &["lengths", &format!("[1] is {}", length as i64), "4"]);
            }
        }
    }
}

#[test]
fn wrong_indices_and_keys_are_named() {
    for kind in kinds() {
        let case = Case::new(&mut Rng::new(2), kind, [2, 4, 4]);
        let (model, indices) = (case.in_f64(), blank_indices(&case));
        assert_error(model.log_prob(&indices.to_dtype(F32).unwrap()), &["log_prob", "f32"]);
        assert_error(
            model.indicator(&indices.slice(1, 1..).unwrap()),
            &["indicator", "must be [B, "],
        );
        assert_error(model.log_prob(&indices.add(9).unwrap()), &["log_prob", "[0, 0] is", "9"]);
        // Padding alone is the empty set of pairs.
        if !matches!(kind, Kind::Affine { .. }) {
            assert_error(
                model.log_prob(&indices.sub(1).unwrap()),
                &["log_prob", "[0, 0] is", "-1"],
            );
        }
        assert_error(model.sample(&Key::new(0).split(2).unwrap(), 1), &["sample", "key", "[2]"]);
        assert_error(model.sample(&Key::new(0), 1 << 50), &["sample"]);
    }
    let trees = DependencyTree::new(&blank(&[1, 3, 3], F32)).unwrap();
    assert_error(trees.log_prob(&integers([0, 2, 1], &[1, 3])), &["heads[0, 1]", "cycle"]);
    assert_error(trees.indicator(&integers([2, 1, 1], &[1, 3])), &["heads[0, 1]", "crosses"]);
}

#[test]
fn stand_ins_give_stand_ins() {
    for kind in kinds() {
        let case = Case::new(&mut Rng::new(4), kind, [2, 4, 3]);
        let x: Vec<_> = case
            .tensors(F32)
            .iter()
            .map(|x| Tensor::stand_in(x.shape(), F32).unwrap().tracked())
            .collect();
        let indices = case.in_f64().best().unwrap().indices;
        let real = quantities(&*case.in_f64(), &indices);
        for (got, want) in quantities(&*case.model(&x).unwrap(), &indices).into_iter().zip(real) {
            let got = got.unwrap();
            assert!(got.is_stand_in() && got.shape() == want.unwrap().shape());
            if got.rank() == 1 {
                assert_eq!(vjp(&got, &got.detach(), &x[0]).unwrap().shape(), x[0].shape());
            }
        }
    }
}

/// The case's model for broadcast scores of another size, with full rows.
fn resized(kind: Kind, size: [usize; 3]) -> (Box<dyn Distribution>, Tensor) {
    let case = Case::new(&mut Rng::new(5), kind, [size[0], 1, 2]);
    let seconds =
        if let Kind::Ctc { .. } = kind { case.seconds.clone() } else { vec![vec![0; 2]; size[0]] };
    let case = Case { size, lengths: vec![size[1]; size[0]], seconds, ..case };
    let x: Vec<_> =
        case.shapes()[case.first_given()..].iter().map(|shape| blank(shape, F32)).collect();
    (case.model(&x).unwrap(), blank_indices(&case))
}

#[test]
fn an_empty_batch_with_huge_axes_takes_no_time() {
    for kind in kinds() {
        let (model, indices) = resized(kind, [0, 1 << 20, 1 << 18]);
        assert!(quantities(&*model, &indices).into_iter().all(|result| result.unwrap().is_empty()));
    }
}

#[test]
fn work_too_large_to_allocate_is_an_error() {
    for kind in kinds() {
        let len = if matches!(kind, Kind::Spans | Kind::Heads { .. }) { 1 << 26 } else { 1 << 50 };
        let (model, indices) = resized(kind, [2, len, 2]);
        for result in quantities(&*model, &indices) {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory, "{kind:?}");
        }
    }
}
