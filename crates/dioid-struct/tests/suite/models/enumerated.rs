//! Small rows, against the list of all their structures.

use std::collections::HashMap;

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Key, Mode, Tensor};
use proptest::prelude::any;
use proptest::sample::select;
use testkit::{Rng, assert_close, bits, check_gradients, property, values};

use super::case::{Case, Kind, integers, kinds};
use super::check::{Naming, assert_uses, check_inputs, tolerance};
use super::forest::INF;
use super::listing::{Structure, words};

/// A case of a few hundred structures a row, with this share of its parts forbidden.
pub fn small(rng: &mut Rng, kind: Kind, forbidden: f64) -> Case {
    let (len, width) = match kind {
        Kind::Spans => [(4, 2), (6, 1), (2, 3)][rng.below(3)],
        Kind::Grammar { .. } => [(4, 2), (5, 1), (2, 3), (3, 2)][rng.below(4)],
        _ if kind.is_lattice() => (4, rng.below(5)),
        _ => [(5, 3), (5, 2), (3, 5), (4, 1)][rng.below(4)],
    };
    let size = [1 + rng.below(4), len - rng.below(len + 1) * rng.below(2), width];
    Case::new(rng, kind, size).set(|score| if rng.fraction() < forbidden { -INF } else { score })
}

pub fn for_small_cases(cases: u32, test: impl Fn(Case, &mut Rng)) {
    for kind in kinds() {
        property(cases, (any::<u64>(), select(&[0.0, 0.0, 0.1, 0.4][..])), |(seed, forbidden)| {
            let mut rng = Rng::new(seed);
            let case = small(&mut rng, kind, forbidden);
            let _naming = Naming(&case);
            test(case.clone(), &mut rng);
        });
    }
}

/// The indices `[B, k, ..]` of `k` structures for each row.
fn stacked(case: &Case, rows: &[Vec<&Structure>]) -> Tensor {
    let shape = [&[rows.len(), rows[0].len()], &case.index_shape()[..]].concat();
    integers(rows.iter().flatten().flat_map(|y| y.indices.clone()), &shape)
}

#[test]
fn every_quantity_is_its_sum_over_the_structures() {
    for_small_cases(12, |case, rng| {
        let dtype = [F32, F64][rng.below(2)];
        check_inputs(&case, &case.tensors(dtype), Case::listing, tolerance(dtype));
    });
}

#[test]
fn there_are_as_many_structures_as_is_known() {
    let counts = [
        (Kind::Heads { multi_root: true, may_cross: false }, [3, 1], 12),
        (Kind::Heads { multi_root: false, may_cross: false }, [3, 1], 7),
        (Kind::Heads { multi_root: true, may_cross: true }, [4, 1], 125),
        (Kind::Heads { multi_root: false, may_cross: true }, [4, 1], 64),
        (Kind::Grammar { inner: 2, is_shared: true }, [4, 2], 5 * 8 * 16),
        (Kind::Spans, [6, 1], 42),
        (Kind::Alignment { band: 9 }, [2, 2], 13),
        (Kind::Warping { band: 9 }, [3, 3], 13),
        (Kind::Monotonic, [3, 6], 10),
        (Kind::Transducer, [4, 3], 20),
        (Kind::Affine { mode: Mode::Global, band: 9 }, [3, 4], 35),
        (Kind::Affine { mode: Mode::Local, band: 9 }, [3, 4], 35),
        (Kind::Segments { widths: 2 }, [6, 1], 13),
    ];
    for (kind, [len, width], count) in counts {
        let case = Case::new(&mut Rng::new(1), kind, [1, len, width]).set(|_| 0.0);
        assert_eq!(case.structures(0).len(), count);
        assert_close(&case.in_f64().log_partition().unwrap(), &[(count as f64).ln()], 1e-12);
    }
}

