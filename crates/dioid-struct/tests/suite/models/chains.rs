//! What chains have besides: divergences, the k best, bands and schedules.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Distribution, LinearChain, Result, Schedule, Tensor, grad};
use proptest::prelude::any;
use testkit::{
    Rng, assert_close, assert_error, bits, check_gradients, each_level, property, values,
    with_threads,
};

use super::case::{CHAINS, Case, Kind};
use super::check::{Naming, assert_uses, check, everything};
use super::enumerated::small;
use super::forest::{INF, mapped};
use crate::assert_all_close;

fn for_small_chains(cases: u32, test: impl Fn(&Case, &mut Rng)) {
    for kind in CHAINS {
        property(cases, any::<u64>(), |seed| {
            let mut rng = Rng::new(seed);
            let case = small(&mut rng, kind, [0.0, 0.15][seed as usize % 2]);
            let _naming = Naming(&case);
            test(&case, &mut rng);
        });
    }
}

/// Another chain of the same form, which mostly forbids what `p` does.
fn rival(p: &Case, rng: &mut Rng, forbidden: f64) -> Case {
    p.clone().set(|score| match rng.fraction() {
        draw if draw < forbidden || (score == -INF && draw < 0.7) => -INF,
        _ => 4.0 * rng.fraction() - 2.0,
    })
}

/// The cross-entropy and the KL divergence, from the inputs of `p` and then those of `q`.
fn divergences(case: &Case, x: &[Tensor]) -> Result<Tensor> {
    let (p, q) = (case.chain(&x[..x.len() / 2])?, case.chain(&x[x.len() / 2..])?);
    Tensor::stack(&[p.cross_entropy(&q)?, p.kl(&q)?], 1)
}

#[test]
fn divergences_are_their_sums_over_the_paths() {
    for_small_chains(24, |p, rng| {
        let forbidden = [0.0, 0.05][rng.below(2)];
        let q = rival(p, rng, forbidden).rounded(F32);
        let of_row = |row: usize| {
            let [log_zp, log_zq] = [p, &q].map(|case| case.listing(row).expect(&case.scores).0);
            let allowed = p.structures(row).into_iter().filter(|y| y.score(&p.scores) > -INF);
            allowed.fold([0.0; 2], |[cross, kl], y| {
                match (y.score(&p.scores) - log_zp, y.score(&q.scores)) {
                    (_, score) if score == -INF => [INF; 2],
                    (log_p, score) => [
                        cross - log_p.exp() * (score - log_zq),
                        kl + log_p.exp() * (log_p - score + log_zq),
                    ],
                }
            })
        };
        let want: Vec<_> = (0..p.size[0]).flat_map(of_row).collect();
        each_level(|| {
            for (dtype, tolerance) in [(F32, 1e-6), (F64, 1e-12)] {
                assert_close(
                    &divergences(p, &[p.tensors(dtype), q.tensors(dtype)].concat()).unwrap(),
                    &want,
                    tolerance,
                );
            }
        });
    });
}

#[test]
fn divergences_have_gradients_for_both_chains() {
    for_small_chains(4, |p, rng| {
        check_gradients(&[p.tensors(F64), rival(p, rng, 0.02).tensors(F64)].concat(), |x| {
            divergences(p, x)
        });
    });
}

#[test]
fn a_path_that_q_forbids_counts_however_unlikely_it_is() -> Result<()> {
    let chain = |score: f32| {
        LinearChain::from_edges(&Tensor::from_vec(vec![0.0, 0.0, 0.0, score], [1, 1, 2, 2])?)
    };
    let (p, q) = (chain(-1e30)?, chain(f32::NEG_INFINITY)?);
    assert_eq!(values(&p.kl(&q)?), [INF]);
    assert_close(&q.kl(&p)?, &[0.0], 1e-7);
    assert_close(&q.cross_entropy(&p)?, &[3f64.ln()], 1e-7);
    Ok(())
}

#[test]
fn nan_in_q_alone_reaches_the_gradient_of_p() -> Result<()> {
    let own = Rng::new(1).normal(&[2, 1, 2, 2], 1.0, F32).tracked();
    let other = Tensor::from_vec(vec![0.0, f32::NAN, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0], [2, 1, 2, 2])?;
    let (p, q) = (LinearChain::from_edges(&own)?, LinearChain::from_edges(&other)?);
    for divergence in [p.kl(&q)?, p.cross_entropy(&q)?] {
        let gradient = values(&grad(&divergence.sum_all()?, &own)?);
        assert!(gradient[..4].iter().all(|g| g.is_nan()), "{gradient:?}");
        assert!(gradient[4..].iter().all(|g| g.is_finite() && *g != 0.0), "{gradient:?}");
    }
    Ok(())
}

#[test]
fn a_long_chain_is_no_distance_from_itself() {
    let case = Case::new(&mut Rng::new(1), Kind::Chain, [2, 3000, 5]);
    let p = case.chain(&case.tensors(F32)).unwrap();
    assert_close(&p.kl(&p).unwrap(), &[0.0; 2], 1e-8);
    assert_close(&p.cross_entropy(&p).unwrap(), &values(&p.entropy().unwrap()), 1e-6);
}

