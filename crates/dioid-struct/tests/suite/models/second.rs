//! Counts, the gradients of marginals, and second derivatives.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Alignment, Distribution, Key, Result, Schedule, Tensor, grad, vjp};
use testkit::{
    Rng, assert_close, assert_error, check_gradients, check_second_derivatives, each_level, values,
};

use super::case::{CHAINS, Case, Kind, kinds};
use super::enumerated::for_small_cases;
use super::forest::{INF, add, mapped};
use crate::assert_all_close;

#[test]
fn counts_are_the_expected_uses_of_each_argument() {
    for_small_cases(4, |case, _| {
        let mut uses = mapped(&case.scores, |_| 0.0);
        (0..case.size[0])
            .for_each(|row| add(&mut uses, 1.0, &case.listing(row).expect(&case.scores).1));
        let names: &[&str] = match case.kind {
            Kind::Edges => &["edges", "start", "end"],
            Kind::Segments { .. } => &["segments", "transitions", "start", "end"],
            Kind::Spans => &["spans"],
            Kind::Heads { .. } => &["arcs"],
            Kind::Grammar { .. } => &["terminals", "rules", "roots"],
            Kind::Ctc { .. } => &["log_probs"],
            Kind::Alignment { .. } => &["matches", "gap_a", "gap_b"],
            Kind::Warping { .. } | Kind::Monotonic => &["scores"],
            Kind::Transducer => &["emits", "blanks"],
            Kind::Affine { .. } => &["matches", "gap_open", "gap_extend"],
            _ => &["emissions", "transitions", "start", "end"],
        };
        let counts = case.in_f64().counts().unwrap();
        assert_eq!(counts.len(), names.len());
        for ((name, want), input) in
            names.iter().zip(&uses[case.first_given()..]).zip(case.tensors(F64))
        {
            assert_eq!(counts[*name].shape(), input.shape());
            assert_close(&counts[*name], want, 1e-12);
        }
    });
}

#[test]
fn a_score_that_broadcasts_has_the_sum_of_its_counts() -> Result<()> {
    let (matches, gap) = (Tensor::zeros([2, 1, 1], F32)?, Tensor::scalar(0f32));
    let counts = Alignment::new(&matches, &gap, &gap)?.counts()?;
    assert_eq!((counts["gap_a"].rank(), counts["gap_a"].dtype()), (0, F32));
    assert_close(&counts["gap_a"], &[4.0 / 3.0], 1e-6);
    Ok(())
}

#[test]
fn marginals_have_gradients() {
    for_small_cases(3, |case, _| {
        let inputs = case.tensors(F64);
        check_gradients(&inputs, |x| case.model(x)?.marginals());
        if CHAINS.contains(&case.kind) {
            check_gradients(&inputs, |x| case.chain(x)?.edge_marginals());
        } else if let Kind::Grammar { .. } = case.kind {
            check_gradients(&inputs, |x| case.grammar(x)?.span_marginals());
        } else if let Kind::Alignment { .. } = case.kind {
            check_gradients(&inputs, |x| Tensor::concat(&case.alignment(x)?.gap_marginals()?, 1));
        }
    });
}

#[test]
fn totals_have_second_derivatives() {
    for_small_cases(1, |case, _| {
        let (inputs, samples) = (case.tensors(F64), case.in_f64().sample(&Key::new(0), 2).unwrap());
        check_second_derivatives(&inputs, |x| case.model(x)?.log_partition());
        check_second_derivatives(&inputs, |x| case.model(x)?.log_prob(&samples));
        check_second_derivatives(&inputs, |x| case.model(x)?.log_prob(&samples.index(1, 0)?));
    });
    for kind in kinds() {
        // No two structures of these scores tie.
        let mut rng = Rng::new(1);
        let case = Case::new(&mut rng, kind, [2, 3, 3]).set(|_| rng.fraction());
        check_second_derivatives(&case.tensors(F64), |x| Ok(case.model(x)?.best()?.score));
    }
}

