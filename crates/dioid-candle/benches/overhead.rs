//! What a call through candle costs beside the same call on dioid's own tensors, with all gradients.

use candle_core::{Tensor as Candle, Var};
use criterion::Criterion;
use dioid::semiring::{Semiring, matmul};
use dioid::structured::{Distribution, LinearChain};
use dioid::{DType, Key, Result, Tensor, grad_detached};

fn compare(
    c: &mut Criterion,
    name: &str,
    inputs: &[Tensor],
    loss: fn(&[Tensor]) -> Result<Tensor>,
) {
    let mut group = c.benchmark_group(name);
    let own: Vec<_> = inputs.iter().map(Tensor::tracked).collect();
    group
        .bench_function("dioid", |b| b.iter(|| grad_detached(&loss(&own).unwrap(), &own).unwrap()));

    let copies = dioid_candle::call([], |[]| Ok(inputs.to_vec())).unwrap();
    let variable = |x: Candle| match x.dtype().is_float() {
        true => Var::from_tensor(&x).unwrap().into_inner(),
        false => x,
    };
    let variables: Vec<_> = copies.into_iter().map(variable).collect();
    group.bench_function("candle", |b| {
        b.iter(|| dioid_candle::call_list(&variables, |x| loss(&x)).unwrap().backward().unwrap())
    });

    // What candle's `backward` does with the gradients of any operation, its own among them.
    let gradients: Vec<_> = variables.iter().filter(|x| x.is_variable()).collect();
    let accumulate = |dx: &&Candle| dx.zeros_like().unwrap().add(dx).unwrap();
    group.bench_function("accumulation", |b| {
        b.iter(|| gradients.iter().map(accumulate).collect::<Vec<_>>())
    });
}

fn normal(seed: u64, shape: &[usize]) -> Tensor {
    Key::new(seed).normal(shape, DType::F32).unwrap()
}

fn main() {
    let c = &mut Criterion::default().configure_from_args();
    for shape @ [batch, size, _] in [[4, 256, 256], [1, 512, 512], [4096, 17, 17]] {
        let (name, inputs) =
            (format!("log product {batch}x{size}"), [0, 1].map(|seed| normal(seed, &shape)));
        compare(c, &name, &inputs, |x| matmul(&x[0], &x[1], &Semiring::LOG)?.sum_all());
    }
    for shape @ [batch, steps, tags] in [[32, 128, 17], [8, 128, 512]] {
        let (emissions, transitions) = (normal(0, &shape), normal(1, &[tags, tags]));
        let gold = normal(2, &shape).argmax(-1).unwrap();
        compare(
            c,
            &format!("crf loss {batch}x{steps}x{tags}"),
            &[emissions, transitions, gold],
            |x| LinearChain::new(&x[0], &x[1])?.log_prob(&x[2])?.sum_all()?.neg(),
        );
    }
    c.final_summary();
}
