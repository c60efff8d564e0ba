//! The derivatives of the basic operations, and the rules of tracking.

use dioid_tensor::DType::{BF16, Bool, F16, F32, F64, I64};
use dioid_tensor::{Axis, Result, Tensor, Tree, grad, grad_detached, vjp, vjp_detached};
use testkit::{
    FLOATS, Rng, assert_close, assert_error, check_gradients, check_second_derivatives, tensor,
    values,
};

use crate::elementwise::{ARITHMETIC, FUNCTIONS};
use crate::matmul::BATCHES;
use crate::reference::{INF, NAN, assert_is, vector};

/// Checks both derivatives, and that the gradients keep each float dtype and work on stand-ins.
#[track_caller]
fn check(inputs: &[Tensor], f: impl Fn(&[Tensor]) -> Result<Tensor>) {
    check_gradients(inputs, &f);
    check_second_derivatives(inputs, &f);
    let outline = |x: &Tensor| (x.shape().to_vec(), x.dtype());
    for dtype in FLOATS {
        let real: Vec<_> = inputs.iter().map(|x| x.to_dtype(dtype).unwrap().tracked()).collect();
        let stand_ins: Vec<_> = real.iter().map(|x| x.to_stand_in().tracked()).collect();
        let outputs = [&real, &stand_ins].map(|inputs| {
            let output = f(inputs).unwrap();
            let gradients = grad_detached(&output.sum_all().unwrap(), inputs).unwrap();
            assert!(gradients.iter().map(outline).eq(inputs.iter().map(outline)));
            let shape_only = inputs[0].is_stand_in();
            assert!(gradients.iter().chain([&output]).all(|x| x.is_stand_in() == shape_only));
            outline(&output)
        });
        assert_eq!(outputs[0], outputs[1]);
    }
}

fn normal<const N: usize>(shapes: [&[usize]; N]) -> [Tensor; N] {
    let mut rng = Rng::new(1);
    shapes.map(|shape| rng.normal(shape, 1.0, F64))
}

#[test]
fn of_functions() {
    for (op, scalar, _) in FUNCTIONS {
        let points = [0.3, 0.9, 2.2, -0.4, -1.7].into_iter().filter(|&x| scalar(x).is_finite());
        check(&[vector(&points.collect::<Vec<_>>())], |x| op(&x[0]));
    }
    for exponent in [1.0, 2.0, 3.0] {
        check(&[vector(&[0.0, -1.5])], |x| x[0].powf(exponent));
    }
}

#[test]
fn of_arithmetic() {
    let pairs: [[&[usize]; 2]; 5] =
        [[&[], &[]], [&[2, 3], &[2, 3]], [&[2, 1, 3], &[2, 1]], [&[], &[3]], [&[0, 2], &[2]]];
    for (op, _) in ARITHMETIC {
        for shapes in pairs {
            // The shift keeps a divisor away from 0.
            check(&normal(shapes), |x| op(&(&x[0] + 4)?, &(&x[1] + 4)?));
        }
        check(&[vector(&[0.5, -2.0])], |x| op(&x[0], &x[0].square()?));
    }
    let mask = tensor(&[1.0, 0.0, 1.0], &[3, 1], Bool);
    check(&normal([&[2], &[3, 1]]), |x| mask.select(&x[0], &x[1])?.sin());
    check(&normal([&[6]]), |x| x[0].clamp(-0.5, 0.5));
}

#[test]
fn of_reductions() {
    for shape in [&[2, 3, 2][..], &[1, 4]] {
        for axis in -(shape.len() as isize)..shape.len() as isize {
            for reduced in [axis.into(), Axis::keepdim(axis)] {
                let ops: [fn(&Tensor, Axis) -> Result<Tensor>; 5] =
                    [Tensor::sum, Tensor::mean, Tensor::max, Tensor::min, Tensor::logsumexp];
                ops.iter().for_each(|op| check(&normal([shape]), |x| op(&x[0], reduced)?.sin()));
            }
            check(&normal([shape]), |x| x[0].softmax(axis));
            check(&normal([shape]), |x| x[0].log_softmax(axis));
        }
        for op in [Tensor::sum_all, Tensor::mean_all, Tensor::max_all, Tensor::min_all] {
            check(&normal([shape]), |x| op(&x[0])?.sin());
        }
    }
    check(&normal([&[2, 3, 2]]), |x| x[0].sum_to([3, 1])?.sin());
    check(&normal([&[2, 0]]), |x| x[0].sum(1)? + x[0].softmax(1)?.logsumexp(1)?.exp());
    check(&normal([&[0, 2]]), |x| x[0].max(1)? + x[0].mean(1));
    check(&[tensor(&[0.5, -INF, 1.0, -INF, -INF, -INF], &[2, 3], F64)], |x| x[0].logsumexp(1));
}

