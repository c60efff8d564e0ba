//! LSTM and GRU layers.

use dioid::rnn::{Activation, Cell, Init, LayerOptions, Layout, Route, StackConfig, StackOptions};
use dioid::{DType, Key, Result, Tensor, Tree, grad_detached};
use testkit::{FLOATS, Rng, assert_close, assert_error, values};

use crate::resources::{counted, simulated};
use crate::{agree, each_device, refuse};

const CELLS: [Cell; 3] = [Cell::LSTM, Cell::GRU, Cell::GRU_RESET_BEFORE];
const INTEGERS: [DType; 6] = [DType::I64, DType::I32, DType::I16, DType::U16, DType::I8, DType::U8];

fn in_dtype<T: Tree>(weights: Result<T>, dtype: DType) -> T {
    weights.and_then(|weights| weights.map_leaves(|leaf| (leaf + 0.1)?.to_dtype(dtype))).unwrap()
}

#[test]
fn layers_with_any_options() {
    use Activation::*;
    const ACTIVATIONS: [Activation; 7] =
        [Tanh, Sigmoid, Linear, Relu, Softsign, HardSigmoid, LegacyHardSigmoid];
    each_device(|device| {
        let mut rng = Rng::new(1);
        for case in 0..63 {
            let cell = CELLS[case % 3]
                .activation(ACTIVATIONS[case % 7])
                .recurrent_activation(ACTIVATIONS[case / 9]);
            let layout = [Layout::Keras, Layout::Onnx, Layout::Torch]
                [rng.below(if case % 3 == 2 { 2 } else { 3 })];
            let [rows, steps, inputs, units] = [
                [3, 4, 2, 5],
                [1, 1, 1, 1],
                [2, 3, 0, 16],
                [0, 2, 2, 2],
                [2, 0, 2, 2],
                [5, 3, 3, 2],
            ][rng.below(6)];
            let (dtype, flags) = (FLOATS[rng.below(4)], rng.word());
            let flag = |bit: u32| flags >> bit & 1 == 1;
            let layer = Init::keras().layer(&Key::new(case as u64), cell, inputs, units);
            let mut layer = in_dtype(layer.and_then(|layer| layer.to_layout(layout)), dtype);
            if flag(9) && layout == Layout::Keras {
                let [kernel, recurrent] =
                    ["kernel", "recurrent_kernel"].map(|name| layer.weight(name).unwrap());
                layer = dioid::rnn::Layer::keras(cell, kernel, recurrent, None).unwrap();
            }
            let outer = if flag(0) { [steps, rows] } else { [rows, steps] };
            let given = vec![
                rng.normal(&[outer[0], outer[1], inputs], 0.5, dtype),
                rng.normal(&[rows, units], 0.5, dtype),
                rng.normal(&[rows, units], 0.5, dtype),
                rng.integers(&outer, 0..3, DType::I32),
                rng.integers(&[rows], 0..steps as i64 + 1, INTEGERS[case % 6]),
            ];
            agree(
                device,
                &format!("{layer:?}, flags {flags:b}"),
                &[given, layer.leaves()].concat(),
                |x| {
                    let (layer, mut input) = (layer.with_leaves(x[5..].to_vec())?, x[0].clone());
                    let mut options = LayerOptions::new()
                        .time_major(flag(0))
                        .go_backwards(flag(1))
                        .zero_output_for_mask(flag(2))
                        .return_sequences(flag(3))
                        .force_loop(case % 8 == 7);
                    if flag(4) {
                        options = options.h0(&x[1]);
                    }
                    if flag(5) && case % 3 == 0 {
                        options = options.c0(&x[2]);
                    }
                    if flag(6) {
                        options = options.mask(&x[3]);
                        input = x[3].unsqueeze(2)?.eq(0)?.select(f64::NAN, input)?;
                    }
                    if flag(7) {
                        options = options.lengths(&x[4]);
                    }
                    assert_eq!(layer.route(&input, &options)? == Route::Loop, case % 8 == 7);
                    let y =
                        if flag(8) { layer.prepare()? } else { layer }.apply(&input, &options)?;
                    Ok([y.outputs, y.last_output, y.h].into_iter().chain(y.c).collect())
                },
            );
        }
    });
}

