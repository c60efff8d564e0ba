//! A carry that nothing uses passes no gradient, even where its derivative is infinite.

use dioid_checkpoint::{Schedule, checkpoint};
use dioid_flow::DType::F64;
use dioid_flow::{Result, Scan, Tensor, Tree, grad, map, scan};
use dioid_graph::trace;
use testkit::{Rng, assert_close, assert_error, property, tensor, values};

use super::plain::{Body, Inputs, Leaves, assert_same, looped, plain};

/// The first and second derivatives of the outputs that are `used`.
fn derivatives(inputs: &Inputs, used: &[usize], f: impl Fn(&Inputs) -> Result<Leaves>) -> Leaves {
    // The term of `anchor` keeps a loss that uses nothing else from being an error.
    let (inputs, anchor) = (inputs.tracked(), Tensor::scalar(1.0f64).tracked());
    let total = |terms: Leaves| {
        let sum = terms.iter().try_fold(anchor.clone(), |sum, x| sum + x.sin()?.sum_all());
        grad(&sum.unwrap(), &(inputs.clone(), anchor.clone())).unwrap().0.leaves()
    };
    let outputs = f(&inputs).unwrap();
    let first = total(used.iter().map(|&at| outputs[at].clone()).collect());
    [total(first.clone()), first].concat()
}

/// Compares every route with the plain loop, and gives that loop's derivatives.
#[track_caller]
fn check(inputs: &Inputs, used: &[usize], body: &Body<'_>) -> Leaves {
    let want = [false, true].map(|reverse| {
        let mut inputs = inputs.clone();
        if reverse {
            inputs[1] = inputs[1].map_leaves(|x| x.flip(0)).unwrap();
        }
        let want = derivatives(&inputs, used, |inputs| plain(inputs, reverse, body));
        let scan = Scan::new().reverse(reverse);
        for (options, capture) in [
            (scan.clone(), reverse),
            (scan.clone().stepwise(true), true),
            (scan.clone().schedule(Schedule::every(2).unwrap()), true),
            (scan.clone().schedule(Schedule::every(7).unwrap()), false),
            (scan.schedule(Schedule::budget(1).unwrap()), false),
        ] {
            let got = derivatives(&inputs, used, |inputs| looped(inputs, &options, capture, body));
            assert_same(&got, &want);
        }
        want
    });
    want[0].clone()
}

#[track_caller]
fn assert_finite(all: Leaves) {
    assert!(all.iter().flat_map(values).all(f64::is_finite), "{all:?}");
}

/// Positive slices `[2]`, but for zeros at the steps of `zeros`.
fn sequence(steps: usize, zeros: impl Fn(usize) -> bool) -> Tensor {
    let value = |at: usize| if zeros(at / 2) { 0.0 } else { 0.5 + 0.25 * at as f64 };
    tensor(&(0..2 * steps).map(value).collect::<Vec<_>>(), &[steps, 2], F64)
}

fn inputs(carries: usize, sequences: Leaves) -> Inputs {
    let pair = tensor(&[1.5, 0.75], &[2], F64);
    [vec![pair.clone(); carries], sequences, vec![pair]]
}

#[test]
fn the_last_carry() {
    for steps in [1, 2, 5, 20] {
        let inputs = inputs(1, vec![sequence(steps, |step| step + 1 == steps)]);
        let body: &Body<'_> =
            &|h, x, w| Ok((vec![((&h[0] * &x[0])? * &w[0])?.sqrt()?], vec![h[0].clone()]));
        assert_finite(check(&inputs, &[1], body));
        // Once it is used, its infinite derivative counts.
        assert!(check(&inputs, &[0, 1], body).iter().flat_map(values).any(|x| !x.is_finite()));
    }
}

#[test]
fn a_leaf_whose_use_dies_out_over_several_steps() {
    for steps in (1..7).chain([15, 20]) {
        let inputs = inputs(3, vec![sequence(steps, |step| step + 3 > steps)]);
        assert_finite(check(&inputs, &[2], &|h, x, w| {
            Ok((vec![(&x[0] * &w[0])?.sqrt()?, h[0].log()?, h[1].square()?], vec![]))
        }));
    }
}

#[test]
fn a_carry_that_only_the_last_step_sets() {
    let inputs = inputs(1, vec![sequence(4, |step| step < 3)]);
    assert_finite(check(&inputs, &[0], &|_, x, w| Ok((vec![(&x[0] * &w[0])?.sqrt()?], vec![]))));
}

#[test]
fn carries_that_take_turns() {
    for steps in 1..6 {
        let sequences = [0, 1].map(|own| sequence(steps, |step| (steps - step) % 2 == own));
        assert_finite(check(&inputs(2, sequences.to_vec()), &[0], &|h, x, w| {
            let next = |own: usize| ((&h[1 - own] * &x[own])? * &w[0])?.sqrt();
            Ok((vec![next(0)?, next(1)?], vec![]))
        }));
    }
}

#[test]
fn through_inner_loops_and_checkpoints() {
    let inputs = inputs(1, vec![sequence(3, |step| step == 2)]);
    assert_finite(check(&inputs, &[1], &|h, x, w| {
        let (new, y) = checkpoint(&(x[0].sqrt()?, h[0].clone()), |(root, h)| {
            Ok(((root * &h)?.sqrt()?, (h * &w[0])?))
        })?;
        Ok((vec![new], vec![y]))
    }));
    assert_finite(check(&inputs, &[1], &|h, x, w| {
        let both = (x[0].sqrt()?, h[0].clone());
        let ((new, y), ()) = Scan::new()
            .length(2)
            .run(both, &(), |(a, b), ()| Ok((((a * &b)?.sqrt()?, (b * &w[0])?), ())))?;
        Ok((vec![new], vec![y]))
    }));
}

