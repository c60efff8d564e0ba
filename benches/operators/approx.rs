//! Approximate multipliers, beside the exact operations.

use criterion::Criterion;
use dioid::Result;
use dioid::approx::{Conv2d, Multiplier, Quantiser, Table8, conv2d, linear, multiply};

use crate::{normal, time_on, time_passes};

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let circuit = Table8::unsigned(|x, w| (u16::from(x) * u16::from(w)) & !63);
    let multipliers = [
        Multiplier::truncated(8, 6)?,
        Multiplier::mitchell(24)?,
        Multiplier::from_fn(8, |x, w| x + w - 1.0)?,
        Multiplier::quantised(&circuit, Quantiser::DYNAMIC, Quantiser::DYNAMIC)?,
    ];
    let mut group = criterion.benchmark_group("approx");
    for [m, k, n] in [[256, 1024, 512], [1, 1024, 1024], [32, 784, 100]] {
        let (x, w, terms) = (normal(1, &[m, k])?.relu()?, normal(2, &[n, k])?, m * k * n);
        let name = format!("linear {:?}", [m, k, n]);
        time_on(1, &mut group, &format!("{name}, exact"), terms, || x.matmul(&w.transpose(0, 1)?));
        for multiplier in &multipliers {
            let name = format!("{name}, {multiplier}");
            time_on(1, &mut group, &name, terms, || linear(&x, &w, None, multiplier));
        }
    }

    let (x, w) = (normal(1, &[16, 32, 32, 32])?.relu()?, normal(2, &[64, 32, 3, 3])?);
    let (options, terms) = (Conv2d::new().padding(1), 16 * 32 * 32 * w.len());
    time_on(1, &mut group, "conv2d, exact", terms, || options.apply(&x, &w));
    for multiplier in &multipliers {
        time_passes(&mut group, &format!("conv2d, {multiplier}"), terms, &[&x, &w], |t| {
            conv2d(&t[0], &t[1], None, &options, multiplier)
        })?;
        let name = format!("multiply, {multiplier}");
        time_on(1, &mut group, &name, x.len(), || multiply(&x, &x, multiplier));
    }
    group.finish();
    Ok(())
}
