//! Loops, graphs and recomputation.

use dioid::checkpoint::{Schedule, checkpoint};
use dioid::flow::{AssociativeScan, Map, Recurrent, Scan, StepMask};
use dioid::graph::trace;
use dioid::{Result, Tensor};

use crate::arguments::Arguments;
use crate::arguments::Kind::Bool;
use crate::operator::{Operator, operators};

/// The last state of a plain recurrent layer, and all of them.
fn scanned(a: &mut dyn Arguments, scan: Scan) -> Result<(Tensor, Tensor)> {
    let (start, xs, weight) = (a.real("b h")?, a.real("t b h")?, a.real("h h")?);
    scan.run(start, &xs, |h, x| {
        let h = (h.matmul(&weight)? * 0.5)?.add(x)?.tanh()?;
        Ok((h.clone(), h))
    })
}

fn mapped(a: &mut dyn Arguments, map: Map) -> Result<Tensor> {
    map.run_with(&a.real("t b k")?, &a.real("k n")?, |x, weight| x.matmul(&weight)?.tanh())
}

pub fn all() -> Vec<Operator> {
    operators![a;
        "map" => mapped(a, Map::new())?,
        "stepwise map" => mapped(a, Map::new().stepwise(true))?,
        "scan" => scanned(a, Scan::new())?,
        "stepwise scan" => scanned(a, Scan::new().stepwise(true).reverse(true))?,
        "scheduled scan" => {
            let (schedule, steps) = (Schedule::budget(a.count(1 << 20))?, a.shape("t")[0]);
            scanned(a, Scan::new().length(steps).schedule(schedule))?
        },
        "associative_scan" => {
            let (pairs, scan) = ((a.real("b t")?.tanh()?, a.real("b t")?), AssociativeScan::new().axis(a.signed(1)));
            scan.run(&pairs, |(p, q), (r, s)| Ok(((p * &r)?, (q * r)?.add(s)?)))?
        },
        "recurrent" => {
            let (xs, start) = (a.real("b t h")?, a.real("b h")?);
            let options = Recurrent::new().mask(&a.tensor("b t", Bool)?).lengths(&a.lengths()?);
            let options = options.max_steps(a.shape("t")[0]).zero_output_for_mask(true);
            let y = options.run(&xs, start, |x, h| (x + h)?.tanh().map(|h| (h.clone(), h)))?;
            [y.outputs, y.states]
        },
        "step mask" => {
            let mask = StepMask::new(&a.tensor("b t", Bool)?)?;
            [mask.lengths()?, mask.right_padded()?, mask.has_fully_masked()?]
        },
        "packed_lengths" => StepMask::new(&a.integers("b t", 1, "1", 0)?)?.packed_lengths()?,
        "checkpoint" => checkpoint(&(a.real("m k")?, a.real("k n")?), |(x, weight)| x.matmul(&weight)?.sin())?,
        "trace" => {
            let inputs = (a.real("m k")?, a.real("k n")?);
            let function = trace(&inputs, |(x, weight)| x.matmul(&weight)?.sin())?;
            assert!(function.graph().to_dot().contains("matmul"));
            let y = function.run(&inputs)?;
            (y.clone(), function.vjp()?.run(&(inputs, y))?)
        },
    ]
}
