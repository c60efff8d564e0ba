//! Loops and checkpoints.

use dioid::DType::{F32, F64, I64};
use dioid::checkpoint::{Schedule, Strategy, chain, checkpoint};
use dioid::flow::{Recurrent, Scan, StepMask, associative_scan, map};
use dioid::semiring::{Semiring, matmul};
use dioid::{Key, Result, Tensor, Tree, grad};
use testkit::{Rng, tensor, values};

use crate::{agree, each_device, refuse};

fn cell(h: Tensor, x: Tensor, w: &Tensor) -> Result<(Tensor, Tensor)> {
    let h = (x.gt(0)?.select(&x, 0.5)?.matmul(w)? + h.matmul(w))?.tanh()?;
    Ok((h.clone(), h))
}

#[test]
fn scans_under_every_schedule() {
    let schedules = [
        Ok(Schedule::DIRECT),
        Schedule::every(4),
        Schedule::budget(1),
        Schedule::budget(3 * 48),
        Schedule::budget(8 * 48),
    ];
    each_device(|device| {
        for (schedule, steps) in schedules
            .iter()
            .flat_map(|schedule| [0, 1, 2, 13].map(|steps| (schedule.clone().unwrap(), steps)))
        {
            let inputs = [&[2, 3][..], &[steps, 2, 3], &[3, 3]]
                .map(|shape| Rng::new(1).normal(shape, 0.7, F64));
            for reverse in [false, true] {
                agree(device, &format!("{schedule:?}"), &inputs, |x| {
                    let (last, all) = Scan::new().reverse(reverse).schedule(schedule).run(
                        x[0].clone(),
                        &x[1],
                        |h, own| cell(h, own, &x[2]),
                    )?;
                    Ok(vec![last, all])
                });
            }
        }
    });
}

#[test]
fn nested_stepwise_and_twice_differentiated_loops() {
    each_device(|device| {
        let inputs =
            [&[2, 3][..], &[4, 5, 2, 3], &[3, 3]].map(|shape| Rng::new(2).normal(shape, 0.7, F64));
        for stepwise in [false, true] {
            agree(device, "nested", &inputs, |x| {
                let scan = Scan::new().stepwise(stepwise);
                let ys = map(&x[1], |xs| {
                    Ok(scan
                        .run(x[0].clone(), &xs, |h, own| {
                            checkpoint(&(h, own), |(h, own)| cell(h, own, &x[2]))
                        })?
                        .1)
                })?;
                let prefixes = associative_scan(&ys, |left, right| left * right)?;
                Ok(vec![grad(&prefixes.sum_all()?, &x[2])?, ys])
            });
        }
    });
}

#[test]
fn chains_and_checkpointed_products() {
    each_device(|device| {
        for semiring in &[
            Semiring::LOG,
            Semiring::MAX_PLUS,
            Semiring::ENTROPY,
            Semiring::sampled(&Key::new(0)).unwrap(),
        ] {
            agree(device, semiring.name(), &[Rng::new(3).normal(&[7, 3, 3], 1.0, F32)], |x| {
                let xs = semiring.lift(&x[0])?;
                let all = chain(&xs, None, semiring, Schedule::every(3)?)?;
                let none = chain(&xs.slice(-3, ..0)?, None, semiring, Schedule::DIRECT)?;
                Ok(vec![matmul(&all, &all, &Strategy::CHECKPOINT.wrap(semiring))?, none])
            });
        }
    });
}

#[test]
fn the_recurrent_loop_and_masks() {
    each_device(|device| {
        let mask = tensor(&[1.0, 0.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0], &[2, 4], F32).ne(0).unwrap();
        let floats =
            [&[2, 3][..], &[2, 4, 3], &[3, 3]].map(|shape| Rng::new(4).normal(shape, 0.7, F32));
        let inputs = [&floats[..], &[mask.clone(), tensor(&[3.0, 4.0], &[2], I64)]].concat();
        let run = |x: &[Tensor], options: Recurrent| {
            let out = options
                .mask(&x[3])
                .lengths(&x[4])
                .run(&x[1], x[0].clone(), |own, h| cell(h, own, &x[2]))?;
            Result::Ok(vec![out.last_output, out.outputs, out.states])
        };
        for options in [
            Recurrent::new(),
            Recurrent::new().go_backwards(true).zero_output_for_mask(true),
            Recurrent::new().unroll(true),
        ] {
            agree(device, "recurrent", &inputs, |x| run(x, options.clone()));
        }
        refuse(device, &inputs, |x| run(&[&x[..4], &[(&x[4] + 1)?]].concat(), Recurrent::new()));

        for (rows, steps) in [(0..2, 4), (1..2, 4), (0..2, 0), (0..0, 4), (0..2, 1)] {
            agree(
                device,
                "questions",
                &[mask.slice(0, rows).unwrap().slice(1, ..steps).unwrap()],
                |x| {
                    let mask = StepMask::new(&x[0])?;
                    Ok([mask.lengths()?, mask.right_padded()?, mask.has_fully_masked()?]
                        .into_iter()
                        .chain(mask.packed_lengths())
                        .collect())
                },
            );
        }
        refuse(device, &[mask], |x| StepMask::new(&x[0])?.packed_lengths());
    });
}

