//! Banded matrices.

use dioid::banded::{Banded, Semiring, add, dense_matmul, matmul, matmul_dense, mul};
use dioid::checkpoint::Strategy;
use dioid::{DType, Device, Result, Tensor, grad};
use testkit::{FLOATS, Rng, bits};

use crate::resources::{counted, simulated};
use crate::{SPECIALS, agree, each_device};

const RINGS: [Semiring; 4] =
    [Semiring::REAL, Semiring::LOG, Semiring::MAX_PLUS, Semiring::MIN_PLUS];

type Band = [isize; 2];

fn banded(data: &Tensor, [lu, ld]: Band) -> Result<Banded> {
    Banded::new(data.clone(), lu, ld)
}

/// Quarters, so that many terms tie.
fn quarters(rng: &mut Rng, batch: &[usize], last: [usize; 2], dtype: DType) -> Tensor {
    (rng.integers(&[batch, &last].concat(), -3..4, dtype) * 0.25).unwrap()
}

fn width([lu, ld]: Band) -> usize {
    (lu + ld + 1) as usize
}

/// The three products of two bands and of `[p, n]` vectors.
fn products(x: &[Tensor], bands: [Band; 2], ring: &Semiring) -> Result<Vec<Tensor>> {
    let (a, b) = (banded(&x[0], bands[0])?, banded(&x[1], bands[1])?);
    let columns = x[2].transpose(-1, -2)?;
    Ok(vec![
        matmul(&a, &b, ring)?.data().clone(),
        dense_matmul(&x[2], &b, ring)?,
        matmul_dense(&a, &columns, ring)?,
    ])
}

fn operands(
    rng: &mut Rng,
    batches: [&[usize]; 2],
    [n, p]: [usize; 2],
    bands: [Band; 2],
    dtype: DType,
) -> [Tensor; 3] {
    [
        quarters(rng, batches[0], [n, width(bands[0])], dtype),
        quarters(rng, batches[1], [n, width(bands[1])], dtype),
        quarters(rng, batches[0], [p, n], dtype),
    ]
}

#[test]
fn narrow_products_with_any_bands_batches_and_values() {
    each_device(|device| {
        let mut rng = Rng::new(1);
        let bands = [[1, 2], [0, 0], [3, -1], [-2, 4], [9, 9], [-20, 21], [1 << 40, 1 - (1 << 40)]];
        let batches: [[&[usize]; 2]; 6] = [
            [&[], &[]],
            [&[2], &[2]],
            [&[3], &[]],
            [&[2, 1], &[3]],
            [&[0], &[1]],
            [&[2, 1, 2, 1, 2], &[2, 1, 2, 1]],
        ];
        for case in 0..72 {
            let (ring, dtype) = (&RINGS[case % 4], FLOATS[case / 4 % 4]);
            let bands = [0; 2].map(|_| bands[rng.below(bands.len())]);
            let batches = batches[rng.below(batches.len())];
            let sizes = if batches[0].len() > 2 { [2, 1] } else { [rng.below(8), rng.below(4)] };
            let mut inputs = operands(&mut rng, batches, sizes, bands, dtype);
            if case % 3 == 0 {
                let specials = &SPECIALS[..1 + case / 3 % 4];
                inputs = inputs.map(|x| rng.sprinkle(&x, specials, 0.15));
            }
            agree(device, &format!("{ring} {bands:?}"), &inputs, |x| products(x, bands, ring));
        }
    });
}

#[test]
fn tiled_products_around_the_edges_of_tiles() {
    each_device(|device| {
        let mut rng = Rng::new(2);
        let jobs: [([&[usize]; 2], _, _); 4] = [
            ([&[2], &[]], [33, 16], [[8, 7], [3, 12]]),
            ([&[], &[]], [65, 33], [[-2, 18], [20, -4]]),
            ([&[], &[]], [31, 17], [[40, 2], [4, 12]]),
            ([&[], &[2]], [32, 16], [[7, 8], [15, 0]]),
        ];
        for (case, (batches, sizes, bands)) in jobs.into_iter().enumerate() {
            for (ring, dtype) in
                [(&RINGS[case], FLOATS[0]), (&RINGS[(case + 1) % 4], FLOATS[1 + case % 3])]
            {
                let inputs = operands(&mut rng, batches, sizes, bands, dtype);
                let inputs = inputs.map(|x| rng.sprinkle(&x, &SPECIALS[..2], 0.003));
                agree(device, &format!("{ring} {bands:?}"), &inputs, |x| products(x, bands, ring));
            }
        }
    });
}