#[test]
fn of_views_and_joins() {
    let x = normal([&[2, 3, 4]]);
    check(&x, |x| x[0].permute([2, 0, 1])?.reshape([8, 3])?.flip(0)?.contiguous()?.sin());
    check(&x, |x| x[0].index(1, 2)?.unsqueeze(1)?.broadcast_to([2, 2, 3, 4])?.sin());
    check(&x, |x| x[0].slice_step(2, 1.., 2)? * x[0].slice(2, ..2));
    check(&x, |x| (x[0].slice(1, 1..1)?.sum(1)? + x[0].index(1, 0))?.sin());
    // Parts that outweigh the whole, mixed with whole gradients.
    check(&x, |x| (0..5).try_fold(x[0].clone(), |y, i| y.sin()? * x[0].flip(i % 3)));
    check(&x, |x| Tensor::stack(&x[0].unbind(2)?, 0)?.sin());
    check(&normal([&[2, 1], &[2, 0], &[2, 3]]), |x| {
        Tensor::concat(&[&x[0], &x[1], &x[2], &x[0]], -1)?.sin()
    });
    check(&normal([&[], &[]]), |x| Tensor::stack(x, -1)?.sin());
}

#[test]
fn of_indexing() {
    let picks = tensor(&[2.0, 0.0, 2.0, 2.0], &[2, 2], I64);
    check(&normal([&[2, 3]]), |x| x[0].take(1, &picks)?.sin());
    check(&normal([&[2, 3]]), |x| x[0].gather(1, &picks)?.sin());
    check(&normal([&[3, 2], &[2, 2, 2]]), |x| x[0].index_add(0, &picks, &x[1])?.sin());
    check(&normal([&[3, 2], &[2, 2]]), |x| x[0].scatter_add(0, &picks, &x[1])?.sin());
}

#[test]
fn of_products() {
    for [left, right, _] in BATCHES {
        for [m, k, n] in [[2, 3, 1], [1, 0, 2]] {
            let shapes = [[left, &[m, k]].concat(), [right, &[k, n]].concat()];
            check(&normal([&shapes[0], &shapes[1]]), |x| x[0].matmul(&x[1]));
        }
    }
}

fn derivative(x: &[f64], f: impl Fn(&Tensor) -> Result<Tensor>) -> Tensor {
    let x = vector(x).tracked();
    grad(&f(&x).unwrap().sum_all().unwrap(), &x).unwrap()
}

#[test]
fn at_kinks_ties_and_infinities() {
    assert_close(&derivative(&[0.0, -0.0], |x| x.relu()? + x.abs()), &[0.0, 0.0], 0.0);
    assert_close(&derivative(&[1.0, 1.0], |x| x.maximum(x.flip(0))?.index(0, 0)), &[1.0, 0.0], 0.0);
    assert_close(&derivative(&[1.0, 1.0], |x| x.minimum(x.flip(0))?.index(0, 0)), &[1.0, 0.0], 0.0);
    assert_close(&derivative(&[1.0, 3.0, 3.0], |x| x.max(0)), &[0.0, 1.0, 0.0], 0.0);
    assert_close(&derivative(&[9.0, NAN, NAN], |x| x.min(0)), &[0.0, 1.0, 0.0], 0.0);
    assert_close(&derivative(&[NAN, 2.0], |x| x.is_nan()?.select(0, x)), &[0.0, 1.0], 0.0);
    for (line, due) in [([-INF, -INF], 0.0), ([INF, 1.0], NAN)] {
        assert_close(&derivative(&line, |x| x.logsumexp(0)), &[due; 2], 0.0);
        assert_close(&derivative(&line, |x| x.softmax(0)? + x.log_softmax(0)), &[due; 2], 0.0);
    }
    assert_close(&derivative(&[1e300, 1e300], |x| x.logsumexp(0)), &[0.5; 2], 0.0);
}

