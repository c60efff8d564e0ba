//! Bodies that take each route of the executor.

use dioid_flow::DType::{self, F32, F64, I64};
use dioid_flow::{Key, Result, Scan, Tensor, Tree, grad, map, scan};
use testkit::{FLOATS, Rng, assert_close, bits, each_level, tensor, values, views, with_threads};

use super::plain::{Leaves, assert_same, check, looped, normals, plain, with_gradients};

pub fn linear(h: &[Tensor], x: &[Tensor], _: &[Tensor]) -> Result<(Leaves, Leaves)> {
    let h = ((x[0].tanh()? * &h[0])? + &x[1])?;
    Ok((vec![h.clone()], vec![h]))
}

pub fn cell(h: &[Tensor], x: &[Tensor], w: &[Tensor]) -> Result<(Leaves, Leaves)> {
    let new = ((x[0].matmul(&w[0])? + h[0].matmul(&(&w[1] * 0.2)?))? + &w[2])?.tanh()?;
    Ok((vec![new.clone()], vec![new.sum(-1)?, h[0].clone()]))
}

pub fn dense(_: &[Tensor], x: &[Tensor], w: &[Tensor]) -> Result<(Leaves, Leaves)> {
    Ok((vec![], vec![(x[0].matmul(&w[0])? + &w[1])?.tanh()?]))
}

#[test]
fn elementwise_recurrences_around_vector_and_block_edges() {
    each_level(|| {
        for (visit, width) in [1, 3, 8, 15, 16, 17, 255, 257, 2048, 2049].into_iter().enumerate() {
            let steps = [1, 2, 7, 37][visit % 4];
            check(
                &normals(
                    1,
                    [&[&[width]], &[&[steps, width], &[steps, width]], &[]],
                    [F32, F64][visit % 2],
                ),
                &linear,
            );
        }
    });
}

#[test]
fn several_chunks_and_a_shorter_last_one() {
    for steps in [1024, 1031, 2049] {
        check(&normals(2, [&[&[3]], &[&[steps, 3], &[steps, 1]], &[]], F64), &linear);
        check(&normals(3, [&[&[2, 9]], &[&[steps, 2, 3]], &[&[3, 9], &[9, 9], &[9]]], F64), &cell);
        check(&normals(4, [&[], &[&[steps, 4, 20]], &[&[20, 17], &[17]]], F64), &dense);
    }
}

#[test]
fn slices_too_large_to_batch() {
    check(&normals(5, [&[&[40_000]], &[&[3, 40_000], &[3]], &[]], F32), &linear);
    check(&normals(6, [&[], &[&[3, 2000, 9]], &[&[9, 17], &[17]]], F64), &dense);
}

#[test]
fn every_float_dtype() {
    each_level(|| {
        for dtype in FLOATS {
            check(
                &normals(7, [&[&[2, 9]], &[&[5, 2, 3]], &[&[3, 9], &[9, 9], &[9]]], dtype),
                &cell,
            );
            check(&normals(8, [&[&[4]], &[&[5, 4], &[5, 4]], &[]], dtype), &linear);
        }
    });
}

#[test]
fn inputs_that_are_views() {
    let inputs = normals(9, [&[&[2, 9]], &[&[1031, 2, 3]], &[&[3, 9], &[9, 9], &[9]]], F64);
    let elementwise = normals(9, [&[&[2, 3]], &[&[6, 2, 3], &[6, 3]], &[]], F32);
    for pick in 0..4 {
        let view = |x: &Tensor| Ok(views(x).into_iter().rev().nth(pick).unwrap());
        check(&inputs.map_leaves(view).unwrap(), &cell);
        check(&elementwise.map_leaves(view).unwrap(), &linear);
    }
    let repeated = |x: &Tensor| x.slice(0, ..1)?.broadcast_to(x.shape());
    check(&inputs.map_leaves(repeated).unwrap(), &cell);
}

#[test]
fn results_may_be_arguments_constants_or_each_other() {
    let inputs = normals(10, [&[&[3], &[3], &[3], &[3]], &[&[9, 3]], &[&[3]]], F64);
    let constant = tensor(&[1.0, 2.0, 3.0], &[3], F64);
    let y = |h: &[Tensor], x: &[Tensor], w: &[Tensor]| {
        [h, x, w, x, std::slice::from_ref(&constant)].concat()
    };
    check(&inputs, &|h, x, w| {
        Ok((vec![h[1].clone(), h[0].clone(), x[0].clone(), w[0].clone()], y(h, x, w)))
    });
    check(&inputs, &|h, x, w| {
        let sum = (&h[0] + (&h[3] * &x[0]))?;
        Ok((vec![sum.clone(), sum, constant.clone(), h[3].clone()], y(h, x, w)))
    });
    check(&inputs, &|h, x, w| {
        Ok((h.iter().map(|h| h.flip(0)).collect::<Result<_>>()?, y(h, x, w)))
    });
}

