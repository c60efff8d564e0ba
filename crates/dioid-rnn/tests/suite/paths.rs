//! The fused path against the general loop, and layers inside loops and traces.

use dioid_flow::map;
use dioid_graph::trace;
use dioid_rnn::{DType, Route, Tensor, Tree};
use proptest::prelude::*;
use testkit::{check_second_derivatives, property};

use crate::case::{Case, KINDS, results};

#[test]
fn both_paths_agree_for_any_mask_and_options() {
    property(300, (Case::any(), any::<[bool; 2]>()), |(case, [single, unroll])| {
        let case = Case { dtype: if single { DType::F32 } else { DType::F64 }, ..case };
        let (arguments, unroll) = (case.arguments(), unroll && case.steps > 0);
        let [fused, looped] = [Route::Fused, Route::Loop].map(|path| {
            case.with_gradients(&arguments, |(x, layer, states)| {
                let general = path == Route::Loop;
                let options = case.options(states).unroll(general && unroll);
                let options = options.force_loop(general && !unroll);
                assert_eq!(layer.route(x, &options)?, path);
                results(layer, x, &options)
            })
        });
        case.assert_like(&fused, &looped);
    });
}

#[test]
fn the_loop_rounds_sixteen_bit_results_once() {
    for (kind, dtype) in
        KINDS.into_iter().flat_map(|kind| [(kind, DType::F16), (kind, DType::BF16)])
    {
        let case = Case { dtype, mask: Some(0.8), ..Case::new(kind, [3, 9, 4, 6]) };
        let arguments = case.arguments();
        let got = case.with_gradients(&arguments, |(x, layer, states)| {
            results(layer, x, &case.options(states).force_loop(true))
        });
        case.assert_like(&got, &case.expected(&arguments));
    }
}

#[test]
fn the_loop_has_second_derivatives() {
    for kind in KINDS {
        let case = Case { mask: Some(0.8), ..Case::new(kind, [2, 2, 1, 1]) };
        let arguments = case.arguments();
        check_second_derivatives(&arguments.leaves(), |leaves| {
            let (x, layer, states) = arguments.with_leaves(leaves.to_vec())?;
            Ok(layer.apply(&x, &case.options(&states).force_loop(true))?.outputs)
        });
    }
}

#[test]
fn a_traced_layer_runs_on_other_weights_and_masks() {
    for (kind, force) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let case = Case { mask: Some(0.6), ..Case::new(kind, [3, 4, 2, 5]) };
        let like =
            (case.arguments(), case.live()).map_leaves(|leaf| Ok(leaf.to_stand_in())).unwrap();
        let traced = trace(&like, |((x, layer, states), mask)| {
            results(
                &layer.prepare()?,
                &x,
                &case.unmasked_options(&states).mask(&mask).force_loop(force),
            )
        });
        let traced = traced.unwrap();
        for seed in [1, 2] {
            let case = Case { seed, ..case };
            let arguments = case.arguments();
            let got =
                case.with_gradients(&arguments, |all| traced.run(&(all.clone(), case.live())));
            case.assert_like(&got, &case.expected(&arguments));
        }
    }
}

#[test]
fn a_layer_in_a_loops_body_fills_its_reused_buffers() {
    for kind in KINDS {
        let case = Case { zero_output: true, ..Case::new(kind, [2, 4, 3, 5]) };
        let masks = [1.0, 0.5, 0.0, 0.8].map(|share| Case { mask: Some(share), ..case }.live());
        let [mapped, plain] = [true, false].map(|in_loop| {
            case.with_gradients(&case.arguments(), |(x, layer, states)| {
                let run =
                    |mask: Tensor| results(layer, x, &case.unmasked_options(states).mask(&mask));
                if in_loop {
                    return map(&Tensor::stack(&masks, 0)?, run);
                }
                let each = masks.iter().cloned().map(run).collect::<Result<Vec<_>, _>>()?;
                let column = |index: usize| each.iter().map(|y| &y[index]).collect::<Vec<_>>();
                (0..each[0].len()).map(|index| Tensor::stack(&column(index), 0)).collect()
            })
        });
        case.assert_like(&mapped, &plain);
    }
}