#[test]
fn each_structure_has_its_probability_and_its_parts() {
    for_small_cases(8, |case, rng| {
        let all: Vec<_> = (0..case.size[0]).map(|row| case.structures(row)).collect();
        let count = all.iter().map(Vec::len).max().unwrap().max(1);
        let none =
            Structure { indices: vec![-1; case.index_shape().iter().product()], parts: vec![] };
        let rows: Vec<Vec<_>> = all
            .iter()
            .map(|ys| ys.iter().cycle().chain([&none].repeat(count)).take(count).collect())
            .collect();
        let want = rows.iter().enumerate().flat_map(|(row, ys)| {
            let (log_z, scores) = (case.listing(row).expect(&case.scores).0, &case.scores);
            ys.iter().map(move |y| if log_z == -INF { -INF } else { y.score(scores) - log_z })
        });
        let (model, indices, pick) = (case.in_f64(), stacked(&case, &rows), rng.below(count));
        assert_close(&model.log_prob(&indices).unwrap(), &want.collect::<Vec<_>>(), 1e-12);

        let (one, mut uses) =
            (indices.index(1, pick).unwrap(), super::forest::mapped(&case.scores, |_| 0.0));
        rows.iter().flat_map(|ys| &ys[pick].parts).for_each(|&(input, at)| uses[input][at] += 1.0);
        assert_close(&model.indicator(&one).unwrap(), &uses[0], 0.0);
        if let Kind::Alignment { .. } = case.kind {
            let gaps = case.alignment(&case.tensors(F32)).unwrap().gap_indicators(&one).unwrap();
            gaps.iter().zip(&uses[1..]).for_each(|(got, want)| assert_close(got, want, 0.0));
        }
    });
}

#[test]
fn other_words_are_impossible_or_refused() {
    for kind in kinds() {
        let case = Case::new(&mut Rng::new(2), kind, [1, 4, 3]);
        let (all, model) = (case.structures(0), case.in_f64());
        for word in words(4, 4).filter(|_| case.index_shape() == [4]) {
            let indices: Vec<_> = word.iter().map(|&index| index as i64).collect();
            let (is_listed, indices) =
                (all.iter().any(|y| y.indices == indices), integers(indices, &[1, 4]));
            let log_prob = model.log_prob(&indices).map_or(-INF, |result| values(&result)[0]);
            assert_eq!(log_prob > -INF, is_listed, "{word:?} in {kind:?}");
            assert_eq!(model.indicator(&indices).is_ok(), is_listed, "{word:?} in {kind:?}");
        }
    }
}

#[test]
fn a_structure_with_one_index_changed_counts_only_if_it_is_another() {
    for_small_cases(6, |mut case, rng| {
        case = Case::new(rng, case.kind, [1, case.size[1].max(1), case.size[2]]);
        let (all, model) = (case.structures(0), case.in_f64());
        for y in all.iter().take(40) {
            let Some(used) = y.indices.iter().rposition(|&index| index >= 0) else { continue };
            let mut indices = y.indices.clone();
            indices[rng.below(used + 1)] = [-1, 0, 1, 2, 3, 4, i64::MAX, i64::MIN][rng.below(8)];
            // What follows a whole structure is padding.
            let is_listed = all.iter().any(|y| {
                let width = case.index_shape().get(1).copied().unwrap_or(1);
                let used = y
                    .indices
                    .iter()
                    .rposition(|&index| index >= 0)
                    .map_or(0, |last| last / width * width + width);
                // Only padding ends a set of pairs.
                let is_ended = indices[used..].iter().take(width).all(|&index| index < 0);
                y.indices[..used] == indices[..used]
                    && (is_ended || !matches!(case.kind, Kind::Affine { .. }))
            });
            let result = model
                .log_prob(&integers(indices.clone(), &[&[1], &case.index_shape()[..]].concat()));
            assert_eq!(
                result.is_ok_and(|result| values(&result)[0] > -INF),
                is_listed,
                "{indices:?}"
            );
        }
    });
}