#[test]
fn gradients_pass_between_float_dtypes_only() -> Result<()> {
    assert_close(&derivative(&[1.5], |x| x.to_dtype(F16)?.square()?.to_dtype(F32)), &[3.0], 0.0);
    let x = vector(&[1.5]).tracked();
    assert!(!x.to_dtype(I64)?.is_tracked() && !x.gt(0)?.is_tracked() && !x.argmax(0)?.is_tracked());
    assert!(!Tensor::arange(2)?.tracked().is_tracked());
    Ok(())
}

#[test]
fn sixteen_bit_gradients_are_summed_in_f32() -> Result<()> {
    let x = Tensor::ones([2], BF16)?.tracked();
    let uses: Vec<_> = (0..512).flat_map(|_| [x.clone(), x.flip(0).unwrap()]).collect();
    assert_is(&grad(&Tensor::stack(&uses, 0)?.sum_all()?, &x)?, (&[2], BF16), &[1024.0; 2], 0.0);
    let x = Tensor::ones([1 << 17], F16)?.tracked();
    assert_close(&grad(&x.mean(0)?, &x)?.max(0)?, &[2f64.powi(-17)], 0.0);
    Ok(())
}

#[test]
fn targets_may_be_anywhere_in_the_graph_or_outside_it() -> Result<()> {
    let (x, unused) = (vector(&[3.0]).tracked(), vector(&[1.0, 1.0]).tracked());
    let middle = x.square()?;
    let loss = (&middle * &x)?;
    let targets = vec![x.clone(), middle, loss.clone(), x, unused, Tensor::arange(1)?];
    for _ in 0..2 {
        let gradients: Vec<_> = grad(&loss, &targets)?.iter().map(values).collect();
        assert_eq!(gradients, [&[27.0][..], &[3.0], &[1.0], &[27.0], &[0.0, 0.0], &[0.0]]);
    }
    Ok(())
}

#[test]
fn detach_stops_gradients() -> Result<()> {
    assert_close(&derivative(&[3.0], |x| x * x.detach()), &[3.0], 0.0);
    let x = vector(&[2.0]).tracked();
    assert!(!grad_detached(&x.square()?, &x)?.is_tracked() && !x.detach().exp()?.is_tracked());
    assert_close(&grad(&x.square()?.tracked(), &x)?, &[4.0], 0.0);
    assert_error(grad(&x.square()?.detach().tracked(), &x), &["none of its targets"]);
    Ok(())
}

#[test]
fn derivatives_go_to_any_order() -> Result<()> {
    let x = vector(&[2.0]).tracked();
    let mut y = (x.square()? * &x)?;
    for want in [12.0, 12.0, 6.0, 0.0, 0.0] {
        y = grad(&y, &x)?;
        assert_close(&y, &[want], 0.0);
    }
    Ok(())
}

#[test]
fn vjp_sums_over_a_tree_of_outputs() -> Result<()> {
    let x = (vector(&[2.0]), vector(&[5.0])).tracked();
    let product = (&x.0 * &x.1)?;
    let outputs = [product.clone(), product, x.0.clone(), vector(&[1.0])];
    let (first, second) = vjp(&outputs, &[1.0, 10.0, 100.0, NAN].map(|w| vector(&[w])), &x)?;
    assert_eq!([values(&first), values(&second)], [[155.0], [22.0]]);
    Ok(())
}

