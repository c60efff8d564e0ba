//! Sharded products, of operands on the device and on the host.

use dioid::DType::{BF16, Bool, F16, F32, F64, I32};
use dioid::checkpoint::{Strategy, plan};
use dioid::semiring::{Semiring, matmul, matmul_argmax};
use dioid::{DType, Device, ErrorKind, Key, Result, Tensor, Tree, vjp};
use testkit::{Rng, values};

use crate::resources::{counted, simulated};
use crate::{agree, each_device, passes};

/// What a pass may hold besides its budget.
const SPARE: usize = 64 << 10;

fn semirings() -> Vec<(Semiring, DType)> {
    vec![
        (Semiring::REAL, F16),
        (Semiring::LOG, F32),
        (Semiring::MAX_PLUS, F64),
        (Semiring::MIN_PLUS, I32),
        (Semiring::MAX_MIN, BF16),
        (Semiring::BOOLEAN, Bool),
        (Semiring::ENTROPY, F64),
        (Semiring::kmax(2).unwrap(), F32),
        (Semiring::sampled(&Key::new(3)).unwrap(), F64),
    ]
}

/// Shapes that a budget of one byte cuts along the batch and the rows, or along the inner size.
const SHAPES: [[&[usize]; 2]; 2] = [[&[2, 1, 20, 2], &[2, 2, 30]], [&[2, 1100], &[1100, 1]]];

fn operands(semiring: &Semiring, shapes: [&[usize]; 2], dtype: DType) -> [Tensor; 2] {
    let mut rng = Rng::new(1);
    shapes.map(|shape| semiring.lift(&rng.integers(shape, -1..2, dtype)).unwrap())
}

fn product(x: &[Tensor], semiring: &Semiring) -> Result<Vec<Tensor>> {
    match matmul_argmax(&x[0].to_stand_in(), &x[1].to_stand_in(), semiring) {
        Ok(_) => matmul_argmax(&x[0], &x[1], semiring).map(|best| vec![best.values, best.indices]),
        Err(_) => Ok(vec![matmul(&x[0], &x[1], semiring)?]),
    }
}

#[test]
fn pieces_on_the_device_and_from_the_host_give_the_direct_product() {
    each_device(|device| {
        for (semiring, dtype) in semirings() {
            for shapes in SHAPES {
                let (what, inputs) =
                    (format!("{semiring} {shapes:?}"), operands(&semiring, shapes, dtype));
                let (shard, offload) =
                    (Strategy::shard(1).unwrap(), Strategy::offload(1, device).unwrap());
                agree(device, &what, &inputs, |x| match x[0].device().is_cpu() {
                    true => product(x, &semiring),
                    false => product(x, &shard.wrap(&semiring)),
                });
                agree(device, &what, &inputs, |x| match x[0].device().is_cpu() {
                    true => product(x, &semiring),
                    false => {
                        product(&x.to_vec().to_device(&Device::CPU)?, &offload.wrap(&semiring))?
                            .to_device(device)
                    }
                });
            }
        }
    });
}

#[test]
fn resources_stay_within_the_budget_and_the_plan() {
    simulated(|device| {
        for (semiring, dtype) in semirings() {
            for (shapes, is_fed) in
                SHAPES.into_iter().flat_map(|shapes| [(shapes, false), (shapes, true)])
            {
                let what = format!("{semiring} {shapes:?} {is_fed}");
                let home = if is_fed { &Device::CPU } else { device };
                let x = operands(&semiring, shapes, dtype).to_device(home).unwrap().tracked();
                let sharded = Strategy::offload(1, device).unwrap().wrap(&semiring);
                let held = |all: &[Tensor]| {
                    if is_fed {
                        0
                    } else {
                        all.iter().map(|x| x.len() * x.dtype().wide().size()).sum()
                    }
                };

                let mut y = Vec::new();
                let forward =
                    counted(|| product(&x, &sharded).map(|own| y = own)).peak_bytes as usize;
                assert!(forward <= held(&y) + 1 + SPARE, "{what}: {forward}");
                // A draw needs its whole sum, which may not fit.
                let planned = plan(&x, |x| product(&x, &sharded)).unwrap()[0].peak_bytes;
                assert!(planned <= 1 + SPARE || semiring.name() == "sampled", "{what}");
                if y[0].is_tracked() {
                    let backward = counted(|| vjp(&y[0], &y[0].detach(), &x)).peak_bytes as usize;
                    assert!(backward <= held(&x) + planned, "{what}: {backward} of {planned}");
                }
            }
        }
    });
}

#[test]
fn resources_smaller_than_an_operand_suffice() {
    simulated(|device| {
        const CAP: usize = 1000 + SPARE;
        let mut rng = Rng::new(2);
        let inputs = [[3, 9000], [9000, 2]].map(|shape| rng.integers(&shape, -9..9, F32)).to_vec();
        cuda_sim::cap_memory(CAP as u64);
        assert!(
            inputs
                .iter()
                .all(|x| x.to_device(device).unwrap_err().kind() == ErrorKind::OutOfMemory)
        );
        for semiring in [Semiring::REAL, Semiring::MAX_PLUS, Semiring::LOG] {
            let expected = passes(inputs.clone(), true, &|x| product(x, &semiring)).unwrap();
            let (offloaded, mut found) =
                (Strategy::offload(1000, device).unwrap().wrap(&semiring), Vec::new());
            let used = counted(|| {
                passes(inputs.clone(), true, &|x| product(x, &offloaded)).map(|own| found = own)
            });
            // Only the first piece of each pass, and the cotangent, wait for the main stream.
            assert!(used.side_uploads > 10 && used.uploads - used.side_uploads <= 8, "{used:?}");
            assert_eq!((used.live_bytes, found.len()), (0, expected.len()));
            for (found, expected) in found.iter().zip(&expected) {
                let close = values(found)
                    .into_iter()
                    .zip(values(expected))
                    .all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs().max(1.0));
                assert!(found.device().is_cpu() && close, "{semiring}");
            }
        }
    });
}
