//! Dense products.

use criterion::Criterion;
use dioid::semiring::{Algebra, Semiring, closure, matmul};
use dioid::{DType, Result, Tensor};

use crate::{normal, time_on, time_passes};

/// Max-plus as a user would write it.
struct OwnMaxPlus;

impl Algebra for OwnMaxPlus {
    type Value = f32;

    fn zero(&self) -> f32 {
        f32::NEG_INFINITY
    }

    fn one(&self) -> f32 {
        0.0
    }

    fn add(&self, a: f32, b: f32) -> f32 {
        a.max(b)
    }

    fn mul(&self, a: f32, b: f32) -> f32 {
        a + b
    }

    fn is_selective(&self) -> bool {
        true
    }

    fn mul_derivatives(&self, _: f32, _: f32) -> Option<[f32; 2]> {
        Some([1.0, 1.0])
    }

    fn name(&self) -> &str {
        "own_max_plus"
    }
}

fn operands([batch, m, k, n]: [usize; 4]) -> Result<(Tensor, Tensor)> {
    Ok((normal(1, &[batch, m, k])?, normal(2, &[batch, k, n])?))
}

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let common = [Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS];
    let mut group = criterion.benchmark_group("products");
    let shapes = [
        [1, 512, 512, 512],
        [4, 256, 256, 256],
        [4096, 17, 17, 17],
        [65536, 4, 4, 4],
        [1, 2048, 2048, 1],
    ];
    for shape in shapes {
        let ((a, b), terms) = (operands(shape)?, shape.iter().product());
        for semiring in common.iter().chain([&Semiring::custom(OwnMaxPlus)]) {
            let name = format!("{semiring} {shape:?}");
            time_passes(&mut group, &name, terms, &[&a, &b], |x| matmul(&x[0], &x[1], semiring))?;
        }
    }
    group.finish();

    let mut group = criterion.benchmark_group("threads");
    let ((a, b), terms) = (operands([1, 512, 512, 512])?, 512usize.pow(3));
    for (semiring, threads) in common.iter().flat_map(|semiring| [(semiring, 1), (semiring, 2)]) {
        time_on(threads, &mut group, &format!("{semiring} on {threads}"), terms, || {
            matmul(&a, &b, semiring)
        });
    }
    group.finish();

    let mut group = criterion.benchmark_group("dtypes");
    let tropical = [DType::I32, DType::I64].map(|dtype| (dtype, &Semiring::MAX_PLUS));
    let floats = [DType::F64, DType::F16, DType::BF16]
        .into_iter()
        .flat_map(|dtype| common.iter().map(move |s| (dtype, s)));
    for (dtype, semiring) in floats.chain(tropical).chain([(DType::Bool, &Semiring::BOOLEAN)]) {
        let (a, b) = (a.to_dtype(dtype)?, b.to_dtype(dtype)?);
        time_on(1, &mut group, &format!("{semiring} {dtype}"), terms, || matmul(&a, &b, semiring));
    }
    let costs = a.abs()?;
    time_on(1, &mut group, "min_plus closure", terms, || closure(&costs, &Semiring::MIN_PLUS));
    group.finish();

    let mut group = criterion.benchmark_group("family");
    let ((a, b), terms) = (operands([4, 128, 128, 128])?, 4 * 128usize.pow(3));
    for semiring in [Semiring::ENTROPY, Semiring::KL, Semiring::kmax(4)?] {
        let lift = |x: &Tensor| {
            if semiring == Semiring::KL {
                semiring.lift_pair(x, &x.flip(-1)?)
            } else {
                semiring.lift(x)
            }
        };
        time_passes(&mut group, semiring.name(), terms, &[&lift(&a)?, &lift(&b)?], |x| {
            matmul(&x[0], &x[1], &semiring)
        })?;
    }
    let wide = [&(&a * 100)?, &(&b * 100)?];
    time_passes(&mut group, "log of wide scores", terms, &wide, |x| {
        matmul(&x[0], &x[1], &Semiring::LOG)
    })?;
    group.finish();
    Ok(())
}
