//! Stacks against their layers, and their state dicts.

use std::collections::BTreeMap;

use dioid_rnn::{
    Cell, DType, Init, Key, LayerOptions, Layout, Result, Stack, StackConfig, StackOptions, Tensor,
    Tree, vjp,
};
use proptest::prelude::*;
use testkit::{Rng, assert_close, assert_error, bits, property, values, with_threads};

use crate::case::Case;

type Arguments = (Tensor, Stack, Vec<Tensor>);

/// `[output, h_n]` and `c_n`, from one call for each layer and direction.
fn by_layers(case: &Case, (x, stack, states): &Arguments) -> Result<Vec<Tensor>> {
    let (directions, axis) =
        (1 + usize::from(stack.is_bidirectional()), isize::from(!case.time_major));
    let (mut x, mut finals) = (x.clone(), [Vec::new(), Vec::new()]);
    for (level, layers) in stack.layers().chunks(directions).enumerate() {
        let mut outputs = Vec::new();
        for (direction, layer) in layers.iter().enumerate() {
            let own = states.map_leaves(|state| state.index(0, level * directions + direction))?;
            let case =
                Case { backwards: direction == 1, zero_output: true, sequences: true, ..*case };
            let y = layer.apply(&x, &case.options(&own))?;
            outputs.push(if case.backwards { y.outputs.flip(axis)? } else { y.outputs });
            finals[0].push(y.h);
            finals[1].extend(y.c);
        }
        x = Tensor::concat(&outputs, 2)?;
    }
    let finals = finals.iter().filter(|all| !all.is_empty()).map(|all| Tensor::stack(all, 0));
    [Ok(x)].into_iter().chain(finals).collect()
}

fn whole(case: &Case, (x, stack, states): &Arguments, force: bool) -> Result<Vec<Tensor>> {
    let options =
        StackOptions::new().time_major(case.time_major).mask(&case.live()).force_loop(force);
    let setters = [StackOptions::h0, StackOptions::c0].into_iter().zip(states);
    let y = stack.apply(x, &setters.fold(options, |options, (set, state)| set(options, state)))?;
    Ok([y.outputs, y.h].into_iter().chain(y.c).collect())
}

fn arguments(case: &Case, num_layers: usize, bidirectional: bool) -> Arguments {
    let ((x, layer, states), mut rng) = (case.arguments(), Rng::new(case.seed));
    let config = StackConfig::new(case.cell()).num_layers(num_layers).bidirectional(bidirectional);
    let stack = case.init().stack(&Key::new(1), &config, case.inputs, case.units);
    let stack = stack.unwrap().to_layout(layer.layout()).unwrap();
    let stack = stack.map_leaves(|leaf| Ok(rng.normal(leaf.shape(), 0.15, case.dtype))).unwrap();
    let count = stack.layers().len();
    let state = |like: &Tensor| rng.normal(&[count, case.rows, like.shape()[1]], 0.5, case.dtype);
    (x, stack, states.iter().map(state).collect())
}

fn with_gradients(
    arguments: &Arguments,
    f: impl Fn(&Arguments) -> Result<Vec<Tensor>>,
) -> Vec<Tensor> {
    let (tracked, mut rng) = (arguments.tracked(), Rng::new(5));
    let y = f(&tracked).unwrap();
    let cotangents = y.map_leaves(|y| Ok(rng.normal(y.shape(), 1.0, y.dtype()))).unwrap();
    let gradients = vjp(&y, &cotangents, &tracked).unwrap();
    (y, gradients).leaves()
}

#[test]
fn a_stack_is_its_layers_on_either_path() {
    property(80, (Case::any(), 1..4usize, any::<[bool; 2]>()), |(case, depth, [both, force])| {
        let arguments = arguments(&case, depth, both);
        let got = with_gradients(&arguments, |all| whole(&case, all, force));
        case.assert_like(&got, &with_gradients(&arguments, |all| by_layers(&case, all)));
    });
}

#[test]
fn threads_share_the_directions_without_changing_a_bit() {
    for (rows, time_major, projects) in
        [(1, false, false), (5, true, false), (5, false, false), (5, true, true)]
    {
        let case = Case::new(crate::case::Kind::Lstm, [rows, 40, 50, 64]);
        let case = if projects { case.projected(23) } else { case };
        let case = Case { dtype: DType::F32, time_major, mask: Some(0.9), ..case };
        let arguments = arguments(&case, 2, true);
        let [one, four] = [1, 4].map(|threads| {
            with_threads(threads, || with_gradients(&arguments, |all| whole(&case, all, false)))
        });
        assert!(one.iter().map(bits).eq(four.iter().map(bits)));
    }
}

fn state_dict(config: &StackConfig, prefix: &str) -> BTreeMap<String, Tensor> {
    let stack = Init::torch().stack(&Key::new(0), config, 3, 2).unwrap();
    stack.named_leaves().into_iter().map(|(key, leaf)| (format!("{prefix}{key}"), leaf)).collect()
}

