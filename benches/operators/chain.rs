//! Linear chains.

use criterion::Criterion;
use dioid::Result;
use dioid::structured::{Distribution, LinearChain};

use crate::{normal, time_on, time_passes};

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("chain");
    for shape @ [rows, steps, tags] in [[32, 128, 17], [1, 4096, 17], [8, 128, 512]] {
        let (emissions, transitions) = (normal(1, &shape)?, normal(2, &[tags, tags])?);
        let (chain, terms) =
            (LinearChain::new(&emissions, &transitions)?, rows * steps * tags * tags);
        time_passes(
            &mut group,
            &format!("log_partition {shape:?}"),
            terms,
            &[&emissions, &transitions],
            |x| LinearChain::new(&x[0], &x[1])?.log_partition(),
        )?;
        time_on(1, &mut group, &format!("viterbi {shape:?}"), terms, || chain.best());
    }
    let edges = normal(3, &[32, 127, 17, 17])?;
    time_passes(&mut group, "log_partition of edges", edges.len(), &[&edges], |x| {
        LinearChain::from_edges(&x[0])?.log_partition()
    })?;
    group.finish();
    Ok(())
}
