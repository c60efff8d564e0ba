//! Every structured model's quantities.

use criterion::Criterion;
use dioid::structured::{
    Alignment, Banded, BinaryTree, Ctc, DependencyTree, Distribution, LinearChain, Schedule,
    SemiMarkov,
};
use dioid::{Key, Result, Tensor};

use crate::{Group, normal, time_on, time_passes};

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let group = &mut criterion.benchmark_group("structured");
    let chain = |x: &[Tensor]| LinearChain::new(&x[0], &x[1]);
    for shape @ [_, _, tags] in [[32, 128, 17], [8, 128, 256]] {
        time_model(group, &format!("chain {shape:?}"), &[&shape, &[tags, tags]], chain)?;
        let model = chain(&[normal(1, &shape)?, normal(2, &[tags, tags])?])?;
        time_on(1, group, &format!("chain {shape:?} topk of 10"), 1, || model.topk(10));
    }
    for (name, schedule) in
        [("direct", Schedule::DIRECT), ("within 1 MiB", Schedule::budget(1 << 20)?)]
    {
        let inputs = [&normal(1, &[4, 20_000, 64])?, &normal(2, &[64, 64])?];
        time_passes(group, &format!("long chain {name}"), 1, &inputs, |x| {
            chain(x)?.schedule(schedule).log_partition()
        })?;
    }
    time_model(group, "banded chain", &[&[8, 128, 2048], &[2048, 5]], |x| {
        LinearChain::from_banded(&x[0], &Banded::new(x[1].clone(), 2, 2)?)
    })?;
    time_model(group, "segments", &[&[16, 128, 8, 17], &[17, 17]], |x| {
        SemiMarkov::new(&x[0], &x[1])
    })?;
    time_model(group, "binary tree", &[&[16, 40, 40, 8]], |x| BinaryTree::new(&x[0]))?;
    time_model(group, "dependency tree", &[&[16, 40, 40]], |x| DependencyTree::new(&x[0]))?;
    time_model(group, "alignment", &[&[8, 256, 256], &[], &[]], |x| {
        Alignment::new(&x[0], &x[1], &x[2])
    })?;

    let targets =
        Tensor::from_vec((0..16 * 80).map(|at| 1 + at * at % 31).collect::<Vec<i64>>(), [16, 80])?;
    let (frames, symbols) =
        (Tensor::from_vec(vec![400i64; 16], [16])?, Tensor::from_vec(vec![80i64; 16], [16])?);
    time_model(group, "ctc", &[&[400, 16, 32]], |x| Ctc::new(&x[0], &targets, &frames, &symbols))
}

/// Throughput counts the main scores.
fn time_model<D: Distribution>(
    group: &mut Group<'_>,
    name: &str,
    shapes: &[&[usize]],
    build: impl Fn(&[Tensor]) -> Result<D> + Sync,
) -> Result<()> {
    let x: Vec<_> =
        shapes.iter().zip(1..).map(|(shape, seed)| normal(seed, shape)).collect::<Result<_>>()?;
    let (inputs, work): (Vec<_>, _) = (x.iter().collect(), x[0].len());
    time_passes(group, &format!("{name} log_partition"), work, &inputs, |x| {
        build(x)?.log_partition()
    })?;
    time_passes(group, &format!("{name} entropy"), work, &inputs, |x| build(x)?.entropy())?;
    time_on(1, group, &format!("{name} best"), work, || build(&x)?.best());
    time_on(1, group, &format!("{name} 10 samples"), work, || build(&x)?.sample(&Key::new(0), 10));
    Ok(())
}
