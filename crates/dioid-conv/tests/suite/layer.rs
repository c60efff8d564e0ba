//! The layer: its start, its tree, and its packed weight.

use dioid_conv::{ConvTranspose1d, ConvTranspose2d, DType, Key, Tensor, Tree, vjp};
use testkit::{FLOATS, assert_close, assert_error, bits, each_level, property, values};

use crate::reference::{Case, ConvInputs, Line, cases};

#[test]
fn parameters_start_uniform_within_the_bound() {
    let init = |seed| {
        ConvTranspose2d::new()
            .groups(50)
            .init(&Key::new(seed), 100, 400, [2, 4], DType::F32)
            .unwrap()
    };
    let layer = init(0);
    assert_eq!(
        (layer.weight().shape(), layer.bias().unwrap().shape()),
        (&[100, 8, 2, 4][..], &[400][..])
    );
    for leaf in layer.leaves() {
        let scaled: Vec<_> = values(&leaf).iter().map(|value| value * 8.0).collect();
        let mean =
            |power| scaled.iter().map(|value| value.powi(power)).sum::<f64>() / scaled.len() as f64;
        assert!(scaled.iter().all(|value| value.abs() <= 1.0));
        assert!(mean(1).abs() < 0.1 && (mean(2) - 1.0 / 3.0).abs() < 0.05);
    }
    assert_eq!(bits(layer.weight()), bits(init(0).weight()));
    assert_ne!(bits(layer.weight()), bits(init(1).weight()));
    for dtype in FLOATS {
        let layer = ConvTranspose1d::new().init(&Key::new(0), 2, 3, 5, dtype).unwrap();
        assert!(layer.leaves().iter().all(|leaf| leaf.dtype() == dtype));
    }
}

#[test]
fn a_layer_is_a_tree_of_its_parameters() {
    let layer = ConvTranspose1d::new().stride(2).init(&Key::new(0), 2, 3, 5, DType::F32).unwrap();
    let paths = |leaves: Vec<(String, Tensor)>| {
        leaves.into_iter().map(|(path, _)| path).collect::<Vec<_>>()
    };
    assert_eq!(paths(layer.named_leaves()), ["bias", "weight"]);
    assert_eq!(layer.tracked().options(), layer.options());
    assert_eq!(paths(layer.without_bias().tracked().named_leaves()), ["weight"]);
}

#[test]
fn a_prepared_layer_serves_every_size() {
    property(40, cases([4, 4], 20), |mut case| {
        case.lines.iter_mut().for_each(|line| line.padding = [0, 0]);
        let ConvInputs { w, bias, .. } = case.integers(DType::F32);
        let layer = case.options().layer(w.clone(), Some(bias.clone())).unwrap().prepare().unwrap();
        // One pixel goes by another route, and with other strides, than many do.
        for size in [case.lines[0].size, 1, 9] {
            let case =
                Case { batch: 1, lines: case.lines.map(|line| Line { size, ..line }), ..case };
            let operands =
                ConvInputs { w: w.clone(), bias: bias.clone(), ..case.integers(DType::F32) };
            assert_close(&layer.apply(&operands.x).unwrap(), &case.expected(&operands).y, 0.0);
        }
    });
}

#[test]
fn a_prepared_layer_serves_every_level() {
    for size in [2, 20] {
        let case = Case::square(1, 1, [130, 40], Line::new(size, 3, 2, 0));
        let operands = case.integers(DType::F32);
        let layer = case.options().layer(operands.w.clone(), Some(operands.bias.clone())).unwrap();
        let (layer, expected) = (layer.prepare().unwrap(), case.expected(&operands));
        each_level(|| assert_close(&layer.apply(&operands.x).unwrap(), &expected.y, 0.0));
    }
}

#[test]
fn a_prepared_layer_has_gradients_and_never_a_stale_weight() {
    let case = Case::square(2, 1, [5, 4], Line::new(6, 4, 2, 1));
    let operands @ ConvInputs { x, w, bias, g } = &case.integers(DType::F32);
    let layer =
        case.options().layer(w.clone(), Some(bias.clone())).unwrap().tracked().prepare().unwrap();
    let expected = case.expected(operands);
    let gradients = vjp(&layer.apply(x).unwrap(), g, &layer).unwrap();
    assert_close(gradients.weight(), &expected.dw, 0.0);
    assert_close(gradients.bias().unwrap(), &expected.dbias, 0.0);

    let negated = layer.map_leaves(Tensor::neg).unwrap();
    assert_close(&negated.apply(x).unwrap().neg().unwrap(), &expected.y, 0.0);
}

#[test]
fn bad_sizes_are_errors() {
    let (key, two) = (Key::new(0), ConvTranspose2d::new().groups(2));
    assert_error(two.init(&key, 4, 7, 3, DType::F32), &["conv_transpose2d", "groups", "7"]);
    assert_error(two.init(&key, 5, 4, 3, DType::F32), &["groups", "5"]);
    assert_error(two.init(&key, 4, 0, 3, DType::F32), &["weight", "0"]);
    assert_error(two.init(&key, 4, 4, [3, 0], DType::F32), &["weight", "0"]);
    assert_error(two.init(&key, 4, 4, 3, DType::I32), &["weight", "i32"]);
    assert_error(two.init(&key, 4, 4, usize::MAX, DType::F32), &["overflows"]);
    assert_error(two.init(&key.split(3).unwrap(), 4, 4, 3, DType::F32), &["key", "3"]);
    assert_error(two.groups(0).init(&key, 4, 4, 3, DType::F32), &["groups", "0"]);
    let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32).unwrap();
    assert_error(two.layer(ones(&[4, 3, 1, 1]), Some(ones(&[3]))), &["bias", "[3]", "[6]"]);
}
