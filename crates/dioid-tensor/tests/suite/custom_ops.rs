//! Operations written by users, well and badly.

use dioid_tensor::DType::{F64, I64};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{ErrorKind, Op, Result, Tensor, grad};
use testkit::{assert_error, check_gradients, check_second_derivatives, values, views};

use crate::reference::vector;

/// An operation put together from its methods. By default it is the identity on f64.
#[derive(Clone, Copy)]
pub struct Custom {
    shapes: fn(&mut ShapeContext<'_>) -> Result<()>,
    forward: fn(&mut ForwardContext<'_>) -> Result<()>,
    save: fn(&mut SaveContext<'_>),
    backward: fn(&mut BackwardContext<'_>) -> Result<()>,
}

impl Op for Custom {
    fn name(&self) -> &str {
        "custom"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (self.shapes)(cx)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        (self.forward)(cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        (self.save)(cx);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        (self.backward)(cx)
    }
}

fn fill(out: &mut [f64], x: &[f64], f: fn(f64) -> f64) {
    out.iter_mut().zip(x).for_each(|(slot, &x)| *slot = f(x));
}

const IDENTITY: Custom = Custom {
    shapes: |cx| cx.output(cx.input(0)?.shape(), F64),
    forward: |cx| {
        fill(cx.output(0)?, &cx.input(0)?.values()?, |x| x);
        Ok(())
    },
    save: |_| {},
    backward: |cx| cx.set_gradient(0, cx.cotangent(0)?),
};

/// The sine, the cosine, and the number of elements.
const CIRCLE: Custom = Custom {
    shapes: |cx| {
        let [x] = cx.inputs()?;
        cx.output(x.shape(), F64)?;
        cx.output(x.shape(), F64)?;
        cx.output(&[], I64)
    },
    forward: |cx| {
        let x = cx.input(0)?.values()?;
        fill(cx.output(0)?, &x, f64::sin);
        fill(cx.output(1)?, &x, f64::cos);
        cx.output(2)?[0] = x.len() as i64;
        Ok(())
    },
    save: |cx| cx.keep_outputs(),
    backward: |cx| {
        let (sin, cos) = (cx.output(0)?, cx.output(1)?);
        cx.set_gradient(0, ((cos * cx.cotangent(0))? - sin * cx.cotangent(1))?)
    },
};

/// The sine, whose derivative is a residual.
pub const FUSED_SINE: Custom = Custom {
    shapes: |cx| {
        (IDENTITY.shapes)(cx)?;
        cx.extra(cx.input(0)?.shape(), F64)
    },
    forward: |cx| {
        let x = cx.input(0)?.values()?;
        fill(cx.output(0)?, &x, f64::sin);
        cx.extra(0)?.into_iter().for_each(|derivative| fill(derivative, &x, f64::cos));
        Ok(())
    },
    backward: |cx| cx.set_gradient(0, (cx.extra(0)? * cx.cotangent(0))?),
    ..IDENTITY
};

#[test]
fn several_outputs_have_gradients_together_and_apart() -> Result<()> {
    let x = [vector(&[0.3, -1.2])];
    for used in [&[0][..], &[1], &[0, 1]] {
        let f = |x: &[Tensor]| {
            let outputs = Tensor::apply_many(CIRCLE, &[&x[0]])?;
            Tensor::stack(&used.iter().map(|&i| &outputs[i]).collect::<Vec<_>>(), 0)
        };
        check_gradients(&x, f);
        check_second_derivatives(&x, f);
    }
    let outputs = Tensor::apply_many(CIRCLE, &[&x[0].tracked()])?;
    assert_eq!(outputs.iter().map(Tensor::is_tracked).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(outputs[2].item::<i64>()?, 2);
    Ok(())
}

#[test]
fn views_and_stand_ins_need_no_care() -> Result<()> {
    let x = vector(&[1.0, 2.0, 3.0, 4.0]).reshape([2, 2])?;
    for view in views(&x) {
        assert_eq!(values(&Tensor::apply(IDENTITY, &[&view])?), values(&x));
    }
    let never_run = Custom { forward: |_| panic!("there are no values"), ..CIRCLE };
    let outputs = Tensor::apply_many(never_run, &[&x.to_stand_in()])?;
    assert!(outputs.iter().all(Tensor::is_stand_in) && outputs[1].shape() == [2, 2]);
    Ok(())
}

#[test]
fn an_operation_may_have_no_inputs_or_no_outputs() -> Result<()> {
    let forward = |cx: &mut ForwardContext<'_>| cx.output(0).map(|out| out[0] = 4i64);
    let source = Custom { shapes: |cx| cx.output(&[], I64), forward, ..IDENTITY };
    assert_eq!(Tensor::apply(source, &[])?.item::<i64>()?, 4);
    let sink = Custom { shapes: |_| Ok(()), forward: |_| Ok(()), ..IDENTITY };
    assert!(Tensor::apply_many(sink, &[&vector(&[1.0]).tracked()])?.is_empty());
    Ok(())
}

#[test]
fn an_extra_output_serves_the_first_derivative_only() -> Result<()> {
    check_gradients(&[vector(&[0.3, -1.2])], |x| Tensor::apply(FUSED_SINE, &[&x[0]]));
    let x = vector(&[0.3]).tracked();
    assert_eq!(Tensor::apply_many(FUSED_SINE, &[&x])?.len(), 1);
    let derivative = grad(&Tensor::apply(FUSED_SINE, &[&x])?, &x)?;
    assert_error(grad(&derivative, &x), &["custom: ", "no second derivative"]);

    let forward = |cx: &mut ForwardContext<'_>| {
        cx.output(0).and_then(|out| {
            out[0] = f64::from(cx.extra::<f64>(0)?.is_some());
            Ok(())
        })
    };
    let asked = |x: &Tensor| Tensor::apply(Custom { forward, ..FUSED_SINE }, &[x])?.item::<f64>();
    assert_eq!((asked(&x)?, asked(&x.detach())?), (1.0, 0.0));
    Ok(())
}

#[test]
fn a_missing_rule_is_an_error_only_on_the_way_to_a_target() -> Result<()> {
    struct Opaque;

    impl Op for Opaque {
        fn name(&self) -> &str {
            "opaque"
        }

        fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
            IDENTITY.shapes(cx)
        }

        fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
            IDENTITY.forward(cx)
        }
    }

    let (x, w) = (vector(&[2.0]).tracked(), vector(&[5.0]).tracked());
    let loss = (Tensor::apply(Opaque, &[&x])? * &w)?;
    assert_eq!(values(&grad(&loss, &w)?), [2.0]);
    assert_eq!(
        assert_error(grad(&loss, &x), &["opaque: ", "no gradient rule"]).kind(),
        ErrorKind::Gradient
    );
    Ok(())
}

#[test]
fn only_wanted_gradients_are_asked_for() -> Result<()> {
    let backward = |cx: &mut BackwardContext<'_>| {
        assert_eq!(
            (cx.input_count(), [0, 1, 2, 3].map(|i| cx.wants(i))),
            (3, [true, false, false, false])
        );
        cx.set_gradient_with(1, |_| panic!("nothing wants it"))?;
        IDENTITY.backward(cx)
    };
    let (x, other) = (vector(&[2.0]).tracked(), vector(&[5.0]));
    let y = Tensor::apply(Custom { backward, ..IDENTITY }, &[&x, &other.tracked(), &other])?;
    assert_eq!(values(&grad(&y, &x)?), [1.0]);
    Ok(())
}

#[test]
fn misuse_is_an_error_that_names_the_operation() {
    const FAR: usize = usize::MAX;
    let shapes = |shapes| Custom { shapes, ..IDENTITY };
    let forward = |forward| Custom { forward, ..IDENTITY };
    let backward = |backward| Custom { backward, ..IDENTITY };
    let save = |cx: &mut SaveContext<'_>| {
        cx.keep_input(FAR);
        cx.keep_output(FAR);
        assert!(cx.is_tracked(0) && !cx.is_tracked(FAR));
    };
    for (op, words) in [
        (CIRCLE, "has 3 outputs"),
        (shapes(|_| Ok(())), "has 0 outputs"),
        (shapes(|cx| cx.input(1).map(drop)), "no input 1 among 1"),
        (shapes(|cx| cx.inputs::<2>().map(drop)), "takes 2 inputs, not 1"),
        (shapes(|cx| cx.input(0)?.values::<f64>().map(drop)), "no values"),
        (shapes(|cx| cx.extra(&[], F64).and_then(|()| cx.output(&[], F64))), "before residuals"),
        (shapes(|cx| cx.output(&[FAR, 2], F64)), "overflows"),
        (shapes(|cx| cx.output(&[1 << 58], F64)), "cannot allocate"),
        (forward(|cx| cx.output::<f32>(0).map(drop)), "output 0 is f64, not f32"),
        (forward(|cx| cx.output::<f64>(1).map(drop)), "output 1 was not declared"),
        (forward(|cx| cx.output::<f64>(0).and_then(|_| cx.output::<f64>(0)).map(drop)), "twice"),
        (forward(|cx| cx.extra::<f64>(FAR).map(drop)), "was not declared"),
        (forward(|cx| cx.input(0)?.values::<u8>().map(drop)), "f64, not u8"),
        (backward(|_| Ok(())), "no gradient for input 0"),
        (backward(|cx| cx.input(0).map(drop)), "input 0 was not kept"),
        (Custom { save, ..backward(|cx| cx.output(0).map(drop)) }, "output 0 was not kept"),
        (backward(|cx| cx.input_shape(1).map(drop)), "no input 1 among 1"),
        (backward(|cx| cx.cotangent(1).map(drop)), "output 1 was not declared"),
        (backward(|cx| cx.extra(FAR).map(drop)), "was not declared"),
        (backward(|cx| cx.set_gradient(FAR, vector(&[0.0]))), "no input"),
        (backward(|cx| cx.set_gradient(0, vector(&[]))), "is f64[0], but the input is f64[1]"),
        (backward(|cx| cx.set_gradient(0, Tensor::arange(1)?)), "is i64[1], but"),
    ] {
        let x = vector(&[1.0]).tracked();
        assert_error(Tensor::apply(op, &[&x]).and_then(|y| grad(&y, &x)), &["custom: ", words]);
    }
}

#[test]
#[should_panic(expected = "but differences give")]
fn the_gradient_check_sees_a_slightly_wrong_rule() {
    let backward = |cx: &mut BackwardContext<'_>| cx.set_gradient(0, (cx.cotangent(0)? * 1.0001)?);
    let wrong = Custom { backward, ..IDENTITY };
    check_gradients(&[vector(&[0.3, -1.2])], |x| Tensor::apply(wrong, &[&x[0]]));
}