#[test]
fn empty_axes() {
    check(&normals(11, [&[&[0]], &[&[4, 0], &[4, 0]], &[]], F32), &linear);
    check(&normals(12, [&[&[2, 9]], &[&[4, 2, 0]], &[&[0, 9], &[9, 9], &[9]]], F32), &cell);
    check(&normals(13, [&[&[0, 9]], &[&[4, 0, 3]], &[&[3, 9], &[9, 9], &[9]]], F32), &cell);
    let nothing = Tensor::zeros([1 << 50, 0], F32).unwrap();
    assert_eq!(map(&nothing, |x| x.exp()).unwrap().shape(), [1 << 50, 0]);
    assert_eq!(
        Scan::new().length(usize::MAX).run((), &(), |(), ()| Ok(((), ()))).unwrap(),
        ((), ())
    );
}

#[test]
fn no_steps_give_init_and_empty_outputs() {
    let inputs = normals(14, [&[&[2, 9]], &[&[0, 2, 3]], &[&[3, 9], &[9, 9], &[9]]], F64).tracked();
    for stepwise in [false, true] {
        let outputs = looped(&inputs, &Scan::new().stepwise(stepwise), stepwise, &cell).unwrap();
        assert_eq!(values(&outputs[0]), values(&inputs[0][0]));
        assert_eq!((outputs[1].shape(), outputs[2].shape()), (&[0, 2][..], &[0, 2, 9][..]));
        let [init, _, weights] = grad(&outputs[0].sum_all().unwrap(), &inputs).unwrap();
        assert_close(&init[0], &[1.0; 18], 0.0);
        assert_close(&weights[1], &[0.0; 81], 0.0);
    }
}

#[test]
fn infinities_and_nan_go_where_the_plain_loop_puts_them() {
    let body = |h: &[Tensor], x: &[Tensor], _: &[Tensor]| {
        let new = x[0].is_finite()?.select(h[0].maximum(&x[0]), &h[0])?;
        let y = [
            x[0].relu(),
            x[0].sign(),
            x[0].minimum(&x[1]),
            x[0].ne(&x[1])?.select(&x[0], 2),
            x[0].ge(&x[1])?.select(1, &x[1]),
        ];
        Ok((vec![new], y.into_iter().collect::<Result<_>>()?))
    };
    let (mut inputs, mut rng) =
        (normals(15, [&[&[19]], &[&[30, 19], &[30, 19]], &[]], F32), Rng::new(1));
    inputs[1] = inputs[1]
        .map_leaves(|x| {
            Ok(rng.sprinkle(x, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0], 0.3))
        })
        .unwrap();
    each_level(|| check(&inputs, &body));
}

#[test]
fn integers_and_bools_pass_through() {
    let mut rng = Rng::new(16);
    let [mut init, mut xs, mut shared] = normals(16, [&[&[3, 2]], &[&[50, 3, 2]], &[&[5, 2]]], F64);
    init.push(rng.integers(&[3], 0..5, I64));
    xs.extend([
        rng.integers(&[50, 3], 0..5, DType::U8),
        rng.integers(&[50, 3, 1], 0..2, DType::Bool),
    ]);
    shared.push(rng.integers(&[5], 0..5, I64));
    check(&[init, xs, shared], &|h, x, w| {
        let new =
            x[2].select((&h[0] * x[0].sigmoid())? + w[0].take(0, &h[1]), w[0].take(0, &x[1]))?;
        Ok((vec![new.clone(), w[1].take(0, &h[1])?], vec![new.argmax(0)?, x[2].not()?, new]))
    });
}

#[test]
fn loops_nest() {
    let inputs = normals(17, [&[&[4, 3]], &[&[7, 5, 3]], &[&[3]]], F64);
    check(&inputs, &|h, x, w| {
        let (last, ys) =
            scan(w[0].clone(), &x[0], |s, x| (((s * &w[0])? + x)?.tanh()).map(|s| (s.clone(), s)))?;
        let rows =
            map(&h[0], |row| Ok(scan(row, &ys, |s, y| Ok((((s * y)? + &last)?.sin()?, ())))?.0))?;
        Ok((vec![rows], vec![last, ys]))
    });
}

