//! Bad input.

use dioid_rnn::{
    Activation, Cell, DType, Init, Key, Layer, LayerOptions, Layout, Stack, StackConfig,
    StackOptions, Tensor, Tree, grad,
};
use testkit::assert_error;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::scalar(0f32).broadcast_to(shape).unwrap()
}

fn fresh(cell: Cell, inputs: usize, units: usize) -> Layer {
    Init::keras().layer(&Key::new(0), cell, inputs, units).unwrap()
}

#[test]
fn weights_of_the_wrong_shape_or_dtype() {
    let keras = |cell, kernel, recurrent, bias| {
        Layer::keras(cell, &zeros(kernel), &zeros(recurrent), Some(&zeros(bias)))
    };
    assert_error(
        keras(Cell::LSTM, &[3, 12], &[2, 8], &[8]),
        &["lstm", "kernel", "[3, 12]", "[3, 8]"],
    );
    assert_error(
        keras(Cell::LSTM, &[3, 6], &[2, 6], &[6]),
        &["recurrent_kernel", "[2, 6]", "[2, 8]"],
    );
    assert_error(keras(Cell::GRU, &[3, 6], &[2, 6], &[6]), &["gru", "bias", "[6]", "[2, 6]"]);
    assert_error(keras(Cell::GRU, &[6], &[2, 6], &[2, 6]), &["kernel", "rank 1"]);
    assert_error(keras(Cell::LSTM, &[3, 0], &[0, 0], &[0]), &["units is 0"]);
    assert_error(keras(Cell::LSTM, &[1 << 55, 4], &[1, 4], &[4]), &["too many"]);

    let (w, integers) = (zeros(&[4, 1]), Tensor::zeros([4, 1], DType::I32).unwrap());
    assert_error(Layer::torch(Cell::LSTM, &integers, &integers, None), &["weight_hh", "i32"]);
    assert_error(Layer::torch(Cell::LSTM, &integers, &w, None), &["weight_ih", "i32", "f32"]);
    assert_error(Layer::torch(Cell::GRU_RESET_BEFORE, &w, &w, None), &["reset_after"]);
    assert_error(
        Layer::onnx(Cell::LSTM, &zeros(&[2, 4, 1]), &zeros(&[2, 4, 1]), None),
        &["R", "[1, 4, 1]"],
    );
    assert_error("wiggle".parse::<Activation>(), &["activation", "wiggle"]);
    assert_error("flax".parse::<Layout>(), &["layout", "flax"]);
}

#[test]
fn arguments_that_do_not_fit_the_layer() {
    let (layer, x) = (fresh(Cell::LSTM, 3, 2), zeros(&[4, 5, 3]));
    let lengths = |values: &[i64]| Tensor::from_slice(values, [values.len()]).unwrap();
    for options in [LayerOptions::new(), LayerOptions::new().force_loop(true)] {
        let run = |options: LayerOptions| layer.apply(&x, &options);
        assert_error(layer.apply(&zeros(&[5, 3]), &options), &["lstm", "x", "rank 2"]);
        assert_error(layer.apply(&zeros(&[4, 5, 7]), &options), &["7 features", "takes 3"]);
        assert_error(layer.apply(&x.to_dtype(DType::F64).unwrap(), &options), &["x is f64", "f32"]);
        assert_error(run(options.clone().h0(&zeros(&[2, 4]))), &["h0", "[2, 4]", "[1, 4, 2]"]);
        assert_error(
            run(options.clone().c0(&Tensor::zeros([4, 2], DType::F64).unwrap())),
            &["c0", "f64"],
        );
        assert_error(run(options.clone().mask(&zeros(&[5, 4]))), &["mask", "[5, 4]", "[4, 5]"]);
        assert_error(run(options.clone().mask(&zeros(&[4, 5, 2]))), &["mask", "[4, 5, 2]"]);
        assert_error(run(options.clone().lengths(&lengths(&[1, 2]))), &["lengths", "[2]", "[4]"]);
        assert_error(run(options.clone().lengths(&zeros(&[4]))), &["lengths", "f32"]);
        assert_error(
            run(options.clone().lengths(&lengths(&[1, 6, 0, 0]))),
            &[": lengths[1] is 6", "5"],
        );
        assert_error(run(options.clone().lengths(&lengths(&[1, 2, -1, 0]))), &["lengths[2] is -1"]);
    }
    assert_error(
        fresh(Cell::GRU, 3, 2).apply(&x, &LayerOptions::new().c0(&zeros(&[4, 2]))),
        &["gru", "c0"],
    );
}