/// The gradients of the sum of `y`, which must be finite.
fn finite_gradients(y: &Tensor, targets: &[Tensor]) -> Result<Vec<Tensor>> {
    let gradients = grad(&y.sum_all()?, &targets.to_vec())?;
    assert!(gradients.iter().flat_map(values).all(f64::is_finite), "{gradients:?}");
    Ok(gradients)
}

#[test]
fn unused_carries_pass_nothing() {
    let xs = tensor(&[2.0, 3.0, 0.5, 0.0, 0.0], &[5], F64);
    each_device(|device| {
        for schedule in [Schedule::DIRECT, Schedule::every(2).unwrap()] {
            agree(device, "unused", &[xs.clone(), Tensor::scalar(1.5f64)], |x| {
                let x = x.to_vec().tracked();
                let step = |(a, b): (Tensor, Tensor), own: Tensor| {
                    Ok((((own * &x[1])?.sqrt()?, a.log()?), b))
                };
                let init = (x[1].clone(), x[1].clone());
                finite_gradients(&Scan::new().schedule(schedule).run(init, &x[0], step)?.1, &x)
            });
        }
    });
}

#[test]
fn padding_passes_nothing() {
    each_device(|device| {
        for (lengths, width) in [([3.0, 0.0, 1.0], 1), ([0.0; 3], 1), ([2.0, 3.0, 0.0], 2)] {
            let (mut rng, lengths) = (Rng::new(5), tensor(&lengths, &[3], I64));
            let mask = rng.integers(&[3, 3, width], 0..3, I64).ne(0).unwrap();
            let within = Tensor::arange(3).unwrap().lt(lengths.unsqueeze(1)).unwrap();
            let live = mask.and(within.unsqueeze(2)).unwrap();
            let x = live.select(rng.normal(&[3, 3, 2], 1.0, F64), 0).unwrap();
            let [h, w] = [&[3, 2][..], &[2]].map(|shape| rng.normal(shape, 1.0, F64));
            for unroll in [false, true] {
                let inputs = [&x, &h, &w, &mask, &lengths].map(Tensor::clone);
                agree(device, "padding", &inputs, |all| {
                    let x = all[..3].to_vec().tracked();
                    let options = Recurrent::new().mask(&all[3]).lengths(&all[4]);
                    let step = |own: Tensor, h: Tensor| {
                        let h = ((own * &x[2])?.square()?.sqrt()? + h)?.tanh()?;
                        Ok((h.clone(), h))
                    };
                    let options = options.unroll(unroll).go_backwards(unroll);
                    finite_gradients(&options.run(&x[0], x[1].clone(), step)?.outputs, &x)
                });
            }
        }
    });
}

#[test]
fn a_captured_sampled_semiring_draws_as_on_the_cpu() {
    let (transitions, semiring) =
        (Rng::new(6).normal(&[2, 5, 3, 3], 1.0, F64), Semiring::sampled(&Key::new(2)).unwrap());
    let transitions = std::slice::from_ref(&transitions);
    let product = |xs: &Tensor, scan: &Scan| {
        Ok(scan.run(xs.index(0, 0)?, xs, |state, x| Ok((matmul(&state, &x, &semiring)?, ())))?.0)
    };
    each_device(|device| {
        let scheduled = Scan::new().schedule(Schedule::every(2).unwrap());
        for scan in [Scan::new(), Scan::new().stepwise(true), scheduled] {
            agree(device, "sampled", transitions, |x| {
                Ok(vec![map(&x[0], |xs| product(&xs, &scan))?])
            });
            refuse(device, transitions, |x| {
                let xs = x[0].index(0, 0)?.tracked();
                grad(&(product(&xs, &scan)? + product(&xs, &scan))?.sum_all()?, &xs)
            });
        }
        agree(device, "sampled prefixes", transitions, |x| {
            Ok(vec![associative_scan(&x[0].index(0, 0)?, |a, b| matmul(&a, &b, &semiring))?])
        });
    });
}
