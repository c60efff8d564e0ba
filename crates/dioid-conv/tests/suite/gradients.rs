//! Derivatives against finite differences.

use dioid_conv::{Conv1d, ConvTranspose1d, DType, Tensor, Tree, grad, vjp};
use testkit::{Rng, assert_close, check_gradients, check_second_derivatives, property};

use crate::reference::{Case, ConvInputs, Line, cases};

#[test]
fn first_derivatives() {
    property(12, cases([3, 4], 2), |case| {
        let ConvInputs { x, w, bias, .. } = case.normal(DType::F64);
        check_gradients(&[x, w, bias], |t| case.options().apply_with_bias(&t[0], &t[1], &t[2]));
    });
}

fn uneven() -> Case {
    let rows = Line { dilation: 3, extra: 1, padding: [1, 0], ..Line::new(2, 2, 2, 0) };
    Case { batch: 2, groups: 2, channels: [2, 1], lines: [rows, Line::new(3, 3, 2, 1)] }
}

#[test]
fn second_derivatives() {
    let (case, ConvInputs { x, w, bias, .. }) = (uneven(), uneven().normal(DType::F64));
    check_second_derivatives(&[x, w, bias], |t| {
        case.options().apply_with_bias(&t[0], &t[1], &t[2])
    });
}

#[test]
fn derivatives_of_the_convolution() {
    let (case, ConvInputs { w, g, .. }) = (uneven(), uneven().normal(DType::F64));
    let inputs = [g, w, Rng::new(1).normal(&[4], 1.0, DType::F64)];
    let f = |t: &[Tensor]| case.adjoint().apply_with_bias(&t[0], &t[1], &t[2]);
    check_gradients(&inputs, f);
    check_second_derivatives(&inputs, f);
}

#[test]
fn derivatives_of_unbatched_signals() {
    let mut rng = Rng::new(2);
    let inputs = [rng.normal(&[2, 7], 1.0, DType::F64), rng.normal(&[2, 2, 3], 1.0, DType::F64)];
    check_gradients(&inputs, |t| ConvTranspose1d::new().stride(3).same_lower().apply(&t[0], &t[1]));
    check_gradients(&inputs, |t| Conv1d::new().stride(3).same_upper().apply(&t[0], &t[1]));
}

#[test]
fn a_gradient_penalty() {
    let (case, ConvInputs { w, g, .. }) = (uneven(), uneven().normal(DType::F64));
    check_gradients(&[w], |t| {
        let image = g.tracked();
        let score = case.adjoint().apply(&image, &t[0])?.tanh()?.sum_all()?;
        grad(&score, &image)?.square()?.sum_all()
    });
}

#[test]
fn output_padding_beyond_the_stride_keeps_the_shapes() {
    let case = Case::square(1, 1, [2, 3], Line { dilation: 4, extra: 3, ..Line::new(3, 2, 1, 2) });
    let operands = case.integers(DType::F32);
    let targets @ [x, w] = &[operands.x.clone(), operands.w.clone()].tracked();
    let [dx, dw] = vjp(&case.options().apply(x, w).unwrap(), &operands.g, targets).unwrap();
    assert_eq!((dx.shape(), dw.shape()), (x.shape(), w.shape()));
    assert_close(&dx, &case.expected(&operands).dx, 0.0);
    assert_close(&dw, &case.expected(&operands).dw, 0.0);
}