#[test]
fn a_body_may_read_values_and_branch() {
    let body = |h: &[Tensor], x: &[Tensor], w: &[Tensor]| {
        let new = if x[0].sum_all()?.item::<f64>()? > 0.0 {
            (&h[0] * &w[0])?
        } else {
            (&h[0] + (&x[0] * &w[1]))?
        };
        Ok((vec![new.clone()], vec![new]))
    };
    check(&normals(18, [&[&[3]], &[&[60, 3]], &[&[3], &[3]]], F64), &body);
    // The outer body reads nothing itself.
    check(&normals(19, [&[], &[&[4, 6, 3]], &[&[3], &[3]]], F64), &|_, x, w| {
        Ok((vec![], looped(&[w[..1].to_vec(), x.to_vec(), w.to_vec()], &Scan::new(), true, &body)?))
    });
}

#[test]
fn a_body_may_take_gradients() {
    check(&normals(20, [&[&[3]], &[&[8, 3]], &[&[3]]], F64), &|h, x, w| {
        let position = h[0].tracked();
        let force = grad(&((&position * &w[0])? - &x[0])?.tanh()?.max(0)?, &position)?;
        Ok((vec![(position - (&force * 0.1))?], vec![force, (&x[0] * w[0].detach())?]))
    });
}

#[test]
fn a_body_may_use_other_threads() {
    check(&normals(21, [&[&[3]], &[&[8, 3]], &[&[3]]], F64), &|h, x, w| {
        let (a, b) = rayon::join(|| (&h[0] * &w[0])?.sin(), || (&x[0] * &w[0])?.cos());
        Ok((vec![(a? + b)?], vec![]))
    });
}

#[test]
fn keys_give_each_step_its_own_draws() {
    let (key, steps) = (Key::new(3), Tensor::arange(9).unwrap());
    let keys = key.split(9).unwrap();
    assert_eq!(
        bits(&map(&keys, |key| key.normal([5], F32)).unwrap()),
        bits(&keys.normal([5], F32).unwrap())
    );
    let folded = map(&steps, |step| keys.fold_in(step)?.uniform([], F64)).unwrap();
    assert_eq!(
        bits(&folded),
        bits(&keys.fold_in(&steps).unwrap().uniform([], F64).unwrap().transpose(0, 1).unwrap())
    );
    let both = map(&(keys.clone(), steps), |(key, step)| key.fold_in(step)).unwrap();
    assert_eq!(
        bits(&both.index(4).unwrap().leaves()[0]),
        bits(&keys.index(4).unwrap().fold_in(4).unwrap().leaves()[0])
    );
}

#[test]
fn a_fused_16_bit_recurrence_rounds_after_each_operation() {
    each_level(|| {
        for (dtype, width) in [(DType::F16, 3), (DType::F16, 257), (DType::BF16, 17)] {
            let mut inputs = normals(5, [&[&[width]], &[&[40, width], &[40, width]], &[]], dtype);
            let specials = [6e4, -6e4, 1e-7, f64::INFINITY];
            inputs[1][1] = Rng::new(6).sprinkle(&inputs[1][1], &specials, 0.02);
            for reverse in [false, true] {
                let fused = looped(&inputs, &Scan::new().reverse(reverse), true, &linear).unwrap();
                let want = plain(&inputs, reverse, &linear).unwrap();
                assert_eq!(fused.len(), want.len());
                for (fused, want) in fused.iter().zip(&want) {
                    assert_close(fused, &values(want), 0.0);
                }
            }
        }
    });
}

#[test]
fn shared_gradients_of_16_bit_types_are_summed_in_f32() {
    for (dtype, stepwise) in [(DType::BF16, false), (DType::BF16, true), (DType::F16, false)] {
        let inputs = [
            vec![],
            vec![Tensor::ones([3072, 1, 1], dtype).unwrap()],
            vec![Tensor::ones([1, 1], dtype).unwrap().tracked()],
        ];
        let body =
            |_: &[Tensor], x: &[Tensor], w: &[Tensor]| Ok((vec![], vec![x[0].matmul(&w[0])?]));
        let ys = looped(&inputs, &Scan::new().stepwise(stepwise), false, &body).unwrap();
        assert_close(&grad(&ys[0].sum_all().unwrap(), &inputs[2][0]).unwrap(), &[3072.0], 0.0);
    }
}

#[test]
fn bits_do_not_depend_on_threads() {
    for (steps, stepwise) in [(6007, false), (300, true)] {
        let inputs = normals(22, [&[], &[&[steps, 4, 32]], &[&[32, 32], &[32]]], F32);
        let run = |threads| {
            with_threads(threads, || {
                with_gradients(&inputs, |inputs| {
                    looped(inputs, &Scan::new().stepwise(stepwise), false, &dense)
                })
            })
        };
        let alone = run(1);
        assert_same(
            &alone[..2],
            &with_gradients(&inputs, |inputs| plain(inputs, false, &dense))[..2],
        );
        for threads in [2, 5] {
            assert!(alone.iter().zip(run(threads)).all(|(a, b)| bits(a) == bits(&b)));
        }
    }
}
