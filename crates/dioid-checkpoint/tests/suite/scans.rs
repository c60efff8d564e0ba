//! Scans under a schedule.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dioid_checkpoint::DType::{F32, F64};
use dioid_checkpoint::{Result, Scan, Schedule, Semiring, Tensor, Tree, chain, grad, plan};
use dioid_flow::{Key, map};
use dioid_tensor::Op;
use dioid_tensor::op::{BackwardContext, ForwardContext, ShapeContext};
use testkit::{Rng, assert_error, check_second_derivatives, property, views};

use crate::{assert_same, with_gradients};

/// A cell with two float carries and an integer one, over `[h, xs, w]`.
fn cell(x: &[Tensor], scan: Scan) -> Result<Vec<Tensor>> {
    let init = (x[0].clone(), Tensor::scalar(0f64), Tensor::scalar(0i64));
    let ((h, total, count), ys) = scan.run(init, &x[1], |(h, total, count), row| {
        let new = ((h.matmul(&x[2])? * row.cos())? + row)?.tanh()?;
        let total = ((total * 0.5)? + (new.sum_all()? * count.to_dtype(F64)?.sin()))?;
        Ok(((new, total, (count + 1)?), h))
    })?;
    Ok(vec![((ys + h)? + total)?, count])
}

fn inputs(steps: usize) -> [Tensor; 3] {
    [&[1, 2][..], &[steps, 2], &[2, 2]].map(|shape| Rng::new(steps as u64).normal(shape, 0.5, F64))
}

#[test]
fn every_schedule_gives_the_direct_answer() {
    property(80, (0..70usize, 1..80usize, 0..4usize, 0..5usize), |(steps, size, kind, view)| {
        let (mut inputs, scan) = (
            inputs(if size % 16 == 0 { 20 * steps } else { steps }),
            Scan::new().reverse(kind % 2 == 1),
        );
        inputs[1] = views(&inputs[1]).swap_remove(view);
        let schedule = if kind < 2 { Schedule::every(size) } else { Schedule::budget(5 * size) };
        let scheduled = scan.clone().schedule(schedule.unwrap());
        let want = with_gradients(&inputs, |x| cell(x, scan.clone()));
        assert_same(&with_gradients(&inputs, |x| cell(x, scheduled.clone())), &want);
        assert_same(&cell(&inputs, scheduled).unwrap(), &want[..2]);
    });
}

#[test]
fn second_derivatives_and_loops_in_loops() {
    for schedule in [Schedule::every(2), Schedule::budget(1), Schedule::budget(40)] {
        let scan = Scan::new().schedule(schedule.unwrap());
        check_second_derivatives(&inputs(5), |x| Ok(cell(x, scan.clone())?.remove(0)));
        let nested = |scan: &Scan| {
            with_gradients(&inputs(6), |x| {
                Ok(vec![
                    scan.run(x[0].clone(), &x[1], |h, row| {
                        Ok((
                            cell(&[(h * row)?, x[1].clone(), x[2].clone()], scan.clone())?[0]
                                .mean(0)?,
                            (),
                        ))
                    })?
                    .0,
                ])
            })
        };
        assert_same(&nested(&scan), &nested(&Scan::new()));
    }
}

/// The identity, which counts its runs. Its gradient reads nothing, so only recomputation runs it.
struct Counted(Arc<AtomicU64>);

impl Op for Counted {
    fn name(&self) -> &str {
        "counted"
    }
    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), F32)
    }
    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.0.fetch_add(1, Relaxed);
        cx.output::<f32>(0)?.copy_from_slice(&cx.input(0)?.values()?);
        Ok(())
    }
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        cx.set_gradient(0, cx.cotangent(0)?)
    }
}

#[test]
fn recomputation_is_what_the_plan_says_and_within_the_binomial_figure() {
    let (x, runs) = (Tensor::ones([2], F32).unwrap().tracked(), Arc::new(AtomicU64::new(0)));
    let cases = [
        (1000, Schedule::budget(9 * 8 + 7), 3636),
        (20_000, Schedule::budget(800), 54_644),
        (30, Schedule::budget(7), 435),
        (50, Schedule::budget(48 * 8), 49),
        (50, Schedule::budget(50 * 8), 0),
        (100, Schedule::every(7), 85),
        (9, Schedule::every(usize::MAX), 8),
    ];
    for (steps, schedule, figure) in cases {
        let scan = Scan::new().length(steps).schedule(schedule.unwrap());
        let f = |x: Tensor| {
            Ok(scan
                .run(x, &(), |h, ()| Ok((Tensor::apply(Counted(Arc::clone(&runs)), &[&h])?, ())))?
                .0)
        };
        let loss = f(x.clone()).unwrap().sum_all().unwrap();
        runs.store(0, Relaxed);
        assert_eq!(grad(&loss, &x).unwrap().to_vec::<f32>().unwrap(), [1.0; 2]);
        let (runs, planned) = (runs.load(Relaxed), plan(&x, f).unwrap()[0].recomputed_steps);
        assert!(
            runs == planned && runs <= figure,
            "{runs} runs, {planned} planned, {figure} allowed"
        );
    }
}

#[test]
fn stand_ins_take_no_time() {
    let mut x = inputs(1);
    x[1] = Tensor::stand_in([1 << 40, 2], F64).unwrap();
    let (x, scan) = (x.tracked(), Scan::new().schedule(Schedule::budget(3200).unwrap()));
    assert!(
        grad(&cell(&x, scan.clone()).unwrap()[0].sum_all().unwrap(), &x[2]).unwrap().is_stand_in()
    );
    assert!((100 * 32..=102 * 32).contains(&plan(&x, |x| cell(&x, scan)).unwrap()[0].peak_bytes));
}

#[test]
fn errors() {
    assert_error(Schedule::every(0), &["every", "0"]);
    assert_error(Schedule::budget(0), &["budget", "0"]);
    let (x, scan) =
        (Tensor::scalar(1f32), Scan::new().length(3).schedule(Schedule::budget(100).unwrap()));
    assert_error(
        scan.run(x.clone(), &(), |h, ()| Ok(((&h * h.item::<f32>()?)?, ()))),
        &["scan", "reads a value", "budget"],
    );
    assert_error(scan.stepwise(true).run(x, &(), |h, ()| Ok((h, ()))), &["stepwise", "budget"]);
}

#[test]
fn a_sampled_chain_in_a_map_draws_anew_for_each_slice() -> Result<()> {
    let (semiring, transitions) =
        (Semiring::sampled(&Key::new(1))?, Tensor::zeros([40, 2, 2], F64)?);
    let copies = transitions.broadcast_to([2, 40, 2, 2])?.tracked();
    let [direct, scheduled] = [Schedule::DIRECT, Schedule::every(7)?].map(|schedule| {
        let products = map(&copies, |transitions| chain(&transitions, None, &semiring, schedule))?;
        grad(&products.sum_all()?, &copies)?.to_vec::<f64>()
    });
    let direct = direct?;
    assert_ne!(direct[..160], direct[160..]);
    assert_eq!(scheduled?, direct);
    Ok(())
}
