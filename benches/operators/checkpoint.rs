//! What a memory budget costs in time.

use criterion::Criterion;
use dioid::checkpoint::{Scan, Schedule, Strategy};
use dioid::semiring::{Semiring, matmul};
use dioid::{Result, Tree, grad_detached, vjp};

use crate::flow::{elman, elman_inputs};
use crate::{normal, time_on};

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("checkpoint");
    group.sample_size(10);
    let shape = [4, 1024, 1024];
    let (operands, cotangent) =
        ([normal(1, &shape)?, normal(2, &shape)?].tracked(), normal(3, &shape)?);
    let strategies = [
        ("direct", Strategy::DIRECT),
        ("checkpoint", Strategy::CHECKPOINT),
        ("8 MiB", Strategy::shard(8 << 20)?),
        ("1 MiB", Strategy::shard(1 << 20)?),
    ];
    for (name, strategy) in strategies {
        let log = strategy.wrap(&Semiring::LOG);
        for threads in [1, 2] {
            time_on(
                threads,
                &mut group,
                &format!("log product, {name}, {threads} threads"),
                4 << 30,
                || vjp(&matmul(&operands[0], &operands[1], &log)?, &cotangent, &operands),
            );
        }
    }

    const STEPS: usize = 100_000;
    for (body, [rows, width]) in [("elman", [4, 32]), ("elman", [1, 16]), ("elementwise", [1, 16])]
    {
        let inputs = elman_inputs([STEPS, rows, width])?.tracked();
        let schedules = [
            ("direct", Schedule::DIRECT),
            ("every 316", Schedule::every(316)?),
            ("100 carries", Schedule::budget(100 * rows * width * 4)?),
        ];
        for (name, schedule) in schedules {
            let scan = Scan::new().schedule(schedule);
            time_on(
                1,
                &mut group,
                &format!("scan, {body} [{rows}, {width}], {name}"),
                STEPS,
                || {
                    let last = match body {
                        "elman" => elman(&scan, &inputs)?,
                        _ => {
                            scan.run(inputs[0].clone(), &inputs[1], |h, x| {
                                Ok(((h + x)?.tanh()?, ()))
                            })?
                            .0
                        }
                    };
                    grad_detached(&last.sum_all()?, &inputs)
                },
            );
        }
    }
    group.finish();
    Ok(())
}
