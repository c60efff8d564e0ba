//! NaN, infinities, kinks, 16-bit states and stand-ins.

use dioid_rnn::{Activation, Cell, DType, Layer, LayerOptions, Tensor, Tree, grad};
use testkit::{DTYPES, assert_close, bits, each_level, tensor, values};

use crate::case::{ACTIVATIONS, Case, KINDS, Kind, results};

/// Both paths.
const FORCED: [bool; 2] = [false, true];

#[test]
fn inputs_at_dead_steps_affect_nothing() {
    for (kind, force) in KINDS.into_iter().flat_map(|kind| FORCED.map(|force| (kind, force))) {
        let case = Case { mask: Some(0.6), lengths: true, ..Case::new(kind, [6, 7, 3, 5]) };
        let ((x, layer, states), live) = (case.arguments(), case.live().unsqueeze(2).unwrap());
        let run = |filler: f64| {
            let arguments = (live.select(&x, filler).unwrap(), layer.clone(), states.clone());
            case.with_gradients(&arguments, |(x, layer, states)| {
                results(layer, x, &case.options(states).force_loop(force))
            })
        };
        let want = run(0.0);
        for filler in [f64::NAN, f64::INFINITY, -1e300] {
            assert!(run(filler).iter().map(bits).eq(want.iter().map(bits)));
        }
        let dx = &want[3 + usize::from(kind == Kind::Lstm)];
        assert_close(&live.select(0.0, dx).unwrap(), &vec![0.0; dx.len()], 0.0);
    }
}

#[test]
fn nan_stays_in_its_row() {
    each_level(|| {
        for (kind, activation) in KINDS.into_iter().flat_map(|kind| ACTIVATIONS.map(|a| (kind, a)))
        {
            let case = Case { phi: activation, sigma: activation, ..Case::new(kind, [3, 2, 2, 5]) };
            let (x, layer, states) = case.arguments();
            let mut poisoned = values(&x);
            poisoned[4] = f64::NAN;
            let poisoned = tensor(&poisoned, x.shape(), x.dtype());
            let [clean, got] =
                [x, poisoned].map(|x| layer.apply(&x, &case.options(&states)).unwrap().outputs);
            let mut want = values(&clean);
            want[10..20].fill(f64::NAN);
            assert_close(&got, &want, 0.0);
        }
    });
}

/// An LSTM whose output after one step from zero is `σ(x)·φ(σ(x)·φ(x))`.
fn one_unit(cell: Cell, dtype: DType) -> Layer {
    let ones = Tensor::ones([1, 4], dtype).unwrap();
    Layer::keras(cell, &ones, &ones.zeros_like(), None).unwrap()
}

#[test]
fn huge_arguments_saturate_exactly() {
    each_level(|| {
        for (dtype, huge) in [(DType::F32, 3e38), (DType::F64, 1e308), (DType::F32, 1e4)] {
            for sigma in
                [Activation::Sigmoid, Activation::HardSigmoid, Activation::LegacyHardSigmoid]
            {
                let layer = one_unit(Cell::LSTM.recurrent_activation(sigma), dtype);
                let x = tensor(&[huge, -huge], &[2, 1, 1], dtype).tracked();
                let y = layer.apply(&x, &LayerOptions::new()).unwrap();
                assert_close(&y.c.unwrap(), &[1.0, 0.0], 0.0);
                assert_close(&grad(&y.h.sum_all().unwrap(), &x).unwrap(), &[0.0, 0.0], 0.0);
            }
        }
    });
}

#[test]
fn the_derivative_at_a_kink_is_zero() {
    let kinks = [
        (Activation::Relu, [0.0, -0.0]),
        (Activation::HardSigmoid, [3.0, -3.0]),
        (Activation::LegacyHardSigmoid, [2.5, -2.5]),
    ];
    for ((activation, points), force) in
        kinks.into_iter().flat_map(|kink| FORCED.map(|force| (kink, force)))
    {
        for dtype in [DType::F32, DType::F64] {
            // Only the forget gate sees `x`, so `c` is `σ(x)`.
            let cell = Cell::LSTM.recurrent_activation(activation);
            let kernel = tensor(&[0.0, 1.0, 0.0, 0.0], &[1, 4], dtype);
            let layer = Layer::keras(cell, &kernel, &kernel.zeros_like(), None).unwrap();
            let x = tensor(&points, &[2, 1, 1], dtype).tracked();
            let options =
                LayerOptions::new().c0(&Tensor::ones([2, 1], dtype).unwrap()).force_loop(force);
            let c = layer.apply(&x, &options).unwrap().c.unwrap();
            assert_close(&c, &[f64::from(activation != Activation::Relu), 0.0], 0.0);
            assert_close(&grad(&c.sum_all().unwrap(), &x).unwrap(), &[0.0, 0.0], 0.0);
        }
    }
}

