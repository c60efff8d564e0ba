//! Layouts, fresh weights, and layers as trees.

use dioid_rnn::{Cell, DType, Init, Key, Layer, LayerOptions, Layout, StackConfig, Tensor, Tree};
use testkit::{assert_close, assert_error, bits, tensor, values};

use crate::case::{Case, KINDS, Kind, LAYOUTS};

#[test]
fn a_converted_layer_has_the_same_results_and_gradients() {
    for (kind, bias) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        for (from, to) in LAYOUTS.into_iter().flat_map(|from| LAYOUTS.map(|to| (from, to))) {
            let case = Case { layout: from, bias, ..Case::new(kind, [2, 3, 4, 5]) };
            let arguments = case.arguments();
            if kind == Kind::ResetBefore && to == Layout::Torch {
                assert_error(arguments.1.to_layout(to), &["reset_after"]);
                continue;
            }
            let got = case.with_gradients(&arguments, |(x, layer, states)| {
                let converted = layer.to_layout(to)?;
                assert_eq!((converted.layout(), converted.leaves().len() > 2), (to, bias));
                case.run(&(x.clone(), converted, states.clone()))
            });
            case.assert_like(&got, &case.expected(&arguments));
        }
    }
}

#[test]
fn biases_keep_their_sides() {
    let (kernel, bias) =
        (tensor(&[0.0; 4], &[1, 4], DType::F32), tensor(&[1., 2., 3., 4.], &[4], DType::F32));
    let keras = Layer::keras(Cell::LSTM, &kernel, &kernel, Some(&bias)).unwrap();
    let onnx = keras.to_layout(Layout::Onnx).unwrap();
    assert_close(onnx.weight("B").unwrap(), &[1., 4., 2., 3., 0., 0., 0., 0.], 0.0);

    let torch = Init::torch().layer(&Key::new(0), Cell::LSTM, 3, 2).unwrap();
    let back = torch.to_layout(Layout::Onnx).unwrap().to_layout(Layout::Torch).unwrap();
    assert!(back.leaves().iter().map(bits).eq(torch.leaves().iter().map(bits)));
}

/// Asserts that `weight` is spread evenly within `±limit`.
#[track_caller]
fn assert_uniform(weight: &Tensor, limit: f64) {
    let scaled: Vec<_> = values(weight).iter().map(|value| value / limit).collect();
    let mean = |f: fn(&f64) -> f64| scaled.iter().map(f).sum::<f64>() / scaled.len() as f64;
    assert!(scaled.iter().all(|value| value.abs() <= 1.0 + 1e-6));
    // Four standard errors of each mean.
    let errors = 4.0 / (scaled.len() as f64).sqrt();
    assert!(
        mean(|v| *v).abs() < 0.58 * errors && (mean(|v| v * v) - 1.0 / 3.0).abs() < 0.3 * errors
    );
}

#[test]
fn keras_starts_with_glorot_orthogonal_and_an_open_forget_gate() {
    for (cell, gates, bias) in [(Cell::LSTM, 4, &[0., 1., 0., 0.][..]), (Cell::GRU, 3, &[0.; 6])] {
        let layer = Init::keras().layer(&Key::new(3), cell, 20, 37).unwrap();
        assert_uniform(layer.weight("kernel").unwrap(), (6.0 / f64::from(20 + gates * 37)).sqrt());
        let rows = layer.weight("recurrent_kernel").unwrap();
        let identity: Vec<_> = (0..37 * 37).map(|index| f64::from(index % 38 == 0)).collect();
        assert_close(&rows.matmul(&rows.transpose(0, 1).unwrap()).unwrap(), &identity, 1e-6);
        let want: Vec<_> = bias.iter().flat_map(|&value| [value; 37]).collect();
        assert_close(layer.weight("bias").unwrap(), &want, 0.0);
    }
}

#[test]
fn pytorch_starts_uniform_and_each_tensor_has_its_own_draw() {
    let config = StackConfig::new(Cell::LSTM).num_layers(2).bidirectional(true);
    let leaves = |seed| Init::torch().stack(&Key::new(seed), &config, 64, 64).unwrap().leaves();
    leaves(0).iter().for_each(|leaf| assert_uniform(leaf, 0.125));
    assert!(leaves(0).iter().map(bits).eq(leaves(0).iter().map(bits)));
    let firsts = leaves(0).into_iter().chain(leaves(1)).map(|leaf| bits(&leaf)[0]);
    assert_eq!(firsts.collect::<std::collections::BTreeSet<_>>().len(), 32);
}

#[test]
fn a_prepared_layer_has_its_gradients() {
    let cases = KINDS.map(|kind| Case::new(kind, [2, 3, 4, 5]));
    for case in cases.into_iter().chain([cases[0].projected(2)]) {
        let arguments = case.arguments();
        let got = case.with_gradients(&arguments, |(x, layer, states)| {
            case.run(&(x.clone(), layer.prepare()?, states.clone()))
        });
        case.assert_like(&got, &case.expected(&arguments));
    }
}

#[test]
fn new_leaves_replace_the_packed_weights() {
    let (x, layer, _) = Case::new(Kind::Gru, [2, 3, 4, 5]).arguments();
    let halve = |layer: &Layer| layer.map_leaves(|leaf| leaf * 0.5).unwrap();
    let [got, want] = [halve(&layer.prepare().unwrap()), halve(&layer)]
        .map(|layer| layer.apply(&x, &LayerOptions::new()).unwrap().h);
    assert_eq!(bits(&got), bits(&want));
}

#[test]
fn a_tree_of_misfits_is_refused_only_when_it_is_used() {
    let (x, layer, _) = Case::new(Kind::Lstm, [2, 3, 4, 5]).arguments();
    let norms = layer.map_leaves(Tensor::sum_all).unwrap();
    assert_eq!(norms.leaves().len(), 3);
    assert_error(norms.apply(&x, &LayerOptions::new()), &["kernel", "rank 0"]);
    assert_error(norms.prepare(), &["kernel"]);
    assert_error(norms.to_layout(Layout::Onnx), &["kernel"]);
}
