//! Chains in which few moves are allowed.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Distribution, Schedule, Tensor, grad};
use testkit::{Rng, assert_close, bits, values, with_threads};

use super::case::{Case, Kind};
use super::check::{check, everything};
use super::divergences::rival;
use super::forest::INF;
use crate::assert_all_close;

#[test]
fn a_band_has_the_edge_marginals_of_its_dense_form() {
    let case = Case::new(&mut Rng::new(3), Kind::Banded { lu: 1, ld: 2 }, [2, 4, 6]);
    let mut dense = Case { kind: Kind::Chain, ..case.clone() };
    let score = |at: usize| {
        case.transition(0, 1, at / 6, at % 6).map_or(-INF, |(input, at)| case.scores[input][at])
    };
    dense.scores[1] = (0..36).map(score).collect();
    let [got, want] =
        [case, dense].map(|case| case.chain(&case.tensors(F64)).unwrap().edge_marginals().unwrap());
    assert_close(&got, &values(&want), 1e-12);
}

#[test]
fn a_band_of_many_tags_is_never_made_dense() {
    let case = Case::new(&mut Rng::new(4), Kind::Banded { lu: 1, ld: 0 }, [1, 1, 1]);
    let tags = 300_000;
    let x = [&[1, 3, tags][..], &[tags, 2], &[tags], &[tags]]
        .map(|shape| Tensor::zeros(shape, F32).unwrap().tracked());
    let chain = Case { lengths: vec![3], ..case }.chain(&x).unwrap();
    let log_paths = [(4.0 * tags as f64 - 4.0).ln()];
    assert_close(&chain.log_partition().unwrap(), &log_paths, 1e-4);
    assert_close(&chain.entropy().unwrap(), &log_paths, 1e-6);
    assert_close(
        &grad(&chain.log_partition().unwrap(), &x[1]).unwrap().sum_all().unwrap(),
        &[2.0],
        1e-3,
    );
    assert_eq!(values(&chain.topk(2).unwrap().indices), [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
}

/// Whether a move is allowed.
type Pattern = fn(usize, usize) -> bool;

fn blocked(rng: &mut Rng, size: [usize; 3], allows: Pattern, spread: f64) -> Case {
    let mut case = Case::new(rng, Kind::Chain, size).set(|score| score * spread);
    let forbidden = (0..size[2] * size[2]).filter(|at| !allows(at / size[2], at % size[2]));
    forbidden.for_each(|at| case.scores[1][at] = -INF);
    case
}

const PATTERNS: [Pattern; 4] = [
    |from, to| (from % 40).abs_diff(to % 40) < 3,
    |from, to| from == to || from + 1 == to,
    |from, to| from % 5 == 0 && to >= 16,
    |_, _| false,
];

#[test]
fn blocks_of_forbidden_moves_change_no_quantity() {
    let mut rng = Rng::new(5);
    for (index, allows) in PATTERNS.into_iter().enumerate() {
        let size = [[7, 5, 83], [3, 6, 49], [2, 4, 64], [3, 2, 48]][index];
        check(&blocked(&mut rng, size, allows, 1.0), &[[F32, F64][index % 2]]);
        let wide = blocked(&mut rng, size, allows, 30.0);
        check(
            &Case { schedule: [Schedule::DIRECT, Schedule::every(2).unwrap()][index % 2], ..wide },
            &[F32],
        );
    }
}

#[test]
fn a_band_is_swept_in_panels_or_as_a_dense_matrix() {
    let mut rng = Rng::new(6);
    for (lu, ld, tags) in [(3, 2, 70), (-2, 9, 49), (40, 40, 50), (4, 4, 6), (70, -60, 64)] {
        let case = Case::new(&mut rng, Kind::Banded { lu, ld }, [3, 4, tags]);
        check(&case, &[F32]);
        check(&case.set(|score| score * 32.0), &[F64]);
    }
}

#[test]
fn a_divergence_sees_the_moves_that_only_one_chain_allows() {
    let mut rng = Rng::new(7);
    let p = blocked(&mut rng, [2, 4, 64], |from, to| from.abs_diff(to) < 2, 1.0);
    let mut q = rival(&p, &mut rng, 0.0);
    q.scores[1] = blocked(&mut rng, p.size, |from, to| from.abs_diff(to) < 5, 1.0).scores.remove(1);
    for x in [[&p, &q], [&q, &p]].map(|both| both.map(|case| case.tracked(F64)).concat()) {
        let edges = |own: &[Tensor]| {
            let edges = (own[0].slice(1, 1..)?.unsqueeze(2)? + &own[1])?;
            Ok::<_, dioid_struct::Error>([
                edges,
                (&own[2] + own[0].index(0, 0)?.index(0, 0))?,
                own[3].clone(),
            ])
        };
        let one_row = |case: &Case| Case { lengths: vec![4, 0], ..case.clone() };
        let as_edges = [edges(&x[..4]).unwrap(), edges(&x[4..]).unwrap()].concat();
        let want = Case { kind: Kind::Edges, ..one_row(&p) }.divergences(&as_edges).unwrap();
        let [got, want] = [one_row(&p).divergences(&x).unwrap(), want]
            .map(|result| [grad(&result.sum_all().unwrap(), &x).unwrap(), vec![result]].concat());
        assert_all_close(&got, &want, 1e-10);
    }
}

#[test]
fn the_number_of_threads_changes_no_bit_of_a_sparse_chain() {
    let case = blocked(&mut Rng::new(8), [3, 6, 8], PATTERNS[0], 1.0);
    let (mut rng, tags) = (Rng::new(9), 900);
    let mut draw = |len: usize| (0..len).map(|_| rng.fraction()).collect::<Vec<_>>();
    let scores = vec![draw(3 * 6 * tags), draw(tags * 301), draw(tags), draw(tags)];
    let case = Case { kind: Kind::Banded { lu: 150, ld: 150 }, size: [3, 6, tags], scores, ..case };
    let [one, three] = [1, 3].map(|threads| with_threads(threads, || everything(&case, F32)));
    assert!(one.iter().map(bits).eq(three.iter().map(bits)));
}