#[test]
fn layers_that_do_not_make_a_stack() {
    let lstm = |inputs, units| fresh(Cell::LSTM, inputs, units);
    assert_error(Stack::new(vec![], false), &["num_layers"]);
    assert_error(Stack::new(vec![lstm(3, 2)], true), &["1 layers", "pairs"]);
    assert_error(Stack::new(vec![lstm(3, 2), fresh(Cell::GRU, 2, 2)], false), &["cell"]);
    assert_error(
        Stack::new(vec![lstm(3, 2), lstm(2, 5)], false),
        &["recurrent_kernel_l1", "5", "2"],
    );
    assert_error(Stack::new(vec![lstm(3, 2), lstm(4, 2)], true), &["kernel_l0_reverse", "4", "3"]);
    let stack = Stack::new(vec![lstm(3, 2), lstm(2, 2)], false).unwrap();
    let options = StackOptions::new().h0(&zeros(&[1, 4, 2]));
    assert_error(stack.apply(&zeros(&[4, 5, 3]), &options), &["h0", "[1, 4, 2]", "[2, 4, 2]"]);
}

#[test]
fn sizes_beyond_memory() {
    let (layer, all) = (fresh(Cell::LSTM, 1, 2), LayerOptions::new().return_sequences(true));
    assert_error(layer.apply(&zeros(&[1 << 20, 1 << 35, 1]), &all), &["lstm", "allocate"]);
    assert_error(layer.apply(&zeros(&[1, 1 << 50, 1]), &LayerOptions::new()), &["lstm", "2^44"]);
    assert_error(layer.apply(&zeros(&[1 << 55, 0, 1]), &all), &["lstm", "allocate"]);
    assert_error(
        fresh(Cell::GRU, 0, 2).apply(&zeros(&[2, 1 << 50, 0]), &LayerOptions::new()),
        &["2^44"],
    );
    assert_eq!(
        layer.apply(&zeros(&[0, 1 << 50, 1]), &all).unwrap().outputs.shape(),
        [0, 1 << 50, 2]
    );

    let huge =
        Layer::keras(Cell::LSTM, &zeros(&[1, 1 << 24]), &zeros(&[1 << 22, 1 << 24]), None).unwrap();
    assert_error(huge.apply(&zeros(&[1, 1, 1]), &all), &["lstm", "2^44"]);
    assert_error(huge.prepare(), &["allocate"]);

    let key = Key::new(0);
    assert_error(Init::keras().layer(&key, Cell::LSTM, usize::MAX, usize::MAX), &["too many"]);
    assert_error(Init::torch().dtype(DType::I64).layer(&key, Cell::GRU, 1, 1), &["i64"]);
    assert_error(Init::torch().layer(&key.split(2).unwrap(), Cell::GRU, 1, 1), &["key", "[2]"]);
    let deep = StackConfig::new(Cell::GRU).num_layers(usize::MAX);
    assert_error(Init::torch().stack(&key, &deep, 1, 1), &["allocate"]);
}

#[test]
fn the_fused_path_refuses_a_second_derivative() {
    let (layer, x) =
        (fresh(Cell::GRU, 3, 2).tracked(), Tensor::ones([1, 2, 3], DType::F32).unwrap().tracked());
    let gradient =
        grad(&layer.apply(&x, &LayerOptions::new()).unwrap().h.sum_all().unwrap(), &x).unwrap();
    assert_error(
        grad(&gradient.sum_all().unwrap(), &x),
        &["gru", "second derivative", "force_loop"],
    );
    assert_error(grad(&gradient.sum_all().unwrap(), &layer), &["second derivative"]);
}

#[test]
fn an_empty_batch_with_lengths_takes_no_time_however_long_it_is() {
    let lengths = Tensor::zeros([0], DType::I64).unwrap();
    for looped in [false, true] {
        let options = LayerOptions::new().lengths(&lengths).force_loop(looped);
        let y = fresh(Cell::LSTM, 1, 2).apply(&zeros(&[0, 1 << 50, 1]), &options).unwrap();
        assert_eq!(y.last_output.shape(), [0, 2]);
    }
}
