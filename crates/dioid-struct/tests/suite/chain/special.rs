//! Forbidden parts, infeasible rows, ties and NaN.

use dioid_struct::DType::{BF16, F32, F64};
use dioid_struct::{Distribution, LinearChain, Result, Tensor, vjp};
use testkit::{FLOATS, Rng, bits, each_level, values};

use super::check::{check, everything};
use super::model::{EMISSIONS, END, FORMS, Form, INF, Model, NAN, START, TRANSITIONS};

/// Forbids each transition from `from` to `to` for which `forbidden` holds.
pub fn mask_transitions(model: &mut Model, mask: f64, forbidden: impl Fn(usize, usize) -> bool) {
    let tags = model.size[2];
    for (at, score) in model.part(TRANSITIONS).iter_mut().enumerate() {
        if forbidden(at / tags % tags, at % tags) {
            *score = mask;
        }
    }
}

/// The scores that one step of one row has to itself. The step is not the last.
fn own_scores(model: &mut Model, row: usize, step: usize) -> &mut [f64] {
    let ([_, steps, tags], first_transition) = (model.size, model.transition_at(row, step, 0, 0));
    match model.form {
        Form::Factored => &mut model.part(EMISSIONS)[(row * steps + step) * tags..][..tags],
        Form::Edges => &mut model.part(TRANSITIONS)[first_transition..][..tags * tags],
    }
}

#[test]
fn scattered_constraints() {
    let mut rng = Rng::new(1);
    for form in FORMS {
        for (size, share) in [([9, 4, 3], 0.3), ([20, 9, 5], 0.4), ([7, 7, 18], 0.7)] {
            let model = Model::new(&mut rng, form, size);
            let model = model.map(|x| if rng.fraction() < share { -INF } else { x });
            check(&model.ragged(&mut rng), &FLOATS);
        }
    }
}

#[test]
fn constraints_with_a_pattern() {
    let patterns: [fn(usize, usize) -> bool; 6] = [
        |_, to| to == 1,
        |from, _| from == 0,
        |from, to| from != to,
        |from, to| to != from && to != from + 1,
        |from, to| to <= from,
        |_, _| true,
    ];
    let mut rng = Rng::new(2);
    for form in FORMS {
        for (pattern, tags) in patterns.into_iter().flat_map(|pattern| [(pattern, 3), (pattern, 9)])
        {
            let mut model = Model::new(&mut rng, form, [8, 12, tags]);
            mask_transitions(&mut model, -INF, pattern);
            let lengths = vec![12, 1, 2, 0, 9, 3, 10, 12];
            check(&model.clone().with_lengths(lengths.clone()), &[F32, F64]);
            // Paths must run from the first tag to the last.
            model.part(START)[1..].fill(-INF);
            model.part(END)[..tags - 1].fill(-INF);
            check(&model.with_lengths(lengths), &[F32, F64]);
        }
    }
}

#[test]
fn infeasible_rows_leave_the_others_alone() {
    let mut rng = Rng::new(3);
    for form in FORMS {
        let mut model = Model::new(&mut rng, form, [19, 7, 4]);
        for (row, step) in [(0, 0), (1, 3), (2, 5), (17, 2)] {
            own_scores(&mut model, row, step).fill(-INF);
        }
        check(&model, &FLOATS);
        for part in [START, END] {
            let mut model = model.clone();
            model.part(part).fill(-INF);
            check(&model.ragged(&mut rng), &[F32]);
        }
    }
}

#[test]
fn ties_go_to_the_lowest_last_tag_and_so_on_backwards() {
    let mut rng = Rng::new(4);
    for form in FORMS {
        for size in [[20, 5, 3], [20, 8, 2], [5, 12, 9], [3, 6, 37]] {
            let model = Model::new(&mut rng, form, size);
            check(&model.clone().map(|_| 0.0), &[F32]);
            for share in [0.5, 0.1] {
                let model = model.clone().map(|_| f64::from(rng.fraction() < share));
                check(&model.ragged(&mut rng), &[F32, F64, BF16]);
            }
        }
    }
}