#[test]
fn stacks_in_both_directions_and_several_chunks() {
    each_device(|device| {
        let mut rng = Rng::new(2);
        for (case, cell) in CELLS.into_iter().enumerate() {
            // A small workspace holds four of these steps.
            let (rows, steps, units) = (9, 6, 7);
            let config = StackConfig::new(cell).bidirectional(true).num_layers(2);
            let init = if case == 2 { Init::keras() } else { Init::torch() };
            let stack = in_dtype(init.stack(&Key::new(0), &config, 3, units), DType::F64);
            let given = vec![
                rng.normal(&[rows, steps, 3], 1.0, DType::F64),
                rng.normal(&[4, rows, units], 1.0, DType::F64),
                rng.integers(&[rows], 0..steps as i64 + 1, DType::I64),
            ];
            agree(device, "a stack", &[given, stack.leaves()].concat(), |x| {
                // Some gradients are not wanted.
                let weights = x[3..]
                    .iter()
                    .enumerate()
                    .map(|(at, w)| if at % 5 == case { w.detach() } else { w.clone() });
                let options = StackOptions::new().h0(&x[1]).lengths(&x[2]);
                let y = stack.with_leaves(weights.collect())?.apply(&x[0], &options)?;
                Ok([y.outputs, y.h].into_iter().chain(y.c).collect())
            });
        }
    });
}

#[test]
fn projections_in_layers_and_stacks() {
    each_device(|device| {
        let mut rng = Rng::new(5);
        for case in 0..16 {
            let [rows, steps, units, size] =
                [[9, 6, 7, 3], [3, 4, 16, 16], [1, 1, 2, 1], [2, 0, 3, 2], [4, 3, 5, 4]][case % 5];
            let (dtype, flags) = (FLOATS[case % 4], rng.word());
            let flag = |bit: u32| flags >> bit & 1 == 1;
            // A 16-bit stack rounds between its layers, and the devices may round a tie differently.
            let config = StackConfig::new(Cell::LSTM)
                .bidirectional(true)
                .num_layers(if dtype.size() > 2 { 2 } else { 1 });
            let init = Init::torch().proj_size(size).bias(flag(0));
            let stack = in_dtype(init.stack(&Key::new(0), &config, 3, units), dtype);
            let given = vec![
                rng.normal(&[rows, steps, 3], 0.5, dtype),
                rng.normal(&[stack.layers().len(), rows, size], 0.5, dtype),
                rng.normal(&[stack.layers().len(), rows, units], 0.5, dtype),
                rng.integers(&[rows, steps], 0..3, DType::U8),
            ];
            agree(
                device,
                &format!("projections, turn {case}"),
                &[given, stack.leaves()].concat(),
                |x| {
                    let stack = stack.with_leaves(x[4..].to_vec())?;
                    if case % 3 == 0 {
                        let y = stack
                            .apply(&x[0], &StackOptions::new().h0(&x[1]).c0(&x[2]).mask(&x[3]))?;
                        return Ok((y.outputs, y.h, y.c).leaves());
                    }
                    let options = LayerOptions::new()
                        .go_backwards(flag(1))
                        .zero_output_for_mask(flag(2))
                        .return_sequences(flag(3))
                        .force_loop(case == 4);
                    let options = if flag(4) { options.h0(&x[1].index(0, 0)?) } else { options };
                    let options = if case % 3 == 1 { options.mask(&x[3]) } else { options };
                    let y = stack.layers()[0].apply(&x[0], &options)?;
                    Ok((y.outputs, y.h, y.c).leaves())
                },
            );
        }
    });
}

#[test]
fn an_infinite_weight_reaches_no_gradient_through_a_step_that_is_not_live() {
    each_device(|device| {
        let plain = CELLS.map(|cell| Init::keras().layer(&Key::new(0), cell, 2, 3));
        let projected = Init::torch().proj_size(2).layer(&Key::new(0), Cell::LSTM, 2, 3);
        for layer in plain.into_iter().chain([projected]) {
            let layer =
                layer.unwrap().map_leaves(|w| (w * f64::INFINITY)?.to_device(device)).unwrap();
            let mut rng = Rng::new(6);
            let inputs = [&[2, 3, 2][..], &[2, layer.output_size()]].map(|shape| {
                rng.normal(shape, 1.0, DType::F32).to_device(device).unwrap().tracked()
            });
            let lengths = Tensor::from_vec(vec![2i64, 0], [2]).unwrap().to_device(device).unwrap();
            let y = layer.apply(&inputs[0], &LayerOptions::new().h0(&inputs[1]).lengths(&lengths));
            let h = y.unwrap().h;
            let [dx, dh] = grad_detached(&h.sum_all().unwrap(), &inputs).unwrap();
            let [h, h0, dx, dh] = [h, inputs[1].clone(), dx, dh].map(|x| x.index(0, 1).unwrap());
            assert_close(&h, &values(&h0), 0.0);
            assert_close(&dx, &[0.0; 6], 0.0);
            assert_close(&dh, &vec![1.0; layer.output_size()], 0.0);
        }
    });
}

