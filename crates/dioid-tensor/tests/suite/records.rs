//! Recording a body's operations, and replaying them.

use dioid_tensor::internal::{Record, Recorder};
use dioid_tensor::{ErrorKind, Key, Result, Tensor, Tree, grad, grad_detached};
use rayon::prelude::*;
use testkit::{assert_close, assert_error, check_gradients, check_second_derivatives, values};

use crate::custom_ops::FUSED_SINE;
use crate::reference::vector;

fn record(x: &Tensor, body: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<(Record, Tensor)> {
    let recorder = Recorder::default();
    let result = body(recorder.argument("loop", x)?)?;
    let (record, mut results) = recorder.finish("loop", &[result])?;
    Ok((record, results.remove(0)))
}

fn replay(record: &Record, x: &Tensor) -> Result<Tensor> {
    Ok(record.replay("loop", std::slice::from_ref(x))?.remove(0))
}

fn names(record: &Record) -> Vec<&str> {
    record.steps.iter().map(|step| step.op.name()).collect()
}

#[test]
fn only_work_on_the_arguments_is_recorded() -> Result<()> {
    let w = vector(&[2.0, 3.0]);
    let (record, result) = record(&vector(&[1.0, 1.0]), |x| ((x * &w)? + w.square())? * w.clone())?;
    assert_eq!(names(&record), ["mul", "add", "mul"]);
    let captures: Vec<_> = record.captures.iter().map(|(_, tensor)| values(tensor)).collect();
    assert_eq!(captures, [[2.0, 3.0], [4.0, 9.0]]);
    assert!(!record.read_values && record.values.iter().all(Tensor::is_stand_in));
    assert_eq!(values(&result), [12.0, 36.0]);
    assert_eq!(values(&replay(&record, &vector(&[0.0, -1.0]))?), [8.0, 18.0]);
    assert_error(replay(&record, &vector(&[0.0])), &["loop: argument 0 has shape [1]", "[2]"]);
    assert_error(record.replay("loop", &[]), &["takes 1 arguments, not 0"]);
    Ok(())
}

#[test]
fn a_result_may_be_an_argument_or_a_capture() -> Result<()> {
    let (x, other) = (vector(&[1.0]), vector(&[2.0]));
    assert_eq!(values(&replay(&record(&x, Ok)?.0, &other)?), [2.0]);
    assert_eq!(values(&replay(&record(&x, |_| Ok(x.clone()))?.0, &other)?), [1.0]);
    Ok(())
}

#[test]
fn replays_have_gradients_for_arguments_and_captures() {
    let f = |inputs: &[Tensor]| {
        let w = &inputs[1];
        let body = |h: Tensor| ((&h * w)?.tanh()? + h.max(0))? * w.flip(0);
        let (record, _) = record(&inputs[0].to_stand_in(), body)?;
        replay(&record, &replay(&record, &inputs[0])?)
    };
    let inputs = [vector(&[0.3, -0.8]), vector(&[1.1, 0.4])];
    check_gradients(&inputs, f);
    check_second_derivatives(&inputs, f);
}

#[test]
fn the_results_of_the_recorded_call_have_gradients_too() {
    let f = |inputs: &[Tensor]| Ok(record(&inputs[0], |x| (x * &inputs[1])?.tanh())?.1);
    check_gradients(&[vector(&[0.3, -0.8]), vector(&[1.1, 0.4])], f);
}

#[test]
fn detach_is_replayed() -> Result<()> {
    let (x, w) = (vector(&[3.0]).tracked(), vector(&[5.0]).tracked());
    for example in [x.clone(), x.to_stand_in()] {
        let (record, _) = record(&example, |x| ((&x * x.detach())? * &w)? * w.detach())?;
        let gradients = grad(&replay(&record, &x)?, &[x.clone(), w.clone()])?;
        assert_eq!(gradients.each_ref().map(values), [[75.0], [45.0]]);
    }
    Ok(())
}

#[test]
fn a_record_of_stand_ins_replays_on_values() -> Result<()> {
    let x = vector(&[1.0, 2.0]);
    let (record, result) = record(&x.to_stand_in(), |x| x.zeros_like() + &x)?;
    assert!(result.is_stand_in());
    assert_eq!(values(&replay(&record, &x)?), [1.0, 2.0]);
    Ok(())
}

#[test]
fn a_body_may_take_gradients() -> Result<()> {
    let x = vector(&[0.5, 2.0]);
    let derivative = |x: Tensor| {
        let x = x.tracked();
        let loss = ((Tensor::apply(FUSED_SINE, &[&x])? + x.floor())?.sum(0)? + x.max(0))?;
        grad_detached(&loss, &x)
    };
    for example in [vector(&[9.0, 1.0]), x.to_stand_in()] {
        let (record, _) = record(&example, derivative)?;
        assert_close(&replay(&record, &x)?, &[0.5f64.cos(), 2f64.cos() + 1.0], 1e-15);
    }
    let x = vector(&[0.5]).tracked();
    let (record, _) = record(&x, |x| grad(&Tensor::apply(FUSED_SINE, &[&x])?, &x))?;
    assert_error(grad(&replay(&record, &x)?, &x), &["no second derivative"]);
    Ok(())
}

#[test]
fn draws_follow_the_key() -> Result<()> {
    let [first, second] = [1, 2].map(Key::new);
    let draw = |key: Key| key.fold_in(3)?.normal([2], dioid_tensor::DType::F64);
    let (record, _) = record(&first.leaves()[0], |leaf| draw(first.with_leaves(vec![leaf])?))?;
    assert_eq!(values(&replay(&record, &second.leaves()[0])?), values(&draw(second)?));
    Ok(())
}

#[test]
fn a_body_may_use_other_threads() -> Result<()> {
    let body = |x: Tensor| {
        let terms = (0..64).into_par_iter().map(|i| {
            // Unrelated work and other records on the same threads stay out of this one.
            let (_, factor) = record(&vector(&[f64::from(i)]), |own| own.abs())?;
            &x * factor
        });
        Tensor::concat(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(0)
    };
    let (record, _) = testkit::with_threads(3, || record(&vector(&[1.0]), body))?;
    assert_eq!(record.steps.len(), 66);
    assert_eq!(values(&replay(&record, &vector(&[2.0]))?), [4032.0]);
    Ok(())
}

#[test]
fn the_innermost_record_wins() -> Result<()> {
    let (outer, _) = record(&vector(&[2.0]), |x| {
        let (inner, _) = record(&x, |y| y.neg()? * x.square())?;
        assert_eq!((names(&inner), inner.captures.len()), (vec!["neg", "mul"], 1));
        replay(&inner, &x)
    })?;
    assert_eq!(names(&outer), ["square", "neg", "mul"]);
    assert_eq!(values(&replay(&outer, &vector(&[3.0]))?), [-27.0]);

    let (outer, _) = record(&vector(&[2.0]), |x| Ok(record(&x, |_| x.square())?.1))?;
    assert_eq!(values(&replay(&outer, &vector(&[3.0]))?), [9.0]);
    Ok(())
}

#[test]
fn reading_a_tagged_value_is_noted() -> Result<()> {
    let x = vector(&[1.0]);
    let noted = |read: &dyn Fn(&Tensor) -> Result<()>| {
        record(&x, |y| read(&y).map(|()| y)).unwrap().0.read_values
    };
    assert!(noted(&|y| y.exp()?.item::<f64>().map(drop)));
    assert!(noted(&|y| y.to_vec::<f64>().map(drop)));
    assert!(noted(&|y| y.as_slice::<f64>().map(drop)));
    assert!(noted(&|y| y.detach().into_vec::<f64>().map(drop)));
    assert!(!noted(&|_| x.item::<f64>().map(drop)));
    assert!(!noted(&|y| y.take(0, &y.argmax(0)?).map(drop)));
    // An inner body reads its own argument, or its capture, which came from the outer one.
    assert!(noted(&|y| record(y, |z| z.item::<f64>().map(|_| z)).map(drop)));
    assert!(noted(&|y| record(&x, |z| (&z * y)?.item::<f64>().map(|_| z)).map(drop)));
    // A body may also give up because of what it read, and the outer one carry on.
    assert!(noted(&|y| {
        assert!(record(y, |z| z.item::<f64>().and_then(|_| z.reshape([2]))).is_err());
        Ok(())
    }));
    Ok(())
}

#[test]
fn a_tag_is_dead_after_its_body() -> Result<()> {
    let x = vector(&[1.0]).tracked();
    for finish in [true, false] {
        let recorder = Recorder::default();
        let leaked = recorder.argument("loop", &x)?.exp()?;
        if finish {
            drop(recorder.finish("loop", &[])?)
        } else {
            drop(recorder)
        }
        for result in [
            leaked.neg(),
            &x + &leaked,
            leaked.detach().neg(),
            leaked.item::<f64>().map(Tensor::scalar),
            grad(&leaked, &x),
            record(&leaked, Ok).map(|outcome| outcome.1),
            record(&x, |_| Ok(leaked.clone())).map(|outcome| outcome.1),
        ] {
            assert_eq!(
                assert_error(result, &["after the body returned"]).kind(),
                ErrorKind::NoData
            );
        }
    }
    Ok(())
}
