//! Gradients against finite differences, which owe nothing to the reference.

use dioid_semiring::DType::{F32, F64};
use dioid_semiring::{Result, Tensor, grad, matmul, sum, vjp};
use testkit::{
    Rng, assert_close, assert_error, check_gradients, check_second_derivatives, each_level, values,
};

use super::check::{operand, operands};
use super::reference::{INF, ON_FLOATS, Ring};

#[test]
fn products_match_differences() {
    let shapes: [[&[usize]; 2]; 3] =
        [[&[3, 4], &[4, 5]], [&[2, 1, 2, 3], &[3, 3, 2]], [&[17, 2, 2], &[17, 2, 2]]];
    for ring in ON_FLOATS {
        for shapes in shapes {
            let both = operands(&mut Rng::new(1), ring, shapes, F64);
            check_gradients(&both, |x| matmul(&x[0], &x[1], &ring.semiring()));
        }
    }
}

#[test]
fn sums_match_differences() {
    for ring in ON_FLOATS {
        let x = [operand(&mut Rng::new(2), ring, &[2, 3, 4], 3, F64)];
        for axis in 0..3 {
            check_gradients(&x, |x| sum(&x[0], axis, &ring.semiring()));
        }
    }
}

#[test]
fn one_tensor_as_both_operands_gets_both_gradients() {
    for ring in ON_FLOATS {
        let (x, semiring) =
            ([operand(&mut Rng::new(3), ring, &[2, 4, 4], 4, F64)], &ring.semiring());
        check_gradients(&x, |x| matmul(&x[0], &x[0], semiring));
        check_gradients(&x, |x| matmul(&x[0], &x[0].transpose(1, 2)?, semiring));
        check_gradients(&x, |x| matmul(&matmul(&x[0], &x[0], semiring)?, &x[0], semiring));
    }
}

#[test]
fn masked_and_wide_log_products_match_differences() {
    let mut rng = Rng::new(4);
    for masks in [[-INF, -INF], [-800.0, -INF]] {
        let both = operands(&mut rng, Ring::Log, [&[5, 4], &[4, 6]], F64);
        let both = both.map(|x| (rng.sprinkle(&x.zeros_like(), &masks, 0.6) + x).unwrap());
        check_gradients(&both, |x| matmul(&x[0], &x[1], &Ring::Log.semiring()));
    }
}

/// Checks the second derivatives of `f`, unless asking for them is an error that names the op.
fn right_or_refused(inputs: &[Tensor], f: &dyn Fn(&[Tensor]) -> Result<Tensor>) {
    let tracked: Vec<_> = inputs.iter().map(Tensor::tracked).collect();
    let derivatives =
        grad(&f(&tracked).unwrap().square().unwrap().sum_all().unwrap(), &tracked).unwrap();
    match grad(&derivatives[0].sum_all().unwrap(), &tracked) {
        Ok(_) => check_second_derivatives(inputs, |x| f(x)?.square()),
        refused => drop(assert_error(refused, &["backward"])),
    }
}

#[test]
fn a_second_derivative_is_right_or_an_error() {
    for ring in ON_FLOATS {
        let both = operands(&mut Rng::new(5), ring, [&[2, 3], &[3, 2]], F64);
        right_or_refused(&both, &|x| matmul(&x[0], &x[1], &ring.semiring()));
        right_or_refused(&both[..1], &|x| sum(&x[0], 1, &ring.semiring()));
    }
}

#[test]
fn the_log_product_has_second_derivatives() {
    let shapes: [[&[usize]; 2]; 3] =
        [[&[3, 4], &[4, 5]], [&[2, 1, 2, 3], &[3, 3, 2]], [&[2, 0], &[0, 2]]];
    for (shapes, spread) in
        shapes.into_iter().flat_map(|shapes| [1.0, 400.0].map(|spread| (shapes, spread)))
    {
        // Wide rows and columns underflow, and still share their weight among the terms.
        let mut rng = Rng::new(7);
        let offsets = rng.normal(&[shapes[0][shapes[0].len() - 1]], spread, F64);
        let [a, b] = shapes.map(|shape| rng.normal(shape, 1.0, F64));
        let both = [(a + &offsets).unwrap(), (b - offsets.unsqueeze(1)).unwrap()]
            .map(|x| rng.sprinkle(&x, &[-INF], 0.2));
        check_second_derivatives(&both, |x| matmul(&x[0], &x[1], &Ring::Log.semiring()));
    }
}

#[test]
fn the_log_products_second_derivative_is_linear_in_its_cotangent() -> Result<()> {
    let mut rng = Rng::new(9);
    let both = [[3, 4], [4, 2]].map(|shape| rng.normal(&shape, 1.0, F64));
    let both = [rng.sprinkle(&both[0], &[-INF], 0.2).tracked(), both[1].tracked()];
    let slopes = grad(&matmul(&both[0], &both[1], &Ring::Log.semiring())?.sum_all()?, &both)?;
    let costs = both.each_ref().map(|x| rng.normal(x.shape(), 1.0, F64));
    for side in 0..2 {
        testkit::check_gradients(&costs, |costs| {
            vjp(&slopes.to_vec(), &costs.to_vec(), &both[side])
        });
    }
    let curvature = vjp(&slopes[0], &costs[0], &both[1])?;
    assert_error(grad(&curvature.sum_all()?, &both[1]), &["no third derivative"]);
    Ok(())
}

#[test]
fn the_log_products_second_derivative_holds_in_f32_for_cotangents_of_any_size() -> Result<()> {
    let mut rng = Rng::new(8);
    let [a, b, u] = [[33, 70], [70, 19], [33, 70]].map(|shape| rng.normal(&shape, 3.0, F32));
    for scale in [1.0, 1e12, 1e-12] {
        let curvature = |dtype, product: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>| {
            let both = [a.to_dtype(dtype)?.tracked(), b.to_dtype(dtype)?.tracked()];
            let da = grad(&product(&both[0], &both[1])?.sum_all()?, &both[0])?;
            let [da, db] = vjp(&da, &(u.to_dtype(dtype)? * scale)?, &both)?;
            Tensor::concat(&[da, db.transpose(0, 1)?], 0)? / scale
        };
        let want = values(&curvature(F64, &|a, b| (a.unsqueeze(2)? + b)?.logsumexp(1))?);
        each_level(|| {
            assert_close(
                &curvature(F32, &|a, b| matmul(a, b, &Ring::Log.semiring())).unwrap(),
                &want,
                1e-4,
            )
        });
    }
    Ok(())
}

#[test]
fn a_second_derivative_under_a_constant_cotangent_is_not_silently_zero() {
    for ring in [Ring::Real, Ring::Log, Ring::MaxTimes] {
        let both = operands(&mut Rng::new(6), ring, [&[2, 3], &[3, 2]], F64).map(|x| x.tracked());
        let y = matmul(&both[0], &both[1], &ring.semiring()).unwrap();
        let derivative = grad(&y.sum_all().unwrap(), &both[0]).unwrap();
        match grad(&derivative.square().unwrap().sum_all().unwrap(), &both[1]) {
            Ok(mixed) => assert!(testkit::values(&mixed).iter().any(|&x| x != 0.0), "{ring:?}"),
            refused => drop(assert_error(refused, &["backward"])),
        }
    }
}
