//! Ordinary scores, in every size, layout and combination of inputs.

use dioid_struct::DType::{BF16, F16, F32, F64};
use dioid_struct::{Distribution, LinearChain, Tensor};
use testkit::{
    FLOATS, Rng, assert_close, bits, check_gradients, property, tensor, values, views, with_threads,
};

use super::check::{Expected, TIGHT, TOTALS, all_bits, check};
use super::model::{END, FORMS, Form, INF, Model, START, integers};

/// Both forms at each `[B, T, C]`: with full rows in f32, and ragged ones in the dtypes by turns.
fn check_sizes(sizes: impl IntoIterator<Item = [usize; 3]>) {
    let mut rng = Rng::new(1);
    for (turn, size) in sizes.into_iter().enumerate() {
        for form in FORMS {
            let model = Model::new(&mut rng, form, size);
            check(&model, &[F32]);
            check(&model.ragged(&mut rng), &[[F32, F64, F16, F64, BF16][turn % 5]]);
        }
    }
}

#[test]
fn a_chain_worked_by_hand() {
    // The paths 00, 01, 10 and 11 have weights 1·1·5, 1·3·7, 2·0·5 and 2·4·7.
    let logs = |weights: &[f64], shape: &[usize]| tensor(weights, shape, F64).log().unwrap();
    let (emissions, transitions) = ([1.0, 2.0, 5.0, 7.0], [1.0, 3.0, 0.0, 4.0]);
    let chain =
        LinearChain::new(&logs(&emissions, &[1, 2, 2]), &logs(&transitions, &[2, 2])).unwrap();
    assert_close(&chain.log_partition().unwrap(), &[82f64.ln()], 1e-14);
    assert_close(
        &chain.edge_marginals().unwrap(),
        &[5.0, 21.0, 0.0, 56.0].map(|w| w / 82.0),
        1e-14,
    );
    let log_prob = |tags: [i64; 2]| chain.log_prob(&integers(&tags, &[1, 2])).unwrap();
    assert_close(&log_prob([0, 1]), &[(21f64 / 82.0).ln()], 1e-14);
    assert_close(&log_prob([1, 0]), &[-INF], 0.0);
}

#[test]
fn every_combination_of_optional_inputs() {
    let mut rng = Rng::new(2);
    for form in FORMS {
        for absent in [&[][..], &[START], &[END], &[START, END]] {
            let model = Model::new(&mut rng, form, [6, 5, 3]).without(absent);
            check(&model, &FLOATS);
            check(&model.with_lengths(vec![2, 5, 0, 1, 4, 3]), &FLOATS);
        }
    }
}

#[test]
fn tags_around_vector_edges() {
    check_sizes([1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33].map(|tags| [5, 6, tags]));
}

#[test]
fn many_tags() {
    check_sizes([[3, 4, 63], [7, 3, 64], [3, 4, 65], [2, 3, 130], [1, 3, 260]]);
}

#[test]
fn rows_around_group_edges() {
    check_sizes([1, 2, 6, 7, 15, 16, 17, 32, 33, 49, 100].map(|rows| [rows, 5, 3 + rows % 16]));
}

#[test]
fn short_and_long_rows() {
    check_sizes([[3, 1, 1], [3, 1, 4], [18, 1, 17], [3, 2, 4], [1, 90, 1], [3, 40, 6]]);
    // More steps than one product for the transitions' gradient takes.
    let model = Model::new(&mut Rng::new(3), Form::Factored, [16, 140, 5]);
    check(&model, &[F64]);
    check(&model.ragged(&mut Rng::new(4)), &[F64]);
}

#[test]
fn no_rows_no_steps_and_empty_rows() {
    let mut rng = Rng::new(5);
    check_sizes([[0, 1, 3], [0, 4, 3]]);
    for size in [[0, 0, 1], [3, 0, 4]] {
        let model = Model::new(&mut rng, Form::Factored, size);
        check(&model, &FLOATS);
        check(&model.ragged(&mut rng), &FLOATS);
    }
    let whole_group_empty = (0..40).map(|row| if row < 20 { 0 } else { row % 4 }).collect();
    for lengths in [vec![0; 3], vec![1; 3], vec![0, 1, 0], vec![2, 1, 2], whole_group_empty] {
        for form in FORMS {
            let model = Model::new(&mut rng, form, [lengths.len(), 4, 3]);
            check(&model.with_lengths(lengths.clone()), &[F32, BF16]);
        }
    }
}