#[test]
fn a_tie_gives_one_whole_structure() {
    for_small_cases(12, |case, rng| {
        let levels = rng.below(2) as f64;
        let case =
            case.set(|score| if score == -INF { score } else { levels * f64::from(score > 0.0) });
        let inputs = case.tracked(F32);
        let best = case.model(&inputs).unwrap().best().unwrap();
        let (indices, mut uses) =
            (best.indices.to_vec::<i64>().unwrap(), super::forest::mapped(&case.scores, |_| 0.0));
        let len = indices.len() / case.size[0];
        for (row, score) in values(&best.score).into_iter().enumerate() {
            let indices = &indices[row * len..][..len];
            assert_eq!(score, case.listing(row).best(&case.scores));
            if score == -INF {
                assert!(indices.iter().all(|&index| index == -1));
                continue;
            }
            let found = case.structures(row).into_iter().find(|y| y.indices == indices).unwrap();
            assert_eq!(found.score(&case.scores), score);
            found.parts.iter().for_each(|&(input, at)| uses[input][at] += 1.0);
        }
        assert_uses(&case, &best.score, &inputs, &uses);
    });
}

#[test]
fn samples_come_as_often_as_they_are_likely() {
    const DRAWS: usize = 6000;
    for_small_cases(3, |case, rng| {
        let model = case.model(&case.tensors([F32, F64][rng.below(2)])).unwrap();
        let samples = model.sample(&Key::new(rng.word()), DRAWS).unwrap().to_vec::<i64>().unwrap();
        let len = samples.len() / DRAWS / case.size[0];
        for row in 0..case.size[0] {
            let (log_z, mut counts) = (case.listing(row).expect(&case.scores).0, HashMap::new());
            (0..DRAWS).for_each(|draw| {
                *counts.entry(&samples[(row * DRAWS + draw) * len..][..len]).or_insert(0.0) += 1.0
            });
            if log_z == -INF {
                assert!(counts.keys().all(|indices| indices.iter().all(|&index| index == -1)));
                continue;
            }
            for y in case.structures(row) {
                let (p, count) = (
                    (y.score(&case.scores) - log_z).exp(),
                    counts.remove(&y.indices[..]).unwrap_or(0.0),
                );
                let (mean, slack) = (p * DRAWS as f64, if p > 0.0 { 4.0 } else { 0.0 });
                assert!(
                    (count - mean).abs() <= 5.0 * (mean * (1.0 - p).abs()).sqrt() + slack,
                    "{count} for {mean}"
                );
            }
            assert!(counts.is_empty(), "{counts:?} are no structures");
        }
    });
}

#[test]
fn a_draw_depends_on_its_key_and_its_place_alone() {
    for kind in kinds().into_iter().filter(|&kind| kind != Kind::Alignment { band: 0 }) {
        let case = Case::new(&mut Rng::new(4), kind, [3, 9, 9]);
        let draw = |case: &Case, key, count| case.in_f64().sample(&Key::new(key), count).unwrap();
        let many = draw(&case, 1, 8);
        assert_eq!(bits(&draw(&case, 1, 3)), bits(&many.slice(1, ..3).unwrap()));
        assert_ne!(bits(&draw(&case, 2, 8)), bits(&many));
        assert!(draw(&case, 1, 0).is_empty());
        let mut other = case.clone();
        other.lengths[1] = 0;
        assert_eq!(
            bits(&draw(&other, 1, 8).index(0, 2).unwrap()),
            bits(&many.index(0, 2).unwrap())
        );
    }
}

#[test]
fn gradients_match_differences() {
    for_small_cases(2, |case, _| {
        let (inputs, samples) = (case.tensors(F64), case.in_f64().sample(&Key::new(0), 3).unwrap());
        check_gradients(&inputs, |x| case.model(x)?.log_partition());
        check_gradients(&inputs, |x| case.model(x)?.entropy());
        check_gradients(&inputs, |x| case.model(x)?.log_prob(&samples));
    });
}
