//! Checkpointed functions.

use dioid_checkpoint::DType::F64;
use dioid_checkpoint::{Result, Semiring, Tensor, checkpoint, matmul, vjp};
use dioid_flow::scan;
use dioid_graph::trace;
use testkit::{Rng, assert_error, check_gradients, check_second_derivatives};

use crate::{assert_same, with_gradients};

fn inputs() -> [Tensor; 3] {
    [[2, 3], [3, 3], [4, 3]].map(|shape| Rng::new(shape[0] as u64).normal(&shape, 0.7, F64))
}

/// Nested calls, with captures at both depths, a loop, an integer result and an aliased one.
fn nested(x: &[Tensor]) -> Result<Tensor> {
    let (a, ids, same) = checkpoint(&x[0], |own| {
        let inner = checkpoint(&own.sin()?, |h| (h.matmul(&x[1])? * &own)?.tanh())?;
        let (last, ()) =
            scan(inner, &x[2], |h, row| Ok((checkpoint(&h, |h| (h * &row)?.cos())?, ())))?;
        Ok((last.clone(), last.argmax(1)?, own))
    })?;
    a.take(1, &ids)? + (same * &x[0])?.sum_all()
}

#[test]
fn derivatives_reach_inputs_and_captures_through_nested_calls() {
    check_gradients(&inputs(), nested);
    check_second_derivatives(&inputs(), nested);
}

#[test]
fn a_traced_call_is_one_node() {
    let f = trace(&inputs().map(|x| x.to_stand_in()).to_vec(), |x| nested(&x)).unwrap();
    assert_eq!(f.graph().nodes()[0].body().unwrap().name(), "checkpoint_0");
    assert_same(
        &with_gradients(&inputs(), |x| Ok(vec![f.run(&x.to_vec())?])),
        &with_gradients(&inputs(), |x| Ok(vec![nested(x)?])),
    );
}

#[test]
fn the_function_may_read_values_and_its_errors_are_passed_on() {
    check_gradients(&inputs()[..2], |x| {
        checkpoint(&(x[0].clone(), x[1].clone()), |(a, b)| {
            if a.sum_all()?.item::<f64>()? > 9.0 { b.exp() } else { a.sin()?.matmul(&b) }
        })
    });
    assert_error(checkpoint(&inputs(), |[a, _, c]| a.matmul(&c)), &["matmul", "3", "4"]);
}

#[test]
fn a_gradient_that_reads_an_outer_product_s_residual_has_a_derivative() {
    let x = [1, 2].map(|seed| Rng::new(seed).normal(&[3, 3], 1.0, F64));
    check_gradients(&x, |x| {
        let a = x[0].tracked();
        let y = matmul(&a, &a, &Semiring::LOG)?;
        checkpoint(&x[1], |cotangent| vjp(&y, &cotangent, &a))
    });
}
