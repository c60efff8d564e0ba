//! Stateless passes, and results in the caller's memory.

use dioid_graph::DType::{F64, I64};
use dioid_graph::{Destination, Result, Tensor, Tree, trace, vjp};
use testkit::{Rng, assert_error, bits, values};

type Example = fn(Vec<Tensor>) -> Result<Vec<Tensor>>;

/// Of two matrices. Among the outputs are an input, views, a constant, indices and a repeat.
const EXAMPLES: [Example; 3] = [
    |x| Ok(vec![x[0].matmul(&x[1].transpose(0, 1)?)?.tanh()?.softmax(-1)?, x[0].argmax(1)?]),
    |x| {
        let y = (x[0].exp()?.broadcast_to([4, 3, 3])? * &x[1])?.max(0)?;
        Ok(vec![y.reshape([9])?, y.transpose(0, 1)?, y.sin()?, y.slice(0, ..1)?, y])
    },
    |x| Ok(vec![x[0].clone(), x[0].zeros_like(), (&x[0] + &x[0])?]),
];

#[test]
fn the_two_passes_give_the_bits_of_one_gradient_in_any_memory() -> Result<()> {
    let mut rng = Rng::new(0);
    let inputs = vec![rng.normal(&[3, 3], 1.0, F64), rng.normal(&[3, 3], 1.0, F64)];
    for (example, wanted) in EXAMPLES.into_iter().flat_map(|f| [(f, &[0][..]), (f, &[1, 0])]) {
        let split = trace(&inputs, example)?.split(wanted)?;
        let (outputs, residuals) = split.forward.run(&inputs)?;
        let cotangents =
            outputs.map_leaves(|y| Rng::new(1).normal(y.shape(), 1.0, F64).to_dtype(y.dtype()))?;
        let gradients =
            split.backward.run(&(inputs.clone(), residuals.clone(), cotangents.clone()))?;

        let tracked = inputs.tracked();
        let expected = example(tracked.clone())?;
        let targets: Vec<_> = wanted.iter().map(|&at| tracked[at].clone()).collect();
        let expected = [vjp(&expected, &cotangents, &targets)?, expected].concat();
        for (found, expected) in gradients.iter().chain(&outputs).zip(&expected) {
            assert_eq!(bits(found), bits(expected));
        }

        let all = [outputs, residuals].concat();
        let mut memory: Vec<_> =
            all.iter().map(|y| (vec![f64::NAN; y.len()], vec![-7; y.len()])).collect();
        let destinations =
            all.iter().zip(&mut memory).map(|(y, (floats, integers))| match y.dtype() {
                I64 => Destination::new::<i64>(integers),
                _ => Destination::new(floats),
            });
        split.forward.run_into(&inputs, destinations.collect())?;
        for (y, (floats, integers)) in all.iter().zip(memory) {
            let found = if y.dtype() == I64 {
                integers.iter().map(|&at| at as f64).collect()
            } else {
                floats
            };
            assert_eq!(found, values(y));
        }
    }
    Ok(())
}

#[test]
fn residuals_hold_no_input_and_no_broadcast_and_nothing_is_computed_twice() -> Result<()> {
    let x = [Tensor::stand_in([3], F64)?, Tensor::stand_in([3, 100], F64)?];
    let f = trace(&x, |[a, b]| a.exp()?.broadcast_to([100, 3])? * b.transpose(0, 1))?;
    let split = f.split(&[0, 1])?;
    let shapes: Vec<_> = split.forward.outputs().1.iter().map(Tensor::shape).collect();
    assert_eq!(shapes, [[3]]);
    assert!(split.backward.graph().nodes().iter().all(|node| node.name() != "exp"));
    Ok(())
}

#[test]
fn faults_are_named() -> Result<()> {
    let x = (Tensor::ones([2], F64)?, Tensor::arange(2)?);
    let f = trace(&x, |(a, _)| a.exp())?;
    assert_error(f.split(&[2]), &["split", "input 2"]);
    assert_error(f.split(&[1]), &["input 1", "i64"]);
    assert_error(f.run_into(&x, Vec::new()), &["run_into", "1 outputs", "0 destinations"]);
    assert_error(f.run_into(&x, vec![Destination::new(&mut [0f64; 3])]), &["output 0", "3"]);
    assert_error(f.run_into(f.inputs(), vec![Destination::new(&mut [0f64; 2])]), &["stand-in"]);
    Ok(())
}
