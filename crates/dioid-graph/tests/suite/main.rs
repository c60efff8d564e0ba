//! Tracing, listing, printing and running functions without loops. `dioid-flow` tests those with.

mod split;

use dioid_graph::DType::{F32, F64, I64};
use dioid_graph::{Result, Tensor, grad, trace};
use dioid_tensor::Op;
use dioid_tensor::op::{ForwardContext, ShapeContext};
use testkit::{
    Rng, assert_close, assert_error, check_gradients, check_second_derivatives, tensor, values,
};

#[test]
fn a_graph_lists_what_the_function_did() {
    let (w, x) = (Tensor::ones([3, 2], F32).unwrap(), Tensor::stand_in([4, 3], F32).unwrap());
    let f = trace(&x, |x| Ok((x.matmul(&w)?.argmax(1)?, x, w.clone()))).unwrap();
    let graph = f.graph();
    let [product, winner] = graph.nodes() else { panic!("{graph}") };
    assert_eq!((graph.name(), product.name(), winner.name()), ("main", "matmul", "argmax"));
    assert_eq!(product.inputs(), [graph.arguments(), graph.constants()].concat());
    assert_eq!(graph.results(), [winner.outputs(), product.inputs()].concat());
    assert_eq!((winner.outputs()[0].shape(), winner.outputs()[0].dtype()), (&[4][..], I64));
    assert!(
        product.body().is_none() && f.outputs().0.is_stand_in() && f.inputs().shape() == [4, 3]
    );
}

#[test]
fn runs_have_the_functions_values_and_derivatives() {
    let inputs = [[2, 3], [3, 2]].map(|shape| Rng::new(1).normal(&shape, 1.0, F64));
    let function = |x: Vec<Tensor>| x[0].tanh()?.matmul(&x[1])?.logsumexp(0)? * 3;
    for example in
        [inputs.each_ref().map(Tensor::to_stand_in), inputs.each_ref().map(Tensor::zeros_like)]
    {
        let f = trace(&example.to_vec(), function).unwrap();
        assert_eq!(
            values(&f.run(&inputs.to_vec()).unwrap()),
            values(&function(inputs.to_vec()).unwrap())
        );
        check_gradients(&inputs, |inputs| f.run(&inputs.to_vec()));
        check_second_derivatives(&inputs, |inputs| f.run(&inputs.to_vec()));
    }
}

#[test]
fn constants_keep_their_gradients() {
    let (x, w) = (tensor(&[1.0, 2.0], &[2], F64), tensor(&[3.0, 4.0], &[2], F64).tracked());
    let f = trace(&x.to_stand_in(), |x| (x * &w)?.square()?.sum_all()).unwrap();
    assert_close(&grad(&f.run(&x).unwrap(), &w).unwrap(), &[6.0, 32.0], 0.0);
    let derivative = f.vjp().unwrap().run(&(x, Tensor::scalar(1.0f64))).unwrap();
    assert_close(&derivative, &[18.0, 64.0], 0.0);
    assert_close(&grad(&derivative.sum_all().unwrap(), &w).unwrap(), &[12.0, 32.0], 0.0);
}

#[test]
fn gradients_of_integers_and_of_unused_inputs_are_zeros() {
    let inputs = (Tensor::arange(2).unwrap(), Tensor::ones([3], F32).unwrap());
    let f = trace(&inputs, |(ids, _)| ids + 1).unwrap().vjp().unwrap();
    let (ids, unused) = f.run(&(inputs.clone(), inputs.0)).unwrap();
    assert_eq!((values(&ids), values(&unused)), (vec![0.0; 2], vec![0.0; 3]));
}

#[test]
fn other_shapes_and_functions_that_read_values_are_refused() {
    let x = Tensor::ones([2], F32).unwrap();
    let f = trace(&vec![x.clone()], |x| x[0].exp()).unwrap();
    assert_error(f.run(&vec![Tensor::ones([3], F32).unwrap()]), &["run", "\"0\"", "[3]", "[2]"]);
    assert_error(f.run(&vec![Tensor::arange(2).unwrap()]), &["dtype", "i64"]);
    assert_error(f.run(&vec![]), &["structure"]);
    assert_error(trace(&x, |x| &x * x.sum_all()?.item::<f32>()?), &["trace", "read a value"]);
}

#[test]
fn an_operations_name_stays_text() {
    struct Odd;
    impl Op for Odd {
        fn name(&self) -> &str {
            "a\"];\n\\N&lt;"
        }
        fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
            cx.output(&[], F32)
        }
        fn forward(&self, _: &mut ForwardContext<'_>) -> Result<()> {
            unreachable!("it runs on a stand-in")
        }
    }
    let graph =
        trace(&Tensor::stand_in([], F32).unwrap(), |x| Tensor::apply(Odd, &[&x])).unwrap().graph();
    assert_eq!(graph.to_string().lines().nth(1).unwrap(), r#"  %1: f32[] = a\"];\n\\N&lt;(%0)"#);
    let dot = r#"digraph {
  compound=true;
  n0 [label="argument %0", shape=ellipse];
  n1 [label="a\\\"];\\n\\\\N&amp;lt;", shape=box];
  n0 -> n1 [label="%0: f32[]"];
  n2 [label="return", shape=ellipse];
  n1 -> n2 [label="%1: f32[]"];
}
"#;
    assert_eq!(graph.to_dot(), dot);
}

#[test]
fn a_function_refuses_other_settings_than_it_was_traced_with() {
    struct Scaled {
        x: Tensor,
        factor: i32,
    }
    dioid_graph::impl_tree!(Scaled { x; factor });

    let scaled = |factor| Scaled { x: Tensor::scalar(3f32), factor };
    let f = trace(&scaled(2), |input| input.x * input.factor).unwrap();
    assert_eq!(f.run(&scaled(2)).unwrap().item::<f32>().unwrap(), 6.0);
    testkit::assert_error(f.run(&scaled(5)), &["run", "not a tensor"]);
}
