//! Straight-through gradients, and the operations inside loops.

use dioid_approx::DType::{F32, F64};
use dioid_approx::{
    Conv2d, Multiplier, Quantiser, Result, Table8, Tensor, Tree, conv2d, grad, linear, matmul8,
    multiply, vjp,
};
use dioid_flow::Map;
use testkit::{Rng, assert_close, check_gradients, values};

use crate::reference::MODELS;

type Layer = fn(&[Tensor], Option<&Multiplier>) -> Result<Tensor>;

fn options() -> Conv2d {
    Conv2d::new().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2)
}

/// Each operation, exact without a multiplier, with the shapes of its operands.
const LAYERS: [(Layer, &[&[usize]]); 5] = [
    (|t, m| m.map_or_else(|| &t[0] * &t[1], |m| multiply(&t[0], &t[1], m)), &[&[3, 1, 4], &[2, 1]]),
    (dense, &[&[5, 3], &[4, 3], &[4]]),
    (dense, &[&[2, 3, 2, 5], &[4, 3], &[4]]),
    (dense, &[&[2, 0, 2, 5], &[4, 0], &[4]]),
    (
        |t, m| match m {
            Some(m) => conv2d(&t[0], &t[1], Some(&t[2]), &options(), m),
            None => options().apply_with_bias(&t[0], &t[1], &t[2]),
        },
        &[&[2, 4, 5, 3], &[6, 2, 2, 3], &[6]],
    ),
];

fn dense(t: &[Tensor], multiplier: Option<&Multiplier>) -> Result<Tensor> {
    let exact = |x: &Tensor| x.matmul(&t[1].transpose(0, 1)?)? + &t[2];
    match multiplier {
        Some(multiplier) => linear(&t[0], &t[1], Some(&t[2]), multiplier),
        None if t[0].rank() == 2 => exact(&t[0]),
        None => exact(&t[0].permute([0, 2, 3, 1])?)?.permute([0, 3, 1, 2]),
    }
}

fn multipliers() -> [Multiplier; 4] {
    let circuit = Table8::unsigned(|x, w| u16::from(x & 0xF0) * u16::from(w));
    let quantised = Multiplier::quantised(&circuit, Quantiser::DYNAMIC, Quantiser::DYNAMIC);
    [MODELS[2].multiplier(), MODELS[5].multiplier(), MODELS[7].multiplier(), quantised.unwrap()]
}

/// The exact operations' gradients are checked against differences, and serve as the reference.
#[test]
fn first_and_second_derivatives_are_the_exact_operations() {
    for (layer, shapes) in LAYERS {
        let mut rng = Rng::new(1);
        let inputs: Vec<_> = shapes.iter().map(|shape| rng.normal(shape, 1.0, F32)).collect();
        check_gradients(&inputs.map_leaves(|x| x.to_dtype(F64)).unwrap(), |t| layer(t, None));
        let derivatives = |multiplier| -> Result<Vec<Tensor>> {
            let inputs = inputs.tracked();
            let y = layer(&inputs, multiplier)?;
            let first = vjp(&y, &Rng::new(2).normal(y.shape(), 1.0, F32), &inputs)?;
            if inputs[0].is_empty() {
                return Ok(first);
            }
            let second = grad(&(first[0].square()?.sum_all()? + first[1].sum_all())?, &inputs)?;
            Ok([first, second].concat())
        };
        let want = derivatives(None).unwrap();
        for multiplier in &multipliers() {
            for (got, want) in derivatives(Some(multiplier)).unwrap().iter().zip(&want) {
                assert_eq!(got.shape(), want.shape());
                assert_close(got, &values(want), 2e-5);
            }
        }
    }
}

#[test]
fn planned_loops_agree_with_stepwise_ones() {
    for ((layer, shapes), varying) in LAYERS.into_iter().flat_map(|layer| [(layer, 0), (layer, 1)])
    {
        let mut rng = Rng::new(3);
        let mut inputs: Vec<_> = shapes.iter().map(|shape| rng.normal(shape, 1.0, F32)).collect();
        inputs[varying] = rng.normal(&[&[6], shapes[varying]].concat(), 1.0, F32);
        for multiplier in &multipliers() {
            let [planned, stepwise] = [false, true].map(|stepwise| {
                let inputs = inputs.tracked();
                let ys = Map::new().stepwise(stepwise).run(&inputs[varying], |slice| {
                    let mut operands = inputs.clone();
                    operands[varying] = slice;
                    layer(&operands, Some(multiplier))
                });
                let ys = ys.unwrap();
                (grad(&ys.square().unwrap().sum_all().unwrap(), &inputs).unwrap(), ys).leaves()
            });
            planned
                .iter()
                .zip(&stepwise)
                .for_each(|(got, want)| assert_close(got, &values(want), 1e-3));
        }
    }
    let table = Table8::unsigned(|x, w| u16::from(x ^ w));
    let codes = Rng::new(4).integers(&[5, 3, 7], 0..256, dioid_approx::DType::U8);
    let w = codes.index(0, 0).unwrap();
    let ys = Map::new().run(&codes, |x| matmul8(&x, &w, &table)).unwrap();
    assert_close(
        &ys,
        &values(&matmul8(&codes.reshape([15, 7]).unwrap(), &w, &table).unwrap()),
        0.0,
    );
}

#[test]
fn stand_ins_give_shapes_in_both_passes() {
    for (layer, shapes) in LAYERS {
        let inputs: Vec<_> =
            shapes.iter().map(|shape| Tensor::stand_in(shape, F32).unwrap()).collect();
        let (inputs, multiplier) = (inputs.tracked(), &multipliers()[3]);
        let y = layer(&inputs, Some(multiplier)).unwrap();
        assert!(y.is_stand_in() && y.shape() == layer(&inputs, None).unwrap().shape());
        let gradients = grad(&y.sum_all().unwrap(), &inputs).unwrap();
        assert!(gradients.iter().map(Tensor::shape).eq(shapes.iter().copied()));
    }
}
