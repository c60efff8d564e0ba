//! Results and gradients have dioid's own bits.

use candle_core::{Tensor as Candle, Var};
use dioid::DType::{BF16, F16, F32, F64};
use dioid::flow::scan;
use dioid::semiring::{Semiring, matmul};
use dioid::structured::{Distribution, LinearChain};
use dioid::{Result, Tensor, Tree, grad, vjp};
use dioid_candle::{call, call_list};
use testkit::Rng;

use crate::{CPU, gradient, to_candle, values, variable};

#[track_caller]
fn agree(inputs: &[Tensor], f: &dyn Fn(&[Tensor]) -> Result<Tensor>) {
    let own = inputs.to_vec().tracked();
    let y = f(&own).unwrap();
    let cotangent = Rng::new(9).normal(y.shape(), 1.0, y.dtype());
    let gradients = vjp(&y, &cotangent, &own).unwrap();

    let tracked = |x: &Tensor| match x.dtype().is_float() {
        true => Var::from_tensor(&to_candle(x)).unwrap().into_inner(),
        false => to_candle(x),
    };
    let inputs: Vec<_> = inputs.iter().map(tracked).collect();
    let found = call_list(&inputs, |x| f(&x)).unwrap();
    assert_eq!((found.dims(), found.dtype().as_str()), (y.shape(), y.dtype().name()));
    assert_eq!(values(&found), testkit::values(&y));
    let store = (found * to_candle(&cotangent)).unwrap().backward().unwrap();
    for (x, expected) in inputs.iter().zip(&gradients).filter(|(x, _)| x.is_variable()) {
        assert_eq!(values(store.get(x).unwrap()), testkit::values(expected));
    }
}

#[test]
fn products_in_every_float_dtype() {
    for dtype in [F32, F64, F16, BF16] {
        let inputs = [&[3, 5, 17][..], &[17, 9]].map(|shape| Rng::new(1).normal(shape, 1.0, dtype));
        for semiring in [Semiring::LOG, Semiring::MAX_PLUS] {
            agree(&inputs, &|x| matmul(&x[0], &x[1], &semiring));
        }
    }
}

#[test]
fn a_crf_with_six_inputs() {
    let scores =
        [&[2, 3, 4][..], &[4, 4], &[4], &[4]].map(|shape| Rng::new(2).normal(shape, 1.0, F32));
    let lengths = Tensor::from_vec(vec![3i64, 2], [2]).unwrap();
    let tags = Tensor::from_vec(vec![0i64, 3, 1, 2, 2, 0], [2, 3]).unwrap();
    let inputs = [&scores[..], &[lengths, tags]].concat();
    let chain =
        |x: &[Tensor]| LinearChain::new(&x[0], &x[1])?.start(&x[2])?.end(&x[3])?.lengths(&x[4]);
    agree(&inputs, &|x| chain(x)?.log_prob(&x[5]));
    agree(&inputs, &|x| chain(x)?.marginals());
}

#[test]
fn closures_may_loop_read_values_and_take_gradients() {
    let inputs = [&[5, 3][..], &[3, 3]].map(|shape| Rng::new(3).normal(shape, 1.0, F64));
    agree(&inputs, &|x| {
        let step = |h: Tensor, row: Tensor| Ok(((h.matmul(&x[1])? + row)?.tanh()?, ()));
        Ok(scan(x[0].slice(0, ..1)?, &x[0], step)?.0)
    });
    agree(&inputs, &|x| x[0].matmul(&x[1])? * x[0].max_all()?.item::<f64>()?);
    agree(&inputs, &|x| grad(&x[0].matmul(&x[1])?.tanh()?.sum_all()?, &x[0]));
}

#[test]
fn empty_axes_and_infinities() {
    let log = |x: &[Tensor]| matmul(&x[0], &x[1], &Semiring::LOG);
    for shapes in [[[0, 3], [3, 2]], [[2, 0], [0, 2]]] {
        agree(&shapes.map(|shape| Tensor::zeros(shape, F32).unwrap()), &log);
    }
    let masked = Tensor::from_vec(vec![f32::NEG_INFINITY, 1.0, 2.0, 0.5], [2, 2]).unwrap();
    agree(&[masked.clone(), masked], &log);
}

#[test]
fn views_are_read_as_they_lie() -> candle_core::Result<()> {
    let x = variable(4, &[4, 6]);
    let row = x.narrow(0, 3, 1)?.broadcast_as((5, 6))?;
    for view in [x.t()?, x.narrow(1, 2, 3)?.narrow(0, 1, 2)?, row, x.narrow(0, 4, 0)?] {
        let (found, expected) = (call([&view], |[x]| x.square())?, view.sqr()?);
        assert_eq!((found.dims(), values(&found)), (expected.dims(), values(&expected)));
        assert_eq!(gradient(&found, &x), gradient(&expected, &x));
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences_between_candles_own_layers() -> candle_core::Result<()> {
    let (x, w) = (variable(5, &[2, 3]), variable(6, &[3, 3]));
    let loss = |x: &Candle| {
        let hidden = x.matmul(&w)?.tanh()?;
        call([&hidden, &w], |[a, b]| matmul(&a, &b, &Semiring::LOG))?.sin()?.sum_all()
    };
    for (at, found) in gradient(&loss(&x)?, &x).into_iter().enumerate() {
        let step =
            Candle::from_iter((0..6).map(|i| f64::from(i == at) * 1e-6), CPU)?.reshape((2, 3))?;
        let change = (loss(&x.add(&step)?)? - loss(&x.sub(&step)?)?)?.to_scalar::<f64>()?;
        assert!((found - change / 2e-6).abs() < 1e-7, "{found} at {at}");
    }
    Ok(())
}
