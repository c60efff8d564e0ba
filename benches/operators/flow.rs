//! Loops.

use criterion::Criterion;
use dioid::flow::{Scan, associative_scan, map, scan};
use dioid::{Result, Tensor};

use crate::{normal, time_passes};

/// A plain recurrent cell over `[h, xs, w, u]`.
pub fn elman(options: &Scan, x: &[Tensor]) -> Result<Tensor> {
    let cell =
        |h: Tensor, input: Tensor| Ok(((input.matmul(&x[2])? + h.matmul(&x[3]))?.tanh()?, ()));
    Ok(options.run(x[0].clone(), &x[1], cell)?.0)
}

pub fn elman_inputs([steps, rows, width]: [usize; 3]) -> Result<[Tensor; 4]> {
    let weight = |seed| normal(seed, &[width, width])? / (width as f64).sqrt();
    Ok([normal(1, &[rows, width])?, normal(2, &[steps, rows, width])?, weight(3)?, weight(4)?])
}

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("flow");
    let (h, p, q) =
        (normal(1, &[16])?, normal(2, &[10_000, 16])?.sigmoid()?, normal(3, &[10_000, 16])?);
    time_passes(&mut group, "linear scan", 10_000, &[&h, &p, &q], |x| {
        let step = |h: Tensor, (p, q): (Tensor, Tensor)| ((p * h)? + q).map(|h| (h.clone(), h));
        Ok(scan(x[0].clone(), &(x[1].clone(), x[2].clone()), step)?.1)
    })?;
    time_passes(&mut group, "linear associative_scan", 10_000, &[&p, &q], |x| {
        Ok(associative_scan(&(x[0].clone(), x[1].clone()), |(a, b), (c, d)| {
            Ok(((a * &c)?, ((c * b)? + d)?))
        })?
        .1)
    })?;
    for size in [[10_000, 1, 16], [256, 32, 256]] {
        let inputs = elman_inputs(size)?;
        time_passes(&mut group, &format!("elman {size:?}"), size[0], &inputs.each_ref(), |x| {
            elman(&Scan::new(), x)
        })?;
    }
    let inputs = elman_inputs([1000, 1, 16])?;
    time_passes(&mut group, "elman stepwise", 1000, &inputs.each_ref(), |x| {
        elman(&Scan::new().stepwise(true), x)
    })?;
    let (xs, w, bias) = (normal(1, &[2048, 4, 64])?, normal(2, &[64, 64])?, normal(3, &[64])?);
    time_passes(&mut group, "dense map", 2048, &[&xs, &w, &bias], |x| {
        map(&x[0], |row| (row.matmul(&x[1])? + &x[2])?.tanh())
    })?;
    group.finish();
    Ok(())
}