#[test]
fn streams_and_faulty_lengths() {
    each_device(|device| {
        let mut rng = Rng::new(3);
        let layer = in_dtype(Init::torch().layer(&Key::new(0), Cell::LSTM, 2, 3), DType::F32);
        let given =
            vec![rng.normal(&[4, 6, 2], 1.0, DType::F32), rng.integers(&[4, 6], 0..2, DType::U8)];
        let inputs = [given, layer.leaves()].concat();
        agree(device, "a stream", &inputs, |x| {
            let mut stream = layer.with_leaves(x[2..].to_vec())?.stream(&LayerOptions::new())?;
            let chunks = [0..2, 2..3, 3..6].map(|steps| {
                stream.feed_masked(&x[0].slice(1, steps.clone())?, &x[1].slice(1, steps)?)
            });
            chunks.into_iter().map(|y| Ok(y?.detach())).collect()
        });
        let (x, tracked) =
            (inputs[0].to_device(device).unwrap(), layer.to_device(device).unwrap().tracked());
        let y = tracked.stream(&LayerOptions::new()).unwrap().feed(&x).unwrap();
        assert_error(grad_detached(&y.sum_all().unwrap(), &tracked), &["rnn_stream", "no history"]);
        for length in [-1i64, 7] {
            refuse(device, &inputs, |x| {
                let lengths =
                    Tensor::from_vec(vec![6, 0, length, 1], [4])?.to_device(x[0].device())?;
                layer
                    .with_leaves(x[2..].to_vec())?
                    .apply(&x[0], &LayerOptions::new().lengths(&lengths))
            });
        }
    });
}

/// The error may come from the call. If it comes from the next wait, the outputs are there to be seen.
#[test]
fn only_the_row_of_a_faulty_length_is_nan() {
    each_device(|device| {
        for cell in CELLS {
            let layer = Init::keras().layer(&Key::new(0), cell, 2, 3).unwrap();
            let x = Rng::new(7).normal(&[3, 4, 2], 1.0, DType::F32);
            let lengths = Tensor::from_vec(vec![-1i64, 2, 5], [3]).unwrap();
            let (layer, x, lengths) = (layer, x, lengths).to_device(device).unwrap();
            let y = layer.apply(&x, &LayerOptions::new().lengths(&lengths)).map(|y| y.h);
            assert_error(y.clone().and_then(|_| device.synchronize()), &["lengths[0] is -1"]);
            for (at, value) in y.iter().flat_map(values).enumerate() {
                assert_eq!(value.is_nan(), at / 3 != 1);
            }
        }
    });
}

#[test]
fn small_gradients_survive_f16_products() {
    each_device(|device| {
        // Each delta is below f16's least number, and their sum over the rows is not.
        let layer = in_dtype(Init::torch().layer(&Key::new(0), Cell::LSTM, 1, 2), DType::F16);
        let x = Tensor::ones([500, 2, 1], DType::F16).unwrap();
        let [found, expected] = [device, &dioid::Device::CPU].map(|device| {
            let (layer, x) =
                (layer.to_device(device).unwrap().tracked(), x.to_device(device).unwrap());
            let y = layer.apply(&x, &LayerOptions::new()).unwrap().h.to_dtype(DType::F32).unwrap();
            let gradients =
                grad_detached(&(y.sum_all().unwrap() * 2f64.powi(-24)).unwrap(), &layer);
            gradients
                .unwrap()
                .leaves()
                .iter()
                .flat_map(values)
                .map(|own| own * 2f64.powi(24))
                .collect::<Vec<_>>()
        });
        assert!(expected.iter().any(|units| units.abs() > 20.0), "{expected:?}");
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1.0), "{found:?}");
    });
}

#[test]
fn resources_are_a_product_and_a_kernel_a_step() {
    simulated(|device| {
        let config = StackConfig::new(Cell::LSTM).bidirectional(true);
        let stack = Init::torch()
            .stack(&Key::new(0), &config, 2, 3)
            .unwrap()
            .to_device(device)
            .unwrap()
            .tracked();
        let [short, long] = [4, 9].map(|steps| {
            let x = Rng::new(4).normal(&[2, steps, 2], 1.0, DType::F32).to_device(device).unwrap();
            let run = || stack.apply(&x, &StackOptions::new());
            let (forward, both) =
                (counted(run), counted(|| grad_detached(&run()?.outputs.sum_all()?, &stack)));
            assert_eq!(
                (forward.products, both.uploads, both.downloads, both.live_bytes),
                (1 + steps as u64, 0, 0, 0)
            );
            [forward.launches, both.launches]
        });
        assert_eq!([long[0] - short[0], long[1] - short[1]], [5 * 2, 5 * 4]);
    });
}