#[test]
fn the_gradient_of_marginals_is_linear_in_the_cotangent_and_has_no_other_derivative() -> Result<()>
{
    for kind in [
        Kind::Chain,
        Kind::Heads { multi_root: true, may_cross: false },
        Kind::Heads { multi_root: false, may_cross: true },
    ] {
        let case = Case::new(&mut Rng::new(2), kind, [2, 3, 3]);
        let x = case.tracked(F64);
        let pulled = |cotangent: &Tensor| vjp(&case.model(&x)?.marginals()?, cotangent, &x[0]);
        let cotangent = Rng::new(3).normal(x[0].shape(), 1.0, F64);
        check_gradients(std::slice::from_ref(&cotangent), |c| pulled(&c[0]));
        assert_error(grad(&pulled(&cotangent)?.sum_all()?, &x[0]), &["marginals", "no gradient"]);
        let of_entropy = grad(&case.model(&x)?.entropy()?.sum_all()?, &x[0])?;
        assert_error(grad(&of_entropy.sum_all()?, &x[0]), &["entropy", "no gradient"]);
    }
    Ok(())
}

#[test]
fn a_part_that_no_structure_uses_passes_nothing_whatever_its_cotangent() {
    for_small_cases(6, |case, rng| {
        let x = case.tracked(F64);
        let marginals = case.model(&x).unwrap().marginals().unwrap();
        let cotangent = rng.normal(marginals.shape(), 1.0, F64);
        let special = [f64::NAN, INF, -INF][rng.below(3)];
        let spoilt = marginals.eq(0).unwrap().select(special, &cotangent).unwrap();
        let [got, want] =
            [spoilt, cotangent].map(|cotangent| vjp(&marginals, &cotangent, &x).unwrap());
        assert_all_close(&got, &want, 1e-12);
        assert!(got.iter().flat_map(values).all(f64::is_finite));
    });
}

#[test]
fn a_cotangent_of_nan_on_a_likely_part_shows_in_its_row_alone() -> Result<()> {
    for kind in [Kind::Chain, Kind::Spans, Kind::Grammar { inner: 2, is_shared: true }] {
        let mut case = Case::new(&mut Rng::new(4), kind, [2, 3, 3]);
        case.lengths = vec![3, 3];
        let x = case.set(|_| 0.5);
        let (inputs, model) = (x.tracked(F32), |inputs: &[Tensor]| x.model(inputs)?.marginals());
        let mut cotangent = vec![1f32; inputs[0].len()];
        cotangent[0] = f32::NAN;
        let gradient =
            vjp(&model(&inputs)?, &Tensor::from_vec(cotangent, inputs[0].shape())?, &inputs[0])?;
        assert!(
            values(&gradient)[0].is_nan()
                && values(&gradient.index(0, 1)?).iter().all(|g| g.is_finite())
        );
    }
    Ok(())
}

/// A schedule takes a chain to the engine, which works in f64.
#[test]
fn the_products_give_the_engines_covariances() {
    let mut rng = Rng::new(5);
    let sizes = [[35, 9, 17], [2, 700, 8], [5, 12, 33], [3, 5, 70], [1, 1, 3], [4, 30, 1]];
    for (size, (spread, cost)) in sizes
        .into_iter()
        .flat_map(|size| [(1.0, 1.0), (40.0, 1e6), (400.0, 1e-6)].map(|scales| (size, scales)))
    {
        let kind = if size[2] == 70 { Kind::Banded { lu: 3, ld: 4 } } else { Kind::Chain };
        let case = Case::new(&mut rng, kind, size)
            .set(|score| if rng.below(20) == 0 { -INF } else { score * spread });
        for (dtype, tolerance) in [(F32, 2e-4), (F64, 1e-9)] {
            let (x, cotangent) = (case.tracked(dtype), rng.normal(&size, cost, dtype));
            let pulled = |schedule| {
                let marginals =
                    Case { schedule, ..case.clone() }.chain(&x).unwrap().marginals().unwrap();
                Vec::from_iter(
                    vjp(&marginals, &cotangent, &x).unwrap().iter().map(|g| (g / cost).unwrap()),
                )
            };
            let want = pulled(Schedule::every(100).unwrap());
            each_level(|| assert_all_close(&pulled(Schedule::DIRECT), &want, tolerance));
        }
    }
}
