//! Gradients against finite differences, and which of them are computed.

use dioid_flow::DType::F64;
use dioid_flow::{Result, Scan, Tensor, Tree, grad, map, scan};
use testkit::{assert_close, check_gradients, check_second_derivatives, tensor};

use super::bodies::{cell, dense, linear};
use super::plain::{Body, Inputs, looped, normals};

fn flat(outputs: &[Tensor]) -> Result<Tensor> {
    Tensor::concat(&outputs.iter().map(|y| y.reshape([y.len()])).collect::<Result<Vec<_>>>()?, 0)
}

fn check_orders(inputs: &Inputs, body: &Body<'_>) {
    for (reverse, stepwise) in [(false, false), (true, false), (true, true)] {
        let options = Scan::new().reverse(reverse).stepwise(stepwise);
        let f = |leaves: &[Tensor]| {
            flat(&looped(&inputs.with_leaves(leaves.to_vec())?, &options, reverse, body)?)
        };
        check_gradients(&inputs.leaves(), f);
        check_second_derivatives(&inputs.leaves(), f);
    }
}

#[test]
fn first_and_second_derivatives_of_map() {
    check_orders(&normals(1, [&[], &[&[3, 1, 2]], &[&[2, 2], &[2]]], F64), &dense);
}

#[test]
fn first_and_second_derivatives_of_scan() {
    check_orders(&normals(2, [&[&[2]], &[&[4, 2], &[4]], &[]], F64), &linear);
    check_orders(&normals(3, [&[&[1, 2]], &[&[3, 1, 1]], &[&[1, 2], &[2, 2], &[2]]], F64), &cell);
}

#[test]
fn first_and_second_derivatives_of_nested_loops() {
    check_orders(&normals(4, [&[&[2]], &[&[2, 3]], &[&[2]]], F64), &|h, x, w| {
        let (last, ys) = scan(h[0].clone(), &x[0], |h, x| Ok((((&h * x)? + &w[0])?.sin()?, h)))?;
        Ok((vec![last], vec![map(&ys, |y| y.square()? * &w[0])?]))
    });
}

#[test]
fn a_third_derivative() {
    let x = Tensor::scalar(2.0f64).tracked();
    let (mut y, ()) = Scan::new()
        .length(5)
        .run(Tensor::scalar(1.0f64), &(), |h, ()| Ok(((h * &x)?, ())))
        .unwrap();
    for want in [80.0, 160.0, 240.0] {
        y = grad(&y, &x).unwrap();
        assert_close(&y, &[want], 0.0);
    }
}

#[test]
fn gradients_pass_along_a_chain_of_carries() {
    let (x, zero) = (tensor(&[1.0; 5], &[5], F64).tracked(), Tensor::scalar(0.0f64));
    let ([_, _, last], ()) =
        scan([0; 3].map(|_| zero.clone()), &x, |[a, b, _], x| Ok(([x, (a * 2)?, (b * 3)?], ())))
            .unwrap();
    assert_close(&grad(&last, &x).unwrap(), &[0.0, 0.0, 6.0, 0.0, 0.0], 0.0);
}

#[test]
fn outputs_without_cotangents_add_nothing_even_where_their_derivative_is_infinite() {
    let (x, unused) = (tensor(&[0.0, 4.0], &[2], F64).tracked(), Tensor::scalar(1.0f64).tracked());
    for stepwise in [false, true] {
        let body = |h: Tensor, x: Tensor, _| Ok(((h + x.sqrt())?, (x.log()?, (x * 3)?)));
        let (_, (_, y)) = Scan::new()
            .stepwise(stepwise)
            .run_with(Tensor::scalar(0.0f64), &x, &unused, body)
            .unwrap();
        let (dx, nothing) = grad(&y.sum_all().unwrap(), &(x.clone(), unused.clone())).unwrap();
        assert_close(&dx, &[3.0, 3.0], 0.0);
        assert_close(&nothing, &[0.0], 0.0);
    }
}
