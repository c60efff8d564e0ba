//! Cross-entropy and KL.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Distribution, LinearChain, Result, Schedule, Tensor, grad};
use testkit::{Rng, assert_close, assert_error, check_gradients, each_level, values};

use super::case::{Case, Kind};
use super::enumerated::for_small_cases;
use super::forest::INF;
use crate::assert_all_close;

/// Another model of the same form, which mostly forbids what `p` does.
pub fn rival(p: &Case, rng: &mut Rng, forbidden: f64) -> Case {
    p.clone().set(|score| match rng.fraction() {
        draw if draw < forbidden || (score == -INF && draw < 0.7) => -INF,
        _ => 4.0 * rng.fraction() - 2.0,
    })
}

#[test]
fn divergences_are_their_sums_over_the_structures() {
    for_small_cases(12, |p, rng| {
        let p = &p;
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
            for (dtype, tolerance) in [(F32, 1e-5), (F64, 1e-12)] {
                assert_close(
                    &p.divergences(&[p.tensors(dtype), q.tensors(dtype)].concat()).unwrap(),
                    &want,
                    tolerance,
                );
            }
        });
    });
}

#[test]
fn divergences_have_gradients_for_both_models() {
    for_small_cases(2, |p, rng| {
        check_gradients(&[p.tensors(F64), rival(&p, rng, 0.02).tensors(F64)].concat(), |x| {
            p.divergences(x)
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

#[test]
fn models_with_other_structures_are_not_compared() -> Result<()> {
    let mut p = Case::new(&mut Rng::new(8), Kind::Ctc { blank: 0 }, [2, 6, 4]);
    (p.lengths, p.seconds) = (vec![6, 6], vec![vec![1, 2], vec![3, 1]]);
    let mut q = p.clone();
    q.seconds[1][1] = 2;
    let x = Tensor::zeros([6, 2, 4], F32)?;
    assert_error(p.ctc(&x)?.kl(&q.ctc(&x)?), &["kl", "target symbol 1 of row 1 is 1", "q's is 2"]);
    q.lengths[0] = 7;
    assert_error(p.ctc(&x)?.kl(&q.ctc(&x)?), &["q's input_lengths[0] is 7", "6"]);

    let case = Case::new(&mut Rng::new(9), Kind::Alignment { band: 2 }, [1, 3, 3]);
    let p = case.alignment(&case.tensors(F32))?;
    assert_error(p.cross_entropy(&p.clone().band(1)), &["a band of 2", "a band of 1"]);
    Ok(())
}

/// A schedule takes a chain to the engine, which works in f64.
#[test]
fn f32_keeps_the_small_results_of_long_confident_chains() -> Result<()> {
    for (spread, apart) in [(1.0, 1.0), (1.0, 1e-3), (30.0, 0.1), (100.0, 1.0)] {
        let mut rng = Rng::new(10);
        let p = Case::new(&mut rng, Kind::Chain, [3, 1200, 11]).set(|score| score * spread);
        let q = p.clone().set(|score| score + apart * (rng.fraction() - 0.5));
        let x = [p.tracked(F32), q.tracked(F32)].concat();
        let [got, want] = [Schedule::DIRECT, Schedule::every(1000)?].map(|schedule| {
            let case = Case { schedule, ..p.clone() };
            let entropy = case.chain(&x[..4]).unwrap().entropy().unwrap();
            let kl = case.divergences(&x).unwrap().index(1, 1).unwrap();
            let gradients = grad(&(&entropy + &kl).unwrap().sum_all().unwrap(), &x).unwrap();
            [gradients, vec![entropy, kl]].concat()
        });
        assert_all_close(&got, &want, 2e-4);
    }
    Ok(())
}
