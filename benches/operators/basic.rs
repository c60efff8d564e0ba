//! The tensor's own operations.

use criterion::Criterion;
use dioid::Result;

use crate::{normal, time_on, time_passes};

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("basic");
    let (x, row, tiny) = (normal(1, &[512, 512])?, normal(2, &[512])?, normal(3, &[4])?);
    time_passes(&mut group, "add of 4", tiny.len(), &[&tiny], |x| &x[0] + &x[0])?;
    time_passes(&mut group, "add of a row", x.len(), &[&x, &row], |x| &x[0] + &x[1])?;
    time_passes(&mut group, "exp", x.len(), &[&x], |x| x[0].exp())?;
    time_passes(&mut group, "tanh", x.len(), &[&x], |x| x[0].tanh())?;
    time_passes(&mut group, "log_softmax", x.len(), &[&x], |x| x[0].log_softmax(-1))?;
    for axis in [0, 1] {
        time_passes(&mut group, &format!("sum {axis}"), x.len(), &[&x], |x| x[0].sum(axis))?;
        time_passes(&mut group, &format!("max {axis}"), x.len(), &[&x], |x| x[0].max(axis))?;
    }
    time_on(1, &mut group, "transposed copy", x.len(), || x.transpose(0, 1)?.contiguous());
    group.finish();
    Ok(())
}
