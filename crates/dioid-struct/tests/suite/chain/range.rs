//! Scores far apart, and rows so long that errors could add up.

use dioid_struct::DType::{BF16, F32, F64};
use dioid_struct::{Distribution, Tensor, vjp};
use testkit::{Rng, assert_close, tensor, values};

use super::check::{TOTALS, check, check_within};
use super::model::{EMISSIONS, END, FORMS, Form, INF, Model, START, TRANSITIONS, score};
use super::special::mask_transitions;

/// The bound on drift, which also covers the rounding of a state that trails by hundreds.
const LOOSE: f64 = 2e-4;

#[test]
fn finite_masks_that_a_path_can_avoid() {
    let mut rng = Rng::new(1);
    for form in FORMS {
        for mask in [-100.0, -1e4, -1e9, -1e30, f32::MIN.into()] {
            for tags in [3, 9, 17] {
                let mut model = Model::new(&mut rng, form, [5, 8, tags]);
                mask_transitions(&mut model, mask, |from, to| {
                    to == 1 || (to % 3 == 2 && from != to)
                });
                model.part(START)[2] = mask;
                model.part(END)[1] = mask;
                check(&model.ragged(&mut rng), &[F32, F64]);
            }
        }
    }
}

#[test]
fn finite_masks_mixed_with_infinite_ones() {
    let mut rng = Rng::new(2);
    for (form, mask) in FORMS.into_iter().flat_map(|form| [(form, -1e4), (form, -1e30)]) {
        let clean = Model::new(&mut rng, form, [6, 7, 10]);
        let mut model = clean.clone().map(|x| [x, mask, -INF][rng.below(3)]);
        for row in 0..6 {
            let open = model.random_path(&mut rng, row);
            clean.along(row, &open, |part, at| model.part(part)[at] = clean.get(part, at));
        }
        check(&model, &[F32, F64, BF16]);
    }
}

#[test]
fn a_mask_that_every_path_uses_is_an_ordinary_score() {
    for (form, part) in
        FORMS.into_iter().flat_map(|form| [TRANSITIONS, START, END].map(|p| (form, p)))
    {
        let mut model = Model::new(&mut Rng::new(3), form, [2, 2, 4]);
        model.part(part).fill(-1e30);
        for dtype in [F32, F64] {
            let chain = model.chain(&model.tensors(dtype)).unwrap();
            let best = chain.best().unwrap();
            assert_close(&chain.log_partition().unwrap(), &[-1e30; 2], 1e-6);
            assert_close(&best.score, &[-1e30; 2], 1e-6);
            assert!(values(&best.indices).iter().all(|&tag| tag >= 0.0));
        }
    }
}

#[test]
fn a_state_that_trails_far_behind_can_still_win() {
    let mut rng = Rng::new(4);
    for (form, tags) in FORMS.into_iter().flat_map(|form| [(form, 2), (form, 18)]) {
        for gap in [40.0, 60.0, 80.0, 90.0, 100.0, 110.0, 700.0, 730.0, 1000.0] {
            for mask in [-INF, -1e4] {
                // The odd tags start behind, cannot be reached from the even ones, and end ahead.
                let mut model = Model::new(&mut rng, form, [3, 6, tags]);
                mask_transitions(&mut model, mask, |from, to| from % 2 != to % 2);
                let lead = [0.0, 50.0][usize::from(mask == -INF)];
                for tag in (0..tags).step_by(2) {
                    model.part(START)[tag + 1] -= gap;
                    model.part(END)[tag] -= gap + lead;
                }
                check_within(&model, &[F32, F64], LOOSE);
            }
        }
    }
}

#[test]
fn a_state_that_falls_behind_step_by_step_can_still_win() {
    let mut model =
        Model::new(&mut Rng::new(5), Form::Factored, [1, 200, 3]).without(&[START, END]);
    mask_transitions(&mut model, -INF, |from, to| from != to);
    for (at, emission) in model.part(EMISSIONS).iter_mut().enumerate() {
        match (at / 3 < 100, at % 3) {
            (true, 2) => *emission -= 10.0,
            (false, 0 | 1) => *emission -= 15.0,
            _ => (),
        }
    }
    check_within(&model, &[F32, F64], LOOSE);
}

#[test]
fn scores_of_a_wide_spread() {
    let mut rng = Rng::new(6);
    for form in FORMS {
        for range in [20.0, 60.0, 150.0, 1000.0] {
            for size in [[18, 4, 4], [4, 10, 17], [2, 5, 65]] {
                let model = Model::new(&mut rng, form, size).map(|_| score(&mut rng, range));
                check_within(&model.ragged(&mut rng), &[F32, F64], LOOSE);
            }
        }
    }
}

#[test]
fn a_huge_score_that_no_path_can_use_changes_nothing() {
    for (form, huge) in FORMS.into_iter().flat_map(|form| [(form, 1e5), (form, 1e30)]) {
        // Tag 0 is never reached, and its transitions are the largest into every tag.
        let mut model = Model::new(&mut Rng::new(7), form, [2, 6, 4]);
        mask_transitions(&mut model, huge, |from, _| from == 0);
        mask_transitions(&mut model, -INF, |_, to| to == 0);
        model.part(START)[0] = -INF;
        check(&model, &[F32, F64]);
    }
}

#[test]
fn nothing_drifts_over_thousands_of_steps() {
    let mut rng = Rng::new(8);
    for (form, tags) in [(Form::Factored, 2), (Form::Factored, 6), (Form::Edges, 3)] {
        let model = Model::new(&mut rng, form, [1, 5000, tags]);
        check_within(&model, &[F32], LOOSE);
    }
}

#[test]
fn counts_over_many_rows_are_summed_accurately() {
    let model = Model::new(&mut Rng::new(9), Form::Factored, [3000, 3, 2]);
    check_within(&model, &[F32, BF16], LOOSE);
}

#[test]
fn gradients_scale_with_huge_and_tiny_cotangents() {
    let mut rng = Rng::new(10);
    for (form, range) in FORMS.into_iter().flat_map(|form| [(form, 2.0), (form, 40.0)]) {
        let model = Model::new(&mut rng, form, [3, 6, 5]).map(|_| score(&mut rng, range));
        let inputs: Vec<_> = model.tensors(F32).iter().map(Tensor::tracked).collect();
        let (chain, tags) = (model.chain(&inputs).unwrap(), model.random_tags(&mut rng));
        for total in TOTALS {
            let result = total.of(&chain, &tags).unwrap();
            let gradients = |scale: f64| {
                vjp(&result, &tensor(&[scale, -0.5 * scale, 0.0], &[3], F32), &inputs).unwrap()
            };
            for scale in [1e-30, 1e35] {
                for (got, want) in gradients(scale).iter().zip(gradients(1.0)) {
                    assert_close(&(got / scale).unwrap(), &values(&want), 1e-5);
                }
            }
        }
    }
}
