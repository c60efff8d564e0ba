//! What the planner saves, seen through an operation that counts its runs.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dioid_flow::DType::F64;
use dioid_flow::{Map, Result, Scan, Tensor, Tree, grad, map};
use dioid_tensor::Op;
use dioid_tensor::op::{BackwardContext, ForwardContext, ShapeContext};
use testkit::assert_error;

use super::plain::{check, looped, normals};

/// A user's `a · b` and `a + b`.
#[derive(Clone, Default)]
struct Counted {
    runs: Arc<AtomicUsize>,
    lacks_rule: bool,
}

impl Counted {
    fn on(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let both = Tensor::apply_many(self.clone(), &[a, b])?;
        &both[0] - &both[1]
    }
}

impl Op for Counted {
    fn name(&self) -> &str {
        "counted"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (0..2).try_for_each(|_| cx.output(cx.input(0)?.shape(), F64))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.runs.fetch_add(1, Relaxed);
        let (a, b) = (cx.input(0)?.values::<f64>()?, cx.input(1)?.values::<f64>()?);
        for (index, (product, sum)) in
            cx.output::<f64>(0)?.iter_mut().zip(cx.output::<f64>(1)?).enumerate()
        {
            (*product, *sum) = (a[index] * b[index], a[index] + b[index]);
        }
        Ok(())
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        if self.lacks_rule {
            return Ok(());
        }
        (0..2).try_for_each(|input| {
            cx.set_gradient_with(input, |cx| {
                (cx.cotangent(0)? * cx.input(1 - input))? + cx.cotangent(1)
            })
        })
    }
}

#[test]
fn a_users_operation_works_in_every_phase() {
    let op = Counted::default();
    for (steps, width) in [(9, 3), (1031, 2), (7, 2100)] {
        check(&normals(1, [&[&[width]], &[&[steps, width]], &[&[width]]], F64), &|h, x, w| {
            let before = op.on(&x[0].sin()?, &op.on(&w[0], &w[0])?)?.tanh()?;
            let new = (op.on(&h[0], &before)?.tanh()? * 0.3)?;
            Ok((vec![new.clone()], vec![op.on(&new.exp()?, &w[0])?.cos()?]))
        });
        check(&normals(2, [&[], &[&[steps, width]], &[&[width]]], F64), &|_, x, w| {
            Ok((vec![], vec![op.on(&x[0].sin()?, &w[0])?.cos()?]))
        });
    }
}

#[test]
fn the_body_is_called_once_unless_it_reads_values_or_is_stepwise() {
    let xs = Tensor::arange(50).unwrap();
    let calls = |options: Map, reads: bool| {
        let calls = AtomicUsize::new(0);
        let body = |x: Tensor| {
            calls.fetch_add(1, Relaxed);
            if reads {
                x.item::<i64>()?;
            }
            Ok(x)
        };
        options.run(&xs, body).unwrap();
        calls.into_inner()
    };
    assert_eq!(
        [
            calls(Map::new(), false),
            calls(Map::new(), true),
            calls(Map::new().stepwise(true), false)
        ],
        [1, 50, 50]
    );
}

#[test]
fn work_on_arguments_alone_is_hoisted_out_of_every_chunk() {
    let ([init, xs, args], op) =
        (normals(3, [&[&[3]], &[&[2053, 3]], &[&[3]]], F64), Counted::default());
    let body =
        |h: Tensor, x: Tensor, w: Tensor| Ok((((h * x)? + op.on(&w.exp()?, &w))?.tanh()?, ()));
    Scan::new().run_with(init[0].clone(), &xs[0], &args[0], body).unwrap();
    // Once as the body is recorded, and once for the loop.
    assert_eq!(op.runs.load(Relaxed), 2);
}

#[test]
fn a_heavy_first_step_is_not_computed_twice() {
    let op = Counted::default();
    for steps in [1, 3] {
        let inputs = normals(6, [&[&[100_000]], &[&[steps, 100_000]], &[]], F64);
        let body = |h: &[Tensor], x: &[Tensor], _: &[Tensor]| {
            Ok((vec![op.on(&h[0], &x[0])?], vec![h[0].clone(), x[0].flip(0)?]))
        };
        check(&inputs, &body);
        op.runs.store(0, Relaxed);
        looped(&inputs, &Scan::new(), true, &body).unwrap();
        assert_eq!(op.runs.load(Relaxed), steps);
    }
}

#[test]
fn work_that_no_result_needs_is_dropped() {
    let ([_, xs, _], op) = (normals(4, [&[], &[&[100, 3]], &[]], F64), Counted::default());
    map(&xs[0], |x| op.on(&x, &x).map(|_| x)).unwrap();
    assert_eq!(op.runs.load(Relaxed), 1);
}

#[test]
fn a_missing_gradient_rule_matters_only_on_a_wanted_path() {
    let (inputs, op) = (
        normals(5, [&[&[3]], &[&[4, 3]], &[&[3]]], F64).tracked(),
        Counted { lacks_rule: true, ..Counted::default() },
    );
    let [init, xs, w] = inputs.each_ref().map(|leaves| &leaves[0]);
    let (_, ys) = Scan::new().run(init.clone(), xs, |h, x| Ok((op.on(&h, w)?, (h * x)?))).unwrap();
    let loss = ys.sum_all().unwrap();
    assert_eq!(grad(&loss, xs).unwrap().shape(), [4, 3]);
    assert_error(grad(&loss, w), &["counted", "no gradient"]);
}

#[test]
fn a_linear_recurrence_is_right_around_the_width_of_a_vector() {
    for width in [1, 3, 4, 9, 16, 35] {
        let inputs = normals(3, [&[&[width]], &[&[40, width], &[40, width]], &[&[width]]], F64);
        check(&inputs, &|h, x, _| {
            let new = ((x[0].sigmoid()? * &h[0])? + &x[1])?;
            Ok((vec![new.clone()], vec![new]))
        });
        check(&inputs, &|h, x, w| {
            let sum = (&x[0] + &h[0])?;
            Ok((vec![(&sum * w[0].sigmoid())?], vec![sum]))
        });
    }
}

#[test]
fn a_fused_step_reads_broadcast_and_strided_operands_in_short_and_long_rows() {
    for [m, n] in [[1, 1], [3, 5], [8, 16], [3, 43]] {
        let sequences: &[&[usize]] = &[&[6, n, m], &[6, m, 1]];
        let inputs = normals(4, [&[&[m, n]], sequences, &[&[n], &[]]], F64);
        check(&inputs, &|h, x, w| {
            let scaled = ((x[0].transpose(0, 1)?.flip(1)? * h[0].flip(0)?)? * &w[0])?;
            let shifted = ((scaled + &x[1])? - h[0].mean_all())?;
            Ok((vec![(shifted * &w[1])?.tanh()?], vec![]))
        });
    }
}
