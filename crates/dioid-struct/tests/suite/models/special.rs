//! Forbidden parts, masks, wide spreads and NaN.

use dioid_struct::DType::{F16, F32, F64};
use dioid_struct::{Key, grad};
use testkit::{Rng, assert_close, bits, each_level, values};

use super::case::{Case, Kind, kinds};
use super::check::{Naming, check, check_inputs};
use super::forest::INF;

#[test]
fn scattered_constraints() {
    let mut rng = Rng::new(1);
    for kind in kinds() {
        for share in [0.05, 0.5, 1.0] {
            let case = Case::new(&mut rng, kind, [4, 18, 17]);
            check(&case.set(|score| if rng.fraction() < share { -INF } else { score }), &[F32]);
        }
    }
}

#[test]
fn a_finite_mask_that_a_structure_can_avoid_is_as_good_as_an_infinite_one() {
    let mut rng = Rng::new(2);
    for kind in kinds() {
        let case = Case::new(&mut rng, kind, [3, 10, 9]);
        let case = case.set(|score| if rng.fraction() < 0.1 { -INF } else { score });
        let _naming = Naming(&case);
        for (mask, dtype) in [(-1e4, F32), (-1e30, F32), (f32::MIN.into(), F32), (f64::MIN, F64)] {
            let masked = case.clone().set(|score| score.max(mask));
            let [want, got] =
                [&case, &masked].map(|case| case.model(&case.tensors(dtype)).unwrap());
            let (log_z, axis) =
                (values(&want.log_partition().unwrap()), matches!(kind, Kind::Ctc { .. }).into());
            each_level(|| {
                let [want, got] =
                    [&case, &masked].map(|case| case.model(&case.tensors(dtype)).unwrap());
                for row in (0..3).filter(|&row| log_z[row] > -INF) {
                    let results = |model: &dyn dioid_struct::Distribution| {
                        let totals = [
                            model.log_partition(),
                            model.entropy(),
                            model.best().map(|best| best.score),
                        ];
                        let rows = totals.map(|total| total?.index(0, row));
                        rows.into_iter()
                            .chain([model.marginals().unwrap().index(axis, row)])
                            .map(Result::unwrap)
                    };
                    results(&*got)
                        .zip(results(&*want))
                        .for_each(|(got, want)| assert_close(&got, &values(&want), 1e-5));
                }
            });
            let is_masked = |(got, want): (f64, &f64)| *want > -INF || got <= mask * 0.99;
            assert!(values(&got.log_partition().unwrap()).into_iter().zip(&log_z).all(is_masked));
        }
    }
}

#[test]
fn a_mask_that_every_structure_uses_is_an_ordinary_score() {
    for kind in kinds().into_iter().filter(|&kind| kind != Kind::Edges) {
        let mut case = Case::new(&mut Rng::new(3), kind, [1, 6, 6]).set(|_| -1e30);
        case.scores[1..].iter_mut().flatten().for_each(|score| *score *= 1.5);
        let want = [case.recurrence(0).best(&case.scores)];
        let model = case.model(&case.tensors(F32)).unwrap();
        assert_close(&model.log_partition().unwrap(), &want, 1e-5);
        assert_close(&model.best().unwrap().score, &want, 1e-5);
    }
}

#[test]
fn scores_of_a_wide_spread() {
    let mut rng = Rng::new(4);
    for kind in kinds() {
        // Whole multiples make structures tie, or trail by far more than f32's range.
        let case = Case::new(&mut rng, kind, [3, 12, 11]).set(|score| score.round() * 256.0);
        let (want, model) = (case.in_f64(), case.model(&case.tensors(F32)).unwrap());
        let log_z: Vec<_> = (0..3).map(|row| case.recurrence(row).expect(&case.scores).0).collect();
        assert_close(&model.log_partition().unwrap(), &log_z, 1e-6);
        assert_close(&model.marginals().unwrap(), &values(&want.marginals().unwrap()), 2e-4);
        check_inputs(&case, &case.tensors(F64), Case::recurrence, 1e-4);
    }
}

#[test]
fn nan_stays_in_its_row() {
    for kind in kinds() {
        let case = Case::new(&mut Rng::new(5), kind, [3, 6, 6]);
        let (uses, input) = (case.recurrence(0).expect(&case.scores).1, case.first_given());
        let mut poisoned = case.clone();
        poisoned.scores[input][uses[input].iter().position(|&uses| uses > 0.0).unwrap()] = f64::NAN;
        let [clean, poisoned] =
            [&case, &poisoned].map(|case| case.model(&case.tensors(F32)).unwrap());
        let [want, got] = [clean, poisoned].map(|model| {
            let samples = model.sample(&Key::new(0), 2);
            [model.log_partition(), model.entropy(), model.best().map(|best| best.indices), samples]
                .map(Result::unwrap)
        });
        assert!(values(&got[0])[0].is_nan() && values(&got[1])[0].is_nan(), "{kind:?}");
        for (got, want) in got.iter().zip(want) {
            assert_eq!(
                bits(&got.slice(0, 1..).unwrap()),
                bits(&want.slice(0, 1..).unwrap()),
                "{kind:?}"
            );
        }
    }
}

#[test]
fn any_mixture_of_special_values_gives_indices_that_can_be_read_back() {
    let (mut rng, specials) = (Rng::new(6), [f64::NAN, INF, -INF, 3e38, -3e38, 1e30, -1e30, 0.0]);
    for kind in kinds() {
        for round in 0..24 {
            let pool = &specials[round % 8..];
            let case = Case::new(&mut rng, kind, [3, 5, 4]);
            let case = case
                .set(|score| if rng.below(4) == 0 { pool[rng.below(pool.len())] } else { score });
            let _naming = Naming(&case);
            let inputs = case.tracked(F32);
            let model = case.model(&inputs).unwrap();
            let (best, drawn) = (model.best().unwrap(), model.sample(&Key::new(0), 1).unwrap());
            for indices in [best.indices, drawn.index(1, 0).unwrap()] {
                assert!(model.indicator(&indices).is_ok(), "{indices:?}");
            }
            for result in [model.log_partition(), model.entropy(), Ok(best.score)] {
                assert!(grad(&result.unwrap().sum_all().unwrap(), &inputs).is_ok());
            }
        }
    }
}

#[test]
fn a_result_that_overflows_its_dtype_passes_no_gradient() {
    for kind in kinds() {
        for (score, dtype) in [(3e4, F16), (2e38, F32)] {
            let case = Case::new(&mut Rng::new(7), kind, [1, 5, 5]).set(|_| score);
            let inputs = case.tracked(dtype);
            let log_z = case.model(&inputs).unwrap().log_partition().unwrap();
            if values(&log_z) == [INF] {
                let gradients = grad(&log_z.sum_all().unwrap(), &inputs).unwrap();
                assert!(gradients.iter().flat_map(values).all(|x| x == 0.0), "{kind:?}");
            } else {
                assert!(dtype == F32 && !values(&log_z)[0].is_finite(), "{kind:?} in {dtype}");
            }
        }
    }
}