#[test]
fn sixteen_bit_layers_hold_their_states_in_f32() {
    // A running sum of ones, which in bf16 would stop at 256.
    let cell = Cell::LSTM.activation(Activation::Linear).recurrent_activation(Activation::Linear);
    let ones = Tensor::ones([4], DType::BF16).unwrap();
    let zeros = Tensor::zeros([1, 4], DType::BF16).unwrap();
    let layer = Layer::keras(cell, &zeros, &zeros, Some(&ones)).unwrap();
    let x = Tensor::zeros([1, 512, 1], DType::BF16).unwrap();
    for force in FORCED {
        assert_close(
            &layer.apply(&x, &LayerOptions::new().force_loop(force)).unwrap().h,
            &[512.0],
            0.0,
        );
    }
    let mut stream = layer.stream(&LayerOptions::new()).unwrap();
    x.unbind(1).unwrap().iter().for_each(|x| drop(stream.step(x).unwrap()));
    assert_close(&stream.states().unwrap().h, &[512.0], 0.0);
}

#[test]
fn masks_have_any_dtype_and_states_three_shapes() {
    let case = Case { mask: Some(0.5), ..Case::new(Kind::Lstm, [3, 5, 2, 4]) };
    let arguments = case.arguments();
    let want = case.expected(&arguments);
    for (index, dtype) in DTYPES.into_iter().enumerate() {
        let value = if dtype.is_float() { -0.25 } else { 7.0 };
        let mask = case.live().select(Tensor::scalar(value), 0.0).unwrap().to_dtype(dtype).unwrap();
        let got = case.with_gradients(&arguments, |(x, layer, states)| {
            let states = [states[0].unsqueeze(0)?, states[1].unsqueeze(1)?];
            let options = case.unmasked_options(&states).mask(&mask.tracked().unsqueeze(2)?);
            results(layer, x, &options.force_loop(FORCED[index % FORCED.len()]))
        });
        case.assert_like(&got, &want);
    }
}

#[test]
fn lengths_have_any_integer_dtype() {
    let case = Case { lengths: true, ..Case::new(Kind::Gru, [4, 5, 2, 3]) };
    let arguments = case.arguments();
    let want = case.expected(&arguments);
    let lengths = case.live().to_dtype(DType::I64).unwrap().sum(1).unwrap();
    for dtype in DTYPES.into_iter().filter(|dtype| dtype.is_integer()) {
        for force in FORCED {
            let got = case.with_gradients(&arguments, |(x, layer, states)| {
                let options = case.unmasked_options(states).lengths(&lengths.to_dtype(dtype)?);
                results(layer, x, &options.force_loop(force))
            });
            case.assert_like(&got, &want);
        }
    }
}

#[test]
fn stand_ins_give_stand_ins_whatever_the_steps() {
    for (kind, force) in KINDS.into_iter().flat_map(|kind| FORCED.map(|force| (kind, force))) {
        let (_, layer, _) = Case::new(kind, [2, 1, 3, 4]).arguments();
        let layer = layer.map_leaves(|leaf| Ok(leaf.to_stand_in())).unwrap().tracked();
        let x = Tensor::stand_in([2, 1 << 40, 3], DType::F64).unwrap();
        let lengths = Tensor::stand_in([2], DType::I32).unwrap();
        let options =
            LayerOptions::new().return_sequences(true).lengths(&lengths).force_loop(force);
        let y = layer.prepare().unwrap().apply(&x, &options).unwrap();
        assert!(y.outputs.is_stand_in() && y.outputs.shape() == [2, 1 << 40, 4]);
        let gradients = grad(&y.h.sum_all().unwrap(), &layer).unwrap();
        assert!(gradients.leaves().iter().all(Tensor::is_stand_in));
    }
}
