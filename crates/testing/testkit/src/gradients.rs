//! Derivatives against central differences.

use dioid_tensor::{DType, Result, Tensor, vjp};

use crate::inputs::{Rng, tensor};
use crate::results::values;

/// In f64 this leaves truncation and rounding errors near 1e-10 for inputs of order 1.
const STEP: f64 = 1e-5;
const TOLERANCE: f64 = 1e-6;

/// The function under test. The checks take it as `dyn`, so that they are compiled once.
type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

/// Asserts that `vjp` through `f`, with a random cotangent, agrees with central differences: with
/// all float inputs tracked, and with each tracked alone.
///
/// Float inputs are f64, and `f` is smooth near them. Other inputs are passed as they are. Outputs
/// that are not finite get no cotangent, and an input that is not finite must get no gradient.
#[track_caller]
pub fn check_gradients(inputs: &[Tensor], f: impl Fn(&[Tensor]) -> Result<Tensor>) {
    first_order(inputs, &f);
}

#[track_caller]
fn first_order(inputs: &[Tensor], f: Function<'_>) {
    let inputs: Vec<_> = inputs.iter().map(Tensor::detach).collect();
    let floats = floats(&inputs);
    let output = f(&inputs).unwrap();
    let cotangent = cotangent(&output, 1);
    let expected: Vec<_> =
        floats.iter().map(|&input| differences(&inputs, input, &cotangent, f)).collect();

    let alone = floats.chunks(1).filter(|_| floats.len() > 1);
    for chosen in alone.chain([&floats[..]]) {
        let (tracked, targets) = track(&inputs, chosen);
        let gradients = vjp(&f(&tracked).unwrap(), &cotangent, &targets).unwrap();
        for (&input, gradient) in chosen.iter().zip(gradients) {
            assert_eq!(gradient.shape(), inputs[input].shape(), "the gradient of input {input}");
            let want = &expected[floats.partition_point(|&float| float < input)];
            for (index, (got, want)) in values(&gradient).into_iter().zip(want).enumerate() {
                assert!(
                    (got - want).abs() <= TOLERANCE * want.abs().max(1.0),
                    "with inputs {chosen:?} tracked, the gradient of element {index} of input \
                     {input} is {got:?}, but differences give {want:?}"
                );
            }
        }
    }
}

/// As [`check_gradients`], for the function from the inputs and a cotangent to the gradients of `f`.
/// The cotangent is the last input in the messages.
#[track_caller]
pub fn check_second_derivatives(inputs: &[Tensor], f: impl Fn(&[Tensor]) -> Result<Tensor>) {
    second_order(inputs, &f);
}

#[track_caller]
fn second_order(inputs: &[Tensor], f: Function<'_>) {
    let floats = floats(inputs);
    let mut extended = inputs.to_vec();
    extended.push(cotangent(&f(inputs).unwrap(), 2));
    first_order(&extended, &|extended| {
        let (cotangent, inputs) = extended.split_last().expect("the cotangent is there");
        let (tracked, targets) = track(inputs, &floats);
        let gradients = vjp(&f(&tracked)?, cotangent, &targets)?;
        let flat: Result<Vec<_>> = gradients.iter().map(|g| g.reshape([g.len()])).collect();
        Tensor::concat(&flat?, 0)
    });
}

#[track_caller]
fn floats(inputs: &[Tensor]) -> Vec<usize> {
    let floats: Vec<_> = (0..inputs.len()).filter(|&i| inputs[i].dtype().is_float()).collect();
    let all_f64 = floats.iter().all(|&i| inputs[i].dtype() == DType::F64);
    assert!(all_f64 && !floats.is_empty(), "differences need f64 inputs");
    floats
}

/// The inputs with the chosen ones tracked, and those alone.
fn track(inputs: &[Tensor], chosen: &[usize]) -> (Vec<Tensor>, Vec<Tensor>) {
    let mut inputs = inputs.to_vec();
    chosen.iter().for_each(|&input| inputs[input] = inputs[input].tracked());
    let targets = chosen.iter().map(|&input| inputs[input].clone()).collect();
    (inputs, targets)
}

fn cotangent(output: &Tensor, seed: u64) -> Tensor {
    let random = values(&Rng::new(seed).normal(output.shape(), 1.0, DType::F64));
    let kept = values(output).into_iter().zip(random);
    let weights: Vec<_> = kept.map(|(y, w)| if y.is_finite() { w } else { 0.0 }).collect();
    tensor(&weights, output.shape(), output.dtype())
}

/// The derivative of `Σ f · cotangent` along each element of one input.
fn differences(inputs: &[Tensor], input: usize, cotangent: &Tensor, f: Function<'_>) -> Vec<f64> {
    let (centre, weights) = (values(&inputs[input]), values(cotangent));
    let shifted = |index: usize, step: f64| {
        let (mut inputs, mut moved) = (inputs.to_vec(), centre.clone());
        moved[index] += step;
        inputs[input] = tensor(&moved, inputs[input].shape(), DType::F64);
        values(&f(&inputs).unwrap())
    };
    let derivative = |index| {
        let (above, below) = (shifted(index, STEP), shifted(index, -STEP));
        let terms = (0..weights.len()).filter(|&i| weights[i] != 0.0);
        terms.map(|i| (above[i] - below[i]) * weights[i]).sum::<f64>() / (2.0 * STEP)
    };
    (0..centre.len()).map(derivative).collect()
}