#[test]
fn the_k_best_are_the_sorted_paths() {
    for_small_chains(24, |case, rng| {
        let case = if rng.below(2) == 0 { case.clone().set(f64::round) } else { case.clone() };
        let (k, mut scores, mut paths, mut uses) =
            ([1, 2, 7, 300][rng.below(4)], vec![], vec![], mapped(&case.scores, |_| 0.0));
        for row in 0..case.size[0] {
            let mut all = case.structures(row);
            all.retain(|y| y.score(&case.scores) > -INF);
            all.sort_by(|a, b| b.score(&case.scores).partial_cmp(&a.score(&case.scores)).unwrap());
            for y in (0..k).map(|rank| all.get(rank)) {
                scores.push(y.map_or(-INF, |y| y.score(&case.scores)));
                paths.extend(y.map_or(vec![-1; case.size[1]], |y| y.indices.clone()));
                y.iter().flat_map(|y| &y.parts).for_each(|&(input, at)| uses[input][at] += 1.0);
            }
        }
        each_level(|| {
            let inputs = case.tracked(F32);
            let top = case.chain(&inputs).unwrap().topk(k).unwrap();
            assert_eq!(top.indices.shape(), [case.size[0], k, case.size[1]]);
            assert_eq!(top.indices.to_vec::<i64>().unwrap(), paths);
            assert_close(&top.score, &scores, 0.0);
            assert_uses(&case, &top.score, &inputs, &uses);
        });
    });
}

#[test]
fn the_k_best_of_a_large_chain_are_distinct_and_in_order() -> Result<()> {
    let case = Case::new(&mut Rng::new(2), Kind::Chain, [1, 1500, 19]);
    let chain = case.chain(&case.tensors(F64))?;
    let top = chain.topk(40)?;
    assert_eq!(bits(&top.indices.index(1, 0)?), bits(&chain.best()?.indices));
    assert_close(
        &(chain.log_prob(&top.indices)? + chain.log_partition()?)?,
        &values(&top.score),
        1e-12,
    );
    assert!(values(&top.score).is_sorted_by(|a, b| a >= b));
    assert_eq!(bits(&top.indices).chunks(1500).collect::<std::collections::HashSet<_>>().len(), 40);
    Ok(())
}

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

fn schedules() -> Vec<Schedule> {
    let every = [1, 3, 1000].map(Schedule::every);
    every.into_iter().chain([1, 6000, 1 << 40].map(Schedule::budget)).map(Result::unwrap).collect()
}

#[test]
fn a_schedule_changes_no_quantity() {
    let mut rng = Rng::new(5);
    for kind in [Kind::Chain, Kind::Edges, Kind::Banded { lu: 2, ld: 1 }] {
        for (index, schedule) in schedules().into_iter().enumerate() {
            let size = [[4, 23, 5], [35, 7, 3], [2, 40, 17]][index % 3];
            let spread = [1.0, 16.0][index % 2];
            let direct = Case::new(&mut rng, kind, size)
                .set(|score| if rng.below(12) == 0 { -INF } else { score * spread });
            let case = Case { schedule, ..direct.clone() };
            check(&case, &[[F32, F64][index % 2]]);

            let x = [direct.tracked(F64), rival(&direct, &mut rng, 0.0).tracked(F64)].concat();
            let [got, want] = [&case, &direct].map(|case| {
                let (result, chain) =
                    (divergences(case, &x).unwrap(), case.chain(&x[..x.len() / 2]).unwrap());
                let others = [chain.edge_marginals(), chain.sample(&dioid_struct::Key::new(0), 3)]
                    .map(Result::unwrap);
                [&grad(&result.sum_all().unwrap(), &x).unwrap()[..], &[result], &others].concat()
            });
            assert_all_close(&got, &want, 1e-9);
        }
    }
}

#[test]
fn under_a_budget_the_number_of_threads_changes_no_bit() {
    let case = Case::new(&mut Rng::new(6), Kind::Chain, [40, 200, 20]);
    let case = Case { schedule: Schedule::budget(800_000).unwrap(), ..case };
    let [one, three] = [1, 3].map(|threads| with_threads(threads, || everything(&case, F32)));
    assert!(one.iter().map(bits).eq(three.iter().map(bits)));
}

#[test]
fn chains_that_differ_are_not_compared() {
    let of = |kind, size, dtype| {
        let case = Case::new(&mut Rng::new(7), kind, size);
        case.chain(&case.tensors(dtype)).unwrap()
    };
    let p = of(Kind::Chain, [1, 4, 3], F32);
    assert_error(p.kl(&of(Kind::Edges, [1, 4, 3], F32)), &["kl", "dense transitions", "edges"]);
    assert_error(p.kl(&of(Kind::Chain, [1, 4, 2], F32)), &["[1, 4, 3]", "[1, 4, 2]"]);
    assert_error(
        p.cross_entropy(&of(Kind::Chain, [1, 4, 3], F64)),
        &["cross_entropy", "f32", "f64"],
    );
    let shorter = p.clone().lengths(&super::case::integers([2], &[1])).unwrap();
    assert_error(p.kl(&shorter), &["kl", "lengths[0] is 4", "2"]);
    assert_error(p.topk(0), &["topk", "k is 0"]);
}