#[test]
fn nan_in_any_part_makes_log_z_nan() {
    let mut rng = Rng::new(5);
    for (form, tags) in FORMS.into_iter().flat_map(|form| [(form, 2), (form, 17)]) {
        let clean = Model::new(&mut rng, form, [1, 3, tags]);
        each_level(|| {
            for part in clean.present() {
                let len: usize = clean.shape(part).iter().product();
                for at in (0..len).rev().step_by(1 + len / 40) {
                    let mut model = clean.clone();
                    model.part(part)[at] = NAN;
                    let chain = model.chain(&model.tensors(F32)).unwrap();
                    let tags = model.random_tags(&mut Rng::new(6));
                    for total in [chain.log_partition(), chain.log_prob(&tags)] {
                        assert!(values(&total.unwrap())[0].is_nan(), "{form:?}: {at} of {part}");
                    }
                }
            }
        });
    }
}

#[test]
fn rows_without_transitions_do_not_read_the_transitions() {
    let mut model = Model::new(&mut Rng::new(7), Form::Factored, [3, 4, 3]);
    model.part(TRANSITIONS).fill(NAN);
    check(&model.with_lengths(vec![1, 0, 1]), &[F32, F64]);
}

#[test]
fn a_row_of_one_step_passes_the_transitions_nothing_of_an_infinite_cotangent() -> Result<()> {
    let transitions = Tensor::zeros([2, 2], F64)?.tracked();
    let chain = LinearChain::new(&Tensor::zeros([2, 2, 2], F64)?, &transitions)?;
    let totals = chain.lengths(&Tensor::from_vec(vec![2i64, 1], [2])?)?.log_partition()?;
    let gradient = vjp(&totals, &Tensor::from_vec(vec![4.0, INF], [2])?, &transitions)?;
    assert!(values(&gradient).iter().all(|uses| (uses - 1.0).abs() < 1e-12), "{gradient}");
    Ok(())
}

#[test]
fn nan_and_infinity_stay_in_their_row() {
    let mut rng = Rng::new(8);
    for form in FORMS {
        let clean = Model::new(&mut rng, form, [7, 6, 5]);
        for (poison, step) in [(NAN, 0), (NAN, 4), (INF, 0), (INF, 2), (f32::MAX.into(), 2)] {
            let mut model = clean.clone();
            own_scores(&mut model, 3, step)[1] = poison;
            own_scores(&mut model, 3, 3)[2] = poison;
            each_level(|| {
                let pairs = everything(&model, F32).into_iter().zip(everything(&clean, F32));
                for (got, want) in pairs.filter(|(got, _)| got.shape()[0] == 7) {
                    for row in [0, 1, 2, 4, 5, 6] {
                        let [got, want] = [&got, &want].map(|x| bits(&x.index(0, row).unwrap()));
                        assert_eq!(got, want, "{form:?}: row {row} beside {poison}");
                    }
                }
            });
        }
    }
}

#[test]
fn any_mixture_of_special_values_gives_tags_in_range() {
    let mut rng = Rng::new(9);
    let specials = [NAN, INF, -INF, 3e38, -3e38];
    for turn in 0..100 {
        let model = Model::new(&mut rng, FORMS[turn % 2], [3, 4, 1 + turn % 19]);
        let model = model.map(|x| specials.get(rng.below(5 + turn * 3)).copied().unwrap_or(x));
        let path = everything(&model, F32).pop().unwrap();
        assert!(values(&path).iter().all(|tag| (-1.0..model.size[2] as f64).contains(tag)));
    }
}

#[test]
fn a_nan_cotangent_reaches_the_shared_gradients() -> Result<()> {
    let emissions = Rng::new(1).normal(&[2, 3, 4], 1.0, F32);
    let transitions = Rng::new(2).normal(&[4, 4], 1.0, F32).tracked();
    let totals = LinearChain::new(&emissions, &transitions)?.log_partition()?;
    let cotangent = testkit::tensor(&[1.0, NAN], &[2], F32);
    assert!(values(&vjp(&totals, &cotangent, &transitions)?).iter().all(|g| g.is_nan()));
    Ok(())
}