#[test]
fn vjp_detached_gives_the_same_numbers_without_a_history() -> Result<()> {
    let x = (vector(&[2.0]), vector(&[5.0])).tracked();
    let (outputs, weights) = ([(&x.0 * &x.1)?, x.0.clone()], [3.0, 100.0].map(|w| vector(&[w])));
    let (first, second) = vjp_detached(&outputs, &weights, &x)?;
    assert_eq!([values(&first), values(&second)], [[115.0], [6.0]]);
    assert!(
        !first.is_tracked() && !second.is_tracked() && vjp(&outputs, &weights, &x)?.0.is_tracked()
    );
    assert_error(vjp_detached(&outputs, &weights, &x.detach()), &["vjp", "not tracked"]);
    Ok(())
}

#[test]
fn a_shared_subgraph_is_walked_once() {
    let doubled = derivative(&[1.0], |x| (0..100).try_fold(x.clone(), |y, _| &y + &y));
    assert_close(&doubled, &[2f64.powi(100)], 0.0);
}

#[test]
fn a_million_operations_fit_a_small_stack() {
    let body = || -> Result<f64> {
        let x = Tensor::scalar(1f64).tracked();
        let y = (0..500_000).try_fold(x.clone(), |y, _| y.neg()?.neg())?;
        // The tracked cotangent makes the gradient's own graph as deep.
        vjp(&y, &Tensor::scalar(3f64).tracked(), &x)?.item()
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(body).unwrap();
    assert_eq!(thread.join().unwrap(), Ok(3.0));
}

#[test]
fn a_view_that_changes_nothing_is_still_a_target_of_its_own() {
    let x = tensor(&[1.0], &[1, 1], F64).tracked();
    for y in [x.broadcast_to([1, 1]), x.reshape([1, 1]), x.transpose(0, 0), x.sum_to([1, 1])] {
        let y = y.unwrap();
        let loss = ((&y * 2).unwrap() + &x * 3).unwrap();
        assert_close(&grad(&loss, &y).unwrap(), &[2.0], 0.0);
        assert_close(&grad(&loss, &x).unwrap(), &[5.0], 0.0);
    }
}

#[test]
fn a_softmax_without_weights_stops_an_infinite_cotangent() {
    let x = tensor(&[-INF, -INF], &[2], F64).tracked();
    let loss = x.softmax(0).unwrap().sqrt().unwrap().sum_all().unwrap();
    assert_close(&grad(&loss, &x).unwrap(), &[0.0; 2], 0.0);
}

#[test]
fn a_loss_must_reach_some_target() -> Result<()> {
    let plain = vector(&[1.0, 2.0]);
    let (before, used, after) = (plain.tracked(), plain.tracked(), plain.tracked());
    let loss = (used.square()? * before.detach())?.sum_all()?;
    let words = ["none of its targets", "`tracked`"];
    for target in [&before, &after, &(&used * 2)?] {
        assert_error(grad(&loss, target), &words);
        assert_error(grad_detached(&loss, &(target.clone(), Tensor::scalar(1i64))), &words);
        assert_error(vjp(&loss, &Tensor::scalar(1.0f64), target), &["vjp", words[0]]);
        let (reached, other) = grad(&loss, &(used.clone(), target.clone()))?;
        assert_eq!([values(&reached), values(&other)], [[2.0, 8.0], [0.0, 0.0]]);
    }
    // An update by a tracked gradient does not hide the mistake from later steps.
    let updated = (&used - grad(&loss, &used))?;
    assert_error(grad(&updated.sum_all()?, &after), &words);
    // An empty slice depends on its source, by a sum of nothing.
    assert_eq!(values(&grad(&used.slice(0, ..0)?.sum_all()?, &used)?), [0.0; 2]);
    Ok(())
}

#[test]
fn higher_derivatives_may_be_zero() -> Result<()> {
    let (x, y, z) = (vector(&[3.0]), vector(&[4.0]), vector(&[5.0])).tracked();
    let mut derivative = ((&x * &y)? + &z)?;
    assert_eq!(values(&grad(&grad(&derivative, &x)?.square()?, &z)?), [0.0]);
    assert_eq!(values(&grad(&vjp(&x.floor()?, &y, &x)?, &y)?), [0.0]);
    for want in [4.0, 0.0, 0.0, 0.0] {
        derivative = grad(&derivative, &x)?;
        assert_eq!(values(&derivative), [want]);
    }
    Ok(())
}
