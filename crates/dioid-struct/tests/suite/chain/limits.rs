//! Wrong arguments, stand-ins, and sizes at the edge of what can be counted.

use dioid_struct::DType::{self, Bool, F16, F32, F64, I64};
use dioid_struct::{Distribution, ErrorKind, LinearChain, Result, Tensor, vjp};
use testkit::{Rng, assert_error, values};

use super::check::TOTALS;
use super::model::{FORMS, Model, integers};
use crate::blank;

fn factored(emissions: &[usize], transitions: &[usize]) -> Result<LinearChain> {
    LinearChain::new(&blank(emissions, F32), &blank(transitions, F32))
}

/// Both forms at `[2, 5, 3]`.
fn chains() -> [LinearChain; 2] {
    FORMS.map(|form| {
        let model = Model::new(&mut Rng::new(1), form, [2, 5, 3]);
        model.chain(&model.tensors(F32)).unwrap()
    })
}

fn quantities(chain: &LinearChain, tags: &Tensor) -> Vec<Result<Tensor>> {
    let totals = TOTALS.map(|total| total.of(chain, tags));
    totals.into_iter().chain([chain.marginals(), chain.edge_marginals()]).collect()
}

#[test]
fn wrong_shapes_of_scores_are_named() {
    assert_error(factored(&[5, 3], &[3, 3]), &["emissions", "rank", "[5, 3]"]);
    assert_error(factored(&[2, 5, 3], &[3]), &["transitions", "rank", "[3]"]);
    assert_error(factored(&[2, 5, 3], &[7, 7]), &["transitions", "[7, 7]", "[3, 3]"]);
    assert_error(factored(&[2, 5, 3], &[3, 1]), &["transitions", "[3, 1]", "[3, 3]"]);
    assert_error(factored(&[2, 5, 0], &[0, 0]), &["emissions", "C is 0"]);
    let edges = |shape: &[usize]| LinearChain::from_edges(&blank(shape, F32));
    assert_error(edges(&[2, 4, 3]), &["edges", "rank", "[2, 4, 3]"]);
    assert_error(edges(&[2, 4, 3, 7]), &["edges", "3", "7"]);
    assert_error(edges(&[2, 4, 0, 0]), &["edges", "C is 0"]);
}

#[test]
fn wrong_dtypes_of_scores_are_named() {
    let new = |a, b| LinearChain::new(&blank(&[2, 5, 3], a), &blank(&[3, 3], b));
    assert_error(new(F32, F64), &["transitions", "f32", "f64"]);
    assert_error(new(I64, I64), &["emissions", "i64"]);
    assert_error(LinearChain::from_edges(&blank(&[2, 4, 3, 3], Bool)), &["edges", "bool"]);
}

#[test]
fn wrong_options_are_named() {
    type Setter = fn(LinearChain, &Tensor) -> Result<LinearChain>;
    let options: [(&str, Setter, usize, DType, DType); 3] = [
        ("start", LinearChain::start, 3, F32, F16),
        ("end", LinearChain::end, 3, F32, F64),
        ("lengths", LinearChain::lengths, 2, I64, F32),
    ];
    for chain in chains() {
        for (name, set, size, dtype, other) in options {
            let set = |shape: &[usize], dtype| set(chain.clone(), &blank(shape, dtype));
            assert_error(set(&[7], dtype), &[name, "7", &size.to_string()]);
            assert_error(set(&[1, size], dtype), &[name, "rank"]);
            assert_error(set(&[size], other), &[name, &dtype.to_string(), &other.to_string()]);
        }
    }
}

#[test]
fn a_length_out_of_range_is_an_error_of_each_quantity() {
    for chain in chains() {
        for length in [-1, 6, i64::MIN, i64::MAX] {
            let chain = chain.clone().lengths(&integers(&[0, length], &[2])).unwrap();
            for result in quantities(&chain, &blank(&[2, 5], I64)) {
                assert_error(result, &["lengths[1]", &length.to_string(), "5"]);
            }
        }
    }
    let no_steps = factored(&[1, 0, 3], &[3, 3]).unwrap().lengths(&integers(&[1], &[1])).unwrap();
    for result in quantities(&no_steps, &blank(&[1, 0], I64)) {
        assert_error(result, &["lengths[0] is 1"]);
    }
}

