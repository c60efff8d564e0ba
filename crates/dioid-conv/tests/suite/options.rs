//! The forms of padding, output sizes, signals and single samples.

use dioid_conv::{Conv1d, ConvTranspose1d, ConvTranspose2d, DType, Tensor, Tree, vjp};
use testkit::{Rng, assert_close, assert_error, bits, property, tensor, values};

use crate::reference::{Case, ConvInputs, Line, cases};

fn signal(values: &[f64]) -> Tensor {
    tensor(values, &[1, 1, values.len()], DType::F32)
}

#[test]
fn same_padding_cuts_the_odd_cell_from_its_own_end() {
    let (x, w, up) =
        (signal(&[1.0, 10.0]), signal(&[1.0, 2.0, 3.0]), ConvTranspose1d::new().stride(2));
    assert_close(&up.same_upper().apply(&x, &w).unwrap(), &[1.0, 2.0, 13.0, 20.0], 0.0);
    assert_close(&up.same_lower().apply(&x, &w).unwrap(), &[2.0, 13.0, 20.0, 30.0], 0.0);
    let padded = up.same_upper().output_padding(1).apply(&x, &w).unwrap();
    assert_close(&padded, &[2.0, 13.0, 20.0, 30.0], 0.0);
}

#[test]
fn same_padding_runs_on_past_a_short_kernel() {
    let up = ConvTranspose1d::new().stride(3).same_lower();
    let y = up.apply(&signal(&[1.0, 10.0]), &signal(&[2.0])).unwrap();
    assert_close(&y, &[2.0, 0.0, 0.0, 20.0, 0.0, 0.0], 0.0);
}

#[test]
fn a_same_convolution_pads_the_odd_cell_at_its_own_end() {
    let (x, w) = (signal(&[1.0, 2.0, 3.0, 4.0]), signal(&[1.0, 10.0, 100.0]));
    assert_close(&Conv1d::new().stride(2).same_upper().apply(&x, &w).unwrap(), &[321.0, 43.0], 0.0);
    assert_close(
        &Conv1d::new().stride(2).same_lower().apply(&x, &w).unwrap(),
        &[210.0, 432.0],
        0.0,
    );
}

#[test]
fn an_output_size_stands_for_its_output_padding() {
    property(60, cases([5, 5], 2), |case| {
        let ConvInputs { x, w, .. } = &case.integers(DType::F32);
        let sized =
            case.options().output_padding(0).output_size(case.lines.map(|line| line.output()));
        assert_eq!(bits(&sized.apply(x, w).unwrap()), bits(&case.options().apply(x, w).unwrap()));
    });
}

#[test]
fn an_output_size_with_same_padding_undoes_a_same_convolution() {
    let mut rng = Rng::new(1);
    for (size, kernel, stride) in
        (1..9).flat_map(|n| (1..6).flat_map(move |k| (1..5).map(move |s| (n, k, s))))
    {
        let (x, w) = (
            rng.integers(&[2, size], -3..4, DType::F32).tracked(),
            rng.integers(&[3, 2, kernel], -3..4, DType::F32),
        );
        let (down, up) =
            (Conv1d::new().stride(stride), ConvTranspose1d::new().stride(stride).output_size(size));
        for (down, up) in
            [(down.same_upper(), up.same_upper()), (down.same_lower(), up.same_lower())]
        {
            let y = down.apply(&x, &w).unwrap();
            let g = rng.integers(y.shape(), -3..4, DType::F32);
            assert_close(&up.apply(&g, &w).unwrap(), &values(&vjp(&y, &g, &x).unwrap()), 0.0);
        }
    }
    let up = ConvTranspose1d::new().stride(3).same_upper().output_size(3);
    assert_error(up.apply(&signal(&[1.0, 2.0]), &signal(&[1.0])), &["output_size", "3", "4 to 6"]);
}

#[test]
fn signals_and_single_samples_are_images_and_batches_of_one() {
    let line = Line { dilation: 2, extra: 1, padding: [3, 1], ..Line::new(9, 4, 3, 0) };
    let case = Case { batch: 1, groups: 2, channels: [3, 2], lines: [Line::UNIT, line] };
    let operands @ ConvInputs { x, w, bias, .. } = &case.integers(DType::F32);
    let want = case.expected(operands).y;
    let options = ConvTranspose1d::new()
        .stride(3)
        .dilation([2])
        .asymmetric_padding(3, 1)
        .output_padding(1)
        .groups(2);
    let (signals, kernels) = (x.squeeze(2).unwrap(), w.squeeze(2).unwrap());
    let outputs = [
        (options.apply_with_bias(&signals, &kernels, bias), &[1, 4, 28][..]),
        (options.apply_with_bias(&signals.squeeze(0).unwrap(), &kernels, bias), &[4, 28]),
        (case.options().apply_with_bias(&x.squeeze(0).unwrap(), w, bias), &[4, 1, 28]),
    ];
    for (y, shape) in outputs {
        assert_eq!(y.as_ref().unwrap().shape(), shape);
        assert_close(&y.unwrap(), &want, 0.0);
    }
}

#[test]
fn stand_ins_give_stand_ins() {
    let shapes = [&[1 << 20, 64, 1 << 10, 1 << 10][..], &[64, 3, 4, 4], &[3]];
    let inputs @ [x, w, bias] =
        &shapes.map(|shape| Tensor::stand_in(shape, DType::F32).unwrap()).tracked();
    let y = ConvTranspose2d::new().stride(2).padding(1).apply_with_bias(x, w, bias).unwrap();
    assert!(y.is_stand_in() && y.shape() == [1 << 20, 3, 1 << 11, 1 << 11]);
    for (gradient, shape) in vjp(&y, &y.detach(), inputs).unwrap().iter().zip(shapes) {
        assert!(gradient.is_stand_in() && gradient.shape() == shape);
    }
}