#[test]
fn a_state_dict_has_pytorchs_keys_and_shapes() {
    let config = StackConfig::new(Cell::GRU).num_layers(2).bidirectional(true);
    let mut dict = state_dict(&config, "rnn.");
    assert_eq!((dict.len(), dict["rnn.weight_ih_l1_reverse"].shape()), (16, &[6, 4][..]));
    dict.insert("head.bias".to_owned(), Tensor::scalar(1i64));
    let stack = Stack::from_state_dict(&config, &dict, "rnn.").unwrap();
    let bias = stack.layers()[1].weight("bias_hh").unwrap();
    assert_eq!(bits(bias), bits(&dict["rnn.bias_hh_l0_reverse"]));
}

#[test]
fn a_faulty_key_is_named() {
    let config = StackConfig::new(Cell::LSTM).num_layers(2);
    let zeros = |shape: &[usize]| Some(Tensor::zeros(shape, DType::F32).unwrap());
    let faults = [
        ("a.weight_hh_l1", None),
        ("a.bias_ih_l0", None),
        ("a.weight_ih_l2", zeros(&[8, 2])),
        ("a.weight_hr_l0", zeros(&[2, 2])),
        ("a.weight_ih_l1", zeros(&[8, 3])),
        ("a.weight_hh_l0", zeros(&[6, 2])),
        ("a.weight_hh_l1", zeros(&[12, 3])),
        ("a.bias_hh_l1", zeros(&[8, 1])),
        ("a.bias_hh_l1", Some(Tensor::zeros([8], DType::F64).unwrap())),
    ];
    for (key, value) in faults {
        let mut dict = state_dict(&config, "a.");
        match value {
            Some(value) => dict.insert(key.to_owned(), value),
            None => dict.remove(key),
        };
        assert_error(Stack::from_state_dict(&config, &dict, "a."), &[key]);
    }
    let dict = state_dict(&config, "");
    assert_error(Stack::from_state_dict(&config.num_layers(0), &dict, ""), &["num_layers", "0"]);
    assert_error(
        Stack::from_state_dict(&config.num_layers(usize::MAX), &dict, ""),
        &["weight_ih_l2"],
    );
}

#[cfg(feature = "safetensors")]
#[test]
fn a_file_tells_its_cell_depth_and_directions() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    for (cell, depth, both) in [(Cell::LSTM, 1, false), (Cell::GRU, 11, true)] {
        let dict =
            state_dict(&StackConfig::new(cell).num_layers(depth).bidirectional(both), "enc.");
        dioid_rnn::TensorFile::new(&dict).unwrap().save(&path).unwrap();
        let stack = Stack::load(&path, "enc.").unwrap();
        assert_eq!((stack.layers()[0].cell(), stack.is_bidirectional()), (cell, both));
        assert!(stack.leaves().iter().map(bits).eq(dict.values().map(bits)));
        assert_error(Stack::load(&path, ""), &["weight_hh_l0", "\"enc.\""]);
    }

    // A tensor outside the prefix may be of a dtype that nothing here reads.
    let mut dict = state_dict(&StackConfig::new(Cell::GRU), "enc.");
    dict.insert("counts".to_owned(), Tensor::scalar(1i32));
    dioid_rnn::TensorFile::new(&dict).unwrap().save(&path).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    let dtype = bytes.windows(3).position(|name| name == b"I32").unwrap();
    bytes[dtype] = b'U';
    std::fs::write(&path, bytes).unwrap();
    assert_error(dioid_rnn::TensorFile::load(&path).and_then(|file| file.get("counts")), &["U32"]);
    assert_eq!(Stack::load(&path, "enc.").unwrap().layers().len(), 1);

    dict.insert("enc.scale_l3_reverse".to_owned(), Tensor::scalar(1f32));
    dioid_rnn::TensorFile::new(&dict).unwrap().save(&path).unwrap();
    assert_error(Stack::load(&path, "enc."), &["enc.scale_l3_reverse", "no place"]);
}

#[test]
fn onnx_holds_both_directions_in_one_tensor() {
    let mut rng = Rng::new(2);
    let [w, r, b, x] = [&[2, 6, 3][..], &[2, 6, 2], &[2, 12], &[1, 4, 3]]
        .map(|shape| rng.normal(shape, 0.5, DType::F64));
    let stack = Stack::onnx(Cell::GRU_RESET_BEFORE, &w, &r, Some(&b)).unwrap();
    let [w1, r1, b1] = [&w, &r, &b].map(|both| both.slice(0, 1..).unwrap());
    let second = dioid_rnn::Layer::onnx(Cell::GRU_RESET_BEFORE, &w1, &r1, Some(&b1)).unwrap();
    let want = second.apply(&x, &LayerOptions::new().go_backwards(true)).unwrap().h;
    let got = stack.apply(&x, &StackOptions::new()).unwrap().h.index(0, 1).unwrap();
    assert_close(&got, &values(&want), 1e-14);
    assert_error(stack.to_layout(Layout::Torch), &["reset_after"]);
    assert_error(Stack::onnx(Cell::GRU, &w, &r1, None), &["R", "[1, 6, 2]", "2 directions"]);
}