#[test]
fn wrong_tags_are_named() {
    for chain in chains() {
        assert_error(chain.log_prob(&blank(&[2, 4], I64)), &["tags", "[2, 4]", "[2, 5]"]);
        assert_error(chain.log_prob(&blank(&[10], I64)), &["tags", "rank"]);
        assert_error(chain.log_prob(&blank(&[2, 5], F32)), &["tags", "f32", "i64"]);
        for tag in [-1, 3, -100, 1 << 32] {
            let tags = integers(&[0, 0, 0, 0, 0, 0, 0, tag, 0, 0], &[2, 5]);
            assert_error(chain.log_prob(&tags), &["tags[1, 2]", &tag.to_string()]);
            let short = chain.clone().lengths(&integers(&[5, 2], &[2])).unwrap();
            assert!(values(&short.log_prob(&tags).unwrap()).iter().all(|x| x.is_finite()));
        }
    }
}

#[test]
fn stand_ins_give_stand_ins() {
    let emissions = Tensor::stand_in([1 << 30, 9, 4], F16).unwrap().tracked();
    let transitions = blank(&[4, 4], F16).tracked();
    let chain = LinearChain::new(&emissions, &transitions).unwrap();
    let shapes: [&[usize]; 5] = [&[], &[], &[], &[9, 4], &[8, 4, 4]];
    for (result, shape) in quantities(&chain, &blank(&[1 << 30, 9], I64)).into_iter().zip(shapes) {
        let result = result.unwrap();
        assert!(result.is_stand_in() && result.dtype() == F16);
        assert_eq!(result.shape().split_first(), Some((&(1 << 30), shape)));
        if shape.is_empty() {
            let gradient = vjp(&result, &result.detach(), &transitions).unwrap();
            assert!(gradient.is_stand_in() && gradient.shape() == [4, 4]);
        }
    }
}

#[test]
fn an_empty_batch_with_huge_axes_takes_no_time() {
    let (emissions, edges) =
        (blank(&[0, 1 << 40, 8], F32), blank(&[0, 1 << 20, 1 << 20, 1 << 20], F32));
    let (emissions, edges) = (emissions.tracked(), edges.tracked());
    let cases = [
        (LinearChain::new(&emissions, &blank(&[8, 8], F32)), &emissions, 1 << 40),
        (LinearChain::from_edges(&edges), &edges, (1 << 20) + 1),
    ];
    for (chain, input, steps) in cases {
        for result in quantities(&chain.unwrap(), &blank(&[0, steps], I64)) {
            let result = result.unwrap();
            assert!(result.is_empty());
            if result.rank() == 1 {
                assert_eq!(vjp(&result, &result.detach(), input).unwrap().shape(), input.shape());
            }
        }
    }
}

#[test]
fn rows_without_steps_do_not_read_huge_transitions() {
    let chain = factored(&[2, 0, 1 << 25], &[1 << 25, 1 << 25]).unwrap();
    for result in quantities(&chain, &blank(&[2, 0], I64)) {
        assert!(values(&result.unwrap()).iter().all(|&x| x == 0.0));
    }
}

#[test]
fn work_too_large_to_allocate_is_an_error() {
    let edges = |shape: &[usize]| LinearChain::from_edges(&blank(shape, F32));
    let cases = [
        (factored(&[1 << 50, 4, 2], &[2, 2]), [1 << 50, 4]),
        (factored(&[2, 1 << 50, 2], &[2, 2]), [2, 1 << 50]),
        (factored(&[1, 2, 1 << 28], &[1 << 28, 1 << 28]), [1, 2]),
        (edges(&[2, 1 << 50, 2, 2]), [2, (1 << 50) + 1]),
        (edges(&[1 << 50, 0, 2, 2]), [1 << 50, 1]),
    ];
    for (chain, tags) in cases {
        for result in quantities(&chain.unwrap(), &blank(&tags, I64)) {
            match result {
                Ok(result) => assert!(result.is_empty()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
            }
        }
    }
}