#[test]
fn moves_copy_bits_and_sums_go_entry_by_entry() {
    each_device(|device| {
        let mut rng = Rng::new(3);
        for case in 0..24 {
            let (ring, dtype, n) =
                (&RINGS[case % 4], FLOATS[case / 4 % 4], [5, 1, 0, 9, 35][case % 5]);
            let (band, other) =
                ([[1, 2], [3, -1], [11, 0]][case % 3], [[0, 1], [-50, 52]][case / 12]);
            let inputs =
                [band, other].map(|band| quarters(&mut rng, &[2], [n, width(band)], dtype));
            let inputs = inputs.map(|x| rng.sprinkle(&x, &SPECIALS[..case % 4 + 1], 0.1));
            let rearrange = |x: &[Tensor]| {
                let a = banded(&x[0], band)?;
                let dense = a.to_dense(ring)?;
                let moved = [
                    a.transpose(ring)?,
                    a.reband(other[0], other[1], ring)?,
                    a.shift(case as isize % 3 - 1, 2 - case as isize % 7, ring)?,
                    a.shift(1 << 50, 0, ring)?,
                    Banded::from_dense(&dense, 2, 1, ring)?,
                ];
                Ok([dense].into_iter().chain(moved.map(|y| y.data().clone())).collect::<Vec<_>>())
            };
            agree(device, "moves", &inputs, rearrange);
            let there = rearrange(&[inputs[0].to_device(device).unwrap()]).unwrap();
            assert!(there.iter().map(bits).eq(rearrange(&inputs).unwrap().iter().map(bits)));
            agree(device, &format!("{ring}"), &inputs, |x| {
                let (a, b) = (banded(&x[0], band)?, banded(&x[1], other)?);
                Ok([add(&a, &b, ring)?, mul(&a, &b, ring)?].map(|y| y.data().clone()).to_vec())
            });
        }
    });
}

#[test]
fn second_derivatives_of_real_products() {
    each_device(|device| {
        let bands = [[1, 1], [2, 0]];
        let inputs = operands(&mut Rng::new(4), [&[2], &[]], [5, 2], bands, DType::F64);
        agree(device, "second derivatives", &inputs, |x| {
            let squares =
                products(x, bands, &Semiring::REAL)?.into_iter().map(|y| y.square()?.sum_all());
            grad(&Tensor::stack(&squares.collect::<Result<Vec<_>>>()?, 0)?.sum_all()?, &x.to_vec())
        });
    });
}

/// Operands whose results' summaries exceed 64 KiB.
fn long_operands(device: &Device, bands: [Band; 2]) -> [Tensor; 3] {
    operands(&mut Rng::new(5), [&[2], &[]], [1500, 3], bands, DType::F64)
        .map(|x| x.to_device(device).unwrap())
}

#[test]
fn a_budget_changes_no_gradient() {
    each_device(|device| {
        let bands = [[1, 0], [-1, 2]];
        for ring in &RINGS[1..3] {
            let small = Strategy::shard(1).unwrap().wrap(ring);
            agree(device, "a budget", &long_operands(&Device::CPU, bands), |x| {
                products(x, bands, &small)
            });
        }
    });
}

#[test]
fn resources_are_the_results_and_the_budget() {
    simulated(|device| {
        let bands = [[1, 0], [-1, 2]];
        let [a, b, _] = long_operands(device, bands).map(|x| x.tracked());
        let scratch = |ring: &Semiring| {
            let y = matmul(&banded(&a, bands[0]).unwrap(), &banded(&b, bands[1]).unwrap(), ring)
                .unwrap();
            let used = counted(|| dioid::vjp(y.data(), y.data(), &[a.clone(), b.clone()]));
            assert_eq!((used.uploads, used.downloads, used.live_bytes), (0, 0, 0));
            used.peak_bytes as usize - 8 * (a.len() + b.len())
        };
        let limit = 1 + (64 << 10);
        assert!(scratch(&Semiring::LOG) > limit);
        assert!(scratch(&Strategy::shard(1).unwrap().wrap(&Semiring::LOG)) <= limit);
        assert_eq!(scratch(&Semiring::REAL), 0);
    });
}