#[test]
fn scores_that_are_views() {
    let mut rng = Rng::new(6);
    for (form, dtype) in FORMS.into_iter().flat_map(|form| [(form, F32), (form, F16)]) {
        let model = Model::new(&mut rng, form, [4, 5, 9]).ragged(&mut rng);
        let (expected, inputs) = (Expected::new(&model, dtype, TIGHT), model.tensors(dtype));
        for turn in 1..5 {
            let view = |x: &Tensor| views(x).into_iter().cycle().nth(turn).unwrap();
            expected.check(&inputs.iter().map(view).collect::<Vec<_>>());
        }
        // Each input repeats its first slice.
        let mut model = Model::new(&mut rng, form, [4, 5, 9]);
        let repeat = |x: &Tensor| x.slice(0, ..1).unwrap().broadcast_to(x.shape()).unwrap();
        let inputs: Vec<_> = model.tensors(dtype).iter().map(repeat).collect();
        for (part, input) in model.present().into_iter().zip(&inputs) {
            model.parts[part] = Some(values(input));
        }
        Expected::new(&model, dtype, TIGHT).check(&inputs);
    }
}

#[test]
fn lengths_and_tags_that_are_views() {
    let model = Model::new(&mut Rng::new(7), Form::Factored, [3, 4, 5]);
    let (chain, lengths) = (model.chain(&model.tensors(F32)).unwrap(), integers(&[4, 0, 2], &[3]));
    let tags = model.random_tags(&mut Rng::new(8));
    let log_prob =
        |lengths, tags| bits(&chain.clone().lengths(&lengths).unwrap().log_prob(&tags).unwrap());
    let want = log_prob(lengths.clone(), tags.clone());
    for (lengths, tags) in views(&lengths).into_iter().cycle().zip(views(&tags)) {
        assert_eq!(log_prob(lengths, tags), want);
    }
}

#[test]
fn gradients_match_differences() {
    let mut rng = Rng::new(9);
    for form in FORMS {
        // Off the grid, so that no two paths tie.
        let model = Model::new(&mut rng, form, [4, 4, 3]).map(|x| x + rng.fraction());
        let masked = model.clone().map(|x| if rng.below(6) == 0 { -INF } else { x });
        for model in [model.with_lengths(vec![4, 1, 0, 3]), masked] {
            let tags = model.random_tags(&mut rng);
            for total in TOTALS {
                check_gradients(&model.tensors(F64), |x| total.of(&model.chain(x)?, &tags));
            }
        }
    }
}

#[test]
fn one_tensor_as_start_and_end_gets_both_gradients() {
    let model = Model::new(&mut Rng::new(10), Form::Factored, [2, 3, 3]);
    check_gradients(&model.tensors(F64)[..3], |x| {
        LinearChain::new(&x[1], &x[0])?.start(&x[2])?.end(&x[2])?.log_partition()
    });
}

#[test]
fn random_chains() {
    let sizes = (0..20usize, 1..8usize, 1..11usize);
    property(120, (sizes, 0..2usize, 0..4usize, 0..1000u64), |((b, t, c), form, dtype, seed)| {
        let mut rng = Rng::new(seed);
        let model = Model::new(&mut rng, FORMS[form], [b, t, c]);
        let share = [0.0, 0.1, 0.5][rng.below(3)];
        let model = model.map(|x| if rng.fraction() < share { -INF } else { x });
        check(&model.without(&[START, END][..rng.below(3)]).ragged(&mut rng), &[FLOATS[dtype]]);
    });
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let mut rng = Rng::new(12);
    let factored = [[70, 30, 20], [16, 3, 300], [1, 3, 700]].map(|size| (Form::Factored, size));
    for (form, size) in factored.into_iter().chain([(Form::Edges, [50, 20, 17])]) {
        let model = Model::new(&mut rng, form, size).map(|x| x + rng.fraction());
        let wide = model.clone().map(|x| 40.0 * x).ragged(&mut rng);
        for model in [model, wide] {
            let [one, two, three] = [1, 2, 3].map(|t| with_threads(t, || all_bits(&model, F32)));
            assert!(one == two && one == three, "{form:?} {size:?}");
        }
    }
}
