//! Larger rows, against the textbook recurrences.

use dioid_struct::DType::{BF16, F16, F32, F64};
use dioid_struct::{Axis, BinaryTree, Distribution, Tensor, grad};
use testkit::{Rng, assert_close, bits, check_gradients, each_level, views, with_threads};

use super::case::{Case, Kind, kinds};
use super::check::{check, check_inputs, everything, tolerance};
use crate::assert_all_close;

#[test]
fn sizes_around_vector_edges() {
    let mut rng = Rng::new(1);
    for kind in kinds() {
        for (index, edge) in [7, 8, 9, 15, 16, 17, 32, 33, 49, 65].into_iter().enumerate() {
            let size = match kind {
                Kind::Heads { multi_root: false, may_cross: true } => [2, edge.min(10 + index), 1],
                Kind::Grammar { .. } => [3, 2 + index, edge.min(10 + index)],
                Kind::Spans | Kind::Heads { .. } => [2, edge, 1 + index % 3],
                Kind::Ctc { .. } => [3, 2 * edge - index % 2, 4],
                _ if kind.is_lattice() => [3, edge, edge + index % 3 - 1],
                _ => [2, 4, edge],
            };
            check(&Case::new(&mut rng, kind, size), &[[F32, F64, F32][index % 3]]);
        }
    }
}

#[test]
fn alignments_of_unequal_lengths_and_wide_bands() {
    let mut rng = Rng::new(2);
    for (band, size) in
        [(usize::MAX, [3, 70, 3]), (usize::MAX, [3, 1, 40]), (17, [4, 60, 50]), (1, [4, 90, 90])]
    {
        let case = Case::new(&mut rng, Kind::Alignment { band }, size);
        check(&case, &[F32]);
        let gaps = case.alignment(&case.tensors(F64)).unwrap().gap_marginals().unwrap();
        let uses: Vec<_> =
            (0..size[0]).map(|row| case.recurrence(row).expect(&case.scores).1).collect();
        for (input, got) in [1, 2].into_iter().zip(gaps) {
            let want: Vec<_> =
                (0..got.len()).map(|at| uses.iter().map(|row| row[input][at]).sum()).collect();
            assert_close(&got, &want, 1e-10);
        }
    }
}

#[test]
fn gap_scores_broadcast() {
    let mut rng = Rng::new(3);
    let case = Case::new(&mut rng, Kind::Alignment { band: 2 }, [2, 4, 3]);
    let shapes: [[&[usize]; 2]; 3] = [[&[], &[3]], [&[2, 1], &[1, 1]], [&[1, 4], &[]]];
    for [a, b] in shapes {
        let x = [&[2, 4, 3], a, b].map(|shape| rng.normal(shape, 1.0, F64));
        check_gradients(&x, |x| case.model(x)?.log_partition());
        let full = [x[0].contiguous(), x[1].broadcast_to([2, 4]), x[2].broadcast_to([2, 3])]
            .map(Result::unwrap);
        let [got, want] = [x, full].map(|x| bits(&case.model(&x).unwrap().entropy().unwrap()));
        assert_eq!(got, want);
    }
}

#[test]
fn nothing_drifts_over_rows_of_several_pieces() {
    let mut rng = Rng::new(4);
    for kind in [
        Kind::Chain,
        Kind::Banded { lu: 1, ld: 1 },
        Kind::Segments { widths: 3 },
        Kind::Ctc { blank: 0 },
    ] {
        let mut case = Case::new(&mut rng, kind, [2, 2500, 3]);
        case.seconds.iter_mut().for_each(|target| target.truncate(20));
        let case = case.set(|_| (rng.below(513) as f64 - 256.0) / 128.0);
        check_inputs(&case, &case.tensors(F32), Case::recurrence, 2e-4);
    }
}

#[test]
fn no_rows_and_no_steps() {
    for kind in kinds() {
        for size in [[0, 3, 2], [0, 0, 1], [3, 0, 2], [3, 1, 1]] {
            check(&Case::new(&mut Rng::new(5), kind, size), &[F32]);
        }
    }
    check(&Case::new(&mut Rng::new(5), Kind::Alignment { band: 9 }, [2, 0, 0]), &[F64]);
}

#[test]
fn sixteen_bits_are_rounded_once() {
    for kind in kinds() {
        check(&Case::new(&mut Rng::new(6), kind, [3, 12, 11]), &[F16, BF16]);
    }
}

#[test]
fn scores_that_are_views() {
    for kind in kinds() {
        let case = Case::new(&mut Rng::new(7), kind, [2, 5, 4]);
        let all: Vec<Vec<Tensor>> = case.tensors(F32).iter().map(views).collect();
        for layout in 1..5 {
            let inputs: Vec<_> =
                all.iter().map(|views| views[layout % views.len()].clone()).collect();
            check_inputs(&case, &inputs, Case::recurrence, tolerance(F32));
        }
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    for kind in kinds() {
        let case = Case::new(&mut Rng::new(8), kind, [37, 24, 23]);
        let [one, three] = [1, 3].map(|threads| with_threads(threads, || everything(&case, F32)));
        assert!(one.iter().map(bits).eq(three.iter().map(bits)), "{kind:?}");
    }
}

#[test]
fn many_labels_count_as_their_sum() {
    // Rows of one length share a hypergraph, and labels move in groups of up to 2048 scores.
    let lengths = Tensor::from_vec(vec![17i64, 17, 16, 17, 1], [5]).unwrap();
    each_level(|| {
        for labels in [2, 7, 9, 120, 121, 129] {
            let spans = Rng::new(3).normal(&[5, 17, 17, labels], 1.0, F64).tracked();
            let [got, want] =
                [spans.clone(), spans.logsumexp(Axis::keepdim(3)).unwrap()].map(|x| {
                    let trees = BinaryTree::new(&x).unwrap().lengths(&lengths).unwrap();
                    let log_z = trees.log_partition().unwrap();
                    [grad(&log_z.sum_all().unwrap(), &spans).unwrap(), log_z]
                });
            assert_all_close(&got, &want, 1e-12);
        }
    });
}
