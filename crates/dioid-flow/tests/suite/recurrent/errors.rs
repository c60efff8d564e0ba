//! Bad input.

use dioid_flow::{DType, Recurrent, Result, Tensor};
use testkit::assert_error;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::scalar(0f32).broadcast_to(shape).unwrap()
}

fn echo(x: Tensor, h: Tensor) -> Result<(Tensor, Tensor)> {
    Ok((x, h))
}

#[test]
fn arguments_that_disagree() {
    let (x, h, plain) = (zeros(&[2, 5, 3]), zeros(&[2, 3]), Recurrent::new);
    let run = |general: Recurrent| general.run(&x, h.clone(), echo);
    let lengths = |values: &[i64]| Tensor::from_slice(values, [values.len()]).unwrap();
    assert_error(plain().run(&(), (), |(), ()| Ok(((), ()))), &["rnn", "inputs", "no leaf"]);
    assert_error(plain().run(&zeros(&[2]), h.clone(), echo), &["inputs", "rank 1"]);
    let pair = [x.clone(), zeros(&[2, 7])];
    assert_error(
        plain().run(&pair, (), |_, ()| Ok(((), ()))),
        &["inputs at \"1\" [2, 7]", "[2, 5, 3]"],
    );
    assert_error(plain().run(&x, zeros(&[4, 3]), echo), &["states", "[4, 3]", "B = 2"]);
    assert_error(plain().run(&x, zeros(&[]), echo), &["states", "[]"]);
    assert_error(run(plain().mask(&zeros(&[5, 2]))), &["mask", "[5, 2]", "[2, 5]"]);
    assert_error(run(plain().mask(&zeros(&[2, 5, 1, 1]))), &["mask", "[2, 5, 1, 1]"]);
    assert_error(run(plain().mask(&zeros(&[2, 5, 4]))), &["mask", "width 4", "states [2, 3]"]);
    assert_error(run(plain().lengths(&lengths(&[1]))), &["lengths", "[1]", "[2]"]);
    assert_error(run(plain().lengths(&zeros(&[2]))), &["lengths", "f32"]);
    assert_error(run(plain().lengths(&lengths(&[6, 0]))), &["lengths[0] is 6", "5"]);
    assert_error(run(plain().lengths(&lengths(&[0, -1]))), &["lengths[1] is -1"]);
    assert_error(plain().unroll(true).run(&zeros(&[2, 0]), h.clone(), echo), &["unroll", "0"]);
    let endless = zeros(&[2, 1 << 50]);
    assert_error(plain().run(&endless, h.clone(), echo), &["allocate"]);
    for all in [false, true] {
        let unrolled = plain().unroll(true).return_sequences(all);
        assert_error(unrolled.run(&endless, h.clone(), echo), &["unroll", "at most 1048576"]);
    }
}

#[test]
fn steps_that_change_their_results() {
    let (x, h) = (Tensor::arange(6).unwrap().reshape([2, 3]).unwrap(), zeros(&[2, 3]));
    for unroll in [false, true] {
        let general = Recurrent::new().unroll(unroll);
        let grows = general.run(&x, h.clone(), |x, h| Ok((x, Tensor::concat(&[&h, &h], 1)?)));
        assert_error(grows, &["rnn", "states", "[2, 6]", "[2, 3]"]);
        let widens = general.run(&x, h.clone(), |x, h| Ok((x, h.to_dtype(DType::F64)?)));
        assert_error(widens, &["states", "dtype"]);
        let splits = general.run(&x, vec![h.clone()], |x, h| Ok((x, [h.clone(), h].concat())));
        assert_error(splits, &["states", "structure"]);
        assert_error(
            general.run(&x, (), |x, ()| Ok((x.sum_all()?, ()))),
            &["output", "[]", "B = 2"],
        );
        let varies =
            general.run(&x, (), |x, ()| Ok((zeros(&[2, x.to_vec::<i64>()?[0] as usize]), ())));
        assert_error(varies, &["output", "[2, 1]", "[2, 0]"]);
    }
}