#[test]
fn in_a_map_and_in_a_trace() {
    let rows = Tensor::stack(&[sequence(3, |step| step == 2), sequence(3, |_| false)], 0).unwrap();
    let inputs = inputs(1, vec![rows]);
    let body: &Body<'_> =
        &|h, x, w| Ok((vec![((&h[0] * &x[0])? * &w[0])?.sqrt()?], vec![h[0].clone()]));
    let row = |[h, _, w]: &Inputs, row| [h.clone(), vec![row], w.clone()];
    let want = derivatives(&inputs, &[0], |all| {
        let each = |own| Ok(plain(&row(all, own), false, body)?.remove(1));
        Ok(vec![Tensor::stack(
            &all[1][0].unbind(0)?.into_iter().map(each).collect::<Result<Leaves>>()?,
            0,
        )?])
    });
    for scan in [Scan::new(), Scan::new().schedule(Schedule::every(2).unwrap())] {
        let mapped = |all: &Inputs| {
            Ok(vec![map(&all[1][0], |own| {
                Ok(looped(&row(all, own), &scan, true, body)?.remove(1))
            })?])
        };
        let traced = trace(&inputs, |all| mapped(&all)).unwrap();
        assert_same(&derivatives(&inputs, &[0], mapped), &want);
        assert_same(&derivatives(&inputs, &[0], |all| traced.run(all)), &want);
    }
    assert_finite(want);
}

#[test]
fn an_initial_carry_that_is_never_reached_passes_nothing_further() {
    let (z, one) = (Tensor::scalar(0.0f64).tracked(), Tensor::scalar(1.0f64).tracked());
    for steps in [2, 4, 1000] {
        let init = (one.clone(), z.sqrt().unwrap());
        let swap = |(a, b): (Tensor, Tensor), ()| Ok(((b, a), ()));
        let ((a, _), ()) = Scan::new().length(steps).run(init, &(), swap).unwrap();
        let gradients = grad(&a, &[one.clone(), z.clone()]).unwrap();
        assert_eq!(gradients.map(|x| values(&x)[0]), [1.0, 0.0]);
    }
}

#[test]
fn any_wiring_of_carries_has_the_plain_loops_first_derivatives() {
    property(60, (1..7usize, 0..u64::MAX), |(steps, seed)| {
        let mut rng = Rng::new(seed);
        let sources = [0; 4].map(|_| rng.below(4));
        let mut used = vec![rng.below(4)];
        used.extend((rng.below(2) == 0).then(|| rng.below(4)));
        let positive = (rng.normal(&[steps, 3], 1.0, F64).abs().unwrap() + 0.1).unwrap();
        let inputs = inputs(3, vec![rng.sprinkle(&positive, &[0.0], 0.2)]);
        let body: &Body<'_> = &|h, x, w| {
            let source = |at: usize| h.get(sources[at]).unwrap_or(&w[0]);
            let next = |at: usize| (source(at) * x[0].index(0, at)?)?.sqrt();
            Ok(((0..3).map(next).collect::<Result<_>>()?, vec![source(3).cos()?]))
        };
        let first =
            |f: &dyn Fn(&Inputs) -> Result<Leaves>| derivatives(&inputs, &used, f).split_off(5);
        let want = first(&|inputs| plain(inputs, false, body));
        for scan in [Scan::new(), Scan::new().schedule(Schedule::every(2).unwrap())] {
            assert_same(&first(&|inputs| looped(inputs, &scan, true, body)), &want);
        }
    });
}

#[test]
fn a_third_derivative_through_gated_steps() {
    let inputs = inputs(2, vec![sequence(5, |step| step > 3)]).tracked();
    let body: &Body<'_> =
        &|h, x, w| Ok((vec![((&h[1] + &x[0])? * &x[0])?.sqrt()?, (&h[0] * &w[0])?.sin()?], vec![]));
    let third = |mut outputs: Leaves| {
        (0..3).fold(outputs.remove(1), |y, _| grad(&y.sum_all().unwrap(), &inputs[2][0]).unwrap())
    };
    let want = vec![third(plain(&inputs, false, body).unwrap())];
    for scan in [Scan::new(), Scan::new().schedule(Schedule::every(2).unwrap())] {
        assert_same(&[third(looped(&inputs, &scan, true, body).unwrap())], &want);
    }
    assert_finite(want);
}

#[test]
fn a_target_that_a_body_ignores_is_not_reached() {
    let (xs, w) = (sequence(3, |_| false), tensor(&[2.0, 3.0], &[2], F64)).tracked();
    let ys = map(&xs, |x| &x * (&x * &w)?.detach()).unwrap();
    assert_error(grad(&ys.sum_all().unwrap(), &w), &["grad", "none of its targets"]);
    // Without steps the gradient is a sum of nothing.
    let (last, ()) = scan(xs.index(0, 0).unwrap(), &xs.slice(0, ..0).unwrap(), |h, x| {
        Ok(((h * x)?.mul(&w)?, ()))
    })
    .unwrap();
    assert_close(&grad(&last.sum_all().unwrap(), &w).unwrap(), &[0.0; 2], 0.0);
}

#[test]
fn a_constant_gradient_from_a_body_has_a_derivative_of_zero() {
    let xs = sequence(3, |_| false).tracked();
    let derivatives = map(&xs, |x| grad(&(&x * 2)?.sum_all()?, &x)? + 1).unwrap();
    assert_close(&grad(&derivatives.sum_all().unwrap(), &xs).unwrap(), &[0.0; 6], 0.0);
}
