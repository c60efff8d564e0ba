//! Long rows of few tags, which are cut into stretches.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Distribution, Tensor, vjp};
use testkit::{Rng, values, with_threads};

use super::check::{all_bits, check_within};
use super::model::{EMISSIONS, Form, INF, Model, NAN, START, TRANSITIONS};

#[test]
fn stretches_of_every_length_join_up() {
    let mut rng = Rng::new(1);
    for (tags, steps) in (1..=8).zip([256, 257, 2060, 1027, 300, 263, 260, 519]) {
        let model = Model::new(&mut rng, Form::Factored, [3, steps, tags]);
        check_within(
            &model.with_lengths(vec![5, steps, steps * (tags % 2)]),
            &[[F32, F64][tags % 2]],
            1e-4,
        );
    }
}

#[test]
fn zeros_stay_exact_and_a_state_may_trail_by_any_amount() {
    let mut rng = Rng::new(2);
    for spread in [1.0, 20.0, 500.0] {
        let mut model =
            Model::new(&mut rng, Form::Factored, [1, 600, 3]).map(|score| score * spread);
        [3, 6, 7, 2].into_iter().for_each(|at| model.part(TRANSITIONS)[at] = -INF);
        model.part(START)[1..].fill(-INF);
        check_within(&model, &[F32], 2e-4);
        // Only the first tag is left at the end, however far behind it has fallen.
        model.part(EMISSIONS)[599 * 3 + 1..].fill(-INF);
        check_within(&model, &[F32], 2e-4);
        model.part(EMISSIONS)[300 * 3] = -INF;
        check_within(&model, &[F32], 1e-4);
    }
}

#[test]
fn nan_anywhere_in_a_long_row_stays_in_it() {
    for at in [0, 7, 2 * 399, 2 * 399 + 1] {
        let mut model = Model::new(&mut Rng::new(3), Form::Factored, [2, 400, 2]);
        model.part(EMISSIONS)[at] = NAN;
        let inputs: Vec<_> = model.tensors(F32).iter().map(Tensor::tracked).collect();
        let chain = model.chain(&inputs).unwrap();
        for total in [chain.log_partition().unwrap(), chain.best().unwrap().score] {
            assert!(values(&total)[0].is_nan() && values(&total)[1].is_finite());
            let gradient =
                vjp(&total, &Tensor::ones([2], F32).unwrap(), &inputs[TRANSITIONS]).unwrap();
            assert!((values(&gradient).iter().sum::<f64>() - 399.0).abs() < 1e-3);
        }
    }
}

#[test]
fn threads_share_a_row_and_change_no_bit() {
    let model = Model::new(&mut Rng::new(4), Form::Factored, [1, 20_000, 4]);
    assert!(with_threads(1, || all_bits(&model, F32)) == with_threads(3, || all_bits(&model, F32)));
}
