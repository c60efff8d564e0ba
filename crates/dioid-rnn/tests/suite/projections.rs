//! LSTMs with a projection. The properties over `Case::any` cover their options.

use std::collections::BTreeMap;

use dioid_rnn::{
    Cell, DType, Init, Key, Layer, LayerOptions, Layout, Stack, StackConfig, Tensor, Tree,
};
use testkit::{FLOATS, assert_error, bits, check_gradients, values, with_threads};

use crate::case::{Case, Kind};

#[test]
fn widths_around_each_vector_and_panel() {
    for (round, (units, size)) in
        [(1, 1), (9, 8), (16, 16), (17, 15), (33, 17), (70, 65)].into_iter().enumerate()
    {
        let case = Case { mask: Some(0.8), ..Case::new(Kind::Lstm, [7, 3, 5, units]) };
        for dtype in [FLOATS[round % 4], DType::F32] {
            Case { dtype, ..case.projected(size) }.check_each_level();
        }
    }
}

#[test]
fn several_chunks_and_groups_of_rows() {
    // A lone row has tiles of its own, and 260 rows are several tasks and several chunks.
    for sizes in [[1, 70, 6, 40], [260, 3, 2, 5], [30, 20, 3, 7]] {
        let case = Case { dtype: DType::F32, ..Case::new(Kind::Lstm, sizes) };
        Case { lengths: sizes[0] > 1, ..case.projected(4) }.check();
    }
}

#[test]
fn large_weights_in_blocks_or_shared_among_threads() {
    let case = Case { dtype: DType::F32, ..Case::new(Kind::Lstm, [2, 3, 4, 520]) }.projected(300);
    let arguments = case.arguments();
    let want = case.expected(&arguments);
    let [one, four] = [1, 4].map(|threads| {
        with_threads(threads, || case.with_gradients(&arguments, |all| case.run(all)))
    });
    case.assert_like(&one, &want);
    assert!(one.iter().map(bits).eq(four.iter().map(bits)));
}

#[test]
fn gradients_are_the_finite_differences() {
    let case = Case { mask: Some(0.7), ..Case::new(Kind::Lstm, [2, 4, 2, 3]) }.projected(2);
    let arguments = case.arguments();
    check_gradients(&arguments.leaves(), |leaves| {
        Ok(case.run(&arguments.with_leaves(leaves.to_vec())?)?.swap_remove(1))
    });
}

fn state_dict(init: Init, units: usize) -> (StackConfig, BTreeMap<String, Tensor>) {
    let config = StackConfig::new(Cell::LSTM).num_layers(2).bidirectional(true);
    let stack = init.stack(&Key::new(0), &config, 5, units).unwrap();
    (config, stack.named_leaves().into_iter().collect())
}

#[test]
fn fresh_weights_have_pytorchs_keys_shapes_and_range() {
    let (_, dict) = state_dict(Init::torch().proj_size(9), 16);
    let shapes =
        ["weight_ih_l1", "weight_hh_l0", "weight_hr_l1_reverse"].map(|key| dict[key].shape());
    assert_eq!((dict.len(), shapes), (20, [&[64, 18][..], &[64, 9], &[9, 16]]));
    let largest = values(&dict["weight_hr_l0"].abs().unwrap().max_all().unwrap())[0];
    assert!((0.23..=0.25).contains(&largest), "{largest}");
    assert_eq!(state_dict(Init::torch().proj_size(0), 16).1.len(), 16);
}

#[cfg(feature = "safetensors")]
#[test]
fn a_file_tells_its_projections() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    // With `P = H`, `weight_hh` has the shape of a plain LSTM's.
    for (size, bias) in [(2, true), (6, true), (5, false)] {
        let (_, dict) = state_dict(Init::torch().proj_size(size).bias(bias), 6);
        dioid_rnn::TensorFile::new(&dict).unwrap().save(&path).unwrap();
        let stack = Stack::load(&path, "").unwrap();
        assert_eq!((stack.layers()[3].units(), stack.layers()[3].output_size()), (6, size));
        assert!(stack.leaves().iter().map(bits).eq(dict.values().map(bits)));
    }
}

#[test]
fn what_does_not_fit_a_projection_is_named() {
    let (key, init) = (Key::new(0), Init::torch().proj_size(2));
    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32).unwrap();
    assert_error(init.layer(&key, Cell::GRU, 3, 4), &["weight_hr", "GRU"]);
    assert_error(init.layer(&key, Cell::LSTM, 3, 1), &["proj_size is 2", "1 units"]);
    assert_error(Init::keras().proj_size(2).layer(&key, Cell::LSTM, 3, 4), &["weight_hr", "keras"]);
    let of =
        |hh, hr| Layer::torch_projected(Cell::LSTM, &zeros(&[12, 5]), &zeros(hh), None, &zeros(hr));
    assert_error(of(&[12, 3], &[2, 3]), &["weight_hh", "[12, 3]", "[12, 2]"]);
    assert_error(of(&[12, 2], &[6]), &["weight_hr", "rank 1"]);
    assert_error(of(&[12, 0], &[0, 3]), &["proj_size is 0"]);

    let (layer, x) = (init.layer(&key, Cell::LSTM, 2, 4).unwrap(), zeros(&[1, 3, 2]));
    assert_error(layer.to_layout(Layout::Onnx), &["weight_hr", "onnx"]);
    assert_error(
        layer.apply(&x, &LayerOptions::new().h0(&zeros(&[1, 4]))),
        &["h0", "[B, P]", "[1, 1, 2]"],
    );
    assert_error(
        layer.apply(&x, &LayerOptions::new().c0(&zeros(&[1, 2]))),
        &["c0", "[B, H]", "[1, 1, 4]"],
    );
    for (size, words) in [(0, "a projection"), (3, "weight_hr_l1 projects to 3")] {
        let above = Init::torch().proj_size(size).layer(&key, Cell::LSTM, 2, 4).unwrap();
        assert_error(Stack::new(vec![layer.clone(), above], false), &[words]);
    }

    let (config, dict) = state_dict(init, 4);
    for (missing, named) in
        [("weight_hr_l1", "weight_hr_l1"), ("weight_hr_l0", "weight_hr_l0_reverse")]
    {
        let mut dict = dict.clone();
        dict.remove(missing);
        assert_error(Stack::from_state_dict(&config, &dict, ""), &[named]);
    }
}
